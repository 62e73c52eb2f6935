"""Convolutions, pools, norms and losses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from tensorsh.bridges.onnx_import.converter import (
    Converter,
    NodeInfo,
    Sizes,
    along,
    as_dtype,
    axis_in,
    dtype_for,
    imports,
    sliced,
)
from tensorsh.bridges.onnx_import.shapes import flatten
from tensorsh.core import dim
from tensorsh.core.dtypes import f64, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor

Pairs = list[tuple[Any, Any]]


def windows(
    sizes: Sizes,
    kernel_shape: Sizes,
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
    auto_pad: str = "NOTSET",
) -> dict[str, Any]:
    """Our `stride`, `padding` and `dilation` for ONNX's attributes."""
    rank = len(sizes)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    padding = list(zip(pads[:rank], pads[rank:], strict=True)) or [(0, 0)] * rank
    if auto_pad.startswith("SAME"):
        axes = zip(sizes, kernel_shape, strides, dilations, strict=True)
        totals = [dim.maximum((n - 1) // s * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
        padding = _halves(totals, auto_pad)
    return {"stride": strides, "padding": padding, "dilation": dilations}


def _halves(totals: Sizes, auto_pad: str) -> Pairs:
    pairs = [(total // 2, total - total // 2) for total in totals]
    return pairs if auto_pad == "SAME_UPPER" else [(after, before) for before, after in pairs]


@imports("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sizes = (),
    **placing: Any,
) -> Any:
    return ops.conv(
        x, weight, bias, groups=group, **windows(x.shape[2:], weight.shape[2:], **placing)
    )


@imports("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    auto_pad: str = "NOTSET",
    **placing: Any,
) -> Any:
    sizes, kernel = x.shape[2:], weight.shape[2:]
    strides, padding, dilations = windows(sizes, kernel, **placing).values()
    extra = list(output_padding or [0] * len(sizes))
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(sizes) :] or [n * s for n, s in zip(sizes, strides, strict=True)]
        axes = zip(sizes, kernel, strides, dilations, extra, wanted, strict=True)
        totals = [(n - 1) * s + (k - 1) * d + 1 + e - m for n, k, s, d, e, m in axes]
        padding = _halves([dim.maximum(total, 0) for total in totals], auto_pad)
        extra = [e + dim.maximum(-total, 0) for e, total in zip(extra, totals, strict=True)]
    return ops.conv_transpose(x, weight, bias, strides, padding, extra, group, dilations)


@imports("MaxPool")
def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    ceil_mode: int = 0,
    storage_order: int = 0,
    call: NodeInfo,
    **placing: Any,
) -> Any:
    sizes = x.shape[2:]
    options = windows(sizes, kernel_shape, **placing) | {"ceil_mode": ceil_mode}
    if not call.wants(1):
        return ops.max_pool(x, kernel_shape, **options)
    y, places = ops.max_pool(x, kernel_shape, **options, return_indices=True)
    area = math.prod(sizes)
    if storage_order:
        places = ops.take(ops.reshape(ops.arange(area), sizes[::-1]).T, places)
    planes = ops.reshape(ops.arange(math.prod(x.shape[:2])), (*x.shape[:2], *[1] * len(sizes)))
    return y, places + planes * area


@imports("AveragePool")
def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **placing: Any,
) -> Any:
    options = windows(x.shape[2:], kernel_shape, **placing) | {"ceil_mode": ceil_mode}
    return ops.avg_pool(x, kernel_shape, count_include_pad=count_include_pad, **options)


@imports("LpPool")
def _lp_pool(
    x: Tensor, *, kernel_shape: Sizes, p: int = 2, ceil_mode: int = 0, **placing: Any
) -> Any:
    options = windows(x.shape[2:], kernel_shape, **placing) | {"ceil_mode": ceil_mode}
    sums = ops.avg_pool(abs(ops.cast(x, f64)) ** p, kernel_shape, divisor_override=1, **options)
    return ops.cast(sums ** (1 / p), x.dtype)


@imports("GlobalAveragePool")
def _global_average(x: Tensor) -> Any:
    return ops.mean(x, range(2, x.ndim), keepdims=True)


@imports("GlobalMaxPool")
def _global_max(x: Tensor) -> Any:
    return ops.max(x, range(2, x.ndim), keepdims=True)


@imports("GlobalLpPool")
def _global_lp(x: Tensor, *, p: int = 2) -> Any:
    norms = ops.norm(ops.reshape(x, (*x.shape[:2], math.prod(x.shape[2:]))), p, 2)
    return ops.reshape(norms, (*x.shape[:2], *[1] * (x.ndim - 2)))


@imports("MaxUnpool")
def _unpool(
    x: Tensor, places: Tensor, shape: Sizes | None = None, *, kernel_shape: Sizes, **placing: Any
) -> Any:
    strides, padding, _ = windows(x.shape[2:], kernel_shape, **placing).values()
    axes = zip(x.shape[2:], kernel_shape, strides, padding, strict=True)
    shape = shape or (*x.shape[:2], *((n - 1) * s + k - sum(pair) for n, k, s, pair in axes))
    empty = ops.zeros(math.prod(shape), x.dtype)
    return ops.reshape(ops.scatter(empty, 0, ops.flatten(places), ops.flatten(x)), shape)


@imports("Col2Im")
def _fold(x: Tensor, image: Sizes, block: Sizes, **placing: Any) -> Any:
    """Each element of each block is added to its place in the padded image."""
    strides, padding, dilations = windows(image, block, **placing).values()
    padded = [n + sum(pair) for n, pair in zip(image, padding, strict=True)]
    rank, places = len(image), 0
    for axis, (n, k, s, d) in enumerate(zip(padded, block, strides, dilations, strict=True)):
        starts = along(ops.arange(0, n - (k - 1) * d, s), rank + axis, 2 * rank)
        places = places * n + starts + along(ops.arange(k) * d, axis, 2 * rank)
    planes = x.shape[0], x.shape[1] // math.prod(block)
    empty = ops.zeros((*planes, math.prod(padded)), x.dtype)
    y = ops.index_add(empty, 2, ops.flatten(places), ops.reshape(x, (*planes, -1)))
    inside = (slice(before, before + n) for (before, _), n in zip(padding, image, strict=True))
    return ops.reshape(y, (*planes, *padded))[..., *inside]


def _by_rows(op: str, function: Callable[[Tensor, int], Tensor]) -> Converter:
    """Before opset 13, all the axes from `axis` on made one row."""

    def convert(x: Tensor, *, axis: int | None = None, call: NodeInfo) -> Any:
        axis = (-1 if call.opset >= 13 else 1) if axis is None else axis
        if call.opset >= 13 or axis_in(axis, x.ndim) == x.ndim - 1:
            return function(x, axis)
        return ops.reshape(function(flatten.function(x, axis=axis), 1), x.shape)

    return imports(op)(convert)


def _first_largest(x: Tensor, axis: int) -> Tensor:
    places = along(ops.arange(x.shape[axis]), axis, x.ndim)
    return as_dtype(places == ops.argmax(x, axis, keepdims=True), x.dtype)


_softmax = _by_rows("Softmax", lambda x, axis: ops.softmax(x, axis))
_log_softmax = _by_rows("LogSoftmax", lambda x, axis: ops.log_softmax(x, axis))
_hardmax = _by_rows("Hardmax", _first_largest)


def _normalized(name: str, x: Tensor, parts: Sequence[Any], axis: int, eps: float) -> Any:
    """Our norms go along the last axis."""
    normalize = getattr(ops, name)
    if axis_in(axis, x.ndim) == x.ndim - 1:
        return normalize(x, *parts, eps=eps)

    def rows(part: Tensor) -> Any:
        shape = (*part.shape[: axis_in(axis, x.ndim) - x.ndim], *x.shape[axis:])
        return ops.flatten(ops.broadcast_to(part, shape), -len(x.shape[axis:]))

    return ops.reshape(
        normalize(*(rows(y) for y in (x, *parts) if y is not None), eps=eps), x.shape
    )


@imports("LayerNormalization")
def _layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    call: NodeInfo,
) -> Any:
    y = _normalized("layernorm", x, (scale, bias), axis, epsilon)
    if not any(call.outputs[1:]):
        return y
    over = {"axis": range(axis_in(axis, x.ndim), x.ndim), "keepdims": True}
    wide = as_dtype(x, dtype_for(stash_type))
    return y, ops.mean(wide, **over), ops.rsqrt(ops.var(wide, **over) + epsilon)


