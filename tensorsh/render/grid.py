"""A tensor as HTML: grids of values, shaded by magnitude, with each one's bits on hover."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product, takewhile, zip_longest
from typing import NamedTuple

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.core.phrases import counted
from tensorsh.ir.tensor import Tensor
from tensorsh.render import digits, shades
from tensorsh.render.html import inline, paragraph, preformatted, side_by_side
from tensorsh.render.layout import Display, Layout, Line, Piece, lines_of
from tensorsh.render.tensors import aligned, description, ends, excerpt, type_of, with_gaps

# With these, the longest values of the longest dtype stay within `html.MOST_BYTES`.
_MOST_CELLS = 400
_MOST_SLICES = 64
_MOST_EDGE = 5
_MOST_AXES = 8  # In a tooltip's index. The label of the slice has them all.
_CELL_LENGTH = 30
_EXACT_LENGTH = 120  # Every f32 fits.

_MOST_COLUMNS = 8  # At each end of an excerpt.


class Cell(NamedTuple):
    at: tuple[int, ...]
    value: bool | int | float
    word: int  # Its bits.
    shown: Piece


def tensor_html(tensor: Tensor, text: Layout, display: Display) -> str:
    """`text` is the tensor's layout as text: it has decided whether the tensor is large."""
    facts = list(takewhile(lambda line: line.text.startswith("# "), lines_of(text)))
    if facts or tensor.size > min(_MOST_CELLS, _MOST_SLICES * math.prod(tensor.shape[-2:])):
        return _large(tensor, facts or description(tensor, display), display)
    if not tensor.size:
        return preformatted([inline(lines_of(text)[0])])
    cells = _cells(tensor, [range(size) for size in tensor.shape], display)
    if not tensor.ndim:
        title = _hover(cells[0], tensor.dtype)
        return preformatted([f'<span title="{title}">{inline(lines_of(text)[0])}</span>'])
    grid = _Grid(tensor, _largest(cells), display.width)
    if tensor.ndim == 1:
        return _heading(tensor) + grid.vector(cells)
    size = math.prod(tensor.shape[-2:])
    slices = (grid.matrix(cells[at : at + size]) for at in range(0, len(cells), size))
    return _heading(tensor) + side_by_side(slices)


def _heading(tensor: Tensor) -> str:
    where = f"  {digits.size_in_bytes(tensor.nbytes)} on {tensor.device.name}"
    return paragraph(Line(Piece(type_of(tensor), "dtype"), Piece(where, "comment")))


def _large(tensor: Tensor, facts: list[Line], display: Display) -> str:
    from tensorsh.render.overview import overview

    leading = tensor.shape[:-2]
    edge = min(display.edge, _MOST_EDGE)
    rows = ends(tensor.shape[-2], edge) if tensor.ndim > 1 else []
    corners = dict.fromkeys([(0,) * len(leading), tuple(size - 1 for size in leading)])
    places = [[*([at] for at in corner), *[rows] * bool(rows)] for corner in corners]
    for side in range(_MOST_COLUMNS, 0, -1):
        columns = ends(tensor.shape[-1], side)
        slices = [_cells(tensor, [*place, columns], display) for place in places]
        widest = max(len(cell.shown.text) for cells in slices for cell in cells)
        if (widest + 3) * len(columns) <= display.width:
            break
    grid = _Grid(tensor, max(map(_largest, slices)), display.width)
    grids = [grid.matrix(cells) for cells in slices]
    if math.prod(leading) > 2:
        skipped = math.prod(leading) - 2
        between = Piece(f"… {counted(skipped, 'more slice')}", "comment")
        grids.insert(1, paragraph(Line(between)))
    # The first fact is the heading, and the comment sign of the others is for source text.
    statistics = "".join(paragraph(Line(*line.pieces[1:])) for line in facts[1:])
    return f"{_heading(tensor)}{statistics}{overview(tensor)}{''.join(grids)}"


def _cells(tensor: Tensor, positions: Sequence[Sequence[int]], display: Display) -> list[Cell]:
    whole = tuple(map(len, positions)) == tensor.shape
    part = tensor if whole else excerpt(tensor, positions)
    words = np.ravel(part.stored()).view(dtypes.unsigned(tensor.dtype).storage).tolist()
    cells = []
    for index, value, word in zip(
        product(*positions), part.values().ravel().tolist(), words, strict=True
    ):
        text, style = digits.element(value, tensor.dtype, display)
        cells.append(Cell(index, value, word, Piece(_cut(text, _CELL_LENGTH), style)))
    return cells


def _largest(cells: list[Cell]) -> float:
    return max((abs(cell.value) for cell in cells if math.isfinite(cell.value)), default=0)


