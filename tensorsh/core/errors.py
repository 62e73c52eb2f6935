"""The errors that users see."""

from __future__ import annotations

from tensorsh.core.source import EXCERPT_WIDTH, Span
from tensorsh.core.text import printable

_CALLS_SHOWN = 4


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
            text = printable(" ".join(call.text[:EXCERPT_WIDTH].split()))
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
