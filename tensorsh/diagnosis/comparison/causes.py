"""Name the cause of a difference, where the data proves one.

Each guess is first tried on a sample, and is stated only after it has held for the whole tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, f8e8m0, f64, u64
from tensorsh.diagnosis.comparison.precision import Trip
from tensorsh.diagnosis.measures import scanning
from tensorsh.diagnosis.measures.counting import in_order
from tensorsh.diagnosis.measures.summary import summarize
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, Shape, maximum, minimum
from tensorsh.ops.distance import Pair, count
from tensorsh.runtime.runtime import Runtime

_SAMPLE = 1024
_ROUNDING_ULPS = 2  # Each side may have been rounded.
_WITNESSES = 3
_WITNESSES_IN_NOISE = 16
_MOST_AXES = 6


@np.errstate(all="ignore")
def find_cause(
    runtime: Runtime, got: Tensor, want: Tensor, worst: Sequence[int], rel_l2: float
) -> str:
    """`worst` are the flat positions of the largest errors. No proven cause gives ""."""
    positions = np.union1d(scanning.scattered(got.size, _SAMPLE), worst)
    sample = scanning.pick(got, positions), scanning.pick(want, positions)
    relation = _Relation(runtime, got, want, positions, sample)
    trip, back = (
        Trip(runtime, a, b, pairs) if a.dtype.is_float and a.dtype is not f8e8m0 else None
        for a, b, pairs in ((got, want, sample), (want, got, sample[::-1]))
    )
    return (
        (trip and (trip.rounding(("got", "want")) or trip.range_limit()))
        or (back and back.rounding(("want", "got")))
        or relation.constant()
        or relation.wrapped()
        or relation.transposed()
        or relation.clipped()
        or relation.scaled()
        or relation.shifted()
        or relation.reordered(rel_l2)
        or (trip and trip.grid(rel_l2))
        or ""
    )


class _Relation:
    """Ways in which `got` could be a simple function of `want`."""

    def __init__(
        self,
        runtime: Runtime,
        got: Tensor,
        want: Tensor,
        positions: HostArray,
        sample: tuple[Tensor, Tensor],
    ) -> None:
        self.runtime, self.got, self.want = runtime, got, want
        floats = [x.dtype for x in (got, want) if x.dtype.is_float]
        self.coarsest = max(floats, key=lambda t: t.eps) if got.dtype.is_float else got.dtype
        a, b = (side.values().astype(np.float64) for side in sample)
        finite = np.isfinite(a) & np.isfinite(b)
        self.a, self.b, self.positions = a[finite], b[finite], positions[finite]

    def constant(self) -> str | None:
        if len(np.unique(self.a)) != 1 or len(np.unique(self.b)) < _WITNESSES:
            return None
        found = summarize(self.got)
        same = found.min == found.max and not found.nans + found.infs
        return f"got is {found.min:g} everywhere" if same else None

    def wrapped(self) -> str | None:
        dtype, source = self.got.dtype, self.want.dtype
        if not (dtype.is_integer and source.is_integer) or dtype is source:
            return None
        return self._proven(f"got is want wrapped to {dtype}", cast, dtype, witnesses=1)

    def transposed(self) -> str | None:
        for words, shape, order in _transpositions(self.want.shape):
            index = np.unravel_index(self.positions, [shape[axis] for axis in order])
            sources = np.ravel_multi_index([index[axis] for axis in order], shape)
            if self._plausible(scanning.pick(self.want, sources).values()):
                claim = f"got is want {words}"
                if proven := self._proven(claim, _rearranged, shape, order, witnesses=2):
                    return proven
        return None

    def clipped(self) -> str | None:
        if not self.a.size or not self._plausible(self.b.clip(self.a.min(), self.a.max())):
            return None
        mine, theirs, dtype = summarize(self.got), summarize(self.want), self.got.dtype
        ends = [end for end, other in zip(mine[:2], theirs[:2], strict=True) if end != other]
        natural = dtype.is_integer and {*ends} <= {dtype.min, dtype.max}
        cut = self.b[(self.b < mine.min) | (self.b > mine.max)]
        if not natural and len(np.unique(cut)) < _WITNESSES:
            return None
        claim = f"got is want saturated at {' and '.join(f'{end:g}' for end in ends)}"
        return self._proven(
            claim, _clipped, WeakScalars([mine.min]), WeakScalars([mine.max]), witnesses=1
        )

    def scaled(self) -> str | None:
        unit = self.b / np.abs(self.b).max(initial=0)
        factor = self._simplest((unit * self.a).sum() / (unit * self.b).sum(), lambda c: self.b * c)
        if not factor or not self._plausible(self.b * factor):
            return None
        inverse = 1 / factor
        whole = inverse > 1.5 and abs(inverse - np.rint(inverse)) < 1e-5
        aside = f" (1/{inverse:.0f})" * bool(whole)
        claim = f"got is want scaled by {factor:.15g}{aside}"
        return self._proven(claim, _affine, WeakScalars([factor]), WeakScalars([0.0]))

    def shifted(self) -> str | None:
        offset = self._simplest(
            (self.a - self.b).sum() / np.float64(self.a.size), lambda c: self.b + c
        )
        if not offset or not self._plausible(self.b + offset):
            return None
        claim = f"got is want {'plus' if offset > 0 else 'minus'} {abs(offset):.15g}"
        return self._proven(claim, _affine, WeakScalars([1.0]), WeakScalars([offset]))

    def reordered(self, rel_l2: float) -> str | None:
        dtype, sides = self.got.dtype, (self.got, self.want)
        if dtype is not self.want.dtype or (dtype.is_float and rel_l2 < min(0.01, 16 * dtype.eps)):
            return None
        if len({*scanning.totals(self.runtime, _checksums, *sides)}) > 1:
            return None
        different = scanning.run(self.runtime, _different_in_order, *sides).item()
        return None if different else "got holds the same values as want, reordered"

    def _simplest(self, fitted: float, predict: Callable[[float], HostArray]) -> float | None:
        """The fewest digits of a fitted number that fit about as well."""
        if not np.isfinite(fitted):
            return None
        candidates = [float(f"{fitted:.{digits}g}") for digits in range(1, 18)]
        misses = np.array([np.abs(self.a - predict(c)).sum() for c in candidates])
        return candidates[int(np.argmax(misses <= 1.1 * misses.min()))]

    def _plausible(self, predicted: HostArray) -> bool:
        return bool(4 * np.abs(self.a - predicted).sum() < np.abs(self.a - self.b).sum())

    def _proven(
        self, claim: str, model: Callable[..., Node], *given: Any, witnesses: int = _WITNESSES
    ) -> str | None:
        wrong, still_wrong, unimproved, before, after = scanning.totals(
            self.runtime, _fit, self.got, self.want, self.coarsest, model, given
        )
        if wrong >= witnesses and not still_wrong and 8 * after <= before:
            return claim
        if wrong >= _WITNESSES_IN_NOISE and 10 * unimproved <= wrong and 16 * after <= before:
            return f"{claim}, apart from noise"
        return None


def _fit(
    got: Node, want: Node, dtype: DType, model: Callable[..., Node], given: tuple[Any, ...]
) -> list[Node]:
    before, after = Pair(got, want), Pair(got, model(want, *given))
    rounding = _ROUNDING_ULPS if dtype.is_float else 0.5
    wrong = before.ulps(dtype) > rounding
    return [
        count(wrong),
        count(after.ulps(dtype) > rounding),
        count(wrong & (after.error * 4 > before.error)),
        views.reduce("sum", before.finite_error),
        views.reduce("sum", after.error),
    ]


def _transpositions(shape: Shape) -> Iterator[tuple[str, Shape, Shape]]:
    """In words; the shape to read `want` as; and the swap of its axes."""
    axes = [axis for axis, size in enumerate(shape) if size > 1][-_MOST_AXES:]
    for first, second in combinations(axes, 2):
        order = tuple({first: second, second: first}.get(k, k) for k in range(len(shape)))
        words = "transposed" + f" (axes {first} and {second})" * (len(shape) > 2)
        if shape[first] == shape[second]:
            yield words, shape, order
        else:
            swapped = tuple(shape[axis] for axis in order)
            yield f"{words} and then reshaped back", shape, order
            yield f"reshaped to {swapped} and then {words}", swapped, order


def _rearranged(want: Node, shape: Shape, order: Shape) -> Node:
    return views.reshape(views.transpose(views.reshape(want, shape), order), want.shape)


def _clipped(want: Node, low: WeakScalars, high: WeakScalars) -> Node:
    return minimum(maximum(cast(want, f64), low.node(f64)), high.node(f64))


def _affine(want: Node, factor: WeakScalars, offset: WeakScalars) -> Node:
    return cast(want, f64) * factor.node(f64) + offset.node(f64)


def _keys(x: Node) -> Node:
    return (x.bits if x.dtype.is_float else x).convert(u64)


def _checksums(*sides: Node) -> list[Node]:
    return [views.reduce("sum", _keys(x)) for x in sides]


def _different_in_order(got: Node, want: Node) -> Node:
    return count(in_order(_keys(got)).ne(in_order(_keys(want))))
