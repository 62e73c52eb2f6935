"""How a tensor's values are distributed, as plain data."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorsh.core.dtypes import f64
from tensorsh.diagnosis.measures import scanning
from tensorsh.diagnosis.measures.counting import counter
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray

_MOST_CHOSEN_BINS = 32


class Bins(NamedTuple):
    """As in NumPy, a bin holds its lower edge, and the last one its upper edge too."""

    counts: HostArray
    edges: HostArray
    discrete: bool  # Whether each bin holds one value alone: its lower edge.
    nans: int
    infs: int
    left_out: int  # Finite values that are in no bin.


def histogram(
    tensor: Tensor,
    bins: int | None = None,
    magnitudes: bool = False,
    low: float | None = None,
    high: float | None = None,
) -> Bins:
    """With `magnitudes`, the bins divide the logarithm of the magnitude, and zeros are left out.

    Bins that are chosen here are a power of two wide. Any others would hold unequal numbers of a
    coarse dtype's values, and show a comb that is not in the data.
    """
    x = scanning.without_repeats(tensor)
    repeats, dtype, values = tensor.size // max(x.size, 1), x.dtype, counter(x, magnitudes)
    nans, infs, least, most = values.extent()
    least, most = least if low is None else float(low), most if high is None else float(high)

    edges, discrete = np.zeros(1), False
    if least == most:
        edges, discrete = np.array([least, most]), True
    elif least < most and magnitudes:
        edges = _geometric_edges(least, most, bins)
    elif least < most and bins is not None:
        edges = _even_edges(least, most, bins)
    elif least < most:
        edges = _aligned_edges(least, most, 0 if dtype.is_float else 1)
        discrete = not dtype.is_float and edges[1] - edges[0] == 1
        if dtype.is_float and dtype.bits <= 16:
            present = values.first_values(least, most, _MOST_CHOSEN_BINS + 1)
            if 0 < len(present) <= _MOST_CHOSEN_BINS:
                edges, discrete = np.r_[present, present[-1]], True

    counts = values.counts(edges.clip(least, most)) if least <= most else np.zeros(0, np.int64)
    left_out = x.size - nans - infs - int(counts.sum())
    return Bins(
        counts * repeats, edges, discrete, nans * repeats, infs * repeats, left_out * repeats
    )


def _even_edges(least: float, most: float, bins: int) -> HostArray:
    """The width of a range may overflow f64, but a quarter of it cannot."""
    scale = 4 if max(-least, most) > 1 else 1
    edges = (np.linspace(least / scale, most / scale, bins + 1) * scale).clip(least, most)
    edges[[0, -1]] = least, most
    return np.asarray(edges)


@np.errstate(over="ignore")
def _aligned_edges(least: float, most: float, narrowest: float) -> HostArray:
    width = max(narrowest, f64.spacing(max(-least, most)))
    while most // width - least // width >= _MOST_CHOSEN_BINS:
        width *= 2
    steps = np.arange(int(least // width), int(most // width) + 2)
    return np.asarray((steps * width).clip(-f64.max, f64.max))


@np.errstate(over="ignore")
def _geometric_edges(least: float, most: float, bins: int | None) -> HostArray:
    if bins is not None:
        edges = np.exp2(np.linspace(math.log2(least), math.log2(most), bins + 1)).clip(least, most)
        edges[[0, -1]] = least, most
        return np.asarray(edges)
    powers = _aligned_edges(math.frexp(least)[1] - 1, math.frexp(most)[1] - 1, 1)
    return np.asarray(np.exp2(powers).clip(f64.smallest_subnormal, f64.max))
