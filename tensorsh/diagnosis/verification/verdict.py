"""The verdict on one result, or on several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tensorsh.core.dtypes import DType
from tensorsh.core.shown import Report
from tensorsh.diagnosis.measures.host import relative_l2
from tensorsh.diagnosis.verification.judging import Excess, Spread
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape

Outcome = Literal["rounding", "inconclusive", "bug"]

_BY_SEVERITY: list[Outcome] = ["rounding", "inconclusive", "bug"]
_PLACES_KEPT = 1000
_OUTLIER = 4  # In standard deviations.


class Place(NamedTuple):
    """Where the excess lies. Without those slices or elements, the rest passes every test."""

    axes: Shape
    indices: tuple[Shape, ...]  # Along those axes, in order. At most the first thousand.
    total: int


class Verdict(Report):
    """True if rounding explains every error, and the inputs could have shown a bug."""

    ok: bool
    verdict: Outcome
    excess: float  # The worst test's error over its limit. Above 1 is a bug.
    bias: float  # The mean error away from zero over its limit.
    rel_l2: float
    where: Place | None  # None if there is no excess, or it is everywhere.
    cause: str  # Empty unless it is proven.
    arithmetic: tuple[str, ...] | None  # Those that match bit for bit, or None if none was tried.
    nonfinite: int  # The elements with a NaN or an inf on one side alone.
    overflows: bool  # Whether the formula, as written, has all of those too.
    undecided: int  # The elements too ill-conditioned to judge.
    shape: Shape
    dtype: DType
    _profile: Excess  # Along the axis that shows most.

    def __bool__(self) -> bool:
        return self.ok


class Verdicts(Report):
    ok: bool
    verdict: Outcome  # The most severe.
    items: tuple[Verdict, ...]
    names: tuple[str, ...]  # The subscripts of each item, such as "[0]" or "['fc.w']".

    def __bool__(self) -> bool:
        return self.ok


def combined(items: Sequence[Verdict], names: tuple[str, ...]) -> Verdicts:
    outcome = max((item.verdict for item in items), key=_BY_SEVERITY.index)
    return Verdicts(ok=outcome == "rounding", verdict=outcome, items=tuple(items), names=names)


def excess_of(spread: Spread, scores: HostArray) -> float:
    return max(abs(spread.bias(scores)), *(test.worst for test in spread.tests(scores)))


def judged(spread: Spread, got: HostArray, dtype: DType, as_written: HostArray) -> Verdict:
    truth = spread.truth
    if dtype.is_float:
        # Where the true value is past the dtype's range, an overflow is the right result.
        beyond = (np.abs(truth) > dtype.max) & ~(got * np.sign(truth) < dtype.max)
        got = np.where(beyond & (np.isinf(got) | (np.isnan(got) != dtype.has_inf)), truth, got)
    stray = (np.isfinite(got) != np.isfinite(truth)) | (np.isnan(got) != np.isnan(truth))
    overflows = bool(stray.any()) and not (np.isfinite(as_written) | np.isfinite(got))[stray].any()
    scores = spread.scores(np.where(stray, truth, got) if overflows else got)
    # The random runs can all miss a jump, as of `round`, that the formula as written does make.
    scores = np.where((got == as_written) & (np.abs(scores) > _OUTLIER), 0, scores)
    tests, excess = list(spread.tests(scores)), excess_of(spread, scores)
    undecided = int(spread.undecided().sum())
    inconclusive = overflows or 2 * undecided >= truth.size
    outcome: Outcome = "bug" if excess > 1 else "inconclusive" if inconclusive else "rounding"
    where = _place(spread, scores, tests) if outcome == "bug" else None
    along = [test for test in tests if len(test.axes) == 1] or tests
    finite = np.isfinite(got) & np.isfinite(truth)
    exact = truth[finite].astype(np.float64)
    return Verdict(
        ok=outcome == "rounding",
        verdict=outcome,
        excess=excess,
        bias=spread.bias(scores),
        rel_l2=relative_l2(got[finite] - exact, exact),
        where=where,
        cause="",
        arithmetic=None,
        nonfinite=int(stray.sum()),
        overflows=overflows,
        undecided=undecided,
        shape=truth.shape,
        dtype=dtype,
        _profile=max(along, key=lambda test: (bool(where and test.axes == where.axes), test.worst)),
    )


def _place(spread: Spread, scores: HostArray, tests: Sequence[Excess]) -> Place | None:
    """The shortest description of a small part that holds all the excess."""
    failing = [(test.axes, test.ratios > 1) for test in tests]
    local = [(axes, mask) for axes, mask in failing if 0 < 2 * mask.sum() <= mask.size]
    for axes, mask in sorted(local, key=lambda found: (found[1].sum(), found[1].mean())):
        if excess_of(spread, np.where(mask, 0, scores)) <= 1:
            indices = np.argwhere(mask)[:_PLACES_KEPT, axes].tolist()
            return Place(axes, tuple(map(tuple, indices)), int(mask.sum()))
    return None
