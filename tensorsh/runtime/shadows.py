"""The shadow of a tensor: what it would hold had every step towards it been in 64 bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from tensorsh.compiler.casts import cast
from tensorsh.core.dtypes import DType, bool_, f64, i64, u64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.lowering import Lowering
from tensorsh.runtime.runtime import Runtime

# These mean something else in another dtype, so their results are taken as they are.
BOUND_TO_DTYPE = {"bitcast", "nextafter", "ulp", "invert", "nan_to_num"}

Results = tuple[Tensor, ...]


class Shadows:
    """A shadow lives only as long as its tensor, so that a long loop does not fill the memory."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.lost = False  # Whether an indexed assignment, which is no op, has hidden a shadow.
        self._begun = False
        self._known = WeakKeyDictionary[Tensor, Tensor]()

    def of(self, x: Tensor) -> Tensor:
        self.lost |= x.written and self._begun
        return self._known[x] if x in self._known else self._cast(x, wide(x.dtype))

    def follow(self, lowering: Lowering, arguments: list[Any], results: Results) -> Results:
        """The shadows of an op's results. Where it has none, a result stands for itself."""
        shadows = self._redone(lowering, arguments, self.of, wide)
        self._begun = True
        if shadows is None or shadows[0].shape != results[0].shape:
            return results
        for result, shadow in zip(results, shadows, strict=True):
            self._known[result] = self._cast(shadow, wide(shadow.dtype))
        return shadows

    def alone(
        self, lowering: Lowering, arguments: list[Any], widen: Callable[[DType], DType]
    ) -> Results | None:
        """One op in wider dtypes, on its operands as they are."""
        return self._redone(lowering, arguments, lambda x: self._cast(x, widen(x.dtype)), widen)

    def _redone(
        self,
        lowering: Lowering,
        arguments: list[Any],
        tensor: Callable[[Tensor], Tensor],
        dtype: Callable[[DType], DType],
    ) -> Results | None:
        """The op again, with each tensor and dtype replaced. None if it then has no result."""

        def replaced(x: Any) -> Any:
            if type(x) in (tuple, list):
                return type(x)(map(replaced, x))
            return tensor(x) if isinstance(x, Tensor) else dtype(x) if isinstance(x, DType) else x

        try:
            return several(self.runtime.apply(lowering, *replaced(arguments)))
        except TensorshError:
            return None

    def _cast(self, x: Tensor, dtype: DType) -> Tensor:
        result: Tensor = x if x.dtype is dtype else self.runtime.apply(cast, x, dtype)
        return result


def wide(dtype: DType) -> DType:
    """Integers stay integers, to serve as indices."""
    return f64 if dtype.is_float else dtype if dtype in (bool_, u64) else i64


def several(result: Any) -> Results:
    return (result,) if isinstance(result, Tensor) else tuple(result)
