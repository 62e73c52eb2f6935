"""The maths library for f32, written in exact primitives.

NumPy vectorises most of these functions for AVX-512 alone, and its last bits change from one CPU
to the next. These fuse into the loop around them, and give the same bits everywhere.

Each works in f64 to about nine digits, so one rounding leaves it within 0.52 ULP. That also keeps
the formulas plain: the square of an f32 is exact, and nothing overflows or is subnormal.
Each polynomial is mpmath's `chebyfit` of the function that its comment names.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorsh.core.dtypes import f32, f64
from tensorsh.kernels.node import (
    Node,
    apply,
    bits_of,
    copysign,
    literal,
    maximum,
    minimum,
    polynomial,
    rewrite,
    select,
)
from tensorsh.kernels.program import Program

# fmt: off
# (2**r - 1) / r, for r in [-1/2, 1/2].
_EXP2 = (
    1.5297323760701075e-05, 0.0001546144469856913, 0.001333350238616277, 0.009618056678524637,
    0.055504108839096185, 0.24022650922288757, 0.6931471805599453,
)
# log((1 + s) / (1 - s)) / s against s*s, where that quotient is in [sqrt(1/2), sqrt(2)].
_LOG = (0.29924390479144986, 0.3997485051751905, 0.6666681533815119, 1.9999999986313182)
# atan(t) / t against t*t, for t in [0, 1].
_ATAN = (
    0.001057607438057242, -0.007030669470424213, 0.021912945865448393, -0.04392841073326746,
    0.06685281517877424, -0.08785043282362845, 0.1105077127584966, -0.14278576024807985,
    0.19999558100363982, -0.33333322488911593, 0.9999999995535376,
)
# fmt: on

_LOG2_E = 1 / math.log(2)
_WHOLE = 2.0**52  # From here on, the low bits of an f64 count whole numbers.


def applies(program: Program) -> bool:
    return any(step.op in _FUNCTIONS and f32 in (step.dtype, step.attr) for step in program.steps)


def expand(program: Program) -> Program:
    """Write out the library steps that need only an f32's accuracy."""

    def written_out(node: Node) -> Node:
        if node.op not in _FUNCTIONS or f32 not in (node.dtype, node.attr):
            return node
        return _FUNCTIONS[node.op](*(arg.convert(f64) for arg in node.args)).convert(node.dtype)

    return Program.of(rewrite(program.graph(), written_out)) if applies(program) else program


def _power_of_two(t: Node) -> tuple[Node, Node]:
    """`2**t` as `scale * (1 + rest)`. Past the lower end, the scale is exactly zero."""
    t = minimum(maximum(t, -f64.bias), f64.bias)
    exponent = t + (_WHOLE + f64.bias)
    r = t - (exponent - (_WHOLE + f64.bias))
    return (exponent.bits << 52).bitcast(f64), r * polynomial(_EXP2, r)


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


def log(x: Node, less_one: Node | None = None) -> Node:
    """`less_one` is `x - 1`, if that is known more exactly than `x` is."""
    # x is 2**k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    exponent = (x.bits + (bits_of(1, f64) - bits_of(math.sqrt(0.5), f64))) >> 52
    minus_k = (_WHOLE + f64.bias) - (exponent | bits_of(_WHOLE, f64)).bitcast(f64)
    f = (x.bits + bits_of(1, f64) - (exponent << 52)).bitcast(f64) - 1
    if less_one is not None:
        f = select(minus_k.eq(0), less_one, f)
    s = f / (f + 2)
    result = s * polynomial(_LOG, s * s) - minus_k * math.log(2)
    return select(x < 0, math.nan, select(x.eq(0), -math.inf, select(x < math.inf, result, x)))


def log1p(x: Node) -> Node:
    return log(1 + x, x)


def arcsinh(x: Node) -> Node:
    a = abs(x)
    return select(a < 2**-18, x, copysign(log(a + apply("sqrt", a * a + 1)), x))


def arccosh(x: Node) -> Node:
    return log(x + apply("sqrt", x - 1) * apply("sqrt", x + 1))


def _angle(rise: Node, run: Node) -> Node:
    """Of a point in the first quadrant."""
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


# The others stay with NumPy. Reducing a huge angle, a power and a remainder all need more digits.
_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "exp": lambda x: exp2(x * _LOG2_E),
    "expm1": lambda x: _exp2m1(x * _LOG2_E),
    "log2": lambda x: log(x) * _LOG2_E,
    "log10": lambda x: log(x) * math.log10(math.e),
    "arctanh": lambda x: 0.5 * log1p(2 * x / (1 - x)),
    **{f.__name__: f for f in (exp2, log, log1p, sinh, cosh, tanh, arcsinh, arccosh, hypot)},
    **{f.__name__: f for f in (arcsin, arccos, arctan, arctan2)},
}
