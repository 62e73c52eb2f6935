"""What a sweep keeps of its errors: the worst, and the ranges of input that go wrong."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorsh.compiler import views
from tensorsh.core.dtypes import DType, i64
from tensorsh.core.shown import Findings
from tensorsh.diagnosis.measures import scanning
from tensorsh.diagnosis.sweeps.domain import Domain
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, select
from tensorsh.ops.distance import Axes, Pair, count
from tensorsh.runtime.runtime import Runtime

_ROWS = 2048  # The inputs are cut into at least so many runs, whose figures are kept.
_WIDEST_ROW = 1 << 16
_MOST_RANGES = 8
_BRIDGED = 1 / 128  # Wrong inputs closer than this share of all make one range.


class Range(NamedTuple):
    """Inputs among which some are more than 1 ULP off."""

    low: float
    high: float
    inputs: int
    over_1ulp: int
    broken: int  # The inputs that give NaN or inf where the reference does not, or the reverse.
    max_ulp: float
    worst: float


class Subject(NamedTuple):
    function: str
    framework: str | None
    reference: str | None  # None is the function itself.
    wide: DType  # What the reference is called on.
    in_python: bool
    opaque: bool  # Whether `explain` cannot see its steps.


class Sweep(Findings):
    dtype: DType
    inputs: int
    max_ulp: float
    worst: float
    got: Tensor  # At the worst input, as is `want`.
    want: Tensor
    over_1ulp: int
    broken: int
    zero_signs: int
    ranges: tuple[Range, ...]
    _domain: Domain
    _strip: HostArray  # The largest error in each run of inputs.
    _subject: Subject


class _Rows(NamedTuple):
    """Figures for each run of inputs. `worst`, `first` and `last` are positions in the domain."""

    max_ulp: HostArray
    over: HostArray
    broken: HostArray
    zero_signs: HostArray
    worst: HostArray
    first: HostArray
    last: HostArray


class Tally:
    """The errors of a domain's batches, in memory that does not grow with their number."""

    def __init__(self, runtime: Runtime, domain: Domain) -> None:
        self.runtime, self.domain = runtime, domain
        self._row = min(_WIDEST_ROW, 1 << (len(domain) // _ROWS >> 1).bit_length())
        self._parts: list[_Rows] = []
        self._seen, self._max_ulp = 0, -1.0

    def add(self, got: Tensor, want: Tensor) -> None:
        rows = _Rows(*scanning.by_row(self.runtime, _row_figures, got, want, row=self._row))
        starts = self._seen + self._row * np.arange(len(rows.over))
        rows = _Rows(*rows[:4], *(starts + place for place in rows[4:]))
        row = int(np.argmax(rows.max_ulp))
        if rows.max_ulp[row] > self._max_ulp:
            self._max_ulp, self._worst = float(rows.max_ulp[row]), int(rows.worst[row])
            place = np.array(self._worst - self._seen)
            self._pair = scanning.pick(got, place), scanning.pick(want, place)
        self._parts.append(rows)
        self._seen += got.size

    def report(self, subject: Subject) -> Sweep:
        rows = _Rows(*map(np.concatenate, zip(*self._parts, strict=True)))
        return Sweep(
            dtype=self.domain.dtype,
            inputs=len(self.domain),
            max_ulp=self._max_ulp,
            worst=self.domain.value(self._worst),
            got=self._pair[0],
            want=self._pair[1],
            over_1ulp=int(rows.over.sum()),
            broken=int(rows.broken.sum()),
            zero_signs=int(rows.zero_signs.sum()),
            ranges=tuple(self._ranges(rows)),
            _domain=self.domain,
            _strip=rows.max_ulp,
            _subject=subject,
        )

    def _ranges(self, rows: _Rows) -> Iterator[Range]:
        wrong = _Rows(*(figure[rows.over > 0] for figure in rows))
        gaps = (wrong.first[1:] - wrong.last[:-1] - 1) / len(self.domain)
        # Where inaccuracy turns into NaN or inf, another fault begins.
        gaps[(wrong.broken[1:] > 0) != (wrong.broken[:-1] > 0)] += _BRIDGED
        widest = np.argsort(-gaps, kind="stable")[: _MOST_RANGES - 1]
        cuts = np.sort(widest[gaps[widest] >= _BRIDGED]) + 1
        for part in np.split(np.arange(len(wrong.over)), cuts) if len(wrong.over) else ():
            first, last = int(wrong.first[part[0]]), int(wrong.last[part[-1]])
            peak = part[np.argmax(wrong.max_ulp[part])]
            yield Range(
                self.domain.value(first),
                self.domain.value(last),
                last - first + 1,
                int(wrong.over[part].sum()),
                int(wrong.broken[part].sum()),
                float(wrong.max_ulp[peak]),
                self.domain.value(int(wrong.worst[peak])),
            )


def _row_figures(got: Node, want: Node, axes: Axes) -> list[Node]:
    pair, place = Pair(got, want), views.positions(got.shape, axes)
    ulps = pair.ulps(got.dtype)
    largest = views.reduce("max", ulps, axes)
    over = ulps > 1 if got.dtype.is_float else ulps >= 1
    return [
        largest,
        count(over, axes),
        count(pair.broken & over, axes),
        count(pair.equal & ~pair.same, axes),
        views.reduce("min", select(ulps.eq(largest), place, i64.max), axes),
        views.reduce("min", select(over, place, _WIDEST_ROW), axes),
        views.reduce("max", select(over, place, 0), axes),
    ]
