"""Sums are the exact value rounded once, and what is built on them depends on no order."""

import tracemalloc
from fractions import Fraction

import exact_sums
import mpmath
import numpy as np
import pytest
from oracle import FLOATS, assert_same, hard_terms, nearest, rounded, ulps, wide

import tensorsh
from tensorsh.kernels.summation import accumulator

SUMS = ["sum", "mean", "cumsum"]


@pytest.fixture
def graph(device):
    """A lone sum runs the same kernels in either mode."""
    return tensorsh.Session(device, "graph")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", SUMS)
def test_short_rows(graph, function, dtype):
    for length, axis in [(1, 1), (2, 0), (3, 1), (8, 0), (21, 1)]:
        exact_sums.check(graph, function, hard_terms(dtype, (60, length), length), axis)


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
@pytest.mark.parametrize("function", SUMS)
def test_each_row_alone(graph, function, dtype):
    """Among others, a row's accumulator is as long as the longest that any of them needs."""
    for row in hard_terms(dtype, (80, 7)):
        exact_sums.check(graph, function, row[None])


@pytest.mark.parametrize("dtype", ["f16", "f8e4m3", "f32", "f64"])
@pytest.mark.parametrize("function", [*SUMS, *(f"nan{name}" for name in SUMS)])
def test_infinities_and_nans(graph, function, dtype):
    exact_sums.check(graph, function, exact_sums.with_specials(hard_terms(dtype, (80, 4))))


@pytest.mark.usefixtures("tiny_blocks")
class TestCompiledInManyTasks:
    @pytest.mark.parametrize("dtype", ["bf16", "f32"])
    @pytest.mark.parametrize("function", SUMS)
    @pytest.mark.parametrize(("shape", "axis"), [((30, 77), 1), ((37, 70), 0)])
    def test_rows(self, graph, function, dtype, shape, axis):
        exact_sums.check(graph, function, exact_sums.with_specials(hard_terms(dtype, shape)), axis)

    @pytest.mark.parametrize("function", SUMS)
    def test_rows_longer_than_a_task(self, graph, function):
        rows = hard_terms("f64", (3, 2100), seed=2)
        rows[abs(rows) > 1e100], rows[abs(rows) < 1e-100] = 1e100, 1e-100
        exact_sums.check(graph, function, rows)


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
@pytest.mark.parametrize("function", SUMS)
def test_a_few_hard_rows_in_a_large_tensor(graph, function, dtype):
    rows = rounded(np.random.default_rng(0).standard_normal((50, 64)), dtype)
    rows[[7, 31]] = hard_terms(dtype, (2, 64), seed=3)
    exact_sums.check(graph, function, rows, copies=100)


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
@pytest.mark.parametrize("function", ["sum", "mean"])
def test_terms_from_the_whole_range_seldom_need_the_accumulator(
    graph, monkeypatch, function, dtype
):
    redone, row_sums = [0], accumulator.row_sums
    monkeypatch.setattr(
        accumulator, "row_sums", lambda x, *rest: redone.append(x.shape[0]) or row_sums(x, *rest)
    )
    rng, top = np.random.default_rng(0), 1023 if dtype == "f64" else 127
    terms = np.ldexp(rng.uniform(-2, 2, (400, 4)), rng.integers(-top, top + 1, (400, 4)))
    exact_sums.check(graph, function, rounded(terms, dtype))
    assert max(redone) < 20


def test_magnitudes_that_overflow_still_bound_the_error(graph):
    exact_sums.check(graph, "sum", np.float32([[3e38, 1, 3e38, -3e38, -3e38], [3e38] * 5]))


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
def test_a_long_sum_that_cancels(session, dtype):
    rng, left = np.random.default_rng(0), hard_terms(dtype, (5,), seed=1)
    pairs = rounded(np.ldexp(rng.standard_normal(150_000), rng.integers(-60, 60, 150_000)), dtype)
    session["x"] = x = rng.permutation(np.concatenate([pairs, -pairs, left]))
    total = sum(map(Fraction, wide(left)))
    want = rounded([nearest(total, dtype), nearest(total / x.size, dtype)], dtype)
    assert_same(session.eval("stack([sum(x), mean(x)])"), want)
    assert_same(session.eval("cumsum(x)[-1]"), want[0])


@pytest.mark.parametrize("axis", [(0, 2), (0, 1), (1, 2), 1])
def test_several_axes_of_a_view(graph, axis):
    x = graph["x"] = hard_terms("f32", (6, 5, 12))
    view = x.T[::-1]
    rows = np.moveaxis(view, axis, np.arange(-np.size(axis), 0))
    want = exact_sums.expected("sum", rows.reshape(-1, np.prod(np.take(view.shape, axis))))
    assert_same(graph.eval(f"sum(x.T[::-1], {axis}).flatten()"), want[:, 0])


@pytest.mark.parametrize("source", ["sum(x)", "sum(x, 1)", "mean(x, 0)", "cumsum(x, 1)"])
def test_cancellation_takes_no_memory_for_each_term(source):
    session = tensorsh.Session(mode="graph", threads=1)
    x = session["x"] = np.tile(np.float32([[1e30, 1, -1e30, -1], [-1e30, -1, 1e30, 1]]), (512, 512))
    session.eval(source)
    tracemalloc.start()
    result = session.eval(source)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < result.nbytes + x.nbytes / 4


def _deviations(row):
    mean = mpmath.fsum(row) / len(row)
    return [x - mean for x in row]


def _rms(row):
    return mpmath.sqrt(mpmath.fsum(row, squared=True) / len(row))


KIN = {
    "var(x, 1)": lambda row: _rms(_deviations(row)) ** 2,
    "std(x, 1)": lambda row: _rms(_deviations(row)),
    "norm(x, axis=1)": mpmath.norm,
    "norm(x, 1, axis=1)": lambda row: mpmath.norm(row, 1),
    "norm(x, 5, axis=1)": lambda row: mpmath.norm(row, 5),
    "prod(x, 1)": mpmath.fprod,
    "max(rmsnorm(x, eps=0), 1)": lambda row: max(row) / _rms(row),
    "max(layernorm(x, eps=0), 1)": lambda row: max(_deviations(row)) / _rms(_deviations(row)),
}


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize("source", KIN)
def test_statistics_over_the_whole_range(graph, source, dtype):
    x = hard_terms(dtype, (60, 6))
    x[:20] = x[:20, :1]
    x[:20, 1::4] = np.nextafter(x[:20, :1], np.zeros_like(x[:1, :1]))  # The least spread there is.
    x = graph["x"] = x[(x != x[:, :1]).any(1)]
    with mpmath.workprec(2300):
        exact = np.array([float(KIN[source](list(map(mpmath.mpf, row)))) for row in wide(x)])
    assert ulps(graph.eval(source), exact).max() <= (4 if dtype == "f64" else 0.51)


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
@pytest.mark.parametrize(
    "source",
    ["var(x, 1)", "norm(x, axis=1)", "logsumexp(x, 1)", "softmax(x)", "layernorm(x)", "rmsnorm(x)"],
)
def test_the_order_of_a_row_changes_no_bit(graph, source, dtype):
    rng = np.random.default_rng(0)
    x, order = rounded(rng.standard_normal((40, 999)) * 5, dtype), rng.permutation(999)
    graph["x"] = x
    want = np.asarray(graph.eval(source))
    graph["x"] = x[:, order]
    assert_same(graph.eval(source), want[:, order] if want.ndim == 2 else want)
