"""A series of points, thinned to what a picture can show without losing an extreme."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray

_COLUMNS, _ROWS = 512, 256


class Curve(NamedTuple):
    """On a log axis, coordinates are the base-10 logarithms."""

    name: str
    x: HostArray
    y: HostArray  # A NaN breaks the line.
    joined: bool  # Whether `x` is in order, so that lines between the points mean something.
    nan_at: HostArray  # Where along x to mark them.
    inf_at: HostArray
    nans: int
    infs: int
    not_positive: int  # The points that a log axis cannot show.


@np.errstate(all="ignore")
def curve(name: str, xs: Tensor, ys: Tensor, logx: bool, logy: bool) -> Curve:
    x, y = (tensor.values().astype(np.float64).ravel() for tensor in (xs, ys))
    nan = np.isnan(x) | np.isnan(y)
    inf = (np.isinf(x) | np.isinf(y)) & ~nan
    x, y = np.log10(x) if logx else x, np.log10(y) if logy else y
    placed = np.isfinite(x)
    drawn = placed & np.isfinite(y)
    counts = (int(mask.sum()) for mask in (nan, inf, ~(drawn | nan | inf)))
    x, y = x[placed], np.where(drawn, y, np.nan)[placed]
    joined = bool((x[1:] >= x[:-1]).all() or (x[1:] <= x[:-1]).all())
    columns = cells(x, bounds(x), _COLUMNS)
    marks = [x[mask[placed]][_firsts(columns[mask[placed]])] for mask in (nan, inf)]
    if len(x) > 4 * _COLUMNS:
        kept = _outline(columns, y) if joined else _one_per_cell(columns, y)
        x, y = x[kept], y[kept]
    return Curve(name, x, y, joined, marks[0], marks[1], *counts)


def bounds(*coordinates: HostArray) -> tuple[float, float]:
    """The range of the finite values."""
    values = np.concatenate(coordinates)
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)


def fractions(values: HostArray, ends: tuple[float, float]) -> HostArray:
    """Where values lie from one end, 0, to the other, 1. The two may be equal, or far apart."""
    scale = 0.5 if max(map(abs, ends)) > 1 else 1
    low, high = (end * scale for end in ends)
    return (values * scale - low) / (high - low) if low < high else values * 0 + 0.5


def cells(values: HostArray, ends: tuple[float, float], count: int) -> HostArray:
    return np.asarray(np.rint(fractions(values, ends) * (count - 1)).astype(np.int64))


def _firsts(keys: HostArray) -> HostArray:
    return np.unique(keys, return_index=True)[1]


def _outline(columns: HostArray, y: HostArray) -> HostArray:
    """Each column's first, last, lowest and highest point, which draw as all of its points do."""
    starts = np.flatnonzero(np.diff(columns, prepend=-1))
    kept = []
    for start, part in zip(starts, np.split(y, starts[1:]), strict=True):
        kept += [start, start + len(part) - 1]
        if not np.isnan(part).all():
            kept += [start + np.nanargmin(part), start + np.nanargmax(part)]
    return np.unique(kept)


def _one_per_cell(columns: HostArray, y: HostArray) -> HostArray:
    drawn = np.flatnonzero(~np.isnan(y))
    owners = np.full((_COLUMNS, _ROWS), -1)
    owners[columns[drawn], cells(y[drawn], bounds(y), _ROWS)] = drawn
    extremes = drawn[[y[drawn].argmin(), y[drawn].argmax()]] if drawn.size else drawn
    return np.union1d(owners[owners >= 0], extremes)
