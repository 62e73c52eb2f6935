"""`topk`, `argsort` and gathering, at sizes that reach their faster ways."""

import numpy as np
import pytest
from oracle import assert_same, sample, wide


@pytest.mark.parametrize("dtype", ["bool", "u8", "i32", "u32", "bf16", "f32", "f64"])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_is_the_start_of_a_stable_sort(session, dtype, largest):
    for shape, axis, k in [
        ((3, 1024), 1, 4),
        ((1001, 2, 3), 0, 7),
        ((5003,), 0, 1),
        ((99,), 0, 50),
    ]:
        x = session["x"] = sample(dtype, shape)
        ranks = np.unique(wide(x), return_inverse=True)[1].reshape(shape)  # NaN is the largest.
        want = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
        values, indices = session.eval(f"topk(x, {k}, {axis}, {largest})")
        assert_same(indices, want)
        assert_same(values, np.take_along_axis(x, want, axis))


@pytest.mark.parametrize("source", ["x", "x[::-1]", "x % 999", "x * 2_654_435_761 % 10_007"])
def test_topk_wherever_the_largest_lie(session, source):
    x = np.asarray(session.eval(f"x = arange(10_007); x = {source}; x"))
    assert_same(session.eval("topk(x, 40).indices"), np.argsort(-x, kind="stable")[:40])


@pytest.mark.parametrize(
    "source", ["w[i]", "w[i, i % 3]", "w[::2][i // 2]", "w[i[:0]]", "w[i[0, 0]]"]
)
def test_gathering_in_several_tasks(session, source):
    values = {
        "w": sample("f32", (500, 3, 300)),
        "i": np.arange(1200).reshape(4, 300) * 7 % 900 - 450,
    }
    session["w"], session["i"] = values.values()
    assert_same(session.eval(source), eval(source, values))


@pytest.mark.parametrize("columns", [16, 1024, 1025])
def test_a_large_gather_of_rows(session, columns):
    rng = np.random.default_rng(0)
    session["x"] = x = rng.standard_normal((301, columns), np.float32)
    session["i"] = i = rng.integers(-300, 300, (3, 1_500_000 // columns))
    assert np.array_equal(session.eval("x[1:][i]"), x[1:][i])
