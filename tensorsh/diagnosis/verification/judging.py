"""Judge a result's error against the spread of errors that rounding makes.

Each error is measured in its element's own standard deviations. A test takes the RMS of those over
groups of elements, and its limit comes from further random roundings, which are sound by
construction. So errors that go together, as in a row with one rounded divisor, raise no alarm.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorsh.core.dtypes import DType, f32, f64
from tensorsh.diagnosis.measures.scanning import spacings
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape

_MARGIN = 2  # Over the worst of the sound runs, since a kernel may round more often than they do.
_LEAST_LIMIT = 2.2  # In standard deviations, for a large group. A small one is allowed more:
_SMALL_GROUP = 4
_LEAST_BIAS = 0.3
_CLIPPED = 4  # No element counts for more in the bias, or a local fault would look like one.
_HUGE = 1e100  # Its square is still finite.


class Excess(NamedTuple):
    """One test: for each group, its error as a multiple of the limit."""

    axes: Shape  # The axes that index the groups.
    ratios: HostArray

    @property
    def worst(self) -> float:
        return float(self.ratios.max(initial=0))


class Spread:
    """The rounding noise of one result. First `learn` from samples, then `calibrate` on others."""

    def __init__(self, truth: HostArray, dtype: DType, rounds: bool) -> None:
        """`dtype` is the narrowest that the result passes through at the end."""
        self.truth, self.dtype = truth, dtype
        self._variance, self._samples = np.zeros(truth.shape), 0
        self._unit = self._last_rounding() if dtype.is_float else np.ones(truth.shape)
        self._least = float(rounds and dtype.is_float)  # The variance, in those units.
        self._worst = dict.fromkeys(_groupings(truth.shape), 0.0)
        self._worst_bias = 0.0

    def _last_rounding(self) -> HostArray:
        """The last rounding's standard deviation, or at least what a flush to zero would lose."""
        ulp = spacings(np.nan_to_num(self.truth.astype(np.float64)), self.dtype)
        flushed = (f64 if self.dtype is f64 else f32).smallest_normal
        unit: HostArray = np.maximum(ulp / math.sqrt(12), flushed)
        return unit

    def _errors(self, values: HostArray) -> HostArray:
        """In units of the last rounding. A NaN or an inf on one side alone is a huge one."""
        same = (values == self.truth) | ((values != values) & (self.truth != self.truth))
        if not self.dtype.is_float:
            return np.where(same, 0.0, 1.0)
        errors = np.subtract(values, self.truth, dtype=np.float64) / self._unit
        return np.where(same, 0, np.clip(np.nan_to_num(errors, nan=_HUGE), -_HUGE, _HUGE))

    def learn(self, sample: HostArray) -> None:
        self._samples += 1
        self._variance += (self._errors(sample) ** 2 - self._variance) / self._samples

    def calibrate(self, sample: HostArray) -> None:
        scores = self.scores(np.where(np.isfinite(sample), sample, self.truth))
        for axes, worst in self._worst.items():
            self._worst[axes] = max(worst, self._rms(scores, axes).max(initial=0))
        self._worst_bias = max(self._worst_bias, abs(self._mean_outward(scores)))

    def scores(self, values: HostArray) -> HostArray:
        """The errors in standard deviations."""
        sigma = np.sqrt(np.maximum(self._variance, self._least))
        if not self.dtype.is_float:  # An integer either can flip or cannot.
            return np.where(sigma > 0, 0, self._errors(values))
        scores: HostArray = np.clip(self._errors(values) / np.maximum(sigma, 1e-50), -_HUGE, _HUGE)
        return scores

    def tests(self, scores: HostArray) -> Iterator[Excess]:
        for axes in self._worst:
            yield Excess(axes, self._rms(scores, axes) / self._limit(axes))

    def bias(self, scores: HostArray) -> float:
        """The mean error away from zero, over its limit. Truncation makes it negative."""
        count = int(np.count_nonzero(self.truth)) or 1
        limit = max(_LEAST_BIAS, _MARGIN * self._worst_bias) + _SMALL_GROUP / math.sqrt(count)
        return self._mean_outward(scores) / limit if self.dtype.is_float else 0.0

    def undecided(self) -> HostArray:
        """Where rounding alone could make the result zero, or change an integer."""
        if not self.dtype.is_float:
            return np.asarray(self._variance > 0)
        reach = np.sqrt(self._variance) * self._unit * max(_LEAST_LIMIT, _MARGIN * self._worst[()])
        return np.asarray((self._variance > _MARGIN**2) & ~(reach < np.abs(self.truth)))

    def _limit(self, axes: Shape) -> float:
        size = self.truth.size / max(1, math.prod(self.truth.shape[k] for k in axes))
        if not self.dtype.is_float:  # One flip more than the samples had is still a tie.
            ties = bool(self._worst[axes] or self._variance.any())
            return _MARGIN * max(self._worst[axes], (ties or 1 / 4) / math.sqrt(size or 1))
        return max(_LEAST_LIMIT + _SMALL_GROUP / math.sqrt(size or 1), _MARGIN * self._worst[axes])

    def _rms(self, scores: HostArray, axes: Shape) -> HostArray:
        others = tuple(k for k in range(scores.ndim) if k not in axes)
        size = math.prod(scores.shape[k] for k in others)
        return np.asarray(np.sqrt(np.square(scores).sum(others, keepdims=True) / (size or 1)))

    def _mean_outward(self, scores: HostArray) -> float:
        signs = np.nan_to_num(np.sign(self.truth.astype(np.float64)))
        outward = np.clip(scores, -_CLIPPED, _CLIPPED) * signs
        return float(outward.sum() / max(1, np.count_nonzero(signs)))


def _groupings(shape: Shape) -> list[Shape]:
    """The whole, the slices along each axis, the rows, and the single elements."""
    axes = tuple(k for k, size in enumerate(shape) if size > 1)
    return [(), *((k,) for k in axes), axes[:-1], axes]
