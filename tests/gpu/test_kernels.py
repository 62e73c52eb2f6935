"""Generated kernels against NumPy, in each form and over each kind of memory."""

import ml_dtypes
import numpy as np
import pytest
from gpu.arrays import normal, on, whole
from gpu.emulator.toolchain import traffic
from oracle import assert_same, sample

import tensorsh
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.gpu import layout

# The same text means the same to NumPy.
ELEMENTWISE = [
    "x * y + x",
    "x[:, 1:] - y[:, :-1]",  # Rows of odd length.
    "x[:, 1:-3] - y[:, 4:]",  # One operand is out of alignment.
    "x[::-1, ::2] / y[:, ::-2]",
    "x[:96, :96].T * y[:96, :96]",
    "x.T[::-1] - y.reshape(128, 100)",
    "x * y[0] + y[:, :1] - y[3, 4]",
    "x.reshape(4, 25, 8, 16).transpose(2, 1, 0, 3) - y[:25, None, :16]",
    "x[:3, :5] < y[:3, :5]",
    "x[:0] + y[:0]",
]


@pytest.mark.parametrize("source", ELEMENTWISE)
def test_broadcasts_and_views(card, source):
    values = {"x": sample("f32", (100, 128), 1), "y": sample("f32", (100, 128), 2)}
    with np.errstate(all="ignore"):
        assert_same(on("gpu", source, **values), eval(source, values))


@pytest.mark.parametrize("dtype", ["i8", "u16", "i64", "f16", "bf16", "f8e4m3", "f8e5m2", "f64"])
def test_each_op_wraps_or_rounds_in_its_dtype(card, dtype):
    x, y = sample(dtype, 8192, 1), sample(dtype, 8192, 2)
    with np.errstate(all="ignore"):
        assert_same(on("gpu", "x * y + x - y", x=x, y=y), x * y + x - y)


def test_subnormals_are_kept_and_nothing_is_contracted(card, mode):
    x = np.float32([1e-45, 1e-39, 1 + 2**-12])
    y = np.float32([1, 0.5, 1 + 2**-12])
    z = np.float32([0, 1e-45, -1 - 2**-11])
    assert_same(on("gpu", "f64(x * y + z)", mode, x=x, y=y, z=z), np.float64(x * y + z))


@pytest.mark.parametrize("device", ["gpu:0", "gpu:1"])
def test_bf16_rounds_alike_with_and_without_the_instruction(emulator, device):
    halves = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    x = (halves + np.uint32([0, 0x7FFF, 0x8000, 0x8001])).view(np.float32)
    with np.errstate(all="ignore"):
        assert_same(on(device, "bf16(x)", x=x), x.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_max_and_min_pass_nan_on_and_order_zeros(card, dtype):
    x = np.array([[0.0, -0.0], [-0.0, 0.0], [np.nan, 1], [1, np.nan]], f"float{dtype[1:]}")
    source = "stack([max(x, 1), min(x, 1), maximum(x[:, 0], x[:, 1]), minimum(x[:, 0], x[:, 1])])"
    want = [[0.0, 0.0, np.nan, np.nan], [-0.0, -0.0, np.nan, np.nan]] * 2
    assert_same(on("gpu", source, x=x), np.array(want, x.dtype))


@pytest.mark.parametrize(
    ("shape", "source"),
    [
        ((300_000,), "x.sum()"),  # Cut into parts.
        ((70_001,), "x.sum()"),
        ((2, 40_000), "x.sum(axis=1)"),
        ((3000, 3), "x.sum(axis=1)"),  # Several teams in a warp.
        ((37, 700), "x.max(axis=1)"),
        ((2000, 64), "x.sum(axis=0)"),  # Folded more than once.
        ((5000, 3), "x.min(axis=0)"),
        ((200, 64), "x.T.sum(axis=1)"),
        ((6, 50, 4, 8), "(x * x[0]).sum(axis=(1, 3))"),
        ((6, 50, 4, 8), "x[:, ::-1].sum(axis=(0, 2))"),
        ((90, 100), "x.argmax(axis=0)"),
        ((90, 100), "x.argmin(axis=1)"),
        ((3, 5), "x.sum(axis=0)"),
    ],
)
def test_reductions(card, shape, source):
    x = whole(*shape)
    assert_same(on("gpu", source, x=x), eval(source))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((7, 5), 1), ((1000, 12), 1), ((9, 1001), 1), ((3, 4096), 1), ((2, 32000), 1), ((40, 6), 0)],
)
def test_row_patterns(card, shape, axis):
    x = normal(*shape)
    weights = np.exp(np.float64(x) - x.max(axis, keepdims=True))
    want = weights / weights.sum(axis, keepdims=True)
    np.testing.assert_allclose(on("gpu", f"softmax(x, {axis})", x=x), want, rtol=2e-6)


