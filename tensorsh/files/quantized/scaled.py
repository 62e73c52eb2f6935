"""Weights with `_scale` beside them: of transformers, ModelOpt and compressed-tensors."""

from __future__ import annotations

import numpy as np

from tensorsh.core.dtypes import f4e2m1, f8e4m3, f8e8m0, i8, i32, u8
from tensorsh.files.entry import Entry, Shape
from tensorsh.files.quantized.settings import Settings
from tensorsh.files.quantized.weight import (
    Operands,
    Parts,
    Stored,
    UnknownLayout,
    Weight,
    codes,
    groups_of,
    mismatch,
    require,
    stored,
)
from tensorsh.kernels.narrow import values_of

SUFFIXES = (
    *("", "_packed", "_scale", "_scale_inv", "_scale_2", "_global_scale"),
    *("_zero_point", "_shape", "_g_idx"),
)


def scaled(name: str, parts: Parts, settings: Settings) -> Weight:
    require(len({"", "_packed"} & parts.keys()) == 1, mismatch(parts))
    require(len({"_scale", "_scale_inv"} & parts.keys()) == 1, mismatch(parts))
    values = parts.get("") or parts["_packed"]
    require(values.shape, mismatch(parts))
    if values.dtype is i32 and "_shape" in parts:
        return PackedIntegers(name, parts, settings)
    if values.dtype in (u8, f4e2m1):
        return Float4(name, parts)
    return Bytes(name, parts, settings)


class Bytes(Weight):
    """fp8, MXFP8 and int8. Despite its name, `_scale_inv` multiplies as `_scale` does."""

    def __init__(self, name: str, parts: Parts, settings: Settings) -> None:
        _require_only(parts, "", "_scale", "_scale_inv", "_zero_point", "_g_idx")
        values, scale = parts[""], _scale_of(parts)
        self.scale_dtype = f8e8m0 if scale.dtype is u8 else scale.dtype
        # To transformers, i8 with `_scale_inv` is packed fp4.
        whole = values.dtype is i8 and "_scale" in parts and self.scale_dtype is not f8e8m0
        fp8 = values.dtype.is_float and values.dtype.bits == 8
        require((whole or fp8) and self.scale_dtype.is_float, mismatch(parts))
        require(parts.get("_zero_point", scale).size == scale.size, mismatch(parts))
        label = "int8" if whole else "mxfp8" if self.scale_dtype is f8e8m0 else "fp8"
        super().__init__(name, label, values.shape, parts)
        self.counts = _counts(values.shape, scale.shape, parts)
        self.groups = groups_of(parts.get("_g_idx"), self.shape, self.counts)
        self.block = (1, 1) if self.groups is not None else settings.block(self.shape, self.counts)

    def operands(self) -> Operands:
        zero = self.tensors.get("_zero_point")
        scale = stored(_scale_of(self.tensors), self.counts, self.scale_dtype)
        return Operands(
            stored(self.tensors[""]),
            scale,
            self.block,
            stored(zero, self.counts) if zero else None,
            groups=self.groups,
        )


