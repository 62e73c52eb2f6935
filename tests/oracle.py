"""What tests judge results with. None of it comes from tensorsh."""

from fractions import Fraction

import ml_dtypes
import numpy as np

NUMPY = {
    "bool": np.dtype(bool),
    **{f"{kind}{n}": np.dtype(f"{kind}{n // 8}") for kind in "iu" for n in (8, 16, 32, 64)},
    **{f"f{n}": np.dtype(f"f{n // 8}") for n in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
NARROW = ["f16", "bf16", "f8e4m3", "f8e5m2"]
FLOATS = [*NARROW, "f32", "f64"]
INTEGERS = [name for name in NUMPY if name[0] in "iu"]


def is_float(array):
    return array.dtype.kind not in "biu"


def words(array):
    return array.view(f"u{array.itemsize}")


def every_value(name):
    dtype = NUMPY[name]
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


@np.errstate(all="ignore")
def wide(array):
    return np.asarray(array).astype(np.float64)


@np.errstate(all="ignore")
def rounded(values, name):
    return np.asarray(values).astype(NUMPY[name])


def sample(name, shape, seed=0):
    """Ordinary values with the dtype's awkward ones among them."""
    rng, dtype = np.random.default_rng(seed), NUMPY[name]
    if name == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if name in INTEGERS:
        info = np.iinfo(dtype)
        values = rng.integers(max(info.min, -9), 10, shape).astype(dtype)
        awkward = np.array([info.min, info.max, info.max - 1, 0, 1], dtype)
    else:
        info = ml_dtypes.finfo(dtype)
        values = rounded(rng.standard_normal(shape) * 3, name)
        edges = [0, np.inf, np.nan, *map(float, (info.max, info.smallest_subnormal, info.tiny))]
        awkward = rounded(edges + [-x for x in edges], name)
    return np.where(rng.random(shape) < 0.08, rng.choice(awkward, shape), values)


def assert_same(got, want):
    """The same dtype, shape and bits, where any NaN equals any other."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    same = words(got) == words(want)
    if is_float(got):
        same = same | (np.isnan(wide(got)) & np.isnan(wide(want)))
    assert same.all(), f"{np.sum(~same)} differ: {got[~same][:4]} for {want[~same][:4]}"


@np.errstate(all="ignore")
def ulps(got, exact):
    """The error of each result against f64 values, in the spacing of the result's dtype."""
    got = np.asarray(got)
    info, value = ml_dtypes.finfo(got.dtype), wide(got)
    binade = np.ldexp(0.5, np.frexp(np.maximum(np.abs(exact), float(info.tiny)))[1])
    error = np.abs(value - exact) / (binade * float(info.eps))
    nearest = wide(np.asarray(exact).astype(got.dtype))
    beyond = ~np.isfinite(nearest) & ((value == nearest) | (np.isnan(value) & np.isnan(nearest)))
    return np.where(beyond, 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def nearest(value, name):
    """A `Fraction` rounded once to a dtype, as an f64, or inf if it is past the dtype's range."""
    info, size = ml_dtypes.finfo(NUMPY[name]), abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    spacing = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size = round(size / spacing) * spacing
    magnitude = float(size) if size <= float(info.max) else np.inf
    return -magnitude if value < 0 else magnitude


def hard_terms(name, shape, seed=0):
    """Finite rows whose sums cancel, tie, or nearly tie, anywhere in the dtype's range."""
    rng, info = np.random.default_rng(seed), ml_dtypes.finfo(NUMPY[name])
    lowest, highest = info.minexp - info.nmant, info.maxexp - 1
    length = shape[-1]

    def values(low, high, count):
        significands = rng.uniform(1, 2, count) * rng.choice([-1, 1], count)
        exponents = np.clip(rng.integers(low, high + 1, count), lowest, highest)
        largest = float(info.max)
        return wide(rounded(np.clip(np.ldexp(significands, exponents), -largest, largest), name))

    def row():
        top = rng.choice([lowest + 3, info.minexp + 2, 0, highest, rng.integers(lowest, highest)])
        low = top - rng.choice([0, 3, 30, 70, highest - lowest])
        if rng.random() < 0.25:
            return values(low, top, length)
        # What is left after pairs cancel: a value, half of its ULP, and something to break the tie.
        (x,) = values(top - 1, top, 1)
        half = np.ldexp(1.0, np.frexp(x)[1] - info.nmant - 2)
        left = [x, half * rng.choice([-1, 1]), *values(low - 80, top - info.nmant - 2, 1)]
        left = np.array(left[: min(length, rng.choice([0, 2, 2, 3]))])
        if rng.random() < 0.3 and abs(x) < float(info.max) / length:  # Then the mean ties.
            left = np.concatenate([left * 2**k for k in range(20) if length >> k & 1])[:length]
        pairs = values(low, top + rng.choice([0, 40, 400]), (length - len(left)) // 2)
        return rng.permutation(np.r_[left, pairs, -pairs, 0][:length])

    return rounded([row() for _ in range(np.prod(shape[:-1], dtype=int))], name).reshape(shape)
