"""The layers beside PyTorch's own, in ONNX runtimes, and under `:across`."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorsh
import tensorsh as ts

frameworks = pytest.mark.frameworks

# Each with the ONNX op that it is written as, if there is one.
CASES = {
    "conv2d(x, w, c, 2, 1)": "Conv",
    "conv2d(x, w[:, :2], None, padding=[(0, 1), (2, 0)], dilation=2, groups=2)": "Conv",
    "conv_transpose2d(x, w, c, 2, 1, 1)": "ConvTranspose",
    "max_pool2d(x, 3, 2, 1, ceil_mode=True)": "MaxPool",
    "f32(max_pool2d(x, 2, return_indices=True).indices)": None,
    "avg_pool2d(x, 3, 2, 1, count_include_pad=False)": "AveragePool",
    "adaptive_avg_pool2d(x, 1)": "GlobalAveragePool",
    "adaptive_max_pool2d(x, 3)": None,
    "interpolate(x, scale_factor=2)": "Resize",
    "interpolate(x, (5, 9), mode='bilinear')": "Resize",
    "interpolate(x, 3, mode='bicubic', antialias=True)": None,
    "batchnorm(x, c, c * c, c, c)": "BatchNormalization",
    "groupnorm(x, 2, c, c)": "GroupNormalization",
    "linear(x[:, :, 0, 0], w[:, :, 0, 0], c)": "Gemm",
    "attention(x, x[:, :2], x[:, :2], causal=True)": None,
    "attention(x, x, x, x[..., :1] > 0)": None,
    "attention(x, x, x, x[..., :1].mT)": None,
    "cross_entropy(x, argmax(x, 1), abs(c)) + kl_div(x, abs(x))": None,
    "grad(conv2d)(x, w, c, 2, 1)": "ConvTranspose",
    "grad(conv2d, 1)(x, w, c, 2, 1)": "Conv",
    "grad(attention, 1)(x, x, x, causal=True)": None,
}


@pytest.fixture
def session():
    session, rng = tensorsh.Session(), np.random.default_rng(0)
    for name, shape in {"x": (2, 4, 7, 6), "w": (4, 4, 3, 3), "c": 4}.items():
        session[name] = rng.standard_normal(shape, np.float32)
    return session


@pytest.mark.parametrize("case", CASES)
def test_export(session, load_model, tmp_path, case):
    session["path"] = path = str(tmp_path / "f.onnx")
    batch = 2 if "conv2d, 1" in case else "n"  # OpenVINO takes no kernel of a dynamic size.
    session.eval(f"f(x: f32[{batch}, 4, 7, 6]) = {case}\nexport(f, path)")
    assert CASES[case] in [None, *(node.op_type for node in onnx.load(path).graph.node)]
    (got,) = load_model(path)({"x": np.asarray(session["x"])})
    np.testing.assert_allclose(got, session.eval("f(x)"), 1e-4, 1e-5)


@frameworks
@pytest.mark.parametrize("target", ["numpy", "torch", "jax.jit", "onnxruntime"])
def test_across(session, target):
    pytest.importorskip(target.partition(".")[0])
    for case in CASES:
        (row,) = session.eval(f":across --on {target} {case}").rows
        assert not row.failure, (case, row.failure)
        assert row.rel_l2 < 1e-5, case


@frameworks
def test_across_says_which_layers_a_framework_lacks(session):
    pytest.importorskip("torch")
    notes = str(session.eval(":across conv2d(x, w) --on numpy,torch"))
    assert [line.split(" as ")[0] for line in notes.splitlines() if " lack" in line] == [
        "# numpy lacks `conv`"
    ]


@frameworks
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("sizing", [{"size": (4, 30)}, {"scale_factor": (0.3, 1.05)}], ids=str)
def test_antialiasing_is_pytorchs(mode, sizing):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).standard_normal((1, 2, 23, 11))
    options = {"mode": mode, "antialias": True, **sizing}
    want = torch.nn.functional.interpolate(torch.from_numpy(x), **options)
    np.testing.assert_allclose(ts.interpolate(x, **options), want, 1e-10, 1e-12)


@frameworks
@pytest.mark.parametrize("causal", [False, True])
def test_the_gradients_of_attention_over_many_tiles_are_pytorchs(causal):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    q, k, v, dy = (rng.standard_normal((1, n, 700, 16), np.float32) for n in (4, 2, 2, 4))
    inputs = [torch.from_numpy(x).double().requires_grad_() for x in (q, k, v)]
    y = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=causal, enable_gqa=True)
    wanted = y.detach(), *torch.autograd.grad(y, inputs, torch.from_numpy(dy).double())
    found = ts.attention(q, k, v, causal=causal), *ts.vjp(ts.attention, dy, q, k, v, causal=causal)
    for got, want in zip(found, wanted, strict=True):
        assert np.linalg.norm(np.asarray(got) - want.numpy()) < 3e-7 * want.norm()


@frameworks
def test_a_resnet_block_on_real_weights_is_pytorchs():
    torch, hub = pytest.importorskip("torch"), pytest.importorskip("huggingface_hub")
    model = hub.snapshot_download("timm/resnet18.a1_in1k", allow_patterns=["model.safetensors"])
    session = tensorsh.Session(output=lambda _: None)
    session["args"] = [model]
    session.eval((Path(__file__).parents[2] / "examples/models/resnet_block.tsh").read_text())

    def tensor(source):
        return torch.from_numpy(np.array(session.eval(source)))

    def layer(x, conv, norm, **options):
        y = torch.nn.functional.conv2d(x, tensor(f'w("{conv}.weight")'), **options)
        names = ("running_mean", "running_var", "weight", "bias")
        return torch.nn.functional.batch_norm(y, *(tensor(f'w("{norm}.{n}")') for n in names))

    x = tensor("x")
    y = layer(layer(x, "conv1", "bn1", stride=2, padding=1).relu(), "conv2", "bn2", padding=1)
    want = (y + layer(x, "downsample.0", "downsample.1", stride=2)).relu()
    assert (tensor("y") - want).norm() < 1e-6 * want.norm()
