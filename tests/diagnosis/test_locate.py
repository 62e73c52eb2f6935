"""Dumps come from onnx's own evaluator or from NumPy, so that no `got` is tensorsh's own."""

import json
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import tensorsh as ts
from tensorsh import cli
from tensorsh.bridges.running import Answer
from tensorsh.core.errors import TensorshError
from tensorsh.diagnosis.location import runtimes

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/damaged_model.py"))
build = EXAMPLE["build"]
X = np.random.default_rng(1).normal(0, 0.5, (8, 32)).astype(np.float32)
OUTPUT = "/block.3/residual/output"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def want():
    return opened(build(), "want.onnx")


def opened(model, path="got.onnx"):
    onnx.save(model, path)
    return ts.model(path)


def dump(model, x=X):
    names = [node.output[0] for node in model.graph.node]
    return dict(zip(names, ReferenceEvaluator(model).run(names, {"x": x}), strict=True))


def changed(**changes):
    """The model with other weights, as in `up1=np.negative`."""
    model = build()
    for weight in model.graph.initializer:
        _, block, kind = weight.name.split(".")
        if change := changes.get(kind + block):
            values = change(numpy_helper.to_array(weight)).astype(np.float32)
            weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    return model


def numbered(tensors):
    return {f"t{at}": x for at, x in enumerate(tensors.values())}


def wrong(report):
    return [row.name for row in report.rows if row.verdict == "bug"]


def test_the_example_is_found_from_the_command_line(tmp_path, capsys):
    assert EXAMPLE["main"](tmp_path).first == "/block.2/norm"
    capsys.readouterr()
    inputs = ["--inputs", "inputs.npz"]
    status = cli.main(
        ["locate", "damaged.onnx", "model.onnx", *inputs, "--json", "--save", "b.onnx"]
    )
    report = json.loads(capsys.readouterr().out)
    assert (status, report["ok"], report["first"]) == (1, False, "/block.2/norm")
    assert [row["name"] for row in report["ranking"]] == ["/block.2/norm"]
    assert [node.op_type for node in onnx.load("b.onnx").graph.node] == ["LayerNormalization"]
    assert (
        cli.main(["locate", "b.got.safetensors", "b.onnx", "--inputs", "b.inputs.safetensors"]) == 1
    )
    shown = capsys.readouterr().out
    assert "the first wrong node is /block.2/norm" in shown and "times as far off" in shown
    assert cli.main(["locate", "model.onnx", "model.onnx", *inputs]) == 0
    np.savez("other.npz", y=np.arange(3.0), z=np.arange(4.0))
    for got in ("other.npz", "absent.onnx", "onnxruntim", "h100"):
        assert cli.main(["locate", got, "model.onnx", *inputs]) == 2
    assert cli.main(["locate", "model.onnx", "model.onnx"]) == 2


def test_own_error_is_told_from_inherited(want):
    report = ts.locate(opened(changed(up1=lambda w: w * 1.01, down2=np.negative)), want, X)
    assert not report
    assert wrong(report) == ["/block.1/up", "/block.2/down"]
    assert [row.name for row in report.ranking] == ["/block.2/down", "/block.1/up"]
    up, activation = report.rows[6:8]
    assert (up.own, up.inherited) == (pytest.approx(0.01, rel=1e-3), 0)
    assert activation.own == 0 and activation.inherited > 0.01
    assert up.cause == "the weight `block.1.up` differs in 2,048 of 2,048 elements"
    alone, true = dump(changed(up1=lambda w: w * 1.01))[OUTPUT], dump(build())[OUTPUT]
    assert up.cost == pytest.approx(np.linalg.norm(alone - true) / np.linalg.norm(true), rel=1e-2)


