"""GGUF. The gguf package only dequantises here: its reader maps the file and takes seconds."""

from __future__ import annotations

import math
import os
import re
import struct
from bisect import bisect
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from tensorsh.core import dtypes, limits
from tensorsh.core.errors import TensorshError
from tensorsh.core.extras import extra
from tensorsh.files.collection import Collection
from tensorsh.files.entry import PIECE, Dense, Entry, Shape, Unsupported, checked_shape, raw_bytes
from tensorsh.files.request import Request
from tensorsh.files.source import HEADER_BYTES, TENSORS, Source

if TYPE_CHECKING:
    from tensorsh.kernels.narrow import HostArray

OPTIONS = ()

_PLAIN = {0: "f32", 1: "f16", 24: "i8", 25: "i16", 26: "i32", 27: "i64", 28: "f64", 30: "bf16"}
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_SHORT_LIST = 16  # The floats of a longer one are never shown, so they are not shortened.
_MOST_VALUES = 1 << 23


class Quantized(Entry):
    def __init__(self, raw: Dense, shape: Shape, kind: int, label: str) -> None:
        super().__init__(raw.name, dtypes.f32, shape)
        self.raw, self.kind, self.stored_as, self.nbytes = raw, kind, label, raw.nbytes

    def pieces(self) -> Iterator[HostArray]:
        import numpy as np

        gguf = _gguf()
        with self.raw.region.stream(self.raw.offset) as stream:
            for start in range(0, self.size, PIECE):
                data = stream.read(min(PIECE, self.size - start) * self.nbytes // self.size)
                with np.errstate(all="ignore"):
                    kind = gguf.GGMLQuantizationType(self.kind)
                    values = gguf.dequantize(np.frombuffer(data, np.uint8), kind)
                yield np.ascontiguousarray(values, np.float32)


def read(source: Source, request: Request) -> Collection:
    entries, metadata = _read_part(source)
    parts = metadata.get("split.count", 0)
    first = re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", os.path.basename(source.path), re.DOTALL)
    if not first or parts != int(first[2]):
        alone = type(parts) is int and parts > 1
        notes = [f"{source.path} is just one of {parts} parts"] * alone
        omitted = ["the other parts"] * alone
        return Collection(source.path, entries, metadata, notes=notes, omitted=omitted)
    for number in range(2, parts + 1):
        entries += _read_part(Source(source.beside(f"{first[1]}-{number:05}-of-{first[2]}.gguf")))[
            0
        ]
    return Collection(source.path, entries, metadata)


def _gguf() -> Any:
    return extra("gguf", "gguf", "a quantised GGUF file")


def _read_part(source: Source) -> tuple[list[Entry], dict[str, Any]]:
    header = _Header(source)
    if header.take(4) != b"GGUF":
        raise source.damaged("it does not start as a GGUF file does")
    version = header.number("I")
    if version not in (2, 3):
        kind = f"of version {version}" if version & 0xFFFF else "big-endian"
        raise TensorshError(f"{source.path} is {kind}; tensorsh reads little-endian GGUF 2 and 3")
    tensors, fields = header.count(), header.count()
    source.check_limit(tensors, TENSORS, "tensors")
    metadata = {header.text(): header.value(header.number("I"), 0) for _ in range(fields)}
    described = [header.tensor() for _ in range(tensors)]
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1:
        raise source.damaged("its alignment is not a positive integer")
    base = header.position + -header.position % alignment
    starts = sorted(base + at for *_, at in described)
    ends = [*starts, source.size]
    entries = [
        _entry(source, name, shape, kind, base + at, ends[bisect(starts, base + at)])
        for name, shape, kind, at in described
    ]
    placed = zip((offset for *_, offset in described), entries, strict=True)
    spans = sorted((offset, offset + x.nbytes, x.name) for offset, x in placed if x.nbytes)
    for (_, end, _), (start, _, name) in pairwise(spans):
        if start < end:
            raise source.damaged(f"by its header, the data of `{name}` overlaps another tensor")
    return entries, metadata


def _entry(
    source: Source, name: str, shape: Shape, kind: int, offset: int, following: int
) -> Entry:
    if kind in _PLAIN:
        entry: Entry = Dense(name, dtypes.named(_PLAIN[kind]), shape, source, offset)
    else:
        entry = _quantized(source, name, shape, kind, offset, following)
    source.require(entry.nbytes and offset + entry.nbytes, f"the data of `{name}`")
    return entry


def _quantized(
    source: Source, name: str, shape: Shape, kind: int, offset: int, following: int
) -> Entry:
    gguf = _gguf()
    if kind not in gguf.GGML_QUANT_SIZES:
        raw = raw_bytes(name, source, offset, max(1, following - offset))  # With any padding.
        hint = "a newer gguf package may know it"
        return Unsupported(name, f"GGML type {kind}", shape, [raw], hint=hint)
    known = gguf.GGMLQuantizationType(kind)
    block, block_bytes = gguf.GGML_QUANT_SIZES[known]
    if not shape or shape[-1] % block:
        raise source.damaged(f"the rows of `{name}` are not whole blocks of {known.name}")
    size = math.prod(shape)
    raw = raw_bytes(name, source, offset, size // block * block_bytes)
    if not hasattr(gguf.quants, known.name):
        return Unsupported(name, known.name, shape, [raw])
    return Quantized(raw, shape, kind, known.name)


class _Header:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.stream = source.stream()
        self.position = self.values = 0

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > min(self.source.size, HEADER_BYTES):
            self.source.require(self.position, "its header")
            self.source.check_limit(self.position, HEADER_BYTES, "bytes of header")
        return self.stream.read(count)

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def count(self) -> int:
        """The number of items that follow. Each takes at least a byte."""
        count: int = self.number("Q")
        self.source.require(self.position + count, "its header")
        self.values += count
        self.source.check_limit(self.values, _MOST_VALUES, "values in its header")
        return count

    def text(self) -> str:
        return self.take(int.from_bytes(self.take(8), "little")).decode(errors="backslashreplace")

    def value(self, kind: int, depth: int) -> Any:
        if kind in _NUMBERS:
            number = self.number(_NUMBERS[kind])
            return _shortest(number) if _NUMBERS[kind] == "f" else number
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY:
            raise self.source.damaged(f"its metadata has a value of the unknown type {kind}")
        self.source.check_limit(depth, limits.NESTING, "levels of nesting")
        kind, count = self.number("I"), self.count()
        if kind in _NUMBERS and count > _SHORT_LIST:
            code = f"<{count}{_NUMBERS[kind]}"
            return struct.unpack(code, self.take(struct.calcsize(code)))
        return tuple(self.value(kind, depth + 1) for _ in range(count))

    def tensor(self) -> tuple[str, Shape, int, int]:
        name, rank = self.text(), self.number("I")
        self.source.check_limit(rank, limits.RANK, f"axes, in `{name}`")
        sizes = [self.number("Q") for _ in range(rank)]  # The innermost comes first.
        shape = checked_shape(self.source, name, sizes[::-1])
        return name, shape, self.number("I"), self.number("Q")


def _shortest(value: float) -> float:
    """The shortest decimal that rounds to this f32."""
    short = float(f"{value:.6g}")
    return short if struct.pack("<f", short) == struct.pack("<f", value) else value
