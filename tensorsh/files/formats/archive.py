"""Zip archives, which .npz and PyTorch files are."""

from __future__ import annotations

import io
import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

from tensorsh.files.entry import Region
from tensorsh.files.source import TENSORS, Source

_FAULTS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,  # Encryption, or an unknown compression.
    ValueError,
)
_BEST_DEFLATE_RATIO = 1032
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class Archive:
    def __init__(self, source: Source) -> None:
        self.source = source

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source}

    @cached_property
    def zip(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self.source.stream())
        except _FAULTS:
            raise self.source.truncated("the zip directory at its end cannot be read") from None

    def members(self) -> list[Member]:
        found = [info for info in self.zip.infolist() if not info.filename.endswith("/")]
        self.source.check_limit(len(found), TENSORS, "members")
        for info in found:
            self.source.require(info.header_offset + info.compress_size, f"`{info.filename}`")
            ratio = 1 if info.compress_type == zipfile.ZIP_STORED else _BEST_DEFLATE_RATIO
            if info.header_offset < 0 or info.file_size > ratio * info.compress_size:
                raise self.source.damaged(f"its directory is wrong about `{info.filename}`")
        return [Member(self, info.filename, info.file_size) for info in found]


class Member(NamedTuple):
    archive: Archive
    name: str
    size: int

    def stream(self, offset: int) -> BinaryIO:
        """Its bytes, inflated as they are read, and checked against their CRC at the end."""
        return io.BufferedReader(_Inflating(self, offset))

    def located(self) -> tuple[Region, int]:
        """Its region and offset: the file itself, unless the member is compressed."""
        source, info = self.archive.source, self.archive.zip.getinfo(self.name)
        if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:
            return self, 0
        header = source.read(info.header_offset, _LOCAL_HEADER.size)
        signature, *lengths = _LOCAL_HEADER.unpack(header)
        if signature != b"PK\3\4":
            raise source.damaged(f"`{self.name}` is not where its directory says")
        start = info.header_offset + len(header) + sum(lengths)
        source.require(start + self.size, f"`{self.name}`")
        return source, start


class _Inflating(io.RawIOBase):
    def __init__(self, member: Member, position: int) -> None:
        self.member, self.position = member, position
        with self._faults():
            self.inner = member.archive.zip.open(member.name)
            while position and (passed := self.inner.read(min(position, 1 << 20))):
                position -= len(passed)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def readinto(self, buffer: Any) -> int:
        with self._faults():
            data = self.inner.read(len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            reason = f"`{self.member.name}` cannot be unpacked ({error})"
            raise self.member.archive.source.damaged(reason) from None
