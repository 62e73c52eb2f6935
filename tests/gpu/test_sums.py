"""Sums on a card are exact, and what is built on them has the CPU's bits."""

import exact_sums
import numpy as np
import pytest
from gpu.arrays import on
from oracle import assert_same, hard_terms, rounded

import tensorsh


@pytest.mark.parametrize(
    ("function", "dtype", "shape", "axis"),
    [
        ("sum", "f32", (40, 9), 1),
        ("sum", "f64", (12, 50), 0),
        ("nanmean", "bf16", (40, 9), 1),
        ("cumsum", "f32", (20, 40), 1),
        ("cumsum", "f64", (6, 20), 0),
    ],
)
def test_against_fractions(card, monkeypatch, function, dtype, shape, axis):
    monkeypatch.setattr("tensorsh.kernels.summation.accumulator.BLOCK_RESULTS", 15)
    rows = exact_sums.with_specials(hard_terms(dtype, shape))
    exact_sums.check(tensorsh.Session("gpu", "graph"), function, rows, axis)


@pytest.mark.parametrize("shape", [(300, 24), (3, 2048), (2, 5001)])
def test_a_scan_across_threads_and_warps(card, shape):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    assert_same(on("gpu", "cumsum(x, 1)", x=x), x.cumsum(1))


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("var(x)", "f32"),
        ("layernorm(x)", "bf16"),
        ("softmax(x)", "f64"),
        ("logsumexp(x, 1)", "f64"),
        ("prod(x, 1)", "f64"),
        ("topk(x, 2).indices", "bf16"),
    ],
)
def test_the_same_bits_as_the_cpu(card, source, dtype):
    x = rounded(np.random.default_rng(0).standard_normal((9, 203)), dtype)
    assert_same(on("gpu", source, x=x), on("cpu", source, x=x))
