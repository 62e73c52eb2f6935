"""The words and numbers that reports are made of."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence

from tensorsh.render.layout import Line, Piece, Style, Table

Cell = str | Piece | Line


def figure(value: float) -> Piece:
    """A measure of error, to three digits or to the unit, whichever shows more."""
    if not math.isfinite(value):
        return Piece(str(value), "nan" if math.isnan(value) else "inf")
    return Piece(f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}")


def distinct(values: Sequence[float]) -> list[str]:
    """Numbers with as few digits as tell them apart, and at least four."""
    for precision in range(4, 18):
        texts = [f"{v + 0:.{max(precision, 6 * (1e4 <= abs(v) < 1e6))}g}" for v in values]
        if len(set(texts)) == len(set(values)):
            break
    return texts


def share(part: int, whole: int) -> str:
    """A percentage that is 0 or 100 only if it is so exactly."""
    percent = 100 * part / whole
    if 0 < percent < 0.001:
        return "<0.001%"
    return ">99.9%" if 99.9 < percent < 100 else f"{percent:.3g}%"


def subscript(index: Sequence[int]) -> str:
    return f"[{', '.join(map(str, index))}]"


def label(text: str) -> Piece:
    return Piece(text, "name")


def aside(text: str) -> Piece:
    return Piece(text, "comment")


def wrapped(text: str, width: int, style: Style = "") -> list[Line]:
    return [Line(Piece(part, style)) for part in textwrap.wrap(text, max(width, 20))]


def facts(rows: Sequence[tuple[str, Sequence[Line]]]) -> Table:
    """Labelled facts, each of one line or more."""
    return Table(
        [
            [label("" if number else name), line]
            for name, lines in rows
            for number, line in enumerate(lines)
        ]
    )


def bar(fraction: float, width: int) -> Piece:
    """A bar in eighths of a cell. Nothing above zero is too small to be seen."""
    eighths = max(round(fraction * width * 8), fraction > 0)
    return Piece("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip(), "bar")


def sparkline(heights: Sequence[float]) -> Line:
    """A cell for each height from 0 to 1, and a mark for one that is not finite."""
    return Line(
        *(
            Piece(" ▁▂▃▄▅▆▇█"[math.ceil(8 * height)], "bar")
            if math.isfinite(height)
            else Piece("!", "bad")
            for height in heights
        )
    )


def log_sparkline(values: Sequence[float], low: float, high: float) -> Line:
    """A sparkline on a logarithmic scale from `low` to `high`. Every finite value shows."""

    def height(value: float) -> float:
        return min(1, max(0.01, math.log(max(value, low) / low) / (math.log(high / low) or 1)))

    return sparkline([height(x) if math.isfinite(x) else x for x in values])


def ruler(marks: Sequence[tuple[int, str]], width: int) -> str:
    """Labels centred on their columns. One that would touch an earlier one is left out."""
    cells = [" "] * width
    for column, text in marks:
        start = max(0, min(column - len(text) // 2, width - len(text)))
        if not "".join(cells[max(0, start - 1) : start + len(text) + 1]).strip():
            cells[start : start + len(text)] = text
    return "".join(cells).rstrip()
