"""Pictures as PNG and SVG, drawn by Matplotlib without touching its global state."""

from __future__ import annotations

from io import BytesIO
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from tensorsh.diagnosis.pictures.curves import fractions
from tensorsh.diagnosis.pictures.heatmap import INF, NAN
from tensorsh.kernels.narrow import HostArray
from tensorsh.render import html, shades
from tensorsh.render.reports.pictures import Heat, Histogram, Picture, Plot, ticks

_SIZE = (7.2, 4.2)  # Inches.
_SCREEN_DPI, _FILE_DPI = 100, 150
_GREY = "#{:02x}{:02x}{:02x}".format(*shades.GREY)
_SERIES = ("#2f86d6", "#e07020", "#2a9d5c", "#a565d0", "#19a0a8", "#b08a10")
_MARKS = {NAN: ("NaN", "x", "#f01890"), INF: ("inf", "+", "#00a850")}
_MOST_MARKERS = 400
_LABEL_CHARACTERS = 100  # The most that fit along the x axis.


def as_html(picture: Picture) -> str:
    """On a transparent ground, for any theme. A palette keeps even noise small."""
    drawn, small = BytesIO(), BytesIO()
    _render(picture, drawn, "png", _GREY, _SCREEN_DPI, transparent=True)
    Image.open(drawn).quantize(256, Image.Quantize.FASTOCTREE).save(small, "png")
    return html.image(small.getvalue(), picture.caption, round(_SIZE[0] * _SCREEN_DPI))


def write(picture: Picture, file: BinaryIO, kind: str) -> None:
    _render(picture, file, kind, "#303030", _FILE_DPI, transparent=False)


def _render(
    picture: Picture, file: BinaryIO, kind: str, ink: str, dpi: int, transparent: bool
) -> None:
    inked = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    settings: dict[Any, Any] = {
        **{key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"},
        **dict.fromkeys(inked, ink),
        "font.size": 9,
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(settings):
        figure = Figure(_SIZE, layout="constrained")
        axes = figure.add_subplot()
        figure.suptitle(picture.caption, fontsize=9, wrap=True)
        if isinstance(picture, Histogram):
            _histogram(picture, axes)
        elif isinstance(picture, Heat):
            _heat(picture, axes, figure)
        elif isinstance(picture, Plot):
            _plot(picture, axes)
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower center", ncols=6, frameon=False)
        figure.savefig(file, format=kind, dpi=dpi, transparent=transparent)


# Everything is drawn in coordinates of its own and labelled here, since Matplotlib's axes overflow
# near the ends of f64.
def _histogram(picture: Histogram, axes: Axes) -> None:
    bins, labels = picture._bins, picture.labels()
    count = len(bins.counts)
    centres = np.arange(count) + (0 if bins.discrete else 0.5)
    width = 0.8 if bins.discrete else 0.94 if count < 100 else 1
    axes.bar(centres, bins.counts, width, color=_SERIES[0])
    lone = (bins.counts > 0) & (bins.counts < bins.counts.max(initial=0) / 100)
    if not picture._log:  # A bar too short to see gets a dot.
        axes.plot(centres[lone], bins.counts[lone], ".", color=_SERIES[0], clip_on=False)
    room = _LABEL_CHARACTERS // (max(map(len, labels)) + 2)
    stride = 1 << (count // max(room, 1)).bit_length()
    first = int(np.argmin(np.abs(bins.edges))) % stride
    places = list(range(first, count + (0 if bins.discrete or not count else 1), stride))
    axes.set_xticks(places, [labels[place] for place in places])
    for order, (special, number) in enumerate(((NAN, bins.nans), (INF, bins.infs)), 1):
        name, marker, color = _MARKS[special]
        if number:
            unit = max(1, count / 30)
            axes.bar(count + 1.5 * order * unit, number, unit, color=color)
            axes.plot(
                count + 1.5 * order * unit, number, marker, color=color, label=name, clip_on=False
            )
    axes.set_xlabel("magnitude" if picture._magnitudes else "value")
    axes.set_ylabel("count")
    if picture._log and (count or bins.nans or bins.infs):
        axes.set_yscale("log")
        axes.set_ylim(bottom=0.5)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _heat(picture: Heat, axes: Axes, figure: Figure) -> None:
    grid = picture._grid
    shading, (height, breadth) = picture.shading(grid), grid.matrix
    image = axes.imshow(
        shading.levels,
        matplotlib.colormaps["RdBu_r" if shading.signed else "viridis"].resampled(33),
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, breadth - 0.5, height - 0.5, -0.5),
    )

    def mark(mask: HostArray, **style: Any) -> None:
        rows, columns = np.nonzero(mask)
        x = (columns + 0.5) * breadth / mask.shape[1] - 0.5
        y = (rows + 0.5) * height / mask.shape[0] - 0.5
        axes.plot(x, y, ls="", clip_on=False, scalex=False, scaley=False, **style)

    for special, (name, marker, color) in _MARKS.items():
        mask = grid.special == special
        if mask.sum() > _MOST_MARKERS:
            mark(mask, marker="s", markersize=2.5, color=color, label=name, rasterized=True)
        elif mask.any():
            mark(mask, marker=marker, markersize=7, markeredgewidth=2, color=color, label=name)
    if picture.min < picture.max and grid.low.shape != grid.matrix:
        distances = np.nan_to_num(np.abs(shading.levels - np.nanmedian(shading.levels)))
        peaks = distances == distances.max()
        if peaks.sum() == 1:
            mark(peaks, marker="o", markersize=11, mfc="none", color=_SERIES[1], label="extreme")
    if picture.min <= picture.max:
        log = picture._log
        low, high = np.log10(np.maximum(shading.ends, 5e-324)) if log else shading.ends
        places, labels = zip(*ticks((low, high), log, 6), strict=True)
        scale = figure.colorbar(image, label="magnitude" * log)
        scale.set_ticks(fractions(np.array(places), (low, high)).tolist(), labels=labels)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _plot(picture: Plot, axes: Axes) -> None:
    across, upward = picture.ranges()
    for number, curve in enumerate(picture._curves):
        drawn = np.pad(~np.isnan(curve.y), 1)
        alone = drawn[1:-1] & ~(curve.joined & (drawn[:-2] | drawn[2:]))
        axes.plot(
            fractions(curve.x, across),
            fractions(curve.y, upward),
            ".-" if curve.joined else ".",
            markevery=alone.tolist() or None,
            markersize=5 if len(curve.x) < _MOST_MARKERS else 2,
            linewidth=1.2,
            color=_SERIES[number % len(_SERIES)],
            label=f" {curve.name}" if len(picture._curves) > 1 else None,
            rasterized=not curve.joined and len(curve.x) > _MOST_MARKERS,
        )
    for special, (name, marker, color) in _MARKS.items():
        places = np.concatenate([c.nan_at if special == NAN else c.inf_at for c in picture._curves])
        if places.size:
            level = np.full(places.size, -0.03)
            axes.plot(fractions(places, across), level, marker, color=color, label=name)
    for axis, ends, log in zip(
        (axes.xaxis, axes.yaxis), (across, upward), picture._logs, strict=True
    ):
        stops, labels = zip(*ticks(ends, log, 8), strict=True)
        axis.set_ticks(fractions(np.array(stops), ends), labels)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.06, 1.04))
    axes.grid(color=_GREY, alpha=0.2)
