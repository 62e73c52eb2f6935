"""Quantisation

It is symmetric: `x` is about `values * scale`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast, clamp
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.guards import checked
from tensorsh.compiler.promotion import Operand
from tensorsh.core import dim
from tensorsh.core.dtypes import DType, bf16, f8e8m0, f32, f64, holds, i8
from tensorsh.core.errors import TensorshError
from tensorsh.ir.op import op
from tensorsh.kernels.node import Node, Shape, apply, literal, maximum, select
from tensorsh.ops.distance import binade, is_finite, last_to_fit


class Scheme(NamedTuple):
    dtype: DType  # That the values are stored in.
    bits: int  # Fewer than the dtype's for a narrow integer.
    scale: DType
    block: Shape  # The elements that share a scale. The last block along an axis may be short.
    per_tensor: bool  # Whether the scale is one by request, and so has no axes.

    @property
    def largest(self) -> float:
        return self.dtype.max if self.dtype.is_float else (1 << (self.bits - 1)) - 1

    @property
    def name(self) -> str:
        return self.dtype.name if self.dtype.is_float else f"i{self.bits}"


@op("cast", "i4(f32([-9, -2.7, 7.5]))", "int4")
def i4(x: Operand) -> Node:
    """Cast to the 4-bit integers, -8 to 7, held in i8. It also names them for `quantize`."""
    value = x.node() if isinstance(x, WeakScalars) else x
    if value.dtype.is_float:
        return clamp(cast(value, i8), -8, 7)
    if isinstance(x, WeakScalars) and not all(-8 <= number <= 7 for number in x.values):
        raise TensorshError("this does not fit in i4, which holds -8 to 7")
    return cast(value, i8) << 4 >> 4


@op("opaque", "quantize(f32([1, -2]), i8).values", listed=False)
def quantized(x: Node, scheme: Scheme) -> tuple[Node, Node]:
    """The values, and a scale for each block."""
    wide = cast(x, f32 if holds(f32, x.dtype) and scheme.scale is not f64 else f64)
    blocks = _in_blocks(wide, scheme.block)
    peak = views.reduce("max", abs(blocks), range(1, blocks.ndim, 2)).convert(f64)
    peak = checked(
        peak,
        ~is_finite(peak),
        "a tensor that holds NaN or inf has no scale",
        "replace them first, with `nan_to_num` or `where`",
    )
    scale = _power_of_two(peak, scheme) if scheme.scale is f8e8m0 else _ratio(peak, scheme)
    scaled = blocks / cast(scale, wide.dtype)
    if not scheme.dtype.is_float:
        scaled = clamp(apply("rint", scaled.convert(f64)), -scheme.largest, scheme.largest)
    values = cast(scaled, scheme.dtype, saturate=True)
    counts = () if scheme.per_tensor else scale.shape[::2]
    return _from_blocks(values, x.shape), views.reshape(scale, counts)


@op("opaque", "dequantize(quantize(f32([1, -2]), i8))", listed=False)
def dequantized(values: Node, scale: Node, block: Shape, dtype: DType) -> Node:
    """Rounded once. A product just past the dtype's range is the scale's rounding, so it clamps."""
    factors = views.reshape(
        scale, [side for count in block_counts(values.shape, block) for side in (count, 1)]
    )
    product = cast(_in_blocks(values, block), f64) * cast(factors, f64)
    nearly_fits = abs(product) / (1 + bf16.eps) <= dtype.max
    product = select(nearly_fits, clamp(product, -dtype.max, dtype.max), product)
    return _from_blocks(cast(product, dtype), values.shape)


def block_counts(shape: Shape, block: Shape) -> Shape:
    return tuple(-(-size // side) for size, side in zip(shape, block, strict=True))


def _power_of_two(peak: Node, scheme: Scheme) -> Node:
    """The OCP MX rule: the peak lands in the top binade, where it may saturate."""
    scale = binade(peak) / 2.0 ** (math.frexp(scheme.largest)[1] - 1)
    return cast(maximum(_fitting(scale, f8e8m0), f8e8m0.min), f8e8m0)


def _ratio(peak: Node, scheme: Scheme) -> Node:
    scale, step = _fitting(peak / scheme.largest, scheme.scale), scheme.scale.smallest_subnormal
    # A subnormal scale has few bits, and rounding it down would clip much or divide by zero.
    raised = maximum(apply("ceil", scale / step), 1) * step
    scale = select(scale < scheme.scale.smallest_normal, raised, scale)
    return cast(select(peak.eq(0), 1, scale), scheme.scale)


def _fitting(scale: Node, dtype: DType) -> Node:
    cause = f"a scale of {{:.4g}} does not fit {dtype}"
    return checked(scale, scale > last_to_fit(dtype), cause, "give a wider `scale=`", scale)


def _in_blocks(x: Node, block: Shape) -> Node:
    """Each axis as two: which block, and where in it. Short blocks are filled with zeros."""
    counts = block_counts(x.shape, block)
    for axis, (count, side) in enumerate(zip(counts, block, strict=True)):
        if missing := count * side - x.shape[axis]:
            shape = (*x.shape[:axis], missing, *x.shape[axis + 1 :])
            zeros = views.fill(cast(literal(0, f32), x.dtype), shape)
            x = views.concatenate([x, zeros], axis)
    return views.reshape(x, [size for pair in zip(counts, block, strict=True) for size in pair])


def _from_blocks(blocks: Node, shape: Shape) -> Node:
    sides = [
        count * side for count, side in zip(blocks.shape[::2], blocks.shape[1::2], strict=True)
    ]
    return views.sliced(views.reshape(blocks, sides), list(map(dim.positions, shape)))
