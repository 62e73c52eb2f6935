"""The comparison of two tensors of one shape, and of any dtypes.

`errors` gives the figures in one pass. `compare` adds where the error is and what caused it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.complexes import parts
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, c128, f64, i64, u32
from tensorsh.core.shown import Findings
from tensorsh.diagnosis.comparison.axes import uneven_axis
from tensorsh.diagnosis.comparison.causes import find_cause
from tensorsh.diagnosis.comparison.logits import agreement
from tensorsh.diagnosis.measures import scanning
from tensorsh.diagnosis.measures.counting import ranked
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, Shape, select
from tensorsh.ops.distance import Axes, ComplexPair, count, is_nan, paired, scale_for_squares
from tensorsh.runtime.runtime import Runtime

PERCENTILES = (50, 90, 99, 99.9)
ELEMENTS_LISTED = 5


class Sizes(NamedTuple):
    """How large an error is."""

    rel_l2: float
    max_abs: float
    max_ulp: float


class Errors(NamedTuple):
    """A NaN or an inf on one side alone is an infinite error, so that no bound lets it pass."""

    mismatches: int  # NaN equals NaN, and -0 is not 0.
    nans: int  # NaN on one side alone.
    infs: int  # An inf against a number or the other inf.
    zero_signs: int
    finite_pairs: int
    rel_l2: float
    max_abs: float
    max_ulp: float
    finite: Sizes  # Over the pairs that are finite on both sides.


class Element(NamedTuple):
    at: Shape
    got: float
    want: float
    error: float
    ulp: float


class Profile(NamedTuple):
    """The error at each position along an axis."""

    axis: int
    mismatches: Tensor
    rel_l2: Tensor
    max_abs: Tensor
    max_ulp: Tensor
    worst: int | None


class Comparison(Findings):
    equal: bool
    mismatches: int
    rel_l2: float
    sqnr: float
    max_abs: float
    max_ulp: float
    cosine: float  # NaN if a side is all zeros, or has a NaN or an inf that the other lacks.
    kl: float | None  # These four are None unless the tensors are logits.
    max_kl: float | None
    top1: float | None
    top5: float | None
    worst: Shape | None  # The index of the largest absolute error; a stray NaN or inf comes first.
    worst_ulp: Shape | None
    nans: int
    infs: int
    zero_signs: int
    finite: Sizes
    ulp_percentiles: tuple[float, ...]
    cause: str  # Empty unless the data proves one.
    by: Profile | None  # Along the axis that was asked for, or else one that stands out.
    shape: Shape
    dtype: DType  # Whose ULP these are.
    _dtypes: tuple[DType, DType]
    _finite_pairs: int
    _stands_out: bool
    _elements: list[Element]


class Comparisons(Findings):
    """Several pairs. Each error is the largest of any pair, so a small tensor is not hidden."""

    equal: bool
    mismatches: int
    rel_l2: float
    max_abs: float
    max_ulp: float
    worst: int | None  # The position in `items` of the largest relative L2.
    names: tuple[str, ...]  # The subscripts of each item.
    items: tuple[Comparison, ...]


class _Parts(NamedTuple):
    """The sums and maxima of each part of two tensors."""

    mismatches: HostArray
    broken: HostArray
    nans: HostArray
    zero_signs: HostArray
    finite_pairs: HostArray
    max_abs: HostArray
    max_ulp: HostArray
    finite_max_ulp: HostArray
    peak: HostArray
    noise: HostArray
    signal: HostArray


def identical(runtime: Runtime, got: Tensor, want: Tensor) -> bool:
    """Whether every pair has the same value, with NaN equal to NaN and -0 not equal to 0."""
    return not scanning.run(runtime, _mismatches, got, want).item()


def errors(runtime: Runtime, got: Tensor, want: Tensor, dtype: DType | None = None) -> Errors:
    """The figures alone, with ULP those of `dtype`, which is by default `got`'s."""
    return _measure(runtime, got, want, dtype or got.dtype)[0]


