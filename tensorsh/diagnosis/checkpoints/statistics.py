"""Statistics of each tensor of a collection, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tensorsh.core.progress import Advance
from tensorsh.diagnosis.checkpoints.census import Census, Sample
from tensorsh.diagnosis.checkpoints.jobs import Job
from tensorsh.diagnosis.checkpoints.workers import Workers
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry
from tensorsh.files.reports import CollectionStatistics, Statistics
from tensorsh.ops.distance import scale_to_one

BINS = 12

_COUNTS = ("nans", "infs", "zeros", "subnormals")


class _Moments(NamedTuple):
    size: int
    mean: float
    std: float


def of_collection(collection: Collection, workers: Workers) -> CollectionStatistics:
    jobs = [Job(partial(of_entry, entry), entry.size) for entry in collection.readable()]
    tensors = tuple(workers.run(jobs, "stats"))
    filled = [x for x in tensors if x.size > x.nans + x.infs]
    pooled = _pooled([_Moments(x.size - x.nans - x.infs, x.mean, x.std) for x in filled])
    return CollectionStatistics(
        tensors=tensors,
        size=sum(x.size for x in tensors),
        min=min((x.min for x in filled), default=math.nan),
        max=max((x.max for x in filled), default=math.nan),
        mean=pooled.mean,
        std=pooled.std,
        **{name: sum(getattr(x, name) for x in tensors) for name in _COUNTS},
        _collection=collection.headers(),
    )


@np.errstate(all="ignore")
def of_entry(entry: Entry, advance: Advance) -> Statistics:
    """The first pass finds the range, which the second needs for its bins and its scale."""
    census = Census(entry, advance, passes=2)
    counts, ends = np.zeros(len(_COUNTS), np.int64), []
    for sample in census:
        counts += _classes(sample, entry)
        finite = _finite(sample).values
        ends += [finite.min().item(), finite.max().item()] if finite.size else []
    low, high = min(ends, default=math.nan), max(ends, default=math.nan)
    parts, edges, reached = [], list[Any](), np.zeros(BINS, np.int64)
    for sample in census if ends else ():
        if (sample := _finite(sample)).values.size:
            parts.append(_moments(sample, max(abs(low), abs(high))))
            edges = edges or _edges(low, high, sample.values.dtype)
            reached += [sample.size, *(sample.count(sample.values >= edge) for edge in edges)]
    pooled = _pooled(parts) if low != high else _Moments(0, float(low), 0.0)
    return Statistics(
        name=entry.name,
        dtype=entry.dtype,
        shape=entry.shape,
        size=entry.size,
        min=low,
        max=high,
        mean=pooled.mean,
        std=pooled.std,
        **dict(zip(_COUNTS, counts.tolist(), strict=True)),
        histogram=tuple(a - b for a, b in pairwise([*reached.tolist(), 0])),
    )


def _classes(sample: Sample, entry: Entry) -> tuple[int, int, int, int]:
    zeros = sample.count(sample.values == 0)
    if not entry.dtype.is_inexact:
        return 0, 0, zeros, 0
    magnitude = np.abs(sample.values)
    subnormals = sample.count(magnitude < entry.dtype.smallest_normal) - zeros
    if magnitude.max() < math.inf:
        return 0, 0, zeros, subnormals
    return sample.count(np.isnan(magnitude)), sample.count(np.isinf(magnitude)), zeros, subnormals


def _finite(sample: Sample) -> Sample:
    finite = np.isfinite(sample.values)
    return sample if finite.all() else sample.where(finite)


def _edges(low: Any, high: Any, dtype: np.dtype[Any]) -> list[Any]:
    """The least value of each bin but the first. The bins part the range into equal widths."""
    (a, a_unit), (b, b_unit) = low.as_integer_ratio(), high.as_integer_ratio()
    unit, edges = a_unit * b_unit * BINS, []
    for number in range(1, BINS):
        exact = a * b_unit * (BINS - number) + b * a_unit * number  # In units, with no rounding.
        edge = dtype.type(exact / unit if dtype.kind == "f" else exact // unit)
        rounded, rounded_unit = edge.item().as_integer_ratio()
        if rounded * unit < exact * rounded_unit:
            edge = np.nextafter(edge, dtype.type(math.inf)) if dtype.kind == "f" else edge + 1
        edges.append(edge)
    return edges


def _moments(sample: Sample, largest: float) -> _Moments:
    scale, size = scale_to_one(largest), sample.size
    values = np.multiply(sample.values, scale, dtype=np.float64)
    mean = sample.total(values) / size
    values -= mean
    values *= values
    return _Moments(size, mean / scale, math.sqrt(sample.total(values) / size) / scale)


def _pooled(parts: Sequence[_Moments]) -> _Moments:
    if len(parts) < 2:
        return parts[0] if parts else _Moments(0, math.nan, math.nan)
    size = sum(part.size for part in parts)
    scale = scale_to_one(max(max(abs(part.mean), part.std) for part in parts))
    mean = math.fsum(part.mean * scale * part.size for part in parts) / size
    squares = (x.size * ((x.std * scale) ** 2 + (x.mean * scale - mean) ** 2) for x in parts)
    return _Moments(size, mean / scale, math.sqrt(math.fsum(squares) / size) / scale)
