"""Ops in 64 bits: in place of the real ones, or beside them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.arithmetic import EXACT, NATIVE, Arithmetic
from tensorsh.core.dtypes import DType, bool_, holds, i64, u64, widest
from tensorsh.core.errors import TensorshError
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor, tensors_of
from tensorsh.ir.value import Value
from tensorsh.ops.conversions import array, cast
from tensorsh.runtime.lazy import changed
from tensorsh.runtime.runtime import Runtime


def wide(dtype: DType) -> DType:
    """Integers stay integers, to serve as indices."""
    return widest(dtype) if dtype.is_inexact else dtype if dtype in (bool_, u64) else i64


class Widening(Interpreter):
    """Applies each op with its tensors and its dtype arguments widened, and no emulation."""

    def __init__(self, runtime: Runtime, widen: Callable[[DType], DType] = wide) -> None:
        self.arithmetic = NATIVE if runtime.arithmetic.name == NATIVE.name else EXACT
        same = runtime.arithmetic == self.arithmetic
        self.runtime = runtime if same else changed(runtime, arithmetic=self.arithmetic)
        self.widen = widen

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        return self.runtime.apply(op, self._widened(arguments), site)

    def tensor(self, x: Tensor) -> Tensor:
        dtype = self.widen(x.dtype)
        result: Tensor = x if x.dtype is dtype else self.runtime.apply(array, (x, dtype))
        return result

    def attempt(self, op: AnyOp, arguments: Sequence[Any], dtype: DType) -> tuple[Tensor, ...]:
        """The wide results of an op that gave `dtype`, or none if they would mean nothing."""
        try:
            if op.widened:
                wider = self._widened(arguments)
                return tensors_of(self.runtime.compute(op.widened, dtype, *wider, compile=False))
            if op.multiplies and all(map(_is_float, leaves(list(arguments), Tensor | WeakScalars))):
                return (self._product(op, arguments),)
            return () if op.bound_to_dtype else tensors_of(self.apply(op, arguments))
        except TensorshError:
            return ()

    def _product(self, op: AnyOp, arguments: Sequence[Any]) -> Tensor:
        """The larger factor stays as it is stored, since copying it may cost more than the op."""
        at = int(arguments[1].size >= arguments[0].size)
        wider = self._widened([*arguments[:at], *arguments[at + 1 :]])
        result: Tensor = self.runtime.apply(op, [*wider[:at], arguments[at], *wider[at:]])
        return result

    def _widened(self, arguments: Sequence[Any]) -> Any:
        def widened(x: Tensor | DType | Arithmetic) -> Any:
            if isinstance(x, Tensor):
                return self.tensor(x)
            return self.widen(x) if isinstance(x, DType) else self.arithmetic

        return replaced(list(arguments), Tensor | DType | Arithmetic, widened)


class Shadowing(Interpreter):
    """Gives each tensor a shadow: what it would hold had every step towards it been in 64 bits.

    A shadow lives only as long as its tensor, so memory is that of the live tensors. An exact
    tensor is its own shadow, and a shadow is widened only when an op computes with it.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.widening = runtime, Widening(runtime)
        self.shadows = WeakKeyDictionary[Value, Tensor]()

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        result = self.runtime.apply(op, arguments, site)
        if not self.follow(op, arguments, tensors_of(result)):
            raise TensorshError(f"`{op.name}` has no counterpart in 64 bits")
        return result

    def shadow(self, x: Tensor) -> Tensor:
        return self.shadows.get(x.value, x)

    def shadowed(self, arguments: Sequence[Any]) -> list[Any]:
        substituted: list[Any] = replaced(list(arguments), Tensor, self.shadow)
        return substituted

    def is_exact(self, arguments: Sequence[Any]) -> bool:
        return not any(x in self.shadows for x in self.sources(arguments))

    def sources(self, arguments: Sequence[Any]) -> Iterator[Value]:
        return (x.value for x in leaves(list(arguments), Tensor))

    def follow(self, op: AnyOp, arguments: Sequence[Any], results: Sequence[Tensor]) -> bool:
        """Give an op's results their shadows, and say whether that was possible."""
        if op.bound_to_dtype and not op.widened:
            return False
        dtype = results[0].dtype
        if _adds_no_error(op, arguments, dtype) and self.is_exact(arguments):
            return True
        shadowed, shadows = self.shadowed(arguments), tuple[Tensor, ...]()
        if op is cast and type(shadowed[0]) is Tensor and wide(shadowed[0].dtype) is wide(dtype):
            shadows = (shadowed[0],)
        elif op.kind == "view" and self.is_exact(arguments[1:]):
            shadows = tensors_of(self.runtime.apply(op, shadowed))
        else:
            shadows = self.widening.attempt(op, shadowed, dtype)
        if [x.shape for x in shadows] != [x.shape for x in results]:
            return False
        self.shadows.update(zip((x.value for x in results), shadows, strict=True))
        return True


def _is_float(x: Tensor | WeakScalars) -> bool:
    return isinstance(x, Tensor) and x.dtype.is_float


def _adds_no_error(op: AnyOp, arguments: Sequence[Any], dtype: DType) -> bool:
    """Whether an op on exact operands gives what it would in 64 bits."""
    if op is cast and type(arguments[0]) is Tensor and holds(dtype, arguments[0].dtype):
        return True
    return wide(dtype) is dtype or (op.selects and op.kind != "elementwise")
