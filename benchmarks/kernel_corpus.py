"""Sound and broken kernels in PyTorch and NumPy, for measuring `verify` as a classifier.

A family draws inputs and gives a `Case`. Its first sound kernel is the plain PyTorch version.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import tensorsh as ts

f32, f16, bf16, fp8 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn
DISTRIBUTIONS = ("normal", "uniform", "heavy", "outliers", "sparse", "few values", "real weights")


class Case(NamedTuple):
    formula: object
    inputs: tuple
    sound: dict  # Each takes the inputs.
    broken: dict


@cache
def real_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    tensors = load_file(
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    )
    return torch.cat([(x / x.std()).flatten() for k, x in tensors.items() if "dense.weight" in k])


def draw(rng, distribution, dtype, *shape, scale=1.0):
    x = rng.standard_normal(shape)
    if distribution == "uniform":
        x = rng.random(shape)
    elif distribution == "heavy":
        x = rng.standard_t(3, shape).clip(-30, 30) / 1.5
    elif distribution == "outliers":  # A few channels, as in language models.
        x *= np.where(np.arange(shape[-1]) % 61 == 7, 6, 0.7)
    elif distribution == "sparse":
        x *= rng.random(shape) < 0.3
    elif distribution == "few values":
        x = rng.choice([-0.7, 0.1, 0.1, 1.3], shape)
    elif distribution == "real weights":
        start = rng.integers(len(real_weights()) - x.size)
        x = real_weights()[start : start + x.size].reshape(shape).numpy()
    return torch.tensor(x * scale).to(f32).to(dtype)


def in_f32(kernel, narrow=None):
    """The kernel on f32 copies, with its result rounded once, or by `narrow`."""

    def run(*inputs):
        result = kernel(*(x.float() for x in inputs))
        leave = narrow or torch.Tensor.to
        if isinstance(result, tuple):
            return tuple(leave(x, inputs[0].dtype) for x in result)
        return leave(result, inputs[0].dtype)

    return run


def truncated(x, dtype):
    nearest = x.to(dtype)
    words = nearest.view({1: torch.int8, 2: torch.int16}[nearest.itemsize])
    return (words - (nearest.float().abs() > x.abs()).to(words.dtype)).view(dtype)


def as_tf32(x):
    return ((x.contiguous().view(torch.int32) + 0x1000) & -0x2000).view(f32)


def precision_bugs(kernel, dtype):
    """What can go wrong with any kernel in this dtype."""
    zeros = in_f32(kernel, lambda x, dtype: torch.zeros_like(x).to(dtype))
    if dtype is f32:
        return {"zeros": zeros, "tf32": lambda *inputs: kernel(*map(as_tf32, inputs))}
    return {"zeros": zeros, "truncation": in_f32(kernel, truncated)}


def flash(q, k, v, causal, tile=64, scale=None, bug=None, base2=False, with_lse=False):
    dtype, rows = q.dtype, torch.arange(q.shape[-2])[:, None]
    scale = (scale or q.shape[-1] ** -0.5) * (math.log2(math.e) if base2 else 1)
    exp = torch.exp2 if base2 else torch.exp
    q = (q.float() * scale).to(dtype).float() if base2 else q.float()
    top = torch.full((*q.shape[:-1], 1), -1e30)
    total, out = torch.zeros_like(top), torch.zeros(q.shape)
    for start in range(0, k.shape[-2], tile):
        keys, values = (x[..., start : start + tile, :].float() for x in (k, v))
        scores = q @ keys.mT * (1 if base2 else scale)
        columns = start + torch.arange(keys.shape[-2])
        hidden = (columns > rows + (bug == "mask")) & causal
        hidden |= (columns == k.shape[-2] - 1) & (bug == "last key")
        scores = scores.masked_fill(hidden, -math.inf)
        new = torch.maximum(top, scores.amax(-1, keepdim=True))
        weights, rescale, top = exp(scores - new), exp(top - new), new
        total = total * rescale + weights.sum(-1, keepdim=True)
        out = out * (1 if bug == "rescale" else rescale) + weights.to(dtype).float() @ values
    out = (out / total).to(dtype)
    return (out, top + total.log()) if with_lse else out


def plain_attention(q, k, v, causal):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1) & causal
    return scores.masked_fill(hidden, -math.inf).softmax(-1) @ v


def written_out(q, k, v, causal):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if causal:
        scores = ts.where(ts.tril(ts.ones(scores.shape[-2:], "bool")), scores, -math.inf)
    return ts.softmax(scores) @ v


def attention(rng, data, dtype, count=3):
    length, width = int(rng.choice([72, 130, 200])), int(rng.choice([32, 64, 80]))
    causal, whole = bool(rng.integers(2)), bool(rng.integers(2))
    inputs = tuple(data(dtype, 2, length, width) for _ in range(count))
    plain, tiled = partial(plain_attention, causal=causal), partial(flash, causal=causal)
    broken = {
        "last key masked": partial(tiled, bug="last key"),
        "no rescale": partial(tiled, bug="rescale", tile=32),
        "wrong scale": partial(tiled, scale=(width * 1.25) ** -0.5),
        "wrong mask": partial(flash, causal=True, bug="mask"),
    }
    sound = {
        "plain": plain,
        "f32 inside": in_f32(plain),
        "sdpa": partial(F.scaled_dot_product_attention, is_causal=causal),
        "flash": tiled,
        "flash, base 2": partial(tiled, tile=16, base2=True),
    }
    formula = partial(ts.attention if whole else written_out, causal=causal)
    return Case(formula, inputs, sound, broken | precision_bugs(plain, dtype))


def attention_backward(rng, data, dtype):
    forward = attention(rng, data, dtype, count=4)
    causal = forward.formula.keywords["causal"]

    def autograd(kernel):
        def run(*inputs):
            leaves = [x.clone().requires_grad_() for x in inputs[:3]]
            return torch.autograd.grad(kernel(*leaves), leaves, inputs[3])

        return run

    def recomputing(q, k, v, dy, bug=None):
        out, lse = flash(q, k, v, causal, with_lse=True)
        q, k, v, dy, out = (x.float() for x in (q, k, v, dy, out))
        scale = q.shape[-1] ** -0.5
        weights = (q @ k.mT * scale - lse).exp()
        weights = weights.tril(int(bug == "mask")) if causal else weights
        delta = (dy * out).sum(-1, keepdim=True) * (bug != "delta")
        ds = (weights * (dy @ v.mT - delta)).to(dtype).float()
        last = -1 if bug == "last query" else None
        dk = ds[..., :last, :].mT @ q[..., :last, :] * (1 if bug == "scale" else scale)
        return tuple(x.to(dtype) for x in (ds @ k * scale, dk, weights.to(dtype).float().mT @ dy))

    plain = autograd(forward.sound["plain"])
    sound = {"plain": plain, "f32 inside": in_f32(plain), "flash": recomputing}
    sound["sdpa"] = autograd(forward.sound["sdpa"])
    bugs = ["delta", "scale", "last query", *["mask"] * causal]
    broken = {f"wrong {bug}": partial(recomputing, bug=bug) for bug in bugs}
    return Case(
        lambda q, k, v, dy: ts.vjp(forward.formula, dy, q, k, v),
        forward.inputs,
        sound,
        broken | precision_bugs(plain, dtype),
    )


def product(rng, data, dtype):
    m, k, n = [(48, 64, 40), (33, 520, 65), (16, 2048, 32), (1, 4096, 200)][rng.integers(4)]
    result = f32 if dtype is fp8 else dtype

    def blocked(a, b, block, accumulator=f32):
        total = torch.zeros(m, n, dtype=accumulator)
        for x, y in zip(a.float().split(block, 1), b.float().split(block), strict=True):
            total = (total.float() + x @ y).to(accumulator)
        return total.to(result)

    def serial(a, b):
        terms = a.float().numpy()[:, :, None] * b.float().numpy()
        return torch.tensor(np.cumsum(terms, 1, np.float32)[:, -1]).to(result)

    def on(card):
        return lambda a, b: torch.from_dlpack(ts.matmul(a, b, arithmetic=card))

    sound = {
        "plain": partial(blocked, block=k) if dtype is fp8 else torch.matmul,
        "split-K": partial(blocked, block=32),
        "serial": serial,
        "f64 inside": lambda a, b: (a.double() @ b.double()).to(result),
    }
    cards = {f16: ("v100", "a100"), bf16: ("a100", "h100"), fp8: ("ada", "h100", "b200")}
    sound |= {card: on(card) for card in cards.get(dtype, ())}
    broken = {
        "dropped term": lambda a, b: blocked(a[:, :-1], b[:-1], k),
        "dropped block": lambda a, b: blocked(a[:, 16:], b[16:], k),
        "narrow accumulator": partial(blocked, block=4, accumulator=f16 if dtype is f16 else bf16),
    }
    broken |= {} if dtype is fp8 else precision_bugs(torch.matmul, dtype)
    return Case(ts.matmul, (data(dtype, m, k), data(dtype, k, n)), sound, broken)


def norm(rng, data, dtype):
    width, centred = int(rng.choice([48, 384, 2048])), bool(rng.integers(2))
    x = data(dtype, 24, width, scale=0.02)  # As embeddings are, so that eps matters.
    inputs = x, (data(f32, width) / 4 + 1).to(dtype), data(dtype, width, scale=0.1)

    def kernel(x, w, b, eps=1e-5, centre=centred, terms=width, inner=f32, outside=False):
        x = x.float() - x.float().mean(-1, keepdim=True) * centre
        squares, total = x * x, torch.zeros(len(x), 1)
        for part in squares[:, :terms].split(width if inner is f32 else 4, -1):
            total = (total + part.sum(-1, keepdim=True)).to(inner).float()
        mean = total / width
        unit = x / (mean.sqrt() + eps) if outside else x * torch.rsqrt(mean + eps)
        return unit.to(w.dtype) * w + b * centred

    def library(x, w, b):
        return F.layer_norm(x, [width], w, b) if centred else F.rms_norm(x, [width], w, 1e-5)

    broken = {
        "wrong eps": partial(kernel, eps=1e-4),
        "eps outside the root": partial(kernel, outside=True),
        "wrong variant": partial(kernel, centre=not centred),
        "dropped tail": partial(kernel, terms=width - 16),
        "narrow accumulator": partial(kernel, inner=bf16),
    }
    return Case(
        ts.layernorm if centred else lambda x, w, b: ts.rmsnorm(x, w, eps=1e-5),
        inputs,
        {"plain": library, "rounded twice": kernel, "f32 inside": in_f32(kernel)},
        broken | precision_bugs(library, dtype),
    )


def softmax(rng, data, dtype):
    width = int(rng.choice([50, 700, 3000]))
    plain = partial(torch.softmax, dim=-1)

    def online(x, rescaled=True, terms=width):
        top, total = torch.full((len(x), 1), -1e30), 0
        for part in x[:, :terms].split(16, -1):
            new = torch.maximum(top, part.amax(-1, keepdim=True))
            total = total * (top - new).exp() ** rescaled + (part - new).exp().sum(-1, keepdim=True)
            top = new
        return (x - top).exp() * (1 / total)

    def serial(x):
        weights = np.exp2((x - x.amax(-1, keepdim=True)).numpy() * np.float32(math.log2(math.e)))
        return torch.tensor(weights / np.cumsum(weights, -1)[:, -1:])

    sound = {"plain": plain, "online": in_f32(online), "serial, base 2": in_f32(serial)}
    sound["by logsumexp"] = in_f32(lambda x: (x - x.logsumexp(-1, keepdim=True)).exp())
    broken = {
        "no rescale": in_f32(partial(online, rescaled=False)),
        "dropped tail": in_f32(partial(online, terms=width - 16)),
        "wrong base": in_f32(lambda x: plain(x * math.log(2))),
    }
    inputs = (data(dtype, 20, width, scale=2),)
    return Case(ts.softmax, inputs, sound, broken | precision_bugs(plain, dtype))


def rope(rng, data, dtype):
    length, half = int(rng.choice([40, 600])), int(rng.choice([16, 32]))
    start = int(rng.choice([0, 2000]))

    def kernel(x, base=1e4, shift=0, interleaved=False, angle_dtype=f32, wide=f32):
        places = torch.arange(start + shift, start + shift + length, dtype=wide)[:, None]
        angles = places / base ** (torch.arange(half, dtype=wide) / half)
        angles = angles if angle_dtype is f32 else angles.to(angle_dtype)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.split(half, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    def formula(x):
        rates = 1e4 ** (-ts.arange(half, dtype=ts.f32) / half)
        angles = ts.outer(ts.arange(start, start + length, dtype=ts.f32), rates)
        cos, sin, a, b = x.dtype(ts.cos(angles)), x.dtype(ts.sin(angles)), *ts.split(x, 2, -1)
        return ts.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    sound = {"plain": kernel, "f32 inside": in_f32(kernel)}
    sound["f64 angles"] = partial(kernel, wide=torch.float64)
    broken = {
        "wrong base": partial(kernel, base=1e5),
        "off by one": partial(kernel, shift=1),
        "interleaved": partial(kernel, interleaved=True),
        "narrow angles": partial(kernel, angle_dtype=bf16),
    }
    inputs = (data(dtype, 2, length, 2 * half),)
    return Case(formula, inputs, sound, broken | precision_bugs(kernel, dtype))


def convolution(rng, data, dtype):
    channels, stride = int(rng.choice([3, 32])), int(rng.integers(1, 3))
    inputs = data(dtype, 1, channels, 17, 18), data(dtype, 12, channels, 3, 3, scale=0.2)
    plain = partial(F.conv2d, stride=stride, padding=1)

    def by_taps(x, w, taps=9, accumulator=f32, mode="constant"):
        x, total = F.pad(x.float(), (1,) * 4, mode), 0
        for row, column in list(np.ndindex(3, 3))[:taps]:
            for group in torch.arange(channels).split(2):
                window = x[:, group, row : row + 17 : stride, column : column + 18 : stride]
                term = torch.einsum("nchw,oc->nohw", window, w[:, group, row, column].float())
                total = (total + term).to(accumulator).float()
        return total.to(dtype)

    broken = {
        "dropped tap": partial(by_taps, taps=8),
        "wrong padding": partial(by_taps, mode="replicate"),
        "flipped": lambda x, w: plain(x, w.flip(2, 3)),
        "narrow accumulator": partial(by_taps, accumulator=f16 if dtype is f16 else bf16),
    }
    return Case(
        partial(ts.conv2d, stride=stride, padding=1),
        inputs,
        {"plain": plain, "by taps": by_taps, "f32 inside": in_f32(plain)},
        broken | precision_bugs(plain, dtype),
    )


def activation(rng, data, dtype):
    def tanh_gelu(x):
        return 0.5 * x * (1 + torch.tanh(0.7978845608028654 * x * (1 + 0.044715 * x * x)))

    def quick_gelu(x):
        return x * torch.sigmoid(1.702 * x)

    formula, plain, other, wrong = [
        (ts.gelu, F.gelu, lambda x: x * torch.special.ndtr(x), tanh_gelu),
        (partial(ts.gelu, approximate="tanh"), tanh_gelu, tanh_gelu, quick_gelu),
        (ts.silu, F.silu, lambda x: x / (1 + torch.exp2(-x * math.log2(math.e))), F.hardswish),
        (ts.mish, F.mish, lambda x: x * torch.tanh(torch.log1p(x.exp())), F.silu),
        (ts.softplus, F.softplus, lambda x: torch.logaddexp(x, x * 0), F.relu),
        (ts.sigmoid, torch.sigmoid, lambda x: 1 / (1 + (-x).exp()), F.hardsigmoid),
    ][rng.integers(6)]
    inputs = (data(dtype, int(rng.choice([30, 400])), 64, scale=2),)
    sound = {"plain": in_f32(plain), "rewritten": in_f32(other)}
    broken = {"wrong variant": in_f32(wrong)}
    return Case(formula, inputs, sound, broken | precision_bugs(plain, dtype))


FAMILIES = {
    attention: (f32, bf16, f16),
    attention_backward: (f32, bf16, f16),
    product: (f32, bf16, f16, fp8),
    norm: (f32, bf16, f16),
    softmax: (f32, bf16, f16),
    rope: (f32, bf16, f16),
    convolution: (f32, bf16, f16),
    activation: (f32, bf16, f16, fp8),
}


def cases(seed, families=FAMILIES, distributions=DISTRIBUTIONS):
    """Each family in each of its dtypes on each distribution, with sizes drawn from the seed."""
    for number, family in enumerate(FAMILIES):
        for width, dtype in enumerate(FAMILIES[family] if family in families else ()):
            for distribution in distributions:
                rng = np.random.default_rng(
                    [seed, number, width, DISTRIBUTIONS.index(distribution)]
                )
                case = family(rng, partial(draw, rng, distribution), dtype)
                yield family.__name__, dtype, distribution, case
