"""The inputs that a sweep tries."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.constants import number
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, i64
from tensorsh.diagnosis.measures import scanning
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import narrow
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, select
from tensorsh.runtime.runtime import Runtime

_BATCH = 1 << 22
_SAMPLED = 1 << 19  # About. A range with no more inputs is tried in full.
_AT_EACH_END = 4  # The inputs taken at each end of a binade, where the spacing changes.


class Domain:
    """The finite inputs from `low` to `high`, in order of value.

    A value is known by its rank: an integer is its own, and a float's is its bits without the sign,
    inverted if it is negative. So ranks count through every float, and -0 is -1.
    """

    def __init__(self, dtype: DType, exhaustive: bool, low: float, high: float) -> None:
        self.dtype = dtype
        every = _every_rank(dtype)
        start = _first(every, lambda rank: self._value(rank) >= low)
        stop = _first(every, lambda rank: self._value(rank) > high)
        self.complete = exhaustive or stop - start <= _SAMPLED
        self.ranks = range(start, stop) if self.complete else _sampled(start, stop, dtype)

    def __len__(self) -> int:
        return len(self.ranks)

    def value(self, position: int) -> float:
        return self._value(self.ranks[position])

    def position(self, value: float) -> int:
        return bisect_left(self.ranks, value, key=self._value)

    def batches(self, runtime: Runtime) -> Iterator[Tensor]:
        for start in range(0, len(self), _BATCH):
            ranks = self.ranks[start : start + _BATCH]
            if len(self) > _BATCH:  # Made on the device, as there may be four billion.
                yield runtime.compute(_counted_from, ranks[0], len(ranks), self.dtype)
            else:
                yield runtime.upload(self._stored(ranks), self.dtype)

    def _stored(self, ranks: Sequence[int] | HostArray) -> HostArray:
        array = np.asarray(ranks, _rank_type(self.dtype))
        if not self.dtype.is_float:
            return array.astype(self.dtype.storage)
        words = np.where(array < 0, ~array, array).astype(dtypes.unsigned(self.dtype).storage)
        words[array < 0] |= self.dtype.sign_mask
        if self.dtype.specials == "fnuz":
            words[array < 0] += 1
        return words.view(self.dtype.storage)

    def _value(self, rank: int) -> float:
        value: float = narrow.values_of(self._stored([rank]), self.dtype).item()
        return value


def _every_rank(dtype: DType) -> range:
    if not dtype.is_float:
        return range(int(dtype.min), int(dtype.max) + 1)
    # An fnuz format has no -0, so its rank -1 is the first value below zero.
    negatives = {"scale": 0, "fnuz": dtype.max_code}.get(dtype.specials, dtype.max_code + 1)
    return range(-negatives, dtype.max_code + 1)


def _first(ranks: range, reached: Callable[[int], bool]) -> int:
    """The first rank that has reached something. `bisect` cannot count as far as 2**64."""
    start, stop = ranks.start, ranks.stop
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (start, middle) if reached(middle) else (middle + 1, stop)
    return start


def _rank_type(dtype: DType) -> type[np.integer]:
    return np.uint64 if dtype.kind == "uint" else np.int64


def _sampled(start: int, stop: int, dtype: DType) -> HostArray:
    """Both ends of every binade in a range, subnormal ones too, and values scattered between."""
    if dtype.is_float:
        powers = [1 << k for k in range(dtype.fraction_bits)]
        powers += range(1 << dtype.fraction_bits, dtype.max_code, 1 << dtype.fraction_bits)
    else:
        powers = [1 << k for k in range(dtype.bits)]
    inner = (cut for power in (0, *powers) for cut in (power, -power) if start < cut < stop)
    cuts, kind, parts = sorted({start, stop, *inner}), _rank_type(dtype), []
    for first, end in pairwise(cuts):
        size, ends = end - first, np.arange(min(end - first, _AT_EACH_END))
        between = scanning.scattered(size, _SAMPLED // len(cuts))
        parts.append(np.unique(np.r_[ends, between, size - 1 - ends]).astype(kind) + kind(first))
    return np.concatenate(parts)


def _counted_from(first: int, size: int, dtype: DType) -> Node:
    ranks = views.positions((size,)) + number(first, i64)
    if not dtype.is_float:
        return ranks.convert(dtype)
    words = select(ranks < 0, ~ranks | dtype.sign_mask, ranks)
    return words.convert(dtypes.unsigned(dtype)).bitcast(dtype)
