"""Quantised checkpoints. The samples and their values are those of each layout's own producer."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tensorsh.core.dtypes import i32, u8
from tensorsh.files.arrays import InMemory
from tensorsh.files.collection import Collection
from tensorsh.files.entry import PIECE, Unsupported
from tensorsh.files.opening import open_path
from tensorsh.files.quantized import pairing

SAMPLES = Path(__file__).parent / "samples" / "quantized.safetensors"
CONFIGS = {name: json.loads(x) for name, x in open_path(str(SAMPLES)).metadata.items()}


@pytest.fixture
def checkpoint(run):
    """Write the folders `original` and `quantised`, and set `want` to the producer's values."""

    def write(layout, config=None, more=""):
        for folder in ("original", "quantised"):
            Path(folder).mkdir(exist_ok=True)
        run("m = load(path)", path=str(SAMPLES))
        names = run(f'm["{layout}/*"]')
        parts = [f'("fc.{x.partition("/")[2]}", m["{x}"])' for x in names if "want" not in x]
        run(f'save("quantised/model.safetensors", {", ".join(parts)}, ("norm", ones(2)), {more})')
        run('save("original/model.safetensors", ("fc.weight", m["original"]), norm=ones(2))')
        settings = {"quantization_config": CONFIGS[layout]} if config is None else config
        Path("quantised/config.json").write_text(json.dumps(settings))
        return run(f'want = m["{layout}/want"]; want').values()

    return write


@pytest.mark.parametrize("layout", CONFIGS)
def test_values_are_the_producers(checkpoint, run, layout):
    want = checkpoint(layout)
    (name,) = set(run('d = dequantize(load("quantised"), want.dtype); d')) - {"norm"}
    # These round a scale before they multiply, where tensorsh rounds once.
    rtol = {"ct nvfp4": 2**-7, "modelopt nvfp4": 2**-23}.get(layout, 0)
    np.testing.assert_allclose(run(f'd["{name}"]').values(), want, rtol=rtol, strict=True)
    assert run.shown == []


@pytest.mark.parametrize("layout", sorted(CONFIGS.keys() - {"gpt-oss"}))
def test_diff_gives_each_layers_error(checkpoint, command, run, layout):
    want, original = (
        checkpoint(layout, more='("fc.input_scale", f32(2))'),
        run('m["original"]').values(),
    )
    ended = command("diff", "--json", "original", "quantised")
    (change,) = ended.json["changes"]
    assert (ended.status, change["name"], change["kind"]) == (1, "fc.weight", "quantized")
    error = np.linalg.norm(want - original) / np.linalg.norm(original)
    assert change["rel_l2"] == pytest.approx(error, rel=0.01)
    assert any("activations" in note for note in ended.json["omitted"])
    statuses = [
        command("diff", f"--rel-l2={k * error}", "--only=*.weight", "original", "quantised").status
        for k in (0.9, 1.1)
    ]
    assert statuses == [1, 0]
    assert command("diff", "quantised", "quantised").out.startswith("identical")


@pytest.mark.parametrize(("target", "layout"), [("nvfp4", "modelopt nvfp4"), ("nf4", "nf4")])
def test_quantize_gives_the_producers_bits(checkpoint, run, target, layout):
    checkpoint(layout)
    q = run(f'q = quantize(m["original"], "{target}"); q')
    values = "q.values" if target == "nvfp4" else "flip(q.values.reshape(-1, 2), 1)"
    assert run(f"pack({values})").tolist() == run(f'm["{layout}/weight"]').tolist()
    scale = run(f'm["{layout}/weight{"_scale" if target == "nvfp4" else ".absmax"}"]')
    assert q.scale.values().ravel().tolist() == scale.values().ravel().tolist()
    if target == "nvfp4":
        assert q.global_scale.item() == run(f'm["{layout}/weight_scale_2"]').item()
    np.testing.assert_allclose(run("dequantize(q, f32)"), run("want"), rtol=2**-23)


def test_the_second_gptq_format_stores_zero_points_as_they_are(checkpoint, run):
    want = checkpoint("gptq4", {"quantization_config": {"checkpoint_format": "gptq_v2"}})
    step = run('m["gptq4/scales"]').values().T.repeat(16, axis=1)
    np.testing.assert_array_equal(run('dequantize("quantised")["fc.weight"]'), want + step)


