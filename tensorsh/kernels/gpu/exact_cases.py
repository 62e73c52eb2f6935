"""Correct CUDA's f64 functions where the result may be exact: its `pow(2, 11)` is not 2048.

Those results are computed to far more than 53 bits and rounded once. The other functions have an
exact result only at 0, 1 and inf, which CUDA gets right, and its `fmod` is always exact.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tensorsh.core.dtypes import f64
from tensorsh.kernels.maths import double
from tensorsh.kernels.maths.double_double import (
    LN_2,
    LOG2_E,
    LOG10_E,
    ONE,
    DoubleDouble,
    exp_parts,
    ldexp,
    two_product,
)
from tensorsh.kernels.node import Node, apply, copysign, maximum, select
from tensorsh.kernels.primitives import Primitive
from tensorsh.kernels.program import slow_path


def corrected(node: Node) -> Node:
    if node.dtype is f64 and node.op in _CORRECTIONS:
        return _CORRECTIONS[node.op](node, *node.args)
    return node


def _is_whole(x: Node) -> Node:
    return apply("rint", x).eq(x)


def _is_positive_finite(x: Node) -> Node:
    return (x > 0) & (x < math.inf)


def _exp2(estimate: Node, x: Node) -> Node:
    return select(_is_whole(x), ldexp(ONE.high, x), estimate)


def _precise_log(x: Node) -> DoubleDouble:
    """One step of Newton's method doubles the digits of an f64 logarithm."""
    m, k = double.any_near_one(x)
    guess = double.log(m)
    j, rest = exp_parts(DoubleDouble.of(-guess))
    m = ldexp(m, j)
    step = DoubleDouble.of(m) * rest + DoubleDouble.of(m - 1)
    return DoubleDouble.of(guess) + step + DoubleDouble.of(-k) * LN_2


def _logarithm(log_of_e: DoubleDouble, estimate: Node, x: Node) -> Node:
    nearly_whole = abs(estimate - apply("rint", estimate)) < 2.0**-40
    return slow_path(nearly_whole, estimate, lambda x: (_precise_log(x) * log_of_e).high, x)


def _power(estimate: Node, x: Node, y: Node) -> Node:
    # An exact power has an exponent of n / 1024. From 2 on, its base has at most 27 bits.
    short = (x.bits & ((1 << 26) - 1)).eq(0) | (abs(y) < 2)
    may_be_exact = short & _is_whole(y * 1024) & (abs(y) < 2048)
    ordinary = _is_positive_finite(abs(x)) & estimate.eq(estimate)
    result = slow_path(may_be_exact & ordinary, estimate, _precise_power, abs(x), y)
    return copysign(select(abs(x).eq(1) & ordinary, 1, result), estimate)


def _precise_power(x: Node, y: Node) -> Node:
    k, rest = exp_parts(_precise_log(x) * DoubleDouble.of(y))
    return ldexp((ONE + rest).high, k)


def _hypot(estimate: Node, a: Node, b: Node) -> Node:
    largest = maximum(abs(a), abs(b))
    _, k = double.any_near_one(largest)
    a, b = ldexp(a, k), ldexp(b, k)
    square = two_product(a, a) + two_product(b, b)
    root = apply("sqrt", square.high)
    root = root + (square + two_product(root, -root)).high / (2 * root)
    return select(_is_positive_finite(largest), ldexp(root, -k), estimate)


_CORRECTIONS: dict[Primitive, Callable[..., Node]] = {
    "exp2": _exp2,
    "log2": partial(_logarithm, LOG2_E),
    "log10": partial(_logarithm, LOG10_E),
    "power": _power,
    "hypot": _hypot,
}
