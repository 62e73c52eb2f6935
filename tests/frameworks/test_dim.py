"""Symbolic sizes against Python's own integers and ranges."""

import itertools
import math
import operator
import random

import pytest

from tensorsh import TensorshError
from tensorsh.core import dim

n, m = dim.symbol("n"), dim.symbol("m")
POINTS = [{"n": a, "m": b} for a, b in itertools.product((0, 1, 2, 5, 12), repeat=2)]
FUNCTIONS = {
    "maximum": max,
    "minimum": min,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
}


def value(size, point):
    if not isinstance(size, dim.Dim):
        return size

    def factor(atom):
        operands = [value(x, point) for x in atom.operands]
        return FUNCTIONS[atom.function](*operands) if operands else point[atom.function]

    return sum(c * math.prod(map(factor, atoms)) for atoms, c in size.terms.items())


def expression(rng, depth):
    """A size, and the function that computes it from integers."""
    if not depth:
        leaf = rng.choice([n, m, n, -3, -1, 1, 2, 4])
        return leaf, lambda point: value(leaf, point)
    (a, left), (b, right) = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    name = rng.choice(["add", "subtract", "subtract", "multiply", *FUNCTIONS])
    if name in ("floor_divide", "remainder") and dim.same(b, 0):
        name = "add"
    plain = FUNCTIONS.get(name) or dim.ARITHMETIC[name]
    return dim.ARITHMETIC[name](a, b), lambda point: plain(left(point), right(point))


def test_simplified_sizes_keep_their_values_and_proofs_hold():
    rng, proofs = random.Random(0), 0
    for _ in range(600):
        size, compute = expression(rng, 3)
        proved = dim.nonnegative(size)
        proofs += proved and isinstance(size, dim.Dim)
        for point in POINTS:
            try:
                want = compute(point)
            except ZeroDivisionError:
                continue
            assert value(size, point) == want, (size, point)
            assert want >= 0 or not proved, (size, point)
    assert proofs > 100


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_a_slice_is_pythons(step):
    bounds = [None, 0, 3, -1, -4, m, -m, n // 2, n - m]
    for start, stop in itertools.product(bounds, repeat=2):
        steps = dim.positions(n, slice(start, stop, step))
        for point in POINTS:
            want = range(point["n"])[value(start, point) : value(stop, point) : step]
            first, count = value(steps.start, point), value(steps.length, point)
            assert [first + k * steps.step for k in range(count)] == list(want)


def test_equal_sizes_have_one_form():
    assert dim.same((n * m * 48) // (m * n * 6), 8)
    assert dim.same((n + 1) * (n - 1) + 1, n * n)
    assert dim.same(dim.positions(n, slice(n // 2)).length, n // 2)


def test_both_sides_of_an_order_are_followed_and_a_check_is_passed():
    def lowering():
        if n != m:
            raise TensorshError("the sizes differ")
        return "long" if n > 8 else "short"

    assert sorted(dim.outcomes(lowering)) == ["long", "short"]
    with pytest.raises(dim.DynamicSizeError, match="in a condition"):
        lowering()
