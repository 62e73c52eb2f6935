"""How sums and products accumulate."""

from __future__ import annotations

from typing import NamedTuple


class Arithmetic(NamedTuple):
    """It is frozen, and part of every cache key."""

    name: str


EXACT = Arithmetic("exact")
