"""Quantised tensors and products, with each rounding where ONNX or ONNX Runtime has it."""

from __future__ import annotations

from typing import Any, Literal

from tensorsh.bridges.onnx_import.arithmetic import converted, integer_range
from tensorsh.bridges.onnx_import.converter import (
    NodeInfo,
    along,
    as_dtype,
    axis_in,
    dtype_for,
    imports,
    sliced,
    type_name,
)
from tensorsh.bridges.onnx_import.layers import conv
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, f32, i16, i32, u8
from tensorsh.files.formats.onnx import WIDENED
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor


def _spread(part: Any, x: Tensor, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point of the tensor, of an axis or of blocks, to broadcast to `x`."""
    if part is None or not part.ndim:
        return part
    if block_size:
        return sliced(ops.repeat(part, block_size, axis), axis, 0, x.shape[axis])
    return ops.reshape(part, ()) if part.size == 1 else along(part, axis, x.ndim)


def _levels(scaled: Tensor, zero: Tensor | None, to: str, saturate: int = 1) -> Any:
    dtype = WIDENED[to][0] if to in WIDENED else dtypes.named(to)
    if dtype.is_float:
        shifted = scaled if zero is None else scaled + ops.cast(zero, scaled.dtype)
        return converted(shifted, to, saturate)
    whole = ops.round(as_dtype(scaled, f32) if scaled.dtype.is_narrow else scaled)
    whole = whole if zero is None else whole + ops.cast(zero, whole.dtype)
    return as_dtype(ops.clip(whole, *integer_range(to)), dtype)


@imports("QuantizeLinear com.microsoft.QuantizeLinear", pinned=True)
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    call: NodeInfo,
) -> Any:
    to = type_name(output_dtype or 2) if zero is None else call.types[2] or zero.dtype.name
    usual = scale.dtype if scale.dtype.is_float and scale.dtype.bits > 8 else f32
    dtype = dtype_for(precision) if precision else usual
    scale, zero = (_spread(part, x, axis, block_size) for part in (scale, zero))
    return _levels(as_dtype(x, dtype) / as_dtype(scale, dtype), zero, to, saturate)


def _dequantized(x: Tensor, scale: Tensor, zero: Any, dtype: DType) -> Tensor:
    """The difference and the product are in f32 or wider."""
    wide = f32 if dtype.is_narrow else dtype
    if zero is not None:
        exact = wide if x.dtype.is_float else i32
        x = as_dtype(x, exact) - ops.cast(zero, exact)
    return as_dtype(as_dtype(x, wide) * as_dtype(scale, wide), dtype)


@imports("DequantizeLinear com.microsoft.DequantizeLinear", pinned=True)
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    dtype = dtype_for(output_dtype) if output_dtype else scale.dtype
    scale, zero = (_spread(part, x, axis, block_size) for part in (scale, zero))
    return _dequantized(x, scale, zero, dtype)


@imports("DynamicQuantizeLinear", pinned=True)
def dynamically_quantized(x: Tensor) -> Any:
    low, high = ops.minimum(ops.min(x), 0), ops.maximum(ops.max(x), 0)
    scale = ops.where(high == low, 1, (high - low) / 255)
    zero = _levels(-low / scale, None, "u8")
    return _levels(x / scale, zero, "u8"), scale, zero


def _centered(x: Tensor, zero: Any) -> Any:
    dtype = f32 if x.dtype.is_float else i16
    return ops.cast(x, dtype) if zero is None else ops.cast(x, dtype) - ops.cast(zero, dtype)


def _by_row(part: Any) -> Any:
    return part[:, None] if part is not None and part.ndim == 1 and part.size > 1 else part


@imports("MatMulInteger")
def _integer_product(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Any:
    return _centered(a, _by_row(a_zero)) @ _centered(b, b_zero)


@imports("com.microsoft.MatMulIntegerToFloat", pinned=True)
def scaled_product(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Any:
    sums = _integer_product.function(a, b, a_zero, b_zero)
    y = as_dtype(ops.cast(sums, f32) * (_by_row(a_scale) * b_scale), a_scale.dtype)
    return y if bias is None else y + bias


@imports("com.microsoft.DynamicQuantizeMatMul", pinned=True)
def _dynamic_product(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Any:
    levels, scale, zero = dynamically_quantized.function(a)
    return scaled_product.function(levels, b, scale, b_scale, zero, b_zero, bias)


@imports("QLinearMatMul", pinned=True)
def _quantized_product(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Any:
    a_scale, b_scale, scale = (as_dtype(x, f32) for x in (_by_row(a_scale), b_scale, scale))
    sums = as_dtype(_integer_product.function(a, b, a_zero, b_zero), f32)
    return _levels(sums * (a_scale * b_scale / scale), zero, zero.dtype.name)


@imports("ConvInteger")
def _integer_conv(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **placing: Any
) -> Any:
    return conv.function(_centered(x, x_zero), _centered(w, _spread(w_zero, w, 0)), **placing)


@imports("QLinearConv", pinned=True)
def _quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **placing: Any,
) -> Any:
    sums = _integer_conv.function(x, w, x_zero, w_zero, **placing)
    sums = sums if bias is None else sums + along(bias, 1, sums.ndim)
    scaled = ops.cast(sums, f32) * _spread(x_scale * w_scale / scale, sums, 1)
    return _levels(scaled, zero, zero.dtype.name)


def _unpacked(packed: Tensor, bits: int) -> Any:
    """The codes in the bytes of the last axis, with the lowest bits first."""
    codes = packed[..., None] >> ops.arange(0, 8, bits, u8) & (1 << bits) - 1
    return ops.flatten(codes, -2)


@imports("com.microsoft.MatMulNBits")
def _blocked_product(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
) -> Any:
    """`accuracy_level` allows a runtime to round `a` as well. This does not."""
    blocks = -(-K // block_size)
    codes = _unpacked(ops.reshape(b, (N, blocks, -1)), bits)
    zero: Any = 1 << bits - 1
    if zeros is not None:
        zero = ops.reshape(zeros, (N, -1))
        zero = (zero if zero.dtype.is_float else _unpacked(zero, bits))[:, :blocks, None]
    steps = ops.cast(codes, scales.dtype) - ops.cast(zero, scales.dtype)
    weight = ops.flatten(steps * ops.reshape(scales, (N, blocks, 1)), 1)[:, :K]
    return ops.linear(a, weight, bias)


@imports("com.microsoft.GatherBlockQuantized", pinned=True)
def _blocked_gather(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    gather_axis: Literal[0] = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: Literal[2, 4, 8] = 4,
    call: NodeInfo,
) -> Any:
    """Only the rows that are asked for are decoded. Bytes hold packed codes."""
    axis = axis_in(quantize_axis, data.ndim) - data.ndim
    if axis == -data.ndim:
        return NotImplemented
    codes, scales = ops.take(data, indices, 0), ops.take(scales, indices, 0)
    zero: Any = None if zeros is None else ops.take(zeros, indices, 0)
    if not call.types[0]:
        codes = _unpacked(codes, bits)
        zero = ops.full(scales.shape, 1 << bits - 1) if zero is None else _unpacked(zero, bits)
    scales, zero = (_spread(part, codes, axis, block_size) for part in (scales, zero))
    return _dequantized(codes, scales, zero, scales.dtype)
