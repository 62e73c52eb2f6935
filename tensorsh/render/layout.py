"""The layout that values are described in, which knows nothing of terminals or browsers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from tensorsh.core.text import printable, text_width

# What a piece of text means. The terminal and the notebook each choose how that looks.
Style = Literal[
    "",
    "comment",
    "heading",
    "name",
    "dtype",
    "nan",
    "inf",
    "subnormal",
    "good",
    "warning",
    "bad",
    "bar",
]


class Display(NamedTuple):
    """How the user wants values shown."""

    width: int = 100
    color: bool = False
    floats: Literal["shortest", "exact", "hex"] = "shortest"
    digits: int | None = None  # At most so many significant digits, which may not read back.
    elements: int = 256  # A tensor with more is abridged.
    edge: int = 3  # The rows shown at each end of an abridged matrix.
    keys: Literal["emacs", "vi"] = "emacs"  # The key bindings of the shell.


class Ink(NamedTuple):
    """Colours of the 256-colour palette, for pictures in a terminal. HTML never meets one."""

    fore: int
    back: int | None = None


class Piece(NamedTuple):
    text: str
    style: Style | Ink = ""


class Line:
    """One line of styled text. Control characters are escaped here, for every output."""

    __slots__ = ("pieces",)

    def __init__(self, *parts: str | Piece | Line) -> None:
        self.pieces: list[Piece] = []
        for part in parts:
            if isinstance(part, Line):
                self.pieces += part.pieces
            else:
                piece = Piece(part) if isinstance(part, str) else part
                self.pieces.append(Piece(printable(piece.text), piece.style))

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def width(self) -> int:
        return text_width(self.text)


class Table(NamedTuple):
    rows: Sequence[Sequence[str | Piece | Line]]
    header: Sequence[str] = ()
    align: str = ""  # `<` or `>` for each column; left by default.


class Stack(NamedTuple):
    items: Sequence[Layout]


class Rich(NamedTuple):
    """Something that a browser can show better than text can, such as a picture."""

    text: Layout
    html: Callable[[], str]  # Trusted markup: it must escape whatever came from a user or a file.


Layout = Line | Table | Stack | Rich


def comment(text: str) -> Line:
    return Line(Piece(f"# {text}", "comment"))


def lines_of(layout: Layout) -> list[Line]:
    """A layout as lines of a fixed-width font."""
    if isinstance(layout, Line):
        return [layout]
    if isinstance(layout, Rich):
        return lines_of(layout.text)
    if isinstance(layout, Stack):
        return [line for item in layout.items for line in lines_of(item)]
    header = [[Piece(title, "heading") for title in layout.header]] if layout.header else []
    rows = [[Line(cell) for cell in row] for row in (*header, *layout.rows)]
    widths = [
        max(row[column].width for row in rows if column < len(row))
        for column in range(max(map(len, rows), default=0))
    ]
    return [_table_line(row, widths, layout.align) for row in rows]


def _table_line(cells: list[Line], widths: list[int], align: str) -> Line:
    parts: list[str | Line] = []
    for column, cell in enumerate(cells):
        padding = " " * (widths[column] - cell.width)
        parts += (
            [padding, cell, "  "] if align[column : column + 1] == ">" else [cell, padding + "  "]
        )
    return Line(*parts[:-1])