@imports("RMSNormalization SimplifiedLayerNormalization")
def _rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    y = _normalized("rmsnorm", x, (scale,), axis, epsilon)
    return y if x.dtype is scale.dtype else as_dtype(y, scale.dtype)


@imports("BatchNormalization")
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: Literal[1] = 1,
) -> Any:
    y = ops.batchnorm(x, mean, variance, scale, bias, training_mode, eps=epsilon)
    if not training_mode:
        return y
    axes = (0, *range(2, x.ndim))
    pairs = (mean, ops.mean(x, axes)), (variance, ops.var(x, axes))
    return y, *(as_dtype(old * momentum + new * (1 - momentum), old.dtype) for old, new in pairs)


@imports("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Any:
    return ops.groupnorm(x, scale.size, scale, bias, epsilon)


@imports("GroupNormalization")
def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    call: NodeInfo,
) -> Any:
    if call.opset < 21:  # The scale and the bias were given per group.
        scale, bias = (ops.repeat(part, x.shape[1] // num_groups) for part in (scale, bias))
    return ops.groupnorm(x, num_groups, scale, bias, epsilon)


@imports("LpNormalization")
def _lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Any:
    norms = ops.norm(x, p, axis, keepdims=True)
    return x / ops.where(norms == 0, 1, norms)


@imports("LRN")
def _local_response(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = ops.pad(ops.square(ops.cast(x, f64)), widths)
    sums = ops.sum(ops.stack([sliced(squares, 1, k, k + x.shape[1]) for k in range(size)]), 0)
    return ops.cast(x / (bias + alpha / size * sums) ** beta, x.dtype)


@imports("SoftmaxCrossEntropyLoss")
def _cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int = -(2**63),
    reduction: Literal["none", "sum", "mean"] = "mean",
    call: NodeInfo,
) -> Any:
    if scores.ndim < 2:
        raise TensorshError(f"expected a batch and classes, found shape {scores.shape}")
    options = {"ignore_index": ignore_index, "reduction": reduction}
    loss = ops.cross_entropy(scores, as_dtype(labels, i64), weights, **options)
    return (loss, ops.log_softmax(scores, 1)) if call.wants(1) else loss
