"""Source text, places in it, and the one error type that users see."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

_EXCERPT_WIDTH = 100
_CALLS_SHOWN = 4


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
        if last - first > _EXCERPT_WIDTH:
            before = before if len(before) < 40 else "…" + before[-39:]
            marked = marked if len(marked) < 60 else marked[:59] + "…"
            after = after if len(after) < 20 else after[:19] + "…"
        before, marked, after = (
            printable(part.replace("\t", "    ")) for part in (before, marked, after)
        )
        marks = " " * text_width(before) + "^" * max(1, text_width(marked))
        return before + marked + after, marks


class TensorshError(Exception):
    """A failure that the user caused: its cause, its place and, if there is one, a hint."""

    def __init__(self, cause: str, hint: str | None = None, span: Span | None = None) -> None:
        super().__init__(cause, hint, span)
        self.cause = cause
        self.hint = hint
        self.span = span
        self.calls: list[Span] = []  # The user's calls that led here, innermost first.
        self.report: object = None  # A value that explains the failure, shown under it.

    def at(self, span: Span) -> TensorshError:
        """Give the error this span, unless it already has a more precise one."""
        self.span = self.span or span
        return self

    def lines(self) -> list[tuple[str, str]]:
        """The message as (role, text) lines, for a front end to colour."""
        place = f"{self.span.place}: " if self.span else ""
        lines = [("error", f"{place}error: {printable(self.cause, keep_lines=True)}")]
        if self.span:
            line, marks = self.span.excerpt()
            lines += [("source", f"  {line}"), ("marks", f"  {marks}")]
        calls = list(dict.fromkeys(self.calls))
        for call in calls[:_CALLS_SHOWN]:
            text = printable(" ".join(call.text[:_EXCERPT_WIDTH].split()))
            lines.append(("note", f"called from {call.place}: {text}"))
        if len(calls) > _CALLS_SHOWN:
            lines.append(("note", f"and from {len(calls) - _CALLS_SHOWN} more places"))
        if self.hint:
            lines.append(("hint", f"hint: {printable(self.hint, keep_lines=True)}"))
        return lines

    def __str__(self) -> str:
        text = "\n".join(text for _, text in self.lines())
        return text if self.report is None else f"{text}\n{self.report}"


class AssertionFailure(TensorshError, AssertionError):
    """A check found a difference. Test runners count it as a failure, and not as an error."""


class UnknownKey(TensorshError, KeyError):
    """A KeyError too, as Python code expects of a failed lookup."""


class IncompleteInput(TensorshError):
    """The text ended in the middle of a statement, so more lines could make it valid."""


def printable(text: str, keep_lines: bool = False) -> str:
    """Escape control characters, so that text from a user or a file cannot drive a terminal."""
    if text.isprintable():
        return text
    kept = "\n\t\xa0" if keep_lines else "\xa0"
    return "".join(c if c.isprintable() or c in kept else ascii(c)[1:-1] for c in text)


def text_width(text: str) -> int:
    """The number of terminal cells that the text fills."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(wcswidth(text), 0) or len(text)


def did_you_mean(name: str, candidates: Iterable[str]) -> str | None:
    """A hint naming the candidate that `name` is a likely typo of, if there is one."""
    from difflib import get_close_matches

    typed, by_folded = name.lower(), {candidate.lower(): candidate for candidate in candidates}
    edits = 0 if len(typed) < 3 else 1 if len(typed) < 8 else 2
    near = get_close_matches(typed, by_folded, n=20, cutoff=0.6)
    for allowed in range(edits + 1):
        for candidate in near:
            if _within_edits(typed, candidate, allowed):
                return f"did you mean `{by_folded[candidate]}`?"
    return None


def _within_edits(a: str, b: str, edits: int) -> bool:
    """Whether the Damerau-Levenshtein distance is at most `edits`."""
    if a == b or not edits:
        return a == b
    same = next((k for k, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), None)
    if same is None:
        return abs(len(a) - len(b)) <= edits
    a, b = a[same:], b[same:]
    mended = (a[1:], b), (a, b[1:]), (a[1:], b[1:]), (a[1::-1] + a[2:], b)
    return any(_within_edits(x, y, edits - 1) for x, y in mended)
