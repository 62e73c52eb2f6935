"""What the GPU device does around its kernels."""

import numpy as np
import pytest
from gpu.arrays import normal, on, whole
from oracle import assert_same

import tensorsh
from tensorsh import TensorshError
from tensorsh.core.dtypes import u8
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import open_device
from tensorsh.kernels.node import Node


@pytest.mark.parametrize(
    "key",
    [
        "[2, 0, 2, 2, 1]",
        ":, [1, 1, 0]",
        "[[0], [0]], :, [3, 1, 3]",
        "::-1, [2, 2], [4, 4]",
        "1, :, [0, 0, 4]",
        "None, ..., [3, 3]",
        ":, [0, 0], None, 2",
        "1:, ::2, -1",
        "2:1",
        "0, 1, 2",
    ],
)
def test_assignment_follows_numpy_and_the_last_index_wins(card, key):
    x = whole(3, 4, 5)
    shape = eval(f"x[{key}]").shape
    values = np.arange(100, 100 + np.prod(shape), dtype=np.float32).reshape(shape)
    got = on("gpu", f"x[{key}] = values; x", x=x, values=values)
    exec(f"x[{key}] = values")
    assert_same(got, x)


def test_many_writes_to_few_places(card):
    places = np.random.default_rng(0).integers(0, 10, 100_000)
    got = on("gpu", "x = zeros(10, i64); x[places] = arange(100_000); x", places=places)
    assert got.tolist() == [np.flatnonzero(places == place)[-1] for place in range(10)]


def test_an_assignment_changes_no_view(card):
    got = on("gpu", "x[0] = 1; y = x[:]; z = x[::-1]; x[1] = 5; stack([x, y, z])", x=np.zeros(2))
    assert got.tolist() == [[1, 5], [1, 0], [0, 1]]


def test_an_index_out_of_bounds_does_not_wrap(card):
    with pytest.raises(TensorshError, match="index 3 is out of bounds"):
        on("gpu", "x[[0, 3]]", x=np.zeros(3))


def test_moving_and_sorting_keep_subnormals(card):
    x = np.float32([3e-45, -1e-45, 1e-40, 0])
    got = on("gpu", "concatenate([sort(x), x[[2, 0]], x[argsort(x)], cumsum(x)])", x=x)
    assert_same(got, np.concatenate([np.sort(x), x[[2, 0]], np.sort(x), np.cumsum(x)]))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_too_large_for_cupy_goes_in_pieces(card, monkeypatch, axis):
    monkeypatch.setattr("tensorsh.kernels.gpu.device._LARGEST_SCAN", 4)
    x = whole(5, 11, dtype="f64")
    assert_same(on("gpu", f"cumsum(x, {axis})", x=x), np.cumsum(x, axis))


def test_a_dot_product_keeps_subnormals(card):
    x, y = np.float32([2**-70, 2**-70]), np.float32([2**-70, 2**-71])
    assert on("gpu", "x @ y", x=x, y=y) == np.float32(1.5 * 2**-140)


def test_matmul_ignores_a_request_to_cupy_for_tf32(card):
    x = normal(128, 128)
    before = card.xp._core.get_compute_type("float32")
    card.xp._core.set_compute_type("float32", 7)
    try:
        assert_same(on("gpu", "x @ y", x=x, y=np.eye(128, dtype=np.float32)), x)
    finally:
        card.xp._core.set_compute_type("float32", before)


def test_variables_survive_running_out_of_memory(card, mode):
    session = tensorsh.Session("gpu", mode)
    session["x"] = x = whole(1000)
    pool = card.xp.get_default_memory_pool()
    pool.set_limit(size=pool.used_bytes() + (1 << 26))
    try:
        with pytest.raises(TensorshError, match="out of memory on the gpu"):
            session.eval("x = x[:, None] + ones(1_000_000, f32)")
        assert_same(np.asarray(session.eval("x + x")), x + x)
    finally:
        pool.set_limit(size=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CUBLAS_STATUS_ALLOC_FAILED", "out of memory on the gpu"),
        ("CUDA_ERROR_OUT_OF_MEMORY: out of memory", "out of memory on the gpu"),
        ("cudaErrorInsufficientDriver: CUDA driver version is insufficient", "too old"),
        ("cudaErrorECCUncorrectable: uncorrectable ECC error", "the GPU failed: cudaErrorECC"),
    ],
)
def test_failures_of_cuda_are_ours(emulator, monkeypatch, text, message):
    def fail(*operands):
        raise RuntimeError(text)

    monkeypatch.setattr(open_device("gpu").xp, "matmul", fail)
    with pytest.raises(TensorshError, match=message):
        on("gpu", "x @ x", x=np.eye(2))
    assert (emulator.cards, emulator.streams) == ([0], [])


