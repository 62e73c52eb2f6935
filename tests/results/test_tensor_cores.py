"""Each card's products, against recordings from real ones and against a model in fractions."""

import os
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same
from tensor_core_model import UNITS, cases, modelled

import tensorsh

# The recordings of Khattak and Mikaitis are not part of this repository: see docs/arithmetic.md.
FOUND = [x for folder in Path(__file__).parents for x in folder.glob("shared/tensor-cores/*.npz")]
RECORDINGS = os.environ.get("TENSORSH_RECORDINGS") or next(iter(FOUND), None)


def product(device, card, dtype, accumulate, a, b, c, other=None):
    """Of each row of `a` with the same row of `b`."""
    factors = f"{dtype}(a)[:, None], {other or dtype}(b)[..., None], add=c[:, None, None]"
    source = f'matmul({factors}, dtype=f32, arithmetic=arithmetic("{card}", {accumulate}))'
    return np.asarray(tensorsh.evaluate(source, device=device, a=a, b=b, c=c)).ravel()


@pytest.mark.skipif(not RECORDINGS, reason="needs the recordings")
def test_every_recording(device):
    count = 0
    for name, rows in np.load(RECORDINGS).items():
        card, dtype, accumulate = name.replace(".e", ".f8e").split(".")
        a, b = np.hsplit(rows[:, :-2], 2)
        assert_same(product(device, card, dtype, accumulate, a, b, rows[:, -2]), rows[:, -1])
        count += len(rows)
    assert count == 60_000


@pytest.mark.parametrize(("card", "dtype", "accumulate"), UNITS)
def test_the_ends_of_the_range(device, card, dtype, accumulate):
    a, b, c = cases(dtype, accumulate, 40, 35)
    want = [modelled(card, dtype, accumulate, *row) for row in zip(a, b, c, strict=True)]
    assert_same(product(device, card, dtype, accumulate, a, b, c), np.float32(want))


def test_promotion_and_split_k_start_the_unit_again(session):
    session.eval("a = f8e4m3(randn(20, 300)); b = f8e4m3(randn(300, 40)); c = f32(randn(40))")
    session.eval(":arithmetic h100")
    session.eval(
        "p = a[:, :128] @ b[:128]; q = a[:, 128:256] @ b[128:256]; r = a[:, 256:] @ b[256:]"
    )
    for options, parts in {
        "promote=128": "c + p + q + r",
        "order=128": "c + p + q + r",
        'order="pairwise", promote=128': "c + ((p + q) + r)",
    }.items():
        got = session.eval(f'matmul(a, b, add=c, arithmetic=arithmetic("h100", {options}))')
        assert_same(got, np.asarray(session.eval(parts)))
    assert session.eval("any(matmul(a, b, add=c) != c + p + q + r)")


def test_dot_and_einsum_go_through_the_unit(session):
    session.eval("a = f16(randn(3, 50, 200)); b = f16(randn(200, 60)); exact = a @ b")
    session.eval(':arithmetic arithmetic("a100", accumulate=f16)')
    want = np.asarray(session.eval("a @ b"))
    assert (want != np.asarray(session["exact"])).mean() > 0.5
    assert_same(session.eval("dot(a, b)"), want)
    assert_same(session.eval("dot(a[1, 2], b[:, 3])"), want[1, 2, 3])
    assert_same(session.eval('einsum("bik,kj->jbi", a, b)'), want.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("f32([1 + 2**-10 - 2**-23]) @ f32([1])", 1),
        ("f16([3, 4]) @ [1, 2]", 11),
        ("f8e4m3([3]) @ f8e5m2([4])", 12),
        ("full(4000, 127, i8) @ full(4000, 127, i8)", 4000 * 127**2),
        ("matmul(full(4000, 127, i8), full(4000, 127, i8), dtype=f32)", 4000 * 127**2),
    ],
)
def test_operands_of_other_kinds(session, source, want):
    assert session.eval(f":arithmetic h200\n{source}").item() == want


@pytest.mark.parametrize(
    ("arithmetic", "left", "right", "cause"),
    [
        ("v100", "bf16", "bf16", "v100 arithmetic has no product of bf16"),
        ("v100", "f32", "f32", "no product of f32"),
        ("a100", "f8e4m3", "f8e4m3", "no product of f8e4m3"),
        ("h100", "f4e2m1", "f4e2m1", "no product of f4e2m1"),
        ("h100", "f8e4m3fnuz", "f8e4m3", "no product of f8e4m3fnuz"),
        ("h100", "f64", "f64", "no product of f64"),
        ("h100", "f16", "bf16", "cannot multiply f16 by bf16"),
        ('arithmetic("h100", accumulate=f16)', "bf16", "bf16", "only in f32"),
    ],
)
def test_what_a_card_lacks(arithmetic, left, right, cause):
    with pytest.raises(tensorsh.TensorshError, match=cause):
        tensorsh.evaluate(f":arithmetic {arithmetic}\nones(4, {left}) @ ones(4, {right})")
