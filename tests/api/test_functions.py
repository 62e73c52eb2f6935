"""Python's functions, and black boxes, wherever the language takes a function."""

import functools
import math
import traceback
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tensorsh as ts


def softplus(x):
    return ts.log(1 + ts.exp(x))


def naive(x):
    return x * ts.tanh(softplus(x))


def frames_of(error):
    return [frame.name for frame in traceback.extract_tb(error.__traceback__)]


def test_explain_points_into_the_source(everywhere):
    report = ts.explain(naive, ts.f16(-10.6875))
    assert report.source == "1 + ts.exp(x)"
    assert f"test_functions.py:{softplus.__code__.co_firstlineno + 1}:19" in repr(report)


def test_explain_follows_an_element_that_python_takes_out():
    assert ts.explain(lambda x: ts.f32(float(x * x)) - 1, ts.f16(300)).source == "x * x"


def test_a_span_counts_characters_and_may_cross_lines():
    # fmt: off
    def f(é):
        return "éé" and (é
            * 300)
    # fmt: on
    assert ts.explain(f, ts.f16(300)).source.split() == ["é", "*", "300"]


def test_a_function_without_source_has_its_line():
    scope = {}
    exec("\ndef f(x): return x * x", scope)
    assert ts.explain(scope["f"], ts.f16(300)).source == "<line 2 of f>"


def test_a_built_in_is_explained_at_the_call():
    assert ts.explain(ts.exp, ts.f16(12)).source == "ts.explain(ts.exp, ts.f16(12))"


def test_a_wrapper_of_a_built_in_is_not_taken_for_it():
    wrong = functools.wraps(ts.abs)(lambda x: ts.abs(x) + 1)
    assert ts.sweep(wrong, ts.f8e4m3, ref=ts.abs).max_ulp > 1
    assert ts.sweep(ts.abs, ts.f8e4m3, ref=lambda x: ts.sqrt(x * x)).max_ulp == 0


def test_a_gradient_goes_through_python_and_a_dict(everywhere):
    slope = ts.grad(lambda x: ts.sum(scaled({"w": x})))
    scaled = ts.Session().eval('f(p) = p["w"] * p["w"]; f')
    assert slope(np.array([1.5, -2])).tolist() == [3, -4]


def test_the_language_and_python_call_each_other(session):
    session.eval("twice(x) = 2 * x")
    session["f"] = f = lambda x, by=1: session["twice"](x) + by
    assert session["f"] is f
    assert session.eval("f([1, 2], by=3).f()").tolist() == [11, 15]
    assert ts.explain(f, ts.f16(40000)).source == "2 * x"


def test_a_python_function_is_called_every_time(session):
    calls = []
    session["f"] = lambda x: calls.append(1) or x + len(calls)
    total = session.eval("x = t = f32(0)\nfor i in range(10):\n    y = f(x) * 1\n    t += y\nt")
    assert (len(calls), total.item()) == (10, 55)


@pytest.mark.parametrize("source", ["f.__globals__", "f.function", "f()", "f[0]"])
def test_a_script_reaches_no_other_python(session, source):
    session["f"] = lambda: math
    with pytest.raises(ts.TensorshError):
        session.eval(source)


def test_an_error_names_both_languages_and_only_the_users_frames(session):
    def product(x):
        return x @ x

    session["f"] = product
    with pytest.raises(ts.TensorshError) as caught:
        session.eval("y = f(ones((2, 3)))")
    error = caught.value
    assert (error.span.text, [call.text for call in error.calls]) == ("x @ x", ["f(ones((2, 3)))"])
    assert frames_of(error)[1:] == ["product"]


def test_export(tmp_path):
    def f(x: Annotated[ts.Tensor, "f32[n, 2]"], bias, scale=2):
        return (x.reshape(x.shape[0] * 2) + bias) * scale

    path = tmp_path / "f.onnx"
    assert ts.export(f, path, bias=np.float32(0)).inputs == ("x: f32[n, 2]", "bias: f32[]")
    feed = {"x": np.ones((3, 2), np.float32), "bias": np.array(1, np.float32)}
    assert ReferenceEvaluator(str(path)).run(None, feed)[0].tolist() == [4] * 6
    assert ts.export(ts.relu, path, x="f32[?]").ops == ("Relu",)
    with pytest.raises(ts.TensorshError, match="`bias` must state its dtype"):
        ts.export(f, path)


def test_a_foreign_function_runs_once_on_copies(everywhere):
    seen = []

    def kernel(x, named, dtype, axes):
        seen.append((type(x), dtype, axes))
        x += named["y"]
        return {"sum": x.astype(dtype), "parts": (x[0], 3)}

    x = ts.f32([1, 2]) * 2
    result = ts.foreign(kernel, "numpy")(x, {"y": np.float32([1, 1])}, ts.f16, axes=[0])
    assert seen == [(np.ndarray, np.float16, [0])]
    assert ((result["sum"] * 2).tolist(), result["sum"].dtype) == ([6, 10], ts.f16)
    assert (result["parts"][0].item(), result["parts"][1], x.tolist()) == (3, 3, [2, 4])


