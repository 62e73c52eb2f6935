"""`verify` on kernels written in NumPy. benchmarks/verdicts.py measures it on many more."""

import json

import numpy as np
import pytest
from ml_dtypes import bfloat16
from oracle import NUMPY

import tensorsh as ts


@pytest.fixture(autouse=True)
def on_the_device(device):
    with ts.using(device=device):
        yield


def normal(dtype, *shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(NUMPY[dtype])


def serial(a, b, accumulator=np.float32):
    terms = a.astype(np.float32)[:, :, None] * b.astype(np.float32)
    return np.cumsum(terms.astype(accumulator), 1, accumulator)[:, -1].astype(a.dtype)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_products(dtype):
    a, b = normal(dtype, 12, 300), normal(dtype, 300, 20)
    wide = a.astype(float) @ b.astype(float)
    sound = wide, wide.astype(a.dtype), serial(a, b), serial(a[:, ::-1], b[::-1])
    broken = serial(a, b, np.float16), serial(a[:, 1:], b[1:]), wide * 0, wide * 1.02
    report = ts.verify((*sound, *broken), lambda a, b: (a @ b,) * 8, a, b)
    assert [item.verdict for item in report.items] == ["rounding"] * 4 + ["bug"] * 4
    assert not report


@pytest.mark.parametrize("value", [0.1, 1 / 3, 0.7])
def test_the_errors_of_equal_terms_add_up(value):
    x = np.full(20_000, value, np.float32)
    assert ts.verify(np.cumsum(x)[-1], ts.sum, x)
    assert not ts.verify(np.cumsum(x)[-200], ts.sum, x)
    narrow = x.astype(bfloat16).astype(float).sum()
    assert ts.verify(narrow, lambda x: ts.sum(ts.f32(ts.bf16(x))), x)


@pytest.mark.parametrize("card", ["v100", "h100"])
def test_tensor_cores_truncate_and_are_named(card):
    a, b = abs(normal("f16", 4, 4096)), abs(normal("f16", 4096, 8))
    got = ts.matmul(a, b, dtype=ts.f32, arithmetic=card)
    report = ts.verify(got, ts.matmul, a, b, dtype=ts.f32)
    assert report.ok
    assert card in report.arithmetic
    assert "a100" not in report.arithmetic


def test_truncation_leans_toward_zero():
    x = normal("bf16", 4000)
    wide = x.astype(np.float32) * x.astype(np.float32)[::-1]
    cut = (wide.view(np.uint32) >> 16).astype(np.uint16).view(bfloat16)
    assert ts.verify(wide.astype(bfloat16), ts.multiply, x, x[::-1])
    assert "lean toward zero" in repr(ts.verify(cut, ts.multiply, x, x[::-1]))


def test_tf32_is_a_proven_cause():
    a, b = normal("f32", 16, 64), normal("f32", 64, 24)
    cut = [(x.view(np.int32) & -0x2000).view(np.float32) for x in (a, b)]
    assert "truncated to tf32" in ts.verify(cut[0] @ cut[1], ts.matmul, a, b).cause
    assert ts.verify(a @ b + normal("f32", 16, 24) / 1000, ts.matmul, a, b).cause == ""


@pytest.mark.parametrize(
    ("index", "axes", "indices", "words"),
    [
        (np.s_[:, 7], (1,), [(7,)], "row 7 of axis 1 is"),
        (np.s_[..., 20:23], (2,), [(20,), (21,), (22,)], "rows 20 to 22 of axis 2 are"),
        (np.s_[1, 5], (0, 1), [(1, 5)], "row [1, 5, :] is"),
        (np.s_[2, 3, 4], (0, 1, 2), [(2, 3, 4)], "element [2, 3, 4] is"),
    ],
)
def test_it_says_where(index, axes, indices, words):
    x = normal("f32", 4, 30, 32)
    got = np.exp(x)
    got[index] *= 1.001
    report = ts.verify(got, ts.exp, x)
    assert (report.where.axes, list(report.where.indices)) == (axes, indices)
    assert words in repr(report)
    assert json.loads(json.dumps(report.to_dict()))["verdict"] == "bug"


def test_a_formula_that_never_rounds_allows_no_error():
    x = normal("f32", 5, 6)
    got = x.T.copy()
    assert ts.verify(got, ts.transpose, x)
    got[2, 2] = np.nextafter(got[2, 2], 9, dtype=np.float32)
    assert not ts.verify(got, ts.transpose, x)


def test_a_fused_op_may_cancel_as_its_textbook_form_does():
    from scipy.special import erf

    x = np.linspace(-7, 7, 500, dtype=np.float32)
    textbook = x / 2 * (1 + erf(x / np.float32(2**0.5)))
    assert ts.verify(textbook, ts.gelu, x)
    assert not ts.verify(textbook, ts.gelu, x, "tanh")


def test_gradients():
    x, dy = normal("f32", 6, 40), normal("f32", 6, 41)[:, 1:]
    y = np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    def backward(x, dy):
        return ts.vjp(ts.softmax, dy, x)

    assert ts.verify((y * (dy - (y * dy).sum(-1, keepdims=True)),), backward, x, dy)
    assert not ts.verify((y * dy,), backward, x, dy)


def test_f64_and_integers():
    a, b = normal("f64", 8, 200), normal("f64", 200, 9)
    assert ts.verify(np.einsum("ik,kj", a[:, ::-1], b[::-1]), ts.matmul, a, b)
    assert not ts.verify(np.float32(a) @ b, ts.matmul, a, b)
    places = (a @ b).argmax(1)
    assert ts.verify(places, lambda a, b: ts.argmax(a @ b, 1), a, b)
    places[3] ^= 1
    assert not ts.verify(places, lambda a, b: ts.argmax(a @ b, 1), a, b)


def test_nan_and_inf():
    x = np.float32([-1, 0, 1, 2, np.inf, 3, 4, 5])
    with np.errstate(all="ignore"):
        assert ts.verify(np.log(x), ts.log, x)
        assert ts.verify(np.float16(np.exp(x * 9)), ts.exp, np.float16(x * 9))
        assert ts.verify(np.log(abs(x)), ts.log, x).nonfinite == 1
        assert not ts.verify(np.where(x == 0, np.inf, np.log(x)), ts.log, x)
    assert not ts.verify(np.where(x == 2, np.nan, x), ts.positive, x)


def test_what_cannot_be_told_is_not_ok():
    x = normal("f32", 50)
    assert ts.verify(x, lambda x: (x + 1e9) - 1e9, x).verdict == "inconclusive"
    assert ts.verify(x[:0], ts.exp, x[:0]).verdict == "inconclusive"
    big = np.float16([300, 1, 2, 3])

    def overflowing(x):
        return ts.sqrt(x * x)

    assert ts.verify(big, overflowing, big)
    assert "overflowed" in repr(ts.verify(overflowing, overflowing, big))
    assert not ts.verify(overflowing, overflowing, big)


def test_it_is_deterministic_and_leaves_the_random_numbers_alone(session):
    source = "seed(3); x = f32(randn(99)); r = verify(exp(x), exp, x).excess; r, item(randn(1))"
    assert session.eval(source) == session.eval(source)
    assert session.eval(source)[1] == session.eval("seed(3); x = randn(99); item(randn(1))")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: ts.verify(x[1:], ts.exp, x), r"shape \(2,\), but `exp` gives shape \(3,\)"),
        (lambda x: ts.verify(x, lambda x: (x, x), x), "gives 2 results, but `got` has 1"),
        (lambda x: ts.verify(x, ts.foreign(np.exp, "numpy"), x), "black box"),
        (lambda x: ts.verify(x, lambda x: 3, x), "must give a tensor"),
    ],
)
def test_errors(call, cause):
    with pytest.raises(ts.TensorshError, match=cause):
        call(np.ones(3))


