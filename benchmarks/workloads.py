"""What the CPU and GPU benchmarks time."""

from typing import NamedTuple

_ROW_MAX = "max(x, axis=-1, keepdims=True)"

# Fused expressions over standard normal `x` and `y`.
WORKLOADS = {
    "arith": "2*x + 3*y - x*y",
    "atan": "atan(x) / maximum(y, 0.5)",
    "mish": "x * tanh(log1p(exp(x)))",
    "swiglu": "x / (1 + exp(-x)) * y",
    "sqerr": "sum((x - y) * (x - y))",
    "rmsnorm": "x / sqrt(mean(x*x, axis=-1, keepdims=True) + 1e-6)",
    "softmax": f"exp(x - {_ROW_MAX}) / sum(exp(x - {_ROW_MAX}), axis=-1, keepdims=True)",
}

# Expressions of other kinds, to show that no pattern is special.
OTHERS = {
    "column sums": "sum(x*y, axis=0)",
    "column softmax": "exp(x) / sum(exp(x), axis=0, keepdims=True)",
    "broadcasts": "x*y[0] + y[:, :1]",
    "transposed": "x.T*2 + y",
    "stencil": "x[1:-1, 2:] + x[1:-1, :-2] - 2*x[1:-1, 1:-1]",
    "short rows": "sqrt(sum((x*x).reshape(-1, 4), axis=-1))",
    "rotation": "x*cos(y) + y*sin(y)",
    "tanh gelu": "0.5*x*(1 + tanh(0.79788456*(x + 0.044715*x**3)))",
    "masked max": "max(where(y > 0, abs(x), 0), axis=-1)",
}


class Op(NamedTuple):
    """An op as each library spells it, and the tensorsh source of each of its inputs."""

    inputs: dict[str, str]
    source: str
    torch: str
    jax: str | None

    def assign_inputs(self, session, dtype):
        for name, source in self.inputs.items():
            session.eval(f"{name} = {source}")
            if session[name].dtype.is_float:
                session.eval(f"{name} = {dtype}({name})")

    def in_torch(self, torch):
        return self._function(self.torch, torch=torch, F=torch.nn.functional)

    def in_jax(self, jax):
        return self._function(self.jax, jnp=jax.numpy, lax=jax.lax, nn=jax.nn)

    def _function(self, source, **modules):
        return eval(f"lambda {', '.join(self.inputs)}: {source}", modules)


_SQUARE = {"x": "randn(4096, 4096)"}
NAMED = {
    "softmax()": Op(_SQUARE, "softmax(x)", "F.softmax(x, -1)", "nn.softmax(x)"),
    "gelu()": Op(_SQUARE, "gelu(x)", "F.gelu(x)", "nn.gelu(x, approximate=False)"),
    "rmsnorm()": Op(_SQUARE, "rmsnorm(x)", "F.rms_norm(x, x.shape[-1:], eps=1e-6)", None),
    "layernorm()": Op(
        _SQUARE, "layernorm(x)", "F.layer_norm(x, x.shape[-1:])", "nn.standardize(x)"
    ),
    "silu()": Op(_SQUARE, "silu(x)", "F.silu(x)", "nn.silu(x)"),
}

OPS = {
    "topk": Op({"x": "randn(32, 131072)"}, "topk(x, 50)", "torch.topk(x, 50)", "lax.top_k(x, 50)"),
    "cumsum": Op(
        {"x": "randn(2048, 2048)"}, "cumsum(x, axis=1)", "torch.cumsum(x, 1)", "jnp.cumsum(x, 1)"
    ),
    "power": Op(
        {"x": "rand(2048, 2048) + 0.5", "y": "randn(2048, 2048)"}, "x ** y", "x ** y", "x ** y"
    ),
    "embedding": Op(
        {"table": "randn(32768, 1024)", "ids": "i64(rand(8192) * 32768)"},
        "table[ids]",
        "F.embedding(ids, table)",
        "table[ids]",
    ),
}

# These accumulate, so each is timed in the `exact` and the `native` arithmetic.
_HEADS = dict.fromkeys("qkv", "randn(8, 1024, 64)")
_IN_JAX = "nn.softmax(q @ k.mT * 0.125) @ v"
PRODUCTS = {
    "decoding": Op({"x": "randn(1, 4096)", "w": "randn(8192, 4096)"}, *["x @ w.T"] * 3),
    "product": Op(dict.fromkeys("ab", "randn(1024, 1024)"), *["a @ b"] * 3),
    "attention": Op(
        _HEADS, "softmax(q @ k.mT * 0.125) @ v", "F.softmax(q @ k.mT * 0.125, -1) @ v", _IN_JAX
    ),
    "attention()": Op(
        _HEADS,
        "attention(q, k, v)",
        "F.scaled_dot_product_attention(q[None], k[None], v[None])[0]",
        _IN_JAX,
    ),
    "convolution": Op(
        {"x": "randn(8, 64, 56, 56)", "w": "randn(64, 64, 3, 3)"},
        "conv2d(x, w, padding=1)",
        "F.conv2d(x, w, padding=1)",
        "lax.conv(x, w, (1, 1), 'SAME')",
    ),
}


def peer_functions(ops, sources=WORKLOADS):
    """Each source as a Python function of `x` and `y`, calling the functions in the dict `ops`.

    The peers run the very text that tensorsh does, so none gets a form of its own.
    """
    return {name: eval(f"lambda x, y: {source}", dict(ops)) for name, source in sources.items()}


def array_ops(xp):
    """The functions that the sources use, from a module with NumPy's names."""
    names = "abs exp log log1p max maximum mean sin cos sqrt sum tanh where"
    return {"atan": xp.arctan, **{name: getattr(xp, name) for name in names.split()}}


def torch_ops(torch):
    def reduction(function):
        return lambda x, axis=None, keepdims=False: (
            function(x) if axis is None else function(x, dim=axis, keepdim=keepdims)
        )

    return {
        **array_ops(torch),
        "maximum": torch.clamp_min,
        "max": reduction(torch.amax),
        "mean": reduction(torch.mean),
        "sum": reduction(torch.sum),
    }


def first(result):
    """The values of a `topk`, whose indices may differ where values tie, or else the result."""
    return result[0] if isinstance(result, tuple | list) else result
