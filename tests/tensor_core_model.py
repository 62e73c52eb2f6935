"""The algorithm of docs/arithmetic.md in fractions, and operands that reach its every rule."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
from exact_products import nearest
from oracle import NUMPY

STORED = NUMPY | {
    "tf32": np.float32,
    "f6e3m2": ml_dtypes.float6_e3m2fn,
    "f6e2m3": ml_dtypes.float6_e2m3fn,
    "f4e2m1": ml_dtypes.float4_e2m1fn,
}
# The terms of a block, the bits that each keeps, and the floors for an f32 and an f16 accumulator.
PARAMETERS = {
    ("v100", "f16"): (4, 23, -math.inf, -19),
    ("a100", "f16"): (8, 24, -132, -20),
    ("a100", "bf16"): (8, 24, -132, None),
    ("a100", "tf32"): (4, 24, -132, None),
    ("ada", "f8e4m3"): (16, 13, -132, -20),
    ("h100", "f16"): (16, 25, -133, -21),
    ("h100", "bf16"): (16, 25, -133, None),
    ("h100", "tf32"): (8, 25, -133, None),
    ("h100", "f8e5m2"): (32, 13, -133, -21),
    ("b200", "f8e4m3"): (32, 25, -133, -21),
    ("b200", "f4e2m1"): (32, 25, -133, None),
}
UNITS = [
    (*unit, accumulate)
    for unit, (*_, f16_floor) in PARAMETERS.items()
    for accumulate in ["f32", "f16"][: 1 + bool(f16_floor)]
]


def cases(dtype, accumulate, count, terms):
    """Rows of `a` and `b` and a `c`, as f32. A row's exponents lie in a band, often at an end."""
    rng = np.random.default_rng(0)

    def values(name, size, places):
        info = ml_dtypes.finfo(STORED[name])
        lowest = info.minexp - min(info.nmant, 10)
        exponents = lowest + (info.maxexp - lowest) * places + rng.uniform(-3, 3, (count, size))
        x = np.minimum(np.exp2(exponents), float(info.max)) * rng.choice([-1, 1, 0], (count, size))
        if info.bits > 6 and name != "f8e4m3":
            x[rng.random(x.shape) < 0.002] = rng.choice([np.inf, -np.inf])
        x = x.astype(STORED[name]).astype(np.float32)
        return (x.view("u4") & 0xFFFFE000).view("f4") if name == "tf32" else x

    places = rng.choice([0, 0.1, 0.22, 0.26, 0.5, 0.76, 1], (count, 1))
    a, b = values(dtype, terms, places), values(dtype, terms, np.clip(places, 0.2, 0.8))
    return a, b, values(accumulate, 1, rng.choice([-1, 0, 0.5, 1], (count, 1)))[:, 0]


def modelled(card, dtype, accumulate, a, b, c):
    size, bits, *floors = PARAMETERS[card, dtype]
    a, b, c = a.tolist(), b.tolist(), float(c)

    def exponent(x, name):
        least = ml_dtypes.finfo(STORED[name]).minexp
        return max(math.frexp(x)[1] - 1, least)

    def truncated(x, power):
        return math.trunc(x / Fraction(2) ** power) * Fraction(2) ** power

    for start in range(0, len(a), size):
        pairs = list(zip(a[start : start + size], b[start : start + size], strict=True))
        if not math.isfinite(special := c + sum(x * y for x, y in pairs)):
            c = special
            continue
        terms = [(x * y, exponent(x, dtype) + exponent(y, dtype)) for x, y in pairs]
        terms = [term for term in [*terms, (c, exponent(c, accumulate))] if term[0]]
        largest = max([floors[accumulate == "f16"], *(power for _, power in terms)])
        total = sum((truncated(Fraction(x), largest - bits) for x, _ in terms), Fraction(0))
        if accumulate == "f32":
            total = truncated(total, exponent(total, "f32") - min(bits, 23))
        c = nearest(total, accumulate) + 0.0
    return c
