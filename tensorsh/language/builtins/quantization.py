"""Quantisation"""

from __future__ import annotations

from itertools import filterfalse
from typing import Any

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core import dim
from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType, f4e2m1, f32, i8, u8
from tensorsh.core.errors import TensorshError
from tensorsh.diagnosis.quantized import Quantized
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import NoValues
from tensorsh.kernels.node import Shape
from tensorsh.ops.axes import Axes, check_broadcasts_to
from tensorsh.ops.quantization import dequantized, quantized, unpacked
from tensorsh.ops.schemes import Scheme, block_counts, block_for, scheme_for
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import for_collections, host
from tensorsh.runtime.values import Function, describe

_NIBBLES = {"i4": i8, "u4": u8, "f4e2m1": f4e2m1}


@host(
    "w = randn(64, 256); quantize(w, i4, block=32)",
    "quantise",
    overload=for_collections("quantize_collection"),
)
def quantize(
    context: Context,
    x: Tensor,
    dtype: Function | str,
    axis: Axes | None = None,
    block: Shape | None = None,
    scale: DType | Tensor | WeakScalars | None = None,
    *,
    zero: Any = None,
    global_scale: Tensor | None = None,
) -> Quantized:
    """Scale and round to a narrow integer or float, "nf4", "nvfp4" or an MX format.

    Elements share a scale along `axis`, as in a reduction, so `axis=-1` gives one for each row;
    `block` cuts that axis into runs, or the last axes into tiles. `scale` is the scales' dtype, or
    static scales. `zero=True` adds zero points. Of a collection, it quantises every float matrix.
    """
    if dim.same(x.size, 0):
        raise TensorshError(f"there is nothing to quantise in a tensor of shape {x.shape}")
    static = None if scale is None or isinstance(scale, DType) else _scales(context, scale)
    given_zero = None if zero is None or type(zero) is bool else context.tensor(zero)
    if given_zero is not None and static is None:
        raise TensorshError("a given zero point needs a given `scale`", "`zero=True` finds both")
    scale_dtype = scale if isinstance(scale, DType) else None if static is None else static.dtype
    has_zero = zero is True or given_zero is not None
    scheme = scheme_for(x.shape, _target(dtype), axis, block, scale_dtype, has_zero)
    if static is not None and scheme.per_tensor and not _is_one(static.size):
        scheme = scheme._replace(block=_broadcast_block(static, x.shape), per_tensor=False)
    if global_scale is not None and not (scheme.has_global_scale and global_scale.size == 1):
        raise TensorshError('`global_scale` is one number, and is for "nvfp4"')
    given = [_for_blocks(context, part, x.shape, scheme.block) for part in (static, given_zero)]
    given.append(None if global_scale is None else context.call(f32, global_scale))
    parts = context.call(quantized, x, scheme, *given)
    return _report(context, x, scheme, dict(zip(scheme.parts, parts, strict=True)))


@host(
    "dequantize(quantize(f32([0.1, -1, 0.7]), i8))",
    "dequantise",
    overload=for_collections("dequantize_collection"),
)
def dequantize(
    context: Context,
    q: Any,
    dtype: DType | None = None,
    scale: Tensor | None = None,
    block: Shape | None = None,
    *,
    zero: Tensor | None = None,
    global_scale: Tensor | None = None,
) -> Tensor:
    """`(values - zero) * scale`, rounded once to `dtype`, which is by default the original's.

    It takes the result of `quantize`; or values with their `scale` and any `block`, `zero` and
    `global_scale`; or a checkpoint, whose weights it pairs with their scales. Those give f32.
    """
    _check_float(dtype)
    if isinstance(q, Quantized) and all(x is None for x in (scale, block, zero, global_scale)):
        return q.restored(dtype)
    if not isinstance(q, Tensor) or scale is None:
        raise TensorshError(
            f"`dequantize` cannot take {describe(q)} with these arguments",
            "give the result of `quantize` alone, or a tensor of values and `scale=`",
        )
    if global_scale is not None and global_scale.size != 1:
        raise TensorshError(f"`global_scale` is one number, not of shape {global_scale.shape}")
    scale = _scales(context, scale)
    block = _broadcast_block(scale, q.shape) if block is None else block_for(q.shape, None, block)
    scale, zero = (_for_blocks(context, part, q.shape, block) for part in (scale, zero))
    result: Tensor = context.call(dequantized, dtype or f32, q, scale, block, zero, global_scale)
    return result


@host('save("m.npz", w=[[0.1, 1]]); quantize(load("m.npz"), i4, axis=-1)', listed=False)
def quantize_collection(
    context: Context,
    x: Any,
    dtype: Function | str,
    axis: Axes | None = None,
    block: Shape | None = None,
    scale: DType | None = None,
    *,
    zero: bool = False,
) -> Any:
    """A collection with each float matrix as values and scales, computed as they are read."""
    from tensorsh.files.quantized import own, pairing
    from tensorsh.language.builtins.files import collection_of

    collection, target = collection_of(context, x), _target(dtype)
    if weights := pairing.weights_of(collection):
        raise TensorshError(
            f"`{weights[0].name}` is quantised already", "start from `dequantize` of the collection"
        )
    return own.quantize(
        collection, lambda shape: scheme_for(shape, target, axis, block, scale, zero)
    )


