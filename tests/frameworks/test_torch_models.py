"""Models from `torch.export`, against PyTorch itself."""

import collections
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tensorsh as ts
from tensorsh import TensorshError

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).to(dtype)


def assert_same(got, want):
    got, want = ([*x] if isinstance(x, tuple | list) else [x] for x in (got, want))
    for mine, theirs in zip(got, want, strict=True):
        torch.testing.assert_close(torch.from_dlpack(mine), theirs, equal_nan=True)


def check(function, *inputs):
    """Three calls in each mode: a walk, a trace and a replay."""
    m, want = ts.model(function, *inputs), function(*[x.clone() for x in inputs])
    for mode in ["pynative"] * 3 + ["graph"] * 3:
        with ts.using(mode=mode):
            assert_same(m(*inputs), want)
    return m


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(8))

    def forward(self, x):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * wide.to(x.dtype)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.wo = Norm(), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.wo(F.gelu(heads.transpose(1, 2).flatten(2)))


@pytest.fixture
def net():
    torch.manual_seed(0)
    layers = {"blocks": nn.Sequential(Block(), Block()), "norm": Norm(), "head": nn.Linear(8, 3)}
    return nn.Sequential(collections.OrderedDict(layers)).eval()


def saved(module, inputs, path, **options):
    torch.export.save(torch.export.export(module, inputs, **options), path)
    return str(path)


def test_a_module_keeps_its_ops_names_and_lines(net):
    m = check(net, normal(2, 5, 8))
    steps = ts.explain(m, normal(2, 5, 8)).trace
    (step,) = [x for x in steps if x.name == "blocks.1.wo"]
    assert step.op == "linear"
    assert step.source.startswith("return x + self.wo(")
    assert step._site.span.line == Block.forward.__code__.co_firstlineno + 3
    assert {"attention", "gelu"} < {x.op for x in steps}


def test_later_changes_to_the_module_do_not_reach_the_model(net):
    x = normal(1, 3, 8)
    m, want = ts.model(net, x), net(x)
    net.head.weight.detach().numpy()[:] = 0
    assert_same(m(x), want)


def test_gradient_and_export(net, tmp_path):
    import onnxruntime

    x = normal(1, 3, 8).requires_grad_()
    m = ts.model(net, x)
    assert_same(ts.grad(lambda x: m(x).sum())(x), torch.autograd.grad(net(x).sum(), x))
    ts.export(m, tmp_path / "m.onnx")
    (got,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"input": x.numpy(force=True)}
    )
    assert_same(got, net(x))


def test_no_gradient_passes_no_grad():
    def f(x):
        with torch.no_grad():
            scale = x * x
        return (scale * x).sum()

    x = normal(3)
    assert_same(ts.grad(ts.model(f, x))(x), x * x)


def test_astype_leaves_in_f32_what_the_source_casts_to_it():
    x, norm = normal(2, 8) * 1000, Norm()  # Its squares overflow f16.
    m = ts.model(norm, x)
    assert_same(m.astype(ts.f16)(x), norm.half()(x.half()))
    from_bf16 = ts.model(norm.bfloat16(), x.bfloat16())
    assert_same(from_bf16.astype(ts.f16)(x), norm.half()(x.half()))
    assert_same(from_bf16.astype(ts.f32)(x), norm.float()(x))


def test_a_helper_function_has_its_own_lines():
    def root_of_square(x):
        return x.to(torch.float32).square().sqrt().type_as(x)

    m = ts.model(lambda x: root_of_square(x) * 2, normal(1)).astype(ts.f16)
    assert m([300]).tolist() == [600]
    assert "root_of_square(x) * 2" in ts.explain(m, [60000]).source


def test_mixed_keeps_a_layer_that_overflows_and_its_readers(net):
    x = normal(1, 4, 8)
    net.blocks[1].wo.weight.data *= 1.5e5
    net.blocks[1].qkv.weight.data *= 20
    m = ts.model(net, x)
    assert ts.explain(m.astype(ts.f16), x).culprit == "blocks.1.wo"
    fixed = ts.mixed(m, ts.f16, x)
    assert set(fixed.kept) == {"blocks.1.wo", "blocks.1"}
    assert ts.compare(fixed.model(x), net(x)).rel_l2 < 0.01


