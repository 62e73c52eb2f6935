"""How far each element of one tensor is from that of another, as functions of nodes."""

from __future__ import annotations

import math

from tensorsh.compiler import complexes, views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, c128, f64, i64, u64
from tensorsh.kernels.node import Node, apply, literal, maximum, minimum, select

Axes = tuple[int, ...] | None

_SAFE_TO_SQUARE = 400  # Binary exponents up to this, either way.


class Pair:
    """Two operands of any dtypes, side by side in f64. NaN equals NaN."""

    def __init__(self, got: Node, want: Node) -> None:
        self.got, got_rest = _split(got)
        self.want, want_rest = _split(want)
        difference = self.got - self.want
        self.equal = self.got.eq(self.want) | (is_nan(self.got) & is_nan(self.want))
        if _is_long(got.dtype) or _is_long(want.dtype):
            difference = difference + (got_rest - want_rest)
            self.equal = difference.eq(0)
        self.finite = is_finite(self.got) & is_finite(self.want)
        self.broken = ~(self.finite | self.equal)  # A NaN or an inf that the other side lacks.
        self.finite_error = select(self.finite, abs(difference), 0)
        self.error = select(self.broken, math.inf, self.finite_error)
        self.same = self.equal
        if _has_negative_zero(got.dtype) and _has_negative_zero(want.dtype):
            self.same = self.got.bits.eq(self.want.bits) | (is_nan(self.got) & is_nan(self.want))

    def finite_ulps(self, dtype: DType) -> Node:
        """The error in ULP of `dtype`, and zero where either side is not finite."""
        if not dtype.is_inexact:
            return self.finite_error
        return self.finite_error / spacing(select(self.finite, self.want, 1), dtype)

    def ulps(self, dtype: DType) -> Node:
        """The error in ULP. An overflow is not an error where rounding `want` gives the same."""
        wrong = self.broken
        if dtype.has_nan:
            overflow = self.got.eq(self.want * math.inf) if dtype.has_inf else is_nan(self.got)
            wrong = wrong & ~(overflow & (abs(self.want) > last_to_fit(dtype.part)))
        return select(wrong, math.inf, self.finite_ulps(dtype))


class ComplexPair(Pair):
    """The error is the distance in the plane. `got` and `want` are magnitudes, so a tolerance and
    an ULP are relative to the whole number, and not to a part of it that happens to be small."""

    def __init__(self, got: Node, want: Node) -> None:
        got, want = cast(got, c128), cast(want, c128)
        real, imag = map(Pair, complexes.parts(got), complexes.parts(want))
        self.got, self.want = magnitude(got), magnitude(want)
        both_nan = is_nan(self.got) & is_nan(self.want)
        self.equal = (real.equal & imag.equal) | both_nan
        self.same = (real.same & imag.same) | both_nan
        self.finite = real.finite & imag.finite
        self.broken = ~(self.finite | self.equal)
        distance = apply("hypot", real.finite_error, imag.finite_error)
        self.finite_error = select(self.finite, distance, 0)
        self.error = select(self.broken, math.inf, self.finite_error)

    def ulps(self, dtype: DType) -> Node:
        return select(self.broken, math.inf, self.finite_ulps(dtype))


def paired(got: Node, want: Node) -> Pair:
    """For a caller that needs only the magnitudes of `got` and `want`."""
    return (ComplexPair if got.dtype.is_complex or want.dtype.is_complex else Pair)(got, want)


def magnitude(x: Node) -> Node:
    """The modulus of a complex node in f64: NaN if a part is NaN, and finite if both parts are."""
    size = complexes.modulus(x)
    return select(is_nan(x), math.nan, select(complexes.is_finite(x), minimum(size, f64.max), size))


def spacing(x: Node, dtype: DType) -> Node:
    """One ULP of `dtype` at a finite f32 or f64."""
    return maximum(binade(x), dtype.smallest_normal) * dtype.eps


def binade(x: Node) -> Node:
    """The power of two at or below a magnitude."""
    return (x.bits & (x.dtype.max_code + 1)).bitcast(x.dtype)


def last_to_fit(dtype: DType) -> float:
    """The largest f64 that rounds to a finite value of the dtype."""
    tie = dtype.max + dtype.spacing(dtype.max) / 2
    return math.nextafter(tie, 0) if dtype.max_code % 2 else tie


def is_nan(x: Node) -> Node:
    return x.ne(x)


def is_finite(x: Node) -> Node:
    return abs(x) < math.inf


def count(condition: Node, axes: Axes = None) -> Node:
    """How many are true, in f64, which is exact and adds faster than a mix of widths."""
    return views.reduce("sum", select(condition, literal(1, f64), 0), axes)


def _split(x: Node) -> tuple[Node, Node]:
    """Two f64 parts that add up exactly to `x`, since one cannot hold every 64-bit integer."""
    if not _is_long(x.dtype):
        return cast(x, f64), literal(0, f64)
    low = select(abs(x.convert(f64)) < 2.0**53, 0, x & 0x7FF)
    return (x - low).convert(f64), low.convert(f64)


def _is_long(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits == 64


def _has_negative_zero(dtype: DType) -> bool:
    return dtype.is_float and dtype.specials not in ("fnuz", "scale")


def scale_for_squares(largest: float) -> float:
    """A power of two after which the squares of an f64 tensor neither overflow nor vanish."""
    return 1.0 if abs(math.frexp(largest)[1]) < _SAFE_TO_SQUARE else scale_to_one(largest)


def scale_to_one(largest: float) -> float:
    """The power of two that brings this magnitude near 1."""
    return math.ldexp(1, min(1000, -math.frexp(largest)[1]))


def own_dtype(numbers: WeakScalars) -> DType:
    """The dtype in which numbers come nearest to their true values."""
    if numbers.default_dtype is not i64:
        return numbers.default_dtype
    low, high = min(numbers.values), max(numbers.values)
    return next((t for t in (i64, u64) if t.min <= low and high <= t.max), f64)
