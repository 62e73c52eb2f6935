"""What looking at files gives. These are plain data, which need no NumPy to show."""

from __future__ import annotations

from typing import Literal

from tensorsh.core.dtypes import DType
from tensorsh.core.shown import Report
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Shape


class Listing(Report):
    names: tuple[str, ...]
    size: int
    nbytes: int
    _collection: Collection


def listing(collection: Collection) -> Listing:
    return Listing(
        names=tuple(collection.entries),
        size=sum(entry.size for entry in collection),
        nbytes=sum(entry.nbytes for entry in collection),
        _collection=collection.headers(),
    )


class _Figures(Report):
    """The range and the moments are those of the finite values, and NaN if there are none."""

    size: int
    min: int | float
    max: int | float
    mean: float
    std: float
    nans: int
    infs: int
    zeros: int
    subnormals: int


class Statistics(_Figures):
    name: str
    dtype: DType
    shape: Shape
    histogram: tuple[int, ...]  # Equal bins from `min` to `max`.


class CollectionStatistics(_Figures):
    tensors: tuple[Statistics, ...]
    _collection: Collection


class _Verdict(Report):
    ok: bool

    def __bool__(self) -> bool:
        """Or `assert compare(a, b)` could never fail."""
        return self.ok


class Fit(_Verdict):
    """How one tensor, or all of them, would fare in a dtype."""

    name: str  # Only for a single tensor.
    dtype: DType
    size: int
    overflows: int
    flushes: int
    subnormals: int
    largest: float
    worst: tuple[Fit, ...]  # Only for a total: the tensors that the cast harms.


class Fits(_Verdict):
    """A `Fit` under the name of each dtype. With only one dtype, it has that `Fit`'s fields too."""

    _totals: list[Fit]
    _tensors: int
    _collection: Collection


# From worst to mildest.
Kind = Literal[
    "missing",  # It is only in the first.
    "added",  # It is only in the second.
    "shape",
    "nonfinite",  # The second has a NaN or an inf that no cast explains.
    "overflow",  # An exact cast, which some values did not fit.
    "values",
    "underflow",  # An exact cast, which flushed much of the tensor to zero.
    "unreadable",  # Its values cannot be read, and it is stored differently.
    "uncompared",  # Not even what is stored of it can be found.
    "quantized",  # A side is quantised, and was compared as the values that it stands for.
    "close",  # Its values differ, within the tolerance.
    "cast",
    "dtype",  # The same values in another dtype.
    "same",
]


Order = Literal["worst", "file"]
Labels = tuple[str, str]  # What a report calls the original, and the side checked against it.


class Change(Report):
    """How one tensor differs between two collections. A side that lacks it has None."""

    name: str
    kind: Kind
    ok: bool
    dtypes: tuple[str | None, str | None]
    shapes: tuple[Shape | None, Shape | None]
    cast: str | None  # What explains the other values, such as "f16 of the first".
    mismatches: int  # Values that differ at all.
    changed: int  # The values that neither a cast explains nor the tolerance allows.
    new_nans: int
    new_infs: int
    flushes: int
    max_abs: float  # Over the pairs that are finite, as is `rel_l2`.
    rel_l2: float
    worst: Shape | None
    values: tuple[int | float, int | float] | None  # At `worst`.
    reason: str | None  # Why the layout of a quantised side cannot be told.
    severity: float  # The error at `worst`, over the first's root mean square.


class Difference(_Verdict):
    equal: bool
    same: int
    changes: tuple[Change, ...]  # Worst first, or in the order of the files.
    missing: tuple[str, ...]
    added: tuple[str, ...]
    damaged: tuple[str, ...]
    casts: tuple[str, ...]
    quantized: tuple[str, ...]
    metadata: tuple[str, ...]  # The keys whose values differ, or that just one side has.
    omitted: tuple[str, ...]  # What either side holds that was not compared.
    _collections: tuple[Collection, Collection]
    _labels: Labels
    _caveats: list[str]
    _allowance: str
    _by_metadata: bool  # Whether the files hold nothing else, so that it decides.
    _in_order: tuple[Change, ...] | None  # Every tensor, if the files' order was asked for.

    @property
    def undecided(self) -> bool:
        """Whether it failed only for want of a comparison."""
        unproved = all(x.ok or x.kind == "uncompared" for x in self.changes)
        return not self.ok and not self._by_metadata and unproved
