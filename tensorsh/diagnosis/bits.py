"""A value taken apart: its stored fields, and what they mean."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from tensorsh.core.dtypes import DType, unsigned
from tensorsh.core.shown import Report
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Shape


class BitFields(NamedTuple):
    """One value's fields. A field that the dtype lacks, such as an integer's exponent, is None."""

    dtype: DType
    value: bool | int | float
    sign: int | None
    exponent: int | None  # Biased, as it is stored.
    fraction: int | None
    binary: str
    hex: str
    exact: str
    kind: str
    spacing: int | float | None


class Bits(Report):
    """The attributes of `BitFields`, for one value. For several values, each is a tuple."""

    _rows: list[BitFields]
    _sources: list[bool | int | float]  # Each element before any cast.
    _shape: Shape


def bit_fields(casts: Sequence[Tensor], sources: list[bool | int | float]) -> Bits:
    """Each element in each of its casts, element by element."""
    rows = [row for element in zip(*map(_fields, casts), strict=True) for row in element]
    columns = {name: tuple(row[k] for row in rows) for k, name in enumerate(BitFields._fields)}
    fields = rows[0]._asdict() if len(rows) == 1 else columns
    return Bits(**fields, _rows=rows, _sources=sources, _shape=casts[0].shape)


def _fields(x: Tensor) -> Iterator[BitFields]:
    words = x.stored().ravel().view(unsigned(x.dtype).storage).tolist()
    describe = _float if x.dtype.is_float else _integer
    for word, value in zip(words, x.values().ravel().tolist(), strict=True):
        yield describe(word, value, x.dtype)


def _integer(word: int, value: float, dtype: DType) -> BitFields:
    sign = int(value < 0) if dtype.kind == "int" else None
    binary = " ".join(f"{byte:08b}" for byte in word.to_bytes(dtype.itemsize))
    kind = "integer" if dtype.is_integer else "bool"
    return BitFields(dtype, value, sign, None, None, binary, _hex(word, dtype), str(value), kind, 1)


def _float(word: int, value: float, dtype: DType) -> BitFields:
    rest, fraction = divmod(word, 1 << dtype.fraction_bits)
    sign, exponent = divmod(rest, 1 << dtype.exponent_bits)
    signed, digits = dtype.specials != "scale", f"{word:0{dtype.bits}b}"
    cut = signed + dtype.exponent_bits
    finite = math.isfinite(value)
    return BitFields(
        dtype,
        value,
        sign if signed else None,
        exponent,
        fraction if dtype.fraction_bits else None,
        f"{digits[:signed]} {digits[signed:cut]} {digits[cut:]}".strip(),
        _hex(word, dtype),
        str(Decimal(value)).lower() if finite else str(value),
        _kind(value, fraction, dtype),
        dtype.spacing(value) if finite else None,
    )


def _kind(value: float, fraction: int, dtype: DType) -> str:
    if math.isnan(value):
        quiet = not dtype.has_inf or fraction >> (dtype.fraction_bits - 1)
        return "NaN" if quiet else "signalling NaN"
    if math.isinf(value) or not value:
        return "inf" if value else "zero"
    return "subnormal" if abs(value) < dtype.smallest_normal else "normal"


def _hex(word: int, dtype: DType) -> str:
    return f"0x{word:0{-(-dtype.bits // 4)}x}"
