"""Functions that are good to about one ULP of f64, for results in which terms cancel."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorsh.core.dtypes import f64
from tensorsh.kernels.maths.double_double import ONE, WHOLE, DoubleDouble, exp_parts, ldexp
from tensorsh.kernels.node import Node, apply, bits_of, maximum, minimum, polynomial, select
from tensorsh.kernels.program import slow_path

# The first has 32 bits, so that its product with an exponent is exact.
_LN_2 = (0.6931471803691238, 1.9082149292705877e-10)
_EXP_ENDS = 750  # Past it, exp is zero or inf.


def exp(x: Node) -> Node:
    x = minimum(maximum(x, -_EXP_ENDS), _EXP_ENDS)
    k = apply("rint", x * (1 / math.log(2)))
    r = x - k * _LN_2[0] - k * _LN_2[1]
    series = polynomial([1 / math.factorial(n) for n in range(13, 1, -1)], r)
    return ldexp(1 + (r + r * r * series), k)


def near_one(x: Node) -> tuple[Node, Node]:
    """A positive normal `x` as `m * 2**-k`, with `m` between sqrt(1/2) and sqrt(2)."""
    exponent = (x.bits + (bits_of(1, f64) - bits_of(math.sqrt(0.5), f64))) >> 52
    k = (WHOLE + f64.bias) - (exponent | bits_of(WHOLE, f64)).bitcast(f64)
    return (x.bits + bits_of(1, f64) - (exponent << 52)).bitcast(f64), k


def any_near_one(x: Node) -> tuple[Node, Node]:
    """The same for a subnormal too."""
    subnormal = x < f64.smallest_normal
    m, k = near_one(select(subnormal, x * WHOLE, x))
    return m, select(subnormal, k + 52, k)


def with_ends_of_log(x: Node, result: Node) -> Node:
    return select(x < 0, math.nan, select(x.eq(0), -math.inf, select(x < math.inf, result, x)))


def log(x: Node, excess: Node | float = 0) -> Node:
    """`excess` is added before the last roundings."""
    m, k = any_near_one(x)
    f = m - 1
    s = f / (f + 2)
    # log(1 + f) is 2 * atanh(s), and 2 * s is f - s * f.
    series = s * s * polynomial([2 / n for n in range(21, 1, -2)], s * s)
    return with_ends_of_log(x, f - (s * (f - series) + (k * _LN_2[1] - excess)) - k * _LN_2[0])


def log1p(x: Node) -> Node:
    rounded = 1 + x
    return select(rounded.eq(1), x, log(rounded, (x - (rounded - 1)) / rounded))


def logaddexp(a: Node, b: Node) -> Node:
    high, low = maximum(a, b), minimum(a, b)
    result = high + select(a.eq(b), math.log(2), log1p(exp(low - high)))
    return slow_path(abs(result) < abs(high) * 2.0**-15, result, _logaddexp_near_zero, high, low)


def _logaddexp_near_zero(high: Node, low: Node) -> Node:
    """The exponentials of two f32 can add up to 1 in their first 50 bits."""
    (j, first), (k, second) = (exp_parts(DoubleDouble.of(x)) for x in (high, low))
    scale = ldexp(ONE.high, j)
    less_one = first.scaled(scale) + DoubleDouble.of(scale - 1)
    return log1p((less_one + (ONE + second).scaled(ldexp(ONE.high, k))).high)


FUNCTIONS: dict[str, Callable[..., Node]] = {f.__name__: f for f in (exp, log, log1p, logaddexp)}