def test_layers_that_go_through_f64_here_may_stay_in_f32():
    x = normal("f32", 2, 4, 50)
    groups = x.reshape(2, 2, -1)
    for eps, verdict in ((1e-5, "rounding"), (1e-4, "bug")):
        unit = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(
            groups.var(-1, keepdims=True) + np.float32(eps)
        )
        assert ts.verify(unit.reshape(x.shape), ts.groupnorm, x, 2).verdict == verdict
    at = np.clip((np.arange(77, dtype=np.float32) + 0.5) * np.float32(50 / 77) - 0.5, 0, 49)
    rows = np.float32([[np.interp(at, range(50), row) for row in sample] for sample in x])
    assert ts.verify(rows, ts.interpolate, x, 77, mode="linear")
    assert not ts.verify(rows, ts.interpolate, x, 77, mode="linear", align_corners=True)


def test_a_backward_kernel_may_start_from_the_rounded_output():
    x, dy = 3 * normal("bf16", 500), normal("bf16", 501)[1:]
    x = x.astype(bfloat16)
    y = np.tanh(x.astype(float)).astype(bfloat16).astype(float)
    sound, broken = ((dy * slope).astype(bfloat16) for slope in (1 - y * y, 1 - abs(y)))
    report = ts.verify([sound, broken], lambda x, dy: [*ts.vjp(ts.tanh, dy, x)] * 2, x, dy)
    assert [item.verdict for item in report.items] == ["rounding", "bug"]


