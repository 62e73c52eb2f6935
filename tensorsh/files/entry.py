"""One named tensor of a collection: what it is, and how to get its data when that is wanted."""

from __future__ import annotations

import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Protocol, Self

from tensorsh.core import dtypes, limits
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError

if TYPE_CHECKING:
    from tensorsh.files.source import Source
    from tensorsh.ir.tensor import Tensor
    from tensorsh.kernels.narrow import HostArray
    from tensorsh.runtime.runtime import Runtime

Shape = tuple[int, ...]

# Elements handled at a time: enough to repay a kernel, and whole blocks of every packed format.
PIECE = 1 << 20


class Origin(NamedTuple):
    path: str  # Absolute.
    format: str
    name: str  # In that file.


class Entry:
    """A subclass gives `pieces` or `read`, whichever suits it, and gets the other."""

    origin: Origin | None = None

    def __init__(self, name: str, dtype: DType, shape: Shape) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        self.stored_as = dtype.name  # In the file, which may be quantised.
        self.nbytes = self.size * dtype.itemsize  # In the file, likewise.

    def pieces(self) -> Iterator[HostArray]:
        """The elements in C order and in the dtype's storage, `PIECE` at a time."""
        from tensorsh.files.buffers import pieces_of

        return pieces_of(self.read(), PIECE)

    def read(self) -> HostArray:
        """The whole tensor, in memory that no file can change."""
        from tensorsh.files.buffers import allocate

        whole = allocate(self.name, self.dtype, self.size)
        for number, piece in enumerate(self.pieces()):
            whole[number * PIECE :][:PIECE] = piece
        return whole.reshape(self.shape)

    def take(self, runtime: Runtime) -> Tensor:
        return runtime.upload(self.read(), self.dtype)

    def named(self, name: str) -> Self:
        twin = copy(self)
        twin.name = name
        return twin


class Unsupported(Entry):
    """A tensor that can be listed but not used.

    It can be compared if its `parts` are known: with `encoding`, they are all that is stored of it.
    """

    def __init__(
        self,
        name: str,
        stored_as: str,
        shape: Shape,
        parts: Sequence[Entry] | None = None,
        encoding: str = "",
        hint: str | None = None,
    ) -> None:
        super().__init__(name, dtypes.u8, shape)
        self.stored_as, self.parts, self.encoding, self.hint = stored_as, parts, encoding, hint
        self.nbytes = sum(part.nbytes for part in parts or ())

    def read(self) -> HostArray:
        raise self.refusal()

    def refusal(self) -> TensorshError:
        cause = f"`{self.name}` is stored as {self.stored_as}, which tensorsh cannot read"
        return TensorshError(cause, self.hint)


class Region(Protocol):
    """A file, or a member of an archive."""

    def stream(self, offset: int) -> BinaryIO: ...


class Embedded(NamedTuple):
    """Bytes that came with a header."""

    data: bytes

    def stream(self, offset: int) -> BinaryIO:
        stream = io.BytesIO(self.data)
        stream.seek(offset)
        return stream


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
        from tensorsh.files.buffers import allocate, fill, normalized

        array = fill(allocate(self.name, self.dtype, count), stream, self.name)
        return normalized(array, self.name, self.dtype, self.big_endian)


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


class Reshaped(Entry):
    def __init__(self, base: Entry, shape: Shape) -> None:
        super().__init__(base.name, base.dtype, shape)
        self.base = base

    def pieces(self) -> Iterator[HostArray]:
        return self.base.pieces()


class Packed(Entry):
    """Elements of under 8 bits, with the first in the lowest bits. Integers become i8 or u8."""

    def __init__(self, raw: Entry, shape: Shape, dtype: DType, bits: int) -> None:
        super().__init__(raw.name, dtype, shape)
        self.raw, self.bits, self.nbytes = raw, bits, raw.nbytes

    def pieces(self) -> Iterator[HostArray]:
        from tensorsh.files.buffers import unpacked

        return unpacked(self.raw.pieces(), self.bits, self.dtype, self.size, PIECE)


def raw_bytes(name: str, region: Region, offset: int, count: int) -> Dense:
    return Dense(name, dtypes.u8, (count,), region, offset)


def opaque_file(name: str, region: Region, size: int) -> Unsupported:
    return Unsupported(name, "a file", (), [raw_bytes(name, region, 0, size)])


def numbered(entries: Iterable[Entry]) -> Iterator[Entry]:
    """With `#2`, `#3` and so on after a name that is taken."""
    seen: Counter[str] = Counter()
    for entry in entries:
        seen[entry.name] += 1
        yield entry.named(f"{entry.name}#{seen[entry.name]}") if seen[entry.name] > 1 else entry


def checked_shape(source: Source, name: str, sizes: Any) -> Shape:
    """A shape from a header, which may say anything."""
    if not isinstance(sizes, list | tuple) or any(type(n) is not int or n < 0 for n in sizes):
        raise source.damaged(f"the shape of `{name}` is not a list of sizes")
    source.check_limit(len(sizes), limits.RANK, f"axes, in `{name}`")
    if math.prod(size or 1 for size in sizes) >= 1 << 59:
        raise source.damaged(f"its header gives `{name}` a shape too large for any file")
    return tuple(sizes)
