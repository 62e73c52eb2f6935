"""A call written for PyTorch gives PyTorch's result or an error, and never another result."""

import numpy as np
import pytest

from tensorsh import TensorshError

ARRAYS = {
    "v": np.array([3.0, 1, 4, 2, 6, 5]),
    "m": np.array([[3.0, 1, 4], [2, 6, 5]]),
    "t": np.sin(np.arange(24.0)).reshape(2, 3, 4),
}
# PyTorch's spelling, and NumPy's.
WORKING = {
    "t.sum(dim=(0, 2), keepdim=True)": "t.sum((0, 2), keepdims=True)",
    "m.amax(dim=1)": "m.max(1)",
    "m.argmin(dim=0, keepdim=True)": "m.argmin(0, keepdims=True)",
    "m.var(dim=1, correction=1)": "m.var(1, ddof=1)",
    "m.std(dim=1, unbiased=False)": "m.std(1)",
    "m.norm(p=1, dim=1)": "abs(m).sum(1)",
    "t.transpose(-2, -1)": "t.swapaxes(1, 2)",
    "m.transpose(1, 0)": "m.T",
    "m.transpose(dim0=0, dim1=1)": "m.T",
    "t.permute(dims=(2, 0, 1))": "t.transpose(2, 0, 1)",
    "t.flatten(start_dim=1, end_dim=2)": "t.reshape(2, 12)",
    "m.roll(shifts=1, dims=1)": "np.roll(m, 1, 1)",
    "m.tile(dims=(2, 1))": "np.tile(m, (2, 1))",
    "m.tril(diagonal=1)": "np.tril(m, 1)",
    "m.repeat_interleave(2, 1)": "m.repeat(2, 1)",
    "m.div(2, rounding_mode='floor')": "m // 2",
    "m.quantile(0.3, dim=1, interpolation='lower')": "np.quantile(m, 0.3, 1, method='lower')",
}
AMBIGUOUS = [
    *("m.repeat(2, 1)", "m.repeat((2, 1))", "v.repeat(2)", "t.repeat(1, 2, 1)"),
    *("v.split(2)", "split(v, [2, 4], dim=0)", "m.transpose(0, 1)", "transpose(m, -2, -1)"),
    *("m.max(dim=1)", "m.min(1, keepdim=True)", "m.median(dim=0)", "m.sort(dim=1)"),
    *("m.var(dim=1)", "std(m, dim=0)", "m.norm(1)", "norm(t, p=1, dim=(1, 2))"),
]
AS_IN_NUMPY = [
    *("m.repeat(2, axis=1)", "m.repeat(2)", "repeat(m, 2, 1)", "split(v, 2)[1]"),
    *("m.transpose((0, 1))", "m.max(1)", "m.var(axis=1)", "norm(m, 1)"),
]


@pytest.fixture
def run(session):
    for name, array in ARRAYS.items():
        session[name] = array
    return session.eval


def assert_same(got, want):
    np.testing.assert_allclose(np.asarray(got, float), np.asarray(want, float), 1e-14, strict=True)


@pytest.mark.parametrize("source", WORKING)
def test_what_has_one_meaning_works(run, source):
    assert_same(run(source), eval(WORKING[source], {"np": np, **ARRAYS}))


@pytest.mark.frameworks
def test_that_meaning_is_pytorchs(run):
    torch = pytest.importorskip("torch")
    for source in WORKING:
        assert_same(run(source), eval(source, {k: torch.tensor(x) for k, x in ARRAYS.items()}))


@pytest.mark.parametrize("source", AMBIGUOUS)
def test_what_has_two_is_refused(run, source):
    with pytest.raises(TensorshError, match="ambiguous"):
        run(source)


@pytest.mark.parametrize("source", AS_IN_NUMPY)
def test_numpys_spelling_keeps_its_meaning(run, source):
    functions = {"repeat": np.repeat, "split": np.split, "norm": np.linalg.norm}
    assert_same(run(source), eval(source, functions | ARRAYS))


@pytest.mark.parametrize("source", ["sum(m, 0, dim=1)", "sum(m, axis=0, dim=1)"])
def test_an_axis_under_two_names(run, source):
    with pytest.raises(TensorshError, match="`axis` twice"):
        run(source)


def test_a_users_function_has_its_own_meaning(run):
    assert run("repeat(x, a, b) = a - b; m.repeat(5, 1)") == 4
