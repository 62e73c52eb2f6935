"""The heat map and the histogram that stand for a large tensor in a notebook."""

from __future__ import annotations

import base64
import io
import math
from itertools import pairwise

import numpy as np
from PIL import Image

from tensorsh.diagnosis.pictures import heatmap
from tensorsh.diagnosis.pictures.histogram import Bins, histogram
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.render import shades
from tensorsh.render.html import side_by_side

# In CSS pixels.
_WIDTHS, _HEIGHTS = (192, 384), (24, 144)
_BLOCK = 3
_BAR_WIDTHS, _LOWEST_BAR = (10, 96), 2

# Jupyter drops the style sheet of a notebook that is not trusted yet, so geometry is stated inline.
_BOX = "display:inline-block"

_LEVELS = 126  # Of each sign. With zero, NaN and inf, they fill a PNG's palette.


def overview(tensor: Tensor) -> str:
    aspect = tensor.shape[-1] ** 2 / tensor.size
    width = int(np.clip(_HEIGHTS[1] * aspect, *_WIDTHS))
    height = int(np.clip(_WIDTHS[1] / aspect, *_HEIGHTS))
    grid = heatmap.shrink(tensor, height // _BLOCK, width // _BLOCK)
    values = np.nan_to_num(grid.furthest_from(0))
    largest = float(np.abs(values).max())
    rows, columns = values.shape
    # A whole number of pixels for each block keeps them all alike.
    width, height = width - width % columns, height - height % rows
    shape = "{:,} × {:,}".format(*grid.matrix) if tensor.ndim > 1 else f"{grid.matrix[1]:,}"  # noqa: RUF001
    meaning = "each block shows its largest magnitude, or any NaN or inf"
    pictures = [
        f'<img class="t-heat" alt="heat map" title="{meaning}" '
        f'style="width:{width}px;height:{height}px" '
        f'src="data:image/png;base64,{_png(values / (largest or 1), grid.special)}"/>'
        + _caption(shape, _legend(values, grid.special))
    ]
    bins = histogram(tensor)
    if len(bins.counts):
        pictures.append(_bars(bins, tensor.dtype.is_float, max(height, _HEIGHTS[1] // 2)))
    return side_by_side(pictures)


def _png(values: HostArray, special: HostArray) -> str:
    """Values from -1 to 1. Zero is transparent, so it has the colour of the page."""
    palette = [
        (*shades.of_sign(level), round(255 * abs(level) / _LEVELS))
        for level in range(-_LEVELS, _LEVELS + 1)
    ]
    colors = np.rint(values * _LEVELS) + _LEVELS
    for kind, color in ((heatmap.NAN, shades.NAN), (heatmap.INF, shades.INF)):
        colors[special == kind] = len(palette)
        palette.append((*color, 255))
    image, file = Image.fromarray(colors.astype(np.uint8)), io.BytesIO()
    image.putpalette(np.array(palette, np.uint8).tobytes(), "RGBA")
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _legend(values: HostArray, special: HostArray) -> str:
    keys = [
        ((values < 0).any(), shades.NEGATIVE, "&lt;0"),
        ((values > 0).any(), shades.POSITIVE, "&gt;0"),
        ((special == heatmap.NAN).any(), shades.NAN, "NaN"),
        ((special == heatmap.INF).any(), shades.INF, "inf"),
    ]
    return " ".join(
        f'<span class="t-key" style="{_BOX};width:7px;height:7px;'
        f'background-color:{shades.css(color)}"></span>{text}'
        for present, color, text in keys
        if present
    )


def _bars(bins: Bins, is_float: bool, height: int) -> str:
    counts, edges = bins.counts.tolist(), _labels(bins.edges.tolist(), is_float)
    names = edges[:-1] if bins.discrete else [f"{a} to {b}" for a, b in pairwise(edges)]
    width = int(np.clip(_WIDTHS[0] // len(counts), *_BAR_WIDTHS))
    bars = []
    for name, edge, count in zip(names, bins.edges, counts, strict=False):
        pixels = count and max(_LOWEST_BAR, round(height * count / max(counts)))
        color = shades.css(shades.of_sign(edge), 0.8)
        style = f"height:{pixels}px;margin-top:{height - pixels}px;background-color:{color}"
        bars.append(
            f'<div title="{name}: {count:,}" style="{_BOX};vertical-align:top;width:{width}px">'
            f'<div style="{style}"></div></div>'
        )
    first, last = (names[0], names[-1]) if bins.discrete else (edges[0], edges[-1])
    ends = dict.fromkeys([first, last])
    return f'<div class="t-bars">{"".join(bars)}</div>{_caption(*ends)}'


def _labels(edges: list[float], is_float: bool) -> list[str]:
    """The fewest digits, from four, that tell the edges apart."""
    if not is_float:
        return [str(math.floor(edge)) for edge in edges]
    candidates = ([f"{edge:.{count}g}" for edge in edges] for count in range(4, 18))
    return next(texts for texts in candidates if len(set(texts)) == len(set(edges)))


def _caption(*parts: str) -> str:
    return f'<div class="t-caption t-comment">{"".join(f"<span>{x}</span> " for x in parts)}</div>'
