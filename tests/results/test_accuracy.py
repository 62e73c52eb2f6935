"""Functions of f64, of rows and of whole tensors, against NumPy, SciPy and mpmath."""

import exact_sums
import mpmath
import numpy as np
import pytest
from oracle import assert_same, hard_terms, rounded, ulps, wide
from scipy import special


@pytest.mark.parametrize(
    ("name", "reference", "width"),
    [
        ("erf", mpmath.erf, 6),
        ("erfc", mpmath.erfc, 26),
        ("gelu", lambda x: x * mpmath.ncdf(x), 37),
        ("mish", lambda x: x * mpmath.tanh(mpmath.log1p(mpmath.exp(x))), 700),
        ("softplus", lambda x: mpmath.log1p(mpmath.exp(x)), 700),
    ],
)
def test_f64_compositions(session, name, reference, width):
    x = session["x"] = width * np.random.default_rng(0).uniform(-1, 1, 600) ** 3
    with mpmath.workdps(40):
        exact = np.array([float(reference(mpmath.mpf(value))) for value in x])
    assert ulps(session.eval(f"{name}(x)"), exact).max() <= 8


def rms(x):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6)


ROWS = {
    "softmax(x)": lambda x: special.softmax(x, -1),
    "softmax(x, axis=0)": lambda x: special.softmax(x, 0),
    "log_softmax(x)": lambda x: special.log_softmax(x, -1),
    "logsumexp(x, -1, keepdims=True)": lambda x: special.logsumexp(x, -1, keepdims=True),
    "rmsnorm(x, x[0])": lambda x: rms(x) * x[0],
    "layernorm(x, x[0], x[1])": lambda x: (
        (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * x[0] + x[1]
    ),
}


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("source", ROWS)
def test_row_functions(session, source, dtype):
    """Graph mode compiles at this size."""
    rng = np.random.default_rng(0)
    scales, offsets = rng.choice([0.01, 1, 30], (530, 1)), rng.choice([0, -6, 1000], (530, 1))
    x = session["x"] = rounded(rng.standard_normal((530, 500)) * scales + offsets, dtype)
    got, exact = np.asarray(session.eval(source)), ROWS[source](wide(x))
    assert got.dtype == x.dtype
    largest = np.maximum(1, np.abs(exact).max(-1, keepdims=True))
    spacing = wide(np.spacing(rounded(largest, dtype)))
    assert (np.abs(wide(got) - exact) / spacing).max() <= (8 if dtype == "f32" else 1)


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
@pytest.mark.parametrize("function", ["sum", "mean", "cumsum"])
def test_sums_at_a_size_that_is_compiled(session, function, dtype):
    rows = hard_terms(dtype, (40, 100))
    rows[abs(rows) > 1e38], rows[abs(rows) < 1e-38] = 1, 0  # Longer accumulators compile slowly.
    exact_sums.check(session, function, rows, copies=70)


@pytest.mark.parametrize("length", [1, 7, 1000, 2501, 150_000])
def test_prod_against_exact_products(session, length):
    rng = np.random.default_rng(0)
    x = np.exp(rng.standard_normal((4, length)) * 3) * rng.choice([-1, 1], (4, length))
    x[0], x[1] = x[0] / np.exp(np.log(abs(x[0])).mean()), np.resize([2, 0.5], length)
    x[2, :3], x[3, -1] = [1e-320, 1e300, 1e10][:length], 0
    session["x"] = x
    exact = [float(mpmath.fprod(row.tolist())) for row in x]
    for source in ("prod(x, -1)", "prod(x.T, 0)"):
        np.testing.assert_allclose(session.eval(source), exact, rtol=1e-12)


def test_prod_at_the_ends_of_the_range(session):
    rows = [[1e300, 1e300, 0], [1e300, 1e300, -1], [1e-300, 1e-300, -1], [1e-300, 1e-23, 0.5]]
    session["x"] = np.array([*rows, [np.inf, 1e-300, 1e-300], [np.inf, 0, 1], [np.nan, 0, 1]])
    want = np.array([0, -np.inf, -0.0, 5e-324, np.inf, np.nan, np.nan])
    assert_same(session.eval("prod(x, 1)"), want)


def test_a_long_cumsum_warns_of_nothing(session, recwarn):
    assert np.isnan(session.eval("cumsum(tile([inf, -inf], 5000))[-1]").item())
    assert not recwarn
