"""The error of one step against its shadow. Every step pays for this, so it makes few passes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorsh.core.dtypes import DType
from tensorsh.diagnosis.measures.host import MASK
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.ops.distance import scale_for_squares

_MASK_RATIO = 64  # A mask is at least this many times larger than the scores beside it.
_LONGEST_DOT = 8192  # BLAS would wake its threads for a longer one.


class Sides:
    """A result and its shadow, flat and on the host."""

    def __init__(self, result: Tensor, got: HostArray, want: HostArray) -> None:
        self.dtype, self.shape, self.got, self.want = result.dtype, result.shape, got, want


class Error(NamedTuple):
    rel_l2: float  # Infinite if any element is broken.
    finite: float  # The same without broken elements, nor a mask's if they hide some error.
    worst: int  # A flat position.
    peak: float  # The largest finite magnitude of the shadow.
    norm: float
    broken: int  # The elements with a NaN or an inf that the other side lacks.
    nonfinite: int
    masked: bool


@np.errstate(all="ignore")
def measure(got: HostArray, want: HostArray) -> Error:
    """The error of one flat array against another."""
    difference, want = _difference(got, want), want.astype(float, copy=False)
    low, high = want.item(want.argmin()), want.item(want.argmax())
    masked = low < MASK and -low > _MASK_RATIO * abs(high) * (high != low)
    above, below = int(difference.argmax()), int(difference.argmin())
    worst = above if difference.item(above) >= -difference.item(below) else below
    broken = nonfinite = 0
    if not math.isfinite(difference[worst]):
        is_finite = np.isfinite(got)
        kept = is_finite & np.isfinite(want)
        wrong = ~(kept | (got == want) | (np.isnan(got) & np.isnan(want)))
        broken, nonfinite = int(wrong.sum()), got.size - int(is_finite.sum())
        difference = np.where(kept, difference, 0)
        worst = int(wrong.argmax() if broken else abs(difference).argmax())
        peak = float(np.max(abs(want), where=np.isfinite(want), initial=0))
        want = np.where(kept, want, 0)
    else:
        peak = max(high, -low)
    total = norm(want, peak)
    finite = rel_l2 = _ratio(norm(difference, peak), total)
    if masked and rel_l2:
        scores = want >= MASK
        if want[scores].any():
            finite = max(finite, _ratio(norm(difference[scores], 1), norm(want[scores], 1)))
    return Error(
        math.inf if broken else rel_l2, finite, worst, peak, total, broken, nonfinite, masked
    )


def norm(x: HostArray, magnitude: float) -> float:
    """The L2 norm of values up to about `magnitude`."""
    scale = scale_for_squares(magnitude)
    x = x if scale == 1 else x * scale
    squares = 0.0
    for start in range(0, x.size, _LONGEST_DOT):
        part = x[start : start + _LONGEST_DOT]
        squares += float(part.dot(part))
    return math.sqrt(squares) / scale


def ulps(got: float, want: float, dtype: DType) -> float:
    """A NaN or an inf on one side alone is infinitely many."""
    if got == want or (got != got and want != want):
        return 0.0
    if math.isfinite(got) and math.isfinite(want):
        return abs(got - want) / (dtype.spacing(want) if dtype.is_inexact else 1)
    return math.inf


def _difference(got: HostArray, want: HostArray) -> HostArray:
    difference: HostArray
    if "f" in (got.dtype.kind, want.dtype.kind) or want.dtype.itemsize < 8:
        difference = np.subtract(got, want, dtype=float)
    else:  # Two 64-bit integers can differ by less than f64 sees.
        a, b = got.astype(np.uint64), want.astype(np.uint64)
        difference = np.where(got > want, a - b, b - a).astype(float)
    return difference


def _ratio(error: float, total: float) -> float:
    return error / total if total and error < math.inf else math.inf if error else 0.0
