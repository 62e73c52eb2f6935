"""Imported models against ONNX Runtime: its own fused ops, and MiniLM."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tensorsh as ts
from tensorsh.language.builtins.table import default_context

pytestmark = pytest.mark.frameworks

RANDOM = np.random.default_rng(0)


def in_onnxruntime(path, feeds):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(path, options).run(None, feeds)


def rel_l2(got, want):
    return np.linalg.norm(np.asarray(got, float) - want) / np.linalg.norm(want.astype(float))


def f(*shape):
    return RANDOM.standard_normal(shape).astype("f4")


def codes(*shape, dtype="u1", most=256):
    return RANDOM.integers(0, most, shape).astype(dtype)


def scales(*shape):
    return np.asarray(RANDOM.uniform(0.005, 0.01, shape), "f4")


def i32(values):
    return np.array(values, "i4")


X, MASK = f(2, 3, 32), i32([[1, 1, 1], [1, 1, 0]])
QKV, TABLES = [X, f(2, 3, 16), f(2, 3, 16)], [f(16, 8), f(16, 8)]
GROUPED = {"num_heads": 2, "kv_num_heads": 1}
PROJECTION = [X, f(32, 96) / 4, f(96)]
STEP = [*(x[:, :1] for x in QKV), f(2, 1, 6, 16), f(2, 1, 6, 16), i32([4, 2]), i32(5)]
PROMPT = [*QKV, f(2, 1, 0, 16), f(2, 1, 0, 16), i32([2, 2]), i32(3)]
BLOCKS = {"K": 32, "N": 5, "block_size": 16}

# The op, its inputs, its attributes, and which of its outputs are wanted.
FUSED = [
    ("Attention", PROJECTION, {"num_heads": 2}, "y"),
    ("Attention", [*PROJECTION, MASK], {"num_heads": 2, "scale": 0.1}, "y"),
    ("Attention", [*PROJECTION, i32([3, 2]), None, f(1, 2, 3, 3)], {"num_heads": 2}, "y"),
    ("Attention", [*PROJECTION, i32([3, 2, 1, 0])], {"num_heads": 2}, "y"),
    ("Attention", PROJECTION, {"num_heads": 2, "qkv_hidden_sizes": [40, 40, 16]}, "y"),
    (
        "Attention",
        [*PROJECTION, None, f(2, 2, 2, 4, 16)],
        {"num_heads": 2, "unidirectional": 1},
        "yy",
    ),
    (
        "QAttention",
        [codes(2, 3, 32), codes(32, 96), f(96), scales(), scales(), MASK, codes(), codes()],
        {"num_heads": 2},
        "y",
    ),
    ("MultiHeadAttention", [X, f(2, 3, 32), f(2, 3, 32), f(96), MASK], {"num_heads": 2}, "y"),
    ("MultiHeadAttention", [X, f(2, 2, 5, 16), f(2, 2, 5, 16)], {"num_heads": 2}, "y"),
    (
        "MultiHeadAttention",
        [X, X, X, None, None, f(2, 1, 3, 7), f(2, 2, 4, 16), f(2, 2, 4, 16)],
        {"num_heads": 2, "unidirectional": 1},
        "yyy",
    ),
    ("GroupQueryAttention", PROMPT, GROUPED, "yyy"),
    ("GroupQueryAttention", [f(2, 3, 64), None, None, *PROMPT[3:]], GROUPED, "yyy"),
    ("GroupQueryAttention", [*PROMPT, *TABLES], GROUPED | {"do_rotary": 1, "softcap": 2.0}, "yyy"),
    ("GroupQueryAttention", STEP, GROUPED | {"local_window_size": 2}, "yyy"),
    (
        "GroupQueryAttention",
        [*STEP, *TABLES],
        GROUPED | {"do_rotary": 1, "rotary_interleaved": 1},
        "yyy",
    ),
    ("RotaryEmbedding", [X, codes(2, 3, dtype="i8", most=16), *TABLES], {}, "y"),
    ("RotaryEmbedding", [f(2, 2, 3, 16), np.int64([2]), *TABLES], {"interleaved": 1}, "y"),
    (
        "RotaryEmbedding",
        [X, np.int64([2]), *TABLES],
        {"num_heads": 1, "rotary_embedding_dim": 16},
        "y",
    ),
    ("SkipLayerNormalization", [X, f(2, 3, 32), f(32), f(32), f(32)], {}, "y--y"),
    ("SkipSimplifiedLayerNormalization", [X, f(2, 3, 32), f(32)], {"epsilon": 0.1}, "y--y"),
    ("SimplifiedLayerNormalization", [X, f(32)], {"epsilon": 0.1}, "y"),
    (
        "EmbedLayerNormalization",
        [MASK * 3, MASK, f(5, 8), f(4, 8), f(2, 8), f(8), f(8), MASK],
        {},
        "yyy",
    ),
    ("Gelu", [X], {}, "y"),
    ("BiasGelu", [X, f(32)], {}, "y"),
    ("FastGelu", [X, f(32)], {}, "y"),
    ("QuickGelu", [X], {}, "y"),
    ("FusedMatMul", [X, f(2, 5, 32)], {"alpha": 0.5, "transB": 1}, "y"),
    ("FusedMatMul", [X, f(2, 3, 4)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}, "y"),
    ("DynamicQuantizeMatMul", [X, codes(32, 5), scales(5), codes(5), f(5)], {}, "y"),
    (
        "MatMulIntegerToFloat",
        [codes(3, 32), codes(32, 5), scales(1), scales(5), codes(1), codes(5), f(5)],
        {},
        "y",
    ),
    ("MatMulNBits", [X, codes(5, 2, 8), scales(10)], BLOCKS | {"bits": 4}, "y"),
    ("MatMulNBits", [X, codes(5, 2, 8), scales(10), codes(5), None, f(5)], BLOCKS, "y"),
    (
        "GatherBlockQuantized",
        [codes(5, 16), np.int64([[4, 0]]), scales(5, 2), codes(5, 1)],
        {"block_size": 16},
        "y",
    ),
    ("GatherBlockQuantized", [codes(5, 16), np.int64([3]), scales(5, 2)], {"block_size": 16}, "y"),
]


@pytest.mark.parametrize(("op", "inputs", "attributes", "wanted"), FUSED, ids=[x[0] for x in FUSED])
def test_fused_ops(op, inputs, attributes, wanted, tmp_path):
    names = [f"x{k}" * (x is not None) for k, x in enumerate(inputs)]
    outputs = [f"y{k}" * (mark == "y") for k, mark in enumerate(wanted)]
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        "fused",
        [],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [numpy_helper.from_array(x, name) for name, x in zip(names, inputs, strict=True) if name],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    path = str(tmp_path / "fused.onnx")
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    got = ts.model(path)()
    for y, want in zip(got if wanted[1:] else [got], in_onnxruntime(path, {}), strict=True):
        assert (np.asarray(y).dtype, y.shape) == (want.dtype, want.shape)
        assert rel_l2(y, want) < 1e-5


def minilm(name):
    hub = pytest.importorskip("huggingface_hub")
    return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def sentences(batch, length):
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    mask = np.int64(np.arange(length) < length - 3 * np.arange(batch)[:, None])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def test_minilm(device, mode):
    path, feeds = minilm("model"), sentences(2, 16)
    with ts.using(device, mode):
        assert rel_l2(ts.model(path)(**feeds), in_onnxruntime(path, feeds)[0]) < 1e-4


def test_minilm_in_int8(tmp_path):
    """One level that rounds the other way moves all that follows. So each node is given ONNX
    Runtime's own inputs, and then its integers must be the same."""
    model, path = onnx.load(minilm("model_quantized")), str(tmp_path / "opened.onnx")
    names = [x for node in model.graph.node if node.op_type != "Constant" for x in node.output]
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, path)
    feeds, checked = sentences(2, 16), []
    theirs = dict(zip(names, in_onnxruntime(path, feeds), strict=True))

    def visit(node, name, x):
        if x.dtype.is_float:
            assert np.abs(x - theirs[name]).max() <= 1e-6 * np.abs(theirs[name]).max(), name
        else:
            np.testing.assert_array_equal(x, theirs[name], name)
        checked.append(name)
        return ts.array(theirs[name])

    m, context = ts.model(minilm("model_quantized")), default_context()
    m.run(context, {name: ts.array(x) for name, x in feeds.items()}, visit)
    assert checked == names


