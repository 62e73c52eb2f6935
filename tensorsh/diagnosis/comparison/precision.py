"""Whether one tensor is another after a round trip through a float format, and what that did."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bf16, f16, f32, f64, tf32
from tensorsh.diagnosis.comparison.evidence import ENOUGH_BITS
from tensorsh.diagnosis.measures import scanning
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, copysign, maximum
from tensorsh.kernels.rounding import Mode, round_to_grid
from tensorsh.ops.distance import Axes, Pair, binade, count, is_finite, is_nan
from tensorsh.runtime.runtime import Runtime

_NARROWEST = sorted((t for t in dtypes.FLOATS if t.bits <= 8), key=lambda t: -t.bits)
_FORMATS = (bf16, f16, tf32, f32, *_NARROWEST)
_NOISE_ULPS = 4
_WITNESSES = 4  # Fewer elements than this can fit a coarse format by chance.
_WITNESSES_OF_A_GRID = 16
_BITS_FOR_A_COMMON_FORMAT = 13  # One f32 that went through f16.


class _Tally(NamedTuple):
    """How many elements have each outcome, supposing that `want` went through one format."""

    overflowed: int
    saturated: int
    flushed: int
    subnormal: int  # In `got`, which then was not flushed.
    changed: int  # In any other way.
    not_nearest: int
    not_truncated: int
    not_near: int
    got_off_grid: int
    want_off_grid: int

    @property
    def events(self) -> int:
        return self.overflowed + self.saturated + self.flushed

    @property
    def coherent(self) -> bool:
        return not (self.flushed and self.subnormal) and not (self.overflowed and self.saturated)


class RoundTrip:
    """`sample` holds some pairs of `got` and `want`, which rule most formats out cheaply."""

    def __init__(
        self, runtime: Runtime, got: Tensor, want: Tensor, sample: tuple[Tensor, Tensor]
    ) -> None:
        self.runtime, self.got, self.want = runtime, got, want
        narrower = [t for t in _FORMATS if t.bits < got.dtype.bits]
        formats = [got.dtype, *narrower]
        limits = zip(*map(_limits, formats), strict=True)
        columns = [WeakScalars(list(limit), (len(formats), 1)) for limit in limits]
        counts = scanning.fetch(runtime, _tally, *sample, *columns, (1,))
        self.sampled = {t: _Tally(*(int(c[k]) for c in counts)) for k, t in enumerate(formats)}
        a, b = (side.values().astype(np.float64) for side in sample)
        changed = (a != b) & (a != 0) & np.isfinite(a) & np.isfinite(b)
        self.values, self.witnesses = np.unique(a[changed]), len(np.unique(b[changed]))
        self.nearby_integers = bool(((a % 1 == 0) & (np.abs(a - b) < 1))[changed].all())
        self._whole = dict(self.sampled) if sample[0].size == got.size else {}

    def rounding(self, names: tuple[str, str], through: bool = True) -> str | None:
        """Every element is the other's, rounded or truncated to one format.

        Without `through`, that format can only be the tensor's own.
        """
        for mode, misses in (("rounded", "not_nearest"), ("truncated", "not_truncated")):
            fitting = [
                t
                for t, sampled in self.sampled.items()
                if through or t is self.got.dtype
                if not getattr(sampled, misses) and not getattr(self.whole(t), misses)
            ]
            if not fitting:
                continue
            dtype, tally = fitting[0], self.whole(fitting[0])
            own = dtype is self.got.dtype
            alone = own or all(t.eps == dtype.eps for t in fitting)
            if alone and tally.changed and self._beats_chance(dtype, mode):
                if mode == "rounded" and not tally.coherent:
                    continue
                events = self._events(dtype) if mode == "rounded" else ""
                # Formats that differ only in range fit the same values.
                formats = " or ".join(str(t) for t in fitting if self.whole(t)[:3] == tally[:3])
                how = f"{mode} to {dtype}" if own else f"{mode} through {formats}"
                return f"{names[0]} is exactly {names[1]} {how}" + f"; {events}" * bool(events)
        return None

    def _beats_chance(self, dtype: DType, mode: str) -> bool:
        """Noise lands on a narrower format's value once in 2**n times, for n bits fewer."""
        if dtype is self.got.dtype:
            return mode == "rounded" or self.witnesses >= ENOUGH_BITS
        common = mode == "rounded" and dtype.bits > 8
        bits = self.witnesses * (self.got.dtype.fraction_bits - dtype.fraction_bits)
        if common:
            return bits >= _BITS_FOR_A_COMMON_FORMAT
        if self.nearby_integers:  # `floor` would give them too, and small ones fit any format.
            bits = sum(int(math.log2(max(1, dtype.spacing(abs(x))))) for x in self.values.tolist())
        return bits >= ENOUGH_BITS and self.witnesses >= _WITNESSES

    def _uses_last_bit(self, dtype: DType) -> bool:
        """Small whole numbers fit a format too, but few of them need all of its precision."""
        odd = sum(value / dtype.spacing(abs(value)) % 2 == 1 for value in self.values.tolist())
        bits = len(self.values) * (self.got.dtype.fraction_bits - dtype.fraction_bits)
        return bool(odd >= max(_WITNESSES, 0.4 * len(self.values)) and bits >= ENOUGH_BITS)

    def range_limit(self) -> str | None:
        """All but noise is at the ends of one format's range."""
        for dtype, sampled in self.sampled.items():
            if sampled.not_near or (sampled.changed and dtype is not self.got.dtype):
                continue
            if not sampled.events and dtype is not self.got.dtype:
                continue
            tally = self.whole(dtype)
            if dtype is self.got.dtype:
                # Ordinary values are subnormal in 8 bits, so a stray zero is no sign of a flush.
                rare = dtype.bits > 8 or not tally.flushed
                alone = rare and not tally.not_nearest
                proven = tally.events >= _WITNESSES or tally.saturated or alone
            else:
                telling = dtype.bits > 8 or (dtype.bits == 8 and tally.saturated == tally.events)
                proven = telling and not tally.changed and not self._has_a_rival(dtype)
            if proven and tally.events and tally.coherent and not tally.not_near:
                return self._events(dtype)
        return None

    def _has_a_rival(self, dtype: DType) -> bool:
        """Whether a format with another range explains the sample just as well."""
        ours = self.sampled[dtype]
        return any(
            t.bits > 8 and t.exponent_bits != dtype.exponent_bits and theirs[:3] == ours[:3]
            for t, theirs in self.sampled.items()
        )

    def grid(self, rel_l2: float) -> str | None:
        """Whatever came before it, the last step was a rounding to a narrower format."""
        for dtype in sorted(self.sampled, key=lambda t: -t.eps)[:-1]:
            sampled = self.sampled[dtype]
            suits = sampled.want_off_grid >= _WITNESSES_OF_A_GRID and rel_l2 < dtype.eps
            if not suits or sampled.got_off_grid:
                continue
            if self._uses_last_bit(dtype) and not self.whole(dtype).got_off_grid:
                return (
                    f"got was rounded through {dtype}, which each of its values fits; "
                    "that is only part of the error"
                )
        return None

    def whole(self, dtype: DType) -> _Tally:
        if dtype not in self._whole:
            limits = [WeakScalars([limit]) for limit in _limits(dtype)]
            counts = scanning.totals(self.runtime, _tally, self.got, self.want, *limits, None)
            self._whole[dtype] = _Tally(*map(int, counts))
        return self._whole[dtype]

    def _events(self, dtype: DType) -> str:
        tally, largest = self.whole(dtype), f"{dtype}'s largest value, {dtype.max:g}"
        events = (
            (tally.overflowed, f"overflowed {largest}"),
            (tally.saturated, f"saturated at {largest}"),
            (tally.flushed, f"flushed to zero, being subnormal in {dtype}"),
        )
        return "; ".join(f"{number:,} {what}" for number, what in events if number)