def compare(
    runtime: Runtime,
    got: Tensor,
    want: Tensor,
    dtype: DType | None = None,
    by: int | None = None,
    logits: bool = False,
) -> Comparison:
    dtype = dtype or got.dtype
    found, rows, scales = _measure(runtime, got, want, dtype)
    kl, max_kl, top1, top5 = agreement(got, want) if logits else (None,) * 4
    elements, worst_ulp, cause, axis = list[Element](), None, "", by
    percentiles = (0.0,) * len(PERCENTILES)
    if found.mismatches:
        elements, furthest = _worst_elements(runtime, got, want, dtype, rows)
        worst_ulp = furthest.at
        elements += [furthest] * all(element.at != furthest.at for element in elements)
        places = [scanning.position_of(element.at, got.shape) for element in elements]
        cause = find_cause(runtime, got, want, places, found.finite.rel_l2)
        axis = uneven_axis(runtime, got, want, scales) if by is None else by
    if found.finite.max_abs:
        percentiles = _percentiles(runtime, got, want, dtype, found.finite_pairs)
    return Comparison(
        equal=not found.mismatches,
        mismatches=found.mismatches,
        rel_l2=found.rel_l2,
        sqnr=decibels(found.rel_l2),
        max_abs=found.max_abs,
        max_ulp=found.max_ulp,
        cosine=_cosine(runtime, got, want, found),
        kl=kl,
        max_kl=max_kl,
        top1=top1,
        top5=top5,
        worst=elements[0].at if elements else None,
        worst_ulp=worst_ulp,
        nans=found.nans,
        infs=found.infs,
        zero_signs=found.zero_signs,
        finite=found.finite,
        ulp_percentiles=percentiles,
        cause=cause,
        by=None
        if axis is None or not got.size
        else _profile(runtime, got, want, dtype, axis, scales),
        shape=got.shape,
        dtype=dtype,
        _dtypes=(got.dtype, want.dtype),
        _finite_pairs=found.finite_pairs,
        _stands_out=by is None,
        _elements=elements,
    )


def combined(by_name: Mapping[str, Comparison]) -> Comparisons:
    items = tuple(by_name.values())
    differing = [at for at, item in enumerate(items) if not item.equal]
    return Comparisons(
        equal=not differing,
        mismatches=sum(item.mismatches for item in items),
        rel_l2=max(item.rel_l2 for item in items),
        max_abs=max(item.max_abs for item in items),
        max_ulp=max(item.max_ulp for item in items),
        worst=max(differing, key=lambda at: items[at].rel_l2, default=None),
        names=tuple(by_name),
        items=items,
    )


def decibels(rel_l2: float) -> float:
    """The ratio of signal to quantisation noise."""
    return 0 - 20 * math.log10(rel_l2) if rel_l2 else math.inf


def _measure(
    runtime: Runtime, got: Tensor, want: Tensor, dtype: DType
) -> tuple[Errors, _Parts, tuple[float, float]]:
    def scan(scales: tuple[float, float]) -> _Parts:
        if not got.size:
            return _Parts(*np.zeros((len(_Parts._fields), 1)))
        return _Parts(*scanning.by_row(runtime, _figures, got, want, dtype, *_numbers(scales)))

    rows = scan((1.0, 1.0))
    scales = scale_for_squares(rows.max_abs.max()), scale_for_squares(rows.peak.max())
    if scales != (1, 1):
        rows = scan(scales)
    mismatches, broken, nans, zero_signs, finite_pairs = (int(part.sum()) for part in rows[:5])
    rel_l2 = float(_ratio(rows.noise.sum(), rows.signal.sum(), scales))
    finite = Sizes(rel_l2, float(rows.max_abs.max()), float(rows.finite_max_ulp.max()))
    sizes = Sizes(math.inf, math.inf, float(rows.max_ulp.max())) if broken else finite
    found = Errors(mismatches, nans, broken - nans, zero_signs, finite_pairs, *sizes, finite)
    return found, rows, scales


def _cosine(runtime: Runtime, got: Tensor, want: Tensor, found: Errors) -> float:
    if not found.mismatches:
        return 1.0
    if found.nans + found.infs:
        return math.nan
    scales: tuple[float, ...] = (1.0, 1.0)
    if f64 in (got.dtype.part, want.dtype.part):  # The squares of any other dtype fit f64.
        scales = tuple(map(scale_for_squares, scanning.totals(runtime, _peaks, got, want)))
    dot, *squares = scanning.totals(runtime, _products, got, want, *_numbers(scales))
    norms = math.prod(map(math.sqrt, squares))
    return max(-1.0, min(1.0, float(dot / norms))) if norms else math.nan


def _finite_sides(got: Node, want: Node) -> list[Node]:
    """Complex numbers count as two real ones each."""
    pair = paired(got, want)
    if not isinstance(pair, ComplexPair):
        return [select(pair.finite, side, 0) for side in (pair.got, pair.want)]
    sides = (parts(select(pair.finite, cast(side, c128), 0)) for side in (got, want))
    return [views.concatenate(list(map(views.flatten, side)), 0) for side in sides]


def _peaks(got: Node, want: Node) -> list[Node]:
    return [views.reduce("max", abs(side)) for side in _finite_sides(got, want)]


def _products(got: Node, want: Node, *scales: WeakScalars) -> list[Node]:
    a, b = (x * scale.node(f64) for x, scale in zip(_finite_sides(got, want), scales, strict=True))
    return [views.reduce("sum", x) for x in (a * b, a * a, b * b)]


