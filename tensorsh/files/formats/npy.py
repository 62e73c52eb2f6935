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
from tensorsh.files.request import Request, stem
from tensorsh.files.saving import Output
from tensorsh.files.source import Source

OPTIONS = ("dtype",)
MAGIC = b"\x93NUMPY"

_HEADER_BYTES = 1 << 16
_DTYPES = {
    f"{dtype.kind[0]}{dtype.itemsize}": dtype
    for dtype in (dtypes.bool_, *dtypes.INTEGERS, dtypes.f16, dtypes.f32, dtypes.f64)
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_KINDS = {"c": "complex", "O": "objects", "U": "text", "S": "bytes", "M": "dates", "m": "durations"}
_NAMELESS = ("V1", "V2", "f1")  # What NumPy writes for the dtypes of ml_dtypes.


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
    found = re.fullmatch(r"([<>|=]?)([a-zA-Z])(\d{0,9})(\[\w+\])?", str(descr))
    if not found or not found[3]:
        stored_as = "objects" if found else "records"
        hint = "they are pickled, and could run code" if found else "save each field by itself"
        return Unsupported(name, stored_as, shape, hint=hint), size
    order, kind, itemsize = found[1], found[2], int(found[3])
    end = offset + math.prod(shape) * itemsize * (4 if kind == "U" else 1)
    if end > size:
        raise source.truncated(
            f"by its header, `{name}` has {end - offset:,} bytes, but only {size - offset:,} follow"
        )
    dtype, hint = _dtype(f"{kind}{itemsize}", request)
    if dtype is None:
        stored_as = _KINDS.get(kind, f"{kind}{itemsize}") + (f"{8 * itemsize}" * (kind == "c"))
        raw = raw_bytes(name, region, offset, end - offset)
        return Unsupported(name, stored_as.replace("f16", "longdouble"), shape, raw, hint), end
    entry = Dense(name, dtype, shape, region, offset, order == ">")
    return (Strided(entry, shape, fortran_strides(shape)) if fortran else entry), end


def fortran_strides(shape: Shape) -> Shape:
    return tuple(accumulate(shape, mul, initial=1))[:-1]


def dtype_of(code: str) -> DType | None:
    return _DTYPES.get(code)


def _dtype(code: str, request: Request) -> tuple[DType | None, str]:
    if code not in _NAMELESS:
        return dtype_of(code), ""
    if request.dtype and request.dtype.itemsize == int(code[1]):
        return request.dtype, ""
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
            return descr if isinstance(descr, str) else "", fortran, sizes
    raise source.damaged(f"the header of `{name}` does not give a dtype, an order and a shape")


def write(output: Output, collection: Collection) -> None:
    write_array(output, output.file, output.only(collection))


def check_dtype(entry: Entry) -> None:
    if isinstance(entry, Unsupported):
        raise entry.refusal()
    if entry.dtype not in _CODES:
        raise TensorshError(
            f"NumPy's files cannot hold {entry.dtype}: it would come back as nameless bytes",
            "save it as .safetensors, or cast it to f32, which is exact",
        )


def write_array(output: Output, file: Any, entry: Entry) -> None:
    from numpy.lib.format import write_array_header_1_0

    check_dtype(entry)
    descr = "<|"[entry.dtype.itemsize == 1] + _CODES[entry.dtype]
    header = {"descr": descr, "fortran_order": False, "shape": entry.shape}
    write_array_header_1_0(file, header)
    for piece in output.pieces(entry):
        file.write(piece.data)
