"""The steps of an explanation as a tree of the calls, iterations and modules that hold them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tensorsh.diagnosis.explanation.steps import Level, Step

_DEEPEST = 32  # Recursion past this is listed flat.


class Fold(NamedTuple):
    """Consecutive steps inside the same levels. A level with one thing in it joins the next."""

    levels: tuple[Level, ...]
    steps: Sequence[Step]
    parts: list[Fold]  # A lone step has none.

    @property
    def headroom(self) -> float:
        """The least of its float steps. An attention mask is meant to be at the limit."""
        floats = (x for x in self.steps if x.dtype.is_inexact and not x._masked)
        return min((x.headroom for x in floats), default=math.inf)

    def holds(self, step: Step) -> bool:
        return self.steps[0].number <= step.number <= self.steps[-1].number


def folded(steps: Sequence[Step], start: int = 0) -> Fold:
    """The tree of steps that share their first `start` levels."""
    levels = steps[0]._levels
    if len(steps) == 1:
        return Fold(levels[start:_DEEPEST], steps, [])
    for depth in range(start, _DEEPEST + 1):
        runs = _runs(steps, depth)
        if len(runs) > 1:
            break
    return Fold(levels[start:depth], steps, [folded(run, depth) for run in runs])


def _runs(steps: Sequence[Step], depth: int) -> list[list[Step]]:
    def level(step: Step) -> Level | int:
        return step._levels[depth] if depth < min(len(step._levels), _DEEPEST) else step.number

    return [list(run) for _, run in groupby(steps, level)]


def layers(fold: Fold) -> Iterator[tuple[str, Fold]]:
    """The outermost iterations and numbered modules, each with its number."""
    for part in fold.parts:
        if number := next((level.layer for level in part.levels if level.layer), ""):
            yield number, part
        else:
            yield from layers(part)
