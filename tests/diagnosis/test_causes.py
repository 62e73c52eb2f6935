"""`compare` as a classifier, on faults that NumPy plants. Run this file with a count for rates."""

import re
import sys
from collections import Counter

import ml_dtypes
import numpy as np
import pytest

import tensorsh

FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
INTEGERS = [np.int8, np.int32]
SHAPES = [(1,), (2,), (3,), (2, 2), (5,), (3, 3), (17,), (8, 8), (12, 20), (1000,), (48, 48)]
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "far from zero": lambda rng, shape: rng.normal(size=shape) + 30,
    "small": lambda rng, shape: rng.normal(size=shape) / 50,
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(2, size=shape),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.uniform(size=shape) < 0.2),
}
NUMBER = r"(-?[\d.]+(?:e[-+]\d+)?)"


def draw(rng, shape):
    return pick(rng, list(DISTRIBUTIONS.values()))(rng, shape)


def pick(rng, items):
    return items[rng.integers(len(items))]


def noise(rng, x, exponents=(-4, -2)):
    return rng.normal(size=x.shape) * (x.std() or 1) * 10 ** rng.uniform(*exponents)


# Each fault gives `got` in f64, the pattern of its true cause, and the number in that, if any.
def scaled(rng, x):
    factor = pick(rng, [1e-3, 0.125, 1 / 3, 0.9, 1.033, 1.7, 2, 10, -1])
    return x * factor, rf"got is want scaled by {NUMBER}( \(1/\d+\))?", factor


def shifted(rng, x):
    offset = pick(rng, [0.1, 1, 3, 30, -0.5, -7]) * (50 if np.abs(x).mean() > 40 else 1)
    return x + offset, rf"got is want {'plus' if offset > 0 else 'minus'} {NUMBER}", abs(offset)


def clipped(rng, x):
    bound = np.quantile(x, 0.7, method="lower")
    return np.minimum(x, bound), rf"got is want saturated at {NUMBER}", bound


def transposed(rng, x):
    pattern = "got is want transposed( and then reshaped back)?"
    return x.T.reshape(x.shape), pattern if x.ndim > 1 else None, None


def shuffled(rng, x):
    return rng.permutation(x.ravel()).reshape(x.shape), ".*(reordered|transposed)", None


def rounded(rng, x):
    dtype, name = pick(rng, [(ml_dtypes.bfloat16, "bf16"), (ml_dtypes.float8_e5m2, "f8e5m2")])
    # An f64 is rounded twice here, so now and then the result is not exactly one rounding.
    pattern = f"got (?:is exactly want|was) rounded through {name}( or .*|, which .*)?"
    return x.astype(np.float32).astype(dtype), pattern, None


def constant(rng, x):
    return np.ones_like(x), "got is 1 everywhere", None


def with_noise(fault):
    def noisy(rng, x):
        got, pattern, number = fault(rng, x)
        return got + noise(rng, got), pattern and f"{pattern}(, apart from noise)?", number

    noisy.__name__ = f"{fault.__name__} with noise"
    return noisy


def unrelated(rng, x):
    return draw(rng, x.shape) * pick(rng, [1e-3, 1, 1, 40]), None, None


def noise_alone(rng, x):
    return x + noise(rng, x, (-7, 0)), None, None


def curved(rng, x):
    return pick(rng, [np.sin, np.square, np.cbrt])(x / (x.std() or 1)) * x.std(), None, None


def partly_scaled(rng, x):
    return x * (1 + (np.cumsum(x != 0) % 2 == 0)).reshape(x.shape), None, None


CAUSES = [scaled, shifted, clipped, transposed, shuffled, rounded, constant]
CAUSES += map(with_noise, [scaled, shifted, transposed])
FAULTS = [*CAUSES, unrelated, noise_alone, curved, partly_scaled]


def stored(x, dtype):
    if dtype in INTEGERS:
        return np.rint(x.astype(np.float64)).clip(-127, 126).astype(dtype)
    return x.astype(dtype)


