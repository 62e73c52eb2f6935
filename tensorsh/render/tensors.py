"""A tensor as text: source that reads back if it is small, and else an excerpt with statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorsh.core.phrases import counted
from tensorsh.ir.tensor import Tensor
from tensorsh.render import digits
from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, Table, comment

_ELLIPSIS = Piece("…", "comment")
_ELEMENTS_PER_LINE = 5  # Source may take a line for every so many of `Display.elements`.


def tensor_layout(tensor: Tensor, display: Display) -> Layout:
    if tensor.size <= max(1, display.elements):
        lines = source_lines(tensor, display)
        if len(lines) <= max(1, display.elements // _ELEMENTS_PER_LINE):
            return Stack(lines)
    return Stack([*description(tensor, display), *_slices(tensor, display)])


def type_of(tensor: Any) -> str:
    """`f32[2, 3]`, as a parameter would state it."""
    return f"{tensor.dtype}{list(tensor.shape)}"


def source_lines(tensor: Tensor, display: Display) -> list[Line]:
    name = Piece(tensor.dtype.name, "dtype")
    notes = [f"shape {tensor.shape}"] * (tensor.ndim > 1 and tensor.size > 0)
    notes += [f"on {tensor.device.name}"] * (tensor.device.name != "cpu")
    if tensor.size == 0:
        lines = [Line(f"zeros({tensor.shape}, ", name, ")")]
    else:
        cells = [digits.element(x, tensor.dtype, display) for x in tensor.values().ravel().tolist()]
        lines = _nested(name, cells, tensor.shape, display.width)
    if not notes:
        return lines
    note = comment(", ".join(notes))
    fits = lines[-1].width + 2 + note.width <= display.width
    return [*lines[:-1], Line(lines[-1], "  ", note)] if fits else [*lines, note]


def _nested(name: Piece, cells: list[Piece], shape: tuple[int, ...], width: int) -> list[Line]:
    rank = len(shape)
    margin = len(name.text) + 1 + rank
    plain = Line(name, "(", "[" * rank, *_joined(cells), "]" * rank, ")")
    if rank == 0 or (len(cells) == shape[-1] and plain.width <= width):
        return [plain]
    row, room = shape[-1], width - margin - rank
    pads = aligned(cells, row)
    per_line = row
    if (
        sum(
            left + len(cell.text) + right + 2
            for cell, (left, right) in zip(cells[:row], pads, strict=False)
        )
        > room
    ):
        pads = aligned(cells, 1)
        per_line = max(1, room // (sum(pads[0]) + len(cells[0].text) + 2))
    lines = []
    for first in range(0, len(cells), row):
        # A bracket opens here for each axis at whose start this row stands, and so for closing.
        opens, closes = (
            sum(at % math.prod(shape[axis:]) == 0 for axis in range(rank))
            for at in (first, first + row)
        )
        if first and opens > 1 and rank > 2 and shape[-2] > 1:
            lines.append(Line())
        for start in range(first, first + row, per_line):
            head = "[" * opens * (start == first)
            parts: list[str | Piece] = [head.rjust(margin)] if start else [name, "(" + head]
            for at in range(start, min(start + per_line, first + row)):
                left, right = pads[at]
                ends_row = at == first + row - 1
                tail = "]" * closes * ends_row + ("," if at < len(cells) - 1 else ")")
                parts += [" " * left, cells[at], tail + " " * (right + 1) * (not ends_row)]
            lines.append(Line(*parts))
    return lines


def _joined(cells: list[Piece]) -> list[str | Piece]:
    return [part for cell in cells for part in (", ", cell)][1:]


def aligned(cells: Sequence[Piece], columns: int) -> list[tuple[int, int]]:
    """The spaces before and after each cell that line up the points of its column."""
    heads = [
        len(cell.text.partition(".")[0].partition("e-")[0].partition("e+")[0]) for cell in cells
    ]
    tails = [len(cell.text) - head for cell, head in zip(cells, heads, strict=True)]
    most = [(max(heads[k::columns]), max(tails[k::columns])) for k in range(columns)]
    return [
        (most[at % columns][0] - heads[at], most[at % columns][1] - tails[at])
        for at in range(len(cells))
    ]


def description(tensor: Tensor, display: Display) -> list[Line]:
    """What an excerpt could hide."""
    from tensorsh.diagnosis.measures.summary import summarize

    summary = summarize(tensor)
    title = f"{type_of(tensor)}, {digits.size_in_bytes(tensor.nbytes)} on {tensor.device.name}"
    facts = []
    if summary.nans + summary.infs < tensor.size:
        low, high = (digits.element(x, tensor.dtype, display).text for x in summary[:2])
        finite = "finite " if summary.nans + summary.infs else ""
        what = "magnitudes" if tensor.dtype.is_complex else "range"
        mean, std = digits.brief(summary.mean), digits.brief(summary.std)
        facts += [
            Piece(text, "comment")
            for text in (f"{finite}{what} {low} to {high}", f"mean {mean}", f"std {std}")
        ]
    if tensor.dtype.is_inexact:
        facts.append(Piece(f"{summary.nans:,} NaN", "nan" if summary.nans else "comment"))
        facts.append(Piece(f"{summary.infs:,} inf", "inf" if summary.infs else "comment"))
    lines = [comment(title)]
    for fact in facts:
        longer = Line(lines[-1], Piece(", ", "comment"), fact)
        if len(lines) > 1 and longer.width <= display.width:
            lines[-1] = longer
        else:
            lines.append(Line(comment(""), fact))
    return lines


def ends(size: int, edge: int) -> list[int]:
    """The positions to show along an axis: all of a short one, else `edge` from each end."""
    return list(range(size)) if size <= 2 * edge + 1 else [*range(edge), *range(size - edge, size)]


def excerpt(tensor: Tensor, positions: Sequence[Sequence[int]]) -> Tensor:
    """The elements at these positions of each axis. Nothing else leaves the device."""
    grids = np.ix_(*[np.array(along, np.int64) for along in positions])
    array = tensor.device.pick(tensor.array, [tensor.device.upload(grid) for grid in grids])
    return Tensor.of(array, tensor.dtype, tensor.device)


def _slices(tensor: Tensor, display: Display) -> list[Layout]:
    """The first and the last matrix of the tensor, labelled."""
    leading = tensor.shape[:-2]
    corners = list(dict.fromkeys([(0,) * len(leading), tuple(size - 1 for size in leading)]))
    edge = display.edge if leading else 2 * display.edge - 1
    items: list[Layout] = []
    for corner in corners:
        if corner != corners[0] and math.prod(leading) > 2:
            skipped = math.prod(leading) - 2
            items.append(Line(Piece(f"… {counted(skipped, 'more slice')}", "comment")))
        if leading:
            items.append(Line(Piece(f"[{', '.join(map(str, corner))}, :, :]", "name")))
        items.append(_matrix(tensor, corner, edge, display))
    return items


def _matrix(tensor: Tensor, corner: tuple[int, ...], edge: int, display: Display) -> Table:
    height, breadth = (1, *tensor.shape)[-2:]
    rows, columns = ends(height, edge), ends(breadth, max(1, display.width // 6))
    places = [*([at] for at in corner), *[rows, columns][-tensor.ndim :]]
    values = excerpt(tensor, places).values().reshape(len(rows), -1).T.tolist()
    labels = ["", *map(str, rows)] if tensor.ndim > 1 else ["index", "value"]
    room = display.width - len(labels[-1]) - 3
    shown: dict[int, list[Line]] = {}
    # Columns are taken from the two ends in turn, for as long as they fit.
    for k in sorted(range(len(columns)), key=lambda k: min(k, len(columns) - 0.5 - k)):
        cells = [digits.element(x, tensor.dtype, display) for x in values[k]]
        padded = [
            Line(c, " " * right) for c, (_, right) in zip(cells, aligned(cells, 1), strict=True)
        ]
        column = [Line(Piece(str(columns[k]), "comment")), *padded]
        room -= 2 + max(cell.width for cell in column)
        if room < 0 and shown:
            break
        shown[columns[k]] = column
    table = with_gaps(shown, breadth, [Line(_ELLIPSIS)] * (len(rows) + 1))
    table.insert(0, [Line(Piece(label, "comment")) for label in labels])
    header, *body = zip(*table, strict=True)
    body = with_gaps(dict(zip(rows, body, strict=True)), height, (Line(_ELLIPSIS),))
    return Table([header, *body], align=">" * len(table))


def with_gaps(items: dict[int, Any], size: int, gap: Any) -> list[Any]:
    result = []
    for position in sorted(items):
        result.append(items[position])
        if position + 1 < size and position + 1 not in items:
            result.append(gap)
    return result
