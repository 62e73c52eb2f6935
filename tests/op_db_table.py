"""Each op of PyTorch's `op_db` that we share: ours, with PyTorch's signature."""

import tensorsh as ts


class Differs(Exception):
    """A sample on which we differ on purpose. Its argument is the rule."""


def differs_if(condition, rule):
    if condition:
        raise Differs(rule)


def ours(name, **fixed):
    return lambda *args, **kwargs: getattr(ts, name)(*args, **kwargs, **fixed)


def along(name, *, order=("dim", "keepdim"), **fixed):
    """A function of `x` and `dim`, where PyTorch reads an empty `dim` as every axis."""

    def call(x, *args, **kwargs):
        kwargs |= dict(zip(order, args, strict=False))
        axis = kwargs.pop("dim", None)
        differs_if(not x.ndim and axis not in (None, (), []), "a scalar has no axis")
        axis = {} if axis in (None, (), []) else {"axis": axis}
        return getattr(ts, name)(x, **axis, **kwargs, **fixed)

    return call


def spread(name):
    def call(x, dim=None, unbiased=True, keepdim=False, correction=None):
        dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
        ddof = int(unbiased) if correction is None else correction
        return along(name)(x, dim=dim, keepdim=keepdim, ddof=ddof)

    return call


def scatter(x, dim, index, src, reduce=None, include_self=True):
    differs_if(not x.ndim, "a scalar has no axis")
    differs_if(not include_self, "`scatter` always combines with what is there")
    return ts.scatter(x, dim, index, src, {"sum": "add", "prod": "multiply"}.get(reduce, reduce))


def index_add(x, dim, index, source, alpha=1):
    differs_if(not x.ndim, "a scalar has no axis")
    return ts.index_add(x, dim, index, source * alpha)


def gather(x, dim, index):
    differs_if(not x.ndim or x.ndim != index.ndim, "a scalar has no axis")
    window = [slice(None) if k == dim % x.ndim else slice(n) for k, n in enumerate(index.shape)]
    return ts.take_along_axis(x[tuple(window)], index, dim)


def last_axis_norm(name, usual_eps):
    def call(x, shape, *parameters, eps=None):
        differs_if(len(shape) != 1, "a norm is over the last axis")
        return getattr(ts, name)(x, *parameters, eps=usual_eps if eps is None else eps)

    return call


def pad(mode):
    def call(x, widths, _mode=None, value=0):
        differs_if(min(widths, default=0) < 0, "`pad` does not crop")
        pairs = [*zip(widths[::2], widths[1::2], strict=True), *[(0, 0)] * x.ndim][: x.ndim]
        return ts.pad(x, pairs[::-1], mode, value) if pairs else x

    return call


def searchsorted(a, v, right=False, side=None, sorter=None, out_int32=False):
    a = a if sorter is None else ts.take_along_axis(a, sorter)
    return ts.searchsorted(a, v, "right" if right or side == "right" else "left")


def sort(x, dim=-1, descending=False, stable=False):
    differs_if(not x.ndim, "a scalar has no axis")
    order = ts.argsort(x, dim, descending)
    return ts.sort(x, dim, descending), order


def topk(x, k, dim=-1, largest=True, sorted=True):
    differs_if(not x.ndim, "a scalar has no axis")
    return ts.topk(x, k, dim, largest)


def quantile(x, q, dim=None, keepdim=False, interpolation="linear"):
    differs_if(not x.ndim and dim is not None, "a scalar has no axis")
    return ts.quantile(x, q, dim, interpolation, keepdim)


def einsum(operands, equation):
    left, arrow, right = equation.partition("->")
    differs_if(arrow and "..." in left and "..." not in right, "`...` is never summed over")
    return ts.einsum(equation, *operands)


def softplus(x, beta=1, threshold=20):
    return ts.where(x * beta > threshold, x, ts.softplus(x * beta) / beta)


def squeeze(x, dim=None):
    axes = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    return ts.squeeze(x, tuple(k for k in axes if x.ndim and x.shape[k] == 1))


