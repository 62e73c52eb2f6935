"""Python's operators on tensors. Each is the op that the language's operator is."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dim import Dim
from tensorsh.core.errors import TensorshError
from tensorsh.core.services import service
from tensorsh.core.tracebacks import entry_point
from tensorsh.ir import ambient

if TYPE_CHECKING:
    from tensorsh.ir.tensor import Tensor

_Binary = Callable[[Any, Any], "Tensor"]


def _applied(context: Any, name: str, *operands: Any) -> Any:
    return context.apply(name, *operands)


def _is_operand(value: Any) -> bool:
    numeric = isinstance(
        value, (Operators, int, float, complex, list, tuple, range, WeakScalars, Dim)
    )
    return numeric or (hasattr(value, "dtype") and hasattr(value, "shape"))


def _unary(name: str) -> Callable[[Any], Tensor]:
    return entry_point(lambda x: ambient.enter(_applied, name, x))


def _binary(name: str, reflected: bool = False) -> _Binary:
    @entry_point
    def method(x: Any, other: Any) -> Any:
        operands = (other, x) if reflected else (x, other)
        context = ambient.caller()
        if context.python_root is None and type(other) in (type(x), int, float):  # The common case.
            return context.apply(name, *operands)
        return ambient.enter(_applied, name, *operands) if _is_operand(other) else NotImplemented

    return method


def _forms(name: str, symbol: str) -> tuple[_Binary, _Binary, _Binary]:
    """`x + y`, `y + x` and `x += y`, which gives a new tensor of the same dtype."""

    def augmented(x: Any, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        return ambient.enter(service("augmented"), symbol, x, other)

    return _binary(name), _binary(name, reflected=True), entry_point(augmented)


class Operators:
    __slots__ = ()

    shape: tuple[int, ...]

    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("invert")
    __add__, __radd__, __iadd__ = _forms("add", "+")
    __sub__, __rsub__, __isub__ = _forms("subtract", "-")
    __mul__, __rmul__, __imul__ = _forms("multiply", "*")
    __truediv__, __rtruediv__, __itruediv__ = _forms("divide", "/")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _forms("floor_divide", "//")
    __mod__, __rmod__, __imod__ = _forms("remainder", "%")
    __pow__, __rpow__, __ipow__ = _forms("power", "**")
    __matmul__, __rmatmul__, __imatmul__ = _forms("matmul", "@")
    __and__, __rand__, __iand__ = _forms("bitwise_and", "&")
    __or__, __ror__, __ior__ = _forms("bitwise_or", "|")
    __xor__, __rxor__, __ixor__ = _forms("bitwise_xor", "^")
    __lshift__, __rlshift__, __ilshift__ = _forms("left_shift", "<<")
    __rshift__, __rrshift__, __irshift__ = _forms("right_shift", ">>")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    @entry_point
    def __getitem__(self, key: Any) -> Tensor:
        result: Tensor = ambient.enter(lambda context, x, key: context.index(x, key), self, key)
        return result

    @entry_point
    def __setitem__(self, key: NoReturn, value: Any) -> None:
        raise TensorshError("a tensor cannot change", "write `x = x.at[i].set(value)`")

    @entry_point
    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of shape () has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return _is_operand(value) and bool(ambient.enter(_applied, "any", self == value))

    @entry_point
    def __round__(self, decimals: int = 0) -> Tensor:
        result: Tensor = ambient.enter(_applied, "round", self, decimals)
        return result

    @property
    def T(self) -> Tensor:
        """The tensor with its axes in reverse order."""
        result: Tensor = ambient.enter(_applied, "transpose", self)
        return result

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        result: Tensor = ambient.enter(_applied, "swapaxes", self, -2, -1)
        return result

    @property
    def real(self) -> Tensor:
        result: Tensor = ambient.enter(_applied, "real", self)
        return result

    @property
    def imag(self) -> Tensor:
        result: Tensor = ambient.enter(_applied, "imag", self)
        return result

    @property
    def at(self) -> Updates:
        """`x.at[i].set(v)` is `x` with `v` at `i`. `x` itself stays as it is."""
        return Updates(self)


class Updates:
    """Some elements of a tensor, and the new tensors that differ from it there."""

    def __init__(self, x: Operators, key: Any = ...) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> Updates:
        return Updates(self._x, key)

    @entry_point
    def set(self, value: Any) -> Tensor:
        """As `x[i] = value` in the language: the value is cast to the dtype of `x`."""
        result: Tensor = ambient.enter(
            lambda context, *parts: context.updated(*parts), self._x, self._key, value
        )
        return result
