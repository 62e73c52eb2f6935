"""A weight that is dequantised as it is read, and what its layouts have in common."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.files.arrays import compute, on_host
from tensorsh.files.buffers import in_pieces, unpacked
from tensorsh.files.entry import PIECE, Entry, Shape, Unsupported
from tensorsh.kernels.narrow import HostArray
from tensorsh.ops.quantization import dequantized

Parts = Mapping[str, Entry]  # A weight's tensors, by what follows the name that they share.


class UnknownLayout(Exception):
    """Its message says why the layout cannot be told for sure."""


class Stored(NamedTuple):
    array: HostArray
    dtype: DType


class Operands(NamedTuple):
    """The operands of `dequantized`. Scales and zero points have the rank of the values."""

    values: Stored
    scale: Stored
    block: Shape
    zero: Stored | None = None
    global_scale: float | None = None
    levels: tuple[float, ...] | None = None
    groups: HostArray | None = None  # Each column's block, where blocks are not runs.


class Weight(Entry):
    """A subclass is a layout. It checks the parts' dtypes and shapes, and gives `operands`."""

    def __init__(self, name: str, label: str, shape: Shape, parts: Parts) -> None:
        super().__init__(name, dtypes.f32, shape)
        self.stored_as, self.tensors = label, parts
        self.nbytes = sum(part.nbytes for part in parts.values())

    def operands(self) -> Operands:
        raise NotImplementedError

    def pieces(self) -> Iterator[HostArray]:
        return in_pieces(self._bands(), self.size, PIECE)

    def _bands(self) -> Iterator[HostArray]:
        """A few rows at a time, so that only the stored form is ever whole."""
        values, scale, block, zero, global_scale, levels, groups = self.operands()
        factor = None if global_scale is None else on_host(np.array(global_scale), dtypes.f64)
        count, *row = values.array.shape
        height = max(1, PIECE // math.prod(row))
        for start in range(0, count, height):
            rows = np.arange(start, min(start + height, count)) // block[0]
            index = rows if groups is None else np.ix_(rows, groups)
            band = on_host(np.ascontiguousarray(values.array[start : start + height]), values.dtype)
            scales, zeros = (x and on_host(x.array[index], x.dtype) for x in (scale, zero))
            sides = (1, *block[1:]) if groups is None else (1, 1)
            arguments = self.dtype, band, scales, sides, zeros, factor, levels
            yield compute(dequantized.function, *arguments).stored().reshape(-1)


class Undecoded(Unsupported):
    """A quantised weight whose layout is not known, and so nor is its shape."""

    def __init__(self, name: str, parts: Parts, reason: str) -> None:
        super().__init__(name, "an unknown layout", (), hint=reason)
        self.tensors = parts
        self.nbytes = sum(part.nbytes for part in parts.values())


def stored(entry: Entry, shape: Shape | None = None, dtype: DType | None = None) -> Stored:
    return Stored(entry.read().reshape(shape or entry.shape), dtype or entry.dtype)


def codes(words: HostArray, bits: int, count: int | None = None) -> HostArray:
    """The first `count` codes of each row, which is a stream of bits with the lowest first."""
    data = np.ascontiguousarray(words).view(np.uint8)
    width = data.shape[-1] * 8 // bits
    spare = -data.shape[-1] % (math.lcm(bits, 8) // 8)  # So that each row starts on a whole code.
    data = np.pad(data, [(0, 0)] * (data.ndim - 1) + [(0, spare)]) if spare else data
    size = data.size * 8 // bits
    (flat,) = unpacked(iter([data.reshape(-1)]), bits, dtypes.u8, size, size)
    return flat.reshape(*data.shape[:-1], -1)[..., : count or width]


def groups_of(index: Entry | None, shape: Shape, counts: Shape) -> HostArray | None:
    """The block of each column, from a `g_idx`, which activation order shuffles."""
    if index is None:
        return None
    reason = f"`{index.name}` does not give a group for each column"
    fits = len(shape) == 2 and index.shape == shape[1:] and counts[0] == shape[0]
    require(fits and index.dtype.is_integer, reason)
    groups = index.read()
    require(groups.min() >= 0 and groups.max() < counts[1], reason)
    return groups


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnknownLayout(reason)


def mismatch(parts: Parts) -> str:
    described = (
        f"{x.name.rpartition('.')[2]} {x.stored_as}{list(x.shape)}" for x in parts.values()
    )
    return f"no known layout has {', '.join(described)}"
