"""Products on the card, real or emulated."""

import numpy as np
import pytest
from exact_products import EVERY_PATH, exact_matmul, operands
from gpu.arrays import on, whole
from oracle import assert_same, rounded

from tensorsh.kernels.matmul import exact, tiling


@pytest.mark.parametrize(("kind", "name"), EVERY_PATH)
def test_a_product_is_exact(card, kind, name):
    a, b = operands(kind, name, (12, 19), (19, 11))
    assert_same(on("gpu", "a @ b", a=a, b=b), exact_matmul(a, b, name))


def test_a_batch_in_tiles(card, monkeypatch):
    monkeypatch.setattr(type(card), "tile_side", 8)
    monkeypatch.setattr(exact, "_are_many", lambda xp, x, *_: x.shape[-2:] == (1, 1))
    for module in (exact, tiling):
        monkeypatch.setattr(module, "RUN", 8)
    a, b = operands("tying", "f16", (2, 1, 3, 35), (2, 35, 3))
    assert_same(on("gpu", "a @ b", a=a, b=b), exact_matmul(a, b, "f16"))


@pytest.mark.parametrize("name", ["f32", "bf16"])
@pytest.mark.parametrize("kind", ["normal", "whole", "sparse", "tying"])
def test_a_large_product_has_the_cpus_bits(real_card, kind, name):
    a, b = operands(kind, name, (4200, 1300), (1300, 300))
    for source in ("a @ b", "b.T @ a.T", "a[7] @ b", "a.reshape(6, 700, -1)[::-2] @ b"):
        assert_same(on("gpu", source, a=a, b=b), on("cpu", source, a=a, b=b))


@pytest.mark.parametrize("dtype", ["f64", "f32", "i64"])
def test_a_lone_matrix_of_a_reversed_batch(card, dtype):
    x, w = whole(3, 4, 5, dtype=dtype), whole(5, 2, dtype=dtype)
    assert_same(on("gpu", "x[::-1][:1] @ w", "pynative", x=x, w=w), x[::-1][:1] @ w)


def test_integers_with_more_rows_than_cupys_kernel_can_launch(card):
    x, w = np.arange(8_400_000, dtype=np.int32)[:, None], np.int32([[3]])
    assert_same(on("gpu", "x @ w", x=x, w=w), x * 3)
    assert_same(on("gpu", "w @ x.T", x=x, w=w), x.T * 3)


@pytest.mark.parametrize("kind", ["normal", "cancelling"])
def test_an_addend_that_cancels_the_product(card, kind):
    a, b = operands(kind, "f32", (6, 19), (19, 5))
    c = -exact_matmul(a, b, "f32")
    assert_same(on("gpu", "matmul(a, b, add=c)", a=a, b=b, c=c), exact_matmul(a, b, "f32", c))


@pytest.mark.parametrize("dtype", ["f16", "bf16", "tf32", "f8e4m3", "f32"])
def test_native_products_in_every_layout(card, dtype):
    a, b = whole(2, 1, 24, 40), whole(3, 40, 16)[::-1]
    given = {"a": a, "b": b, "at": a.mT.copy(), "bt": b.mT.copy()}
    casts = "; ".join(f"{name} = {dtype}({name})" for name in given)
    for pair, want in {
        "a, b": a @ b,
        "at.mT, b[1]": a @ b[1],
        "a[1, 0], bt.mT": a[1, 0] @ b,
        "at[::-1][:1].mT, bt[2].T": a[1:] @ b[2],
        "a[0, 0, 0], b[0, :, 0]": a[0, 0, 0] @ b[0, :, 0],
    }.items():
        source = f'{casts}; matmul({pair}, dtype=f32, arithmetic="native")'
        assert_same(on("gpu", source, **given), want)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_native_product_is_rounded_to_its_dtype(card, dtype):
    a, b = whole(5, 400, dtype=dtype), whole(400, 6, dtype=dtype)
    want = rounded(a.astype(float) @ b.astype(float), dtype)
    assert_same(on("gpu", 'matmul(a, b, arithmetic="native")', a=a, b=b), want)


@pytest.mark.parametrize(
    ("device", "left", "right", "cublas_types"),
    [
        ("gpu", "f16", "f16", [2]),
        ("gpu", "bf16", "bf16", [14]),
        ("gpu", "f8e4m3", "f8e5m2", [2]),
        ("gpu", "tf32", "tf32", [0]),
        ("gpu", "f16", "bf16", []),
        ("gpu", "f32", "f32", []),
        ("gpu:1", "bf16", "bf16", []),
    ],
)
def test_which_native_products_use_tensor_cores(emulator, device, left, right, cublas_types):
    emulator.on_tensor_cores.clear()
    on(device, f'matmul(ones((4, 4), {left}), ones((4, 4), {right}), arithmetic="native")')
    assert emulator.on_tensor_cores == cublas_types


@pytest.mark.parametrize(
    ("dtype", "arithmetic"),
    [
        ("bf16", '"a100"'),
        ("f8e4m3", 'arithmetic("h100", promote=32)'),
        ("f8e5m2", 'arithmetic("h100-sync", accumulate=f16)'),
        ("f32", "arithmetic(order=16, ftz=True)"),
        ("f16", 'arithmetic(order="pairwise", accumulate=bf16)'),
    ],
)
def test_emulation_has_the_cpus_bits(card, dtype, arithmetic):
    a, b = operands("normal", dtype, (2, 9, 67), (17, 67))
    source = f"matmul(a[::-1], b.T, add=f32(b[:, 0]), arithmetic={arithmetic})"
    assert_same(on("gpu", source, a=a, b=b), on("cpu", source, a=a, b=b))


@pytest.mark.parametrize("function", ["sum", "cumsum"])
def test_serial_sums(card, function):
    x = operands("normal", "f32", (200, 30), (1, 1))[0]
    want = np.add.accumulate(x)[-1 if function == "sum" else ...]
    assert_same(on("gpu", f"{function}(x, 0, arithmetic=arithmetic())", x=x), want)


def test_serial_sums_of_a_vector(card):
    x = operands("normal", "f32", (1, 30), (1, 1))[0][0]
    assert_same(on("gpu", "cumsum(x, arithmetic=arithmetic())", x=x), np.add.accumulate(x))


@pytest.mark.parametrize("rows", [1, 5])
def test_a_product_of_one_term(card, rows):
    a, b = whole(rows, 1), whole(1, 4)
    assert_same(on("gpu", "a @ b", a=a, b=b), a * b + 0)
