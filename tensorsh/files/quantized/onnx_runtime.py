"""ONNX Runtime's `NAME_quantized`, `NAME_scale` and `NAME_zero_point`."""

from __future__ import annotations

import numpy as np

from tensorsh.core.dtypes import INTEGERS
from tensorsh.files.entry import Entry, Shape
from tensorsh.files.formats.onnx import Channels
from tensorsh.files.quantized.weight import (
    Operands,
    Parts,
    Stored,
    UnknownLayout,
    Weight,
    mismatch,
    require,
)
from tensorsh.kernels.narrow import HostArray
from tensorsh.ops.schemes import block_counts

# A bias has the longer names.
SUFFIXES = ("_quantized", "_scale", "_zero_point", "_quantized_scale", "_quantized_zero_point")
_LABELS = {dtype.name: dtype.long_name for dtype in INTEGERS}


class Product(Entry):
    """The scales of a bias: that of its node's input, times those of the weight."""

    def __init__(self, single: Entry, several: Entry) -> None:
        super().__init__(several.name, several.dtype, several.shape)
        self.single, self.several, self.nbytes = single, several, 0

    def read(self) -> HostArray:
        return np.asarray(self.several.read() * self.single.read().reshape(()))


class Linear(Weight):
    """The scales of a square matrix fit either axis, so `uses` has the graph's word on it."""

    def __init__(
        self, name: str, parts: Parts, uses: set[Channels], transposed: bool, scale: Entry | None
    ) -> None:
        self.values = parts["_quantized"]
        if not (scale := parts.get("_quantized_scale") or parts.get("_scale") or scale):
            raise UnknownLayout("its scale is not stored with it")
        self.scale = scale
        self.zero = parts.get("_quantized_zero_point") or parts.get("_zero_point")
        shape, scales = self.values.shape or (1,), self.scale.shape
        paired = (self.zero or self.scale).size == self.scale.size
        require(paired and self.scale.dtype.is_float, mismatch(parts))
        uses = uses or {Channels(axis, 0) for axis in range(len(shape))}
        blocks = {shape} if self.scale.size == 1 else set()
        for axis, side, _ in () if blocks else uses:
            along = [k == axis % len(shape) for k in range(len(shape))]
            block = tuple(
                (side if on else 1) if side else (1 if on else size)
                for on, size in zip(along, shape, strict=True)
            )
            if scales == (block_counts(shape, block) if side else (shape[axis % len(shape)],)):
                blocks.add(block)
        require(blocks, mismatch(parts))
        require(len(blocks) == 1, "its scales fit several axes, and the graph does not say which")
        self.grid, self.block, self.transposed = shape, blocks.pop(), transposed
        label = self.values.stored_as  # As `i8`, or as `int4` if it is packed.
        label = "fp8" if self.values.dtype.is_float else _LABELS.get(label, label)
        super().__init__(name, label, self.values.shape[:: -1 if transposed else 1], parts)

    def operands(self) -> Operands:
        counts, step = block_counts(self.grid, self.block), -1 if self.transposed else 1

        def read(entry: Entry, shape: Shape) -> Stored:
            array = entry.read().reshape(shape)
            return Stored(array.T if self.transposed else array, entry.dtype)

        zero = read(self.zero, counts) if self.zero else None
        return Operands(
            read(self.values, self.grid), read(self.scale, counts), self.block[::step], zero
        )
