"""Evaluate an expression without computing it, to learn its ops.

An op's result has a dtype and a shape but no values. Whatever is no op (a branch, an indexed
assignment, a host function) therefore fails as soon as it meets one: it cannot slip past the trace.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tensorsh.bridges.recipe import Step, tensors_in
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.lowering import Lowered, Lowering, lower
from tensorsh.ir.tensor import Cell, Tensor
from tensorsh.kernels.device import Device
from tensorsh.kernels.node import Shape
from tensorsh.runtime.runtime import Runtime

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context

MOST_STEPS = 100_000
_NO_VALUES = "has only a shape"  # How the runtime refuses to read a traced tensor.


class Tracer(Runtime):
    """A runtime that only infers. What is made of numbers alone has values, and is an input."""

    def __init__(self, device: Device) -> None:
        super().__init__(device, graph=True)
        self.holding = True
        self.steps: list[Step] = []
        self._applied: list[tuple[Lowering, Sequence[Any]] | None] = []

    def trace(self, context: Context, evaluate: Callable[[], Any]) -> Any:
        """The value of `evaluate`, whose ops are left in `steps`. Nothing is printed or drawn."""
        context.runtime.flush()
        saved = dict(vars(context))
        context.runtime, context.trace, context.watch = self, [], self.watch
        context.emit = lambda value: None
        try:
            value = evaluate()
            self.steps = [
                Step(op.name, op.arguments, op.result, *applied, op.span, op.calls)
                for op, applied in zip(context.trace, self._applied, strict=True)
                if applied
            ]
        except TensorshError as error:
            if _NO_VALUES in error.cause:
                error.cause = "this needs a tensor's values, which a trace does not have"
                error.hint = (
                    "branches, masks, indexed assignments and `item` cannot be traced; "
                    "choose with `where`, or compute this part first, in a variable"
                )
            raise
        finally:
            vars(context).update(saved)
        return value

    def apply(self, function: Lowering, *arguments: Any, label: Any = None) -> Any:
        if label is None:
            return self.compute(function, *arguments)
        if len(self._applied) >= MOST_STEPS:
            raise TensorshError(f"this trace is past the limit of {MOST_STEPS:,} ops")
        if self.is_input(arguments):
            result = super().apply(function, *arguments, label=label)
            self.given(label[0], arguments, outputs_of(result) or [])
            self._applied.append(None)
            return result
        lowered = self.infer(function, arguments)
        results = self.results(label[0], arguments, [(x.dtype, x.shape) for x in lowered.outputs])
        self._applied.append((function, arguments))
        return lowered.pack(results)

    def compute(self, function: Lowering, *arguments: Any, compile: bool = True) -> Any:
        raise TensorshError(
            "this is one of tensorsh's own tools, not an op that a framework could run",
            "compute it first, in a variable",
        )

    def is_input(self, arguments: Sequence[Any]) -> bool:
        return next(tensors_in(arguments), None) is None

    def infer(self, function: Lowering, arguments: Sequence[Any]) -> Lowered:
        return lower(function, arguments, self.device)[0]

    def results(
        self, name: str, arguments: Sequence[Any], types: Sequence[tuple[DType, Shape]]
    ) -> list[Tensor]:
        return [self.placeholder(*stated) for stated in types]

    def given(self, name: str, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
        """Hear of an op that gave an input."""

    def placeholder(self, dtype: DType, shape: Shape) -> Tensor:
        return Tensor(Cell(dtype, shape), self.device)

    def watch(self, name: str, arguments: Sequence[Any], result: Any) -> Any:
        return result


def outputs_of(value: Any) -> list[Tensor] | None:
    """The tensors of a traced value, if it is one or several of them."""
    parts = list(value) if isinstance(value, tuple | list) else [value]
    return parts if parts and all(isinstance(part, Tensor) for part in parts) else None
