"""Name the cause of a difference, where the data proves one.

An exact fit beats a noisy one, and among equals the simplest wins. Each is first tried on a sample,
and is stated only after it has held for the whole tensor.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.complexes import conjugate
from tensorsh.core.dtypes import c64, c128, f8e8m0, u64
from tensorsh.diagnosis.comparison.evidence import ENOUGH_BITS, WITNESSES, Sample
from tensorsh.diagnosis.comparison.models import Candidates
from tensorsh.diagnosis.comparison.precision import RoundTrip
from tensorsh.diagnosis.measures import scanning
from tensorsh.diagnosis.measures.counting import in_order
from tensorsh.diagnosis.measures.summary import summarize
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node
from tensorsh.ops.distance import count, paired
from tensorsh.runtime.runtime import Runtime

_SAMPLE = 1024
_NEGLIGIBLE = 1e-3


@np.errstate(all="ignore")
def find_cause(
    runtime: Runtime, got: Tensor, want: Tensor, worst: Sequence[int], rel_l2: float
) -> str:
    """`worst` are the flat positions of the largest errors. No proven cause gives ""."""
    if got.dtype.is_complex or want.dtype.is_complex:
        return _of_complex(runtime, got, want)
    positions = np.union1d(scanning.scattered(got.size, _SAMPLE), worst)
    picked = scanning.pick(got, positions), scanning.pick(want, positions)
    sample = Sample(*picked, positions)
    forward, backward = (
        RoundTrip(runtime, a, b, pairs) if a.dtype.is_float and a.dtype is not f8e8m0 else None
        for a, b, pairs in ((got, want, picked), (want, got, picked[::-1]))
    )
    if constant := _constant(got, sample):
        return (forward and forward.rounding(("got", "want"), through=False)) or constant
    rounding = (forward and (forward.rounding(("got", "want")) or forward.range_limit())) or (
        backward and backward.rounding(("want", "got"))
    )
    if rounding:
        return rounding
    candidates = Candidates(runtime, got, want, sample)
    return (
        candidates.exact()
        or _reordered(runtime, got, want, sample, rel_l2)
        or candidates.noisy()
        or (forward and forward.grid(rel_l2))
        or ""
    )


def _of_complex(runtime: Runtime, got: Tensor, want: Tensor) -> str:
    """Conjugation is the usual slip: a transform with the other sign in its exponent."""
    error, if_conjugated, if_rounded = scanning.totals(runtime, _distances, got, want)
    if not if_rounded and got.dtype is c64 and want.dtype is c128:
        return "got is want rounded to c64"
    if if_conjugated < error * _NEGLIGIBLE < np.inf and got.size >= WITNESSES:
        return "got is the conjugate of want" + ", but for a small error" * bool(if_conjugated)
    return ""


def _distances(got: Node, want: Node) -> list[Node]:
    pairs = [paired(got, x) for x in (want, conjugate(want), cast(want, c64))]
    return [*(views.reduce("sum", pair.error) for pair in pairs[:2]), count(~pairs[2].same)]


def _constant(got: Tensor, sample: Sample) -> str | None:
    if len(np.unique(sample.got)) != 1 or len(np.unique(sample.want)) < WITNESSES:
        return None
    found = summarize(got)
    same = found.min == found.max and not found.nans + found.infs
    return f"got is {found.min:g} everywhere" if same else None


def _reordered(
    runtime: Runtime, got: Tensor, want: Tensor, sample: Sample, rel_l2: float
) -> str | None:
    dtype = got.dtype
    if dtype is not want.dtype or (dtype.is_float and rel_l2 < min(0.01, 16 * dtype.eps)):
        return None
    # Two masks often hold as many ones by chance, so two values are no evidence.
    moved = len(np.unique(sample.got[sample.got != sample.want])) - 2
    if moved * (dtype.fraction_bits if dtype.is_float else 2) < ENOUGH_BITS:
        return None
    if len({*scanning.totals(runtime, _checksums, got, want)}) > 1:
        return None
    different = scanning.run(runtime, _different_in_order, got, want).item()
    return None if different else "got holds the same values as want, reordered"


def _keys(x: Node) -> Node:
    return (x.bits if x.dtype.is_float else x).convert(u64)


def _checksums(*sides: Node) -> list[Node]:
    return [views.reduce("sum", _keys(x)) for x in sides]


def _different_in_order(got: Node, want: Node) -> Node:
    return count(in_order(_keys(got)).ne(in_order(_keys(want))))
