"""Arrays of NumPy, ml_dtypes, PyTorch and JAX, in and out."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import tensorsh
from tensorsh import TensorshError
from tensorsh.core import dtypes

NAMES = [dtype.long_name for dtype in dtypes.STANDARD]
IN_DLPACK = ["bool", "int8", "int32", "float32", "float16", "bfloat16", "float8_e4m3fn"]
IN_DLPACK += ["float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
VALUES = [[1, 2, 4], [4, 1, 1]]  # Every dtype but bool holds these.


def expected(name):
    return np.array(VALUES, getattr(ml_dtypes, name, name))


@pytest.mark.parametrize("name", NAMES)
def test_every_dtype_goes_in_and_comes_out(session, name):
    session["x"] = x = expected(name)
    back = np.asarray(session.eval("x.T"))
    assert session["x"].dtype.long_name == name
    assert (back.dtype, back.tolist()) == (x.dtype, x.T.tolist())


@pytest.mark.parametrize(
    "x",
    [
        np.arange(6.0).reshape(2, 3).astype(">f8"),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.arange(12.0)[::-2],
        np.broadcast_to(np.arange(3.0), (2, 3)),
        np.frombuffer(b"\0" + np.arange(3.0).tobytes(), offset=1),
        np.array([(1, 2.5), (3, 4.5)], "u1,f8")["f1"],
        np.float64(1.5),
        np.zeros((0, 3)),
    ],
    ids=["big-endian", "fortran", "reversed", "broadcast", "unaligned", "field", "scalar", "empty"],
)
def test_any_memory_layout_gives_the_same_values(session, x):
    session["x"] = x
    np.testing.assert_array_equal(np.asarray(session.eval("x + 1")), x + 1, strict=True)


def test_a_variable_is_a_copy_and_a_result_is_read_only(session):
    session["x"] = x = np.ones(3)
    x[0] = 7
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(session["x"])[1] = 7
    np.array(session["x"])[2] = 7
    assert session["x"].tolist() == [1, 1, 1]


def test_numpy_sees_a_cpu_tensor_without_a_copy():
    tensor = tensorsh.evaluate("ones(3, bf16)")
    assert np.shares_memory(np.asarray(tensor), np.asarray(tensor, copy=False))


def test_evaluate_borrows_and_keeps_nothing_shared():
    x = np.arange(4.0)
    view = tensorsh.evaluate("x[1:]", x=x)
    x[:] = 0
    assert view.tolist() == [1, 2, 3]


def test_a_tensor_pickles(session):
    back = pickle.loads(pickle.dumps(session.eval("bf16([1.5, -2])")))
    assert (back.dtype, back.tolist()) == (dtypes.bf16, [1.5, -2])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array(["a"]), "no dtype"),
        (np.array([None]), "no dtype object"),
        (np.ma.array([1, 2], mask=[0, 1]), "mask"),
        (np.zeros((1,) * 33), "33 axes"),
        ({"a"}, "a Python set"),
    ],
)
def test_what_has_no_tensor_is_refused(session, value, message):
    with pytest.raises(TensorshError, match=message):
        session["x"] = value


def test_dlpack_gives_a_copy_and_says_what_it_cannot_do():
    tensor = tensorsh.evaluate("f16([1, 2])")
    theirs = np.from_dlpack(tensor)
    assert (theirs.dtype, theirs.tolist()) == (np.float16, [1, 2])
    assert not np.shares_memory(theirs, np.asarray(tensor))
    with pytest.raises(BufferError, match="only gets a copy"):
        np.from_dlpack(tensor, copy=False)
    with pytest.raises(BufferError, match="f4e2m1"):
        np.from_dlpack(tensorsh.evaluate("f4e2m1([1, 2])"))


@pytest.mark.frameworks
@pytest.mark.parametrize("name", IN_DLPACK)
def test_torch(name):
    import torch

    session = tensorsh.Session()
    session["x"] = x = torch.tensor(VALUES).float().to(getattr(torch, name)).T
    np.testing.assert_array_equal(np.asarray(session["x"]), expected(name).T, strict=True)
    back = torch.from_dlpack(session["x"])
    assert (back.dtype, back.float().tolist()) == (x.dtype, x.float().tolist())


@pytest.mark.frameworks
def test_torch_tensors_that_are_more_than_their_memory(session):
    import torch

    session["x"] = torch.nn.Parameter(torch.ones(2))
    session["y"] = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert session.eval("x + y").tolist() == [-1, -3]
    for value in (torch.eye(2).to_sparse(), torch.ones(2, device="meta")):
        with pytest.raises(TensorshError, match="dense"):
            session["x"] = value


@pytest.mark.frameworks
@pytest.mark.parametrize("name", IN_DLPACK)
def test_jax(name):
    import jax.numpy as jnp

    session, want = tensorsh.Session(), expected(name)
    session["x"] = jnp.asarray(want)
    np.testing.assert_array_equal(np.asarray(session["x"]), want, strict=True)
    np.testing.assert_array_equal(np.asarray(jnp.from_dlpack(session["x"])), want, strict=True)
