"""A Pratt parser for expressions, with Python's precedence.

expressions  item ("," item)* [","]
item         ["*"] expression
expression   operand (OPERATOR operand)* ["if" expression "else" expression]
operand      ("not" | "-" | "+" | "~") operand | atom (call | subscript | "." NAME)*
atom         NUMBER | STRING+ | NAME | True | False | None | "..."
           | "(" [expressions] ")" | "[" [expressions] "]"
call         "(" [argument ("," argument)* [","]] ")"
argument     item | NAME "=" expression
subscript    "[" index ("," index)* [","] "]"
index        item | [expression] ":" [expression] [":" [expression]]
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from tensorsh.core import limits
from tensorsh.core.errors import IncompleteInput, TensorshError
from tensorsh.core.source import Span
from tensorsh.language.syntax import fstrings, tree
from tensorsh.language.syntax.lexer import CLOSERS, Token, tokenize
from tensorsh.language.syntax.literals import PRINTED_VALUE, number_value, string_value, unescaped

Item = TypeVar("Item")

_LEVELS = (
    "if",
    "or",
    "and",
    "",  # Prefix `not`.
    "< <= > >= == != in not is",
    "|",
    "^",
    "&",
    "<< >>",
    "+ -",
    "* / // % @",
    "",  # Prefix `-`, `+` and `~`.
    "**",
)
_POWER = {sign: power for power, signs in enumerate(_LEVELS, 1) for sign in signs.split()}
_NOT, _COMPARISON, _PREFIX = _POWER["and"] + 1, _POWER["<"], _POWER["**"] - 1
_CONSTANTS = {"True": True, "False": False, "None": None}
_WITHOUT_COMMAS = re.compile(rf"\[\s*{PRINTED_VALUE}(?:\s+{PRINTED_VALUE})++\s*\]")

# What people carry over from Python and C, by the token that the parser stops at or just after.
_HABITS = {
    "import": "there are no imports: every function is built in, as in `exp(x)`",
    "from": "there are no imports: every function is built in, as in `exp(x)`",
    "while": "there is no `while`; use `for i in range(n):` with `break`",
    "lambda": "name the function on a line of its own: `f(x) = x * x`",
    "del": "assign None to free a variable: `x = None`",
    "print": "print is a function: `print(x)`",
    "for": "there are no comprehensions; compute on a whole tensor, such as `arange(n) ** 2`",
    "=": "compare with `==`",
    "&": "use `and`, or `&` for each element",
    "|": "use `or`, or `|` for each element",
    "?": "ask for help with `:help NAME`",
}


class ExpressionParser:
    def __init__(self, span: Span) -> None:
        self.source = span.source
        self.tokens = tokenize(span)
        self.position = 0
        self.depth = 0

    @property
    def token(self) -> Token:
        return self.tokens[self.position]

    def advance(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, text: str) -> bool:
        found = self.token.text == text
        self.position += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(f"`{text}`")

    def span_of(self, token: Token) -> Span:
        return Span(self.source, token.start, token.end)

    def since(self, start: int) -> Span:
        return Span(self.source, start, self.tokens[self.position - 1].end)

    def unexpected(self, wanted: str) -> TensorshError:
        token, before = self.token, self.tokens[self.position - 1]
        found = {"indent": "an indented line", "command": "a command"}.get(token.kind) or (
            f"`{token.text[:40]}`" if token.text.strip() else "the end of the line"
        )
        hint = _HABITS.get(token.text)
        if before.kind == "name":
            hint = _HABITS.get(before.text, hint)
        return TensorshError(f"expected {wanted}, found {found}", hint, self.span_of(token))

    def descend(self) -> None:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise TensorshError(
                f"this is nested past the limit of {limits.NESTING} levels",
                "give some of the parts a name",
                self.span_of(self.token),
            )

    def name(self) -> tree.Name:
        if self.token.kind != "name":
            raise self.unexpected("a name")
        return tree.Name(self.span_of(self.token), self.advance().text)

    def bracketed(self, item: Callable[[], Item]) -> list[Item]:
        """Items between commas, from the opening bracket to its partner."""
        opener = self.advance()
        closer = CLOSERS[opener.text]
        items = []
        try:
            while not self.accept(closer):
                items.append(item())
                if self.token.text != closer and not self.accept(","):
                    raise self.unexpected(f"`,` or `{closer}`")
        except TensorshError as error:
            if self.token.kind == "newline" and not isinstance(error, IncompleteInput):
                raise IncompleteInput(
                    f"this `{opener.text}` is never closed", f"add `{closer}`", self.span_of(opener)
                ) from None
            raise
        return items

    def expressions(self, power: int = 0) -> tree.Expression:
        """One expression, or a tuple without brackets."""
        start = self.token.start
        items = [self._item(power)]
        if self.token.text != ",":
            if isinstance(items[0], tree.Starred):
                raise _lone_star(items[0])
            return items[0]
        while self.accept(",") and self.token.text not in ("\n", "", ";", "=", ":", "in"):
            items.append(self._item(power))
        return tree.Sequence(self.since(start), tuple, tuple(items))

    def loop_target(self) -> tree.Expression:
        return self.expressions(_COMPARISON)

    def expression(self, floor: int = 0) -> tree.Expression:
        """An expression whose operators all bind tighter than `floor`."""
        depth, start = self.depth, self.token.start
        self.descend()
        left = self._prefixed(floor)
        while (power := _POWER.get(self.token.text, 0)) > floor:
            if self.accept("if"):
                condition = self.expression(power)
                self.expect("else")
                otherwise = self.expression()
                left = tree.Conditional(self.since(start), condition, left, otherwise)
            else:
                left = self._chain(left, power, start)
        self.depth = depth
        return left

    def _item(self, floor: int = 0) -> tree.Expression:
        start = self.token.start
        if not self.accept("*"):
            return self.expression(floor)
        value = self.expression(floor)
        return tree.Starred(self.since(start), value)

    def _chain(self, first: tree.Expression, power: int, start: int) -> tree.Expression:
        links = []
        while _POWER.get(self.token.text) == power:
            operator = self.advance().text
            if operator == "not":
                self.expect("in")
                operator = "not in"
            elif operator == "is" and self.accept("not"):
                operator = "is not"
            operand = self.expression(_PREFIX if operator == "**" else power)
            links.append(tree.Link(self.since(start), operator, operand))
        span = self.since(start)
        if power < _NOT:
            return tree.Logic(span, links[0].operator, (first, *(link.operand for link in links)))
        chain = tree.Comparison if power == _COMPARISON else tree.Arithmetic
        return chain(span, first, tuple(links))

    def _prefixed(self, floor: int) -> tree.Expression:
        token = self.token
        if token.text in ("-", "+", "~") or (token.text == "not" and floor <= _NOT):
            self.advance()
            operand = self.expression(_NOT if token.text == "not" else _PREFIX)
            return tree.Unary(self.since(token.start), token.text, operand)
        value = self._atom()
        while self.token.text in ("(", "[", "."):
            self.descend()
            value = self._suffixed(value, token.start)
        return value

    def _suffixed(self, value: tree.Expression, start: int) -> tree.Expression:
        if self.accept("."):
            name = self.name()
            return tree.Attribute(self.since(start), value, name)
        self.depth -= 1  # The expressions inside the brackets count this level themselves.
        if self.token.text == "(":
            value = self._call(value, start)
        else:
            if self.tokens[self.position + 1].text == "]":
                self.advance()
                raise self.unexpected("an index")
            index = self._group(self._index)
            value = tree.Subscript(self.since(start), value, index)
        self.depth += 1
        return value

    def _call(self, callee: tree.Expression, start: int) -> tree.Call:
        arguments: list[tree.Expression] = []
        keywords: dict[str, tree.Expression] = {}

        def argument() -> None:
            if self.token.kind == "name" and self.tokens[self.position + 1].text == "=":
                if self.token.text in keywords:
                    raise self.unexpected("each keyword once")
                name = self.name().name
                self.advance()
                keywords[name] = self.expression()
            elif keywords:
                raise self.unexpected("`name=` after a keyword argument")
            else:
                arguments.append(self._item())

        self.bracketed(argument)
        return tree.Call(self.since(start), callee, tuple(arguments), tuple(keywords.items()))

    def _group(self, item: Callable[[], tree.Expression]) -> tree.Expression:
        """One bracketed item as it is; a comma makes a tuple."""
        start = self.token.start
        items = self.bracketed(item)
        if len(items) == 1 and self.tokens[self.position - 2].text != ",":
            if not isinstance(items[0], tree.Starred):
                return items[0]
            if self.tokens[self.position - 1].text == ")":
                raise _lone_star(items[0])
        return tree.Sequence(self.since(start), tuple, tuple(items))

    def _index(self) -> tree.Expression:
        start = self.token.start
        first = None if self.token.text == ":" else self._item()
        if first is not None and (self.token.text != ":" or isinstance(first, tree.Starred)):
            return first
        parts: list[tree.Expression | None] = [first]
        while len(parts) < 3 and self.accept(":"):
            parts.append(None if self.token.text in (":", ",", "]") else self.expression())
        return tree.Slice(self.since(start), tuple(parts))

    def _atom(self) -> tree.Expression:
        token = self.token
        span = self.span_of(token)
        if token.kind == "name":
            return self.name()
        if token.kind == "number":
            try:
                return tree.Constant(span, number_value(token.text))
            except TensorshError as error:
                raise error.at(span) from None
            finally:
                self.position += 1
        if token.kind == "string":
            return self._strings()
        if token.text in _CONSTANTS:
            return tree.Constant(span, _CONSTANTS[self.advance().text])
        if self.accept("..."):
            return tree.Constant(span, ...)
        if token.text == "(":
            return self._group(self._item)
        if token.text == "[":
            return self._list()
        raise self.unexpected("a value")

    def _list(self) -> tree.Sequence:
        """NumPy prints no commas, and `[1. -2.]` or a column of rows would pass for one value."""
        start = self.token.start
        if row := _WITHOUT_COMMAS.match(self.source.text, start):
            raise _missing_commas(Span(self.source, start, row.end()))
        items = self.bracketed(self._item)
        span = self.since(start)
        if self.token.text == "[" and "\n" in self.source.text[span.end : self.token.start]:
            raise _missing_commas(span)
        return tree.Sequence(span, list, tuple(items))

    def _strings(self) -> tree.Expression:
        start, parts = self.token.start, list[str | tree.Formatted]()
        while self.token.kind == "string":
            token = self.advance()
            if not fstrings.is_fstring(token):
                parts.append(string_value(token.text))
                continue
            found, fault = fstrings.split(self.source.text, token)
            if fault is not None:
                raise TensorshError(
                    "the braces of this f-string do not match",
                    "a field is `{value}` or `{value:.3f}`; write `{{` and `}}` for plain braces",
                    Span(self.source, fault, fault + 1),
                )
            parts += self._fields(found, token)
        texts = [part for part in parts if isinstance(part, str)]
        if len(texts) == len(parts):
            return tree.Constant(self.since(start), "".join(texts))
        return tree.Joined(self.since(start), tuple(parts))

    def _fields(self, found: list[fstrings.Part], token: Token) -> list[str | tree.Formatted]:
        parts: list[str | tree.Formatted] = []
        for part in found:
            if isinstance(part, str):
                parts.append(unescaped(part, token.text))
                continue
            span = Span(self.source, part.start - 1, part.end + 1)
            if not self.source.text[part.start : part.end].strip():
                raise TensorshError("this field of the f-string is empty", span=span)
            inner = ExpressionParser(Span(self.source, part.start, part.end))
            inner.depth = self.depth
            value = inner.expressions()
            if inner.token.text or inner.token.kind != "newline":
                raise inner.unexpected("`}`")
            spec = tree.Joined(span, tuple(self._fields(part.spec, token)))
            bare_label = bool(part.label) and not (part.conversion or part.spec)
            quoted = part.conversion == "!r" or bare_label
            parts += part.label, tree.Formatted(value.span, value, quoted, spec)
        return parts


def _lone_star(item: tree.Starred) -> TensorshError:
    hint = "a tuple needs a comma, as in `(*shape,)`"
    return TensorshError("`*` unpacks only into a call, a tuple or a list", hint, item.span)


def _missing_commas(span: Span) -> TensorshError:
    hint = "write `[1, -2]` for two values and `[1 - 2]` for one; the shell adds commas to a paste"
    return TensorshError("the commas are missing between the items of this list", hint, span)
