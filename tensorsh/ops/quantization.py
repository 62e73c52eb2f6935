"""Quantisation

`x` is about `(values - zero) * scale`, with a scale and any zero point for each block.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast, clamp
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.guards import checked
from tensorsh.compiler.promotion import Operand, as_node
from tensorsh.core import dim
from tensorsh.core.dtypes import DType, bf16, f4e2m1, f8e8m0, f32, f64, holds, i8, i64, u8, unsigned
from tensorsh.core.errors import TensorshError
from tensorsh.ir.op import op
from tensorsh.kernels.node import Node, Shape, apply, literal, maximum, select
from tensorsh.ops.axes import check_axis
from tensorsh.ops.distance import binade, is_finite, is_nan, last_to_fit
from tensorsh.ops.schemes import Scheme, block_counts

_NAN_HINT = "replace them first, with `nan_to_num` or `where`"


@op("cast", "i4(f32([-9, -2.7, 7.5]))", "int4")
def i4(x: Operand) -> Node:
    """Cast to the 4-bit integers, -8 to 7, held in i8. It also names them for `quantize`."""
    return _nibbles(x, i8, -8, 7)


@op("cast", "u4(f32([-1, 2.7, 16]))", "uint4")
def u4(x: Operand) -> Node:
    """Cast to the 4-bit integers, 0 to 15, held in u8. It also names them for `quantize`."""
    return _nibbles(x, u8, 0, 15)


def _nibbles(x: Operand, dtype: DType, low: int, high: int) -> Node:
    value = x.node() if isinstance(x, WeakScalars) else x
    if value.dtype.is_float:
        return clamp(cast(value, dtype), low, high)
    if isinstance(x, WeakScalars) and not all(low <= number <= high for number in x.values):
        raise TensorshError(f"this does not fit in {dtype.name[0]}4, which holds {low} to {high}")
    return cast(value, dtype) << 4 >> 4


@op("opaque", "pack(u4([1, 2, 15, 0]))", bound_to_dtype=True)
def pack(x: Operand, dtype: DType = u8, axis: int = -1) -> Node:
    """Pack 4-bit integers or f4e2m1 values into words of `dtype`, with the low nibble first."""
    x = as_node(x)
    if not (x.dtype.is_integer or x.dtype is f4e2m1):
        raise TensorshError(
            f"`pack` takes 4-bit integers or f4e2m1, not {x.dtype}",
            "cast with `i4(x)`, `u4(x)` or `f4e2m1(x)`, or pack the `.values` of `quantize`",
        )
    axis, count = check_axis(axis, x.shape), _nibbles_in(dtype)
    if x.shape[axis] % count:
        raise TensorshError(
            f"{dtype} holds {count} values, but axis {axis} of {x.shape} is not a multiple of that",
            "extend it with `pad`",
        )
    if x.dtype.is_integer:
        wrong = (x > 15) | (x < -8) if x.dtype.kind == "int" else x > 15
        x = checked(x, wrong, "{} does not fit in 4 bits", "i4 is -8 to 7, and u4 is 0 to 15", x)
    codes = (x if x.dtype.is_integer else x.bits).convert(unsigned(dtype)) & 15
    words = views.along(codes, axis, slice(0, None, count))
    for place in range(1, count):
        words = words | views.along(codes, axis, slice(place, None, count)) << 4 * place
    return words.bitcast(dtype)


@op("opaque", "unpack(u8([0x21]))", listed=False, bound_to_dtype=True)
def unpacked(words: Node, dtype: DType, axis: int) -> Node:
    """The nibbles of words as i8, u8 or f4e2m1."""
    axis, count = check_axis(axis, words.shape), _nibbles_in(words.dtype)
    before, size, after = words.shape[:axis], words.shape[axis], words.shape[axis + 1 :]
    bits = views.reshape(words.bits, (*before, size, 1, *after))
    shifts = views.positions((count, *[1] * len(after))).convert(bits.dtype) * 4
    codes = (bits >> shifts).convert(u8) & 15
    values = codes.bitcast(i8) << 4 >> 4 if dtype is i8 else codes.bitcast(dtype)
    return views.reshape(values, (*before, size * count, *after))


def _nibbles_in(word: DType) -> int:
    if not word.is_integer:
        raise TensorshError(f"packed words are integers, not {word}")
    return word.bits // 4


@op("opaque", "quantize(f32([1, -2]), i8).values", listed=False)
def quantized(
    x: Node,
    scheme: Scheme,
    scale: Node | None = None,
    zero: Node | None = None,
    global_scale: Node | None = None,
) -> tuple[Node, ...]:
    """The scheme's parts. One that is given is static, and the others follow from `x`."""
    wide = f32 if holds(f32, x.dtype) and scheme.scale is not f64 else f64
    blocks = _in_blocks(cast(x, wide), scheme.block)
    if scheme.has_global_scale:
        largest = scheme.largest * scheme.scale.max
        global_scale = global_scale or _ratio(_peak(blocks, range(blocks.ndim)), largest, f32)
        global_scale = _positive(views.reshape(global_scale, ()))
    if scale is None:
        scale = _scales(blocks, scheme, global_scale)
    else:
        scale = _positive(_per_block(scale, x.shape, scheme.block))
        if scheme.levels or not scheme.dtype.has_nan:
            blocks = checked(blocks, is_nan(blocks), f"{scheme.name} has no NaN", _NAN_HINT)
    step = cast(scale, wide)
    if global_scale:
        step = maximum(step * cast(global_scale, wide), wide.smallest_subnormal)
    if scheme.has_zero:
        zero = _per_block(zero, x.shape, scheme.block) if zero else None
        zero = _in_range(zero, scheme) if zero else _zero_points(blocks, step, scheme)
    scaled = _from_blocks(_levelled(blocks / step, zero, scheme), x.shape)
    values = cast(scaled, scheme.dtype, saturate=True)
    shared = [views.reshape(part, scheme.scale_shape(x.shape)) for part in (scale, zero) if part]
    return values, *shared, *filter(None, [global_scale])