def index_put(x, indices, values, accumulate=False):
    differs_if(accumulate, "assignment does not accumulate: `index_add` and `scatter` do")
    return x.at[tuple(indices)].set(values)


def adaptive_pool(name):
    def call(x, size, *args, **kwargs):
        sizes = size if isinstance(size, tuple | list) else [size]
        differs_if(0 in sizes, "an adaptive pool has at least one window")
        return getattr(ts, name)(x, size, *args, **kwargs)

    return call


def channel_norm(name):
    def call(x, *args, **kwargs):
        differs_if(x.ndim < 2, "even an empty input needs a batch and channels")
        differs_if(kwargs.get("eps", 0) < 0, "`eps` cannot be negative")
        return getattr(ts, name)(x, *args, **kwargs)

    return call


def attention(q, k, v, attn_mask=None, dropout_p=0, is_causal=False, enable_gqa=False, scale=None):
    differs_if(dropout_p, "`attention` has no dropout")
    return ts.attention(q, k, v, attn_mask, causal=is_causal, scale=scale)


def solve(a, b):
    batch_of_vectors = b.ndim > 1 and b.shape == a.shape[:-1]
    differs_if(batch_of_vectors, "as in NumPy, `b` is a vector only if it has one axis")
    return ts.solve(a, b)


SAME = """
abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc exp exp2 expm1 floor fmax
fmin fmod hypot log log10 log1p log2 logaddexp maximum minimum mul neg positive pow reciprocal
remainder rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc round eq ne lt le gt ge isfinite
isinf isnan signbit isclose allclose logical_and logical_or logical_xor logical_not bitwise_and
bitwise_or bitwise_xor bitwise_not floor_divide true_divide nan_to_num clamp matmul dot outer trace
broadcast_to reshape ravel permute tile unsqueeze nextafter take diag bincount
"""

WINDOWED = ("conv", "conv_transpose", "max_pool", "avg_pool")
RESAMPLING = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area")
LAYERS = ("linear", "cross_entropy", "kl_div", "one_hot")

