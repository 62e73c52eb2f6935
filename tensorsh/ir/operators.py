"""Python's operators on tensors. Each is the op that the language's operator is."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensorsh.compiler.constants import WeakScalars
from tensorsh.ir import ambient

if TYPE_CHECKING:
    from tensorsh.ir.tensor import Tensor


def _unary(name: str) -> Callable[[Any], Tensor]:
    return lambda x: ambient.caller().apply(name, x)


def _binary(name: str, reflected: bool = False) -> Callable[[Any, Any], Tensor]:
    def method(x: Any, other: Any) -> Any:
        if not isinstance(other, Operators | int | float | list | WeakScalars):
            return NotImplemented
        return ambient.caller().apply(name, *((other, x) if reflected else (x, other)))

    return method


def _both(name: str) -> tuple[Callable[[Any, Any], Tensor], Callable[[Any, Any], Tensor]]:
    return _binary(name), _binary(name, reflected=True)


class Operators:
    __slots__ = ()

    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("invert")
    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("subtract")
    __mul__, __rmul__ = _both("multiply")
    __truediv__, __rtruediv__ = _both("divide")
    __floordiv__, __rfloordiv__ = _both("floor_divide")
    __mod__, __rmod__ = _both("remainder")
    __pow__, __rpow__ = _both("power")
    __matmul__, __rmatmul__ = _both("matmul")
    __and__, __rand__ = _both("bitwise_and")
    __or__, __ror__ = _both("bitwise_or")
    __xor__, __rxor__ = _both("bitwise_xor")
    __lshift__, __rlshift__ = _both("left_shift")
    __rshift__, __rrshift__ = _both("right_shift")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __getitem__(self, key: Any) -> Tensor:
        result: Tensor = ambient.caller().index(self, key)
        return result
