"""Distances between tensors, which ignore the elements that an attention mask hides."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from tensorsh.diagnosis.measures.host import MASK, relative_l2
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray

_SKETCHED = 512
_SMALL_GROUP = 4


def masked(a: HostArray, b: HostArray) -> HostArray:
    """Where both sides are masked. Converters replace one mask value with another."""
    return np.asarray((a < MASK) & (b < MASK))


def rel_l2(got: Tensor, want: Tensor) -> float:
    """It is inf if one side alone has a NaN or an inf. What both sides mask is left out."""
    a, b = (x.values().astype(np.float64) for x in (got, want))
    alike = masked(a, b) | (~np.isfinite(b) & ((a == b) | ((a != a) & (b != b))))
    a, b = np.where(alike, 0, a), np.where(alike, 0, b)
    return float(np.nan_to_num(relative_l2(a - b, b), nan=np.inf, posinf=np.inf))


def is_as_close(got: HostArray, sound: HostArray, true: HostArray, margin: float) -> bool:
    """Whether an error is within a margin of a sound result's: in all, in each slice along each
    axis, and at its worst. A small group is allowed more."""
    error, usual = (
        np.where((x == true) | masked(x, true) | (true != true), 0, x - true.astype(np.float64))
        for x in (got, sound)
    )
    if not np.isfinite(usual).all() or not error.size:
        return not error.any()
    axes = range(error.ndim)
    for summed in (tuple(axes), *(tuple(k for k in axes if k != kept) for kept in axes)):
        mine, theirs = (np.sqrt(np.square(x).mean(summed)) for x in (error, usual))
        if not (
            mine <= margin * (1 + _SMALL_GROUP * np.sqrt(mine.size / error.size)) * theirs
        ).all():
            return False
    return bool(np.abs(error).max() <= 2 * margin * np.abs(usual).max())


def sketch(x: Tensor) -> HostArray:
    """Some elements, from the same places in every tensor of its size."""
    return np.clip(x.values().flat[_places(x.size)].astype(np.float64), MASK, None)


@lru_cache(maxsize=256)
def _places(size: int) -> HostArray:
    return np.random.default_rng(0).choice(size, min(size, _SKETCHED), replace=False)


def distance(a: HostArray, b: HostArray) -> HostArray:
    """The mean Canberra distance along the last axis: from 0 to 1, and robust to outliers."""
    each = np.nan_to_num(np.abs(a - b) / (np.abs(a) + np.abs(b)), nan=1)
    each = np.where((a == b) | ((a != a) & (b != b)), 0, each)
    return np.asarray(each.sum(-1) / max(1, each.shape[-1]))


def chance(a: HostArray) -> float:
    """The distance to an unrelated tensor with values like these. It is 0 for a constant."""
    return float(distance(a, np.roll(a, 1)))
