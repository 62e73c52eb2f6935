"""Statements. The grammar of expressions heads expressions.py.

line        COMMAND | compound | simple (";" simple)* [";"]
compound    "def" NAME signature ":" block
          | "if" expression ":" block ("elif" expression ":" block)* ["else" ":" block]
          | "for" target "in" expressions ":" block
block       simple (";" simple)* | NEWLINE INDENT line+ DEDENT
simple      NAME signature "=" expressions
          | (target "=")* expressions | target OPERATOR "=" expressions
          | "assert" expression ["," expression] | "return" [expressions]
          | "break" | "continue" | "pass"
signature   "(" [parameter ("," parameter)*] ")" ["->" annotation]
parameter   NAME [":" annotation] ["=" expression]
annotation  NAME ["[" [size ("," size)*] "]"]
size        NUMBER | NAME | "?" | "..."
"""

from __future__ import annotations

import re
from collections.abc import Callable

from tensorsh.core.errors import IncompleteInput, TensorshError
from tensorsh.core.source import Source, Span
from tensorsh.language.syntax import tree
from tensorsh.language.syntax.expressions import ExpressionParser

_UPDATES = {"+=", "-=", "*=", "/=", "//=", "%=", "**=", "@=", "&=", "|=", "^=", "<<=", ">>="}
_COMMAND = re.compile(r":\s*(\S*)\s*")


def parse(source: Source) -> tree.Block:
    return _Parser(Span(source, 0, len(source.text))).lines("end")


def parse_expression(span: Span) -> tree.Expression:
    """The expression that a command takes, with its place in the command's own source."""
    parser = ExpressionParser(span)
    expression = parser.expressions()
    if parser.token.kind != "newline":
        raise parser.unexpected("the end of the line")
    return expression