FORMS = {
    "whole": lambda tensors: tensors,
    "other names": numbered,
    "names of other tensors": lambda x: dict(zip([*x][5:] + [*x][:5], x.values(), strict=True)),
    "module paths": lambda x: {key[1:-7].replace("/", "."): y for key, y in x.items()},
    "f16": lambda x: {key: y.astype(np.float16) for key, y in x.items()},
    "bf16 as f32": lambda x: {k: np.float32(y.astype(ml_dtypes.bfloat16)) for k, y in x.items()},
    "other layouts": lambda x: {k: y.T if "up" in k else y[None] for k, y in x.items()},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_dump(want, form):
    report = ts.locate(FORMS[form](dump(build())), want, X)
    assert report.ok and (len(report.rows), report.unmatched, report.unchecked) == (20, (), ())
    if form != "names of other tensors":
        report = ts.locate(FORMS[form](dump(changed(up1=lambda w: w[::-1]))), want, X)
        assert wrong(report) == ["/block.1/up"]


def test_a_dump_of_some_nodes_blames_a_subgraph(want):
    tensors = dump(changed(up1=lambda w: w * 1.001))
    blocks = {f"block.{k}": tensors[f"/block.{k}/residual/output"] for k in range(3)}
    report = ts.locate(blocks, want, X)
    assert wrong(report) == ["/block.1/residual"] and len(report.unchecked) == 5
    assert report.rows[1].nodes[:2] == ("/block.1/norm", "/block.1/up")
    assert ts.locate({"block.0": blocks["block.0"]}, want, X).ok
    assert ts.locate(tensors[OUTPUT], want, X).first == "/block.3/residual"


def test_what_is_not_compared_is_not_ok(want):
    tensors, noise = dump(build()), np.random.default_rng(0).random((8, 32), np.float32)
    for got in ({}, {"y": noise}, {"x": X}, {"a": tensors["/block.0/norm/output"], "b": noise}):
        report = ts.locate(got, want, X)
        assert (bool(report), report.verdict, report.first) == (False, "inconclusive", "")
    assert report.unmatched == ("b",) and "19 of want's 20 nodes" in repr(report)
    assert not ts.locate(want, want, X[:0]) and not ts.locate(want, want, X * np.nan)
    assert "f32[8, 5], not f32[8, 32]" in repr(ts.locate(noise[:, :5], want, X))
    with pytest.raises(TensorshError, match="made from other inputs"):
        ts.locate({"x": X + 1, **tensors}, want, X)
    with pytest.raises(TensorshError, match="none to save"):
        report.save("node.onnx")


@pytest.mark.parametrize("dtype", [ts.f16, ts.bf16])
def test_a_narrow_model(want, dtype):
    assert ts.locate(want.astype(dtype), want, X).ok
    got = opened(changed(down2=lambda w: w * 1.05)).astype(dtype)
    assert wrong(ts.locate(got, want, X)) == ["/block.2/down"]


def test_an_overflow_is_found():
    want = opened(changed(up1=lambda w: w * 1e5, down1=lambda w: w * 1e-3))
    report = ts.locate(want.astype(ts.f16), want, X)
    assert (report.first, report.rows[6].cause) == ("/block.1/up", "it overflows f16")


def test_one_narrow_tensor_is_a_fault(want):
    tensors = dump(build())
    tensors[OUTPUT] = np.float32(np.float16(tensors[OUTPUT]))
    assert ts.locate(tensors, want, X).first == "/block.3/residual"


def test_a_factor_may_move_to_a_later_node(want):
    report = ts.locate(opened(changed(norm1=lambda w: w * 3, up1=lambda w: w / 3)), want, X)
    assert report.ok and report.notes == ("`/block.1/norm` differs, but later nodes undo that",)
    report = ts.locate(opened(changed(norm1=lambda w: w * 3, up1=lambda w: w / 3.001)), want, X)
    assert report.first == "/block.1/norm"


def test_a_mask_may_be_another_number_only_where_that_is_harmless():
    def attend(fill, finish):
        def steps(x):
            scores = ts.where(x > 0.5, fill, x)
            return {"scores": scores, "weights": finish(scores)}

        return steps

    assert ts.locate(attend(-1e4, ts.softmax), attend(-np.inf, ts.softmax), X).ok
    assert ts.locate(attend(-1e4, ts.negative), attend(-2e4, ts.negative), X).first == "scores"


def test_functions_are_matched_by_value():
    session = ts.Session(mode="graph")
    session.run(
        "x = f32(sin(arange(256).reshape(8, 32)))\n"
        "w = f32(cos(arange(1024).reshape(32, 32) ** 2))\n"
        "f(x) = softmax(gelu(x @ w) + x)\n"
        'g(x) = softmax(gelu(x @ w, "tanh") + x)\n'
        'r = locate(g, f, x); save("node.onnx", r)'
    )
    assert session.eval("r.first") == "gelu(x @ w)"
    inputs = {name: np.asarray(x) for name, x in ts.load("node.inputs.safetensors").items()}
    (y,) = ReferenceEvaluator("node.onnx").run(None, inputs)
    np.testing.assert_allclose(y, session.eval("gelu(x @ w)"), atol=1e-5)
    assert session.eval("locate(f, f, x).ok")


def test_a_bug_that_only_the_untouched_run_has(want, monkeypatch):
    """A stand-in for a runtime, whose fusion of two nodes is wrong."""
    sound, fused = dump(build()), dump(changed(up2=lambda w: w * 1.01))

    def run_file(path, inputs, names, target, settings):
        tensors = sound if "/block.2/up/output" in names else fused
        return Answer(target, [ts.array(tensors[name]) for name in names])

    monkeypatch.setattr(runtimes, "run_file", run_file)
    report = ts.locate("onnxruntime", want, X)
    assert (report.ok, report.first) == (False, "/block.2/activation")
    assert (report.untouched.same, report.untouched.verdict) == (False, "bug")
    assert "which is not rounding" in " ".join(repr(report).split())


@pytest.mark.frameworks
@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_runtime_passes(want, runtime):
    report = ts.locate(runtime, want, X)
    assert report.ok and len(report.rows) == 20 and report.untouched.verdict == "rounding"

    def activations(x):
        y = x * ts.f32([[1e-3], [1], [8], [30]] * 2)
        gelu = y * (ts.erf(y / 2**0.5) + 1) * 0.5
        return gelu, ts.tanh(y), ts.sigmoid(y), ts.silu(y), ts.mish(y), ts.gelu(y), ts.sin(y)

    ts.export(activations, "activations.onnx", x="f32[8, 32]")
    for form in (activations, ts.model("activations.onnx")):
        assert ts.locate(runtime, form, X).ok


@pytest.mark.frameworks
def test_a_quantised_model_is_ranked_by_cost():
    from onnxruntime.quantization import quantize_dynamic

    def with_an_outlier(w):
        return np.where(np.arange(w.size).reshape(w.shape) == 5, 4, w)

    want = opened(changed(down1=with_an_outlier), "want.onnx")
    quantize_dynamic("want.onnx", "int8.onnx")
    report = ts.locate("int8.onnx", want, X)
    assert report.quantized and report.first == "/block.0/up"
    assert {row.op for row in report.ranking} == {"MatMul"} and len(report.ranking) == 8
    assert repr(report).startswith("quantised: /block.1/down costs the output most")


@pytest.mark.frameworks
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_hooks_of_a_pytorch_module(dtype):
    import torch
    from torch import nn

    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 32), nn.GELU()) for _ in range(2)]
    module, x, tensors = nn.Sequential(*blocks).eval(), torch.from_numpy(X), {}
    want = ts.model(module, x)
    module.to(getattr(torch, dtype))
    for name, part in list(module.named_modules())[1:]:
        part.register_forward_hook(lambda _, x, y, name=name: tensors.update({name: y.detach()}))
    module(x.to(getattr(torch, dtype)))
    report = ts.locate(tensors, want, x)
    assert report.ok and not report.unchecked and not report.unmatched
    module[1][0].eps = 1e-2
    module(x.to(getattr(torch, dtype)))
    assert wrong(ts.locate(tensors, want, x)) == ["1.0"]