@pytest.mark.parametrize("layout", ["gptq4 shuffled", "awq"])
def test_gpt2_keeps_its_weights_transposed(checkpoint, run, layout):
    want = checkpoint(layout, {"model_type": "gpt2", "quantization_config": CONFIGS[layout]})
    np.testing.assert_array_equal(run('dequantize("quantised")["fc.weight"]'), want.T)


@pytest.mark.parametrize(
    ("layout", "config", "more", "reason"),
    [
        ("gptq4", {}, "", "stored less 1"),
        ("gptq4", {"checkpoint_format": "marlin"}, "", "GPTQ format is marlin"),
        ("gptq4", {"quant_method": "awq"}, "", "unlike its configuration"),
        ("awq", {"version": "GEMV"}, "", "AWQ version is gemv"),
        ("fp8 blocks", {"weight_block_size": [128, 128]}, "", "no one block"),
        ("modelopt nvfp4", {}, '("fc.weight_global_scale", f32(1))', "no known layout has"),
        ("modelopt nvfp4", {}, '("fc.pre_quant_scale", ones(64))', "pre_quant_scale"),
    ],
)
def test_an_unsure_layout_is_named(checkpoint, command, run, refusal, layout, config, more, reason):
    checkpoint(layout, {"quantization_config": config}, more)
    ended = command("diff", "--only=*.weight", "original", "quantised")
    assert (ended.status, reason in ended.out) == (2, True)
    assert reason in refusal('dequantize("quantised")["fc.weight"]')
    assert reason in run.shown[0]


def test_a_short_block_needs_the_configuration(run, refusal):
    run('save("m.safetensors", w=f8e4m3(ones((2, 200))), w_scale_inv=f32([[1, 2]]))')
    assert "no config.json" in refusal('dequantize("m.safetensors")["w"]')
    config = {"quantization_config": {"weight_block_size": [128, 128]}}
    Path("config.json").write_text(json.dumps(config))
    assert run('dequantize("m.safetensors")["w"]').tolist() == [[1] * 128 + [2] * 72] * 2


@pytest.mark.parametrize(
    "options",
    [
        "i8",
        "i4, block=6",
        "u4, axis=0, block=2, zero=True",
        "f8e4m3, block=(2, 16), scale=bf16",
        '"nf4"',
        '"nvfp4"',
        '"mxfp4"',
        "fp(2, 1), block=8",
    ],
)
def test_a_quantised_collection_survives_a_file(run, command, options):
    run('w = f32(randn(5, 33)); save("a.safetensors", ("fc.w", w), b=w[0], ids=[[1]])')
    run(f'save("q.safetensors", quantize(load("a.safetensors"), {options}))')
    q = run(f"q = quantize(w, {options}); q")
    assert (
        run('dequantize(load("q.safetensors")["fc"])["w"]').tolist()
        == run("dequantize(q)").tolist()
    )
    found = command("diff", "--json", "a.safetensors", "q.safetensors").json
    assert (found["same"], found["quantized"], found["metadata"]) == (2, ["fc.w"], ["format"])
    assert found["changes"][0]["rel_l2"] == pytest.approx(q.rel_l2)


def test_lost_scales_are_missing_and_scales_are_never_quantised(checkpoint, run, refusal):
    checkpoint("fp8 blocks")
    found = run('q = load("quantised"); compare(q[["norm", "fc.weight"]], q)')
    assert (found.missing, found.same) == (("fc.weight_scale_inv",), 2)
    assert "quantised already" in refusal("quantize(q, i8)")


@pytest.mark.parametrize("layout", CONFIGS)
def test_parts_of_any_other_shape_or_dtype_end_in_values_or_an_error(layout):
    samples, random = open_path(str(SAMPLES)), np.random.default_rng(0)
    parts = [x for x in samples if x.name.startswith(f"{layout}/")]
    changes = [
        lambda x: [],
        lambda x: [InMemory(x.name, x.dtype, x.read().ravel()[:1].reshape(()))],
        lambda x: [InMemory(x.name, x.dtype, x.read().ravel())],
        lambda x: [InMemory(x.name, x.dtype, x.read().T.copy())],
        lambda x: [InMemory(x.name, x.dtype, x.read()[None][..., :1].copy())],
        lambda x: [InMemory(x.name, x.dtype, np.concatenate([np.atleast_1d(x.read())] * 3))],
        lambda x: [InMemory(x.name, i32, random.integers(-9, 99, x.shape, "i4"))],
        lambda x: [InMemory(x.name, u8, random.integers(0, 256, x.shape, "u1"))],
    ]
    for part, change in product(parts, changes):
        entries = [x for x in parts if x is not part] + change(part)
        for weight in pairing.weights_of(Collection("m", entries)):
            if isinstance(weight, Unsupported):
                assert weight.hint
            else:
                assert weight.read().shape == weight.shape


