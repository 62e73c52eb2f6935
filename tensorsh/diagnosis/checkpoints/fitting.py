"""How many values a cast to another dtype would ruin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tensorsh.core.dtypes import DType, bool_, f8e8m0
from tensorsh.core.errors import TensorshError
from tensorsh.core.progress import Advance
from tensorsh.diagnosis.checkpoints.census import Census, Sample
from tensorsh.diagnosis.checkpoints.jobs import Job
from tensorsh.diagnosis.checkpoints.workers import Workers
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry
from tensorsh.files.reports import Fit, Fits
from tensorsh.ops.distance import last_to_fit

_COUNTS = ("overflows", "flushes", "subnormals")


def fits(collection: Collection, targets: Sequence[DType], workers: Workers) -> Fits:
    """In a collection only the floats count, since only they would be cast."""
    for target in targets:
        if target in (bool_, f8e8m0):
            raise TensorshError(f"`fits` is for dtypes that hold a range about zero, not {target}")
    targets = list(dict.fromkeys(targets))
    entries = [x for x in collection.readable() if x.dtype.is_float or collection.bare]
    found = workers.run([Job(partial(_of_entry, x, targets), x.size) for x in entries], "fits")
    totals = {t.name: _total(t, [row[at] for row in found]) for at, t in enumerate(targets)}
    alone = next(iter(totals.values())).fields() if len(targets) == 1 else {}
    return Fits(
        **(alone | totals | {"ok": all(fit.ok for fit in totals.values())}),
        _totals=list(totals.values()),
        _tensors=len(entries),
        _collection=collection.headers(),
    )


def _total(target: DType, tensors: list[Fit]) -> Fit:
    harmed = [fit for fit in tensors if not fit.ok]
    return Fit(
        dtype=target,
        ok=not harmed,
        size=sum(fit.size for fit in tensors),
        **{name: sum(getattr(fit, name) for fit in tensors) for name in _COUNTS},
        largest=max((fit.largest for fit in tensors), default=0),
        worst=tuple(sorted(harmed, key=lambda x: (-x.overflows / x.size, -x.flushes / x.size))),
    )


@np.errstate(all="ignore")
def _of_entry(entry: Entry, targets: Sequence[DType], advance: Advance) -> list[Fit]:
    counts, largest = np.zeros((len(targets), len(_COUNTS)), np.int64), 0.0
    for sample in Census(entry, advance):
        magnitude = np.abs(sample.values, dtype=np.float64)
        largest = max(largest, magnitude.max(initial=0, where=magnitude < math.inf).item())
        counts += [_harm(sample, magnitude, target) for target in targets]
    return [
        Fit(
            name=entry.name,
            dtype=target,
            ok=not any(row[:2]),
            size=entry.size,
            **dict(zip(_COUNTS, row, strict=True)),
            largest=largest,
        )
        for target, row in zip(targets, counts.tolist(), strict=True)
    ]


def _harm(sample: Sample, magnitude: np.ndarray, target: DType) -> tuple[int, int, int]:
    """An inf overflows a dtype that has none. A NaN is not counted."""
    count, values = sample.count, sample.values
    zeros = count(magnitude == 0)
    if target.is_integer:
        if values.dtype.kind == "f":
            values = np.trunc(values, dtype=np.float64)
        outside = (values >= int(target.max) + 1) | (values < target.min)
        return count(outside), count(magnitude < 1) - zeros, 0
    overflows = count(magnitude > last_to_fit(target))
    overflows -= count(magnitude == math.inf) if target.has_inf and overflows else 0
    half_step = target.smallest_subnormal / 2
    vanishing = count(magnitude <= half_step)
    subnormals = count(magnitude < target.smallest_normal - half_step) - vanishing
    return overflows, vanishing - zeros, subnormals