def test_promotion_and_integer_arithmetic():
    def f(i, u, h, b):
        scalar = torch.tensor(2.5, dtype=torch.float64)
        return (
            *(i / 2, i // -3, i % -3, i.div(-3, rounding_mode="trunc"), i * 0.5, i.sin(), i + u),
            *(h * scalar, h + i, h > scalar, u * 200, u + torch.tensor(300), u - 7, u.sum()),
            *(
                b + b,
                b * 2,
                b.sum(),
                b.cumsum(0),
                2 ** i.abs(),
                torch.where(b, 1, 0.5),
                h.to(i.dtype),
            ),
        )

    i, u = torch.tensor([-7, 0, 8], dtype=torch.int32), torch.tensor([1, 5, 255], dtype=torch.uint8)
    check(f, i, u, normal(3, dtype=torch.float16), i > 0)


def test_writes_reach_every_view_and_no_copy():
    def f(x):
        y = x * 2
        row, flat, copy = y[1], y.reshape(-1), y.t().reshape(-1)
        same, other = y.contiguous(), y.t().contiguous()
        y[:, 1:3] += 10
        y.t()[0].relu_()
        y.split(2, 1)[1].mul_(row[:2].clone())
        y.diagonal().zero_()
        y.expand(2, 3, 4)[0, 2].sub_(1)
        y[y > 11] = -1
        copy.add_(5)
        x.unsqueeze(0).squeeze_(0).neg_()
        return y, row, flat, copy, same, other, x + 1, y[1:].as_strided((2, 2), (1, 3))

    x = normal(3, 4)
    check(f, x)
    assert torch.equal(x, normal(3, 4))


def test_branches_and_loops():
    def f(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        start = torch.tensor(0), y
        return torch.while_loop(lambda k, y: k < 3, lambda k, y: (k + 1, y * x), start)[1]

    m = ts.model(f, torch.ones(3))
    for sign in (1.0, 1.0, 1.0, -2.0):
        x = torch.full((3,), sign)
        assert_same(m(x), (x.sin() if sign > 0 else x.cos()) * x**3)


def test_an_assertion_holds_on_every_call():
    def f(x):
        torch._assert_async((x > 0).all(), "not positive")
        return x.log()

    m = check(f, torch.ones(2))
    with pytest.raises(TensorshError, match="not positive"):
        m([1, -1])


def test_pytorch_decomposes_only_what_we_lack():
    def f(x):
        return F.layer_norm(F.hardshrink(x).lerp(x, 0.3), (4,)), F.pixel_unshuffle(x, 2)

    assert "layer_norm" in check(f, normal(1, 2, 4)).ops


def test_what_cannot_run_is_named_at_once():
    with pytest.raises(TensorshError, match=r"linalg_eigh.*lgamma|lgamma.*linalg_eigh"):
        ts.model(lambda x: torch.linalg.eigh(x)[0] + x.lgamma(), torch.eye(2))
    with pytest.raises(TensorshError, match=r"(?s)dropout in training.*eval\(\)"):
        ts.model(nn.Dropout(), normal(2))
    with pytest.raises(TensorshError, match="cannot trace"):
        ts.model(lambda x: x if x.sum() > 0 else -x, normal(2))


def test_habits_from_pytorch_get_a_hint():
    module, x = nn.Linear(2, 2), normal(2)
    with pytest.raises(TensorshError, match="one by one"):
        ts.model(module, (x,))
    with pytest.raises(TypeError, match=r"tensorsh\.model\(module"):
        ts.explain(module, x)


def test_names_of_inputs_and_outputs():
    m = ts.model(lambda x, y, k: {"x": x, "rest": [x * k + y, None]}, normal(2), y=normal(2), k=3)
    assert [x.name for x in (*m.inputs, *m.outputs)] == ["x", "y", "x_", "rest_0"]
    assert m([1, 2], y=[1, 1]).rest_0.tolist() == [4, 7]


def test_dynamic_sizes_are_held_to_what_was_exported(tmp_path):
    class Pairs(nn.Module):
        def forward(self, x, y):
            return x.view(y.shape[0], 2).sum(1) / y.shape[0] + y

    n = torch.export.Dim("n", max=6)
    inputs, dynamic = (normal(6), normal(3)), ({0: 2 * n}, {0: n})
    m = ts.model(saved(Pairs(), inputs, tmp_path / "m.pt2", dynamic_shapes=dynamic))
    assert_same(m(normal(10), normal(5)), Pairs()(normal(10), normal(5)))
    for x, y, message in ((14, 7, "at most 12"), (7, 3, r"as 2\*s"), (6, 1, "where s\\d+ is 3")):
        with pytest.raises(TensorshError, match=message):
            m(normal(x), normal(y))


def test_a_file_runs_without_pytorch(net, tmp_path):
    x = normal(1, 3, 8)
    path = saved(net, (x,), tmp_path / "net.pt2")
    code = (
        "import sys; sys.modules['torch'] = None; import tensorsh\n"
        f"print(tensorsh.model({path!r})({x.tolist()}).tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert_same(np.float32(json.loads(printed)), net(x))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"torch.ops.aten.linear.default", b"os.system", "cannot run: os.system"),
        (b'"parameter_name": "bias"', b'"parameter_name": "gone"', "lacks the weight `gone`"),
        (b'"nodes"', b'"knots"', "malformed"),
        (b'{"name": "p_bias"}}, "kind"', b'{"name": "nothing"}}, "kind"', "malformed"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, old, new, message):
    path = saved(nn.Linear(2, 2), (normal(2),), tmp_path / "good.pt2")
    with zipfile.ZipFile(path) as good, zipfile.ZipFile(tmp_path / "bad.pt2", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(old, new))
    with pytest.raises(TensorshError, match=message):
        ts.model(tmp_path / "bad.pt2")


def test_resnet18(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from pretrained import resnet18

    module, inputs = resnet18()
    assert ts.compare(ts.model(module, **inputs)(**inputs), module(**inputs)).rel_l2 < 1e-4
