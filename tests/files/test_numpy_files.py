import io
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tensorsh.core import dtypes
from tensorsh.files.entry import PIECE

NATIVE = [t.long_name for t in dtypes.ALL if not t.is_narrow or t is dtypes.f16]
SHAPES = [(), (0,), (2, 0, 3), (5,), (2, 3, 4)]


def noise(dtype, shape):
    """Any bits at all, NaN payloads included."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    words = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, size, np.uint8)
    return words.view(dtype).reshape(shape)


def assert_same(got, want):
    got = np.asarray(got)
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


@pytest.mark.parametrize("dtype", NATIVE)
def test_both_ways_with_numpy(session, dtype):
    for shape in SHAPES:
        session["x"] = x = noise(dtype, shape)
        np.save("theirs.npy", x)
        np.savez_compressed("theirs.npz", a=x)
        assert_same(session.eval('load("theirs.npy")'), x)
        assert_same(session.eval('load("theirs.npz")["a"]'), x)
        session.eval('save("ours.npy", x); save("ours.npz", a=x); save("ours.bin", x)')
        assert_same(np.load("ours.npy"), x)
        with np.load("ours.npz") as archive:
            assert_same(archive["a"], x)
        assert Path("ours.bin").read_bytes() == x.tobytes()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [">f4", ">i8", ">f2", "<u2"])
def test_byte_order_and_memory_order(run, dtype, order):
    x = np.arange(24).reshape(2, 3, 4).astype(dtype, order=order)
    np.save("x.npy", x)
    assert run('load("x.npy")').tolist() == x.tolist()
    assert run('compare(load("x.npy"), x).equal', x=x)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_header_version(run, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, np.arange(3), version)
    assert run('load("x.npy")').tolist() == [0, 1, 2]


@pytest.mark.parametrize("view", ["x.T", "x[::-1, ::2]", "broadcast_to(x[:, :1], x.shape)"])
@pytest.mark.parametrize("shape", [(3, PIECE + 5), (1100, 1001)])
def test_views_are_saved_in_order_across_pieces(run, view, shape):
    x = noise("uint8", shape)
    run(f'save("v.npy", {view})', x=x)
    assert_same(np.load("v.npy"), eval(view, {"x": x, "broadcast_to": np.broadcast_to}))


def test_names_that_numpy_and_save_use_for_parameters(run):
    run('save("m.npz", ("a/b.c", 0), file=1, allow_pickle=2, x=3, context=4, values=5)')
    with np.load("m.npz") as archive:
        found = {name: int(archive[name]) for name in archive}
    assert found == {"a/b.c": 0, "file": 1, "allow_pickle": 2, "x": 3, "context": 4, "values": 5}


@pytest.mark.parametrize("dtype", [dtypes.bf16, dtypes.f8e4m3, dtypes.f8e5m2])
def test_dtypes_that_numpy_cannot_name(run, refusal, dtype):
    np.save("x.npy", np.array([1.5, -2], getattr(ml_dtypes, dtype.long_name)))
    assert f"dtype={dtype}" in refusal('load("x.npy")')
    assert run(f'load("x.npy", {dtype})').tolist() == [1.5, -2]
    for path in ("y.npy", "y.npz"):
        assert ".safetensors" in refusal(f'save("{path}", {dtype}([1]))')
        assert not Path(path).exists()


def test_a_dtype_never_reinterprets_a_typed_file(refusal):
    np.save("x.npy", np.ones(2, np.uint16))
    assert "bitcast(x, bf16)" in refusal('load("x.npy", bf16)')


def test_unsupported_arrays_block_nothing(run, refusal):
    odd = {"c": np.ones(2, "M8[s]"), "s": ["ab"], "o": np.array([{}]), "r": np.zeros(2, "i4,f4")}
    np.savez("m.npz", good=[1.5], **odd)
    assert run('m = load("m.npz"); m["good"]').tolist() == [1.5]
    assert run("ls(m).names") == ("good", *odd)
    assert run("stats(m).max") == 1.5
    assert "dates" in refusal('m["c"]')
    assert "pickled" in refusal('m["o"]')
    assert "dates" in refusal('save("copy.npz", m)')


def test_arrays_appended_to_one_file_are_all_read(run):
    with open("x.npy", "wb") as file:
        np.save(file, [1])
        np.save(file, [2.5])
    assert run('load("x.npy")["arr_1"]').tolist() == [2.5]


def header(shape):
    file = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, fields)
    return file.getvalue()


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((10**12,), "truncated"),
        ((1,), "accounts for only"),
        ((-2,), "shape"),
        ((0, 2**70), "shape"),
    ],
)
def test_a_lying_header(refusal, shape, cause):
    Path("x.npy").write_bytes(header(shape) + bytes(16))
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.write("x.npy")
    assert cause in refusal('load("x.npy")')
    assert cause in refusal('load("x.npz")')


def test_a_flipped_bit_in_an_archive_is_noticed(refusal):
    np.savez("m.npz", a=np.zeros(10_000))
    data = bytearray(Path("m.npz").read_bytes())
    data[70_000] ^= 1
    Path("m.npz").write_bytes(data)
    assert "CRC" in refusal('load("m.npz")["a"]')
    assert "CRC" in refusal('stats("m.npz")')


def test_raw_bytes(run, refusal):
    Path("dump.bin").write_bytes(b"head" + np.arange(6, dtype="f4").tobytes())
    assert run('load("dump.bin", f32, (-1, 3), offset=4)').tolist() == [[0, 1, 2], [3, 4, 5]]
    assert "dtype=f32" in refusal('load("dump.bin")')
    assert "holds 7 values" in refusal('load("dump.bin", f32, (2, 3))')
    assert "not a whole number of f64" in refusal('load("dump.bin", f64)')
    assert "outside" in refusal('load("dump.bin", f32, offset=99)')
    assert "packed" in refusal('load("dump.bin", f4e2m1)')
    assert run('sum(load("dump.bin", bool, offset=24))').item() == 2


def test_numbers_in_text_are_not_taken_for_raw_bytes(run, refusal):
    Path("dump.dat").write_text("1.5 2.5\n")
    assert "looks like numbers" in refusal('load("dump.dat", f32)')
    assert run('load("dump.dat", f32, format="text")').tolist() == [1.5, 2.5]
    assert run('load("dump.dat")').tolist() == [1.5, 2.5]
