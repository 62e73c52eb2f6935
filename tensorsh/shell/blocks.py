"""Inputs of several lines: when one is finished, and how its next line is indented."""

from __future__ import annotations

import re
from typing import NamedTuple

from tensorsh.language.commands.examples import CONTINUATION, PROMPT
from tensorsh.language.syntax.lexer import CLOSERS, Token, scan

INDENT = "    "

_ENDS_BLOCK = ("return", "break", "continue", "pass")


class _Reading(NamedTuple):
    margins: list[str]  # The indent of each logical line that is not blank.
    last_line: list[Token]  # Without spaces and comments.
    open_brackets: list[Token]
    open_string: Token | None


def _read(text: str) -> _Reading:
    margins, line, brackets = list[str](), list[Token](), list[Token]()
    starts_line = True
    for token in scan(text):
        if token.kind == "unclosed":
            return _Reading(margins, line, brackets, token)
        if token.kind in ("space", "comment", "newline"):
            starts_line |= token.kind == "newline"
            continue
        if starts_line:
            margins.append(text[text.rfind("\n", 0, token.start) + 1 : token.start])
            starts_line, line = False, []
        line.append(token)
        if token.text in CLOSERS:
            brackets.append(token)
        elif token.text in CLOSERS.values():
            del brackets[-1:]
    return _Reading(margins, line, brackets, None)


def is_unfinished(text: str) -> bool:
    """Whether Enter at the end of the text starts another line.

    This reads tokens and not the grammar: a mistake in a block must not end the block early,
    or the rest of it would run on its own.
    """
    margins, line, brackets, string = _read(text)
    if string:
        return text.endswith(string.text[0] * 3, 0, string.start + 1)
    # Two empty lines end anything but the gap in a printed tensor, which has one for each `]]`.
    body = text.rstrip()
    closed = len(body.rstrip(",")) - len(body.rstrip(",").rstrip("]")) if brackets else 0
    if not line or text.count("\n", len(body)) >= max(2, closed):
        return False
    if brackets or line[-1].text == ":" or (line[-1].text == "\\" and text.endswith("\\")):
        return True
    return len(margins[-1]) > len(margins[0]) and bool(text.rpartition("\n")[2].strip())


def next_margin(text: str) -> str:
    """The indentation of a line that follows the text."""
    margins, line, brackets, string = _read(text)
    if string or not line:
        return ""
    if brackets:
        start = text.rfind("\n", 0, brackets[-1].start) + 1
        opening = text[start : brackets[-1].end]
        if brackets[-1] is line[-1] or text[brackets[-1].end :].lstrip(" ").startswith("\n"):
            return _margin_of(opening) + INDENT
        return re.sub(r"[^\t]", " ", opening)  # Under the first item, as a matrix is typed.
    margin = margins[-1]
    if line[-1].text == ":":
        return margin + ("\t" if "\t" in margin else INDENT)
    if line[0].text in _ENDS_BLOCK:
        return _outer(margins)
    return margin


def else_margin(text: str) -> str | None:
    """Where the last line belongs, if it is an `else` or `elif` still in the block above."""
    margins, line, brackets, _ = _read(text)
    if brackets or len(margins) < 2 or line[0].text not in ("else", "elif"):
        return None
    above = _read(text[: line[0].start]).last_line[0].text
    return _outer(margins) if margins[-1] == margins[-2] and above not in ("if", "elif") else None


def without_prompts(pasted: str) -> str:
    """The inputs of a pasted transcript. Any other text stays as it is."""
    if not pasted.lstrip().startswith(PROMPT):
        return pasted
    lines = (line.lstrip() + " " for line in pasted.split("\n"))
    return "\n".join(x[len(PROMPT) : -1] for x in lines if x.startswith((PROMPT, CONTINUATION)))


def _outer(margins: list[str]) -> str:
    return next((m for m in reversed(margins) if len(m) < len(margins[-1])), margins[-1])


def _margin_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
