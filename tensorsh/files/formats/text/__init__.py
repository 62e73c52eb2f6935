"""CSV, TSV and space-separated columns."""

from __future__ import annotations

import os

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.errors import TensorshError
from tensorsh.files.arrays import Converted, InMemory
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry
from tensorsh.files.formats.output import Output
from tensorsh.files.formats.text.table import Table
from tensorsh.files.formats.text.values import parse
from tensorsh.files.request import Request, stem
from tensorsh.files.source import Source
from tensorsh.kernels.narrow import values_of

OPTIONS = ("dtype", "shape", "skip", "columns", "delimiter", "decimal", "empty")

_MOST_BYTES = 1 << 31
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}


def read(source: Source, request: Request) -> Collection:
    source.check_limit(source.size, _MOST_BYTES, "bytes of text")
    if b"\0" in source.read(0, min(source.size, 1024)):
        raise TensorshError(
            f"{source.path} is not UTF-8 text: it may be UTF-16, or binary",
            'save it as "CSV UTF-8"; for raw values, give `format="raw"` and `dtype`',
        )
    table = Table(source, request)
    values = parse(table, request).reshape(-1, len(table.columns))
    shaped = values.reshape(request.shaped(values.squeeze().shape, source.path))
    entry: Entry = InMemory(stem(source.path), dtypes.named(values.dtype.name), shaped)
    if request.dtype not in (None, entry.dtype):
        entry = Converted(entry, request.dtype, saturate=False)
    return Collection(source.path, [entry], bare=True, notes=table.notes())


def write(output: Output, collection: Collection) -> None:
    """Each float gets the digits of its exact value in f64, so that no reader needs its dtype."""
    entry = output.only(collection)
    if entry.dtype.is_complex:
        raise TensorshError(
            "text cannot hold complex numbers", "save it as .npy, or save its parts"
        )
    if len(entry.shape) > 2 or not entry.size:
        raise TensorshError(
            f"text cannot hold a tensor of shape {entry.shape}, only rows and columns of values",
            "save it as .npy or .safetensors" + ", or reshape it" * bool(entry.size),
        )
    delimiter = _DELIMITERS[os.path.splitext(output.path)[1].lower()]
    width, written = entry.shape[1] if len(entry.shape) == 2 else 1, 0
    for piece in output.pieces(entry):
        values = values_of(piece.view(np.uint8) if piece.dtype == bool else piece, entry.dtype)
        words = [delimiter] * (2 * piece.size)
        words[::2] = map(repr, values.tolist())
        row_ends = slice(2 * (-(written + 1) % width) + 1, None, 2 * width)
        words[row_ends] = "\n" * len(words[row_ends])
        output.file.write("".join(words).encode())
        written += piece.size
