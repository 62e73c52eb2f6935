"""The part of reading that needs NumPy: arrays on the host, whole and in pieces."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.kernels.cpu import memory
from tensorsh.kernels.device import Array
from tensorsh.kernels.narrow import HostArray

Download = Callable[[Array], HostArray]

_BYTES_PER_READ = 1 << 24
_LONGEST_ROW = 1 << 20  # A row up to this size is copied whole to take a part of it.


def pieces_of(array: Array, length: int, download: Download = np.asarray) -> Iterator[HostArray]:
    size = math.prod(array.shape)
    for start in range(0, size, length):
        yield np.ascontiguousarray(_flat_range(array, start, min(start + length, size), download))


def in_pieces(runs: Iterator[HostArray], size: int, length: int) -> Iterator[HostArray]:
    """The first `size` elements of runs of any lengths, `length` at a time."""
    held = next(runs)
    for start in range(0, size, length):
        count = min(length, size - start)
        while held.size < count:
            held = np.concatenate([held, next(runs)])
        yield held[:count]
        held = held[count:]


def _flat_range(array: Array, start: int, stop: int, download: Download) -> HostArray:
    """`array.ravel()[start:stop]`, without a copy of the rest: a broadcast can outgrow memory."""
    row = math.prod(array.shape[1:])
    first, last = start // row, (stop - 1) // row
    if row <= _LONGEST_ROW:
        rows = download(array[first : last + 1] if array.shape else array)
        return rows.reshape(-1)[start - first * row : stop - first * row]
    parts = [
        _flat_range(array[at], max(0, start - at * row), min(row, stop - at * row), download)
        for at in range(first, last + 1)
    ]
    return np.concatenate(parts)


def allocate(name: str, dtype: DType, count: int) -> HostArray:
    nbytes = count * dtype.itemsize
    try:
        memory.reserve(nbytes)
        return np.empty(count, dtype.storage)
    except MemoryError:
        raise TensorshError(
            f"`{name}` needs {nbytes / 2**30:,.1f} GiB, which is more memory than is free",
            "`stats`, `fits` and `compare` go through a collection without holding its tensors",
        ) from None


def fill(array: HostArray, stream: BinaryIO, name: str) -> HostArray:
    view = array.view(np.uint8).data
    while view:
        count = stream.readinto(view[:_BYTES_PER_READ])  # type: ignore[attr-defined]
        if not count:
            raise TensorshError(f"the file is truncated: the data of `{name}` ends early")
        view = view[count:]
    return array


def normalized(array: HostArray, name: str, dtype: DType, big_endian: bool) -> HostArray:
    """Fresh bytes as kernels expect them: in native order, with no stray bits."""
    if big_endian:
        array.byteswap(inplace=True)
    if dtype is dtypes.bool_:
        return np.asarray(array.view(np.uint8) != 0)
    if dtype.bits < 8 and array.max(initial=0) >> dtype.bits:
        raise TensorshError(
            f"`{name}` has bytes that are not {dtype} values, each in a byte of its own",
            "if they are packed, load them as u8 and take them apart with `&` and `>>`",
        )
    return array


def unpacked(
    packed: Iterator[HostArray], bits: int, dtype: DType, size: int, length: int
) -> Iterator[HostArray]:
    """`size` codes from pieces of bytes, `length` at a time and each in a byte of its own."""
    group = math.lcm(bits, 8) // 8  # The fewest bytes that hold whole codes.
    nbytes = -(-size * bits // 8)
    pieces = in_pieces(packed, nbytes, -(-length * bits // 8)) if size else ()
    for start, piece in zip(range(0, size, length), pieces, strict=True):
        count = min(length, size - start)
        rows = np.pad(piece, (0, -piece.size % group)).reshape(-1, group)
        columns = []
        for byte, shift in (divmod(at, 8) for at in range(0, 8 * group, bits)):
            column = rows[:, byte] >> shift
            columns.append(column | rows[:, byte + 1] << 8 - shift if shift + bits > 8 else column)
        # Up and down again, which clears the bits of the next code and extends a sign.
        codes = np.stack(columns, axis=1).reshape(-1)[:count] << 8 - bits
        yield codes.view(dtype.storage) >> 8 - bits
