"""The casts by which one checkpoint may have been made from another."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tensorsh.compiler.casts import cast, widen
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bf16, f8e4m3, f8e5m2, f16, f32, f64
from tensorsh.files.reports import Labels
from tensorsh.kernels.node import Node, select
from tensorsh.kernels.rounding import round_to
from tensorsh.ops.distance import paired

_INTERMEDIATES = (f32, f16, bf16, f8e4m3, f8e5m2)


class Rounding(NamedTuple):
    dtype: DType
    backward: bool = False  # Whether it is the first that was made from the second.
    saturating: bool = False
    truncating: bool = False
    through_f32: bool = False  # As PyTorch rounds f64, twice.

    def described(self, labels: Labels) -> str:
        manner = ", saturated" * self.saturating + ", truncated" * self.truncating
        manner += ", through f32" * self.through_f32
        return f"{self.dtype} of {labels[self.backward]}{manner}"

    def explains(self, first: Node, second: Node) -> Node:
        original, result = (second, first) if self.backward else (first, second)
        rounded = self._rounded(widen(original))
        explained = paired(cast(rounded, result.dtype), result).same
        # There is no cast of NaN to a dtype that lacks it.
        return explained if self.dtype.has_nan else explained & widen(original).eq(widen(original))

    def _rounded(self, x: Node) -> Node:
        x = cast(x, f32) if self.through_f32 else x
        if self.truncating:
            return round_to(x, self.dtype, "zero")
        if x.dtype.is_float and not self.dtype.has_nan:
            x = select(x.ne(x), 0, x)
        return cast(x, self.dtype, self.saturating)


def direct(first: DType, second: DType) -> Rounding | None:
    """The plain cast from the dtype that holds more to the other, both float or both complex."""
    if first is second or first.kind != second.kind or not first.is_inexact:
        return None
    return Rounding(first, backward=True) if dtypes.holds(second, first) else Rounding(second)


def others(first: DType, second: DType) -> Iterator[Rounding]:
    """Every other that could apply, with the likelier first. Some pass through a third dtype."""
    if not (first.is_float and second.is_float):
        return
    for backward, source, target in ((False, first, second), (True, second, first)):
        if not dtypes.holds(target, source):
            if Rounding(target, backward) != direct(first, second):
                yield Rounding(target, backward)
            yield Rounding(target, backward, saturating=True)
            if (source, target) == (f32, bf16):
                yield Rounding(target, backward, truncating=True)
            if source is f64 and target.is_narrow:
                yield Rounding(target, backward, through_f32=True)
        for intermediate in _INTERMEDIATES if target.bits >= 16 else ():
            if intermediate is not target and not dtypes.holds(intermediate, source):
                yield Rounding(intermediate, backward)
