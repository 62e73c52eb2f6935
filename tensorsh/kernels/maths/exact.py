"""Operations on f64 that round at most once, over the whole range. Exponents are whole f64."""

from __future__ import annotations

import math

from tensorsh.core.dtypes import f64, u64
from tensorsh.kernels.maths.double_double import WHOLE, DoubleDouble, ldexp, two_product, two_sum
from tensorsh.kernels.node import Node, bits_of, copysign, literal, maximum, minimum, select

_EXPONENT = f64.max_code + 1
_SMALLEST_EXPONENT = -1074
_NEGLIGIBLE = 120  # A term that is so many binades below the other can only break a tie.


def _is_ordinary(x: Node) -> Node:
    return (abs(x) < math.inf) & x.ne(0)


def frexp(x: Node) -> tuple[Node, Node]:
    """As in C. Zero, inf and NaN stay as they are, with an exponent of 0."""
    subnormal = abs(x) < f64.smallest_normal
    bits = select(subnormal, x * WHOLE, x).bits
    biased = (((bits & _EXPONENT) >> 52) | bits_of(WHOLE, f64)).bitcast(f64) - WHOLE
    exponent = select(subnormal, biased - 52, biased) - (f64.bias - 1)
    mantissa = ((bits & (2**64 - 1 - _EXPONENT)) | bits_of(0.5, f64)).bitcast(f64)
    return select(_is_ordinary(x), mantissa, x), select(_is_ordinary(x), exponent, 0)


def scale(x: Node, exponent: Node) -> Node:
    """`x * 2**exponent`. From a mantissa, only the last step of `ldexp` can round."""
    mantissa, own = frexp(x)
    return ldexp(mantissa, own + exponent)


def rounded_to_odd(x: DoubleDouble) -> Node:
    """An f64 that rounds to 51 bits or fewer as `x` does."""
    inexact = abs(x.low) > 0
    inward = inexact & ((x.low < 0) ^ (x.high < 0))
    return ((x.high.bits - inward.convert(u64)) | inexact.convert(u64)).bitcast(f64)


def fma(a: Node, b: Node, c: Node) -> Node:
    """Boldo and Melquiond's emulation, on mantissas, so that no step leaves the range."""
    (m, i), (n, j), (addend, k) = frexp(a), frexp(b), frexp(c)
    exponent, lead = i + j, k - (i + j)
    product = two_product(m, n)
    head = two_sum(ldexp(addend, minimum(maximum(lead, -_NEGLIGIBLE), _NEGLIGIBLE)), product.high)
    total = two_sum(head.high, rounded_to_odd(two_sum(head.low, product.low)))
    result = _scaled_once(total, exponent)
    result = select((abs(c).eq(math.inf) | (lead > _NEGLIGIBLE)) & c.ne(0), c, result)
    return select(_is_ordinary(a) & _is_ordinary(b), result, a * b + c)


def _scaled_once(x: DoubleDouble, exponent: Node) -> Node:
    """A subnormal result rounds `x.high` again, so `x.low` has to decide a tie."""
    result = ldexp(x.high, exponent)
    lost = x.high - ldexp(result, -exponent)
    tie = ldexp(abs(lost), exponent - _SMALLEST_EXPONENT).eq(0.5)
    other = result + select(lost < 0, literal(-f64.smallest_subnormal, f64), f64.smallest_subnormal)
    past = select(lost < 0, x.low < 0, x.low > 0)
    return select(tie & past, copysign(other, x.high), result)