@op("opaque", "dequantize(quantize(f32([1, -2]), i8))", listed=False)
def dequantized(
    dtype: DType,
    values: Node,
    scale: Node,
    block: Shape,
    zero: Node | None = None,
    global_scale: Node | None = None,
    levels: Any = None,
) -> Node:
    """Rounded once. A product just past the dtype's range is the scale's rounding, so it clamps."""
    shape = values.shape
    if levels:
        values = views.gather(
            WeakScalars(list(levels), (len(levels),)).node(f32), cast(values, i64)
        )
    product = _in_blocks(cast(values, f64), block)
    if zero:
        product = product - cast(_per_block(zero, shape, block), f64)
    product = product * cast(_per_block(scale, shape, block), f64)
    if global_scale:
        product = product * cast(views.reshape(global_scale, ()), f64)
    nearly_fits = abs(product) / (1 + bf16.eps) <= dtype.max
    product = select(nearly_fits, clamp(product, -dtype.max, dtype.max), product)
    return cast(_from_blocks(product, shape), dtype)


def _levelled(scaled: Node, zero: Node | None, scheme: Scheme) -> Node:
    """Whole numbers in range, unless the target is a float, to which a cast will round."""
    if scheme.levels:
        above = [(scaled > (a + b) / 2).convert(u8) for a, b in pairwise(scheme.levels)]
        return sum(above[1:], above[0])
    if scheme.dtype.is_integer:
        scaled = apply("rint", scaled)
        scaled = scaled + cast(zero, scaled.dtype) if zero else scaled
        scaled = clamp(scaled, scheme.lowest, scheme.largest)
    return scaled


def _scales(blocks: Node, scheme: Scheme, global_scale: Node | None) -> Node:
    inner = range(1, blocks.ndim, 2)
    if scheme.has_zero:
        above, below = (_peak(maximum(side, 0), inner) for side in (blocks, -blocks))
        # PyTorch and ONNX Runtime round the range to f32 before they divide it.
        spread = cast(cast(above + below, blocks.dtype), f64)
        spread = select(is_finite(spread), spread, above + below)
        return _ratio(spread, scheme.largest - scheme.lowest, scheme.scale)
    peak = _peak(blocks, inner)
    if global_scale:  # Step by step in f32, as ModelOpt does.
        scale = cast(peak, f32) / (global_scale * scheme.largest)
        scale = maximum(select(peak.eq(0), 1, scale), scheme.scale.smallest_subnormal)
        return cast(scale, scheme.scale, saturate=True)
    if scheme.scale is f8e8m0:
        return _power_of_two(peak, scheme)
    return _ratio(peak, scheme.largest, scheme.scale)


def _peak(blocks: Node, axes: range) -> Node:
    peak = views.reduce("max", abs(blocks), axes).convert(f64)
    return checked(peak, ~is_finite(peak), "a tensor that holds NaN or inf has no scale", _NAN_HINT)


def _zero_points(blocks: Node, step: Node, scheme: Scheme) -> Node:
    below = views.reduce("max", maximum(-blocks, 0), range(1, blocks.ndim, 2))
    zero = apply("rint", below / step) + scheme.lowest
    return cast(clamp(zero, scheme.lowest, scheme.largest), scheme.dtype)


def _positive(scale: Node) -> Node:
    wide = cast(scale, f64)
    return checked(scale, ~((wide > 0) & is_finite(wide)), "a scale must be positive and finite")


def _in_range(zero: Node, scheme: Scheme) -> Node:
    wide = cast(zero, f64)
    wrong = clamp(apply("rint", wide), scheme.lowest, scheme.largest).ne(wide)
    cause = f"a zero point must be a whole number from {scheme.lowest} to {scheme.largest}"
    return cast(checked(wide, wrong, cause), scheme.dtype)


def _power_of_two(peak: Node, scheme: Scheme) -> Node:
    """The OCP MX rule: the peak lands in the top binade, where it may saturate."""
    scale = binade(peak) / 2.0 ** (math.frexp(scheme.largest)[1] - 1)
    return cast(maximum(_fitting(scale, f8e8m0), f8e8m0.min), f8e8m0)


def _ratio(peak: Node, largest: float, dtype: DType) -> Node:
    scale, step = _fitting(peak / largest, dtype), dtype.smallest_subnormal
    # A subnormal scale has few bits, and rounding it down would clip much or divide by zero.
    raised = maximum(apply("ceil", scale / step), 1) * step
    scale = select(scale < dtype.smallest_normal, raised, scale)
    return cast(select(peak.eq(0), 1, scale), dtype)


def _fitting(scale: Node, dtype: DType) -> Node:
    cause = f"a scale of {{:.4g}} does not fit {dtype}"
    return checked(scale, scale > last_to_fit(dtype), cause, "give a wider `scale=`", scale)


def _per_block(x: Node, shape: Shape, block: Shape) -> Node:
    """One element for each block, shaped to broadcast over `_in_blocks`."""
    return views.reshape(x, [side for count in block_counts(shape, block) for side in (count, 1)])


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
