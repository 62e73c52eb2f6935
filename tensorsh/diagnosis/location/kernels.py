"""Ops as a runtime's kernels may compute them, so that `verify` allows for their rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorsh.bridges.models.casting import COMPUTED, Casting, Constants, Retyping
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, f32, f64
from tensorsh.ir.ambient import ops
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.ops import elementary, networks
from tensorsh.ops.layers.normalization import batchnorm, groupnorm
from tensorsh.ops.normalization import layernorm
from tensorsh.runtime.tracing import Tracer

# Runtimes fit these to an absolute error, of a few ULP of 1 in f32, however small the result is.
_BOUNDED = (elementary.erf, elementary.tanh, networks.sigmoid, elementary.sin, elementary.cos)
_GATED = (networks.gelu, networks.silu, networks.mish)  # `x` times one of those.
_OFFSET = 6


class Kernels(Interpreter):
    """Applies each op in `dtype`, if one is given, except in the pinned nodes."""

    def __init__(self, tracer: Tracer, dtype: DType | None, pinned: set[str]) -> None:
        self.tracer, self.pinned = tracer, pinned
        self.casting: Interpreter = tracer
        if dtype:
            wider = [x for x in COMPUTED if x.eps < dtype.eps]
            retyping = Retyping(f32 if f32 in wider else f64, dtype, frozenset())
            self.casting = Casting(tracer, tracer.runtime, retyping, Constants(), wider)

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        keeps = op.selects or op.bound_to_dtype or site.name in self.pinned
        y = (self.tracer if keeps else self.casting).apply(op, arguments, site)
        if not (isinstance(y, Tensor) and y.dtype.is_float) or y.dtype is f64:
            return y
        if op in (*_BOUNDED, *_GATED):
            # Adding a number and taking it off again leaves an error of its ULP.
            offset = _OFFSET * (abs(ops.cast(arguments[0], f32)) if op in _GATED else 1)
            return ops.cast(ops.cast(y, f32) + offset - offset, y.dtype)
        if op in _NORMS and WeakScalars not in map(type, arguments):
            stored = [ops.cast(x, y.dtype) if isinstance(x, Tensor) else x for x in arguments]
            return ops.cast(_NORMS[op](*stored), y.dtype)
        return y


def _channels(x: Tensor, values: Any) -> Any:
    return ops.reshape(ops.cast(values, f32), (-1, *[1] * (x.ndim - 2)))


def _moments(x: Tensor, axis: Any) -> tuple[Any, Any]:
    """In one pass, as ONNX's own definitions of the norms take the variance."""
    wide = ops.cast(x, f32)
    mean, squares = (ops.mean(y, axis, keepdims=True) for y in (wide, wide * wide))
    return mean, abs(squares - mean * mean)


def _scaled_and_shifted(x: Tensor, mean: Any, var: Any, weight: Any, bias: Any, eps: float) -> Any:
    """One multiply-add for each element, which cancels where `x` is near the mean."""
    scale = ops.rsqrt(var + eps) * (1 if weight is None else _channels(x, weight))
    shift = (0 if bias is None else _channels(x, bias)) - mean * scale
    return ops.cast(x, f32) * scale + shift


def _batchnorm(
    x: Tensor, mean: Any, var: Any, weight: Any, bias: Any, training: bool, _: float, eps: float
) -> Any:
    if training:
        mean, var = _moments(x, (0, *range(2, x.ndim)))
    return _scaled_and_shifted(x, _channels(x, mean), _channels(x, var), weight, bias, eps)


def _groupnorm(x: Tensor, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    batch, channels, *sizes = x.shape
    rows = ops.reshape(x, (batch, groups, channels // groups * math.prod(sizes)))
    mean, var = (
        ops.reshape(ops.repeat(y, channels // groups, 1), (batch, channels, *[1] * len(sizes)))
        for y in _moments(rows, 2)
    )
    return _scaled_and_shifted(x, mean, var, weight, bias, eps)


def _layernorm(x: Tensor, weight: Any, bias: Any, eps: float) -> Any:
    mean, var = _moments(x, -1)
    y = ops.cast((ops.cast(x, f32) - mean) * ops.rsqrt(var + eps), x.dtype)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


_NORMS: dict[AnyOp, Any] = {batchnorm: _batchnorm, groupnorm: _groupnorm, layernorm: _layernorm}
