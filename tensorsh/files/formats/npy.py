"""NumPy's .npy: a Python literal that describes the array, and then its bytes."""

from __future__ import annotations

import ast
import math
import re
import warnings
from itertools import accumulate
from operator import mul
from typing import Any, BinaryIO

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.entry import (
    Dense,
    Entry,
    Region,
    Shape,
    Strided,
    Unsupported,
    checked_shape,
    raw_bytes,
)
from tensorsh.files.formats.output import Output
from tensorsh.files.request import Request, stem
from tensorsh.files.source import Source

OPTIONS = ("dtype",)
MAGIC = b"\x93NUMPY"

_HEADER_BYTES = 1 << 16
_DTYPES = {
    f"{dtype.kind[0]}{dtype.itemsize}": dtype
    for dtype in (dtypes.bool_, *dtypes.INTEGERS, dtypes.f16, dtypes.f32, dtypes.f64)
} | {"c8": dtypes.c64, "c16": dtypes.c128}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_KINDS = {
    "U": "text",
    "S": "bytes",
    "M": "dates",
    "m": "durations",
    "f16": "longdouble",
    "c32": "clongdouble",
}
NAMELESS = ("V1", "V2", "f1")  # What NumPy writes for the dtypes of ml_dtypes.


def read(source: Source, request: Request) -> Collection:
    entries: list[Entry] = []
    end = 0
    # Calling np.save again on an open file appends another array.
    while not entries or end < source.size:
        if entries and source.stream(end).read(len(MAGIC)) != MAGIC:
            raise source.damaged(f"its header accounts for only {end:,} of {source.size:,} bytes")
        entry, end = parse(source, source, end, source.size, stem(source.path), request)
        entries.append(entry)
    if len(entries) > 1:
        return Collection(source.path, (x.named(f"arr_{n}") for n, x in enumerate(entries)))
    if request.dtype not in (None, entry.dtype) and not isinstance(entry, Unsupported):
        raise TensorshError(
            f"{source.path} holds {entry.dtype}, not {request.dtype}",
            f"once it is loaded, `{request.dtype}(x)` converts its values, "
            f"and `bitcast(x, {request.dtype})` keeps its bits",
        )
    return Collection(source.path, entries, bare=True)


def parse(
    source: Source, region: Region, start: int, size: int, name: str, request: Request
) -> tuple[Entry, int]:
    """The array at `start` of a region that has `size` bytes, and where it ends."""
    with region.stream(start) as stream:
        descr, fortran, sizes = _header(source, stream, name)
        offset = stream.tell()
    shape = checked_shape(source, name, sizes)
    itemsize = itemsize_of(descr)
    if itemsize is None:  # A pickle follows, and its length is not recorded.
        raw, hint = raw_bytes(name, region, offset, size - offset), "they are pickled"
        return Unsupported(name, "objects", shape, [raw], repr(descr), hint), size
    end = offset + math.prod(shape) * itemsize
    if end > size:
        raise source.truncated(
            f"by its header, `{name}` has {end - offset:,} bytes, but only {size - offset:,} follow"
        )
    return array(name, descr, shape, fortran, region, offset, request.dtype), end


def array(
    name: str,
    descr: Any,
    shape: Shape,
    fortran: bool,
    region: Region,
    offset: int,
    stated: DType | None,
) -> Entry:
    """`descr` is NumPy's description of the dtype, such as `<f4` or a list of fields."""
    itemsize = itemsize_of(descr) or 0

    def view(dtype: DType, *inner: int) -> Entry:
        """Reinterpret each element as several of another dtype, along a new last axis."""
        entry = Dense(name, dtype, (*shape, *inner), region, offset, descr[:1] == ">")
        steps = tuple(accumulate(shape, mul, initial=math.prod(inner)))[:-1]
        return Strided(entry, entry.shape, steps + (1,) * len(inner)) if fortran else entry

    if not isinstance(descr, str):
        parts, advice = [view(dtypes.u8, itemsize)], "save each field by itself"
        return Unsupported(name, "records", shape, parts, repr(descr), advice)
    code = descr.lstrip("<>|=")
    dtype, hint = _dtype(code, stated)
    if dtype:
        return view(dtype)
    stored_as = _KINDS.get(code) or _KINDS.get(code[:1], code)
    return Unsupported(name, stored_as, shape, [view(dtypes.u8, itemsize)], descr, hint)


def itemsize_of(descr: Any) -> int | None:
    """None for objects, and for records that hold some."""
    match descr:
        case str() if found := re.fullmatch(r"[<>|=]?([a-zA-NP-Z])(\d{1,9})(\[\w+\])?", descr):
            return int(found[2]) * (4 if found[1] == "U" else 1)
        case (_, kind) if type(descr) is tuple:
            return itemsize_of(kind)
        case (_, kind, tuple(sizes)) if type(descr) is tuple:
            size, valid = itemsize_of(kind), all(type(n) is int and n >= 0 for n in sizes)
            return size and size * math.prod(sizes) if valid else None
        case list() if None not in (fields := list(map(itemsize_of, descr))):
            return sum(size or 0 for size in fields)
    return None


def _dtype(code: str, stated: DType | None) -> tuple[DType | None, str]:
    if code not in NAMELESS:
        return _DTYPES.get(code), ""
    if stated and stated.itemsize == int(code[1]):
        return stated, ""
    likely = {"V2": "bf16", "V1": "f8e4m3", "f1": "f8e5m2"}[code]
    return None, f"NumPy did not record its dtype; give that, as in `dtype={likely}`"


def _header(source: Source, stream: BinaryIO, name: str) -> tuple[Any, bool, Any]:
    opening = stream.read(8)
    if not opening.startswith(MAGIC[: len(opening)]):
        raise source.damaged(f"`{name}` does not start as a NumPy array does")
    length = int.from_bytes(stream.read(2 if opening[6:7] == b"\1" else 4), "little")
    source.check_limit(length, _HEADER_BYTES, "bytes of header")
    text = stream.read(length)
    if not text or len(text) < length:
        raise source.truncated(f"the header of `{name}` ends early")
    try:
        with warnings.catch_warnings(action="ignore"):
            # Python 2 wrote sizes as 3L.
            header = ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text.decode("latin-1")))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        header = None
    match header:
        case {"descr": str() | list() as descr, "fortran_order": bool(fortran), "shape": sizes}:
            return descr, fortran, sizes
    raise source.damaged(f"the header of `{name}` does not give a dtype, an order and a shape")


def write(output: Output, collection: Collection) -> None:
    write_array(output, output.file, output.only(collection))


def check_dtype(entry: Entry) -> None:
    if isinstance(entry, Unsupported):
        raise entry.refusal()
    if entry.dtype not in _CODES:
        raise TensorshError(
            f"NumPy's files cannot hold {entry.dtype}: it would come back as nameless bytes",
            "save it as .safetensors, or " * (entry.dtype in dtypes.ALL)
            + "cast it to f32, which is exact",
        )


def write_array(output: Output, file: Any, entry: Entry) -> None:
    from numpy.lib.format import write_array_header_1_0

    check_dtype(entry)
    descr = "<|"[entry.dtype.itemsize == 1] + _CODES[entry.dtype]
    header = {"descr": descr, "fortran_order": False, "shape": entry.shape}
    write_array_header_1_0(file, header)
    for piece in output.pieces(entry):
        file.write(piece.data)
