"""The parts of an f-string. Like `scan`, this never fails, so it serves half-typed input too."""

from __future__ import annotations

import re
from typing import NamedTuple

from tensorsh.language.syntax.lexer import CLOSERS, Token, scan

_OPENING = re.compile(r"""(?i:f|fr|rf)("{3}|'{3}|["'])""")
_TEXT = re.compile(r"(?:[^{}]|\{\{|\}\})*+")
_SPEC_TEXT = re.compile(r"[^{}]*")
_OPTIONS = re.compile(r"(=\s*)?(![rs])?(:)?")


class Field(NamedTuple):
    """`{expression=!r:spec}`, of which all but the expression may be left out."""

    start: int  # Where the expression starts.
    end: int
    label: str  # With `=`, the text to show before the value.
    conversion: str
    spec: list[Part]


Part = str | Field


class Split(NamedTuple):
    parts: list[Part]
    fault: int | None  # Where a brace is missing or stray. The parts stop there.


def is_fstring(token: Token) -> bool:
    return _OPENING.match(token.text) is not None


def split(text: str, token: Token) -> Split:
    opening = _OPENING.match(token.text)
    assert opening is not None
    end = token.end - len(opening[1]) * (token.kind == "string")
    parts, stop, closed = _parts(text, token.start + opening.end(), end, 0)
    return Split(parts, None if closed and stop == end else stop)


def fields(parts: list[Part]) -> list[Field]:
    """In order, with those inside format specs."""
    return [f for part in parts if isinstance(part, Field) for f in (part, *fields(part.spec))]


def _parts(text: str, at: int, end: int, depth: int) -> tuple[list[Part], int, bool]:
    """The parts; where they stop; and whether every field was closed."""
    parts: list[Part] = []
    while literal := (_SPEC_TEXT if depth else _TEXT).match(text, at, end):
        parts.append(literal[0].replace("{{", "{").replace("}}", "}"))
        at = literal.end()
        if not text.startswith("{", at, end) or depth > 1:
            break
        start, stop = at + 1, _end_of_expression(text, at + 1, end)
        options = _OPTIONS.match(text, stop, end)
        assert options is not None
        spec, at, closed = list[Part](), options.end(), True
        if options[3]:
            spec, at, closed = _parts(text, at, end, depth + 1)
        label = text[start : options.end(1)] if options[1] else ""
        parts.append(Field(start, stop, label, options[2] or "", spec))
        if not (closed and text.startswith("}", at, end)):
            return parts, at, False
        at += 1
    return parts, at, True


def _end_of_expression(text: str, start: int, end: int) -> int:
    depth = 0
    for token in scan(text, start, end):
        depth += (token.text in CLOSERS) - (token.text in CLOSERS.values())
        if token.text == "}" or (depth <= 0 and token.text in (":", "!", "=")):
            return token.start
    return end