def _limits(dtype: DType) -> tuple[float, ...]:
    overflow = math.inf if dtype.has_inf else math.nan if dtype.has_nan else 0.0
    return dtype.eps, dtype.smallest_normal, dtype.max, overflow


def _tally(
    a: Node,
    b: Node,
    eps: WeakScalars,
    tiny: WeakScalars,
    top: WeakScalars,
    overflow: WeakScalars,
    axes: Axes,
) -> list[Node]:
    """The format is given as numbers, so that one kernel serves all, even at once."""
    pair = Pair(a, b)
    smallest, largest, beyond_range = (x.node(f64) for x in (tiny, top, overflow))
    got, want = pair.got, pair.want

    def step_at(x: Node) -> Node:
        return maximum(binade(x), smallest) * eps.node(f64)

    def to_grid(x: Node, mode: Mode) -> Node:
        return round_to_grid(x, eps.node(f64), smallest, mode)

    def off_grid(x: Node) -> Node:
        return is_finite(x) & (to_grid(x, "even").ne(x) | (abs(x) > largest))

    nearest = to_grid(want, "even")
    beyond = (abs(nearest) > largest) | abs(want).eq(math.inf)
    as_overflow = got.eq(want * beyond_range) | (is_nan(got) & is_nan(beyond_range))
    overflowed = beyond & pair.broken & as_overflow
    saturated = beyond & got.eq(copysign(largest, want))
    flushed = got.eq(0) & nearest.ne(0) & (abs(want) < smallest)
    in_range = ~(overflowed | saturated | (pair.equal & ~pair.finite))
    ordinary = in_range & ~flushed
    outcomes = (
        overflowed,
        saturated,
        flushed,
        got.ne(0) & (abs(got) < smallest),
        ordinary & ~pair.equal,
        ordinary & (beyond | got.ne(nearest)),
        in_range & (got.ne(to_grid(want, "zero")) | (abs(got) > largest)),
        ordinary & ~(pair.error <= step_at(want) * _NOISE_ULPS),
        off_grid(got),
        off_grid(want),
    )
    return [count(outcome, axes) for outcome in outcomes]
