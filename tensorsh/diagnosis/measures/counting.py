"""Count and rank a tensor's values where they lie.

NumPy has quick ways to do it. A card has none among its primitives, but reads memory so fast that
it can afford a pass for each question, and then only the answers cross to the host.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, f64, unsigned
from tensorsh.diagnosis.measures import scanning
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import narrow
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, select
from tensorsh.ops.distance import count, is_finite, is_nan
from tensorsh.runtime.runtime import Runtime

_CHUNK = 1 << 18

Weighted = tuple[HostArray, HostArray | None]  # Values in f64, and how often each occurs.


class Extent(NamedTuple):
    """The ends are those of the finite values or magnitudes, and inf and -inf if there are none."""

    nans: int
    infs: int
    least: float
    most: float


def counter(x: Tensor, magnitudes: bool) -> HostCounter | CardCounter:
    """A counter of the values, or of the magnitudes. The range of magnitudes leaves out zero."""
    return (HostCounter if x.device.name == "cpu" else CardCounter)(x, magnitudes)


def ranked(keys: Tensor, ranks: Sequence[int]) -> HostArray:
    """The integers at these rising places in sorted order. `keys` may be left shuffled."""
    if keys.device.name != "cpu":
        ordered = scanning.run(Runtime(keys.device), in_order, keys)
        return scanning.pick(ordered, np.array(ranks)).values()
    flat, found = keys.array.reshape(-1), []
    for start, rank in zip((0, *ranks), ranks, strict=False):
        flat[start:].partition(rank - start)  # Each selection leaves less for the next.
        found.append(flat[rank])
    return np.array(found)


def in_order(keys: Node) -> Node:
    return Node("sort", (views.flatten(keys),), keys.dtype, (keys.size,))


def value_counts(chunks: Iterable[HostArray], dtype: DType) -> Weighted:
    """Each distinct value of a dtype of up to 16 bits, and how often it occurs."""
    word = unsigned(dtype)
    counts = np.zeros(1 << word.bits, np.int64)
    for chunk in chunks:
        counts += np.bincount(chunk.view(word.storage), minlength=len(counts))
    codes = np.flatnonzero(counts != 0)
    return narrow.values_of(codes.astype(word.storage).view(dtype.storage), dtype), counts[codes]


class HostCounter:
    """A dtype of 16 bits or fewer is read once, into a count for each of its values."""

    def __init__(self, x: Tensor, magnitudes: bool) -> None:
        self.flat, self.magnitudes = x.array.reshape(-1), magnitudes
        self.census = value_counts(self._chunks(), x.dtype) if x.dtype.bits <= 16 else None

    def extent(self) -> Extent:
        nans, infs, least, most = 0, 0, math.inf, -math.inf
        for values, weights in self._parts():
            nans += _weigh(np.isnan(values), weights)
            infs += _weigh(np.isinf(values), weights)
            usable = np.isfinite(values) & (values > 0) if self.magnitudes else np.isfinite(values)
            kept = values if usable.all() else values[usable]
            least, most = kept.min(initial=least), kept.max(initial=most)
        return Extent(nans, infs, float(least), float(most))

    def first_values(self, least: float, most: float, limit: int) -> HostArray:
        """The lowest of the distinct values in a range, for a dtype of 16 bits or fewer."""
        ((values, _),) = self._parts()
        return np.unique(values[(least <= values) & (values <= most)])[:limit]

    def counts(self, edges: HostArray) -> HostArray:
        """A bin holds its lower edge, and the last one its upper edge too."""
        counts = np.zeros(len(edges) - 1, np.int64)
        for values, weights in self._parts():
            counts += np.histogram(values, edges, weights=weights)[0]
        return counts

    def _parts(self) -> Iterator[Weighted]:
        parts = [self.census] if self.census else ((chunk, None) for chunk in self._chunks())
        for stored, weights in parts:
            with np.errstate(invalid="ignore"):  # A signalling NaN.
                values = stored.astype(np.float64)
            yield np.abs(values) if self.magnitudes else values, weights

    def _chunks(self) -> Iterator[HostArray]:
        return (self.flat[at : at + _CHUNK] for at in range(0, self.flat.size, _CHUNK))


class CardCounter:
    """The methods of `HostCounter`, as reductions."""

    def __init__(self, x: Tensor, magnitudes: bool) -> None:
        self.runtime, self.x, self.magnitudes = Runtime(x.device), x, magnitudes

    def extent(self) -> Extent:
        nans, infs, least, most = scanning.totals(self.runtime, _extent, self.x, self.magnitudes)
        return Extent(int(nans), int(infs), least, most)

    def first_values(self, least: float, most: float, limit: int) -> HostArray:
        found: list[float] = []
        while len(found) < limit:
            lowest = scanning.run(
                self.runtime, _lowest, self.x, self.magnitudes, WeakScalars([least])
            )
            if (value := lowest.item()) > most:
                break
            found.append(value)
            least = math.nextafter(value, math.inf)
        return np.array(found)

    def counts(self, edges: HostArray) -> HostArray:
        lower, top = self.runtime.upload(edges[:-1], f64), WeakScalars([float(edges[-1])])
        reached = scanning.run(self.runtime, _reached, self.x, self.magnitudes, lower, top)
        counts: HostArray = -np.diff(reached.values().ravel().astype(np.int64), append=0)
        return counts


def _weigh(mask: HostArray, weights: HostArray | None) -> int:
    return int(np.count_nonzero(mask) if weights is None else weights[mask].sum())


def _values(x: Node, magnitudes: bool) -> Node:
    return abs(cast(x, f64)) if magnitudes else cast(x, f64)


def _extent(x: Node, magnitudes: bool) -> list[Node]:
    values = _values(x, magnitudes)
    usable = is_finite(values) & (values > 0) if magnitudes else is_finite(values)
    return [
        count(is_nan(values)),
        count(abs(values).eq(math.inf)),
        views.reduce("min", select(usable, values, math.inf)),
        views.reduce("max", select(usable, values, -math.inf)),
    ]


def _lowest(x: Node, magnitudes: bool, least: WeakScalars) -> Node:
    values = _values(x, magnitudes)
    return views.reduce("min", select(values >= least.node(f64), values, math.inf))


def _reached(x: Node, magnitudes: bool, lower: Node, top: WeakScalars) -> Node:
    """How many values lie from each lower edge to the top. Repeating `x` first saves a copy."""
    values = _values(views.broadcast(x, (lower.size, *x.shape)), magnitudes)
    column = views.reshape(lower, (lower.size, *(1,) * x.ndim))
    return count((values >= column) & (values <= top.node(f64)), tuple(range(1, x.ndim + 1)))