def test_minilm_in_f16_is_explained_and_exported(tmp_path):
    half, path = ts.model(minilm("model")).astype(ts.f16), str(tmp_path / "half.onnx")
    feeds = sentences(3, 11)
    (want,) = in_onnxruntime(minilm("model"), feeds)
    assert ts.explain(half, **feeds).rel_l2 == pytest.approx(rel_l2(half(**feeds), want), 0.01)
    ts.export(half, path)
    assert rel_l2(in_onnxruntime(path, feeds)[0], want) < 0.01


def test_the_gradient_of_minilm(tmp_path):
    """With its embeddings as an input, against a central difference in f64."""
    path, first = str(tmp_path / "encoder.onnx"), "/embeddings/LayerNorm/Add_1_output_0"
    onnx.utils.extract_model(
        minilm("model"), path, [first, "attention_mask"], ["last_hidden_state"]
    )
    encoder, x, step, weights = ts.model(path), f(1, 4, 384), f(1, 4, 384), f(1, 4, 384)

    def loss(m, x):
        return (m(x, [[1, 1, 1, 0]]) * weights).sum()

    wide, h = encoder.astype(ts.f64), 1e-6 * step.astype(float)
    slope = (loss(wide, x + h) - loss(wide, x - h)).item() / 2e-6
    gradient = ts.grad(lambda x: loss(encoder, x))(x)
    assert (gradient * step).sum().item() == pytest.approx(slope, 1e-4)
