"""Sort integers along the last axis in short calls to NumPy, between which Ctrl-C is handled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from tensorsh.kernels.narrow import HostArray

# Elements for each call. A stable argsort is many times slower than a plain sort.
SORTED_AT_ONCE = 1 << 23
ORDERED_AT_ONCE = 1 << 20


def sort(keys: HostArray) -> HostArray:
    return _by_rows(keys, np.empty(keys.shape, keys.dtype), SORTED_AT_ONCE, _sort_rows)


def argsort(keys: HostArray) -> HostArray:
    """Equal keys keep their order."""
    return _by_rows(keys, np.empty(keys.shape, np.int64), ORDERED_AT_ONCE, _order_rows)


def _by_rows(
    keys: HostArray, result: HostArray, budget: int, work: Callable[[HostArray, HostArray], None]
) -> HostArray:
    if keys.size:
        rows, targets = (x.reshape(-1, keys.shape[-1]) for x in (keys, result))
        for some in _cuts(len(rows), max(1, budget // keys.shape[-1])):
            work(rows[some], targets[some])
    return result


def _sort_rows(keys: HostArray, target: HostArray) -> None:
    if keys.shape[1] <= SORTED_AT_ONCE:
        target[...] = keys
        target.sort()
        return
    runs = [np.sort(keys[0, run]) for run in _cuts(keys.shape[1], SORTED_AT_ONCE)]
    for place, pieces in _buckets(runs):
        np.concatenate([run[x] for run, x in zip(runs, pieces, strict=True)], out=target[0, place])
        target[0, place].sort()


def _order_rows(keys: HostArray, target: HostArray) -> None:
    if keys.shape[1] <= ORDERED_AT_ONCE:
        target[...] = _stable_order(keys)
        return
    row = keys[0]
    orders = [_stable_order(row[run]) + run.start for run in _cuts(row.size, ORDERED_AT_ONCE)]
    runs = [row[order] for order in orders]
    for place, pieces in _buckets(runs):
        merged, origins = (
            np.concatenate([run[x] for run, x in zip(source, pieces, strict=True)])
            for source in (runs, orders)
        )
        target[0, place] = origins[np.argsort(merged, kind="stable")]


def _stable_order(keys: HostArray) -> HostArray:
    if keys.itemsize != 4:  # NumPy has a radix sort for shorter keys.
        return np.argsort(keys, kind="stable")
    # With its place in its low bits each key is distinct, so the vectorised plain sort will do.
    packed = keys.astype(np.int64, order="C") << 31
    packed |= np.arange(keys.shape[-1])
    packed.sort()
    return packed & ((1 << 31) - 1)


def _buckets(runs: list[HostArray]) -> Iterator[tuple[slice, list[slice]]]:
    """Ranges of keys: where each goes in the result, and where it lies in each sorted run.

    Splitters from a regular sample keep a bucket under twice a run's length, except for keys that
    equal its splitter, which cost little to sort.
    """
    sample = np.sort(np.concatenate([run[:: max(1, len(runs[0]) // len(runs))] for run in runs]))
    splitters = sample[len(runs) :: len(runs)]
    edges = np.array([[0, *run.searchsorted(splitters), len(run)] for run in runs])
    for starts, stops in pairwise(edges.T):
        yield slice(starts.sum(), stops.sum()), list(map(slice, starts, stops))


def _cuts(size: int, extent: int) -> list[slice]:
    return [slice(start, start + extent) for start in range(0, size, extent)]