def test_a_result_does_not_follow_a_buffer_that_the_kernel_reuses(everywhere):
    buffer = np.zeros(1)
    f = ts.foreign(lambda x: np.add(x, 1, out=buffer), "numpy")
    assert [y.item() for y in [f(ts.f64([1])), f(ts.f64([5]))]] == [2, 6]


def test_a_foreign_function_is_one_opaque_step(tmp_path):
    seen = []
    f = ts.foreign(lambda x: seen.append(x.dtype) or np.sqrt(x * x), "numpy")
    assert ts.explain(lambda x: f(x) + 1, ts.f16(3)).steps == 2
    assert seen == [np.float16]
    assert ts.sweep(f, ts.f16, ref=ts.abs, low=1, high=2).max_ulp <= 1
    with pytest.raises(ts.TensorshError, match="ref="):
        ts.sweep(f, ts.f16, low=1, high=2)
    with pytest.raises(ts.TensorshError, match="no derivative"):
        ts.grad(f)(ts.f16(3))
    for black_box in (f, ts.foreign(max, "numpy")):
        with pytest.raises(ts.TensorshError, match="foreign function"):
            ts.export(black_box, tmp_path / "f.onnx", x="f32[2]")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ts.TensorshError, match="foreign function"):
        ts.evaluate(":across f(f16(2)) --on numpy", f=f)


def test_a_foreign_exception_keeps_its_own_traceback():
    def kernel(x):
        return Path(x)

    with pytest.raises(TypeError) as caught:
        ts.sweep(ts.foreign(kernel, "numpy"), ts.f16, ref=ts.abs)
    assert frames_of(caught.value)[1] == "kernel"


@pytest.mark.parametrize(
    ("function", "library", "message"),
    [(print, "tf", "unknown library"), (1, "numpy", "a function"), (np.ndim, "numpy", "no array")],
)
def test_a_misused_foreign(function, library, message):
    with pytest.raises(ts.TensorshError, match=message):
        ts.foreign(function, library)(ts.f32([1]))


@pytest.mark.frameworks
@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize("dtype", [ts.bf16, ts.f64, ts.i64, ts.f8e4m3], ids=str)
def test_a_library_gets_its_own_arrays_with_every_bit(library, dtype, everywhere):
    x, seen = dtype([[1 + 2**-40, 2**40 + 1, 3]]).T, []
    y = ts.foreign(lambda a, kind: seen.append((a, kind)) or a, library)(x, dtype)
    ((given, kind),) = seen
    assert type(given).__module__.startswith(library) and given.dtype == kind
    ts.assert_equal(y, x)


@pytest.mark.frameworks
def test_a_function_that_needs_wrapping_is_told_so():
    import torch

    with pytest.raises(TypeError) as caught:
        ts.sweep(torch.tanh, ts.bf16)
    assert "foreign" in caught.value.__notes__[0]


def test_a_gradient_exports_with_the_inputs_of_its_function(tmp_path):
    def f(x: Annotated[ts.Tensor, "f32[n]"]):
        return x * x

    ts.export(ts.grad(f), tmp_path / "m.onnx")
    model = ReferenceEvaluator(str(tmp_path / "m.onnx"))
    assert model.run(None, {"x": np.float32([1, 3])})[0].tolist() == [2, 6]
    assert ts.grad(ts.model(tmp_path / "m.onnx"))(x=ts.f32([5])) == 2


@pytest.mark.parametrize("leave", [np.sin, np.asarray, np.from_dlpack])
def test_a_tensor_that_leaves_for_numpy_is_no_silent_constant(leave):
    x = ts.f32([0.5])
    with pytest.raises(ts.TensorshError, match="cannot follow"):
        ts.grad(lambda x: x * leave(x))(x)
    assert ts.grad(lambda x: x * leave(ts.detach(x)))(x) == leave(x)
    assert "another library" in ts.explain(lambda x: x * leave(x), x).unmeasured


def test_using_inside_a_traced_function():
    narrow, x = ts.arithmetic(accumulate=ts.bf16), ts.ones(1000, ts.bf16)

    def total(x, **settings):
        with ts.using(**settings):
            return ts.sum(x)

    with pytest.raises(ts.TensorshError, match="cannot change inside"):
        ts.explain(total, x, arithmetic=narrow)
    assert ts.grad(total)(x, mode="graph")[0] == 1
    assert total(x, arithmetic=narrow) == 256


def test_to_is_not_pytorchs():
    with pytest.raises(ts.TensorshError, match="astype"):
        ts.f32(1).to(ts.f16)


def test_a_sweep_offers_to_explain_only_what_it_can():
    assert "ts.explain(" in repr(ts.sweep(naive, ts.f8e5m2, ref=ts.mish))
    assert "explain" not in repr(ts.sweep(ts.foreign(np.sign, "numpy"), ts.f8e5m2, ref=ts.mish))
