"""Write a graph as a Python function for a framework.

Source text, unlike a loop over steps, is something that every framework's compiler can follow.
"""

from __future__ import annotations

import ast
import math
import re
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tensorsh.bridges.translation import Translator
from tensorsh.compiler.constants import WeakScalars, store
from tensorsh.compiler.promotion import result_dtype
from tensorsh.core.dtypes import DType, bool_
from tensorsh.ir.arguments import leaves
from tensorsh.ir.graph import Graph
from tensorsh.ir.spelling import MARKERS, Spelling
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node
from tensorsh.runtime.context import Context

_PYTHONS_OWN = {"int", "len", "slice"}


class Job(NamedTuple):
    """What a worker is asked to run."""

    program: str | bytes  # A module that defines `function`, or an ONNX model.
    inputs: list[Tensor]
    dtypes: set[DType]  # The dtypes that the framework must have.
    text: str  # The program, for a reader.
    derived: list[str]  # The ops that the framework lacks, and computes by tensorsh's formulas.


def python_job(context: Context, graph: Graph, framework: str, adapter: ModuleType) -> Job:
    writer = _Writer(context, framework, adapter)
    for value in graph.inputs:
        writer.value(writer.node(Tensor.holding(value)))
    results = writer.translate(graph)
    parameters = ", ".join(f"x{number}" for number in range(len(writer.inputs)))
    body = [*writer.statements, f"return {_tuple(results)}"]
    text = "\n\n".join([adapter.IMPORTS, *writer.helpers, f"def function({parameters}):"])
    text = "\n    ".join([text, *body])
    dtypes = writer.dtypes | {x.dtype for x in writer.inputs}
    return Job(text, writer.inputs, dtypes, text, list(writer.derived))


class _Writer(Translator[str]):
    def __init__(self, context: Context, framework: str, adapter: ModuleType) -> None:
        super().__init__(context)
        self.target, self.adapter = framework, adapter
        self.op_spellings = self.primitive_spellings = [framework]
        self.inputs: list[Tensor] = []
        self.dtypes: set[DType] = set()
        self.statements: list[str] = []
        self.helpers: dict[str, None] = {}
        self._results = 0

    def tensor(self, x: Tensor) -> str:
        self.inputs.append(x)
        return f"x{len(self.inputs) - 1}"

    def leaf(self, node: Node) -> str:
        if node.op == "index":
            stored = sum(map(np.multiply, np.indices(node.shape, sparse=True), node.strides))
        else:
            stored = node.data if node.op == "constant" else store([node.value], node.dtype)
        return self.tensor(self.runtime.upload(np.reshape(stored, node.shape), node.dtype))

    def spell(
        self, spelling: Spelling, fields: dict[str, Any], count: int | None, is_primitive: bool
    ) -> list[str]:
        expression = _Expression(self, spelling, fields).text(spelling.tree, as_tensor=False)
        names = [f"y{self._results + number}" for number in range(count or 1)]
        self._results += len(names)
        self.statements.append(f"{_tuple(names) if count else names[0]} = {expression}")
        return names


