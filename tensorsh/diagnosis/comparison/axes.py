"""Find an axis along which the error is uneven, as it is when one head or one tile is wrong."""

from __future__ import annotations

import math

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import f64
from tensorsh.diagnosis.measures import scanning
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, select
from tensorsh.ops.distance import Axes, count, paired
from tensorsh.runtime.runtime import Runtime

_NATS = 20  # Even noise passes for uneven less than once in e**20 times.
_CONTRAST = 2.5
_FEWEST_ELEMENTS = 4  # At each position.


def uneven_axis(
    runtime: Runtime, got: Tensor, want: Tensor, scales: tuple[float, float]
) -> int | None:
    """The axis that stands out most, if any does. `scales` make errors and `want` safe to square.

    Large errors must crowd into some of its positions beyond all chance, and those positions must
    be worse than the rest both absolutely and relative to `want`. Either alone would also single
    out a channel that is merely larger or smaller than the others.
    """
    axes = [k for k, size in enumerate(got.shape) if 1 < size <= got.size // _FEWEST_ELEMENTS]
    if not axes:
        return None
    mean = WeakScalars([scanning.run(runtime, _total_error, got, want).item() / got.size])
    factors = [WeakScalars([scale]) for scale in scales]
    scores = {}
    for axis in axes:
        others = tuple(k for k in range(got.ndim) if k != axis)
        sums = scanning.fetch(runtime, _sums, got, want, mean, *factors, others)
        scores[axis] = _unevenness(got.size // got.shape[axis], *sums)
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else None


@np.errstate(all="ignore")
def _unevenness(
    each: int, large: HostArray, broken: HostArray, noise: HostArray, signal: HostArray
) -> float:
    """More is more uneven, and 0 is not enough to stand out."""
    score, worse = _crowding(each, large)
    if score:
        absolute = noise[worse].mean() / noise[~worse].mean()
        relative = absolute * signal[~worse].mean() / signal[worse].mean()
        score *= bool(absolute > _CONTRAST**2 and relative > _CONTRAST**2)
    return max(score, _crowding(each, broken)[0])


def _crowding(each: int, counts: HostArray) -> tuple[float, HostArray]:
    """The log-likelihood ratio against an even spread, if it is enough, and the crowded places."""
    shares, share, positions = counts / each, counts.mean() / each, len(counts)
    ratios = each * np.nansum(
        [p * np.log(p / q) for p, q in ((shares, share), (1 - shares, 1 - share))], axis=0
    )
    # Chernoff's bound for each position alone, and a chi-squared one for all of them together.
    alone = (shares > share) & (ratios > _NATS + math.log(positions))
    if alone.any():
        return float(ratios.sum()), alone
    together = ratios.sum() > positions + 2 * math.sqrt(_NATS * positions) + _NATS
    return float(ratios.sum() * together), shares > share


def _total_error(got: Node, want: Node) -> Node:
    return views.reduce("sum", paired(got, want).finite_error)


def _sums(
    got: Node,
    want: Node,
    mean: WeakScalars,
    noise_scale: WeakScalars,
    signal_scale: WeakScalars,
    axes: Axes,
) -> list[Node]:
    pair = paired(got, want)
    noise = pair.finite_error * noise_scale.node(f64)
    signal = select(pair.finite, pair.want, 0) * signal_scale.node(f64)
    return [
        count(pair.error > mean.node(f64), axes),
        count(pair.broken, axes),
        *(views.reduce("sum", x * x, axes) for x in (noise, signal)),
    ]
