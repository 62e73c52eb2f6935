"""Arithmetic on numbers, as in Python except that floats follow IEEE and integers have a limit.

NotImplemented hands a case over to the op itself, which computes it in f64.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tensorsh.compiler.constants import Number, as_float
from tensorsh.core import limits
from tensorsh.core.errors import TensorshError

ZERO_DIVISOR = "integer division by zero"
ZERO_DIVISOR_HINT = "cast to a float dtype to get inf or NaN instead"


def as_in_python(function: Callable[..., Any]) -> Callable[..., Any]:
    def exact(*numbers: Number) -> Any:
        try:
            result = function(*numbers)
        except (ArithmeticError, TypeError):
            return NotImplemented
        if type(result) is int and result.bit_length() > limits.INTEGER_BITS:
            raise limits.integer_too_large()
        return NotImplemented if type(result) is complex else result

    return exact


def on_integers(function: Callable[..., Any]) -> Callable[..., Any]:
    exact = as_in_python(function)
    return lambda *xs: NotImplemented if any(type(x) is float for x in xs) else exact(*xs)


def dividing(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def divide(a: int, b: int) -> Any:
        if b == 0:
            raise TensorshError(ZERO_DIVISOR, ZERO_DIVISOR_HINT)
        return function(a, b)

    return on_integers(divide)


def truncated_remainder(a: int, b: int) -> int:
    return abs(a) % abs(b) * (-1 if a < 0 else 1)


def div(a: Number, b: Number, rounding: str | None) -> Any:
    if rounding is None:
        return as_in_python(operator.truediv)(a, b)
    if rounding == "floor":
        return dividing(operator.floordiv)(a, b)
    return dividing(lambda a, b: (a - truncated_remainder(a, b)) // b)(a, b)


@as_in_python
def power(a: Any, b: Any) -> Any:
    exact = isinstance(a, int) and isinstance(b, int)
    if isinstance(b, int) and (b < 0 or not exact):  # As a float, `b` could lose its last bit.
        size = abs(as_float(a)) ** as_float(b) if a or b >= 0 else math.inf
        return math.copysign(size, as_float(a)) if b % 2 else size
    if exact and b * (abs(a).bit_length() - 1) > limits.INTEGER_BITS:
        raise limits.integer_too_large()
    return a**b


@on_integers
def left_shift(a: int, b: int) -> int:
    if a and b > limits.INTEGER_BITS:
        raise limits.integer_too_large()
    return a << _count(b) if a else 0


@on_integers
def right_shift(a: int, b: int) -> int:
    return a >> min(_count(b), limits.INTEGER_BITS)


def _count(count: int) -> int:
    if count < 0:
        raise TensorshError(f"cannot shift a number by {count} bits")
    return count


@on_integers
def invert(a: int) -> int:
    """Python makes `~True` -2, which nobody who writes `~isnan(x)` means."""
    return not a if type(a) is bool else ~a
