"""A slice of the corpus of benchmarks/verdicts.py: no false alarm, and nearly every bug found."""

from functools import partial
from itertools import product
from pathlib import Path

import pytest

import tensorsh as ts

pytestmark = pytest.mark.frameworks


def test_sound_and_broken_kernels(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from kernel_corpus import cases
    from verdicts import trials

    found = {True: [], False: []}
    for family, dtype, _, case in cases(0, distributions=["normal"]):
        for name, sound, _, verdict in trials(case):
            found[sound].append((verdict.ok, family, dtype, name))
    assert len(found[True]) > 90
    assert [run for run in found[True] if not run[0]] == []
    assert sum(run[0] for run in found[False]) <= 0.02 * len(found[False])


# PyTorch's own kernels are sound. Each is written once for `F`, which is PyTorch's or ours.
ACTIVATIONS = ("tanh", "sigmoid", "gelu", "silu", "mish", "elu", "softplus", "relu")
IMAGE = (2, 8, 12, 13)
KERNELS = {
    **{name: (lambda F, x, name=name: getattr(F, name)(x), IMAGE) for name in ACTIVATIONS},
    "softmax": (lambda F, x: F.softmax(x, -1), IMAGE),
    "log_softmax": (lambda F, x: F.log_softmax(x, -1), IMAGE),
    "group_norm": (lambda F, x, w, b: F.group_norm(x + 3, 2, w, b), IMAGE, (8,), (8,)),
    "batch_norm": (lambda F, x, w: F.batch_norm(x, None, None, w, training=True), IMAGE, (8,)),
    "batch_norm, trained": (
        lambda F, x, w: F.batch_norm(x, w.detach() + 3, w.detach().abs(), w),
        *(IMAGE, (8,)),
    ),
    "adaptive_avg_pool2d": (lambda F, x: F.adaptive_avg_pool2d(x, 5), IMAGE),
    "avg_pool2d": (lambda F, x: F.avg_pool2d(x, 3), IMAGE),
    "max_pool2d": (lambda F, x: F.max_pool2d(x, 2), IMAGE),
    "bilinear": (lambda F, x: F.interpolate(x, (17, 20), mode="bilinear"), IMAGE),
    "nearest": (lambda F, x: F.interpolate(x, (24, 26)), IMAGE),
    "linear": (lambda F, x, w, b: F.linear(x, w, b), IMAGE, (9, 13), (9,)),
    "conv2d": (lambda F, x, w, b: F.conv2d(x, w, b), IMAGE, (4, 8, 3, 3), (4,)),
    "cross_entropy": (lambda F, x, p: F.cross_entropy(x, F.softmax(p, -1)), (40, 30), (40, 30)),
}


# On the CPU, PyTorch's other f16 kernels keep sums or statistics in f16, which is no mere rounding.
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *product(KERNELS, ["float32"]),
        *product([*ACTIVATIONS[:3], "softmax", "linear"], ["float16"]),
    ],
)
def test_pytorch_s_kernels_pass_forwards_and_backwards(name, dtype):
    import torch

    kernel, *shapes = KERNELS[name]
    torch.manual_seed(0)
    inputs = [(2 * torch.randn(x)).to(getattr(torch, dtype)).requires_grad_() for x in shapes]
    y = kernel(torch.nn.functional, *inputs)
    dy = torch.randn_like(y)
    formula = partial(kernel, ts)
    assert ts.verify(y, formula, *inputs)
    assert ts.verify(torch.autograd.grad(y, inputs, dy), partial(ts.vjp, formula), dy, *inputs)
    assert not ts.verify(y * 1.05, formula, *inputs)
