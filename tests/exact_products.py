"""Operands that are hard to multiply, and their products by `Fraction`."""

import math
from fractions import Fraction
from itertools import product

import ml_dtypes
import numpy as np
from oracle import NUMPY, rounded, sample, wide


def nearest(value, name):
    """A fraction rounded to a dtype that has inf. Python's `round` takes ties to even."""
    info = ml_dtypes.finfo(NUMPY[name])
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    spacing = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size = round(size / spacing) * spacing
    return (float(size) if size <= float(info.max) else math.inf) * (-1 if value < 0 else 1)


def sum_of_products(terms, name):
    special = [math.prod(term) for term in terms if not all(map(math.isfinite, term))]
    if special:
        return sum(special)
    return nearest(sum((math.prod(map(Fraction, term)) for term in terms), Fraction(0)), name)


def _in_units(x):
    """The finite values as Python's integers, and the power of two that they count."""
    fractions, exponents = np.frexp(np.where(np.isfinite(x), x, 0))
    least = int(exponents.min(initial=0))
    whole = np.int64(np.ldexp(fractions, 53)).astype(object) << (exponents - least).astype(object)
    return whole, Fraction(2) ** (least - 53)


@np.errstate(all="ignore")
def exact_matmul(a, b, name, addend=0.0):
    a, b = wide(a), wide(b)
    (x, left), (y, right) = _in_units(a), _in_units(b)
    totals, unit = x @ y, left * right
    starts = np.broadcast_to(np.float64(addend), totals.shape)
    rows, columns = a[..., None, :], b.mT[..., None, :, :]
    special = np.where(np.isfinite(rows) & np.isfinite(columns), 0, rows * columns).sum(-1) + starts
    sums = [
        nearest(total * unit + Fraction(start), name) if math.isfinite(other) else other
        for total, start, other in zip(totals.flat, starts.flat, special.flat, strict=True)
    ]
    return rounded(sums, name).reshape(totals.shape)


def exact_einsum(subscripts, operands, name):
    if all(np.isfinite(wide(x)).all() for x in operands):
        wholes, units = zip(*(_in_units(wide(x)) for x in operands), strict=True)
        totals = np.asarray(np.einsum(subscripts, *wholes), object)
        sums = [nearest(total * math.prod(units), name) for total in totals.flat]
        return rounded(sums, name).reshape(totals.shape)
    inputs, output = subscripts.split("->")
    pairs = list(zip(inputs.split(","), map(wide, operands), strict=True))
    sizes = {k: size for labels, x in pairs for k, size in zip(labels, x.shape, strict=True)}
    terms = {at: [] for at in np.ndindex(*(sizes[k] for k in output))}
    for place in product(*map(range, sizes.values())):
        at = dict(zip(sizes, place, strict=True))
        factors = [float(x[tuple(at[k] for k in labels)]) for labels, x in pairs]
        terms[tuple(at[k] for k in output)].append(factors)
    sums = [sum_of_products(each, name) for each in terms.values()]
    return rounded(sums, name).reshape([sizes[k] for k in output])


def scattered(rng, name, shape, low=0.0, high=1.0):
    """Values whose exponents cover this part of the dtype's range."""
    info = ml_dtypes.finfo(NUMPY[name])
    lowest = info.minexp - info.nmant
    exponents = lowest + (info.maxexp - 1 - lowest) * rng.uniform(low, high, shape)
    return rng.choice([-1, 1], shape) * np.exp2(exponents)


def operands(kind, name, left, right, seed=0):
    """Two stacks of matrices of these shapes."""
    rng, info = np.random.default_rng(seed), ml_dtypes.finfo(NUMPY[name])
    a, b = rng.standard_normal(left), rng.standard_normal(right)
    if kind == "awkward":
        return sample(name, left, seed), sample(name, right, seed + 1)
    if kind == "whole":
        a, b = np.rint(a * 40), np.rint(b * 40)
    elif kind == "sparse":
        a, b = (np.where(rng.random(x.shape) < 0.15, x, 0) for x in (a, b))
    elif kind == "underflowing":
        a, b = (scattered(rng, name, shape, 0.2, 0.3) for shape in (left, right))
    elif kind == "overflowing":
        a, b = (scattered(rng, name, shape, 0.7, 0.8) for shape in (left, right))
    elif kind != "normal":
        a, b = scattered(rng, name, left), scattered(rng, name, right)
    if kind in ("cancelling", "tying", "one tie"):
        # Terms come in opposite pairs, but for three or four that are far apart.
        pairs = max(0, left[-1] - 3) // 2
        a[..., :pairs], b[..., :pairs, :] = -a[..., pairs : 2 * pairs], b[..., pairs : 2 * pairs, :]
        a[..., 2 * pairs :] = 0
        if kind != "cancelling" and left[-1] >= 3:
            # A midpoint, and perhaps the slightest push to either side of it.
            a[..., -3] = 1 + float(info.eps) * rng.integers(0, 4, left[:-1])
            a[..., -2], b[..., -3:-1, :] = float(info.eps) / 2, 1
            a[..., -1] = float(info.smallest_subnormal) * rng.integers(-1, 2, left[:-1])
            b[..., -1, :] = float(info.smallest_subnormal)
        if kind == "one tie":
            a[..., 1:, :] = rng.standard_normal(a[..., 1:, :].shape)
            b[..., 1:] = rng.standard_normal(b[..., 1:].shape)
        order = rng.permutation(left[-1])
        a, b = a[..., order], b[..., order, :]
    return rounded(a, name).copy(), rounded(b, name).copy()


KINDS = [
    *"normal whole sparse awkward scattered underflowing overflowing cancelling tying".split(),
    "one tie",
]

# Enough to run every kernel of an exact product, for tests that pay to compile each of them.
EVERY_PATH = [
    *((kind, "f32") for kind in ("normal", "sparse", "awkward", "tying", "one tie")),
    *((kind, "bf16") for kind in ("normal", "whole")),
]
