"""The elementwise steps of a product, as primitives that either device fuses."""

from __future__ import annotations

import math

from tensorsh.core.dtypes import DType, f32, f64, i64
from tensorsh.kernels.node import Node, literal, select
from tensorsh.kernels.primitives import Reduction

_EXPONENT = 0x7FF << 52
_FRACTION = (1 << 52) - 1


def converted(x: Node, dtype: DType) -> list[Node]:
    return [as_dtype(x, dtype)]


def added(x: Node, y: Node) -> list[Node]:
    return [x + y]


def f32_dot(a: Node, b: Node) -> list[Node]:
    return [_along_rows("sum", as_dtype(a, f32) * as_dtype(b, f32))]


def widened(x: Node) -> list[Node]:
    """The values in f64, and the sum of each row's squares."""
    return [_wide(x), _along_rows("sum", _wide(x) * _wide(x))]


def finite_part(x: Node) -> list[Node]:
    """The values in f64, with 0 for inf and NaN."""
    return [select(abs(_wide(x)) < math.inf, _wide(x), 0)]


def row_binades(x: Node) -> list[Node]:
    """The power of two at or just below each row's largest finite magnitude, or 0."""
    exponent = _wide(x).bits & _EXPONENT
    return [_along_rows("max", select(exponent.eq(_EXPONENT), 0, exponent))]


def row_quanta(x: Node) -> list[Node]:
    """The largest power of two that all of a row's values are multiples of, or inf for zeros."""
    size = abs(_wide(x))
    without_last_bit = (size.bits & (size.bits - 1)).bitcast(f64)
    last_bit = select((size.bits & _FRACTION).eq(0), size, size - without_last_bit)
    return [_along_rows("min", select(size > 0, last_bit, math.inf).bits)]


def dot(a: Node, b: Node) -> list[Node]:
    """The sum of each row's products, and of their magnitudes, in any order."""
    terms = _wide(a) * _wide(b)
    return [_along_rows("sum", terms), _along_rows("sum", abs(terms))]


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
    low, high = (
        (odd_sum(end, _wide(addend)) if addend else end).convert(dtype)
        for end in (estimate - error, estimate + error)
    )
    return [high, low.bits.ne(high.bits) & (error > 0)]


def rounded_digits(
    dtype: DType, width: int, estimate: Node, left: Node, right: Node, *places: Node
) -> list[Node]:
    """The sum of `left * right * places[k] * 2**(-width * k)` rounded, where `estimate` is finite.

    After carrying, only the first digit is signed. Digits join it while they fit in an f64, and
    what is left sets the last bit: that rounds to odd, and so keeps the final rounding right.
    """
    carry, digits = literal(0, i64), []
    for place in reversed(places):
        total = place + carry
        digits.append(total & ((1 << width) - 1))
        carry = total >> width
    value, unit, lost = carry, left * right * 2.0**width, literal(0, i64)
    for digit in reversed(digits):
        fits = (value < 1 << (52 - width)) & (value > -1 << (52 - width))
        value = select(fits, value * (1 << width) + digit, value)
        unit = select(fits, unit * 2.0**-width, unit)
        lost = lost | select(fits, 0, digit)
    exact = (value | lost.ne(0).convert(i64)).convert(f64) * unit
    return [select(abs(estimate) < math.inf, exact, estimate).convert(dtype)]


def odd_sum(x: Node, y: Node) -> Node:
    """The sum of two f64s rounded to odd, so that rounding it to f32 or less rounds once."""
    total = x + y
    share = total - x
    error = (x - (total - share)) + (y - share)  # Knuth's TwoSum. It is NaN past the range.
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
