"""The heat map and the histogram that stand for a large tensor in a notebook."""

from __future__ import annotations

import io
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tensorsh.diagnosis.pictures import heatmap
from tensorsh.diagnosis.pictures.histogram import Bins, histogram
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.render import html, shades
from tensorsh.render.figures import distinct

# In CSS pixels.
_WIDTHS, _HEIGHTS = (192, 384), (24, 144)
_BLOCK = 3
_BARS_WIDTH, _WIDEST_BAR, _LOWEST_BAR = 240, 96, 2
_GUTTER, _CAPTION_HEIGHT, _FONT_SIZE = 24, 18, 11

_SCALE = 2  # Pixels of the image for each of those, so that it is sharp on any screen.

# The palette: so many levels of each sign around a transparent zero, then three more colours.
_LEVELS = 126
_ZERO, _NAN, _INF, _GREY = _LEVELS, 253, 254, 255
_PALETTE = [
    *((*shades.of_sign(k), round(255 * abs(k) / _LEVELS)) for k in range(-_LEVELS, _LEVELS + 1)),
    *((*color, 255) for color in (shades.NAN, shades.INF, shades.GREY)),
]


def overview(tensor: Tensor) -> str:
    """One picture, on a transparent background."""
    panels, bins = [_heat_map(tensor)], histogram(tensor)
    if len(bins.counts):
        height = max(panels[0].height // _SCALE - _CAPTION_HEIGHT, _HEIGHTS[1] // 2)
        panels.append(_histogram(bins, tensor.dtype.is_float, height))
    width = sum(panel.width for panel in panels) + _SCALE * _GUTTER * (len(panels) - 1)
    picture = Image.new("L", (width, max(panel.height for panel in panels)), _ZERO)
    picture.paste(panels[0])
    picture.paste(panels[-1], (width - panels[-1].width, 0))
    picture.putpalette(np.array(_PALETTE, np.uint8).tobytes(), "RGBA")
    picture.save(file := io.BytesIO(), "PNG")
    return html.image(file.getvalue(), "heat map and histogram", width // _SCALE)


def _heat_map(tensor: Tensor) -> Image.Image:
    aspect = tensor.shape[-1] ** 2 / tensor.size
    width = int(np.clip(_HEIGHTS[1] * aspect, *_WIDTHS))
    height = int(np.clip(_WIDTHS[1] / aspect, *_HEIGHTS))
    grid = heatmap.shrink(tensor, height // _BLOCK, width // _BLOCK)
    values = np.nan_to_num(grid.furthest_from(0))
    colors = np.rint(values / (np.abs(values).max() or 1) * _LEVELS) + _ZERO
    colors[grid.special == heatmap.NAN], colors[grid.special == heatmap.INF] = _NAN, _INF
    # A whole number of pixels for each block keeps them all alike.
    blocks = colors.repeat(height // len(colors), 0).repeat(width // colors.shape[1], 1)
    shape = "{:,} x {:,}".format(*grid.matrix) if tensor.ndim > 1 else f"{grid.matrix[1]:,}"
    legend = [
        (text, color)
        for text, color, present in (
            ("<0", _ZERO - _LEVELS, values < 0),
            (">0", _ZERO + _LEVELS, values > 0),
            ("NaN", _NAN, colors == _NAN),
            ("inf", _INF, colors == _INF),
        )
        if present.any()
    ]
    return _captioned(np.pad(blocks, 1, constant_values=_GREY), shape, legend)


def _histogram(bins: Bins, is_float: bool, height: int) -> Image.Image:
    counts, edges = bins.counts.tolist(), bins.edges.tolist()
    width = int(np.clip(_BARS_WIDTH // len(counts), 2, _WIDEST_BAR))
    pixels = np.full((height, width * len(counts)), _ZERO)
    for at, count in enumerate(counts):
        tall = count and max(_LOWEST_BAR, round(height * count / max(counts)) - 1)
        color = _ZERO + round(0.8 * _LEVELS) * (-1 if edges[at] < 0 else 1)
        pixels[height - 1 - tall :, at * width : (at + 1) * width - 1] = color
    pixels[-1] = _GREY
    labels = distinct(edges) if is_float else [str(math.floor(edge)) for edge in edges]
    first, last = labels[0], labels[-2 if bins.discrete else -1]
    return _captioned(pixels, first, [(last, _GREY)] * (last != first))


def _captioned(pixels: HostArray, left: str, right: list[tuple[str, int]]) -> Image.Image:
    """Palette indices, with a text below their left end and coloured words below their right."""
    font, space = ImageFont.load_default(_SCALE * _FONT_SIZE), _SCALE * _FONT_SIZE
    drawing = Image.fromarray(pixels.astype(np.uint8).repeat(_SCALE, 0).repeat(_SCALE, 1))
    lengths = [math.ceil(font.getlength(text)) + space for text, _ in right]
    width = max(drawing.width, math.ceil(font.getlength(left)) + sum(lengths))
    panel = Image.new("L", (width, drawing.height + _SCALE * _CAPTION_HEIGHT), _ZERO)
    panel.paste(drawing)
    pen, top = ImageDraw.Draw(panel), drawing.height + _SCALE
    pen.fontmode = "1"  # Antialiasing would blend palette indices.
    pen.text((0, top), left, _GREY, font)
    for at, (text, color) in enumerate(right):
        pen.text((width - sum(lengths[at:]) + space, top), text, color, font)
    return panel
