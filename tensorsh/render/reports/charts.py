"""Pictures as text, in blocks and Braille dots. Each reads without colour too."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from tensorsh.diagnosis.pictures.curves import Curve, cells
from tensorsh.diagnosis.pictures.heatmap import INF, NAN, Grid
from tensorsh.kernels.narrow import HostArray
from tensorsh.render.figures import aside, bar, distinct, ruler
from tensorsh.render.layout import Display, Ink, Layout, Line, Piece, Rich, Stack, Table, comment
from tensorsh.render.reports.pictures import Heat, Histogram, Picture, Plot, has_matplotlib, ticks
from tensorsh.render.values import layout

_BAR_WIDTH = 50
_WIDTH = 80
_MOST_EMPTY_ROWS = 3
_HEAT_LINES = 24
_PLOT_LINES = 14

# From the 256-colour palette, since a theme's own colours make no ramp.
_RISING = (53, 54, 60, 24, 30, 36, 35, 71, 77, 113, 149, 185, 226)
_DIVERGING = (19, 26, 33, 75, 117, 153, 255, 224, 217, 210, 203, 160, 124)
_SERIES = (33, 166, 35, 134, 37, 136)
_RISING_SHADES = "·░▒▓█"
_DIVERGING_SHADES = "#=-~·░▒▓█"
_SPECIALS = {NAN: Piece("N", "nan"), INF: Piece("∞", "inf")}
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])

_Row = tuple[Sequence[str | Piece], int]  # A histogram bin's label and count.


def _shown(picture: Picture, drawing: list[Layout], display: Display) -> Layout:
    caption = textwrap.wrap(picture.caption, max(20, display.width - 2))
    text = Stack([*map(comment, caption), *drawing])

    def html() -> str:
        from tensorsh.render.reports.images import as_html

        return as_html(picture)

    return Rich(text, html) if has_matplotlib() else text


@layout.register(Histogram)
def _histogram(picture: Histogram, display: Display) -> Layout:
    bins, labels = picture._bins, picture.labels()
    spans = [(a, "", "") if bins.discrete else (a, "to", b) for a, b in pairwise(labels)]
    rows: list[_Row] = list(zip(spans, bins.counts.tolist(), strict=True))
    rows = rows if bins.discrete else list(_gaps_closed(rows))
    specials = ((Piece("NaN", "nan"), bins.nans), (Piece("inf", "inf"), bins.infs))
    rows += [((name, "", ""), count) for name, count in specials if count]
    height = math.log1p if picture._log else float
    tallest = max((count for _, count in rows), default=0) or 1
    taken = 2 * max(map(len, labels)) + len(f"{tallest:,}") + 10
    width = max(8, min(_BAR_WIDTH, display.width - taken))
    table = [
        [
            *((span[0],) if bins.discrete else (span[0], aside(str(span[1])), span[2])),
            f"{count:,}" if count else aside("0"),
            bar(height(count) / height(tallest), width),
        ]
        for span, count in rows
    ]
    return _shown(picture, [Table(table, align=">>" if bins.discrete else ">>>>")], display)


def _gaps_closed(rows: list[_Row]) -> Iterator[_Row]:
    """A long run of empty bins, such as lies before an outlier, as one row."""
    for count, group in groupby(rows, key=lambda row: row[1]):
        run = list(group)
        if count or len(run) <= _MOST_EMPTY_ROWS:
            yield from run
        else:
            yield (run[0][0][0], "…", run[-1][0][2]), 0


@layout.register(Heat)
def _heat(picture: Heat, display: Display) -> Layout:
    height, breadth = picture._grid.matrix
    margin = len(str(height - 1))
    room = max(8, min(_WIDTH, display.width - margin - 2))
    # In colour, a character holds two cells, one above the other.
    stacked = 2 if display.color and height > _HEAT_LINES else 1
    whole = height <= 2 * _HEAT_LINES
    grid = picture._grid.within(height if whole else _HEAT_LINES * stacked, room)
    shading = picture.shading(grid)
    colors, shades = (
        (_DIVERGING, _DIVERGING_SHADES) if shading.signed else (_RISING, _RISING_SHADES)
    )
    steps = np.rint(np.nan_to_num(shading.levels) * (len(colors if display.color else shades) - 1))
    rows, columns = steps.shape
    wide = min(room // columns, 3 - stacked)

    def cell(marks: HostArray, levels: HostArray) -> Piece:
        if marks.any():
            return Piece(_SPECIALS[marks.max()].text.ljust(wide), _SPECIALS[marks.max()].style)
        if display.color:
            return Piece("▀" * wide, Ink(colors[int(levels[0])], colors[int(levels[-1])]))
        return Piece(shades[int(levels[0])] * wide)

    lines: list[Layout] = []
    for top in range(0, rows, stacked):
        band = slice(top, top + stacked)
        pieces = map(cell, grid.special[band].T, steps[band].T)
        lines.append(Line(aside(f"{grid.tops[top]:>{margin}} "), *pieces))
    places = [
        (0, "0"),
        (columns * wide, str(breadth - 1)),
        (columns * wide // 2, str(breadth // 2)),
    ]
    lines.append(Line(aside(" " * (margin + 1) + ruler(places, columns * wide))))
    if picture.min <= picture.max:
        low, high = distinct(shading.ends)
        ramp = [Piece("█", Ink(c)) for c in colors] if display.color else [Piece(shades)]
        lines.append(Line(" " * (margin + 1), f"{low} ", *ramp, f" {high}", _cell_note(grid)))
    return _shown(picture, lines, display)


def _cell_note(grid: Grid) -> Line:
    if grid.low.shape == grid.matrix:
        return Line()
    return Line("  ", comment("each cell shows the extreme of its block"))


@layout.register(Plot)
def _plot(picture: Plot, display: Display) -> Layout:
    curves = list(zip(picture._curves, _SERIES * len(picture._curves), strict=False))
    if display.color or len(curves) == 1:
        return _shown(picture, _panel(picture, curves, display, _PLOT_LINES), display)
    # Dots of one colour cannot be told apart, so each series has a panel, on the same axes.
    panels = [Stack(_panel(picture, [one], display, _PLOT_LINES // 2)) for one in curves]
    return _shown(picture, [*panels], display)


def _panel(
    picture: Plot, curves: list[tuple[Curve, int]], display: Display, height: int
) -> list[Layout]:
    across, upward = picture.ranges()
    levels = ticks(upward, picture._logs[1], height // 3 + 1)
    labels = {
        height - 1 - int(cells(np.array(place), upward, 4 * height)) // 4: text
        for place, text in levels
    }
    margin = max(map(len, labels.values()))
    width = max(8, min(_WIDTH, display.width - margin - 2))
    codes, owners = np.zeros((2, height, width), np.int64)
    marks = [aside("─")] * width
    for curve, color in curves:
        dots = _dots(curve, across, upward, 2 * width, 4 * height)[::-1]
        drawn = (dots.reshape(height, 4, width, 2) * _DOTS[:, None]).sum(axis=(1, 3))
        codes |= drawn
        owners[drawn > 0] = color
        for special, places in ((INF, curve.inf_at), (NAN, curve.nan_at)):
            for column in cells(places, across, 2 * width) // 2:
                marks[column] = _SPECIALS[special]

    def inked(text: str, color: int) -> Piece:
        return Piece(text, Ink(int(color)) if display.color else "")

    lines: list[Layout] = []
    if len(picture._curves) > 1:
        lines.append(Line(" " * margin, *(inked(f"  ⠒⠒ {c.name}", color) for c, color in curves)))
    for row in range(height):
        axis = f"{labels[row]:>{margin}} ┤" if row in labels else f"{'':{margin}} │"
        pairs = zip(codes[row], owners[row], strict=True)
        lines.append(
            Line(aside(axis), *(inked(chr(0x2800 + c), k) if c else " " for c, k in pairs))
        )
    stops = [
        (int(cells(np.array(place), across, 2 * width)) // 2, text)
        for place, text in ticks(across, picture._logs[0], max(2, width // 10))
    ]
    lines.append(Line(aside(f"{'':{margin}} └"), *marks))
    return [*lines, Line(aside(" " * (margin + 2) + ruler(stops, width)))]


def _dots(
    curve: Curve, across: tuple[float, float], upward: tuple[float, float], width: int, height: int
) -> HostArray:
    dots = np.zeros((height, width), bool)
    kept = np.flatnonzero(~np.isnan(curve.y))
    x, y = cells(curve.x[kept], across, width), cells(curve.y[kept], upward, height)
    dots[y, x] = True
    lengths = np.maximum(abs(np.diff(x)), abs(np.diff(y)))
    for k in np.flatnonzero((np.diff(kept) == 1) & (lengths > 1) & curve.joined):
        along, up = (
            np.linspace(v[k], v[k + 1], lengths[k] + 1).round().astype(int) for v in (x, y)
        )
        dots[up, along] = True
    return dots
