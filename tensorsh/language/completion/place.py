"""Where half-typed text ends: in which command, in which call, and after which value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorsh.language.builtins.semantics.attributes import fields
from tensorsh.language.evaluator.scopes import UNSET, built_in
from tensorsh.language.syntax import fstrings
from tensorsh.language.syntax.lexer import CLOSERS, Token, scan
from tensorsh.runtime.values import Function

if TYPE_CHECKING:
    from tensorsh.language.session import Session

_NOTHING = Token("", "", 0)


class TypedCommand(NamedTuple):
    name: str
    start: int
    argument_start: int | None  # None while the name is being typed.


def command_at(text: str) -> TypedCommand | None:
    """The command that the text ends in, if it does."""
    *_, last = _NOTHING, *scan(text)
    if last.kind != "command":
        return None
    name, space, argument = last.text[1:].partition(" ")
    return TypedCommand(name, last.start, last.end - len(argument.lstrip()) if space else None)


@dataclass
class Bracket:
    """A bracket that is still open."""

    at: int  # Its index among the tokens.
    position: int = 0  # The index of the item being typed.
    keyword: str | None = None  # That item's keyword.
    keywords: set[str] = field(default_factory=set)
    unpacked: bool = False  # After `*items`, the position is not known.


class OpenCall(NamedTuple):
    function: Function
    parameters: list[str]  # As the signature writes them: `axis=None`, `*values`.
    current: int | None  # The parameter whose argument is being typed.
    given: set[str]  # The names of the parameters before it.

    @property
    def needs_argument(self) -> bool:
        parameter = "*" if self.current is None else self.parameters[self.current]
        return "=" not in parameter and not parameter.startswith("*")


def parameter_name(parameter: str) -> str:
    return parameter.partition("=")[0].partition(":")[0].strip()


class Place:
    """The end of a text, read as far as can be done without running any of it."""

    def __init__(self, session: Session, text: str, outside: Mapping[str, Any]) -> None:
        self.session, self.text, self.outside = session, text, outside
        command = command_at(text)
        tokens = list(scan(text, command.argument_start or len(text) if command else 0))
        while tokens and tokens[-1].kind == "unclosed" and fstrings.is_fstring(tokens[-1]):
            typed = fstrings.fields(fstrings.split(text, tokens[-1]).parts)
            if not typed or typed[-1].end < len(text):
                tokens[-1] = tokens[-1]._replace(kind="string")  # Its text has nothing to complete.
            else:
                tokens = list(scan(text, typed[-1].start))
        last = tokens[-1] if tokens else _NOTHING
        self.in_string = last.kind == "unclosed"
        self.in_word = last.kind in ("name", "keyword")
        self.after_literal = last.kind in ("number", "string", "comment")
        self.start = last.start + self.in_string if self.in_string or self.in_word else len(text)
        # The tokens before the word or the string that is being typed.
        self.tokens = [t for t in tokens if t.kind not in ("space", "comment")]
        del self.tokens[len(self.tokens) - (self.in_string or self.in_word) :]
        self.brackets = self._open_brackets()

    def token(self, at: int) -> Token:
        return self.tokens[at] if 0 <= at < len(self.tokens) else _NOTHING

    @property
    def previous(self) -> str:
        return self.token(len(self.tokens) - 1).text

    def value_ending_at(self, at: int) -> Any:
        """The value of a variable, or of a chain of its fields; for anything else, UNSET."""
        chain = [self.token(at)]
        while self.token(at - 1).text == ".":
            at -= 2
            chain.append(self.token(at))
        name = chain.pop().text
        value = self.session.variables.values.get(name, self.outside.get(name, UNSET))
        for token in reversed(chain):
            value = fields(value).get(token.text, UNSET)
        return value

    def call(self) -> OpenCall | None:
        """The innermost call of a known function that is still open."""
        for bracket in reversed(self.brackets):
            callee, before = self.token(bracket.at - 1), self.token(bracket.at - 2).text
            if self.tokens[bracket.at].text != "(" or callee.kind != "name" or before == "def":
                continue
            function = self.session.variables.values.get(callee.text)
            if not isinstance(function, Function):
                function = built_in(callee.text)
            if isinstance(function, Function):
                return _call(function, bracket, bracket.position + (before == "."))
        return None

    def _open_brackets(self) -> list[Bracket]:
        brackets: list[Bracket] = []
        for at, token in enumerate(self.tokens):
            if token.text in CLOSERS:
                brackets.append(Bracket(at))
            elif not brackets:
                continue
            elif token.text in CLOSERS.values():
                brackets.pop()
            elif token.text == ",":
                brackets[-1].position += 1
                brackets[-1].keyword = None
            elif token.text == "*" and self.tokens[at - 1].text in ("(", ","):
                brackets[-1].unpacked = True
            elif token.text == "=":
                brackets[-1].keyword = self.tokens[at - 1].text
                brackets[-1].keywords.add(self.tokens[at - 1].text)
        return brackets


def _call(function: Function, bracket: Bracket, position: int) -> OpenCall:
    parameters = _parameters(function.signature)
    names = [parameter_name(parameter) for parameter in parameters]
    starred = next((at for at, name in enumerate(names) if name.startswith("*")), len(names))
    positional = min(position - len(bracket.keywords - {bracket.keyword}), starred)
    current = None if names[positional : positional + 1] in ([], ["*"]) else positional
    if bracket.keywords or bracket.unpacked:
        current = names.index(bracket.keyword) if bracket.keyword in names else None
    return OpenCall(function, parameters, current, {*names[:positional], *bracket.keywords})


def _parameters(signature: str) -> list[str]:
    """The parameters in a signature's text, which every kind of function has."""
    parameters, depth, start = [], 0, signature.index("(") + 1
    for token in scan(signature, start):
        depth += (token.text in CLOSERS) - (token.text in CLOSERS.values())
        if depth < 0 or (token.text == "," and not depth):
            parameters.append(signature[start : token.start].strip())
            start = token.end
        if depth < 0:
            break
    return [parameter for parameter in parameters if parameter]
