"""The part of reading that needs NumPy, and the entries whose data is not in a file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.files.entry import PIECE, Entry
from tensorsh.kernels import open_device
from tensorsh.kernels.cpu import memory
from tensorsh.kernels.device import Array, Device
from tensorsh.kernels.narrow import HostArray

if TYPE_CHECKING:
    from tensorsh.ir.tensor import Tensor
    from tensorsh.runtime.lowering import Lowering

Download = Callable[[Array], HostArray]

_BYTES_PER_READ = 1 << 24


class InMemory(Entry):
    """An array on the host, or on a device, from which it comes piece by piece."""

    def __init__(self, name: str, dtype: DType, array: Array, device: Device | None = None) -> None:
        super().__init__(name, dtype, array.shape)
        self.array = array
        self.download: Download = device.download if device else np.asarray

    def pieces(self) -> Iterator[HostArray]:
        return pieces_of(self.array, self.download)

    def read(self) -> HostArray:
        return self.download(self.array)


class Converted(Entry):
    def __init__(self, original: Entry, dtype: DType, saturate: bool) -> None:
        super().__init__(original.name, dtype, original.shape)
        self.original, self.saturate = original, saturate

    def pieces(self) -> Iterator[HostArray]:
        from tensorsh.compiler.casts import cast

        for piece in self.original.pieces():
            operand = on_host(piece, self.original.dtype)
            try:
                converted = compute(cast, operand, self.dtype, self.saturate)
            except TensorshError as error:
                raise TensorshError(f"in `{self.name}`: {error.cause}", error.hint) from None
            yield converted.stored()


def on_host(stored: HostArray, dtype: DType) -> Tensor:
    from tensorsh.ir.tensor import Tensor

    return Tensor.of(stored, dtype, open_device("cpu"))


def compute(function: Lowering, *arguments: Any) -> Any:
    """A function of nodes on pieces, on one thread: it is tensors that are shared among cores."""
    from tensorsh.runtime.runtime import Runtime

    return Runtime(open_device("cpu"), threads=1).compute(function, *arguments)


def pieces_of(array: Array, download: Download = np.asarray) -> Iterator[HostArray]:
    size = math.prod(array.shape)
    for start in range(0, size, PIECE):
        yield np.ascontiguousarray(_flat_range(array, start, min(start + PIECE, size), download))


def _flat_range(array: Array, start: int, stop: int, download: Download) -> HostArray:
    """`array.ravel()[start:stop]`, without a copy of the rest: a broadcast can outgrow memory."""
    row = math.prod(array.shape[1:])
    first, last = start // row, (stop - 1) // row
    if row <= PIECE:
        rows = download(array[first : last + 1] if array.shape else array)
        return rows.reshape(-1)[start - first * row : stop - first * row]
    parts = [
        _flat_range(array[at], max(0, start - at * row), min(row, stop - at * row), download)
        for at in range(first, last + 1)
    ]
    return np.concatenate(parts)


def allocate(entry: Entry, count: int) -> HostArray:
    nbytes = count * entry.dtype.itemsize
    try:
        memory.reserve(nbytes)
        return np.empty(count, entry.dtype.storage)
    except MemoryError:
        raise TensorshError(
            f"`{entry.name}` needs {nbytes / 2**30:,.1f} GiB, which is more memory than is free",
            "`stats`, `fits` and `compare` go through a collection without holding its tensors",
        ) from None


def fill(array: HostArray, stream: BinaryIO, entry: Entry) -> HostArray:
    view = array.view(np.uint8).data
    while view:
        count = stream.readinto(view[:_BYTES_PER_READ])  # type: ignore[attr-defined]
        if not count:
            raise TensorshError(f"the file is truncated: the data of `{entry.name}` ends early")
        view = view[count:]
    return array


def normalized(array: HostArray, entry: Entry, big_endian: bool) -> HostArray:
    """Fresh bytes as kernels expect them: in native order, with no stray bits."""
    dtype = entry.dtype
    if big_endian:
        array.byteswap(inplace=True)
    if dtype is dtypes.bool_:
        return np.asarray(array.view(np.uint8) != 0)
    if dtype.bits < 8 and array.max(initial=0) >> dtype.bits:
        raise TensorshError(
            f"`{entry.name}` has bytes that are not {dtype} values, each in a byte of its own",
            "if they are packed, load them as u8 and take them apart with `&` and `>>`",
        )
    return array
