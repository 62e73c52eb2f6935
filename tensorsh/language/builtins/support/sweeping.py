"""Run a function and its reference over the inputs of a sweep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tensorsh.core.dtypes import DType, bool_, i64
from tensorsh.core.errors import TensorshError
from tensorsh.core.progress import progress
from tensorsh.diagnosis.sweeps.domain import Domain
from tensorsh.diagnosis.sweeps.sweep import Subject, Sweep, Tally
from tensorsh.ir.interpreter import NOWHERE, Site
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.context import Context
from tensorsh.runtime.foreign import Foreign
from tensorsh.runtime.interop import PythonFunction
from tensorsh.runtime.lazy import changed
from tensorsh.runtime.shadowing import Shadowing, wide
from tensorsh.runtime.values import Function, describe


class Sweeper:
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
        widest = i64 if dtype is bool_ and self.ref else wide(dtype)
        tally = Tally(runtime, domain)
        # Both modes give the same bits, and billions of inputs call for the faster.
        fused = exhaustive and dtype.bits == 32
        self.context.switch(changed(runtime, "graph") if fused else runtime)
        try:
            with progress(len(domain), "inputs", f"sweep {self.function.name}") as advance:
                for x in domain.batches(runtime):
                    tally.add(self._got(x), self._want(x, widest))
                    advance(x.size)
        finally:
            self.context.switch(runtime)
        reference = self.ref.name if self.ref else None
        in_python = isinstance(self.function, PythonFunction)
        opaque = bool(self.framework) or isinstance(self.function, Foreign)
        return tally.report(
            Subject(self.function.name, self.framework, reference, widest, in_python, opaque)
        )

    def _got(self, x: Tensor) -> Tensor:
        self.context.span = self.span
        if self.framework:
            result = self.context.apply("call_on", self.framework, self.function, x)
        else:
            result = self.context.call(self.function, x)
        return _one_each(result, x, self.function)

    def _want(self, x: Tensor, widest: DType) -> Tensor:
        self.context.span = self.span
        widened = self.context.apply("cast", x, widest)
        if self.ref:
            with _hinted(f"the reference is called on {widest}; give one that takes it"):
                return _one_each(self.context.call(self.ref, widened), x, self.ref)
        # A wide input also reaches the Python code that an interpreter cannot see into.
        with suppress(TensorshError):
            return self._shadow(_FreeOfDtypes(self.context.runtime), widened)
        with _hinted(f"`{self.function.name}` cannot be its own reference; give one as `ref=`"):
            return self._shadow(Shadowing(self.context.runtime), x)

    def _shadow(self, shadowing: Shadowing, x: Tensor) -> Tensor:
        """Casts inside the function are undone, or it would be checked against its own errors."""
        self.context.span = self.span
        with self.context.using(shadowing):
            result = self.context.call(self.function, x)
        return shadowing.widening.tensor(shadowing.shadow(_one_each(result, x, self.function)))


class _FreeOfDtypes(Shadowing):
    """For a function on a widened input, where `~x` would flip more bits than `x` has."""

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        if op.bound_to_dtype:
            raise TensorshError(f"`{op.name}` depends on the dtype")
        return super().apply(op, arguments, site)


@contextmanager
def _hinted(hint: str) -> Iterator[None]:
    try:
        yield
    except TensorshError as error:
        error.hint = hint
        raise


def _one_each(result: Any, x: Tensor, function: Function) -> Tensor:
    if not isinstance(result, Tensor) or result.shape != x.shape:
        raise TensorshError(
            f"`{function.name}` gave {describe(result)} for {x.size:,} inputs",
            "`sweep` passes a vector of inputs, and needs one result for each",
        )
    return result
