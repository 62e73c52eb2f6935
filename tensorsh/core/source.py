"""Source text, and spans of it."""

from __future__ import annotations

from typing import NamedTuple

from tensorsh.core.text import printable, text_width

EXCERPT_WIDTH = 100


class Source:
    """A named input, with every line ending made `\\n`."""

    __slots__ = ("name", "text")

    def __init__(self, text: str, name: str = "<input>") -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.name = name


class Span(NamedTuple):
    """The characters `start` to `end` of a source."""

    source: Source
    start: int
    end: int

    def to(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def place(self) -> str:
        return f"{printable(self.source.name)}:{self.line}:{self.column}"

    def excerpt(self) -> tuple[str, str]:
        """The span's first line, cut to a readable width, and the marks to go under it."""
        text = self.source.text
        first = self.start - self.column + 1
        last = text.find("\n", self.start)
        last = len(text) if last < 0 else last
        end = min(self.end, last)
        before, marked, after = text[first : self.start], text[self.start : end], text[end:last]
        if last - first > EXCERPT_WIDTH:
            before = before if len(before) < 40 else "…" + before[-39:]
            marked = marked if len(marked) < 60 else marked[:59] + "…"
            after = after if len(after) < 20 else after[:19] + "…"
        before, marked, after = (
            printable(part.replace("\t", "    ")) for part in (before, marked, after)
        )
        marks = " " * text_width(before) + "^" * max(1, text_width(marked))
        return before + marked + after, marks
