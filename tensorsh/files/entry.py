"""One named tensor of a collection: what it is, and how to get its data when that is wanted."""

from __future__ import annotations

import math
from collections.abc import Iterator
from copy import copy
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, Self

from tensorsh.core import dtypes, limits
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError

if TYPE_CHECKING:
    from tensorsh.files.source import Source
    from tensorsh.kernels.narrow import HostArray

Shape = tuple[int, ...]

# Elements handled at a time: enough to repay a kernel, and whole blocks of every packed format.
PIECE = 1 << 20


class Entry:
    """A subclass gives `pieces` or `read`, whichever suits it, and gets the other."""

    def __init__(self, name: str, dtype: DType, shape: Shape) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        self.stored_as = dtype.name  # In the file, which may be quantised.
        self.nbytes = self.size * dtype.itemsize  # In the file, likewise.

    def pieces(self) -> Iterator[HostArray]:
        """The elements in C order and in the dtype's storage, `PIECE` at a time."""
        from tensorsh.files.arrays import pieces_of

        return pieces_of(self.read())

    def read(self) -> HostArray:
        """The whole tensor, in memory that no file can change."""
        from tensorsh.files.arrays import allocate

        whole = allocate(self, self.size)
        for number, piece in enumerate(self.pieces()):
            whole[number * PIECE :][:PIECE] = piece
        return whole.reshape(self.shape)

    def named(self, name: str) -> Self:
        twin = copy(self)
        twin.name = name
        return twin


class Unsupported(Entry):
    """A tensor that can be listed but not used. Its bytes, if known, can be compared and copied."""

    def __init__(
        self,
        name: str,
        stored_as: str,
        shape: Shape,
        raw: Entry | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(name, dtypes.u8, shape)
        self.stored_as, self.raw, self.hint = stored_as, raw, hint
        self.nbytes = raw.nbytes if raw else 0

    def read(self) -> HostArray:
        raise self.refusal()

    def refusal(self) -> TensorshError:
        cause = f"`{self.name}` is stored as {self.stored_as}, which tensorsh cannot read"
        return TensorshError(cause, self.hint)


class Region(Protocol):
    """A file, or a member of an archive."""

    def stream(self, offset: int) -> BinaryIO: ...


class Dense(Entry):
    """Elements that follow one another in C order."""

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: Shape,
        region: Region,
        offset: int,
        big_endian: bool = False,
    ) -> None:
        super().__init__(name, dtype, shape)
        self.region, self.offset, self.big_endian = region, offset, big_endian

    def pieces(self) -> Iterator[HostArray]:
        with self.region.stream(self.offset) as stream:
            for start in range(0, self.size, PIECE):
                yield self._next(stream, min(PIECE, self.size - start))

    def read(self) -> HostArray:
        with self.region.stream(self.offset) as stream:
            return self._next(stream, self.size).reshape(self.shape)

    def _next(self, stream: BinaryIO, count: int) -> HostArray:
        from tensorsh.files.arrays import allocate, fill, normalized

        return normalized(fill(allocate(self, count), stream, self), self, self.big_endian)


class Strided(Entry):
    """A view of other elements, such as a transpose. Strides count elements."""

    def __init__(self, base: Entry, shape: Shape, strides: Shape) -> None:
        super().__init__(base.name, base.dtype, shape)
        self.base, self.strides = base, strides

    def read(self) -> HostArray:
        from numpy.lib.stride_tricks import as_strided

        steps = [
            stride * self.dtype.itemsize * (size > 1)
            for size, stride in zip(self.shape, self.strides, strict=True)
        ]
        return as_strided(self.base.read(), self.shape, steps)


class Nibbles(Entry):
    """Four-bit floats, two to a byte, the first in the low half."""

    def __init__(self, raw: Entry, shape: Shape) -> None:
        super().__init__(raw.name, dtypes.f4e2m1, shape)
        self.raw, self.nbytes = raw, raw.nbytes

    def pieces(self) -> Iterator[HostArray]:
        import numpy as np

        left = self.size
        for packed in self.raw.pieces():
            codes = np.stack([packed & 15, packed >> 4], axis=1).reshape(-1)[:left]
            left -= codes.size
            yield from (codes[at : at + PIECE] for at in range(0, codes.size, PIECE))


def raw_bytes(name: str, region: Region, offset: int, count: int) -> Dense:
    return Dense(name, dtypes.u8, (count,), region, offset)


def checked_shape(source: Source, name: str, sizes: Any) -> Shape:
    """A shape from a header, which may say anything."""
    if not isinstance(sizes, list | tuple) or any(type(n) is not int or n < 0 for n in sizes):
        raise source.damaged(f"the shape of `{name}` is not a list of sizes")
    source.check_limit(len(sizes), limits.RANK, f"axes, in `{name}`")
    if math.prod(size or 1 for size in sizes) >= 1 << 59:
        raise source.damaged(f"its header gives `{name}` a shape too large for any file")
    return tuple(sizes)
