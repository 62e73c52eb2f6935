"""Text to tokens.

`scan` never fails and covers every character, so highlighting and completion use it on
half-typed input. `tokenize` adds the block structure that the parser needs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorsh.core.errors import TensorshError
from tensorsh.core.source import Source, Span

KEYWORDS = frozenset(
    {"and", "assert", "break", "continue", "def", "elif", "else", "for", "if", "in", "is"}
    | {"not", "or", "pass", "return", "True", "False", "None"}
)
CLOSERS = {"(": ")", "[": "]"}

_TOKEN = re.compile(
    r"""
      (?P<space>   [^\S\n]+ | \\[^\S\n]*\n )
    | (?P<newline> \n )
    | (?P<comment> \#[^\n]* )
    | (?P<number>  0[xX][\da-fA-F_]*(?:\.[\da-fA-F_]*)?[pP][-+]?\d+\w* | 0[xXbBoO]\w*
                 | (?:\d[\d_]*(?:\.(?![^\W\d_eEj]|[eE][^-+\d]|j\w)[\d_]*)? | \.\d[\d_]*)
                   (?:[eE][-+]?\d+)?\w* )
    | (?P<string>  (?i:r|f|rf|fr)?(?: \"\"\"(?:[^\\]|\\[\s\S])*?\"\"\" | '''(?:[^\\]|\\[\s\S])*?'''
                          | "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' ) )
    | (?P<unclosed> (?i:f|rf|fr)?["'][^\n]* )
    | (?P<name>    [^\W\d]\w* )
    | (?P<operator> \.\.\. | -> | (?:\*\*|//|<<|>>|[-+*/%@&|^<>=])=? | != | [~()\[\],:;.?] )
    | (?P<unknown> . )
    """,
    re.VERBOSE,
)
_COMMAND = re.compile(r":[^\n]*")
_SPELT_OTHERWISE = {
    "“”‘’": "type a straight quote: \" or '",  # noqa: RUF001
    "−–—": "type a plain minus sign: -",  # noqa: RUF001
    "×": "multiply with *",  # noqa: RUF001
    "!": "write `not x`, or `~x` for each element",
    "{}": "there are no sets or dicts; lists take [ ]",
    "\0": "the file may be UTF-16 or binary; save it as UTF-8",
}


class Token(NamedTuple):
    kind: str  # A group of _TOKEN, or keyword, command, indent, dedent or end.
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def scan(text: str, start: int = 0, end: int | None = None) -> Iterator[Token]:
    """Every token of the text, white space included. A line break in brackets is a space."""
    end = len(text) if end is None else end
    depth, starts_line = 0, start == 0
    while start < end:
        if starts_line and (match := _COMMAND.match(text, start, end)):
            kind = "command"
        else:
            match = _TOKEN.match(text, start, end)
            assert match is not None
            kind = str(match.lastgroup)
        word = match.group()
        if kind == "operator":
            depth = max(0, depth + (word in CLOSERS) - (word in (")", "]")))
        elif kind == "newline" and depth:
            kind = "space"
        elif kind == "name" and word in KEYWORDS:
            kind = "keyword"
        starts_line = kind == "newline" or (starts_line and kind == "space")
        yield Token(kind, word, start)
        start = match.end()


def tokenize(span: Span) -> list[Token]:
    """The parser's tokens: no spaces or blank lines, and indents and dedents around blocks."""
    source = span.source
    tokens: list[Token] = []
    margins: list[str] = []
    line_start: int | None = span.start
    for token in scan(source.text, span.start, span.end):
        if token.kind in ("space", "comment"):
            continue
        if token.kind == "newline":
            if line_start is None:
                tokens.append(token)
            line_start = token.end
            continue
        if token.kind in ("unknown", "unclosed"):
            raise _stray(token, source)
        if line_start is not None:
            tokens += _change_margin(margins, Span(source, line_start, token.start))
            line_start = None
        tokens.append(token)
    end = tokens[-1].end if line_start is None else span.end
    if line_start is None:
        tokens.append(Token("newline", "", end))
    return [*tokens, *[Token("dedent", "", end)] * (len(margins) - 1), Token("end", "", end)]


def _change_margin(margins: list[str], span: Span) -> list[Token]:
    """Open or close blocks. The first line sets the margin, so an indented paste runs."""
    margin = re.sub(r"[^\t]", " ", span.text)
    if not margins:
        margins.append(margin)
    if margin != margins[-1] and margin.startswith(margins[-1]):
        margins.append(margin)
        return [Token("indent", "", span.end)]
    if not margin and "" not in margins:
        margins[0] = ""
    if margin not in margins:
        if {" ", "\t"} <= set(margin + "".join(margins)):
            raise TensorshError(
                "tabs and spaces are mixed here, so the block of this line is ambiguous",
                "indent each block with tabs alone or with spaces alone",
                span,
            )
        raise TensorshError("this indentation matches no enclosing block", span=span)
    closed = len(margins) - 1 - margins.index(margin)
    del margins[len(margins) - closed :]
    return [Token("dedent", "", span.end)] * closed


def _stray(token: Token, source: Source) -> TensorshError:
    span = Span(source, token.start, token.end)
    if token.kind == "unclosed":
        quote = token.text.lstrip("fFrR")[0]
        return TensorshError("this string is not closed", f"end it with {quote}", span)
    hint = next((hint for signs, hint in _SPELT_OTHERWISE.items() if token.text in signs), None)
    return TensorshError(f"unexpected character {token.text!r}", hint, span)
