"""Ops in 64 bits: in place of the real ones, or beside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from tensorsh.core.dtypes import DType, bool_, f64, i64, u64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.arguments import replaced
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor, tensors_of
from tensorsh.ir.value import Value
from tensorsh.ops.conversions import cast
from tensorsh.runtime.runtime import Runtime


def wide(dtype: DType) -> DType:
    """Integers stay integers, to serve as indices."""
    return f64 if dtype.is_float else dtype if dtype in (bool_, u64) else i64


class Widening(Interpreter):
    """Applies each op with its tensors and its dtype arguments widened."""

    def __init__(self, runtime: Runtime, widen: Callable[[DType], DType] = wide) -> None:
        self.runtime, self.widen = runtime, widen

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        arguments = replaced(replaced(list(arguments), Tensor, self.tensor), DType, self.widen)
        return self.runtime.apply(op, arguments, site)

    def tensor(self, x: Tensor) -> Tensor:
        dtype = self.widen(x.dtype)
        result: Tensor = x if x.dtype is dtype else self.runtime.apply(cast, (x, dtype, False))
        return result


class Shadowing(Interpreter):
    """Gives each tensor a shadow: what it would hold had every step towards it been in 64 bits.

    A shadow lives only as long as its tensor, so that a long loop does not fill the memory.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.widening = runtime, Widening(runtime)
        self._shadows = WeakKeyDictionary[Value, Tensor]()

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        result = self.runtime.apply(op, arguments, site)
        results = tensors_of(result)
        shadows = attempt(self.widening, op, replaced(list(arguments), Tensor, self.shadow))
        if shadows and shadows[0].shape == results[0].shape:
            self._shadows.update(zip((x.value for x in results), shadows, strict=True))
        return result

    def shadow(self, x: Tensor) -> Tensor:
        """Where it has none, a tensor stands for itself."""
        return self.widening.tensor(self._shadows.get(x.value, x))


def attempt(widening: Widening, op: AnyOp, arguments: Sequence[Any]) -> tuple[Tensor, ...] | None:
    """The op's results in wider dtypes, if it has any that mean the same."""
    try:
        return None if op.bound_to_dtype else tensors_of(widening.apply(op, arguments))
    except TensorshError:
        return None