class _Parser(ExpressionParser):
    in_function = False
    in_loop = False

    def lines(self, until: str) -> tree.Block:
        statements: list[tree.Statement] = []
        compound: dict[str, Callable[[], tree.Statement]]
        compound = {"def": self._define, "if": self._if, "for": self._for}
        while self.token.kind != until:
            if self.token.text in compound:
                statements.append(compound[self.token.text]())
            else:
                statements += self._line()
        self.advance()
        return tuple(statements)

    def _line(self) -> tree.Block:
        statements = [self._command() if self.token.kind == "command" else self._simple()]
        while self.accept(";") and self.token.kind != "newline":
            if self.token.text in ("def", "if", "for", ":"):
                error = self.unexpected("a simple statement after `;`")
                error.hint = "start it on a line of its own"
                raise error
            statements.append(self._simple())
        if self.token.kind != "newline":
            raise self.unexpected("the end of the statement")
        self.advance()
        return tuple(statements)

    def _block(self) -> tree.Block:
        self.expect(":")
        if self.token.kind != "newline":
            return self._line()
        colon = self.span_of(self.tokens[self.position - 1])
        self.advance()
        if self.token.kind != "indent":
            at_end = all(token.kind in ("dedent", "end") for token in self.tokens[self.position :])
            error = IncompleteInput if at_end else TensorshError
            raise error("expected an indented block after this `:`", span=colon)
        self.advance()
        self.descend()
        body = self.lines("dedent")
        self.depth -= 1
        return body

    def _command(self) -> tree.Command:
        span = self.span_of(self.advance())
        if self.in_function:
            raise TensorshError(
                "a command cannot be used inside `def`", "put it before the call", span
            )
        head = _COMMAND.match(self.source.text, span.start, span.end)
        assert head is not None
        return tree.Command(span, head[1], Span(self.source, head.end(), span.end))

    def _if(self) -> tree.If:
        start = self.advance().start
        branches = [(self.expression(), self._block())]
        while self.accept("elif"):
            branches.append((self.expression(), self._block()))
        otherwise = self._block() if self.accept("else") else ()
        return tree.If(self.since(start), tuple(branches), otherwise)

    def _for(self) -> tree.For:
        start = self.advance().start
        target = _checked_target(self.loop_target())
        self.expect("in")
        iterable = self.expressions()
        outer, self.in_loop = self.in_loop, True
        body = self._block()
        self.in_loop = outer
        return tree.For(self.since(start), target, iterable, body)

    def _define(self) -> tree.Define:
        start = self.advance().start
        name, parameters, result = self._signature()
        outer = self.in_function, self.in_loop
        self.in_function, self.in_loop = True, False
        body = self._block()
        self.in_function, self.in_loop = outer
        return tree.Define(self.since(start), name, parameters, result, body)

    def _simple(self) -> tree.Statement:
        first = self.token
        if first.text in ("return", "break", "continue", "pass"):
            return self._jump()
        if self.accept("assert"):
            condition = self.expression()
            message = self.expression() if self.accept(",") else None
            return tree.Assert(self.since(first.start), condition, message)
        if self._at_one_line_function():
            name, parameters, result = self._signature()
            self.expect("=")
            value = self.expressions()
            body = (tree.Return(value.span, value),)
            return tree.Define(self.since(first.start), name, parameters, result, body)
        value = self.expressions()
        if self.token.text in _UPDATES:
            if isinstance(_checked_target(value), tree.Sequence):
                raise TensorshError("update one variable at a time", span=value.span)
            operator = self.advance().text[:-1]
            change = self.expressions()
            return tree.Update(self.since(first.start), value, operator, change)
        targets = []
        while self.accept("="):
            targets.append(_checked_target(value))
            value = self.expressions()
        span = self.since(first.start)
        return tree.Assign(span, tuple(targets), value) if targets else tree.Evaluate(span, value)

    def _jump(self) -> tree.Statement:
        token = self.advance()
        span = self.span_of(token)
        if token.text != "return":
            if token.text != "pass" and not self.in_loop:
                raise TensorshError(f"`{token.text}` is outside a loop", span=span)
            return tree.Jump(span, token.text)
        if not self.in_function:
            raise TensorshError("`return` is outside a function", span=span)
        bare = self.token.kind == "newline" or self.token.text == ";"
        value = None if bare else self.expressions()
        return tree.Return(self.since(token.start), value)

    def _at_one_line_function(self) -> bool:
        """Whether a name and brackets are followed by `=`, which no call can be."""
        if self.token.kind != "name" or self.tokens[self.position + 1].text != "(":
            return False
        depth = 0
        for position in range(self.position + 1, len(self.tokens) - 1):
            text = self.tokens[position].text
            depth += (text == "(") - (text == ")")
            if depth == 0:
                return self.tokens[position + 1].text in ("=", "->")
        return False

    def _signature(self) -> tuple[str, tuple[tree.Parameter, ...], tree.Annotation | None]:
        name = self.name().name
        if self.token.text != "(":
            raise self.unexpected("`(`")
        parameters = self.bracketed(self._parameter)
        seen: set[str] = set()
        defaults = False
        for parameter in parameters:
            if parameter.name in seen:
                raise TensorshError(f"`{parameter.name}` is named twice", span=parameter.span)
            if defaults and parameter.default is None:
                raise TensorshError(
                    f"`{parameter.name}` needs a default, as it follows a parameter with one",
                    span=parameter.span,
                )
            seen.add(parameter.name)
            defaults = parameter.default is not None
        return name, tuple(parameters), self._annotation() if self.accept("->") else None

    def _parameter(self) -> tree.Parameter:
        name = self.name()
        annotation = self._annotation() if self.accept(":") else None
        default = self.expression() if self.accept("=") else None
        return tree.Parameter(self.since(name.span.start), name.name, annotation, default)

    def _annotation(self) -> tree.Annotation:
        dtype = self.name()
        sizes = self.bracketed(self._size) if self.token.text == "[" else ["..."]
        span = self.since(dtype.span.start)
        if sizes.count("...") > 1:
            raise TensorshError("a shape can have only one `...`", span=span)
        return tree.Annotation(span, dtype, tuple(sizes))

    def _size(self) -> int | str:
        text = self.token.text
        if self.token.kind == "name" or text in ("?", "..."):
            return self.advance().text
        if not re.fullmatch(r"\d{1,18}", text.replace("_", "")):
            raise self.unexpected("a size, a name, `?` or `...`")
        return int(self.advance().text.replace("_", ""))


def _checked_target(target: tree.Expression) -> tree.Expression:
    if isinstance(target, tree.Sequence):
        for item in target.items:
            _checked_target(item.value if isinstance(item, tree.Starred) else item)
        if sum(isinstance(item, tree.Starred) for item in target.items) > 1:
            raise TensorshError("only one name can have a `*` here", span=target.span)
        return target
    root: tree.Expression = target
    while isinstance(root, tree.Subscript):
        root = root.owner
    if not isinstance(root, tree.Name):
        raise TensorshError(
            "only a name or an indexed variable can be assigned to",
            "compare with `==`",
            target.span,
        )
    return target
