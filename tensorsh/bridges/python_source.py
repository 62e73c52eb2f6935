"""Write a recipe as a Python function, from an adapter's table of templates.

    {name}        the op's argument of that name, or its `result`; a list becomes an input
    {name:t}      a number becomes an input too, for a framework that takes only tensors there
    {name:list}   a list stays a Python list
    {name:*}      several operands, spread out
    {name:key}    what stands between the brackets of an index
    {axes}        `axis` as a tuple

Source text, unlike a loop over steps, is something that every framework's compiler can follow.
"""

from __future__ import annotations

import math
from string import Formatter
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tensorsh.bridges.recipe import Missing, Recipe, Step, common_dtype
from tensorsh.compiler.constants import WeakScalars, store
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import open_device


class Job(NamedTuple):
    """What a worker is asked to run."""

    program: str | bytes  # A module that defines `function`, or an ONNX model.
    inputs: list[Tensor]
    dtypes: set[DType]  # Those that the framework must have.
    text: str  # The program, for a reader.


def python_job(recipe: Recipe, adapter: ModuleType) -> Job:
    writer = _Writer(adapter, recipe.inputs)
    body = [writer.statement(step) for step in recipe.steps]
    body.append(f"return {writer.source(tuple(recipe.outputs))}")
    head = f"def function({', '.join(map(writer.source, writer.inputs))}):"
    text = "\n    ".join([f"{adapter.IMPORTS}\n\n{head}", *body])
    return Job(text, writer.inputs, writer.dtypes | {x.dtype for x in writer.inputs}, text)


class _Writer(Formatter):
    def __init__(self, adapter: ModuleType, inputs: list[Tensor]) -> None:
        self.adapter = adapter
        self.inputs = list(inputs)
        self.dtypes: set[DType] = set()
        self._names = {tensor: f"x{number}" for number, tensor in enumerate(inputs)}
        self._operands: list[Tensor | WeakScalars] = []

    def statement(self, step: Step) -> str:
        fields = step.fields
        template = self.adapter.OPS.get(step.name)
        if template is None:
            raise Missing(f"no op `{step.name}`")
        if callable(template) and not (template := template(SimpleNamespace(**fields))):
            raise Missing(f"no `{step.name}` with these options")
        self._operands = _meeting(step)
        if isinstance(fields.get("condition"), WeakScalars):
            fields["condition"] = self._input(fields["condition"], dtypes.bool_)
        expression = self.format(template, **fields)
        for tensor in step.results:
            self._names[tensor] = f"y{len(self._names) - len(self.inputs)}"
        return f"{self.source(step.result)} = {expression}"

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec == "key":
            return ", ".join(map(self.source, value)) or "()"
        if format_spec == "list" and isinstance(value, WeakScalars):
            return self.source(np.array(value.values, object).reshape(value.shape).tolist())
        if format_spec == "*":
            return ", ".join(self.source(item, as_tensor=True) for item in value)
        return self.source(value, as_tensor=format_spec == "t")

    def source(self, value: Any, as_tensor: bool = False) -> str:
        if isinstance(value, WeakScalars):
            as_tensor = as_tensor or bool(value.shape)
            value = (
                self._input(value, common_dtype(*self._operands)) if as_tensor else value.values[0]
            )
        if isinstance(value, Tensor):
            return self._names[value]
        if isinstance(value, DType):
            self.dtypes.add(value)
            return str(self.adapter.DTYPE.format(value.long_name))
        if isinstance(value, list | tuple):
            items = ", ".join(self.source(item, as_tensor) for item in value)
            return (
                f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
            )
        if isinstance(value, slice):
            bounds = ["" if x is None else str(x) for x in (value.start, value.stop, value.step)]
            return ":".join(bounds if bounds[2] else bounds[:2])
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        return "..." if value is ... else repr(value)

    def _input(self, numbers: WeakScalars, dtype: DType) -> Tensor:
        stored = store(numbers.values, dtype).reshape(numbers.shape)
        tensor = Tensor.of(stored, dtype, open_device("cpu"))
        self._names[tensor] = f"x{len(self.inputs)}"
        self.inputs.append(tensor)
        return tensor


def _meeting(step: Step) -> list[Tensor | WeakScalars]:
    """The operands whose dtype a list of numbers takes."""
    values = [value for name, value in step.arguments.items() if name != "condition"]
    parts = [x for value in values for x in (value if isinstance(value, list) else [value])]
    return [x for x in parts if isinstance(x, Tensor | WeakScalars)]
