"""A tensor as HTML: grids of values, shaded by magnitude, with each one's bits on hover."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product, takewhile
from typing import NamedTuple

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.ir.tensor import Tensor
from tensorsh.render import digits, shades
from tensorsh.render.html import inline, side_by_side
from tensorsh.render.layout import Display, Layout, Line, Piece, lines_of
from tensorsh.render.tensors import aligned, description, ends, excerpt, type_of, with_gaps

# With these, the longest values of the longest dtype stay within `html.MOST_BYTES`.
_MOST_CELLS = 400
_MOST_SLICES = 64
_MOST_EDGE = 5
_CELL_LENGTH = 30
_EXACT_LENGTH = 120  # Every f32 fits.

_GAP = '<th class="t-comment">…</th>'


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
        return f"<pre>{inline(lines_of(text)[0])}</pre>"
    cells = _cells(tensor, [range(size) for size in tensor.shape], display)
    if not tensor.ndim:
        title = _hover(cells[0], tensor.dtype)
        return f'<pre title="{title}">{inline(lines_of(text)[0])}</pre>'
    grid = _Grid(tensor, _largest(cells))
    if tensor.ndim == 1:
        return _heading(tensor) + side_by_side([grid.wrapped(cells, display.width)])
    size = math.prod(tensor.shape[-2:])
    slices = (grid.matrix(cells[at : at + size]) for at in range(0, len(cells), size))
    return _heading(tensor) + side_by_side(slices)


def _heading(tensor: Tensor) -> str:
    where = f"  {digits.size_in_bytes(tensor.nbytes)} on {tensor.device.name}"
    return f"<pre>{inline(Piece(type_of(tensor), 'dtype'), Piece(where, 'comment'))}</pre>"


def _large(tensor: Tensor, facts: list[Line], display: Display) -> str:
    from tensorsh.render.overview import overview

    leading = tensor.shape[:-2]
    edge = min(display.edge, _MOST_EDGE)
    rows = ends(tensor.shape[-2], edge) if tensor.ndim > 1 else []
    corners = dict.fromkeys([(0,) * len(leading), tuple(size - 1 for size in leading)])
    places = [[*([at] for at in corner), *[rows] * bool(rows)] for corner in corners]
    for side in range(8, 0, -1):
        columns = ends(tensor.shape[-1], side)
        slices = [_cells(tensor, [*place, columns], display) for place in places]
        widest = max(len(cell.shown.text) for cells in slices for cell in cells)
        if (widest + 3) * len(columns) <= display.width:
            break
    grid = _Grid(tensor, max(map(_largest, slices)))
    grids = [side_by_side([grid.matrix(cells)]) for cells in slices]
    if math.prod(leading) > 2:
        skipped = math.prod(leading) - 2
        between = Piece(f"… {skipped:,} more slice{'s' * (skipped > 1)}", "comment")
        grids.insert(1, f"<pre>{inline(between)}</pre>")
    # The first fact is the heading, and the comment sign of the others is for source text.
    statistics = "\n".join(inline(*line.pieces[1:]) for line in facts[1:])
    return f"{_heading(tensor)}<pre>{statistics}</pre>{overview(tensor)}{''.join(grids)}"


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
    tensor: Tensor
    largest: float  # The magnitude with the deepest shade.

    def matrix(self, cells: list[Cell]) -> str:
        """Some rows and columns of the last two axes, under the label of their slice."""
        height, breadth = (1, *self.tensor.shape)[-2:]
        columns = list(dict.fromkeys(cell.at[-1] for cell in cells))
        boxes = self._boxes(cells, len(columns))
        labelled = self.tensor.ndim > 1
        rows = {}
        for at in range(0, len(cells), len(columns)):
            row = cells[at].at[-2] if labelled else 0
            present = dict(zip(columns, boxes[at : at + len(columns)], strict=True))
            rows[row] = _label(row) * labelled + "".join(with_gaps(present, breadth, _GAP))
        header = "".join(with_gaps({k: _label(k) for k in columns}, breadth, _GAP))
        table = _table(
            ["<th></th>" * labelled + header, *with_gaps(rows, height, _GAP.replace("…", "⋮"))]
        )
        if self.tensor.ndim < 3:
            return table
        name = f"[{', '.join(map(str, cells[0].at[:-2]))}, :, :]"
        return f"<pre>{inline(Piece(name, 'name'))}</pre>{table}"

    def wrapped(self, cells: list[Cell], width: int) -> str:
        """A vector, in rows of a round length if one row would be too wide."""
        fitting = width // (max(len(cell.shown.text) for cell in cells) + 3)
        if len(cells) <= fitting:
            return self.matrix(cells)
        length = next((n for n in (20, 10, 5, 4) if n <= fitting), 2)
        boxes = self._boxes(cells, length)
        rows = (
            _label(at) + "".join(boxes[at : at + length]) for at in range(0, len(cells), length)
        )
        return _table(["<th></th>" + "".join(_label(f"+{k}") for k in range(length)), *rows])

    def _boxes(self, cells: list[Cell], columns: int) -> list[str]:
        pads = aligned([cell.shown for cell in cells], min(columns, len(cells)))
        return [
            f'<td style="background-color:{shades.behind(cell.value, self.largest)}" '
            f'title="{_hover(cell, self.tensor.dtype)}">{inline(cell.shown, " " * right)}</td>'
            for cell, (_, right) in zip(cells, pads, strict=True)
        ]


def _label(position: int | str) -> str:
    return f'<th class="t-comment">{position}</th>'


def _table(rows: list[str]) -> str:
    return f'<table class="t-grid">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'


def _hover(cell: Cell, dtype: DType) -> str:
    """The index and every digit of the value; then its bits, by field and in hexadecimal."""
    place = f"{list(cell.at)} = " if cell.at else ""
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
