"""The cells of a table as an array, in a dtype that loses none of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from tensorsh.core.dtypes import DType, bool_
from tensorsh.core.errors import TensorshError
from tensorsh.core.progress import progress
from tensorsh.files.formats.text.cells import BLANK, BOOLS, is_missing, plain
from tensorsh.files.formats.text.table import Table
from tensorsh.files.request import Request
from tensorsh.kernels.narrow import HostArray

_HEX_WORD = re.compile(r"\s*0[xX][\da-fA-F]+\s*")
_BATCH = 1 << 14


class _Batch(NamedTuple):
    lines: list[int]
    cells: list[str]

    def line_of(self, at: int) -> int:
        return self.lines[at * len(self.lines) // len(self.cells)]


def parse(table: Table, request: Request) -> HostArray:
    """bool, i64 or u64 if every cell is one, and else f64. An integer dtype is read exactly."""
    reader = _Reader(table, {"point": ".", "comma": ","}.get(request.decimal or "") or _mark(table))
    dtype = request.dtype
    if dtype is not None:
        return reader.each(
            lambda b: reader.floats(b, False) if dtype.is_float else reader.exact(b, dtype)
        )
    for attempt in (_bools, reader.integers("int64"), reader.integers("uint64")):
        with suppress(ValueError, OverflowError, KeyError):
            return reader.each(attempt)
    return reader.each(lambda batch: reader.floats(batch, True))


def _mark(table: Table) -> str:
    """The decimal mark, from the first cell that is unambiguous."""
    unsure: dict[str, tuple[int, str]] = {}  # Such as 1,234 and 1.234.
    for line, cells in table.rows():
        if "." in (text := "".join(cells)) or "," in text:
            for cell in cells:
                point, comma = plain(cell, "."), plain(cell, ",")
                if point != comma:
                    if point is None or comma is None:
                        return "," if point is None else "."
                    unsure.setdefault("," if "," in cell else ".", (line, cell))
    # Spreadsheets use semicolons in locales where the comma is the decimal mark.
    usual, other = ",." if table.delimiter == ";" else ".,"
    if other in unsure and usual not in unsure:
        line, cell = unsure[other]
        raise table.fault(
            line,
            f"in `{cell.strip()}`, the `{other}` may mark decimals or thousands",
            'give the decimal mark: `decimal="point"` or `decimal="comma"`',
        )
    return usual


def _bools(batch: _Batch) -> HostArray:
    return np.array([BOOLS[cell.strip(BLANK).lower()] for cell in batch.cells], bool)


def _is_rounded_integer(literal: str) -> bool:
    """Whether f64 would round an integer written in full, such as `9007199254740993.0`."""
    number = Decimal(literal)
    return int(number.as_tuple().exponent) <= 0 and number == int(number) != float(number)


class _Reader:
    def __init__(self, table: Table, mark: str) -> None:
        self.table, self.mark = table, mark
        self.missing = 0

    def each(self, convert: Callable[[_Batch], HostArray]) -> HostArray:
        source, parts, self.missing = self.table.source, [], 0
        with progress(source.size, "B", source.path) as advance:
            for batch in self._batches():
                parts.append(convert(batch))
                advance(len(batch.cells) + sum(map(len, batch.cells)))
        if self.missing:
            self.table.remarks.append(f"missing values are read as NaN ({self.missing:,})")
        return np.concatenate(parts)

    def integers(self, dtype: str) -> Callable[[_Batch], HostArray]:
        def convert(batch: _Batch) -> HostArray:
            try:
                return np.array(list(map(int, batch.cells)), dtype)
            except ValueError:
                return np.array([int(plain(cell, self.mark) or "") for cell in batch.cells], dtype)

        return convert

    def floats(self, batch: _Batch, exact_integers: bool) -> HostArray:
        values = None
        if self.mark == ".":
            with suppress(ValueError):
                values = np.array(list(map(float, batch.cells)))
        if values is None:
            for at, cell in enumerate(batch.cells if not exact_integers else ()):
                if _HEX_WORD.fullmatch(cell):
                    hint = "for bits, load it as an unsigned dtype and `bitcast`; else `cast` that"
                    raise self._fault(batch, at, "may be a float's bits, or a whole number", hint)
            values = np.array([float(self._literal(batch, at)) for at in range(len(batch.cells))])
            self.missing += sum(
                is_missing(batch.cells[at]) for at in np.flatnonzero(values != values)
            )
        large = np.isfinite(values) & (abs(values) >= 2**53)
        for at in np.flatnonzero(large).tolist() if exact_integers else ():
            literal = self._literal(batch, at)
            if _is_rounded_integer(literal):
                raise self.table.fault(
                    batch.line_of(at),
                    f"f64 would round {literal[:40]}",
                    "`dtype=i64` reads whole numbers exactly, `columns=` picks the columns that "
                    "hold them, and `dtype=f64` rounds",
                )
        return values

    def exact(self, batch: _Batch, dtype: DType) -> HostArray:
        if dtype is not bool_:
            with suppress(ValueError, OverflowError):
                return self.integers(dtype.storage)(batch)
        values = []
        for at in range(len(batch.cells)):
            literal = self._literal(batch, at)
            value = None
            with suppress(ArithmeticError):
                value = Decimal(literal) if abs(float(literal)) < 1e20 else None
            if value is None or value != int(value) or not dtype.min <= int(value) <= dtype.max:
                raise self._fault(batch, at, f"is not a value of {dtype}")
            values.append(int(value))
        return np.array(values, dtype.storage)

    def _literal(self, batch: _Batch, at: int) -> str:
        literal = plain(batch.cells[at], self.mark)
        if literal is None:
            hint = "`columns=` picks the columns that hold numbers"
            if plain(batch.cells[at], "." if self.mark == "," else ","):
                hint = f"the decimal mark of this file is taken to be `{self.mark}`"
            raise self._fault(batch, at, "is not a number", hint)
        return literal

    def _fault(self, batch: _Batch, at: int, why: str, hint: str | None = None) -> TensorshError:
        return self.table.fault(batch.line_of(at), f"`{batch.cells[at].strip()[:40]}` {why}", hint)

    def _batches(self) -> Iterator[_Batch]:
        batch = _Batch([], [])
        for line, cells in self.table.rows():
            if len(batch.cells) >= _BATCH:
                yield batch
                batch = _Batch([], [])
            batch.lines.append(line)
            batch.cells.extend(cells)
        yield batch
