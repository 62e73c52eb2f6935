"""Highlighting for Pygments, from the same tokens that the parser reads."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pygments import token as pygments
from pygments.lexer import Lexer
from pygments.token import _TokenType

from tensorsh.core.dtypes import BY_NAME
from tensorsh.language.syntax import fstrings
from tensorsh.language.syntax.lexer import Token, scan

_BY_KIND = {
    "space": pygments.Whitespace,
    "newline": pygments.Whitespace,
    "comment": pygments.Comment.Single,
    "number": pygments.Number,
    "string": pygments.String,
    "unclosed": pygments.String,
    "keyword": pygments.Keyword,
    "name": pygments.Name,
    "operator": pygments.Operator,
    "unknown": pygments.Error,
}
_BY_TEXT = {
    **dict.fromkeys("()[],:;.", pygments.Punctuation),
    **dict.fromkeys(("and", "or", "not", "in", "is"), pygments.Operator.Word),
    **dict.fromkeys(("True", "False", "None", "nan", "inf", "pi"), pygments.Keyword.Constant),
    **dict.fromkeys(BY_NAME, pygments.Keyword.Type),
}
_COMMAND_NAME = re.compile(r":\s*\S*")

_Highlighted = tuple[int, _TokenType, str]


class TensorshLexer(Lexer):
    """Scripts in the tensorsh language."""

    name = "tensorsh"
    aliases = ["tensorsh", "tsh"]  # noqa: RUF012
    filenames = ["*.tsh"]  # noqa: RUF012
    mimetypes = ["text/x-tensorsh"]  # noqa: RUF012

    def get_tokens_unprocessed(self, text: str) -> Iterator[_Highlighted]:
        for token in scan(text):
            if token.kind != "command":
                yield from _highlighted(token, text)
                continue
            head = _COMMAND_NAME.match(token.text)
            assert head is not None
            yield token.start, pygments.Name.Decorator, head[0]
            for part in scan(text, token.start + head.end(), token.end):
                # A command's argument may be a path, in which any character is at home.
                if part.kind == "unknown":
                    yield part.start, pygments.Text, part.text
                else:
                    yield from _highlighted(part, text)


def _highlighted(token: Token, text: str) -> Iterator[_Highlighted]:
    """A token whole, or an f-string with the code in its fields."""
    at = token.start
    if fstrings.is_fstring(token):
        for field in fstrings.fields(fstrings.split(text, token).parts):
            yield at, pygments.String, text[at : field.start]
            for part in scan(text, field.start, field.end):
                yield from _highlighted(part, text)
            at = field.end
    if at < token.end:
        yield at, _type_of(token, text), text[at : token.end]


def _type_of(token: Token, text: str) -> _TokenType:
    if token.text in _BY_TEXT:
        return _BY_TEXT[token.text]
    called = token.kind == "name" and text.startswith("(", token.end)
    return pygments.Name.Function if called else _BY_KIND[token.kind]