@pytest.mark.frameworks
def test_fused_convolutions_and_norms_pass():
    import onnxruntime

    rng = np.random.default_rng(0)
    shapes = [(4, 3, 3, 3), (4,), (4,), (4,), (4, 4, 1, 1), (144, 5), (5,)]
    w, mean, scale, shift, w2, w3, bias = (ts.f32(rng.normal(0, 0.5, x)) for x in shapes)
    var, x = scale * scale + 1, rng.random((2, 3, 8, 8), np.float32)

    def net(x):
        y = ts.relu(ts.batchnorm(ts.conv2d(x, w), mean, var, scale, shift))
        y = ts.groupnorm(ts.clip(ts.conv2d(y, w2), -1, 2) + 3, 2, scale, shift)
        return ts.tanh(ts.flatten(y, 1) @ w3 / 16 + bias)

    ts.export(net, "net.onnx", x="f32[2, 3, 8, 8]")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "fused.onnx"
    (y,) = onnxruntime.InferenceSession("net.onnx", options).run(None, {"x": x})
    fused = ts.model("fused.onnx")
    assert "com.microsoft.FusedConv" in fused.ops
    np.testing.assert_allclose(fused(x), y, atol=1e-5)
    for got in (fused, "onnxruntime", "openvino"):
        assert ts.locate(got, "net.onnx", x).ok


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_node_is_not_blamed_for_the_cast_of_its_input(is_wrong):
    """A mixed model has the sine in f32, rounded to f16, and widened again."""
    wide = np.sin(X)
    half = wide.astype(np.float16)
    last = np.exp(half.astype(np.float32)) * np.float32(1.01 if is_wrong else 1)
    got = numbered(dict(enumerate([wide, half, half.astype(np.float32), last])))
    assert ts.locate(got, lambda x: ts.exp(ts.sin(x)), X).ok is not is_wrong
