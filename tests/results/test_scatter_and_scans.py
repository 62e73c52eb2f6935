"""Scatter, scans, searches and diagonals, against NumPy and exact fractions."""

from fractions import Fraction
from itertools import accumulate
from operator import mul

import numpy as np
import pytest
from oracle import NUMPY, assert_same, sample, ulps, wide

from tensorsh import TensorshError


@pytest.mark.parametrize("seed", range(4))
def test_scatter_add_is_the_exact_sum(session, seed):
    rng = np.random.default_rng(seed)
    index = np.minimum(rng.geometric(0.15, 600), 30)  # Segments of many lengths, and empty ones.
    src = np.float32(rng.standard_normal(600) * 10.0 ** rng.integers(-20, 20, 600))
    index, src = np.tile(index, 2), np.concatenate([src, np.where(abs(src) > 1, -src, src)])
    x = np.float32(rng.standard_normal(32))
    session["x"], session["i"], session["s"] = x, index, src
    want = [float(sum(map(Fraction, wide([x[k], *src[index == k]])))) for k in range(32)]
    assert ulps(session.eval('scatter(x, 0, i, s, "add")'), np.array(want)).max() <= 0.5
    assert ulps(session.eval("index_add(x, 0, i, s)"), np.array(want)).max() <= 0.5


@pytest.mark.parametrize("dtype", ["i8", "u64", "f16", "f32"])
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    ("reduce", "ufunc"),
    [("add", np.add), ("multiply", np.multiply), ("max", np.maximum), ("min", np.minimum)],
)
def test_scatter_like_numpy(session, dtype, axis, reduce, ufunc):
    rng = np.random.default_rng(1)
    x, src = (rng.integers(1, 4, shape).astype(NUMPY[dtype]) for shape in [(4, 5), (6, 6)])
    index = rng.integers(-3, 3, (3, 4))
    session["x"], session["i"], session["s"] = x, index, src
    places = list(np.indices(index.shape))
    places[axis] = index
    ufunc.at(x, tuple(places), src[:3, :4])
    assert_same(session.eval(f'scatter(x, {axis}, i, s, "{reduce}")'), x)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 8, 37])
def test_scans_like_numpy(session, length):
    session["x"] = x = sample("f32", (3, length), seed=length)
    session["n"] = n = sample("i8", (length, 2))
    values, indices = session.eval("cummax(x, 1)")
    np.testing.assert_array_equal(values, np.maximum.accumulate(x, 1))
    np.testing.assert_array_equal(values, np.take_along_axis(x, np.asarray(indices), 1))
    assert_same(session.eval("cummin(n, 0).values"), np.minimum.accumulate(n, 0))
    assert_same(session.eval("cumprod(n, 0)"), np.cumprod(n, 0, np.int64))


def test_cumprod_neither_overflows_nor_drifts(session):
    x = np.float32([1e30] * 20 + [1e-30] * 20 + [*np.random.default_rng(0).uniform(0.9, 1.1, 300)])
    session["x"] = x
    want = [float(p) for p in list(accumulate(map(Fraction, wide(x)), mul))[39:]]
    assert ulps(session.eval("cumprod(x)[39:]"), np.array(want)).max() < 0.501


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 1, 7, 8, 100])
def test_searchsorted_like_numpy(session, side, length):
    session["a"] = a = np.sort(np.round(sample("f32", (2, length))))
    session["v"] = v = np.round(sample("f32", (2, 50), seed=1))
    want = np.array([np.searchsorted(row, keys, side) for row, keys in zip(a, v, strict=True)])
    assert_same(session.eval(f'searchsorted(a, v, "{side}")'), want)
    assert_same(session.eval(f'searchsorted(a[0], v, "{side}")'), np.searchsorted(a[0], v, side))


@pytest.mark.parametrize(
    "source",
    [
        *("diag(v)", "diag(v, 2)", "diag(v, -1)", "diag(m, 1)", "diag(m, -9)", "trace(t)"),
        *("diagonal(t, 1, 2, 0)", "diagonal(m, -1)", "trace(t, -1, 1, 2)", "bincount(v)"),
        *("bincount(v, minlength=9)", "bincount(v, v / 2)", "bincount(v[:0])"),
    ],
)
def test_like_numpy(session, source):
    names = {"v": np.array([3, 0, 3]), "m": np.arange(12).reshape(3, 4)}
    names["t"] = np.arange(24).reshape(2, 3, 4)
    for name, value in names.items():
        session[name] = value
    assert_same(session.eval(source), eval(source, vars(np) | names))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("scatter(zeros(3), 0, [3], 1)", "index 3 is out of bounds for axis 0 of size 3"),
        (
            "scatter(zeros((2, 2)), 0, [[0, 0, 0]], 1)",
            r"shape \(1, 3\) does not fit shape \(2, 2\)",
        ),
        ("scatter(zeros(3), 0, [0, 1], [1])", r"`src` of shape \(1,\) is too small"),
        ("bincount([1, -1])", "negative value -1"),
        ("bincount([1, 2], [1])", r"shapes \(2,\) and \(1,\)"),
        ("searchsorted(zeros((2, 3)), zeros((3, 1)))", r"shape \(3, 1\) in shape \(2, 3\)"),
    ],
)
def test_errors(session, source, cause):
    with pytest.raises(TensorshError, match=cause):
        session.eval(source)
