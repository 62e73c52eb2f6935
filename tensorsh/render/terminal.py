"""A layout as text, with ANSI colours if they are wanted."""

from __future__ import annotations

import os
import re
import sys
from itertools import accumulate
from typing import Any, TextIO

from tensorsh.core.errors import TensorshError
from tensorsh.core.text import printable, text_width
from tensorsh.render.layout import (
    Display,
    Ink,
    Layout,
    Line,
    Piece,
    Rich,
    Stack,
    Table,
    comment,
    lines_of,
)

# Only the terminal's own palette, less yellow and white, so that any theme stays legible.
_CODES = {
    "comment": "2",
    "heading": "1",
    "name": "1",
    "dtype": "36",
    "nan": "1;31",
    "inf": "1;35",
    "subnormal": "4;36",
    "good": "32",
    "warning": "35",
    "bad": "1;31",
    "bar": "36",
    "error": "1;31",
    "marks": "1;31",
    "note": "2",
    "hint": "36",
}
_NARROWEST_COLUMN = 16


def show(value: Any, base: Display, color: str = "auto") -> None:
    """Print a value. Only a terminal has lines wrapped: a pipe's reader wants them whole."""
    from tensorsh.render.values import layout

    display = display_for(sys.stdout, base, color)
    laid_out = layout(value, display)
    if sys.stdout.isatty():
        laid_out = fitted(laid_out, display.width)
    print("\n".join(paint(laid_out, display)), flush=True)


def report(error: Exception, base: Display, color: str = "auto") -> None:
    """Print a failure to standard error, without a traceback."""
    display = display_for(sys.stderr, base, color)
    if isinstance(error, TensorshError):
        print(error_text(error, display, wrap=sys.stderr.isatty()), file=sys.stderr)
    else:
        print(unexpected(error), file=sys.stderr)


def unexpected(error: Exception) -> str:
    """A failure that is not the input's fault."""
    if isinstance(error, OSError):
        return f"error: {printable(str(error))}"
    return f"internal error: {printable(repr(error))}\nhint: PYTHONDEVMODE=1 shows where it is"


def paint(layout: Layout, display: Display) -> list[str]:
    return [
        "".join(_colored(text, style, display) for text, style in line.pieces).rstrip(" ")
        for line in lines_of(layout)
    ]


def error_text(error: TensorshError, display: Display, wrap: bool = False) -> str:
    lines = []
    for role, text in error.lines():
        parts = text.split("\n")
        if wrap and role in ("error", "hint"):
            parts = [line.text for part in parts for line in _wrapped(Line(part), display.width)]
        lines += [_colored(part, role, display) for part in parts]
    if error.report is not None:
        from tensorsh.render.values import layout

        lines += paint(layout(error.report, display), display)
    return "\n".join(lines)


def display_for(stream: TextIO, base: Display, color: str = "auto") -> Display:
    """`base` fitted to a stream: its width now, and colour if it is a terminal that wants it."""
    terminal = stream.isatty()
    wanted = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    width = (terminal and os.get_terminal_size(stream.fileno()).columns) or base.width
    return base._replace(width=width, color=wanted if color == "auto" else color == "always")


def fitted(layout: Layout, width: int) -> Layout:
    """The layout with its comments wrapped, and each table's last column wrapped or moved down."""
    if isinstance(layout, Rich):
        return layout._replace(text=fitted(layout.text, width))
    if isinstance(layout, Stack):
        return Stack([fitted(item, width) for item in layout.items])
    if isinstance(layout, Line):
        if not layout.text.startswith("# ") or layout.pieces[0].style != "comment":
            return layout
        first, *more = _wrapped(layout, width - 2) if layout.width > width else [layout]
        return Stack([first, *(Line(comment(""), line) for line in more)])
    return _fitted_table(layout, width)


def _fitted_table(table: Table, width: int) -> Layout:
    rows = [[Line(cell) for cell in row] for row in (table.header, *table.rows)]
    last = max(map(len, rows)) - 1
    widths = (max(row[at].width + 2 for row in rows if row[at:]) for at in range(last + 1))
    starts = [0, *accumulate(widths)]
    fitting = sum(start - 2 <= width for start in starts[1:])
    room = width - starts[last]
    if fitting > last:
        return table
    if room < _NARROWEST_COLUMN:
        return table if fitting < 2 else _split(table, fitting, width)
    wrapped: list[list[Line]] = []
    for row in rows[1:]:
        first, *more = _wrapped(row[last], room) if row[last:] else [Line()]
        wrapped += [[*row[:last], first], *([*[Line()] * last, line] for line in more)]
    return table._replace(rows=wrapped)


def _split(table: Table, at: int, width: int) -> Layout:
    """The columns from `at` on go below the others, beside a copy of the first."""
    rows, header, align = table
    further = [[row[0], *row[at:]] for row in rows if Line(*row[at:]).width]
    titles = [header[0], *header[at:]] if any(header[at:]) else []
    below = _fitted_table(Table(further, titles, align[:1] + align[at:]), width)
    return Stack([Table([row[:at] for row in rows], header[:at], align), Line(), below])


def _wrapped(line: Line, width: int) -> list[Line]:
    if line.width <= width:
        return [line]
    lines: list[list[Piece]] = [[]]
    used = 0
    for text, style in line.pieces:
        for word in re.findall(r" *[^ ]+| +", text):
            if used and used + text_width(word) > width:
                lines.append([])
                used, word = 0, word.lstrip(" ")
            lines[-1].append(Piece(word, style))
            used += text_width(word)
    return [Line(*pieces) for pieces in lines]


def _colored(text: str, style: str | Ink, display: Display) -> str:
    if isinstance(style, Ink):
        code = f"38;5;{style.fore}" + f";48;5;{style.back}" * (style.back is not None)
    else:
        code = _CODES.get(style, "")
    return f"\x1b[{code}m{text}\x1b[0m" if display.color and code else text