@host('save("m.npz", w=i8([[1, 2]]), w_scale=f32(0.5)); dequantize("m.npz")["w"]', listed=False)
def dequantize_collection(context: Context, q: Any, dtype: DType | None = None) -> Any:
    """A collection with each quantised weight in place of its values, scales and zero points."""
    from tensorsh.files.quantized import pairing
    from tensorsh.language.builtins.files import announced, collection_of

    _check_float(dtype)
    return announced(context, pairing.dequantize(collection_of(context, q), dtype or f32))


@host("unpack(u8([0x21, 0xF0]), i4)")
def unpack(context: Context, words: Tensor, dtype: Function | str = "u4", axis: int = -1) -> Tensor:
    """The 4-bit values in integer words, with the low nibble first, as `u4`, `i4` or `f4e2m1`."""
    name = str(_target(dtype))
    if name not in _NIBBLES:
        raise TensorshError(f"`unpack` gives u4, i4 or f4e2m1, not {name}")
    result: Tensor = context.call(unpacked, words, _NIBBLES[name], axis)
    return result


@host("quantize(ones((1, 2)), f8e4m3) @ quantize(ones((2, 1)), f8e4m3)", listed=False)
def matmul_quantized(
    context: Context,
    a: Quantized | Tensor,
    b: Quantized | Tensor,
    *,
    dtype: DType | None = None,
    arithmetic: Arithmetic | None = None,
) -> Any:
    """`a @ b` in f32, or in the dtype of a factor that is a float of 16 bits or more."""
    from tensorsh.language.builtins.support.quantized_products import product

    _check_float(dtype)
    plain = (x.dtype for x in (a, b) if isinstance(x, Tensor) and x.dtype.is_float)
    dtype = dtype or next((x for x in plain if x.bits > 8), f32)
    return product(a, b, dtype, arithmetic or context.runtime.arithmetic)


def _check_float(dtype: DType | None) -> None:
    if dtype and not dtype.is_float:
        raise TensorshError(f"scaled values are floats, not {dtype}")


def _target(dtype: Any) -> DType | str:
    """`i4` and `u4` are functions, which name their formats."""
    return dtype if isinstance(dtype, DType | str) else str(dtype.name)


def _scales(context: Context, scale: Tensor | WeakScalars) -> Tensor:
    tensor: Tensor = scale if isinstance(scale, Tensor) else context.call(f32, scale)
    if not tensor.dtype.is_float:
        raise TensorshError(
            f"scales must be floats, not {tensor.dtype}",
            "if they are MX exponents, write `bitcast(scale, f8e8m0)`; else cast them to a float",
        )
    return tensor


def _broadcast_block(scale: Tensor, shape: Shape) -> Shape:
    """The block is never guessed: 200 values with 2 scales may be in blocks of 100 or of 128."""
    try:
        check_broadcasts_to(scale.shape, shape)
    except TensorshError as error:
        error.hint = "scales for blocks need `block=`; one for each row has shape (rows, 1)"
        raise
    counts = (1,) * (len(shape) - scale.ndim) + scale.shape
    return block_for(shape, tuple(axis for axis, n in enumerate(counts) if _is_one(n)), None)


def _for_blocks(context: Context, x: Tensor | None, shape: Shape, block: Shape) -> Any:
    """Scales or zero points with one for each block. A single one serves them all."""
    if x is None:
        return None
    counts = block_counts(shape, block)
    if _is_one(x.size):
        return context.apply("broadcast_to", context.apply("reshape", x, ()), counts)
    if [*filterfalse(_is_one, x.shape)] != [*filterfalse(_is_one, counts)]:
        raise TensorshError(
            f"values of shape {shape} in blocks of {block} need scales of shape {counts}, and "
            f"zero points too, not {x.shape}"
        )
    return x


def _is_one(size: int) -> bool:
    return dim.same(size, 1)


def _report(context: Context, x: Tensor, scheme: Scheme, parts: dict[str, Tensor]) -> Quantized:
    from tensorsh.diagnosis.comparison.comparison import decibels, errors

    fields = dict.fromkeys(("values", "scale", "zero", "global_scale")) | parts
    q = Quantized(**fields, block=scheme.block, _scheme=scheme, _source=x.dtype)
    try:
        _ = [tensor.value.array for tensor in (x, *parts.values())]
    except NoValues:  # In a trace, nothing is there to measure.
        return q
    with context.using(context.runtime):  # Keep the measuring out of any trace.
        restored = q.restored()
    widths = {"values": scheme.bits, "zero": scheme.bits}
    bits = sum(part.size * widths.get(name, part.dtype.bits) for name, part in parts.items())
    q.bits, q.nbytes = bits / x.size, -(-bits // 8)
    found = errors(context.runtime, restored, x)
    q.rel_l2, q.sqnr, q.max_abs = found.rel_l2, decibels(found.rel_l2), found.max_abs
    return q
