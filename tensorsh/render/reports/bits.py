"""The layout of `bits`: one value in full, or a row for each of several."""

from __future__ import annotations

import math
from fractions import Fraction

from tensorsh.diagnosis.bits import BitFields, Bits
from tensorsh.diagnosis.measures.scanning import index_of
from tensorsh.render import digits
from tensorsh.render.figures import Cell, aside, facts, figure, subscript, wrapped
from tensorsh.render.layout import (
    Display,
    Layout,
    Line,
    Piece,
    Stack,
    Style,
    Table,
    comment,
    lines_of,
)
from tensorsh.render.values import layout

_LABEL_WIDTH = 10
_KIND_STYLES: dict[str, Style] = {
    "NaN": "nan",
    "signalling NaN": "nan",
    "inf": "inf",
    "subnormal": "subnormal",
}


@layout.register(Bits)
def _bits(report: Bits, display: Display) -> Layout:
    if len(report._rows) == 1:
        return _one(report._rows[0], report._sources[0], display)
    return _several(report, display) if report._rows else comment("no elements, so no bits")


def _one(row: BitFields, source: float, display: Display) -> Layout:
    dtype = row.dtype
    title = Line(Piece(dtype.name, "dtype"), "(", digits.element(row.value, dtype, display), ")")
    lines = [("bits", Line(_binary(row), "  ", row.hex))]
    if row.exponent is not None and row.spacing is not None:
        normal = row.kind == "normal"
        power = (row.exponent if normal else 1) - dtype.bias
        scale = f"2**({row.exponent} - {dtype.bias}) = " * normal + f"2**{power}"
        if row.sign is not None:
            lines.append(
                ("sign", Line(f"{row.sign}  ", comment(("positive", "negative")[row.sign])))
            )
        lines.append(("exponent", Line(f"{row.exponent}  ", comment(scale))))
        if row.fraction is not None:
            meaning = "1 + " * normal + f"{row.fraction}/2**{dtype.fraction_bits}"
            lines.append(("fraction", Line(f"{row.fraction}  ", comment(meaning))))
    lines.append(("class", Line(_kind(row))))
    if dtype.is_float and row.spacing is not None:
        lines.append(("spacing", Line(f"{row.spacing:.6g}  ", comment(_spacing(row)))))
    if (error := _rounding(row, source)) != 0:
        lines.append(("rounding", Line(figure(error), " ULP  ", comment(f"from {source}"))))
    exact = ("exact", wrapped(row.exact, display.width - _LABEL_WIDTH))
    return Stack([title, facts([*((name, [line]) for name, line in lines), exact])])


def _several(report: Bits, display: Display) -> Layout:
    casts = len(report._rows) // len(report._sources)
    shown = report._rows[: max(casts, display.elements)]
    errors = [_rounding(row, report._sources[at // casts]) for at, row in enumerate(shown)]
    keys: dict[str, list[Cell]] = {"dtype": [Piece(row.dtype.name, "dtype") for row in shown]}
    if len(report._sources) > 1:
        places = [index_of(at // casts, report._shape) for at in range(len(shown))]
        keys = {"at": [aside(subscript(place)) for place in places], **keys}
    floats = any(row.dtype.is_float for row in shown)
    stored: dict[str, list[Cell]] = {
        "sign exponent fraction" if floats else "bits": [_binary(row) for row in shown],
        "hex": [row.hex for row in shown],
    }
    meant: dict[str, list[Cell]] = {
        "class": [_kind(row) for row in shown],
        "spacing": [_spacing(row) for row in shown],
    }
    if any(errors):
        meant["rounding"] = [Line(figure(error), " ULP") for error in errors]
    meant["exact"] = [row.exact for row in shown]
    tables: list[Layout] = [_table(keys | stored | meant)]
    if max(line.width for line in lines_of(tables[0])) > display.width:
        tables = [_table(keys | stored), Line(), _table(keys | meant)]
    hidden = len(report._rows) - len(shown)
    return Stack(tables + [comment(f"and {hidden:,} more; index the tensor")] * bool(hidden))


def _table(columns: dict[str, list[Cell]]) -> Table:
    return Table(list(zip(*columns.values(), strict=True)), list(columns))


def _binary(row: BitFields) -> Line:
    if row.sign is None or row.exponent is None:
        return Line(row.binary)
    sign, exponent, *fraction = row.binary.split()
    return Line(Piece(sign, "warning"), " ", Piece(exponent, "good"), *(f" {x}" for x in fraction))


def _kind(row: BitFields) -> Piece:
    return Piece(row.kind, _KIND_STYLES.get(row.kind, ""))


def _spacing(row: BitFields) -> str:
    return "" if row.spacing is None else f"2**{math.frexp(row.spacing)[1] - 1}"


def _rounding(row: BitFields, source: float) -> float:
    """The signed error of the cast in ULP, which can be far too small for a float to find."""
    if row.value == source or (row.value != row.value and source != source):
        return 0
    if row.spacing is None or source != source or abs(source) == math.inf:
        return math.inf
    error = (Fraction(row.value) - Fraction(source)) / Fraction(row.spacing)
    return float(error) if abs(error) < 1e300 else math.inf