def test_a_sum_is_the_same_every_time(card):
    x = normal(300_000, dtype="f64")
    assert len({on("gpu", "sum(x)", x=x).item() for _ in range(3)}) == 1


@pytest.mark.parametrize(
    ("source", "reads", "writes"),
    [
        ("x * y + x", 2, 1),
        ("softmax(x)", 1, 1),
        ("x / sqrt(mean(x*x, axis=-1, keepdims=True) + 1e-6)", 1, 1),
        ("sum((x - y) * (x - y), axis=-1)", 2, 1 / 4096),
    ],
)
def test_a_fused_group_is_one_pass_over_memory(emulator, source, reads, writes):
    x = normal(3, 4096)
    before, launches = traffic(), emulator.launches
    on("gpu", source, x=x, y=x)
    assert emulator.launches - launches == 1
    doubts = len(x) * (source != "x * y + x")  # A byte for each row that has a sum.
    assert list(np.subtract(traffic(), before)) == [reads * x.nbytes, writes * x.nbytes + doubts]


def test_other_sizes_and_numbers_reuse_a_kernel(emulator):
    session = tensorsh.Session("gpu", "graph")
    loaded = session.runtime.device._launcher._function.cache_info
    counts = set()
    for rows, number in [(50, 2.5), (77, -1), (200, 1e9)]:
        session["x"] = x = normal(rows, 128)
        assert_same(np.asarray(session.eval(f"x * {number}")), x * np.float32(number))
        counts.add(loaded().misses)
    assert len(counts) == 1


def test_offsets_past_32_bits(emulator):
    session = tensorsh.Session("gpu", "graph")
    card = session.runtime.device
    huge = card.xp.ndarray((5, 1 << 30), "uint8")
    huge.host[:, -3:] = corner = np.arange(15, dtype=np.uint8).reshape(5, 3)
    session["x"] = Tensor.of(huge, tensorsh.core.dtypes.u8, card)
    assert session.eval("x[::-1, -3:] + 1").tolist() == (corner[::-1] + 1).tolist()
    assert session.eval("max(x[:, -3:], axis=0)").tolist() == [12, 13, 14]


@pytest.mark.parametrize("source", ["x - x[0]", "x.sum(axis=0)", "x - x.max(axis=1)[:, None]"])
def test_each_form_with_64_bit_indices(card, monkeypatch, source):
    monkeypatch.setattr(layout, "_NARROW_INDEX", 0)
    x = whole(61, 136)
    assert_same(on("gpu", source, x=x), eval(source))


def test_more_than_2_to_the_32_elements(real_card, mode):
    size = (1 << 32) + 5
    if real_card.capacity < 4 * size:
        pytest.skip("needs 16 GiB")
    session = tensorsh.Session("gpu", mode)
    session.eval(f"x = ones({size}, u8); x[-2] = 7; y = x + x; x = None")
    assert session.eval("y[-3:]").tolist() == [2, 14, 2]
    assert session.eval("sum(y)").item() == 2 * size + 12
    assert session.eval("argmax(y)").item() == size - 2
