"""Counts and lists in messages."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def abridged(items: Sequence[str], most: int = 3) -> str:
    """The first few items, and how many more there are."""
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)
