"""Pictures"""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any

from tensorsh.core.dtypes import DType, f64, i64
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.ir.tensor import Tensor
from tensorsh.render.tensors import type_of
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import Function, describe

if TYPE_CHECKING:
    from tensorsh.render.reports.pictures import Picture

_MOST_BINS = 1000
_MOST_SERIES = 12
_HEAT_BLOCKS = (160, 256)


@host("hist(bf16(randn(10000)))")
def hist(
    context: Context,
    x: Tensor,
    bins: int | None = None,
    low: float | None = None,
    high: float | None = None,
    log: bool = False,
    logx: bool = False,
    path: str | None = None,
) -> Report:
    """A histogram of the values from `low` to `high`, with NaN and inf counted apart.

    `log` puts the counts on a log scale, and `logx` the magnitudes. `path` saves a PNG or an SVG.
    """
    from tensorsh.diagnosis.pictures.histogram import histogram
    from tensorsh.render.reports.pictures import Histogram

    if bins is not None and not 1 <= bins <= _MOST_BINS:
        raise TensorshError(f"`bins` must be from 1 to {_MOST_BINS:,}, not {bins}")
    ends = [end for end in (low, high) if end is not None]
    usable = all(math.isfinite(end) and (end > 0 or not logx) for end in ends)
    if not usable or ends != sorted(ends):
        raise TensorshError(f"`low` and `high` must be finite{', positive' * logx} and in order")
    found = histogram(x, bins, logx, low, high)
    notes = ["magnitudes"] * logx + ["counts on a log scale"] * log
    if found.left_out:
        notes.append(f"{found.left_out:,} {'outside the range' if ends else 'zero, left out'}")
    picture = Histogram(
        counts=context.runtime.upload(found.counts, i64),
        edges=context.runtime.upload(found.edges, f64),
        nans=found.nans,
        infs=found.infs,
        _title=type_of(x),
        _notes=notes,
        _bins=found,
        _dtype=x.dtype,
        _log=log,
        _magnitudes=logx,
    )
    return _finished(picture, path)


@host("w = randn(500, 800); w[123, 456] = 40; heat(w)")
def heat(context: Context, x: Tensor, log: bool = False, path: str | None = None) -> Report:
    """A heat map, with leading axes as rows. A cell that stands for a block shows its extreme.

    `log` colours the magnitudes on a log scale. `path` saves a PNG or an SVG.
    """
    from tensorsh.diagnosis.measures.summary import summarize
    from tensorsh.diagnosis.pictures.heatmap import place_of, shrink
    from tensorsh.render.digits import element
    from tensorsh.render.layout import Display
    from tensorsh.render.reports.pictures import Heat

    if not x.size:
        raise TensorshError(f"there is nothing to draw in a tensor of shape {x.shape}")
    summary, grid = summarize(x), shrink(x, *_HEAT_BLOCKS)
    title = type_of(x) + f" as {list(grid.matrix)}" * (x.ndim > 1 and grid.matrix != x.shape)
    extremes = [
        f"{name} {element(end, x.dtype, Display(digits=4)).text} at {list(place_of(x, end))}"
        for name, end in (("min", summary.min), ("max", summary.max))
        if math.isfinite(end)
    ]
    picture = Heat(
        min=summary.min,
        max=summary.max,
        nans=summary.nans,
        infs=summary.infs,
        _title=title,
        _notes=extremes + ["magnitudes on a log scale"] * log,
        _grid=grid,
        _mean=summary.mean,
        _log=log,
    )
    return _finished(picture, path)


@host("x = linspace(-4, 2, 200); plot(x, mish(x))")
def plot(
    context: Context,
    x: Tensor,
    *ys: Any,
    logx: bool = False,
    logy: bool = False,
    path: str | None = None,
) -> Report:
    """Draw each `y`, a tensor or a function, against `x`; or `x` alone against its positions.

    Points are joined if `x` is in order. `path` saves a PNG or an SVG.
    """
    from tensorsh.diagnosis.pictures.curves import curve
    from tensorsh.render.reports.pictures import Plot

    if len(ys) > _MOST_SERIES:
        raise TensorshError(f"`plot` draws at most {_MOST_SERIES} series, not {len(ys)}")
    if not x.size:
        raise TensorshError(f"there is nothing to draw in a tensor of shape {x.shape}")
    series = [_series(context, x, y, number) for number, y in enumerate(ys, 1)] or [("y", x)]
    across = x if ys else context.apply("arange", x.size)
    curves = [curve(name, across, y, logx, logy) for name, y in series]
    hidden = sum(curve.not_positive for curve in curves)
    logs = [f"log {name}" for name, log in (("x", logx), ("y", logy)) if log]
    picture = Plot(
        points=x.size,
        nans=sum(curve.nans for curve in curves),
        infs=sum(curve.infs for curve in curves),
        _title=f"{type_of(series[0][1])} against {type_of(x) if ys else 'position'}",
        _notes=logs + [f"{hidden:,} zero or negative, left out"] * bool(hidden),
        _curves=curves,
        _logs=(logx, logy),
    )
    return _finished(picture, path)


def _series(context: Context, x: Tensor, y: Any, number: int) -> tuple[str, Tensor]:
    name = f"y{number}"
    if isinstance(y, Function | DType):
        name, y = y.name, context.call(y, x)
    if not isinstance(y, Tensor | list | tuple | range | int | float):
        hint = "to save the picture, write `path=...`" if isinstance(y, str) else None
        raise TensorshError(f"`plot` draws tensors and functions, not {describe(y)}", hint)
    values = context.tensor(y)
    if [n for n in values.shape if n != 1] != [n for n in x.shape if n != 1]:
        raise TensorshError(f"the shapes differ: x is {x.shape}, {name} is {values.shape}")
    return name, values


def _finished(picture: Picture, path: str | None) -> Picture:
    if path is not None:
        save_picture(picture, path)
    return picture


def save_picture(picture: Picture, path: str) -> None:
    from tensorsh.core.extras import extra
    from tensorsh.files.saving import replacing
    from tensorsh.files.source import os_errors

    kind = os.path.splitext(path)[1][1:].lower()
    if kind not in ("png", "svg"):
        raise TensorshError(f"cannot write {path}: a picture is saved as .png or .svg")
    extra("matplotlib", "plot", "saving a picture")
    from tensorsh.render.reports.images import write

    path = os.path.expanduser(path)
    with os_errors("write", path), replacing(path) as file:
        write(picture, file, kind)
