"""Check and convert an argument of a built-in, by the annotation of its parameter."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import NoneType
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    get_args,
    get_origin,
)

from tensorsh.compiler.constants import WeakScalars, as_float, flatten_nest
from tensorsh.compiler.promotion import Operand
from tensorsh.core import dtypes, limits
from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dim import Dim, Size, converted
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape
from tensorsh.runtime.values import Function, describe

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context

Converter = tuple[str, Callable[["Context", Any], Any]]  # What it accepts, in words, and how.


class Mismatch(Exception):
    """An argument is not of the kind that a converter takes."""


def operand(context: Context, value: Any) -> Tensor | WeakScalars:
    """A tensor, or numbers that have no dtype yet. A list that holds tensors is stacked."""
    if type(value) is Tensor or type(value) is WeakScalars:
        return value
    if isinstance(value, int | float | complex | Dim):
        return WeakScalars([value])
    if not isinstance(value, list | tuple | range):
        raise Mismatch
    leaves, shape = flatten_nest(_listed(value))
    if all(issubclass(kind, int | float | complex | Dim) for kind in set(map(type, leaves))):
        return WeakScalars(leaves, shape)
    stacked: Tensor = context.apply("stack", leaves)
    return (
        stacked if len(shape) == 1 else context.apply("reshape", stacked, shape + stacked.shape[1:])
    )


def _listed(items: list[Any] | tuple[Any, ...] | range) -> list[Any]:
    if isinstance(items, range) and items[limits.SEQUENCE_LENGTH :]:
        raise TensorshError(
            f"this range is past the limit of {limits.SEQUENCE_LENGTH:,} items", "use `arange`"
        )
    return list(items)


def _tensor(context: Context, value: Any) -> Tensor:
    if not isinstance(
        value, Tensor | WeakScalars | list | tuple | range | int | float | complex | Dim
    ):
        raise Mismatch
    return context.tensor(value)


def _operands(context: Context, value: Any) -> list[Tensor | WeakScalars]:
    if isinstance(value, Tensor) and value.ndim:
        value = [context.apply("index", value, (row,)) for row in range(value.shape[0])]
    if not isinstance(value, list | tuple):
        raise Mismatch
    try:
        return [operand(context, item) for item in value]
    except Mismatch:
        odd = next(
            x for x in value if not isinstance(x, Tensor | list | tuple | int | float | complex)
        )
        raise TensorshError(f"expected numbers or tensors, found {describe(odd)}") from None


def _number(context: Context, value: Any) -> Size:
    if isinstance(value, Tensor) and value.size == 1 and not value.dtype.is_complex:
        return value.item()
    if not isinstance(value, int | float | Dim):
        raise Mismatch
    return value


def _any_number(context: Context, value: Any) -> Size | complex:
    value = value.item() if isinstance(value, Tensor) and value.size == 1 else value
    return value if isinstance(value, complex) else _number(context, value)


def _integer(context: Context, value: Any) -> Size:
    value = _number(context, value)
    if type(value) is Dim:
        return converted(value, int)
    if isinstance(value, float) and not (math.isfinite(value) and value.is_integer()):
        raise Mismatch
    return int(value)


def _integers(context: Context, value: Any) -> tuple[int, ...]:
    if isinstance(value, Tensor) and value.ndim == 1 and value.size <= limits.SEQUENCE_LENGTH:
        value = value.tolist()
    items = _listed(value) if isinstance(value, list | tuple | range) else [value]
    return tuple(_integer(context, item) for item in items)


def _axes(context: Context, value: Any) -> int | Shape:
    if type(value) is float or (type(value) is Tensor and value.dtype.is_float):
        raise Mismatch  # Or `max(x, 0.0)`, meant as `maximum`, would reduce an axis.
    several = isinstance(value, list | tuple | range) or (type(value) is Tensor and value.ndim)
    return _integers(context, value) if several else _integer(context, value)


def _flag(context: Context, value: Any) -> bool:
    if _number(context, value) not in (0, 1):
        raise Mismatch
    return bool(value)


def _dtype(context: Context, value: Any) -> dtypes.DType:
    if isinstance(value, str):
        return dtypes.named(value)
    if isinstance(value, Function) and value.name in ("int", "float"):
        return dtypes.named(f"{value.name}64")
    if isinstance(value, Function) and value.name == "complex":
        return dtypes.c128
    if not isinstance(value, dtypes.DType):
        raise Mismatch
    return value


def _arithmetic(context: Context, value: Any) -> Arithmetic:
    if isinstance(value, str):
        return Arithmetic(value)
    if not isinstance(value, Arithmetic):
        raise Mismatch
    return value


def _instance_of(*kinds: type) -> Callable[[Context, Any], Any]:
    def check(context: Context, value: Any) -> Any:
        if not isinstance(value, kinds):
            raise Mismatch
        return value

    return check


# Each converter is keyed by the members of a union that it handles. Larger sets are tried first.
_CONVERTERS: dict[tuple[Any, ...], Converter] = {
    (bool, int, float, complex): ("a number", _any_number),
    (bool, int, float): ("a number", _number),
    (Node, WeakScalars): ("a tensor or a number", operand),
    (Tensor, WeakScalars): ("a tensor or a number", operand),
    (int, Shape): ("an integer or a tuple of integers", _axes),
    (Node,): ("a tensor", _tensor),
    (Tensor,): ("a tensor", _tensor),
    (list[Operand],): ("a list of tensors", _operands),
    (list[Tensor | WeakScalars],): ("a list of tensors", _operands),
    (float,): ("a number", lambda context, value: as_float(_number(context, value))),
    (int,): ("an integer", _integer),
    (bool,): ("True or False", _flag),
    (Shape,): ("an integer or a tuple of integers", _integers),
    (dtypes.DType,): ("a dtype", _dtype),
    (Arithmetic,): ('an arithmetic, such as "h100"', _arithmetic),
    (str,): ("a string", _instance_of(str)),
    (Function,): ("a function", _instance_of(Function, dtypes.DType)),
    (NoneType,): ("None", _instance_of(NoneType)),
    (Any,): ("anything", lambda context, value: value),
}


def converters_for(kinds: Sequence[Any]) -> list[Converter]:
    if not kinds:
        return []
    first, *others = kinds
    for members, converter in _CONVERTERS.items():
        if first in members and all(member in kinds for member in members):
            return [converter, *converters_for([kind for kind in others if kind not in members])]
    if get_origin(first) is Literal:
        return [_choice(get_args(first)), *converters_for(others)]
    name = first.__name__.lower()
    return [(f"a{'n' * (name[0] in 'aeiou')} {name}", _instance_of(first)), *converters_for(others)]


def _choice(words: Sequence[str]) -> Converter:
    def check(context: Context, value: Any) -> Any:
        if not isinstance(value, str) or value not in words:
            raise Mismatch
        return value

    return " or ".join(f'"{word}"' for word in words), check