class _Grid(NamedTuple):
    """Cells are lined up with spaces in a `pre`, which needs no style that a sanitiser removes."""

    tensor: Tensor
    largest: float  # The magnitude with the deepest shade.
    width: int

    def matrix(self, cells: list[Cell]) -> str:
        """Some rows and columns of the last two axes, under the label of their slice."""
        height, breadth = (1, *self.tensor.shape)[-2:]
        positions = list(dict.fromkeys(cell.at[-1] for cell in cells))
        count = len(positions)
        rows = [cell.at[-2] if self.tensor.ndim > 1 else 0 for cell in cells[::count]]
        columns = {at: self._column(str(at), cells[k::count]) for k, at in enumerate(positions)}
        gap = _Column(1, [_label("…")] * (len(rows) + 1))
        labels = [str(row) if self.tensor.ndim > 1 else "" for row in rows]
        lines = []
        if self.tensor.ndim > 2:
            lines.append(inline(Piece(f"[{', '.join(map(str, cells[0].at[:-2]))}, :, :]", "name")))
        for band in self._bands(with_gaps(columns, breadth, gap), len(labels[-1])):
            header, *body = _lines(labels, band)
            skipped = _label("⋮".rjust(len(labels[-1])))
            lines += [header, *with_gaps(dict(zip(rows, body, strict=True)), height, skipped)]
        return preformatted(lines)

    def vector(self, cells: list[Cell]) -> str:
        """In rows of a round length if one row would be too wide."""
        fitting = self.width // (max(len(cell.shown.text) for cell in cells) + 3)
        if len(cells) <= fitting:
            return self.matrix(cells)
        length = min(len(cells), next((n for n in (20, 10, 5, 4) if n <= fitting), 2))
        columns = [self._column(f"+{k}", cells[k::length]) for k in range(length)]
        return preformatted(_lines([str(at) for at in range(0, len(cells), length)], columns))

    def _column(self, title: str, cells: list[Cell]) -> _Column:
        pads = aligned([cell.shown for cell in cells], 1)
        inner = max(len(title), sum(pads[0]) + len(cells[0].shown.text))
        items = [_label(f" {title:>{inner}} ")]
        for cell, (_, right) in zip(cells, pads, strict=True):
            left = inner - right - len(cell.shown.text)
            shade = shades.background(cell.value, self.largest)
            items.append(
                f'<span style="background-color:{shade}" '
                f'title="{_hover(cell, self.tensor.dtype)}">'
                f"{inline(' ' * (left + 1), cell.shown, ' ' * (right + 1))}</span>"
            )
        return _Column(inner + 2, items)

    def _bands(self, columns: list[_Column], margin: int) -> Iterator[list[_Column]]:
        """The columns in runs that fit the width, since an exported page wraps a longer line."""
        band: list[_Column] = []
        for column in columns:
            if band and margin + 1 + sum(each.width for each in (*band, column)) > self.width:
                yield band
                band = []
            band.append(column)
        yield band


class _Column(NamedTuple):
    width: int  # In characters.
    items: list[str]  # The markup of its title, then of each cell.


def _lines(labels: list[str], columns: list[_Column]) -> list[str]:
    """The titles of the columns, and a line for each label."""
    margin = len(labels[-1])
    starts = [_label(f"{label:>{margin}} ") if margin else "" for label in ("", *labels)]
    rows = zip_longest(starts, *(column.items for column in columns), fillvalue="")
    return ["".join(row) for row in rows]


def _label(text: str) -> str:
    return inline(Piece(text, "comment"))


def _hover(cell: Cell, dtype: DType) -> str:
    """The index and every digit of the value; then its bits, by field and in hexadecimal."""
    index = cell.at if len(cell.at) <= _MOST_AXES else ("…", *cell.at[-2:])
    place = f"[{', '.join(map(str, index))}] = " if index else ""
    value, bits = cell.value, f"{cell.word:0{dtype.bits}b}"[-dtype.bits :]
    if dtype is dtypes.bool_:
        return f"{place}{value}"
    if dtype.is_float:
        sign = dtype.bits - dtype.exponent_bits - dtype.fraction_bits
        point = sign + dtype.exponent_bits
        fields = [bits[:sign], bits[sign:point], bits[point:]]
    else:
        fields = [bits[at : at + 8] for at in range(0, dtype.bits, 8)]
    exact = digits.exact(value) if dtype.is_float and math.isfinite(value) else str(value)
    note = " (subnormal)" * (cell.shown.style == "subnormal")
    return (
        f"{place}{_cut(exact, _EXACT_LENGTH)}{note}\n{' '.join(filter(None, fields))}\n"
        f"0x{cell.word:0{2 * dtype.itemsize}x}"
    )


def _cut(number: str, length: int) -> str:
    """Hundreds of digits lose their end, but not their magnitude."""
    if len(number) <= length:
        return number
    from decimal import Decimal

    mantissa, _, exponent = f"{Decimal(number):e}".partition("e")
    return f"{mantissa[: length - 7]}…e{exponent}"