class Float4(Weight):
    """NVFP4 and MXFP4: e2m1 in pairs, with the low nibble first."""

    def __init__(self, name: str, parts: Parts) -> None:
        values, scale = parts.get("") or parts["_packed"], _scale_of(parts)
        shape = (*values.shape[:-1], values.shape[-1] * values.dtype.bits // 4)
        levels = [parts[key] for key in ("_scale_2", "_global_scale") if key in parts]
        nvfp4 = scale.dtype is f8e4m3 and [(x.size, x.dtype.is_float) for x in levels] == [
            (1, True)
        ]
        require(nvfp4 or (scale.dtype in (u8, f8e8m0) and not levels), mismatch(parts))
        _require_only(parts, "", "_packed", "_scale", "_scale_inv", "_scale_2", "_global_scale")
        self.side = 16 if nvfp4 else 32
        counts, rest = divmod(shape[-1], self.side)
        require(not rest and scale.shape == (*shape[:-1], counts), mismatch(parts))
        super().__init__(name, "nvfp4" if nvfp4 else "mxfp4", shape, parts)

    def operands(self) -> Operands:
        values, factor = self.tensors.get("") or self.tensors["_packed"], None
        if "_scale_2" in self.tensors:  # ModelOpt stores the tensor's scale.
            factor = _number(self.tensors["_scale_2"])
        elif "_global_scale" in self.tensors:  # compressed-tensors stores its reciprocal.
            with np.errstate(divide="ignore"):
                factor = float(np.reciprocal(_number(self.tensors["_global_scale"])))
        return Operands(
            Stored(codes(values.read(), 4) if values.dtype is u8 else values.read(), f4e2m1),
            stored(_scale_of(self.tensors), dtype=f8e8m0 if factor is None else f8e4m3),
            (*[1] * (len(self.shape) - 1), self.side),
            global_scale=factor,
        )


class Blocks(Weight):
    """MXFP4 as gpt-oss has it: 16 bytes for each block, and its exponent."""

    def __init__(self, name: str, parts: Parts, settings: Settings) -> None:
        blocks, scales = parts.values()
        paired = scales.shape and blocks.shape == (*scales.shape, 16)
        require(paired and blocks.dtype is u8 and scales.dtype in (u8, f8e8m0), mismatch(parts))
        shape = (*scales.shape[:-1], 32 * scales.shape[-1])
        # transformers keeps these experts as inputs by outputs, but packs them the other way.
        turned = len(shape) == 3 and name.endswith(("experts.gate_up_proj", "experts.down_proj"))
        self.order = (0, 2, 1) if turned else tuple(range(len(shape)))
        super().__init__(name, "mxfp4", tuple(shape[axis] for axis in self.order), parts)

    def operands(self) -> Operands:
        blocks, scales = self.tensors.values()
        values = codes(blocks.read().reshape(*scales.shape[:-1], -1), 4)
        return Operands(
            Stored(values.transpose(self.order), f4e2m1),
            Stored(scales.read().transpose(self.order), f8e8m0),
            tuple(32 if axis == len(self.order) - 1 else 1 for axis in self.order),
        )


class PackedIntegers(Weight):
    """compressed-tensors: signed values, raised by half their range, packed along each row.

    Zero points are raised alike, and packed down each column.
    """

    def __init__(self, name: str, parts: Parts, settings: Settings) -> None:
        _require_only(parts, "_packed", "_shape", "_scale", "_zero_point", "_g_idx")
        words, scale, sizes = parts["_packed"], parts["_scale"], parts["_shape"]
        require(sizes.dtype.is_integer and sizes.shape == (len(words.shape),), mismatch(parts))
        shape = tuple(sizes.read().tolist())
        matrices = len(shape) > 1 and shape[:-1] == words.shape[:-1]
        require(matrices and scale.dtype.is_float, mismatch(parts))
        widths = {n for n in range(1, 9) if -(-shape[-1] * n // 32) == words.shape[-1]}
        widths &= settings.stated("num_bits") or widths
        require(len(widths) == 1, "neither its shape nor a config.json gives the bits of a value")
        (self.bits,) = widths
        super().__init__(name, f"int{self.bits}", shape, parts)
        self.counts = _counts(shape, scale.shape, parts)
        self.groups = groups_of(parts.get("_g_idx"), shape, self.counts)
        self.block = (1, 1) if self.groups is not None else settings.block(shape, self.counts)
        if zero := parts.get("_zero_point"):
            *batch, rows, columns = self.counts
            packed = zero.dtype is i32 and zero.shape == (
                *batch,
                -(-rows * self.bits // 32),
                columns,
            )
            require(packed or (zero.dtype is i8 and zero.size == scale.size), mismatch(parts))

    def operands(self) -> Operands:
        zero, half = self.tensors.get("_zero_point"), 1 << (self.bits - 1)
        if zero and zero.dtype is i32:
            zeros = codes(zero.read().swapaxes(-2, -1), self.bits, self.counts[-2]).swapaxes(-2, -1)
        else:
            zeros = (zero.read().astype(int) if zero else np.zeros(self.counts, int)) + half
        return Operands(
            Stored(codes(self.tensors["_packed"].read(), self.bits, self.shape[-1]), u8),
            stored(self.tensors["_scale"], self.counts),
            self.block,
            Stored(zeros.astype(np.uint8).reshape(self.counts), u8),
            groups=self.groups,
        )


def _scale_of(parts: Parts) -> Entry:
    return parts.get("_scale") or parts["_scale_inv"]


def _number(entry: Entry) -> float:
    return float(values_of(entry.read(), entry.dtype).item())


def _require_only(parts: Parts, *suffixes: str) -> None:
    require(parts.keys() <= {*suffixes}, mismatch(parts))


def _counts(shape: Shape, scales: Shape, parts: Parts) -> Shape:
    """The number of scales along each axis of the weight."""
    if all(count == 1 for count in scales):
        return (1,) * len(shape)
    if scales == shape[:1]:  # ModelOpt: one for each row, or for each expert.
        return (*scales, *[1] * (len(shape) - 1))
    if len(shape) == 2 and scales[1::2] == (1, 1) and len(scales) == 4:  # ModelOpt's tiles.
        return scales[::2]
    if len(scales) == len(shape):
        return scales
    raise UnknownLayout(mismatch(parts))
