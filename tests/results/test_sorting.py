"""The CPU sorts in short calls, so that Ctrl-C is heard between them."""

import numpy as np
import pytest
from oracle import assert_same

import tensorsh
from tensorsh.kernels.cpu import sorting

KEYS = {
    "random": lambda rng, shape: rng.integers(-(2**62), 2**62, shape),
    "few": lambda rng, shape: rng.integers(0, 3, shape),
    "equal": lambda rng, shape: np.zeros(shape, np.int64),
    "falling": lambda rng, shape: -np.arange(np.prod(shape)).reshape(shape),
}


@pytest.fixture(autouse=True)
def _short_calls(monkeypatch):
    monkeypatch.setattr(sorting, "SORTED_AT_ONCE", 100)
    monkeypatch.setattr(sorting, "ORDERED_AT_ONCE", 100)


@pytest.mark.parametrize("shape", [(101,), (2, 1234), (90, 7), (20_000,), (3, 0)])
@pytest.mark.parametrize("kind", KEYS)
def test_the_pieces_add_up_to_a_stable_sort(kind, shape):
    session = tensorsh.Session()
    session["x"] = x = KEYS[kind](np.random.default_rng(0), shape)
    assert_same(session.eval("sort(x)"), np.sort(x))
    assert_same(session.eval("argsort(x)"), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("kind", ["random", "falling"])
def test_no_call_gets_much_of_a_long_row(monkeypatch, kind):
    sizes, argsort = [], np.argsort
    monkeypatch.setattr(
        np, "argsort", lambda x, kind: sizes.append(x.size) or argsort(x, kind=kind)
    )
    sorting.argsort(KEYS[kind](np.random.default_rng(0), (2000,)))
    assert max(sizes) <= 200