def test_the_formula_as_written_is_no_bug_where_it_jumps():
    x = normal("bf16", 2000)
    assert ts.verify(np.round(x * bfloat16(10)), lambda x: ts.round(x * 10), x)


def test_a_kernel_draws_its_own_stochastic_roundings():
    x = normal("f32", 2000)
    noise = np.random.default_rng(1).integers(1 << 16, size=x.shape, dtype=np.uint32)
    for added, ok in ((noise, True), (0, False)):
        got = ((x.view(np.uint32) + added) & 0xFFFF0000).view(np.float32)
        assert ts.verify(got, ts.cast, x, ts.bf16, rounding="stochastic").ok == ok


def test_quantised_factors_are_not_rounded_to_fp8_again():
    q = ts.quantize(normal("f32", 16, 64), ts.f8e4m3)
    values = np.asarray(ts.dequantize(q))
    assert ts.verify(values @ values.T, lambda q: q @ q.T, q)
    assert not ts.verify(values @ values.T * 1.01, lambda q: q @ q.T, q)


def test_a_formula_must_stay_in_the_graph():
    x = normal("bf16", 100)
    with pytest.raises(ts.TensorshError, match="another library"):
        ts.verify(np.exp(x), np.exp, x)
    with pytest.raises(ts.TensorshError, match="`item` takes a rounded value"):
        ts.verify(x, lambda x: x - x.mean().item(), x)
    assert ts.verify(x / x.max(), lambda x: x / x.max().item(), x)


def test_the_gradients_of_a_dict_are_verified_by_name():
    weights = {"w": normal("f32", 50), "b": normal("f32", 51)[1:]}
    backward = ts.grad(lambda p: p["w"] * p["w"] * p["b"])
    got = {"b": weights["w"] ** 2, "w": weights["w"] * weights["b"]}
    report = ts.verify(got, backward, weights)
    assert dict(zip(report.names, map(bool, report.items), strict=True)) == {
        "['w']": False,
        "['b']": True,
    }
    with pytest.raises(ts.TensorshError, match="names"):
        ts.verify({"w": got["w"]}, backward, weights)


def test_a_formula_draws_no_random_floats():
    x = normal("f32", 10)
    with pytest.raises(ts.TensorshError, match="draws random"):
        ts.verify(x, lambda x: x * (ts.rand(10) > 0.1), x)
