"""How far one stored tensor is from another, measured piece by piece. The first is the base."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, f64, u32, u64
from tensorsh.core.progress import Advance
from tensorsh.diagnosis.checkpoints.jobs import watched
from tensorsh.diagnosis.checkpoints.roundings import Rounding
from tensorsh.files.arrays import compute, on_host
from tensorsh.files.entry import PIECE, Entry
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, select
from tensorsh.ops.distance import Pair, count, is_nan, scale_for_squares

Bounds = tuple[float, float, float]  # rtol, atol and ulp.


class Counts(NamedTuple):
    mismatches: int
    unexplained: int  # By the cast, if there is one.
    outside: int  # Of the bounds, if there are any.
    changed: int  # Both unexplained and outside.
    broken: int  # A NaN or an inf that the other side lacks.
    new_nans: int
    new_infs: int
    flushes: int


class Worst(NamedTuple):
    position: int
    first: Tensor
    second: Tensor


class Deviation(NamedTuple):
    """The sizes are those of the pairs that are finite on both sides."""

    counts: Counts
    max_abs: float
    rel_l2: float
    rms: float  # Of the first.
    worst: Worst | None  # Of those that are changed or broken.


class Sides(NamedTuple):
    """Two tensors of one shape."""

    first: Entry
    second: Entry
    advance: Advance

    def pieces(self) -> Iterator[tuple[HostArray, HostArray]]:
        return zip(watched(self.first.pieces(), self.advance), self.second.pieces(), strict=True)

    def tensors(self) -> Iterator[tuple[Tensor, Tensor]]:
        for a, b in self.pieces():
            yield on_host(a, self.first.dtype), on_host(b, self.second.dtype)

    def have_the_same_bytes(self) -> bool:
        words = f"u{self.first.dtype.itemsize}"
        return all(np.array_equal(a.view(words), b.view(words)) for a, b in self.pieces())

    def deviation(
        self, rounding: Rounding | None, bounds: Bounds | None, scale: float = 1.0
    ) -> Deviation:
        numbers = [WeakScalars([number]) for number in (scale, *(bounds or ()))]
        sums = [0.0] * (len(Counts._fields) + 2)
        max_abs, peak, worst_error, worst = 0.0, 0.0, -1, None
        for number, (a, b) in enumerate(self.tensors()):
            figures = compute(
                _figures, a, b, on_host(_countdown()[: a.size], u32), rounding, *numbers
            )
            *terms, piece_max_abs, piece_peak, key = (figure.item() for figure in figures)
            sums = [total + term for total, term in zip(sums, terms, strict=True)]
            max_abs, peak = max(max_abs, piece_max_abs), max(peak, piece_peak)
            counts, (error, from_end) = Counts(*terms[:-2]), divmod(key, PIECE)
            if (counts.changed or counts.broken) and error > worst_error:
                worst_error, at = error, PIECE - 1 - from_end
                values = (on_host(x.array[at : at + 1].copy(), x.dtype) for x in (a, b))
                worst = Worst(number * PIECE + at, *values)
        needed = scale_for_squares(min(max(max_abs, peak), f64.max))
        if scale == 1 and needed != 1:
            return self.deviation(rounding, bounds, needed)
        noise, signal = map(math.sqrt, sums[-2:])
        rms = signal / math.sqrt(self.first.size) / scale
        return Deviation(Counts(*map(int, sums[:-2])), max_abs, ratio(noise, signal), rms, worst)


def ratio(error: float, base: float) -> float:
    return error / base if base else math.inf if error else 0.0


@cache
def _countdown() -> HostArray:
    """It falls, so that among equal errors the first has the greatest key."""
    return np.arange(PIECE - 1, -1, -1, dtype=np.uint32)


def _figures(
    first: Node,
    second: Node,
    positions: Node,
    rounding: Rounding | None,
    scale: WeakScalars,
    *bounds: WeakScalars,
) -> list[Node]:
    pair = Pair(second, first)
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
        *map(count, counted),
        *(views.reduce("sum", x * x) for x in (noise, signal)),
        *(views.reduce("max", x.bits).bitcast(f64) for x in (pair.finite_error, magnitude)),
        views.reduce("max", select(changed | pair.broken, key, 0)),
    ]


def _coarser(*dtypes: DType) -> DType:
    return max(dtypes, key=lambda dtype: dtype.is_float and dtype.eps)
