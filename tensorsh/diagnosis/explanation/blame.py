"""Trace the error of each value back to the steps that made it grow.

A value's error is ordinary if rounding to its own dtype, or to a coarser one before it, accounts
for it. The rest is a factor, whose logarithm is shared among the steps on the path that the error
came by, each by how much it raised the error. The culprit has the largest share.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tensorsh.diagnosis.explanation.errors import Error
from tensorsh.diagnosis.explanation.steps import Cause, Step
from tensorsh.ir.tensor import Tensor

_DAMAGE = 8  # So many times the ordinary error.
_STANDS_OUT = 3  # A culprit multiplies the error by at least so much.
_COARSEST = 1 / 32  # A relative error of 1/4 is damage in any dtype.
_FINEST = 1e-30  # For integers, where any error is damage.
_LARGEST = 1e6
_MOST_SHARES = 8


class Share(NamedTuple):
    """The share of the error that all runs of one piece of source have together."""

    total: float
    largest: float
    cause: Cause  # The run that has the largest part.


class Suspect(NamedTuple):
    """A step's hazard, and what a value would be if that were the only error."""

    step: Step
    alone: Tensor


class History(NamedTuple):
    """What is known of a live value."""

    step: Step  # The last that computed it, and did not just move it.
    error: float
    noise: float  # The part of that which is ordinary.
    shares: dict[Hashable, Share]
    fault: Cause | None  # What put a NaN or an inf in it.
    zeroed: Step | None  # What first made a zero in it where the shadow has none.
    suspect: Suspect | None
    unmeasured: str  # Why its error may be larger than measured.

    @property
    def damaged(self) -> bool:
        return self.error > _DAMAGE * self.noise or self.fault is not None

    @property
    def culprit(self) -> Cause | None:
        if self.fault or not (self.damaged and self.shares):
            return self.fault
        top = max(self.shares.values(), key=lambda share: share.total)
        majority = top.total >= math.log(min(self.error, _LARGEST) / self.noise) / 2
        if (top.total if majority else top.largest) < math.log(_STANDS_OUT):
            return None
        return top.cause._replace(repeated=top.largest < top.total / 2)


def origin(error: float, operands: Sequence[History]) -> History | None:
    """The operand that an error came by: the least wrong that is wrong enough, or else the most."""
    enough = [x for x in operands if x.error >= error / 2]
    if enough:
        return min(enough, key=lambda x: x.error)
    return max(operands, key=lambda x: x.error, default=None)


def ordinary(step: Step, operands: Sequence[History]) -> float:
    own = min(step.dtype.eps, _COARSEST) if step.dtype.is_inexact else _FINEST
    return max([own, *(x.noise for x in operands)])


def shared(
    error: float, floor: float, operands: Sequence[History], cause: Cause
) -> dict[Hashable, Share]:
    """The shares after a step. Any growth is put down to `cause`, unless it may have come in with
    another operand, as a branch's error does when it is added to the residual stream."""
    error, came_by = min(error, _LARGEST), origin(error, operands)
    if error <= floor:
        return {}
    shares = dict(came_by.shares) if came_by else {}
    gain = math.log(error / max(floor, min(came_by.error, _LARGEST) if came_by else 0))
    if gain > 0:
        worse = next((x.shares for x in operands if x.error >= error and x.shares), None)
        own = {source_of(cause.step): Share(gain, gain, cause)}
        for key, new in (own if cause.by_hazard or not worse else _scaled(worse, gain)).items():
            old = shares.get(key, new._replace(total=0))
            larger = max(old, new, key=lambda share: share.largest)
            shares[key] = larger._replace(total=old.total + new.total)
    return _scaled(shares, math.log(error / floor))


def _scaled(shares: dict[Hashable, Share], most: float) -> dict[Hashable, Share]:
    """The largest shares, scaled down so that all would add up to no more than `most`."""
    scale = min(1, most / (sum(x.total for x in shares.values()) or 1))
    kept = sorted(shares.items(), key=lambda item: -item[1].total)[:_MOST_SHARES]
    return {key: Share(x.total * scale, x.largest * scale, x.cause) for key, x in kept}


def source_of(step: Step) -> Hashable:
    """The same for each run of one piece of source."""
    site = step._site
    return (site.span, site.name, step.op, site.derivative) if site.span or site.name else step


def fault(step: Step, error: Error, operands: Sequence[History]) -> Cause | None:
    """The cause of a value's NaN and inf. A mask of -inf is meant, so it is the last choice."""
    if not (error.nonfinite or error.broken):
        return None
    found = [x.fault for x in operands if x.fault]
    if step.hazard in ("nan", "inf") and not (step.hazard == "nan" and found):
        found.append(_led_to(step, operands) or Cause(step, True))
    elif error.broken and not found:
        found.append(Cause(step, step.hazard == "saturate"))
    return min(found, key=lambda x: (x.step._masked, x.step.number), default=None)


def zeroed(step: Step, operands: Sequence[History]) -> Step:
    """The cause of a value's false zeros: a flush, an operand's zeros, or a division by inf."""
    earlier = [x.zeroed for x in operands if x.zeroed]
    earlier += [x.fault.step for x in operands if x.fault and not x.fault.step._masked]
    return earlier[0] if earlier and step.hazard != "flush" else step


def _led_to(step: Step, operands: Sequence[History]) -> Cause | None:
    """The earlier fault without which a step would have made no NaN or inf."""
    assert step._hazard
    if not abs(step.shadow) <= step.dtype.max:
        return None
    if math.isfinite(step._hazard.exact):
        return next((x.culprit for x in operands if x.error > _DAMAGE * _COARSEST), None)
    zeros = [x.zeroed for x in operands if x.zeroed]
    causes = [Cause(x, True) for x in zeros if x.hazard == "flush"]
    causes += [x.culprit for x in operands if x.culprit]
    causes += [Cause(x, True) for x in (*zeros, *(x.step for x in operands)) if x.hazard]
    return causes[0] if causes else None
