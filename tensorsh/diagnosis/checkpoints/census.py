"""A tensor's values in the form that is quickest to count over."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorsh.core.dtypes import bool_, u8
from tensorsh.core.progress import Advance
from tensorsh.diagnosis.checkpoints.jobs import watched
from tensorsh.diagnosis.measures.counting import value_counts
from tensorsh.files.entry import PIECE, Entry
from tensorsh.kernels.narrow import HostArray, values_of

_IN_CACHE = 1 << 18


class Sample(NamedTuple):
    """Exact values, in a dtype that NumPy computes on correctly. Complex ones are magnitudes."""

    values: HostArray
    repeats: HostArray | None = None  # How often each occurs, if not once.

    @property
    def size(self) -> int:
        return self.values.size if self.repeats is None else int(self.repeats.sum())

    def count(self, mask: HostArray) -> int:
        return int(np.count_nonzero(mask) if self.repeats is None else self.repeats[mask].sum())

    def total(self, terms: HostArray) -> float:
        return float((terms if self.repeats is None else terms * self.repeats).sum())

    def where(self, mask: HostArray) -> Sample:
        return Sample(self.values[mask], None if self.repeats is None else self.repeats[mask])


class Census:
    """An entry's values as samples, which can be iterated `passes` times.

    A dtype of up to 16 bits has so few values that counting how often each occurs says everything
    about the tensor, in one pass and with no arithmetic.
    """

    def __init__(self, entry: Entry, advance: Advance, passes: int = 1) -> None:
        self.entry, self.advance, self.passes = entry, advance, passes
        self.dtype = u8 if entry.dtype is bool_ else entry.dtype
        self.kept: list[Sample] | None = None
        if self.dtype.bits <= 16 and entry.size >> self.dtype.bits:
            self.kept = [Sample(*value_counts(self._chunks(1), self.dtype))]
        elif entry.size <= PIECE:
            self.kept = list(self)

    def __iter__(self) -> Iterator[Sample]:
        if self.kept is not None:
            yield from self.kept
            return
        for chunk in self._chunks(self.passes):
            values = values_of(chunk.view(self.dtype.storage), self.dtype)
            yield Sample(np.abs(values) if self.dtype.is_complex else values)

    def _chunks(self, passes: int) -> Iterator[HostArray]:
        for piece in watched(self.entry.pieces(), self.advance, passes):
            for start in range(0, piece.size, _IN_CACHE):
                yield piece[start : start + _IN_CACHE]
