"""Bare bytes, little-endian and in C order, as `fwrite` and `tofile` write them."""

from __future__ import annotations

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Dense
from tensorsh.files.formats.output import Output
from tensorsh.files.request import Request, stem
from tensorsh.files.source import Source

OPTIONS = ("dtype", "shape", "offset")


def _check_layout(dtype: DType) -> None:
    """Hardware keeps a tf32 in the high bits of its word, where tensorsh uses the low ones."""
    if 16 < dtype.bits < 32:
        raise TensorshError(
            f"a raw file cannot hold {dtype}: its {dtype.bits} bits have no standard layout",
            f"keep it in the file as f32, which is exact, and cast with `{dtype}(x)` after loading",
        )


def read(source: Source, request: Request) -> Collection:
    path, dtype, offset = source.path, request.dtype, request.offset or 0
    if dtype is None:
        raise TensorshError(
            f"{path} is in no format that tensorsh knows",
            "if it holds raw values, give their dtype and shape, as in `dtype=f32, shape=(2, -1)`",
        )
    _check_layout(dtype)
    if not 0 <= offset <= source.size:
        raise TensorshError(f"the offset {offset:,} is outside the {source.size:,} bytes of {path}")
    count, spare = divmod(source.size - offset, dtype.itemsize)
    if spare:
        raise TensorshError(
            f"{path} has {source.size - offset:,} bytes, which are not a whole number of {dtype}",
            "if it starts with a header, skip that with `offset=`",
        )
    entry = Dense(stem(path), dtype, request.shaped((count,), path), source, offset)
    return Collection(path, [entry], bare=True)


def write(output: Output, collection: Collection) -> None:
    entry = output.only(collection)
    _check_layout(entry.dtype)
    for piece in output.pieces(entry):
        output.file.write(piece.data)
