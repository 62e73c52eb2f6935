"""An expression as the named ops that the user wrote, for something else to run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tensorsh.compiler.constants import Number, WeakScalars
from tensorsh.compiler.promotion import result_dtype
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import Span, TensorshError
from tensorsh.ir.lowering import Lowering
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node


class Size:
    """A number that a dynamic dimension decides.

    It is the `dimension` of a tensor and an axis, or else a function of sizes and numbers.
    """

    def __init__(self, function: str, operands: Sequence[Any], sample: Number) -> None:
        self.function = function
        self.operands = operands
        self.sample = sample  # Its value in the trace.


class Step(NamedTuple):
    """One op. Its results have a dtype and a shape, and stand for themselves in later steps."""

    name: str
    arguments: dict[str, Any]  # By parameter.
    result: Tensor | tuple[Tensor, ...]
    lowering: Lowering
    positional: Sequence[Any]  # The same arguments, as `lowering` takes them.
    span: Span | None
    calls: tuple[Span, ...]

    @property
    def results(self) -> tuple[Tensor, ...]:
        return self.result if isinstance(self.result, tuple) else (self.result,)

    @property
    def operands(self) -> list[Tensor]:
        return list(tensors_in(self.arguments))

    @property
    def fields(self) -> dict[str, Any]:
        """The arguments, the first `result`, and `axes`: every axis that `axis` stands for."""
        fields = {**self.arguments, "result": self.results[0]}
        if "axis" in fields and isinstance(x := fields.get("x"), Tensor):
            axis = range(x.ndim) if fields["axis"] is None else fields["axis"]
            fields["axes"] = (axis,) if isinstance(axis, int) else tuple(axis)
        return fields

    def blamed(self, error: TensorshError) -> TensorshError:
        """The error, placed where this op was written."""
        error.span, error.calls = self.span, list(reversed(self.calls))
        return error


class Recipe:
    """The steps that the outputs need. A tensor that no step gives is an input."""

    def __init__(self, steps: Sequence[Step], outputs: Sequence[Tensor]) -> None:
        self.outputs = list(outputs)
        self.steps: list[Step] = []
        needed = set(outputs)
        for step in reversed(steps):
            if not needed.isdisjoint(step.results):
                self.steps.append(step)
                needed.update(step.operands)
        self.steps.reverse()
        given = {tensor for step in self.steps for tensor in step.results}
        used = [*tensors_in([step.arguments for step in self.steps]), *outputs]
        self.inputs = [tensor for tensor in dict.fromkeys(used) if tensor not in given]


class Missing(TensorshError):
    """A framework has no such op or dtype."""


def leaves(value: Any) -> Iterator[Any]:
    """The tensors, sizes and plain values in an argument."""
    if isinstance(value, dict):
        value = list(value.values())
    elif isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, WeakScalars):
        yield from value.values
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> Iterator[Tensor]:
    pending, seen = list(leaves(value))[::-1], set[Size]()
    while pending:
        leaf = pending.pop()
        if isinstance(leaf, Tensor):
            yield leaf
        elif isinstance(leaf, Size) and leaf not in seen:
            seen.add(leaf)
            pending += leaf.operands


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """An argument with each of its parts changed. `Numbers` count as one part."""
    if isinstance(value, dict):
        return {name: mapped(change, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(mapped(change, item) for item in value)
    if isinstance(value, slice):
        return slice(change(value.start), change(value.stop), change(value.step))
    return change(value)


def common_dtype(*operands: Tensor | WeakScalars | Size) -> DType:
    """The dtype that these operands meet in, by tensorsh's rules."""
    untyped = [WeakScalars([x.sample]) if isinstance(x, Size) else x for x in operands]
    return result_dtype(
        *(Node("input", (), x.dtype) if isinstance(x, Tensor) else x for x in untyped)
    )
