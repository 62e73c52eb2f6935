"""Run a function and its reference over the inputs of a sweep."""

from __future__ import annotations

from typing import Any

import tensorsh.render.reports.sweeps  # noqa: F401
from tensorsh.core.dtypes import DType, bool_, i64
from tensorsh.core.errors import TensorshError
from tensorsh.core.progress import progress
from tensorsh.diagnosis.sweeps.domain import Domain
from tensorsh.diagnosis.sweeps.sweep import Subject, Sweep, Tally
from tensorsh.ir.tensor import Tensor
from tensorsh.language.builtins.following import following
from tensorsh.language.builtins.registry import Builtin
from tensorsh.runtime.context import Applied, Context, Function, describe
from tensorsh.runtime.shadows import BOUND_TO_DTYPE, Shadows, several, wide


class Trial:
    def __init__(
        self, context: Context, function: Function, ref: Function | None, framework: str | None
    ) -> None:
        self.context, self.function, self.ref, self.framework = context, function, ref, framework
        self.span = context.span

    def over(self, dtype: DType, exhaustive: bool, low: float, high: float) -> Sweep:
        if exhaustive and dtype.bits > 32:
            raise TensorshError(
                f"{dtype} has too many values to try them all",
                "leave out `exhaustive` for a sample of every binade",
            )
        domain, runtime = Domain(dtype, exhaustive, low, high), self.context.runtime
        if not (low <= high and len(domain)):
            raise TensorshError(f"the sweep has no {dtype} input from {low:g} to {high:g}")
        # Integers are checked in 64 bits, where what wraps for them does not.
        widest = i64 if dtype is bool_ else wide(dtype)
        tally, mode = Tally(runtime, domain), runtime.graph
        # Both modes give the same bits, and billions of inputs call for the faster.
        runtime.graph |= exhaustive and dtype.bits == 32
        try:
            with progress(len(domain), "inputs", f"sweep {self.function.name}") as advance:
                for x in domain.batches(runtime):
                    tally.add(self._got(x), self._want(x, widest))
                    advance(x.size)
        finally:
            runtime.graph = mode
        reference = self.ref.name if self.ref else None
        return tally.report(Subject(self.function.name, self.framework, reference, widest))

    def _got(self, x: Tensor) -> Tensor:
        self.context.span = self.span
        if self.framework:
            result = self.context.apply("call_on", self.framework, self.function, x)
        else:
            result = self.context.call(self.function, x)
        return _one_each(result, x, self.function)

    def _want(self, x: Tensor, widest: DType) -> Tensor:
        self.context.span = self.span
        x = self.context.apply("cast", x, widest)
        try:
            if self.ref:
                return _one_each(self.context.call(self.ref, x), x, self.ref)
            return self._own_reference(x)
        except TensorshError as error:
            error.hint = f"the reference is called on {widest}; give one that takes it, as `ref=`"
            raise

    def _own_reference(self, x: Tensor) -> Tensor:
        """Casts inside the function are undone, or it would be checked against its own errors."""
        shadows, narrowed = Shadows(self.context.runtime), False

        def undo(applied: Applied, record: Builtin, arguments: list[Any]) -> None:
            nonlocal narrowed
            if narrowed and applied.name in BOUND_TO_DTYPE:
                raise TensorshError(f"`{applied.name}` depends on a dtype narrower than {x.dtype}")
            results = several(applied.result)
            narrowed |= any(result.dtype is not wide(result.dtype) for result in results)
            if narrowed:
                shadows.follow(record.lowering, arguments, results)

        with following(self.context, undo):
            result = self.context.call(self.function, x)
        want = shadows.of(_one_each(result, x, self.function))
        if shadows.lost:
            raise TensorshError("a cast before an indexed assignment cannot be undone")
        return want


def _one_each(result: Any, x: Tensor, function: Function) -> Tensor:
    if not isinstance(result, Tensor) or result.shape != x.shape:
        raise TensorshError(
            f"`{function.name}` gave {describe(result)} for {x.size:,} inputs",
            "`sweep` passes a vector of inputs, and needs one result for each",
        )
    return result
