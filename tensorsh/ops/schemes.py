"""How a tensor is quantised: its values' format, and which of them share a scale."""

from __future__ import annotations

from typing import NamedTuple

from tensorsh.core import dim, dtypes
from tensorsh.core.dtypes import DType, f4e2m1, f8e4m3, f8e8m0, f32, i8, u8
from tensorsh.core.errors import TensorshError
from tensorsh.kernels.node import Shape
from tensorsh.ops.axes import Axes, check_axes

# The levels of NormalFloat4 (QLoRA), which its codes number.
NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)


class _Format(NamedTuple):
    dtype: DType
    bits: int
    block: int | None = None
    scale: DType | None = None


_NIBBLES = {"i4": _Format(i8, 4), "u4": _Format(u8, 4)}
_BLOCK_FORMATS = {
    "mxfp8": _Format(f8e4m3, 8, 32, f8e8m0),
    "mxfp8_e4m3": _Format(f8e4m3, 8, 32, f8e8m0),
    "mxfp8_e5m2": _Format(dtypes.f8e5m2, 8, 32, f8e8m0),
    "mxfp6_e2m3": _Format(dtypes.f6e2m3, 6, 32, f8e8m0),
    "mxfp6_e3m2": _Format(dtypes.f6e3m2, 6, 32, f8e8m0),
    "mxfp4": _Format(f4e2m1, 4, 32, f8e8m0),
    "mxint8": _Format(i8, 8, 32, f8e8m0),
    "nvfp4": _Format(f4e2m1, 4, 16, f8e4m3),
    "nf4": _Format(u8, 4, 64, f32),
}


class Scheme(NamedTuple):
    """`x` is about `(values - zero) * scale * global_scale`, of those that the scheme has."""

    name: str
    dtype: DType  # The storage dtype of the values.
    bits: int  # Fewer than the dtype's for a narrow integer.
    scale: DType
    block: Shape  # The elements that share a scale. The last block along an axis may be short.
    per_tensor: bool  # Whether the scale is one by request, and so has no axes.
    has_zero: bool

    @property
    def has_global_scale(self) -> bool:
        return self.name == "nvfp4"

    @property
    def levels(self) -> tuple[float, ...] | None:
        """What the values stand for, if they are indices."""
        return NF4 if self.name == "nf4" else None

    @property
    def largest(self) -> float:
        if self.levels or self.dtype.is_float:
            return self.levels[-1] if self.levels else self.dtype.max
        return (1 << (self.bits - (self.dtype.kind == "int"))) - 1

    @property
    def lowest(self) -> float:
        """Without a zero point, the range is symmetric."""
        if not self.has_zero:
            return -self.largest
        return 0 if self.dtype.kind == "uint" else -self.largest - 1

    @property
    def parts(self) -> list[str]:
        """The names of the tensors that quantising gives, in order."""
        optional = ["zero"] * self.has_zero + ["global_scale"] * self.has_global_scale
        return ["values", "scale", *optional]

    def scale_shape(self, shape: Shape) -> Shape:
        return () if self.per_tensor else block_counts(shape, self.block)


def scheme_for(
    shape: Shape,
    target: DType | str,
    axis: Axes | None,
    block: Shape | None,
    scale: DType | None,
    has_zero: bool,
) -> Scheme:
    name, known = _format_of(target)
    if known.block and block is None:
        block = (known.block,)
    # The 4- and 6-bit floats come from the MX formats, so in blocks they take MX's scales.
    microscaled = known.dtype in dtypes.ALL and known.dtype.bits < 8 and block is not None
    scale = scale or known.scale or (f8e8m0 if microscaled else f32)
    if not scale.is_float:
        raise TensorshError(f"`scale` must be a float dtype, not {scale}")
    if name in ("nvfp4", "nf4") and (scale is f8e8m0 or (name == "nvfp4" and scale is not f8e4m3)):
        raise TensorshError(f"{name} has scales of {known.scale}, not of {scale}")
    if has_zero and (known.dtype.is_float or known.block or scale is f8e8m0):
        raise TensorshError(
            f"{name} with scales of {scale} has no zero points",
            "they are for i4, u4, i8, u8, i16 and u16, with scales that are not powers of two",
        )
    if known.dtype.kind == "uint" and not (has_zero or known.block):
        raise TensorshError(f"cannot quantise to {name} without zero points", "give `zero=True`")
    name = known.dtype.name if name.startswith("mx") else name
    per_tensor = axis is None and block is None
    return Scheme(name, *known[:2], scale, block_for(shape, axis, block), per_tensor, has_zero)


def _format_of(target: DType | str) -> tuple[str, _Format]:
    name = target.name if isinstance(target, DType) else target.lower()
    name = {"int4": "i4", "uint4": "u4"}.get(name, name)
    if known := _NIBBLES.get(name) or _BLOCK_FORMATS.get(name):
        return name, known
    dtype = target if isinstance(target, DType) else dtypes.BY_NAME.get(name)
    if isinstance(target, str) and target.startswith("fp("):
        dtype = dtypes.named(target)
    if dtype is None or dtype is f8e8m0 or not (dtype.is_narrow or dtype in dtypes.INTEGERS[:4]):
        names = ", ".join(f'"{name}"' for name in _BLOCK_FORMATS)
        raise TensorshError(
            f"cannot quantise to {name}",
            f"the targets are integers of 4, 8 and 16 bits, floats narrower than f32, and {names}",
        )
    return dtype.name, _Format(dtype, dtype.bits)


def block_for(shape: Shape, axis: Axes | None, sides: Shape | None) -> Shape:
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
        dim.minimum(chosen[k], _whole(size)) if k in chosen else 1 for k, size in enumerate(shape)
    )


def _whole(size: dim.Size) -> dim.Size:
    """The side of a block that spans an axis."""
    return size if type(size) is dim.Dim else max(size, 1)


def block_counts(shape: Shape, block: Shape) -> Shape:
    return tuple(-(-size // side) for size, side in zip(shape, block, strict=True))
