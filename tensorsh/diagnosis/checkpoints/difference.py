"""Everything that differs between two collections."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import get_args

from tensorsh.core.errors import TensorshError
from tensorsh.diagnosis.checkpoints.changes import (
    Allowance,
    change_of,
    compare_stored,
    compare_values,
    is_quantized,
    needs_values,
)
from tensorsh.diagnosis.checkpoints.deviation import batches
from tensorsh.diagnosis.checkpoints.jobs import Job
from tensorsh.diagnosis.checkpoints.workers import Workers
from tensorsh.files.collection import Collection
from tensorsh.files.metadata import Metadata, summary
from tensorsh.files.quantized import pairing
from tensorsh.files.quantized.weight import Undecoded
from tensorsh.files.reports import Change, Difference, Kind, Labels, Order

_KINDS = get_args(Kind)


def difference(
    first: Collection,
    second: Collection,
    allowance: Allowance,
    workers: Workers,
    order: Order = "worst",
    labels: Labels = ("the first", "the second"),
    only: Sequence[str] = (),
) -> Difference:
    """`first` is the original, which errors are relative to."""
    for name, bound in allowance._asdict().items():
        if bound is not None and not bound >= 0:
            raise TensorshError(f"`{name}` must be zero or more, not {bound}")
    first, second = pairing.comparable(first, second)
    if only:  # A glob must match in one of the two. What it misses in the other is a difference.
        chosen = first.of((first.entries | second.entries).values()).matching(only).entries
        first, second = (side.of(x for x in side if x.name in chosen) for side in (first, second))
    ours, theirs = first.entries, second.entries
    paired_by_name = not (len(first) == len(second) == 1 and (first.bare or second.bare))
    if not paired_by_name:
        (name,) = theirs if first.bare and not second.bare else ours
        ours, theirs = ({name: next(iter(side)).named(name)} for side in (first, second))
    found = [change_of(None, b, "added") for name, b in theirs.items() if name not in ours]
    jobs, pairs = [], []
    for name, a in ours.items():
        b = theirs.get(name)
        if b and (reasons := [x.hint for x in (a, b) if isinstance(x, Undecoded)]):
            found.append(change_of(a, b, "uncompared", reason=reasons[0]))
        elif b is None or a.shape != b.shape:
            found.append(change_of(a, b, "shape" if b else "missing"))
        elif needs_values(a, b):
            pairs.append((a, b))
        else:
            jobs.append(Job(partial(compare_stored, (a, b), allowance), a.size))
    plain, quantized = ([x for x in pairs if is_quantized(x) is flag] for flag in (False, True))
    for batch in (*batches(plain), *batches(quantized)):
        size = sum(a.size for a, _ in batch)
        jobs.append(Job(partial(compare_values, batch, allowance, labels), size))
    verdicts = [verdict for part in workers.run(jobs, "diff") for verdict in part]
    proved = {change.cast for change, _ in verdicts if change.kind == "cast"}
    found += (guess if guess and guess.cast in proved else change for change, guess in verdicts)
    written = [*first.in_file_order(), *second.in_file_order()] if paired_by_name else [*ours]
    places = {name: place for place, name in enumerate(dict.fromkeys(written))}
    found.sort(key=lambda change: places[change.name])
    changes = [change for change in found if change.kind != "same"]
    changes = sorted(changes, key=_rank) if order == "worst" else changes
    metadata = _differing(first.metadata, second.metadata)
    omitted = tuple(dict.fromkeys((*first.omitted, *second.omitted)))
    # Files with no tensors, such as config.json, are judged by their metadata.
    by_metadata = not found and not omitted and bool(first.metadata or second.metadata)
    decided = bool(found) or (by_metadata and not metadata)

    def names(*kinds: Kind) -> tuple[str, ...]:
        return tuple(change.name for change in changes if change.kind in kinds)

    return Difference(
        equal=decided and not changes,
        ok=decided and all(change.ok for change in changes),
        same=len(found) - len(changes),
        changes=tuple(changes),
        missing=names("missing"),
        added=names("added"),
        damaged=names("shape", "nonfinite", "overflow", "values", "underflow"),
        casts=names("cast", "dtype"),
        quantized=names("quantized"),
        metadata=metadata,
        omitted=omitted,
        _by_metadata=by_metadata,
        _in_order=tuple(found) if order == "file" else None,
        _collections=(first.headers(), second.headers()),
        _labels=labels,
        _caveats=pairing.caveats(first) or pairing.caveats(second),
        _allowance=str(allowance),
    )


def _differing(first: Metadata, second: Metadata) -> tuple[str, ...]:
    """The keys whose values differ as text, which is all that safetensors keeps."""
    shared = first.keys() & second.keys()
    same = {key for key in shared if summary(first[key]) == summary(second[key])}
    return tuple(key for key in {**first, **second} if key not in same)


def _rank(change: Change) -> tuple[float, ...]:
    """Errors rank relative to the tensor's values. Ranking by ULP would put every flush first."""
    size = change.rel_l2 if change.kind == "quantized" else change.severity
    return _KINDS.index(change.kind), -change.new_nans - change.new_infs, -size
