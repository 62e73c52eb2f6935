"""How far stored tensors are from others, measured piece by piece. The first is the base."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, f8e8m0, f64, u32, u64
from tensorsh.core.progress import Advance
from tensorsh.diagnosis.checkpoints.roundings import Rounding
from tensorsh.files.arrays import compute, on_host
from tensorsh.files.entry import PIECE, Entry
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, select
from tensorsh.ops.distance import count, is_nan, paired, scale_for_squares

Bounds = tuple[float, float, float]  # rtol, atol and ulp.
Entries = tuple[Entry, Entry]  # Two entries of one shape.

_SMALL = 1 << 14  # Up to this size, the cost of starting a pass outweighs that of its values.
_BATCH = 1 << 17  # Values, padding included.
_LEAST_WIDTH = 16
_ROWS = (1,)  # The axes that a figure of each row reduces.


class Counts(NamedTuple):
    mismatches: int
    unexplained: int  # Not explained by the cast, if there is one.
    outside: int  # Outside the bounds, if there are any.
    changed: int  # Both unexplained and outside.
    broken: int  # A NaN or an inf that the other side lacks.
    new_nans: int
    new_infs: int
    flushes: int


class Worst(NamedTuple):
    position: int
    first: HostArray  # One stored element.
    second: HostArray


class Deviation(NamedTuple):
    """The sizes are those of the pairs that are finite on both sides."""

    counts: Counts
    max_abs: float
    rel_l2: float
    rms: float  # The RMS of the first tensor.
    worst: Worst | None  # The worst element that is changed or broken.


def batches(pairs: Sequence[Entries]) -> Iterator[list[Entries]]:
    """Small pairs of the same dtypes and about the same size go together. A large one is alone."""
    alike: dict[tuple[DType, DType, int], list[Entries]] = {}
    for first, second in pairs:
        alike.setdefault((first.dtype, second.dtype, _width(first, second)), []).append(
            (first, second)
        )
    for (_, _, width), group in alike.items():
        rows = _BATCH // width if width <= _SMALL else 1
        yield from (group[start : start + rows] for start in range(0, len(group), rows))


def _width(first: Entry, second: Entry) -> int:
    """The size with padding. That is zeros on both sides, and f8e8m0 has no zero."""
    exact = f8e8m0 in (first.dtype, second.dtype)
    return first.size if exact else max(_LEAST_WIDTH, 1 << (first.size - 1).bit_length())


class Batch:
    """Pairs of tensors as the rows of two matrices. Each method gives a result for each row."""

    def __init__(self, pairs: Sequence[Entries], advance: Advance) -> None:
        self.pairs, self.advance = pairs, advance
        self.dtypes = tuple(side.dtype for side in pairs[0])
        self.width = _width(*pairs[0])

    def only(self, rows: Sequence[int]) -> Batch:
        part = Batch([self.pairs[row] for row in rows], self.advance)
        if self.width <= _SMALL:
            part._padded = [matrix[list(rows)] for matrix in self._padded]
        return part

    def have_the_same_bytes(self) -> list[bool]:
        words, same = f"u{self.dtypes[0].part.itemsize}", np.ones(len(self.pairs), bool)
        for a, b in self._pieces():
            if not np.any(same := same & (a.view(words) == b.view(words)).all(axis=1)):
                break
        return list(same)

    def explained_by(self, rounding: Rounding) -> list[bool]:
        whole = np.ones(len(self.pairs), bool)
        for a, b in self._pieces():
            if not np.any(whole := whole & self.explains(rounding, a, b)):
                break
        return list(whole)

    def explains(self, rounding: Rounding, first: HostArray, second: HostArray) -> HostArray:
        """Whether a rounding explains every stored element in each row of these two matrices."""
        sides = map(on_host, (first, second), self.dtypes)
        explained: HostArray = compute(_unexplained, *sides, rounding).stored()[:, 0] == 0
        return explained

    def deviations(
        self, rounding: Rounding | None, bounds: Bounds | None, scale: float = 1.0
    ) -> list[Deviation]:
        numbers = [WeakScalars([number]) for number in (scale, *(bounds or ()))]
        tallies = [_Tally() for _ in self.pairs]
        for number, (a, b) in enumerate(self._pieces()):
            sides = map(on_host, (a, b), self.dtypes)
            positions = on_host(_countdown()[: a.shape[1]], u32)
            figures = compute(_figures, *sides, positions, rounding, *numbers)
            rows = zip(*(figure.stored()[:, 0].tolist() for figure in figures), strict=True)
            for tally, own, first, second in zip(tallies, rows, a, b, strict=True):
                tally.add(own, number * PIECE, first, second)
        found = []
        for row, tally in enumerate(tallies):
            needed = scale_for_squares(min(max(tally.max_abs, tally.peak), f64.max))
            if scale == 1 and needed != 1:
                found += self.only([row]).deviations(rounding, bounds, needed)
            else:
                found.append(tally.deviation(self.pairs[row][0].size, scale))
        return found

    def _pieces(self) -> Iterator[Sequence[HostArray]]:
        if self.width <= _SMALL:
            yield self._padded
            return
        ((first, second),) = self.pairs
        for a, b in zip(first.pieces(), second.pieces(), strict=True):
            yield a[None], b[None]
            self.advance(a.size)

    @cached_property
    def _padded(self) -> list[HostArray]:
        matrices = [np.zeros((len(self.pairs), self.width), x.storage) for x in self.dtypes]
        for row, pair in enumerate(self.pairs):
            for matrix, entry in zip(matrices, pair, strict=True):
                matrix[row, : entry.size] = entry.read().reshape(-1)
        return matrices


class _Tally:
    """The figures of one pair, over the pieces seen so far."""

    def __init__(self) -> None:
        self.sums = [0.0] * (len(Counts._fields) + 2)
        self.max_abs, self.peak, self.worst_error = 0.0, 0.0, -1
        self.worst: Worst | None = None

    def add(self, figures: Sequence[Any], start: int, first: HostArray, second: HostArray) -> None:
        *terms, max_abs, peak, key = figures
        self.sums = [total + term for total, term in zip(self.sums, terms, strict=True)]
        self.max_abs, self.peak = max(self.max_abs, max_abs), max(self.peak, peak)
        counts, (error, from_end) = Counts(*terms[:-2]), divmod(key, PIECE)
        if (counts.changed or counts.broken) and error > self.worst_error:
            self.worst_error, at = error, PIECE - 1 - from_end
            self.worst = Worst(start + at, first[at : at + 1].copy(), second[at : at + 1].copy())

    def deviation(self, size: int, scale: float) -> Deviation:
        counts, (noise, signal) = Counts(*map(int, self.sums[:-2])), map(math.sqrt, self.sums[-2:])
        rms = signal / math.sqrt(size) / scale
        return Deviation(counts, self.max_abs, ratio(noise, signal), rms, self.worst)


def ratio(error: float, base: float) -> float:
    return error / base if base else math.inf if error else 0.0


@cache
def _countdown() -> HostArray:
    """Positions in descending order, so that among equal errors the first has the greatest key."""
    return np.arange(PIECE - 1, -1, -1, dtype=np.uint32)


def _figures(
    first: Node,
    second: Node,
    positions: Node,
    rounding: Rounding | None,
    scale: WeakScalars,
    *bounds: WeakScalars,
) -> list[Node]:
    pair = paired(second, first)
    outside = unexplained = differs = ~pair.same
    if rounding:
        unexplained = differs & ~rounding.explains(first, second)
    if bounds:
        rtol, atol, ulp = (bound.node(f64) for bound in bounds)
        allowed = atol + select(pair.want.eq(0), 0, rtol * abs(pair.want))
        ulps = pair.finite_ulps(_coarser(first.dtype, second.dtype))
        outside = pair.broken | ((pair.finite_error > allowed) & (ulps > ulp))
    changed = unexplained & outside
    new_nan = pair.broken & is_nan(pair.got)
    new_inf = pair.broken & abs(pair.got).eq(math.inf)
    flushed = pair.got.eq(0) & pair.want.ne(0)
    magnitude = select(pair.finite, abs(pair.want), 0)
    noise, signal = pair.finite_error * scale.node(f64), magnitude * scale.node(f64)
    # With its lowest bits given over to its position, the largest error also says where it is.
    key = (pair.error.bits & ((1 << 64) - PIECE)) | positions.convert(u64)
    counted = (differs, unexplained, outside, changed, pair.broken, new_nan, new_inf, flushed)
    return [
        *(count(condition, _ROWS) for condition in counted),
        *(views.reduce("sum", x * x, _ROWS) for x in (noise, signal)),
        *(views.reduce("max", x.bits, _ROWS).bitcast(f64) for x in (pair.finite_error, magnitude)),
        views.reduce("max", select(changed | pair.broken, key, 0), _ROWS),
    ]


def _unexplained(first: Node, second: Node, rounding: Rounding) -> Node:
    return count(~rounding.explains(first, second), _ROWS)


def _coarser(*dtypes: DType) -> DType:
    return max(dtypes, key=lambda dtype: dtype.is_inexact and dtype.eps)
