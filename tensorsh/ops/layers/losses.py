"""Losses"""

from __future__ import annotations

import math
from typing import Any, Literal

from tensorsh.compiler.constants import number
from tensorsh.compiler.guards import checked
from tensorsh.core.dtypes import f64, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite, known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node
from tensorsh.ops.layers.arguments import TensorOrNumbers, float_result, total


@op("cast", "", listed=False)
def class_indices(x: Node, classes: int) -> Node:
    """`x` as i64, once each is known to name a class. None counts from the end."""
    if not x.size:
        return x.convert(i64)
    if not x.dtype.is_integer:
        raise TensorshError(f"classes must be integers, not {x.dtype}", "cast them: `i64(x)`")
    wide = x.convert(i64)
    cause = f"class {{}} is out of range for {classes} classes"
    return checked(wide, (wide < 0) | (wide >= number(classes, i64)), cause, None, x)


@known_as(
    torch="F.cross_entropy(x, target, weight, ignore_index=ignore_index, reduction=reduction,"
    " label_smoothing=label_smoothing)"
)
@composite("opaque", "cross_entropy(f32([[20, 0], [0, 0]]), [0, 1], reduction='none')")
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: TensorOrNumbers | None = None,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-likelihood of logits (C,) or (N, C, ...), rounded once. `target` holds
    either classes, without the axis C, or probabilities in the shape of `x`."""
    if not x.ndim:
        raise TensorshError("logits need an axis of classes, and shape () has none")
    axis = int(x.ndim > 1)
    others = x.shape[:axis] + x.shape[axis + 1 :]
    is_soft = target.dtype.is_float and target.shape == x.shape
    if not (is_soft or target.shape == others):
        raise TensorshError(
            f"a target of shape {target.shape} does not fit logits of shape {x.shape}",
            f"the classes are axis {axis}: give integers of shape {others}, or floats of {x.shape}",
        )
    classes = x.shape[axis]
    if weight is not None and weight.shape != (classes,):
        raise TensorshError(f"`weight` has shape {weight.shape}, and there are {classes} classes")
    if not 0 <= label_smoothing <= 1:
        raise TensorshError(f"`label_smoothing` must be from 0 to 1, not {label_smoothing}")
    weights = ops.ones(classes) if weight is None else ops.cast(weight, f64)
    terms = -ops.log_softmax(ops.cast(x, f64), axis)
    terms = terms * ops.reshape(weights, (classes, *[1] * (x.ndim - axis - 1)))
    count: int | Tensor
    if is_soft:
        shares = ops.cast(target, f64) * (1 - label_smoothing) + label_smoothing / (classes or 1)
        losses, count = total(_share_of(terms, shares), axis), math.prod(others)
    else:
        counted = target != ignore_index
        chosen = class_indices(ops.where(counted, target, 0), classes)
        losses = ops.squeeze(ops.take_along_axis(terms, ops.expand_dims(chosen, axis), axis), axis)
        if label_smoothing:
            losses = (1 - label_smoothing) * losses + label_smoothing * total(terms, axis) / classes
        losses, count = ops.where(counted, losses, 0), total(counted * ops.take(weights, chosen))
    return ops.cast(_reduced(losses, reduction, count), float_result(x))


@known_as(torch="F.kl_div(x, target, reduction=reduction, log_target=log_target)")
@composite("opaque", "kl_div(log(f32([0.5, 0.5])), [1, 0], reduction='sum')")
def kl_div(
    x: Tensor,
    target: TensorOrNumbers,
    *,
    reduction: Literal["mean", "batchmean", "sum", "none"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - x)` for log-probabilities `x`, rounded once. A target of 0 adds
    nothing. "batchmean" gives the divergence for each sample; "mean" divides by all elements."""
    dtype, given = float_result(x + target), ops.cast(target, f64)
    if log_target:
        shares, logarithm = ops.exp(given), ops.where(given == -math.inf, 0, given)
    else:
        shares, logarithm = given, ops.log(ops.where(given == 0, 1, given))
    losses = _share_of(logarithm - ops.cast(x, f64), shares)
    count = math.prod(x.shape[:1]) if reduction == "batchmean" else losses.size
    return ops.cast(_reduced(losses, reduction, count), dtype)


def _share_of(terms: Tensor, shares: Tensor) -> Tensor:
    """A class of probability 0 adds nothing, even where a mask has made its term infinite."""
    return ops.where((shares == 0) & ops.isinf(terms), 0, terms) * shares


def _reduced(losses: Tensor, reduction: str, count: Any) -> Tensor:
    if reduction == "none":
        return losses
    return total(losses) if reduction == "sum" else total(losses) / count
