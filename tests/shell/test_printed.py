"""Tensors are pasted as the libraries themselves print them."""

import ml_dtypes
import numpy as np
import pytest

from tensorsh import TensorshError
from tensorsh.shell.blocks import is_unfinished
from tensorsh.shell.habits import meant

# Four decimals print these exactly.
VALUES = np.array([1, -0.25, -3, -0.0, 2, 0.5, 0, -6])
SHAPES = [(), (1,), (3,), (3, 1), (2, 40), (2, 1, 3), (2, 2, 1, 2), (0,), (0, 3)]


def samples(dtype):
    values = VALUES
    if np.dtype(dtype).kind in "iub":
        values = np.abs(VALUES * 4) if np.dtype(dtype).kind == "u" else VALUES * 4
    elif np.dtype(dtype).itemsize > 1:
        values = np.append(VALUES, [np.nan, -np.inf, np.inf])
    return [np.resize(np.roll(values, -len(shape)), shape).astype(dtype) for shape in SHAPES]


def assert_pastes(session, text, array):
    lines = text.split("\n")
    assert all(is_unfinished("\n".join(lines[:n])) for n in range(1, len(lines))), text
    session.run(meant((), f"x = {text}"))
    pasted = np.asarray(session["x"])
    assert (pasted.dtype, pasted.shape) == (array.dtype, array.shape), text
    np.testing.assert_array_equal(pasted.astype(float), array.astype(float))
    np.testing.assert_array_equal(np.signbit(pasted.astype(float)), np.signbit(array.astype(float)))


@pytest.mark.parametrize(
    "name", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "int64", "uint8", "bool"]
)
class TestEveryDtype:
    def test_numpy(self, session, name):
        for array in samples(getattr(ml_dtypes, name, name)):
            assert_pastes(session, repr(array), array)
            if array.size:
                assert_pastes(session, f"{name}({array!s})", array)

    @pytest.mark.frameworks
    def test_pytorch(self, session, name):
        torch = pytest.importorskip("torch")
        for array in samples(getattr(ml_dtypes, name, name)):
            tensor = torch.tensor(array.astype(float)).to(getattr(torch, name))
            assert_pastes(session, repr(tensor), array)
            if tensor.is_floating_point():
                parameter = torch.nn.Parameter(tensor)
                assert_pastes(session, repr(parameter), array)
                assert_pastes(session, repr(parameter.clone()), array)

    @pytest.mark.frameworks
    def test_jax(self, session, name):
        jax = pytest.importorskip("jax")
        for array in samples(getattr(ml_dtypes, name, name)):
            on_device = jax.device_put(array)
            assert_pastes(session, repr(on_device), np.asarray(on_device))


@pytest.mark.parametrize(
    ("pasted", "code"),
    [
        ("tensor([1.], device='cuda:0', dtype=torch.float16, grad_fn=<AddBackward0>)", "f16([1.])"),
        ("Array(2., dtype=float32, weak_type=True)", "f32(2.)"),
        (
            "compare(tensor([1.0e-07]), [ 1.e+03 -2.e-01])",
            "compare(f32([1.0e-07]), [1.e+03, -2.e-01])",
        ),
        (repr(np.float32(1.5)), "f32(1.5)"),
        ("tensor([1.+2.j, -0.5-1.j])", "c64([1.+2.j, -0.5-1.j])"),
        (str(np.array([1 + 2j, -1.5 - 0.25j])), "[1. +2.j, -1.5-0.25j]"),
        (repr(np.True_), "bool(True)"),
        (":explain [1 2] * tensor([[1],\n [2]])", ":explain [1, 2] * i64([[1], [2]])"),
    ],
)
def test_a_paste_becomes_code(pasted, code):
    assert meant((), pasted) == code


@pytest.mark.parametrize(
    "code",
    [
        *("[a - 1, 2]", "[a -1]", "[1 - 0.25]", "[1-2]", "[1 -2, 3]", "[1 -2 * 3]", "x[3 -1]"),
        *("x[..., 0]", "'[1 2]'  # [3 4]", "array([1], f16)", "array([1], dtype=t)", "tensor([1])"),
    ],
)
def test_code_is_left_alone(code):
    assert meant({"tensor"}, code) == code


@pytest.mark.parametrize(
    ("pasted", "message"),
    [
        (repr(np.zeros(2000)), "excerpt"),
        (str(np.zeros((200, 200))), "excerpt"),
        ("tensor(..., device='meta', size=(2,))", "no values"),
        ("tensor([1.], size=(1,), dtype=torch.quint8, scale=0.1, zero_point=0)", "torch.quint8"),
    ],
    ids=["repr", "str", "meta", "quantized"],
)
def test_what_has_no_values_to_read_is_refused(pasted, message):
    with pytest.raises(TensorshError, match=message):
        meant((), pasted)


@pytest.mark.parametrize("array", [VALUES[:3], VALUES[:2, None], np.zeros((2, 1, 1), int)], ids=str)
def test_a_script_is_told_of_the_missing_commas(session, array):
    with pytest.raises(TensorshError, match="commas are missing"):
        session.run(f"x = {array}")


def test_arithmetic_in_a_list_stays_arithmetic(session):
    assert session.eval("a = 3; [a - 1, 2], [1 - 0.25], [a -1], [1-2]") == (
        [2, 2],
        [0.75],
        [2],
        [-1],
    )
