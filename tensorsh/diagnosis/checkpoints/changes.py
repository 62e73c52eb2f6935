"""What kind of change one tensor has gone through between two checkpoints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from tensorsh.core.progress import Advance
from tensorsh.diagnosis.checkpoints import roundings
from tensorsh.diagnosis.checkpoints.deviation import Batch, Bounds, Deviation, Entries, Worst, ratio
from tensorsh.diagnosis.checkpoints.roundings import Rounding
from tensorsh.diagnosis.measures.scanning import index_of
from tensorsh.files.entry import Entry, Unsupported
from tensorsh.files.quantized.weight import Weight
from tensorsh.files.reports import Change, Kind, Labels
from tensorsh.kernels.narrow import values_of

_PAST_ROUNDING = 0.25  # A relative L2 error that rounding alone cannot make, even to four bits.
_ENOUGH_VALUES = 16  # Distinct values, all of which a rounding explains.
_SAMPLE = 1 << 12


class Allowance(NamedTuple):
    """A value passes within `atol + rtol * abs(first)` or `ulp`, and a tensor within `rel_l2`."""

    rtol: float | None = None
    atol: float | None = None
    ulp: float | None = None
    rel_l2: float | None = None
    casts: bool = False  # Whether an exact cast passes, if it ruined nothing.

    def __str__(self) -> str:
        stated = zip(self._fields, self[:4], strict=False)
        return ", ".join(f"{name}={bound:g}" for name, bound in stated if bound is not None)

    @property
    def bounds(self) -> Bounds | None:
        stated = any(bound is not None for bound in self[:3])
        return (self.rtol or 0.0, self.atol or 0.0, self.ulp or 0.0) if stated else None

    def admits(self, found: Deviation) -> bool:
        small = self.rel_l2 is None or found.rel_l2 <= self.rel_l2
        outside = found.counts.outside if self.bounds else found.counts.broken
        return bool(str(self)) and small and not outside


class Verdict(NamedTuple):
    change: Change
    # Small weights reset to 0, or ones near 1 reset to 1, look like a round trip through fp8.
    # So with few values, the guess is accepted only if another tensor proves the same round trip.
    guess: Change | None = None


def change_of(first: Entry | None, second: Entry | None, kind: Kind, **found: Any) -> Change:
    sides = first, second
    counts = dict.fromkeys(("mismatches", "changed", "new_nans", "new_infs", "flushes"), 0)
    blank = {"cast": None, **counts, "max_abs": 0.0, "rel_l2": 0.0, "worst": None, "values": None}
    return Change(
        name=next(side.name for side in sides if side),
        kind=kind,
        dtypes=tuple(side and side.stored_as for side in sides),
        shapes=tuple(side and side.shape for side in sides),
        **{"ok": kind == "same"} | blank | {"reason": None, "severity": 0.0} | found,
    )


def is_quantized(pair: Entries) -> bool:
    return any(isinstance(side, Weight) for side in pair)


def needs_values(first: Entry, second: Entry) -> bool:
    return first.size > 0 and not any(isinstance(x, Unsupported) for x in (first, second))


def compare_stored(pair: Entries, allowance: Allowance, advance: Advance) -> list[Verdict]:
    """Two tensors that have no values, or none that can be read."""
    if any(isinstance(side, Unsupported) for side in pair):
        return [Verdict(change_of(*pair, _as_stored(*pair, advance)))]
    return [_unchanged(*pair, allowance)]


def compare_values(
    pairs: Sequence[Entries], allowance: Allowance, labels: Labels, advance: Advance
) -> list[Verdict]:
    """One of `batches`, in any order."""
    batch = Batch(pairs, advance)
    first, second = batch.dtypes
    same = batch.have_the_same_bytes() if first is second else [False] * len(pairs)
    verdicts = [_unchanged(*pair, allowance) for pair in compress(pairs, same)]
    if all(same):
        return verdicts
    batch = batch.only([row for row, equal in enumerate(same) if not equal])
    quantized = is_quantized(pairs[0])  # Then all are, and no cast is looked for.
    direct = None if quantized else roundings.direct(first, second)
    deviations = batch.deviations(direct, allowance.bounds)
    worsts = {n: x.worst for n, x in enumerate(deviations) if x.counts.changed and x.worst}
    others = {} if quantized else _other_casts(batch, worsts)
    for row, (pair, found) in enumerate(zip(batch.pairs, deviations, strict=True)):
        verdicts.append(_verdict(pair, found, direct, others.get(row), allowance, labels))
    return verdicts


def _unchanged(first: Entry, second: Entry, allowance: Allowance) -> Verdict:
    retyped = first.stored_as != second.stored_as or is_quantized((first, second))
    ok = not retyped or bool(str(allowance)) or allowance.casts
    return Verdict(change_of(first, second, "dtype" if retyped else "same", ok=ok))


def _verdict(
    pair: Entries,
    found: Deviation,
    direct: Rounding | None,
    other: Rounding | None,
    allowance: Allowance,
    labels: Labels,
) -> Verdict:
    if not found.counts.mismatches:
        return _unchanged(*pair, allowance)
    change = _judged(pair, found, direct, allowance, labels)
    if not other:
        return Verdict(change)
    explained = found._replace(counts=found.counts._replace(unexplained=0, changed=0))
    cast = _judged(pair, explained, other, allowance, labels)
    rounded = pair[not other.backward]
    sure = other.dtype is rounded.dtype or _is_varied(rounded)
    return Verdict(cast) if sure else Verdict(change, cast)


def _as_stored(first: Entry, second: Entry, advance: Advance) -> Kind:
    if (first.stored_as, first.shape) != (second.stored_as, second.shape):
        return "unreadable"
    if not (isinstance(first, Unsupported) and isinstance(second, Unsupported)):
        same = not first.size or all(Batch([(first, second)], advance).have_the_same_bytes())
        return "same" if same else "unreadable"
    if first.parts is None or second.parts is None:
        return "uncompared"
    if (first.encoding, len(first.parts)) != (second.encoding, len(second.parts)):
        return "unreadable"
    kinds = (_as_stored(a, b, advance) for a, b in zip(first.parts, second.parts, strict=True))
    return next((kind for kind in kinds if kind != "same"), "same")


def _judged(
    pair: Entries, found: Deviation, rounding: Rounding | None, allowance: Allowance, labels: Labels
) -> Change:
    counts, worst, within = found.counts, found.worst, allowance.admits(found)
    kind = _kind(found, rounding, allowance)
    kind = "quantized" if is_quantized(pair) and kind != "nonfinite" else kind
    first, second = pair
    values = worst and (
        values_of(worst.first, first.dtype).item(),
        values_of(worst.second, second.dtype).item(),
    )
    change = values[1] - values[0] if values else 0.0
    error = math.hypot(change.real, change.imag)
    mostly_cast = 2 * counts.unexplained <= first.size
    return change_of(
        first,
        second,
        kind,
        ok=within or (allowance.casts and kind in ("cast", "close")),
        cast=rounding.described(labels) if rounding and mostly_cast else None,
        mismatches=counts.mismatches,
        changed=0 if kind == "close" else counts.changed or counts.unexplained,
        new_nans=counts.new_nans,
        new_infs=counts.new_infs,
        flushes=counts.flushes,
        max_abs=found.max_abs,
        rel_l2=found.rel_l2,
        worst=worst and index_of(worst.position, first.shape),
        values=values,
        severity=max(found.rel_l2, ratio(error, found.rms)) if error < math.inf else math.inf,
    )


def _kind(found: Deviation, rounding: Rounding | None, allowance: Allowance) -> Kind:
    counts, within = found.counts, allowance.admits(found)
    if rounding and not counts.unexplained:
        if not within and (counts.broken or rounding.saturating):
            return "overflow"
        return (
            "underflow"
            if not within and counts.flushes and found.rel_l2 > _PAST_ROUNDING
            else "cast"
        )
    if counts.new_nans or counts.new_infs:
        return "nonfinite"
    # What a cast explains may be outside the bounds, as long as nothing else is.
    rest = found._replace(counts=counts._replace(outside=counts.changed + counts.broken))
    return "close" if within or allowance.admits(rest) else "values"


def _other_casts(batch: Batch, worsts: dict[int, Worst]) -> dict[int, Rounding]:
    """The cast that explains each row, if any. Each is first tried on the row's worst value."""
    found: dict[int, Rounding] = {}
    if worsts:
        first = np.stack([worst.first for worst in worsts.values()])
        second = np.stack([worst.second for worst in worsts.values()])
        for rounding in roundings.others(*batch.dtypes):
            likely = compress(worsts, batch.explains(rounding, first, second))
            if rows := [row for row in likely if row not in found]:
                proved = compress(rows, batch.only(rows).explained_by(rounding))
                found |= dict.fromkeys(proved, rounding)
    return found


def _is_varied(result: Entry) -> bool:
    piece = next(result.pieces())
    return np.unique(piece[:: 1 + piece.size // _SAMPLE]).size >= _ENOUGH_VALUES