def _numbers(values: tuple[float, ...]) -> list[WeakScalars]:
    return [WeakScalars([value]) for value in values]


@np.errstate(all="ignore")
def _ratio(noise: HostArray, signal: HostArray, scales: tuple[float, float]) -> HostArray:
    ratio = np.sqrt(noise) / np.sqrt(signal) * (np.float64(scales[1]) / scales[0])
    return np.where(noise == 0, 0.0, np.where(signal == 0, math.inf, ratio))


def _mismatches(got: Node, want: Node) -> Node:
    return count(~paired(got, want).same)


def _figures(
    got: Node,
    want: Node,
    dtype: DType,
    noise_scale: WeakScalars,
    signal_scale: WeakScalars,
    axes: Axes,
) -> list[Node]:
    pair = paired(got, want)
    magnitude = select(pair.finite, abs(pair.want), 0)
    noise, signal = pair.finite_error * noise_scale.node(f64), magnitude * signal_scale.node(f64)
    one_nan = is_nan(pair.got) ^ is_nan(pair.want)
    counted = (~pair.same, pair.broken, one_nan, pair.equal & ~pair.same, pair.finite)
    peaks = (pair.finite_error, pair.ulps(dtype), pair.finite_ulps(dtype), magnitude)
    return [
        *(count(condition, axes) for condition in counted),
        # The bits of magnitudes order as they do, and integers have no NaN to look out for.
        *(views.reduce("max", x.bits, axes).bitcast(f64) for x in peaks),
        *(views.reduce("sum", x * x, axes) for x in (noise, signal)),
    ]


def _worst_elements(
    runtime: Runtime, got: Tensor, want: Tensor, dtype: DType, rows: _Parts
) -> tuple[list[Element], Element]:
    """The few with the largest error, and the one with the largest in ULP."""
    row_errors = np.where(rows.broken, math.inf, rows.max_abs)
    chosen = {*_largest(row_errors, rows.mismatches), _largest(rows.max_ulp, rows.mismatches)[0]}
    positions = scanning.positions_in(list(chosen), got.size)
    sides = scanning.pick(got, positions), scanning.pick(want, positions)
    error, ulps, differs = scanning.fetch(runtime, _each_error, *sides, dtype)
    gots, wants = (side.values() for side in sides)

    def element(k: int) -> Element:
        at = scanning.index_of(positions[k], got.shape)
        return Element(at, gots[k].item(), wants[k].item(), float(error[k]), float(ulps[k]))

    return [element(k) for k in _largest(error, differs)], element(_largest(ulps, differs)[0])


def _largest(errors: HostArray, differs: HostArray) -> list[int]:
    """The places of the largest errors, among those that differ at all. Ties go to the first."""
    places = np.flatnonzero(differs)
    return list(places[np.argsort(-errors[places], kind="stable")[:ELEMENTS_LISTED]])


def _each_error(got: Node, want: Node, dtype: DType) -> list[Node]:
    pair = paired(got, want)
    return [pair.error, pair.ulps(dtype), ~pair.same]


def _percentiles(
    runtime: Runtime, got: Tensor, want: Tensor, dtype: DType, finite_pairs: int
) -> tuple[float, ...]:
    """The percentiles of the ULP error, by nearest rank among the finite pairs."""
    ranks = [-(-round(percent * 10) * finite_pairs // 1000) - 1 for percent in PERCENTILES]
    keys = ranked(scanning.run(runtime, _ulp_keys, got, want, dtype), ranks)
    return tuple((keys.astype(np.uint64) << 32).view(np.float64).tolist())


def _ulp_keys(got: Node, want: Node, dtype: DType) -> Node:
    """The top half of each error's f64: six digits of it, and all of its range."""
    pair = paired(got, want)
    return (select(pair.finite, pair.finite_ulps(dtype), math.inf).bits >> 32).convert(u32)


def _profile(
    runtime: Runtime,
    got: Tensor,
    want: Tensor,
    dtype: DType,
    axis: int,
    scales: tuple[float, float],
) -> Profile:
    others = tuple(k for k in range(got.ndim) if k != axis)
    parts = _Parts(*scanning.fetch(runtime, _figures, got, want, dtype, *_numbers(scales), others))
    rel_l2, max_abs = (
        np.where(parts.broken, math.inf, figure)
        for figure in (_ratio(parts.noise, parts.signal, scales), parts.max_abs)
    )
    worst = _largest(rel_l2, parts.mismatches)
    return Profile(
        axis,
        runtime.upload(parts.mismatches.astype(np.int64), i64),
        runtime.upload(rel_l2, f64),
        runtime.upload(max_abs, f64),
        runtime.upload(parts.max_ulp, f64),
        int(worst[0]) if worst else None,
    )
