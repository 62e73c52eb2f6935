"""Functions for f32 and narrower floats.

Each works in f64 to about nine digits, so one rounding leaves it within 0.52 ULP. That also keeps
the formulas plain: the square of an f32 is exact, and nothing overflows or is subnormal.
Each polynomial is mpmath's `chebyfit` of the function that its comment names.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from tensorsh.core.dtypes import f64
from tensorsh.kernels.maths.double import logaddexp, near_one, with_ends_of_log
from tensorsh.kernels.maths.double_double import WHOLE
from tensorsh.kernels.node import (
    Node,
    apply,
    copysign,
    literal,
    maximum,
    minimum,
    polynomial,
    select,
)
from tensorsh.kernels.program import slow_path

# fmt: off
# (2**r - 1) / r, for r in [-1/2, 1/2].
_EXP2 = (
    1.5297323760701075e-05, 0.0001546144469856913, 0.001333350238616277, 0.009618056678524637,
    0.055504108839096185, 0.24022650922288757, 0.6931471805599453,
)
# The same to 11 digits, for a power.
_LONGER_EXP2 = (
    1.325080551750225e-06, 1.5303700711365693e-05, 0.00015403475186530786, 0.0013333478473685416,
    0.00961812913523614, 0.055504109063258665, 0.24022650695888503, 0.6931471805568324,
)
# log((1 + s) / (1 - s)) / s against s*s, where that quotient is in [sqrt(1/2), sqrt(2)].
_LOG = (0.29924390479144986, 0.3997485051751905, 0.6666681533815119, 1.9999999986313182)
# The same to 11 digits, for a power, which multiplies the error by up to 100.
_LONGER_LOG = (
    0.23616359099145984, 0.2853505103781631, 0.4000038467237519, 0.6666666524748752,
    2.0000000000083595,
)
# sin(pi * t) / t against t*t, for t in [0, 0.503].
_SIN_PI = (
    -0.007024277311315678, 0.08204807088906595, -0.5992517404756197, 2.550163282861155,
    -5.1677127636470725, 3.1415926535321628,
)
# atan(t) / t against t*t, for t in [0, 1].
_ATAN = (
    0.001057607438057242, -0.007030669470424213, 0.021912945865448393, -0.04392841073326746,
    0.06685281517877424, -0.08785043282362845, 0.1105077127584966, -0.14278576024807985,
    0.19999558100363982, -0.33333322488911593, 0.9999999995535376,
)
# fmt: on

_LOG2_E = 1 / math.log(2)
_INVERSE_PI = 0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C820FF28B1  # Times 2**216.
_HUGE_ANGLE = 2.0**20


def _power_of_two(t: Node, coefficients: Sequence[float] = _EXP2) -> tuple[Node, Node]:
    """`2**t` as `scale * (1 + rest)`. Past the lower end, the scale is exactly zero."""
    t = minimum(maximum(t, -f64.bias), f64.bias)
    exponent = t + (WHOLE + f64.bias)
    r = t - (exponent - (WHOLE + f64.bias))
    return (exponent.bits << 52).bitcast(f64), r * polynomial(coefficients, r)


def exp2(x: Node) -> Node:
    scale, rest = _power_of_two(x)
    return scale * (1 + rest)


def _exp2m1(x: Node) -> Node:
    scale, rest = _power_of_two(x)
    return scale * rest - (1 - scale)  # A difference, unlike a sum, keeps -0.


def tanh(x: Node) -> Node:
    grown = _exp2m1(x * (2 * _LOG2_E))
    return grown / (grown + 2)


def sinh(x: Node) -> Node:
    grown = _exp2m1(abs(x) * _LOG2_E)
    return copysign(0.5 * (grown + grown / (grown + 1)), x)


def cosh(x: Node) -> Node:
    grown = exp2(abs(x) * _LOG2_E)
    return 0.5 * grown + 0.5 / grown


def _log_parts(
    x: Node, coefficients: Sequence[float], less_one: Node | None = None
) -> tuple[Node, Node]:
    """`x` as `exp(rest) * 2**-k`. `less_one` is `x - 1`, if that is known more exactly."""
    m, k = near_one(x)
    f = m - 1 if less_one is None else select(k.eq(0), less_one, m - 1)
    s = f / (f + 2)
    return s * polynomial(coefficients, s * s), k


def log(x: Node, less_one: Node | None = None) -> Node:
    rest, k = _log_parts(x, _LOG, less_one)
    return with_ends_of_log(x, rest - k * math.log(2))


def power(x: Node, y: Node) -> Node:
    """With the special cases of C's `pow`."""
    size = abs(x)
    rest, k = _log_parts(size, _LONGER_LOG)
    exponent = y * with_ends_of_log(size, rest * _LOG2_E - k)
    scale, rest = _power_of_two(select(size.eq(1) | y.eq(0), 0, exponent), _LONGER_EXP2)
    # Many powers lie exactly between two floats. At 34 bits they do again, and so round to even.
    result = scale * ((1 + rest + 1.5 * 2**19) - 1.5 * 2**19)
    whole = apply("rint", y).eq(y)
    odd = whole & apply("rint", y * 0.5).ne(y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return select(undefined, math.nan, select(odd, copysign(result, x), result))


def log1p(x: Node) -> Node:
    return log(1 + x, x)


def arcsinh(x: Node) -> Node:
    a = abs(x)
    return select(a < 2**-18, x, copysign(log(a + apply("sqrt", a * a + 1)), x))


def arccosh(x: Node) -> Node:
    return log(x + apply("sqrt", x - 1) * apply("sqrt", x + 1))


def _angle(rise: Node, run: Node) -> Node:
    """The angle of a point in the first quadrant."""
    steep = rise > run
    t = select(steep, run, rise) / select(steep, rise, run)
    angle = t * polynomial(_ATAN, t * t)
    return select(steep, math.pi / 2 - angle, angle)


def arctan(x: Node) -> Node:
    return copysign(_angle(abs(x), literal(1, f64)), x)


def arcsin(x: Node) -> Node:
    return copysign(_angle(abs(x), apply("sqrt", 1 - x * x)), x)


def arccos(x: Node) -> Node:
    angle = _angle(apply("sqrt", 1 - x * x), abs(x))
    return select(x < 0, math.pi - angle, angle)


def arctan2(y: Node, x: Node) -> Node:
    rise, run = abs(y), abs(x)
    angle = select(rise.eq(run), select(rise.eq(0), rise, math.pi / 4), _angle(rise, run))
    return copysign(select(x.bits >= f64.sign_mask, math.pi - angle, angle), y)


def hypot(a: Node, b: Node) -> Node:
    infinite = abs(a).eq(math.inf) | abs(b).eq(math.inf)
    return select(infinite, math.inf, apply("sqrt", a * a + b * b))


def _inverse_pi(start: int, stop: int) -> float:
    """The part of 1/pi that lies between these two places after the binary point."""
    return math.ldexp((_INVERSE_PI >> (216 - stop)) % (1 << (stop - start)), -stop)


def _sine(x: Node, phase: float) -> Node:
    """`sin(x + phase * pi)`, reduced to `sin(pi * t)` with `t` in about [-1/2, 1/2]."""
    # The product of an f32 with 29 bits is exact, so nothing is lost where whole turns cancel.
    turns = x * _inverse_pi(0, 30)
    nearest = (turns + phase if phase else turns) + 1.5 * WHOLE
    t = turns - (nearest - 1.5 * WHOLE - phase) + x * _inverse_pi(30, 90)
    t = (t.bits ^ (nearest.bits << 63)).bitcast(f64)
    t = slow_path(abs(x) > _HUGE_ANGLE, t, partial(_reduce_huge_angle, phase), x)
    return t * polynomial(_SIN_PI, t * t)


def _reduce_huge_angle(phase: float, x: Node) -> Node:
    """Payne and Hanek's reduction: multiply by 1/pi exactly, 24 bits at a time."""
    t, half_turns = literal(phase, f64), literal(0, f64)
    for start in range(0, 216, 24):
        term = x * _inverse_pi(start, start + 24)
        term = term - 2 * apply("rint", term * 0.5)
        whole = apply("rint", t + term)
        t, half_turns = t - whole + term, half_turns + whole
    return select(apply("rint", half_turns * 0.5).eq(half_turns * 0.5), t, -t)


# `fmod` is exact on every device, so it needs no code here.
FUNCTIONS: dict[str, Callable[..., Node]] = {
    "exp": lambda x: exp2(x * _LOG2_E),
    "expm1": lambda x: _exp2m1(x * _LOG2_E),
    "log2": lambda x: log(x) * _LOG2_E,
    "log10": lambda x: log(x) * math.log10(math.e),
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 0.5),
    "tan": lambda x: _sine(x, 0) / _sine(x, 0.5),
    "arctanh": lambda x: 0.5 * log1p(2 * x / (1 - x)),
    **{f.__name__: f for f in (exp2, log, log1p, sinh, cosh, tanh, arcsinh, arccosh, hypot)},
    **{f.__name__: f for f in (power, logaddexp, arcsin, arccos, arctan, arctan2)},
}