def test_a_weight_of_several_pieces(run):
    run(f'w = f32(randn({PIECE // 999 + 9}, 999)); save("a.npz", w=w)')
    got = run('dequantize(quantize("a.npz", i8, block=(7, 128)))["w"]')
    np.testing.assert_array_equal(got, run("dequantize(quantize(w, i8, block=(7, 128)))"))


@pytest.mark.parametrize(
    ("node", "attributes", "axis"),
    [
        ("MatMulInteger", {}, 1),
        ("DequantizeLinear", {}, 1),
        ("DequantizeLinear", {"axis": -2}, 0),
        ("QGemm", {"transB": 1}, 0),
        ("Identity", {}, None),
    ],
)
def test_the_graph_says_which_axis_of_a_square_has_the_scales(run, refusal, node, attributes, axis):
    values, scale, zero = np.array([[1, 2], [3, 4]], "i1"), np.float32([1, 10]), np.int8([0, 1])
    parts = {"w_quantized": values, "w_scale": scale, "w_zero_point": zero}
    tensors = [numpy_helper.from_array(x, name) for name, x in parts.items()]
    nodes = [helper.make_node(node, list(parts), ["y"], **attributes)]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [], [], tensors)), "m.onnx")
    if axis is None:
        assert "does not say which" in refusal('dequantize("m.onnx")["w"]')
    else:
        want = (values - np.expand_dims(zero, 1 - axis)) * np.expand_dims(scale, 1 - axis)
        assert run('dequantize("m.onnx")["w"]').tolist() == want.tolist()


@pytest.mark.frameworks
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_models_that_onnx_runtime_quantises(command, form):
    from onnxruntime import quantization

    random = np.random.default_rng(0)
    rows = np.logspace(0, -1, 16)[:, None]  # So that scales along the wrong axis would show.
    weights = {"a": random.normal(size=(16, 16)) * rows.T, "g": random.normal(size=(16, 16)) * rows}
    tensors = [numpy_helper.from_array(x.astype("f4"), name) for name, x in weights.items()]
    tensors.append(numpy_helper.from_array(np.ones(16, "f4"), "bias"))
    nodes = [
        helper.make_node("MatMul", ["x", "a"], ["h"]),
        helper.make_node("Gemm", ["h", "g", "bias"], ["y"], transB=1),
    ]
    ends = [[helper.make_tensor_value_info(name, 1, [1, 16])] for name in "xy"]
    graph, opsets = helper.make_graph(nodes, "g", *ends, tensors), [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "m.onnx")

    class Data(quantization.CalibrationDataReader):
        def __init__(self):
            self.inputs = [{"x": random.normal(size=(1, 16)).astype("f4")}]

        def get_next(self):
            return self.inputs.pop() if self.inputs else None

    if form == "dynamic":
        quantization.quantize_dynamic("m.onnx", "q.onnx", per_channel=True)
    else:
        layout = quantization.QuantFormat[form]
        quantization.quantize_static("m.onnx", "q.onnx", Data(), layout, per_channel=True)
    ended = command("diff", "--json", "--rel-l2=0.01", "m.onnx", "q.onnx")
    assert {"a", "g"} <= set(ended.json["quantized"])
    assert [x for x in ended.json["changes"] if not x["ok"]] == []


@pytest.mark.frameworks
def test_minilm_in_int8_against_its_original(command):
    from huggingface_hub import hf_hub_download

    names = ("onnx/model.onnx", "onnx/model_quantized.onnx")
    paths = [hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in names]
    found = command("diff", "--json", *paths).json
    assert (found["missing"], found["added"], len(found["quantized"])) == ([], [], 39)
    a, b = (
        {x.name: numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}
        for path in paths
    )
    for change in found["changes"]:
        name = change["name"]
        restored = (b[f"{name}_quantized"].astype(int) - b[f"{name}_zero_point"]) * b[
            f"{name}_scale"
        ]
        error = np.linalg.norm(restored - a[name]) / np.linalg.norm(a[name].astype(float))
        assert change["rel_l2"] == pytest.approx(error, rel=1e-4)
        assert error < 0.2
