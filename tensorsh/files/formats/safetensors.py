"""safetensors: the length of a JSON header, the header, and the tensors' bytes with no gaps."""

from __future__ import annotations

import json
import math
import re
from itertools import groupby
from typing import Any

from tensorsh.core import dtypes
from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.entry import (
    Dense,
    Entry,
    Packed,
    Unsupported,
    checked_shape,
    raw_bytes,
)
from tensorsh.files.formats.config import json_object
from tensorsh.files.formats.output import Output
from tensorsh.files.metadata import summary
from tensorsh.files.request import Request
from tensorsh.files.source import Source

OPTIONS = ()

_METADATA = "__metadata__"
_DTYPES = {
    **{t.name.upper(): t for t in (dtypes.bool_, *dtypes.INTEGERS, *dtypes.FLOATS[-4:])},
    "F8_E4M3": dtypes.f8e4m3,
    "F8_E5M2": dtypes.f8e5m2,
    "F8_E4M3FNUZ": dtypes.f8e4m3fnuz,
    "F8_E5M2FNUZ": dtypes.f8e5m2fnuz,
    "F8_E8M0": dtypes.f8e8m0,
    "F4": dtypes.f4e2m1,
    "C64": dtypes.c64,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
# These cannot be loaded, but can be copied between files.
_COPIED = {"F6_E2M3": "F6_E2M3", "F6_E3M2": "F6_E3M2"}


def read(source: Source, request: Request) -> Collection:
    length = int.from_bytes(source.read(0, 8), "little")
    source.require(8 + length, "its header")
    header = json_object(source, 8, length, "its header")
    metadata = header.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise source.damaged("its metadata is not made of strings")
    placed = [_entry(source, name, fields, 8 + length) for name, fields in header.items()]
    end = 8 + length
    for start, entry in sorted(placed, key=lambda pair: (pair[0], pair[1].nbytes)):
        if start != end:
            fault = "overlaps another tensor" if start < end else "follows a gap"
            raise source.damaged(f"by its header, the data of `{entry.name}` {fault}")
        end += entry.nbytes
    if end != source.size:
        raise source.damaged(f"its header accounts for only {end:,} of its {source.size:,} bytes")
    entries = sorted((entry for _, entry in placed), key=lambda entry: natural(entry.name))
    # The safetensors library sorts the names of each dtype, which loses the order of writing.
    runs = [[x.name for _, x in run] for _, run in groupby(placed, lambda x: x[1].stored_as)]
    grouped = len(runs) == len({entry.stored_as for entry in entries})
    resorted = grouped and all(run == sorted(run) for run in runs)
    return Collection(source.path, entries, metadata, order=() if resorted else list(header))


def natural(name: str) -> str:
    """A sort key by which layer 2 comes before layer 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def _entry(source: Source, name: str, fields: Any, base: int) -> tuple[int, Entry]:
    match fields:
        case {"dtype": str(code), "shape": sizes, "data_offsets": [int(start), int(end)]} if (
            0 <= start <= end < 1 << 64
        ):
            shape = checked_shape(source, name, sizes)
        case _:
            raise source.damaged(f"its header lacks a valid dtype, shape or offsets for `{name}`")
    source.require(base + end, f"the data of `{name}`")
    raw = raw_bytes(name, source, base + start, end - start)
    if code not in _DTYPES:
        return raw.offset, Unsupported(name, code, shape, [raw])
    dtype = _DTYPES[code]
    if math.prod(shape) * dtype.bits != 8 * raw.size:
        raise source.damaged(
            f"its header gives `{name}` {raw.size:,} bytes, "
            f"which is not the size of {dtype}{list(shape)}"
        )
    if dtype is dtypes.f4e2m1:
        return raw.offset, Packed(raw, shape, dtype, dtype.bits)
    return raw.offset, Dense(name, dtype, shape, source, raw.offset)


def write(output: Output, collection: Collection) -> None:
    # Transformers refuses a file whose metadata does not say which framework's layout it has.
    metadata = {key: summary(value) for key, value in collection.metadata.items()}
    header: dict[str, Any] = {_METADATA: {"format": "pt"} | metadata} if metadata else {}
    # With the widest elements first, every tensor is aligned for a reader that maps the file.
    entries = sorted(collection, key=lambda entry: -_bits(entry))
    header |= dict.fromkeys(x for x in collection.in_file_order() if x != _METADATA)
    end = 0
    for entry in entries:
        start, end = end, end + entry.size * _bits(entry) // 8
        header[entry.name] = {
            "dtype": _code(entry),
            "shape": entry.shape,
            "data_offsets": (start, end),
        }
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    output.file.write(len(text).to_bytes(8, "little") + text)
    for entry in entries:
        for piece in output.pieces(_copied(entry) or entry):
            packed = entry.dtype is dtypes.f4e2m1
            output.file.write((piece[::2] | piece[1::2] << 4 if packed else piece).data)


def _bits(entry: Entry) -> int:
    return 8 * entry.nbytes // max(1, entry.size) if _copied(entry) else entry.dtype.bits


def _copied(entry: Entry) -> Entry | None:
    if isinstance(entry, Unsupported) and entry.stored_as in _COPIED and entry.parts:
        return entry.parts[0]
    return None


def _code(entry: Entry) -> str:
    if entry.name == _METADATA:
        raise TensorshError(f"safetensors keeps the name {_METADATA} for itself")
    if _copied(entry):
        return _COPIED[entry.stored_as]
    cannot = f"safetensors cannot hold `{entry.name}`"
    if isinstance(entry, Unsupported):
        raise entry.refusal()
    if entry.dtype not in _CODES:
        hint = "save its bits with `bitcast`, or cast it to f32, which is exact"
        hint = "cast it to c64, or save it as .npy or .npz" if entry.dtype.is_complex else hint
        raise TensorshError(f"{cannot}, of dtype {entry.dtype}", hint)
    if entry.size * entry.dtype.bits % 8:
        raise TensorshError(f"{cannot}: {entry.dtype} values are stored in pairs")
    return _CODES[entry.dtype]
