"""Numbers of about 100 bits, each the unevaluated sum of two f64."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction

from tensorsh.core.dtypes import DType, f64
from tensorsh.kernels.node import Node, apply, literal, maximum, minimum, polynomial

WHOLE = 2.0**52  # From here on, the low bits of an f64 count whole numbers.


@dataclass(frozen=True)
class DoubleDouble:
    high: Node  # The sum, rounded to f64.
    low: Node

    def __iter__(self) -> Iterator[Node]:
        return iter((self.high, self.low))

    @staticmethod
    def of(high: Node | float, low: float = 0) -> DoubleDouble:
        return DoubleDouble(
            high if isinstance(high, Node) else literal(high, f64), literal(low, f64)
        )

    @staticmethod
    def nearest(
        value: Fraction | int, leaf: Callable[[float, DType], Node] = literal
    ) -> DoubleDouble:
        high = float(value)
        return DoubleDouble(leaf(high, f64), leaf(float(value - Fraction(high)), f64))

    def __add__(self, other: DoubleDouble) -> DoubleDouble:
        total = two_sum(self.high, other.high)
        return two_sum(total.high, total.low + (self.low + other.low))

    def __mul__(self, other: DoubleDouble) -> DoubleDouble:
        product = two_product(self.high, other.high)
        low = product.low + (self.high * other.low + self.low * other.high)
        high = product.high + low
        return DoubleDouble(high, low - (high - product.high))

    def __truediv__(self, other: DoubleDouble) -> DoubleDouble:
        guess = self.high / other.high
        return two_sum(guess, (self + DoubleDouble.of(-guess) * other).high / other.high)

    def scaled(self, power_of_two: Node | float) -> DoubleDouble:
        return DoubleDouble(self.high * power_of_two, self.low * power_of_two)


ONE = DoubleDouble.of(1)
LN_2 = DoubleDouble.of(0.6931471805599453, 2.3190468138462996e-17)
LOG2_E = DoubleDouble.of(1.4426950408889634, 2.0355273740931033e-17)
LOG10_E = DoubleDouble.of(0.4342944819032518, 1.098319650216765e-17)


def two_sum(a: Node, b: Node) -> DoubleDouble:
    """Knuth's TwoSum: the rounded sum and its exact error, which is NaN on overflow."""
    high = a + b
    from_b = high - a
    return DoubleDouble(high, (a - (high - from_b)) + (b - from_b))


def two_product(a: Node, b: Node) -> DoubleDouble:
    """Dekker's exact product. NumPy has no fused multiply-add, so no device uses one."""
    (a1, a0), (b1, b0), high = _halves(a), _halves(b), a * b
    return DoubleDouble(high, a1 * b1 - high + a1 * b0 + a0 * b1 + a0 * b0)


def _halves(x: Node) -> tuple[Node, Node]:
    grown = x * (2**27 + 1)
    high = grown - (grown - x)
    return high, x - high


def ldexp(x: Node, exponent: Node) -> Node:
    """`x * 2**exponent` for a whole exponent, in two steps that each have a normal factor."""
    exponent = minimum(maximum(exponent, 2 - 2 * f64.bias), 2 * f64.bias)
    half = apply("floor", exponent * 0.5)
    for part in (half, exponent - half):
        x = x * ((part + (WHOLE + f64.bias)).bits << 52).bitcast(f64)
    return x


def exp_parts(x: DoubleDouble) -> tuple[Node, DoubleDouble]:
    """`exp(x)` as `2**k * (1 + rest)`, with `rest` good to about 90 bits however small it is."""
    k = apply("rint", x.high * LOG2_E.high)
    r = (x + DoubleDouble.of(-k) * LN_2).scaled(1 / 16)
    # Taylor's series, whose small terms need no more than f64.
    rest = DoubleDouble.of(polynomial([1 / math.factorial(n) for n in range(13, 6, -1)], r.high))
    for n in range(6, 0, -1):
        rest = rest * r + DoubleDouble.nearest(Fraction(1, math.factorial(n)))
    rest = rest * r
    for _ in range(4):  # Square 1 + rest.
        rest = rest * rest + rest.scaled(2)
    return k, rest
