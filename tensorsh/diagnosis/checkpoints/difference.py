"""Everything that differs between two collections."""

from __future__ import annotations

from functools import partial
from typing import get_args

from tensorsh.core.errors import TensorshError
from tensorsh.diagnosis.checkpoints.changes import (
    Allowance,
    change_of,
    compare_stored,
    compare_values,
    needs_values,
)
from tensorsh.diagnosis.checkpoints.deviation import batches
from tensorsh.diagnosis.checkpoints.jobs import Job
from tensorsh.diagnosis.checkpoints.workers import Workers
from tensorsh.files.collection import Collection
from tensorsh.files.metadata import Metadata, summary
from tensorsh.files.reports import Change, Difference, Kind, Labels, Order

_KINDS = get_args(Kind)


def difference(
    first: Collection,
    second: Collection,
    allowance: Allowance,
    workers: Workers,
    order: Order = "worst",
    labels: Labels = ("the first", "the second"),
) -> Difference:
    """`first` is the original, which errors are relative to."""
    for name, bound in allowance._asdict().items():
        if bound is not None and not bound >= 0:
            raise TensorshError(f"`{name}` must be zero or more, not {bound}")
    ours, theirs = first.entries, second.entries
    paired_by_name = not (len(first) == len(second) == 1 and (first.bare or second.bare))
    if not paired_by_name:
        (name,) = theirs if first.bare and not second.bare else ours
        ours, theirs = ({name: next(iter(side)).named(name)} for side in (first, second))
    found = [change_of(None, b, "added") for name, b in theirs.items() if name not in ours]
    jobs, pairs = [], []
    for name, a in ours.items():
        if (b := theirs.get(name)) is None or a.shape != b.shape:
            found.append(change_of(a, b, "shape" if b else "missing"))
        elif needs_values(a, b):
            pairs.append((a, b))
        else:
            jobs.append(Job(partial(compare_stored, (a, b), allowance), a.size))
    for batch in batches(pairs):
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
    # Of files that hold nothing else, such as two of config.json, the metadata is the content.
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
        metadata=metadata,
        omitted=omitted,
        _by_metadata=by_metadata,
        _in_order=tuple(found) if order == "file" else None,
        _collections=(first.headers(), second.headers()),
        _labels=labels,
        _allowance=str(allowance),
    )


def _differing(first: Metadata, second: Metadata) -> tuple[str, ...]:
    """As text, which is all that safetensors keeps."""
    shared = first.keys() & second.keys()
    same = {key for key in shared if summary(first[key]) == summary(second[key])}
    return tuple(key for key in {**first, **second} if key not in same)


def _rank(change: Change) -> tuple[float, ...]:
    """An error counts by its size beside the tensor's values. In ULP, a flush would come first."""
    return _KINDS.index(change.kind), -change.new_nans - change.new_infs, -change.severity
