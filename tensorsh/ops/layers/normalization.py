"""Softmax and norms"""

from __future__ import annotations

import math
from typing import Any

from tensorsh.core.dtypes import f64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite, known_as
from tensorsh.ir.tensor import Tensor
from tensorsh.ops.layers.arguments import TensorOrNumbers, float_result, per_channel


@known_as(
    onnx="BatchNormalization(x, weight, bias, running_mean, running_var, epsilon=eps)"
    " if weight is not None and bias is not None and momentum is not None",
    torch="F.batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps);"
    "F.batch_norm(x, None, None, weight, bias, training, momentum, eps)"
    " if training and (running_mean, running_var)",
)
@composite("opaque", "batchnorm(f32([[1, 10], [3, 30]]), [2, 20], [1, 100], eps=0)", "batch_norm")
def batchnorm(
    x: Tensor,
    running_mean: TensorOrNumbers | None = None,
    running_var: TensorOrNumbers | None = None,
    weight: TensorOrNumbers | None = None,
    bias: TensorOrNumbers | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias` for each channel of (N, C, ...), rounded once
    to the dtype of `x`. `training` takes the batch's own statistics. Tensors are values, so the
    running ones are never updated, and `momentum` has no effect."""
    _check(x, eps, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    wide = ops.cast(x, f64)
    if training:
        return _affine(
            x, ops.swapaxes(_by_rows(ops.swapaxes(wide, 0, 1), 1, eps), 0, 1), weight, bias
        )
    if running_mean is None or running_var is None:
        raise TensorshError(
            "`batchnorm` needs `running_mean` and `running_var`",
            "for the batch's own statistics, give `training=True`",
        )
    scale = 1 / ops.sqrt(_channels(x, running_var) + eps)
    return _affine(x, (wide - _channels(x, running_mean)) * scale, weight, bias)


@known_as(
    onnx="GroupNormalization(x, weight, bias, num_groups=num_groups, epsilon=eps)"
    " if weight is not None and bias is not None",
    torch="F.group_norm(x, num_groups, weight, bias, eps)",
)
@composite("opaque", "groupnorm(f32([[1, 3, 10, 30]]), 2, eps=0)", "group_norm")
def groupnorm(
    x: Tensor,
    num_groups: int,
    weight: TensorOrNumbers | None = None,
    bias: TensorOrNumbers | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`layernorm` over each group of channels in each sample of (N, C, ...), with a `weight` and a
    `bias` for each channel. It is rounded once to the dtype of `x`."""
    _check(x, eps, weight=weight, bias=bias)
    batch, channels, *sizes = x.shape
    if num_groups < 1 or channels % num_groups:
        raise TensorshError(
            f"the channels of shape {x.shape} do not make {num_groups} equal groups"
        )
    grouped = ops.reshape(ops.cast(x, f64), (batch, num_groups, channels // num_groups, *sizes))
    return _affine(x, ops.reshape(_by_rows(grouped, 2, eps), x.shape), weight, bias)


def _check(x: Tensor, eps: float, **parameters: Any) -> None:
    if x.ndim < 2:
        raise TensorshError(f"expected a batch and channels, found shape {x.shape}")
    if eps < 0:
        raise TensorshError(f"`eps` cannot be negative: {eps}")
    for name, value in parameters.items():
        per_channel(name, value, x.shape[1])


def _by_rows(x: Tensor, kept: int, eps: float) -> Tensor:
    """`layernorm` over all but the first few axes."""
    rows = ops.reshape(x, (*x.shape[:kept], math.prod(x.shape[kept:])))
    return ops.reshape(ops.layernorm(rows, eps=eps), x.shape)


def _channels(x: Tensor, values: TensorOrNumbers) -> Tensor:
    return ops.reshape(ops.cast(values, f64), (x.shape[1], *[1] * (x.ndim - 2)))


def _affine(
    x: Tensor, unit: Tensor, weight: TensorOrNumbers | None, bias: TensorOrNumbers | None
) -> Tensor:
    y = unit if weight is None else unit * _channels(x, weight)
    return ops.cast(y if bias is None else y + _channels(x, bias), float_result(x))
