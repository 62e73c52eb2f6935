"""Quantisation"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from tensorsh.core import dim, dtypes
from tensorsh.core.dim import Dim, Size
from tensorsh.core.dtypes import DType, f8e8m0, f32, i8
from tensorsh.core.errors import TensorshError
from tensorsh.diagnosis.quantized import Quantized
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import NoValues
from tensorsh.kernels.node import Shape
from tensorsh.ops.axes import Axes, check_axes, check_broadcasts_to
from tensorsh.ops.quantization import Scheme, block_counts, dequantized, quantized
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import Function, describe

_MX_BLOCK = 32
_MX_FORMATS = {
    "mxfp8": dtypes.f8e4m3,
    "mxfp8_e4m3": dtypes.f8e4m3,
    "mxfp8_e5m2": dtypes.f8e5m2,
    "mxfp6_e2m3": dtypes.f6e2m3,
    "mxfp6_e3m2": dtypes.f6e3m2,
    "mxfp4": dtypes.f4e2m1,
    "mxint8": i8,
}


@host("w = randn(64, 256); quantize(w, i4, block=32)", "quantise")
def quantize(
    context: Context,
    x: Tensor,
    dtype: Function | str,
    axis: Axes | None = None,
    block: Shape | None = None,
    scale: DType | None = None,
) -> Quantized:
    """Scale and round to `i8`, `i4`, a narrow float, or an MX format such as "mxfp4".

    Elements share a scale along `axis`, as in a reduction, so `axis=-1` gives one for each row;
    `block` cuts that axis into runs, or the last axes into tiles. `scale` is the scales' dtype.
    """
    from tensorsh.diagnosis.comparison.comparison import decibels, errors

    import_module("tensorsh.render.reports.quantized")
    if dim.same(x.size, 0):
        raise TensorshError(f"there is nothing to quantise in a tensor of shape {x.shape}")
    scheme = _scheme(x.shape, dtype, axis, block, scale)
    values, scales = context.call(quantized, x, scheme)
    restored = context.call(dequantized, values, scales, scheme.block, _restored(x.dtype))
    try:
        _ = restored.value.array
    except NoValues:  # In a trace, nothing is there to measure.
        return Quantized(values=values, scale=scales, block=scheme.block, _source=x.dtype)
    found = errors(context.runtime, restored, x)
    bits = x.size * scheme.bits + scales.size * scheme.scale.bits
    return Quantized(
        values=values,
        scale=scales,
        block=scheme.block,
        bits=bits / x.size,
        nbytes=-(-bits // 8),
        rel_l2=found.rel_l2,
        sqnr=decibels(found.rel_l2),
        max_abs=found.max_abs,
        _scheme=scheme,
        _source=x.dtype,
    )


@host("dequantize(quantize(f32([0.1, -1, 0.7]), i8))", "dequantise")
def dequantize(
    context: Context,
    q: Any,
    dtype: DType | None = None,
    scale: Tensor | None = None,
    block: Shape | None = None,
) -> Tensor:
    """`values * scale`, rounded once to `dtype`, which is by default that of the original.

    For values and scales from a file, pass the values, `scale` and any `block`; they give f32.
    """
    if isinstance(q, Quantized) and scale is None and block is None:
        values, scale, block, dtype = q.values, q.scale, q.block, dtype or _restored(q._source)
    elif isinstance(q, Tensor) and scale is not None:
        values, dtype = q, dtype or f32
        scale, block = _laid_out(context, scale, q.shape, block)
    else:
        raise TensorshError(
            f"`dequantize` cannot take {describe(q)} with these arguments",
            "give the result of `quantize` alone, or a tensor of values and `scale=`",
        )
    if not dtype.is_float:
        raise TensorshError(f"`dequantize` gives floats, not {dtype}")
    result: Tensor = context.call(dequantized, values, scale, block, dtype)
    return result


def _restored(source: DType) -> DType:
    return source if source.is_float and source.bits > 8 else f32


def _scheme(
    shape: Shape, target: Any, axis: Axes | None, block: Shape | None, scale: DType | None
) -> Scheme:
    name = target.lower() if isinstance(target, str) else target.name
    dtype = i8 if name in ("i4", "int4") else _MX_FORMATS.get(name) or dtypes.BY_NAME.get(name)
    if dtype is None or dtype.bits > 16 or dtype is f8e8m0 or dtype.kind in ("uint", "bool"):
        names = ", ".join(f'"{name}"' for name in _MX_FORMATS)
        raise TensorshError(
            f"cannot quantise to {name}",
            f"the targets are i4, i8, i16, floats of 16 bits or fewer, and {names}",
        )
    if name in _MX_FORMATS:
        block = (_MX_BLOCK,) if block is None else block
    # The 4- and 6-bit floats come from the MX formats, so in blocks they take MX's scales.
    microscaled = name in _MX_FORMATS or (dtype.bits < 8 and block is not None)
    scale = scale or (f8e8m0 if microscaled else f32)
    if not scale.is_float:
        raise TensorshError(f"`scale` must be a float dtype, not {scale}")
    bits = 4 if name in ("i4", "int4") else dtype.bits
    return Scheme(dtype, bits, scale, _block(shape, axis, block), axis is None and block is None)


def _block(shape: Shape, axis: Axes | None, sides: Shape | None) -> Shape:
    """The side of a block along every axis."""
    if sides is None:
        axes = check_axes(axis, shape)
        return tuple(_whole(size) if k in axes else 1 for k, size in enumerate(shape))
    axes = check_axes(range(-len(sides), 0) if axis is None else axis, shape)
    if len(axes) != len(sides) or min(sides, default=0) < 1:
        raise TensorshError(
            f"`block` needs a size of 1 or more for each axis that it cuts, not {sides}",
            "as in `block=32`, `axis=0, block=32` or `block=(128, 128)`",
        )
    chosen = dict(zip(axes, sides, strict=True))
    return tuple(
        dim.minimum(chosen.get(k, 1), dim.maximum(size, 1)) for k, size in enumerate(shape)
    )


def _whole(size: Size) -> Size:
    """The side of a block that spans an axis."""
    return size if type(size) is Dim else max(size, 1)


def _laid_out(
    context: Context, scale: Tensor, shape: Shape, sides: Shape | None
) -> tuple[Tensor, Shape]:
    """Scales from a file with an axis for each of the values', and their block.

    The block is never guessed: 200 values with 2 scales may be in blocks of 100 or of 128.
    """
    if sides is None:
        try:
            check_broadcasts_to(scale.shape, shape)
        except TensorshError as error:
            error.hint = "scales for blocks need `block=`; one for each row has shape (rows, 1)"
            raise
        counts = (1,) * (len(shape) - scale.ndim) + scale.shape
        block = tuple(
            _whole(size) if dim.same(n, 1) else 1 for size, n in zip(shape, counts, strict=True)
        )
        return context.apply("broadcast_to", scale, block_counts(shape, block)), block
    block = _block(shape, None, sides)
    if scale.shape != block_counts(shape, block):
        raise TensorshError(
            f"values of shape {shape} in blocks of {block} need scales of shape "
            f"{block_counts(shape, block)}, not {scale.shape}"
        )
    return scale, block
