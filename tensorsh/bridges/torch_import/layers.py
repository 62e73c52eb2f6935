"""The layers of networks. Each stays one op of ours, and so is rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorsh.bridges.torch_import.converter import imports, unchanged
from tensorsh.core.dtypes import f32, f64
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor

Sizes = Sequence[int]

_LOSS_REDUCTIONS = ("none", "mean", "sum")


def _drops(p: float = 0, dropout_p: float = 0, train: Any = True, **_: Any) -> str | None:
    return "in training" if (p or dropout_p) and train is not False else None


imports(
    "dropout feature_dropout alpha_dropout feature_alpha_dropout", aliases="always", refuses=_drops
)(unchanged)


@imports("native_dropout", refuses=_drops)
def _native_dropout(x: Tensor, p: float, train: bool = False) -> Any:
    return x, lambda: ops.ones(x.shape, "bool")


@imports("scaled_dot_product_attention", refuses=_drops)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    return ops.attention(query, key, value, attn_mask, causal=is_causal, scale=scale)


def _on_last_axes(norm: Callable[..., Any], rank: int, x: Tensor, *factors: Any, eps: float) -> Any:
    if rank == 1:
        return norm(x, *factors, eps)
    flat = [None if factor is None else ops.flatten(factor) for factor in factors]
    return ops.reshape(norm(ops.flatten(x, -rank), *flat, eps), x.shape)


def _statistics(x: Tensor, axis: Any, eps: float, keepdims: bool) -> tuple[Any, Any]:
    return (
        lambda: ops.mean(x, axis, keepdims=keepdims),
        lambda: ops.rsqrt(ops.var(x, axis, keepdims=keepdims) + eps),
    )


@imports("layer_norm native_layer_norm")
def _layer_norm(
    x: Tensor,
    normalized_shape: Sizes,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    rank = len(normalized_shape)
    y = _on_last_axes(ops.layernorm, rank, x, weight, bias, eps=eps)
    return y, *_statistics(x, tuple(range(-rank, 0)), eps, True)


@imports("rms_norm")
def _rms_norm(x: Tensor, normalized_shape: Sizes, weight: Any = None, eps: Any = None) -> Any:
    eps = (f64 if x.dtype is f64 else f32).eps if eps is None else eps
    return _on_last_axes(ops.rmsnorm, len(normalized_shape), x, weight, eps=eps)


@imports("group_norm")
def _group_norm(
    x: Tensor,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    return ops.groupnorm(x, num_groups, weight, bias, eps)


@imports("native_group_norm")
def _native_group_norm(
    x: Tensor,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
    weight: Any = None,
    bias: Any = None,
) -> Any:
    grouped = ops.reshape(x, (N, group, C // group * HxW))
    return ops.groupnorm(x, group, weight, bias, eps), *_statistics(grouped, 2, eps, False)


@imports(
    "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training"
)
def _batch_norm(
    x: Tensor,
    weight: Any = None,
    bias: Any = None,
    running_mean: Any = None,
    running_var: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    if not training:
        y = ops.batchnorm(x, running_mean, running_var, weight, bias, eps=eps)
        return y, *[lambda: ops.zeros(0, x.dtype)] * 2
    y = ops.batchnorm(x, None, None, weight, bias, True, eps=eps)
    return y, *_statistics(x, (0, *range(2, x.ndim)), eps, False)


@imports("instance_norm")
def _instance_norm(
    x: Tensor,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
    weight: Any = None,
    bias: Any = None,
    running_mean: Any = None,
    running_var: Any = None,
) -> Any:
    if use_input_stats:
        return ops.groupnorm(x, x.shape[1], weight, bias, eps)
    return ops.batchnorm(x, running_mean, running_var, weight, bias, eps=eps)


def _each(values: Any) -> Any:
    """A list of one number stands for that number along each axis, and an empty one for None."""
    return (
        values
        if not isinstance(values, list)
        else values[0]
        if len(values) == 1
        else values or None
    )


@imports("convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    bias: Any = None,
) -> Any:
    step, pad, spacing, extra = map(_each, (stride, padding, dilation, output_padding))
    if transposed:
        return ops.conv_transpose(x, weight, bias, step, pad, extra, groups, spacing)
    return ops.conv(x, weight, bias, step, pad, spacing, groups)


def _windowed(theirs: str, ours: str, **fixed: Any) -> None:
    """Our op takes PyTorch's parameters, by the same names."""

    def convert(x: Tensor, **arguments: Any) -> Any:
        return getattr(ops, ours)(x, **{k: _each(v) for k, v in arguments.items()}, **fixed)

    imports(theirs)(convert)


def _with_indices(name: str) -> Callable[..., Any]:
    def convert(x: Tensor, **arguments: Any) -> Any:
        pool, given = getattr(ops, name), {k: _each(v) for k, v in arguments.items()}
        return lambda: pool(x, **given), lambda: pool(x, **given, return_indices=True)[1]

    return convert


for _rank in "123":
    for _name in ("conv", "conv_transpose", "max_pool", "avg_pool", "adaptive_avg_pool"):
        _windowed(f"{_name}{_rank}d", f"{_name}{_rank}d")
    _windowed(f"_adaptive_avg_pool{_rank}d", f"adaptive_avg_pool{_rank}d")
    imports(f"max_pool{_rank}d_with_indices")(_with_indices(f"max_pool{_rank}d"))
    imports(f"adaptive_max_pool{_rank}d")(_with_indices(f"adaptive_max_pool{_rank}d"))


def _resampling(names: str, mode: str, antialias: bool = False) -> None:
    def convert(
        x: Tensor, output_size: Any = None, align_corners: Any = None, scale_factors: Any = None
    ) -> Any:
        return ops.interpolate(x, output_size, scale_factors, mode, align_corners, None, antialias)

    imports(" ".join(f"{name}.vec" for name in names.split()))(convert)


_resampling("upsample_nearest1d upsample_nearest2d upsample_nearest3d", "nearest")
_resampling(" ".join(f"_upsample_nearest_exact{rank}d" for rank in "123"), "nearest-exact")
_resampling("upsample_linear1d", "linear")
_resampling("upsample_bilinear2d", "bilinear")
_resampling("upsample_trilinear3d", "trilinear")
_resampling("upsample_bicubic2d", "bicubic")
_resampling("_upsample_bilinear2d_aa", "bilinear", antialias=True)
_resampling("_upsample_bicubic2d_aa", "bicubic", antialias=True)


@imports("pixel_shuffle")
def _pixel_shuffle(x: Tensor, upscale_factor: int) -> Any:
    (*batch, channels, height, width), k = x.shape, upscale_factor
    blocks = ops.reshape(x, (math.prod(batch), channels // k**2, k, k, height, width))
    shape = (*batch, channels // k**2, height * k, width * k)
    return ops.reshape(ops.transpose(blocks, (0, 1, 4, 2, 5, 3)), shape)


@imports("cross_entropy_loss")
def _cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Any = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Any:
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    return ops.cross_entropy(x, target, weight, reduction=_LOSS_REDUCTIONS[reduction], **options)
