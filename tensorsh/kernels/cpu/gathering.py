"""Gather from a C-ordered array on every core, into recycled memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorsh.core import dtypes
from tensorsh.kernels.cpu import memory, threads
from tensorsh.kernels.narrow import HostArray

TASK_BYTES = 1 << 20


def gather(x: HostArray, indices: Sequence[HostArray], thread_count: int | None) -> HostArray:
    """`Device.pick`. NumPy's `take` would first copy an array that has another order."""
    leading, trailing = x.shape[: len(indices)], x.shape[len(indices) :]
    if not x.flags.c_contiguous or not x.size:
        return np.asarray(x[tuple(indices)], order="C")
    places = indices[0]
    for size, index in zip(leading[1:], indices[1:], strict=True):
        places = places * size + index
    result = memory.allocate((*places.shape, *trailing), dtypes.named(x.dtype.name))
    rows, targets = (array.reshape(-1, math.prod(trailing)) for array in (x, result))
    places, count = places.ravel(), max(1, TASK_BYTES // rows[0].nbytes)
    take = _take
    if result.nbytes >= memory.STREAMING_BYTES and rows[0].nbytes % memory.ALIGNMENT == 0:
        from tensorsh.kernels.cpu import row_copy

        take, places = row_copy.take, places.clip(0, len(rows) - 1).astype(np.int64)

    def work(tasks: Iterator[int]) -> None:
        for task in tasks:
            some = slice(task * count, (task + 1) * count)
            take(rows, places[some], targets[some])

    threads.share(work, -(-len(places) // count), thread_count)
    return result


def _take(rows: HostArray, places: HostArray, target: HostArray) -> None:
    rows.take(places, 0, target, "clip")  # Other modes buffer the result.