OPS = {
    **{name: ours(name) for name in SAME.split()},
    **{
        f"nn.functional.{name}": ours(name) for name in "relu silu mish gelu elu leaky_relu".split()
    },
    **{name: along(name) for name in "sum nansum mean nanmean prod amax amin all any".split()},
    **{name: along(name) for name in "argmax argmin count_nonzero logsumexp".split()},
    **{name: along(name) for name in "cumsum cumprod cummax cummin softmax log_softmax".split()},
    **{f"round.decimals_{n}": ours("round") for n in ("0", "3", "neg_3")},
    **{f"div.{n}": ours("div") for n in ("no_rounding_mode", "trunc_rounding", "floor_rounding")},
    **{name + variant: spread(name) for name in ("var", "std") for variant in ("", ".unbiased")},
    **{f"scatter_reduce.{name}": scatter for name in ("sum", "prod")},
    "scatter_reduce.amax": lambda *args, **kwargs: scatter(*args[:4], "max", **kwargs),
    "scatter_reduce.amin": lambda *args, **kwargs: scatter(*args[:4], "min", **kwargs),
    "scatter_add": lambda *args: scatter(*args, "add"),
    "scatter": scatter,
    "index_add": index_add,
    "index_put": index_put,
    "__getitem__": lambda x, key: x[key],
    "gather": gather,
    "take_along_dim": lambda x, index, dim=None: ts.take_along_axis(
        x, ts.flatten(index) if dim is None else index, dim
    ),
    "ones_like": lambda x, **options: ts.ones_like(x),
    "zeros_like": lambda x, **options: ts.zeros_like(x),
    "nn.functional.embedding": lambda w, at, **options: differs_if(options, "no options") or w[at],
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "bitwise_left_shift": ours("left_shift"),
    "bitwise_right_shift": ours("right_shift"),
    "mm": ours("matmul"),
    "mv": ours("matmul"),
    "bmm": ours("matmul"),
    "einsum": einsum,
    "where": lambda a, condition, b: ts.where(condition, a, b),
    "max.reduction_no_dim": ours("max"),
    "min.reduction_no_dim": ours("min"),
    "linalg.vector_norm": lambda x, ord=2, dim=None, keepdim=False: (
        differs_if(not x.ndim or not isinstance(dim, int), "over two axes `norm` is a matrix's")
        or ts.norm(x, ord, dim, keepdim)
    ),
    "nn.functional.layer_norm": last_axis_norm("layernorm", 1e-5),
    "nn.functional.rms_norm": last_axis_norm("rmsnorm", 2**-52),
    **{f"nn.functional.{name}{n}d": ours(f"{name}{n}d") for name in WINDOWED for n in (1, 2, 3)},
    **{
        f"nn.functional.adaptive_{name}_pool{n}d": adaptive_pool(f"adaptive_{name}_pool{n}d")
        for name in ("avg", "max")
        for n in (1, 2, 3)
    },
    **{f"nn.functional.interpolate.{mode}": ours("interpolate") for mode in RESAMPLING},
    **{f"nn.functional.{name}": ours(name) for name in LAYERS},
    "nn.functional.batch_norm": channel_norm("batchnorm"),
    "nn.functional.group_norm": channel_norm("groupnorm"),
    "nn.functional.scaled_dot_product_attention": attention,
    "nn.functional.softplus": softplus,
    "nn.functional.pad.constant": pad("constant"),
    "nn.functional.pad.reflect": pad("reflect"),
    "nn.functional.pad.replicate": pad("edge"),
    "nn.functional.pad.circular": pad("wrap"),
    "cat": lambda tensors, dim=0: ts.concatenate([x for x in tensors if x.size] or tensors, dim),
    "stack": ours("stack"),
    "tensor_split": lambda x, cuts, dim=0: (
        differs_if(not isinstance(cuts, tuple | list), "`split` makes equal parts")
        or ts.split(x, cuts, dim)
    ),
    "flatten": lambda x, start_dim=0, end_dim=-1: ts.flatten(x, start_dim, end_dim),
    "transpose": lambda x, *axes: ts.swapaxes(x, *axes) if x.ndim else x,
    "squeeze": squeeze,
    "flip": lambda x, dims: ts.flip(x, dims),
    "roll": lambda x, shifts, dims=None: ts.roll(x, shifts, dims or None if dims != 0 else 0),
    "repeat_interleave": lambda x, repeats, dim=None, output_size=None: ts.repeat(x, repeats, dim),
    "tril": lambda x, diagonal=0: ts.tril(x, diagonal),
    "triu": lambda x, diagonal=0: ts.triu(x, diagonal),
    "diagonal": lambda x, offset=0, dim1=0, dim2=1: ts.diagonal(x, offset, dim1, dim2),
    "searchsorted": searchsorted,
    "sort": sort,
    "topk": topk,
    "quantile": quantile,
    **{name: ours(name) for name in "complex polar real imag conj angle stft".split()},
    **{f"fft.{name}": ours(name) for name in "fft ifft rfft irfft".split()},
    **{f"linalg.{name}": ours(name) for name in "inv det cholesky qr svd eigh".split()},
    "linalg.solve": solve,
    "linalg.svdvals": ours("svd", compute_uv=False),
}

# These are judged on complex samples too.
ON_COMPLEX = """
add sub mul neg true_divide pow square reciprocal sqrt exp log abs angle real conj eq ne isnan isinf
isfinite isclose where sum mean cumsum trace linalg.vector_norm matmul dot outer einsum cat stack
flip roll tile tril diag diagonal take gather __getitem__ index_put index_add scatter_add stft
nn.functional.pad.reflect fft.fft fft.ifft fft.irfft linalg.solve linalg.inv linalg.det
linalg.cholesky linalg.qr linalg.svd linalg.svdvals linalg.eigh
""".split()


def without_phases(name, results, shape):
    """Singular vectors and eigenvectors are free in their signs, and the extra ones altogether."""
    if name == "linalg.svd":
        (u, s, vh), k = results, min(shape[-2:])
        return abs(u[..., :k]), s, abs(vh[..., :k, :]), u[..., :k] @ vh[..., :k, :]
    return (results[0], abs(results[1])) if name == "linalg.eigh" else results