class _Expression:
    """A spelling with the op's arguments in it."""

    def __init__(self, writer: _Writer, spelling: Spelling, fields: dict[str, Any]) -> None:
        self.writer, self.spelling, self.fields = writer, spelling, fields

    def text(self, tree: Any, as_tensor: bool) -> str:
        if isinstance(tree, ast.Name) and tree.id == "condition" and "condition" in self.fields:
            return self._source(self.fields["condition"], True, bool_)
        if isinstance(tree, ast.Starred):
            return ", ".join(self._source(x, True) for x in self._value(tree.value))
        if self._is_known(tree):
            return self._source(self._value(tree), as_tensor)
        match tree:
            case ast.Call(ast.Name("listed"), [argument]):
                x = self._value(argument)
                if isinstance(x, WeakScalars):
                    x = np.array(x.values, object).reshape(x.shape).tolist()
                return self._source(x, False)
            case ast.Call(ast.Name("number"), [argument]):
                return self.text(argument, False)
            case ast.Call(function, arguments, keywords):
                strict = not self.writer.adapter.TAKES_NUMBERS
                parts = [self.text(x, strict) for x in arguments]
                parts += [f"{x.arg}={self.text(x.value, strict)}" for x in keywords]
                return f"{self._function(function)}({', '.join(parts)})"
            case ast.Attribute(owner, name):
                return f"{self.text(owner, True)}.{name}"
            case ast.Subscript(owner, key) if self._is_known(key):
                key = self._value(key)
                parts = [self._key(x) for x in (key if isinstance(key, tuple) else [key])]
                return f"{self.text(owner, True)}[{', '.join(parts) or '()'}]"
        for name, part in ast.iter_fields(tree := type(tree)(**dict(ast.iter_fields(tree)))):
            if name in ("left", "right", "operand", "comparators"):
                setattr(tree, name, self._operand(part))
        return ast.unparse(tree)

    def _operand(self, part: Any) -> Any:
        if isinstance(part, list):
            return list(map(self._operand, part))
        return ast.parse(self.text(part, False), mode="eval").body

    def _function(self, tree: ast.expr) -> str:
        name, adapter = ast.unparse(tree), self.writer.adapter
        root = name.partition(".")[0]
        is_method = isinstance(tree, ast.Attribute) and root in self.fields
        if is_method or not root.isidentifier():
            return self.text(tree, True)
        if name in adapter.HELPERS:
            self.writer.helpers[f"def {name}(x, key, values):\n    {adapter.HELPERS[name]}"] = None
            return name
        return (
            name
            if "." in name and root in re.split(r"\W", adapter.IMPORTS)
            else f"{adapter.NAMESPACE}.{name}"
        )

    def _is_known(self, tree: ast.AST) -> bool:
        """Whether it is a constant, which leaves nothing for the framework to compute."""
        match tree:
            case ast.Name() | ast.Constant() | ast.Attribute(ast.Name(), "shape" | "ndim"):
                return True
            case ast.Call(ast.Name(name)) if name not in MARKERS:
                return name in _PYTHONS_OWN or name.startswith("_")
            case ast.Call() | ast.Attribute():
                return False
            case ast.Tuple():
                return True
        parts = [x for x in ast.iter_child_nodes(tree) if isinstance(x, ast.expr)]
        return all(
            self._is_known(x) and not isinstance(self._value(x), Node | WeakScalars) for x in parts
        )

    def _value(self, tree: ast.expr) -> Any:
        return self.spelling.evaluate(tree, self.fields)

    def _key(self, part: Any) -> str:
        if not isinstance(part, slice):
            return self._source(part, False)
        bounds = ["" if x is None else str(x) for x in (part.start, part.stop, part.step)]
        return ":".join(bounds if bounds[2] else bounds[:2])

    def _source(self, value: Any, as_tensor: bool, dtype: DType | None = None) -> str:
        if isinstance(value, WeakScalars):
            as_tensor = as_tensor or bool(value.shape)
            value = value.node(dtype or self._common_dtype()) if as_tensor else value.values[0]
        if isinstance(value, Node):
            return self.writer.value(value)
        if isinstance(value, DType):
            self.writer.dtypes.add(value)
            return str(self.writer.adapter.DTYPE.format(value.long_name))
        if isinstance(value, list):
            return f"[{', '.join(self._source(item, True) for item in value)}]"
        if isinstance(value, tuple):
            return _tuple([self._source(item, as_tensor) for item in value])
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if isinstance(value, complex):
            return f'complex("{value}")'
        return "..." if value is ... else repr(value)

    def _common_dtype(self) -> DType:
        """The dtype that a list of numbers is promoted to."""
        meeting = [x for name, x in self.fields.items() if name not in ("condition", "result")]
        return result_dtype(*leaves(meeting, Node | WeakScalars))


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
