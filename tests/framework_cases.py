"""Expressions that between them use every op, and most options, on inputs with no edge cases."""

import numpy as np

# Each input's dtype and sizes. `n` and `m` are dynamic in an exported model.
PARAMETERS = {
    "x": ("float32", ("n", "m")),
    "y": ("float32", ("n", "m")),
    "p": ("float32", ("n", "m")),
    "w": ("float32", ("m",)),
    "t": ("float32", (2, "n", 4)),
    "i": ("int32", ("n", "m")),
    "j": ("int32", ("n", "m")),
    "k": ("int64", ("n",)),
}


def inputs(n, m):
    """`p` is between 0 and 1, `j` is positive, and `k` holds indices."""
    rng = np.random.default_rng(n)
    draws = {
        "p": lambda shape: rng.uniform(0.1, 0.9, shape),
        "i": lambda shape: rng.integers(1, 50, shape),
        "j": lambda shape: rng.integers(1, 6, shape),
        "k": lambda shape: rng.integers(0, 3, shape),
    }
    return {
        name: draws.get(name, rng.standard_normal)(
            [{"n": n, "m": m}.get(size, size) for size in sizes]
        ).astype(dtype)
        for name, (dtype, sizes) in PARAMETERS.items()
    }


def _each(template, names):
    return [template.replace("$", name) for name in names.split()]


CASES = [
    *_each("x $ y", "+ - * / // % == != < <= > >="),
    *_each("i $ j", "+ - * // % & | ^ << >> == <"),
    *_each("$(x)", "exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh abs sign square"),
    *_each("$(x)", "reciprocal erf erfc floor ceil trunc round isnan isinf isfinite signbit"),
    *_each("$(x)", "relu leaky_relu elu sigmoid silu softplus mish gelu nan_to_num"),
    *_each("$(p)", "sqrt rsqrt log log2 log10 log1p asin acos atanh"),
    *_each("$(x, y)", "fmod maximum minimum fmax fmin atan2 hypot logaddexp copysign nextafter"),
    *_each("$(x, y)", "div isclose allclose"),
    *_each("$(x > 0, y > 0)", "logical_and logical_or logical_xor"),
    *_each("$(x)", "sum prod mean nansum nanmean var std norm max min nanmax nanmin logsumexp"),
    *_each("$(x, axis=0, keepdims=True)", "sum prod mean var norm max logsumexp argmax"),
    *_each("$(x, axis=-1)", "argmax argmin cumsum softmax log_softmax sort argsort median flip"),
    *_each("$(x)", "argmin cumsum flip flatten transpose tril rmsnorm layernorm zeros_like"),
    *_each("$(x > 0, axis=1)", "any all count_nonzero"),
    *_each("$([x, y], axis=-1)", "concatenate stack"),
    *"""
    -x; +x; ~i; ~(x > 0); logical_not(x > 0); acosh(1 + p); p ** y; (-2.0) ** f32(j); x ** 2
    2 - x; maximum(x, 0); x * [[2]]; div(i, j, rounding="floor"); div(-i, j, rounding="trunc")
    div(x, y, rounding="trunc"); fmod(-i, j); (x > 0) & (y > 0); round(x, 1); ones_like(i)
    clip(x, -0.5, 0.5); clip(x, max=0); clip(x, y, 1); where(x > 0, x, 0); where(x > y, i, j)
    f16(x); i32(x * 9); f32(i); bf16(x); f64(x); bool(i - 1); array(x, f64); bitcast(x, i32)
    cast(x * 100, i8, saturate=True); full_like(x, 2); full((2,), max(x)); leaky_relu(x, 0.2)
    elu(x, 0.5); gelu(x, "tanh"); sum(t, axis=(0, 2)); sum(i, axis=0); sum(x, dtype=f64)
    var(x, axis=1, ddof=1); norm(x, 1, axis=1); norm(x, inf, axis=0); norm(x, 3, axis=1)
    softmax(t, axis=(1, 2)); rmsnorm(x, w); layernorm(x, w, w, 0.1); layernorm(x, y)
    x @ y.T; x @ w; dot(w, w); dot(x.T[:, :2][:1], t.mT[:, :2]); outer(w, w); i @ j.mT
    einsum("ij,kj->ik", x, y); sort(x, descending=True); sort(x, axis=0); topk(x, 2)
    topk(x, 2, axis=0, largest=False); quantile(x, 0.3, axis=1); x.reshape(-1, 1)
    flatten(t, 1); t.transpose(2, 0, 1); squeeze(x[None], 0); expand_dims(x, (0, -1))
    broadcast_to(w, x.shape); split(t, 2, axis=2); split(x, [1, 2]); repeat(x, 2, axis=1)
    repeat(x, 2); repeat(t, [1, 2], axis=0); tile(x, (2, 1, 2)); roll(x, 2, axis=1); roll(x, -1)
    pad(x, (1, 2)); pad(x, 1, constant_values=7); pad(x, ((0, 1), (2, 0)), "reflect"); triu(t, 1)
    x[1]; x[:, -1]; x[1:, ::2]; x[::-1]; t[..., None, 1:3]; x[k]; x[:, k]; x[k, k]; t[0, :, k]
    index_add(x, 0, k, y); scatter(x, 1, argsort(y), y); cumprod(t, 0); nancumsum(x, 0); trace(x)
    diagonal(t, 1, 1, 2); diag(w); matmul(x, y.T, add=1); i4(x * 9); f32(i % -j); cummax(t, 0)
    t[:, k, k]; take(x, k); take(x, k, axis=1); take_along_axis(x, argsort(y), axis=1)
    """.replace("\n", ";").split(";"),
]
CASES = [case.strip() for case in CASES if case.strip()]
