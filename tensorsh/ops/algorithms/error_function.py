"""The error function from polynomials and `exp`, so that it fuses and runs on every device.

Each polynomial is mpmath's `chebyfit` of the function that its comment names, highest power first.
The `full` ones are good to f64's last place, and the short ones to nine digits.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorsh.compiler.promotion import Operand, float_dtype
from tensorsh.compiler.rules import PRECISE
from tensorsh.core.dtypes import f64
from tensorsh.kernels.node import Node, apply, copysign, minimum, polynomial, select

# fmt: off
# erf(x) / x against x*x, for x*x in [0, 1].
_NEAR_ZERO = {
    False: (
        7.875875062685488e-05, -0.000801686428716587, 0.005189087423433974, -0.026854212010626412,
        0.11283594715160218, -0.37612626666720334, 1.1283791658483509,
    ),
    True: (
        -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
        1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,
        -0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777, 0.11283791670945006,
        -0.37612638903183543, 1.1283791670955126,
    ),
}
# erfc(a) * exp(a*a) * (a + 4) against (a - 4) / (a + 4), for a in [0, 28].
_TAIL = {
    False: (
        3.2380955243569824e-05, 0.00015487940967427052, -0.0005107753366717692,
        -0.00027446430662159626, 0.006147816773848345, -0.026368776489754112, 0.07637051827639246,
        -0.17401180820742754, 0.33085315898652906, -0.5408537176452328, 0.7732086181998121,
        -0.9765487324598042, 1.095995661744028,
    ),
    True: (
        9.084541771213907e-10, -6.36903746253068e-10, -1.5213206819950384e-08,
        3.3863100022513686e-09, 1.2397022621920958e-07, -7.900030007324783e-08,
        -8.46291501725211e-07, 1.4268525380407012e-06, 4.694619976583313e-06,
        -1.886213507131139e-05, -3.635296646587849e-06, 0.00017681319046764806,
        -0.0004550526455639654, -0.00028095893558087193, 0.0061120556492774555,
        -0.02637005333230321, 0.07638151490987771, -0.17401093724044453, 0.33085158787798813,
        -0.5408538313132201, 0.7732087022652374, -0.9765487290808821, 1.095995661000491,
    ),
}
# fmt: on
_TAIL_END = 28  # Past it, erfc is zero in f64.


def rounded(function: Callable[[Node, bool], Node], x: Operand) -> Node:
    """Apply one of the functions below with the precision that the dtype of `x` needs."""
    full = float_dtype(x) is f64
    return PRECISE.around(lambda x: function(x, full))(x)


def erf(x: Node, full: bool) -> Node:
    return select(abs(x) < 1, _near_zero(x, full), copysign(1 - _tail(x, 1, full), x))


def erfc(x: Node, full: bool) -> Node:
    tail = _tail(x, 1, full)
    result = select(x < 0, 2 - tail, tail)
    return select(abs(x) < 0.5, 1 - _near_zero(x, full), result) if full else result


def normal_cdf(x: Node, full: bool) -> Node:
    tail = 0.5 * _tail(x, 0.5, full)
    return select(x < 0, tail, 1 - tail)


def _near_zero(x: Node, full: bool) -> Node:
    return x * polynomial(_NEAR_ZERO[full], x * x)


def _tail(x: Node, scale: float, full: bool) -> Node:
    """`erfc(abs(x) * sqrt(scale))`. The exponent comes from `x`, which no rounding has touched."""
    x = minimum(abs(x), _TAIL_END / math.sqrt(scale))
    a = x * math.sqrt(scale)
    inverse = 1 / (a + 4)
    smooth = polynomial(_TAIL[full], (a - 4) * inverse) * inverse
    if not full:  # The operand has at most half of the bits here, so its square is exact.
        return smooth * apply("exp", -scale * x * x)
    high = (x.bits & (2**64 - 2**27)).bitcast(f64)
    return (
        smooth * apply("exp", scale * (high - x) * (high + x)) * apply("exp", -scale * high * high)
    )