@np.errstate(all="ignore")
def trial(session, fault, seed):
    """The verdict, "true", "false" or "none"; whether the fault was plain to see; and the case."""
    rng = np.random.default_rng([seed, FAULTS.index(fault)])
    dtype, shape = pick(rng, FLOATS + INTEGERS), pick(rng, SHAPES)
    x = draw(rng, shape)
    want = x.astype(dtype) if dtype in FLOATS else stored(x * 3, dtype)
    values, pattern, number = fault(rng, want.astype(np.float64))
    got = stored(values, dtype)
    if dtype in INTEGERS and np.abs(values).max() > 126:  # Storing it made a second fault.
        return trial(session, fault, seed + 10**9)
    session["got"], session["want"] = got, want
    cause = session.eval("compare(got, want).cause")
    a, b = got.astype(np.float64), want.astype(np.float64)
    plain = pattern is not None and dtype in FLOATS[:3] and (a != b).sum() >= 32
    case = f"{fault.__name__}, seed {seed}, {np.dtype(dtype)}{list(shape)}, {number}: {cause}"
    if not cause:
        return "none", plain, case
    if found := re.fullmatch(f"got is {NUMBER} everywhere", cause):
        return "true" if np.allclose(a, float(found[1]), 1e-5, 0) else "false", plain, case
    found = pattern and re.fullmatch(f"{pattern}(; .*)?", cause)
    # A number can be no more exact than the noise, or the values that it was read from.
    slack = 0.1 if dtype in (*INTEGERS, FLOATS[-1]) or "noise" in fault.__name__ else 0.02
    step = np.abs(a - values).max() if "plus" in cause or "minus" in cause else 0
    right = found and (number is None or np.isclose(float(found[1]), number, slack, step))
    return "true" if right else "false", plain, case


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_no_cause_is_false_and_a_plain_one_is_found(fault):
    session = tensorsh.Session()
    trials = [trial(session, fault, seed) for seed in range(30)]
    assert [case for verdict, _, case in trials if verdict == "false"] == []
    if fault in CAUSES:
        found = [verdict == "true" for verdict, plain, _ in trials if plain]
        assert np.mean(found) >= 0.7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("w / 1000, w", "got is want scaled by 0.001 (1/1000)"),
        ("w * 1.7, w", "got is want scaled by 1.7"),
        ("w + 0.1, w", "got is want plus 0.1"),
        ("w + 30 + 1, w + 30", "got is want plus 1"),
        ("bf16(w + 30) + 1, bf16(w + 30)", "got is want plus 1"),
        ("maximum(w, 0), w", "got is want saturated at 0"),
        ("ones_like(w), 1 + w / 20", "got is 1 everywhere"),
        ("f32(randn(1000)) / 1000, w", ""),
        ("tanh(w / 10), w", ""),
        ("f32([14, 48, -20, 7]), f32([14.3, 48.9, -19.2, 7.4])", ""),
        ("w + 0.031415928, w", "got is want plus 0.031415928"),
        ("f8e4m3([0, -1]), f8e4m3([0.01, -1])", ""),
        ("w * 2 + 0.05, w", ""),
        ("round(w * 50), w * 50", ""),
        ("sign(w), w + sign(w)", ""),
        ("f32(w > 0), f32(flip(w) > 0)", ""),
    ],
)
def test_the_simplest_exact_cause_wins(session, arguments, cause):
    assert session.eval(f"w = f32(randn(1000)); compare({arguments}).cause") == cause


if __name__ == "__main__":
    session = tensorsh.Session()
    for fault in FAULTS:
        trials = [trial(session, fault, seed) for seed in range(*map(int, sys.argv[1:]))]
        every, plain = Counter(t[0] for t in trials), Counter(t[0] for t in trials if t[1])
        print(f"{fault.__name__:24} all: {dict(every)}  plain: {dict(plain)}")
        print(*(f"    {case}\n" for verdict, _, case in trials if verdict == "false"), end="")
