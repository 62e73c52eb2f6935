"""The reports that are pictures, and what their terminal and image forms have in common."""

from __future__ import annotations

import math
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from tensorsh.core.dtypes import DType, f64
from tensorsh.core.shown import Report
from tensorsh.diagnosis.pictures.curves import Curve, bounds, fractions
from tensorsh.diagnosis.pictures.heatmap import Grid
from tensorsh.diagnosis.pictures.histogram import Bins
from tensorsh.kernels.narrow import HostArray
from tensorsh.render import digits
from tensorsh.render.figures import distinct
from tensorsh.render.layout import Display

_DECADES = 12  # A log scale of colours spans at most so many.


class Picture(Report):
    nans: int
    infs: int
    _title: str
    _notes: list[str]

    @property
    def caption(self) -> str:
        specials = f"{self.nans:,} NaN, {self.infs:,} inf"
        return "; ".join([self._title, *self._notes, specials])


class Histogram(Picture):
    _bins: Bins
    _dtype: DType
    _log: bool
    _magnitudes: bool

    def labels(self) -> list[str]:
        """The bin edges, with as few digits as tell them apart."""
        edges, dtype = self._bins.edges.tolist(), self._dtype
        if self._bins.discrete and dtype.is_float:
            return [digits.element(edge + 0, dtype, Display()).text for edge in edges]
        if all(edge.is_integer() and abs(edge) < 1e9 for edge in edges):
            return [f"{edge:.0f}" for edge in edges]
        return distinct(edges)


class Shading(NamedTuple):
    levels: HostArray  # From 0 to 1, and NaN for a block with no finite value.
    ends: tuple[float, float]
    signed: bool  # Whether 0.5 stands for zero.


class Heat(Picture):
    min: float
    max: float
    _grid: Grid
    _mean: float
    _log: bool

    @np.errstate(all="ignore")
    def shading(self, grid: Grid) -> Shading:
        """The colour of each block of `grid`, which is this picture's or a coarser one."""
        if self._log:
            logs = np.log10(np.abs(grid.furthest_from(0)))
            low, high = bounds(logs)
            low = max(low - (low == high or np.isneginf(logs).any()), high - _DECADES)
            levels = fractions(logs.clip(low, high), (low, high))
            return Shading(levels, (10**low, min(float(np.power(10.0, high)), f64.max)), False)
        signed, reach = self.min < 0 < self.max, max(-self.min, self.max)
        ends = (-reach, reach) if signed else (self.min, self.max)
        values = grid.furthest_from(0 if signed else self._mean)
        return Shading(fractions(values, ends), ends, signed)


class Plot(Picture):
    _curves: list[Curve]
    _logs: tuple[bool, bool]

    def ranges(self) -> tuple[tuple[float, float], tuple[float, float]]:
        xs = [x for curve in self._curves for x in (curve.x, curve.nan_at, curve.inf_at)]
        return bounds(*xs), bounds(*(curve.y for curve in self._curves))


def ticks(ends: tuple[float, float], log: bool, most: int) -> list[tuple[float, str]]:
    """Round places along an axis, with their labels."""
    low, high = ends
    rough = high / most - low / most
    if rough > 1e-300 and rough > 16 * f64.spacing(max(-low, high)):
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(k * unit for k in (1, 2, 5, 10) if k * unit >= rough)
        step = max(step, 1) if log and high - low >= 2 else step
        places = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
    else:
        places = []
    places = places if len(places) > 1 else sorted({low, high})
    with np.errstate(over="ignore"):
        values = np.power(10.0, places).clip(max=f64.max).tolist() if log else places
    return list(zip(places, distinct(values), strict=True))


def has_matplotlib() -> bool:
    return find_spec("matplotlib") is not None