def test_printing_moves_only_what_is_shown(emulator):
    on_cpu, session = tensorsh.Session(), tensorsh.Session("gpu:1")
    on_cpu["x"] = session["x"] = normal(300, 1000)
    before = emulator.downloaded
    text = str(session["x"])
    assert emulator.downloaded - before < 4 * 1000  # Not even one row.
    assert text == str(on_cpu["x"]).replace("on cpu", "on gpu:1")


def test_a_broadcast_crosses_without_its_repeats(emulator):
    x = np.broadcast_to(np.arange(3.0), (1 << 40, 3))
    before = emulator.uploaded + emulator.downloaded
    got = on("gpu", "x", x=x)
    assert (got.shape, got[-1].tolist()) == (x.shape, [0, 1, 2])
    assert emulator.uploaded + emulator.downloaded - before == 48


def test_variables_follow_between_cards_and_then_stay(emulator):
    session = tensorsh.Session()
    session.eval("x = f32([1, 2])\n:device gpu\ny = x + x\n:device gpu:1\nz = y + x")
    before = emulator.uploaded + emulator.downloaded
    result = session.eval("z + y + x")
    assert emulator.uploaded + emulator.downloaded == before
    assert (result.device.name, result.tolist()) == ("gpu:1", [6, 12])


def test_a_card_is_opened_once(card):
    assert open_device("gpu:0") is card


def test_a_cupy_array_enters_after_its_stream_and_stays_on_the_card(emulator):
    session = tensorsh.Session("gpu")
    cupy = session.runtime.device.xp
    theirs = cupy.asarray(np.float32([1, 2, 3]))
    before = emulator.uploaded + emulator.downloaded
    with cupy.cuda.Stream(non_blocking=True) as stream:
        session["x"] = theirs[::-1]
        back = cupy.asarray(session.eval("x + x"))
        assert cupy.cuda.get_current_stream() is stream
    assert emulator.awaited[-1] is stream
    assert emulator.uploaded + emulator.downloaded == before
    theirs.host[...] = 0
    assert (session["x"].tolist(), back.get().tolist()) == ([3, 2, 1], [6, 4, 2])


def test_a_stream_chosen_with_use_stays_current(card):
    cupy, session = card.xp, tensorsh.Session("gpu")
    stream = cupy.cuda.Stream(non_blocking=True).use()
    try:
        assert session.eval("x = f32([1, 2]); x @ x").tolist() == 5
        assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()


@pytest.mark.parametrize(
    "source",
    [
        "conv1d(x, x[..., :2])",
        "cumsum(x, 2, arithmetic=arithmetic())",
        "index_add(x, 0, [1, 1], x)",
        "real(fft(x))",
    ],
)
def test_a_routine_runs_on_its_own_card_and_stream(emulator, source):
    x = whole(2, 3, 4)
    with open_device("gpu:1").xp.cuda.Stream(non_blocking=True):
        assert_same(on("gpu:1", source, x=x), on("cpu", source, x=x))


def test_many_views_with_long_strides_are_joined(card):
    x = card.allocate((2, 1 << 31), u8)[:, :9]
    x[...] = card.upload(np.arange(18, dtype=np.uint8).reshape(2, 9))
    node = Node("concatenate", (), u8, (2, 9), 1)
    joined = card.run(node, [x[:, at : at + 1] for at in range(9)])
    assert card.download(joined).tolist() == [list(range(9)), list(range(9, 18))]


def test_a_borrowed_array_is_copied_only_if_it_is_kept(card):
    session, theirs = tensorsh.Session("gpu"), card.xp.asarray(np.float32([1, 2, 3]))
    with session.borrowing({"x": theirs}):
        assert card.shares_memory(session.eval("kept = x[1:]; x").array, theirs)
    theirs[...] = card.xp.asarray(np.zeros(3, np.float32))
    assert session["kept"].tolist() == [2, 3]


class Producer:
    """Another library's array on the card, as DLPack shows it."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []
        self.shape, self.dtype = tensor.shape, tensorsh.ir.tensor.numpy_dtype(tensor.dtype)
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.tensor.__dlpack__(stream=stream)


@pytest.mark.parametrize("dtype", ["i32", "f16", "bf16", "f8e4m3"])
def test_dlpack_carries_narrow_floats_and_names_our_stream(card, dtype):
    x, session = whole(2, 3, dtype=dtype), tensorsh.Session("gpu")
    session["x"] = x
    session["y"] = producer = Producer(session.eval("x.T"))
    assert producer.streams == [1]
    assert isinstance(session["y"], Tensor)
    assert_same(np.asarray(session["y"]), x.T)
