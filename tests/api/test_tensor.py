"""A tensor's operators and methods, against NumPy where the rules agree."""

import operator

import numpy as np
import pytest

import tensorsh as ts

pytestmark = pytest.mark.usefixtures("everywhere")

A, B = np.array([[7, -3], [2, 5]], np.int32), np.array([[2, 3], [1, 5]], np.int32)
BINARY = "add sub mul floordiv mod pow matmul and_ or_ xor lshift rshift lt le gt ge eq ne"


@pytest.mark.parametrize("name", BINARY.split())
def test_an_operator_with_an_array_on_either_side(name):
    apply = getattr(operator, name)
    for a, b in ((ts.array(A), ts.array(B)), (ts.array(A), B), (A, ts.array(B))):
        result = apply(a, b)
        assert type(result) is ts.Tensor
        np.testing.assert_array_equal(np.asarray(result), apply(A, B), strict=True)


def test_the_rules_are_the_languages():
    assert (np.int8([1]) + ts.f16([1])).dtype is ts.f16
    assert (np.int64([1]) * ts.f16([1])).dtype is ts.f16  # NumPy gives f64.
    assert (1 / ts.bf16(3)).item() == 0.333984375
    assert ts.i32(15) == 15 and ts.i32(15) != 14
    assert (ts.f32([1, 2]) == (1, 3)).tolist() == [True, False]
    assert operator.eq(ts.f32(1), None) is False


def test_an_augmented_assignment_keeps_the_dtype_and_the_old_tensor():
    old = new = ts.bf16([256])
    new += ts.f32([1])
    new *= 2
    assert (new.dtype, new.tolist(), old.tolist()) == (ts.bf16, [512], [256])
    whole = ts.i32([1])
    with pytest.raises(ts.TensorshError, match="keeps the dtype"):
        whole /= 2


def test_numpys_functions_and_updates_stay_numpys():
    t, a = ts.array(A), A.copy()
    alias = a
    a += t
    assert a is alias and a.tolist() == (2 * A).tolist()
    for function in (np.sum, np.max, np.all, np.abs, np.transpose, lambda x: np.stack([x, x])):
        assert type(function(t)) is type(function(A))
        np.testing.assert_array_equal(function(t), function(A), strict=True)
    np.testing.assert_allclose(t, A)
    assert np.stack(ts.topk(t[0], 1)).tolist() == [[7], [0]]


@pytest.mark.parametrize(
    "key",
    [1, (..., None, -1), np.s_[::-1, np.int8(1) :], A > 2, [1, 0], (np.array([0, 1]), 0)],
    ids=str,
)
def test_indexing_and_updates(key):
    t, want = ts.array(A), A.copy()
    want[key] = 9
    assert t[key].tolist() == A[key].tolist()
    assert (t.at[key].set(9).tolist(), t.tolist()) == (want.tolist(), A.tolist())


def test_a_tensor_cannot_be_assigned_to():
    with pytest.raises(ts.TensorshError, match=r"x\.at\[i\]\.set"):
        ts.zeros(2)[0] = 1


def test_methods():
    t = ts.array(A)
    assert t.sum(dim=1, keepdim=True).tolist() == [[4], [7]]
    assert t.T.reshape(1, 4).tolist() == t.mT.flatten()[None].tolist() == [[7, 2, -3, 5]]
    assert t.astype(np.float16).dtype is t.f16().dtype is ts.f16
    with pytest.raises(ts.TensorshError, match="ambiguous"):
        t.repeat(2, 1)
    assert ts.repeat(t, 2, 1).tolist() == A.repeat(2, 1).tolist()
    assert {"softmax", "shape"} <= set(dir(t)) and "zeros" not in dir(t)
    with pytest.raises(AttributeError, match=r"np\.asarray"):
        t.numpy()


def test_python_protocols():
    t = ts.array(A)
    assert (len(t), [row.tolist() for row in t]) == (2, A.tolist())
    assert 5 in t and 6 not in t and "5" not in t
    assert (f"{ts.f16(0.1):.6f}", f"{t[0, 0]:3d}", f"{t}") == ("0.099976", "  7", repr(t))
    assert ("abc"[t[1, 0]], float(t[0, 0]), int(ts.f32(2.7)), bool(t[0, 1])) == ("c", 7, 2, True)
    assert round(ts.f32([0.5, 1.5])).tolist() == [0, 2] and round(ts.f64(0.26), 1) == 0.3
    for misuse in (len, iter, operator.index):
        with pytest.raises(TypeError):
            misuse(ts.f32(1))
    for misuse in (bool, float, "{:.1f}".format):
        with pytest.raises(ts.TensorshError, match="one element"):
            misuse(t)
