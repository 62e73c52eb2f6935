"""The elementwise steps of a product, as primitives that either device fuses."""

from __future__ import annotations

import math
from typing import TypeVar

from tensorsh.core.dtypes import DType, f32, f64
from tensorsh.kernels.maths.double_double import two_sum
from tensorsh.kernels.node import Node, apply, literal, minimum, select
from tensorsh.kernels.primitives import Reduction

_EXPONENT = 0x7FF << 52
_FRACTION = (1 << 52) - 1
_ROUNDOFF = 2.0**-53
_MARGIN = 1.01  # For the higher powers of the roundoff, and the roundings of the bound itself.

Count = TypeVar("Count", float, Node)


def converted(x: Node, dtype: DType) -> list[Node]:
    return [as_dtype(x, dtype)]


def added(x: Node, y: Node) -> list[Node]:
    return [x + y]


def f32_dot(a: Node, b: Node) -> list[Node]:
    return [_along_rows("sum", as_dtype(a, f32) * as_dtype(b, f32))]


def widened(x: Node) -> list[Node]:
    """The values in f64, and the sum of each row's squares."""
    return [_wide(x), _along_rows("sum", _wide(x) * _wide(x))]


def sizes(x: Node) -> list[Node]:
    return [abs(_wide(x))]


def row_squares(x: Node) -> list[Node]:
    return widened(x)[1:]


def row_quanta(x: Node) -> list[Node]:
    return [_along_rows("min", _quantum(_wide(x)).bits)]


def dot(a: Node, b: Node) -> list[Node]:
    """The sum of each row's products, and of their magnitudes, in any order."""
    terms = _wide(a) * _wide(b)
    return [_along_rows("sum", terms), _along_rows("sum", abs(terms))]


def slack(roundings: Count) -> Count:
    """The relative error of a term that is rounded so many times, and twice more in the test."""
    return (roundings + 2) * (_ROUNDOFF * _MARGIN)


def rounded_within(
    dtype: DType,
    addend: Node | None,
    estimate: Node,
    left: Node,
    right: Node,
    slack: Node,
    *quanta: Node,
) -> list[Node]:
    """An estimate plus any addend, rounded, and whether the exact value may round otherwise.

    Multiples of one power of two add up exactly, in any order, while the sums fit in 53 bits.
    Finite terms cannot overflow an f64, so an inf or a NaN is already the answer too.
    """
    magnitude = left * right
    inexact = abs(estimate) < math.inf
    if quanta:
        inexact = inexact & (magnitude > quanta[0] * quanta[1] * 2.0**52)
    error = select(inexact, magnitude * slack, 0)
    return _rounded_between(dtype, addend and _wide(addend), estimate, error)


def compensated(high: Node, low: Node, size: Node, a: Node, b: Node) -> list[Node]:
    """One more term of a sum, beside the sum of its rounding errors and of their magnitudes."""
    high, error = two_sum(high, _wide(a) * _wide(b))
    return [high, low + error, size + abs(error)]


def rounded_compensated(
    dtype: DType, high: Node, low: Node, size: Node, roundings: Node
) -> list[Node]:
    return _rounded_between(dtype, high, low, size * slack(roundings))


def _rounded_between(dtype: DType, start: Node | None, estimate: Node, error: Node) -> list[Node]:
    low, high = (odd_sum(x, start) if start else x for x in (estimate - error, estimate + error))
    differ = low.convert(dtype).bits.ne(high.convert(dtype).bits)
    if not dtype.has_inf:  # Both ends of its range may round to the same NaN.
        differ = differ | ((low <= 0) & (high > 0))
    return [high.convert(dtype), differ & (error > 0)]


def fixed_point(
    addend: Node | None, doubtful: Node, left: Node, right: Node, *quanta: Node
) -> list[Node]:
    """For each result, a power of two that brings the sum of its terms' magnitudes just under
    2**50, and then the further factor that would make all of them whole."""
    magnitude, quantum = left * right, quanta[0] * quanta[1]
    if addend:
        magnitude, quantum = (
            magnitude + abs(_wide(addend)),
            minimum(quantum, _quantum(_wide(addend))),
        )
    scale = 2.0**49 / (magnitude.bits & _EXPONENT).bitcast(f64)
    return [scale, select(doubtful, 1 / (quantum * scale), 0)]


def digit_sums(places: int, radix: float, scale: Node, a: Node, b: Node) -> list[Node]:
    """The sums of the products' digits, place by place. They are whole, so they have no error."""
    return [_along_rows("sum", x) for x in _digits(_wide(a) * _wide(b) * scale, radix, places)]


def rounded_digits(places: int, radix: float, scale: Node, *nodes: Node) -> list[Node]:
    """The value of those sums plus any addend, rounded once, for each result that is in doubt.

    From the last place up, carrying leaves digits that do not overlap. So adding them with rounding
    to odd gives their total rounded to odd.
    """
    sums, (doubtful, settled, *addend) = nodes[:places], nodes[places:]
    if addend:
        more = _digits(_wide(addend[0]) * scale, radix, places)
        sums = tuple(map(Node.__add__, sums, more))
    carry = fraction = literal(0, f64)
    for total in reversed(sums[1:]):
        value = (total + carry) * (1 / radix)
        carry = apply("rint", value)
        fraction = odd_sum(value - carry, fraction * (1 / radix))
    exact = odd_sum(sums[0] + carry, fraction) / scale
    return [select(doubtful, exact.convert(settled.dtype), settled)]


def _digits(x: Node, radix: float, places: int) -> list[Node]:
    """The nearest whole number, and then signed digits of at most half the radix."""
    digits = []
    for _ in range(places - 1):
        digits.append(apply("rint", x))
        x = (x - digits[-1]) * radix
    return [*digits, x]


def _quantum(x: Node) -> Node:
    """The largest power of two that an f64 is a multiple of, or inf for zero."""
    size = abs(x)
    without_last_bit = (size.bits & (size.bits - 1)).bitcast(f64)
    last_bit = select((size.bits & _FRACTION).eq(0), size, size - without_last_bit)
    return select(size > 0, last_bit, math.inf)


def odd_sum(x: Node, y: Node) -> Node:
    """The sum of two f64s rounded to odd, so that rounding it to f32 or less rounds once."""
    total, error = two_sum(x, y)
    toward_zero = total.bits - ((total.bits ^ error.bits) >> 63)
    return select(abs(error) > 0, (toward_zero | 1).bitcast(f64), total)


def as_dtype(x: Node, dtype: DType) -> Node:
    if x.dtype is dtype:
        return x
    return (x.convert(f32) if x.dtype.is_narrow else x).convert(dtype)


def _wide(x: Node) -> Node:
    return as_dtype(x, f64)


def _along_rows(reduction: Reduction, x: Node) -> Node:
    return Node(reduction, (x,), x.dtype)
