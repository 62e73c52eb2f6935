"""One thing that could be typed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

Kind = Literal[
    "parameter",
    "variable",
    "attribute",
    "function",
    "dtype",
    "constant",
    "keyword",
    "command",
    "choice",
    "path",
    "key",
]


class Suggestion(NamedTuple):
    text: str
    start: int  # It replaces the input from this offset up to the cursor.
    kind: Kind
    detail: str = ""  # One line: a signature and help, or a dtype and shape.


def starting_with(
    text: str, start: int, kind: Kind, details: Mapping[str, str]
) -> Iterator[Suggestion]:
    """The keys of `details` that go on from what is typed after `start`."""
    typed = text[start:]
    for name in sorted(name for name in details if name.startswith(typed)):
        yield Suggestion(name, start, kind, details[name])
