"""Test a PyTorch kernel with tensorsh: `pytest examples/test_torch_kernel.py`."""

import pytest
import torch

import tensorsh as ts


def rms_norm(x, weight, eps=1e-6):
    """The kernel under test. A Triton or CUDA kernel would be called in the same way."""
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


def careless_rms_norm(x, weight, eps=1e-6):
    """The same, but it squares in the input's dtype."""
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def inputs(dtype, scale=1):
    generator = torch.Generator().manual_seed(0)
    x, weight = torch.randn(8, 256, generator=generator), torch.randn(256, generator=generator)
    return (x * scale).to(dtype), weight.to(dtype)


def reference(x, weight):
    return ts.rmsnorm(ts.f64(x), ts.f64(weight), eps=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("scale", [1, 300])
def test_every_element_is_within_one_ulp(dtype, scale):
    x, weight = inputs(dtype, scale)
    ts.assert_close(rms_norm(x, weight), reference(x, weight), ulp=1)


def test_the_same_check_catches_an_overflow():
    x, weight = inputs(torch.float16, scale=300)
    with pytest.raises(AssertionError, match="not close"):
        ts.assert_close(careless_rms_norm(x, weight), reference(x, weight), ulp=1)


def test_the_gradients_match():
    x, weight = (t.requires_grad_() for t in inputs(torch.float32))
    dy = torch.linspace(-1, 1, 256).expand_as(x)
    got = torch.autograd.grad(rms_norm(x, weight), (x, weight), dy)
    ts.assert_close(got, ts.vjp(reference, dy, x, weight), rel_l2=1e-6)


def test_an_activation_on_every_bf16_input():
    silu = ts.foreign(lambda x: (x.float() * x.float().sigmoid()).to(x.dtype), "torch")
    assert ts.sweep(silu, ts.bf16, ref=ts.silu, low=-80).max_ulp <= 1


def test_a_checkpoint_holds_the_model(tmp_path):
    model = torch.nn.Linear(4, 4)
    torch.save(model.state_dict(), tmp_path / "model.pt")
    assert ts.compare(model.state_dict(), tmp_path / "model.pt").equal
