"""The command that runs an expression on every framework."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.core.source import Span
from tensorsh.language.commands import command
from tensorsh.language.syntax.lexer import scan
from tensorsh.runtime.values import describe

if TYPE_CHECKING:
    from tensorsh.language.session import Session

_OPTIONS = ("--on", "--python", "--timeout", "--source")
_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s"'])+"""
_OPTION = re.compile(
    rf"--source\b\s*|--(on|python|timeout)(?:=|\s+)((?:[^\s,]+,\s+)*{_WORD})\s*", re.ASCII
)
_LIKE_AN_OPTION = re.compile(r"(--[a-z]+)(?:=|\s+[\w\"'/])")


@command("EXPR [--on NAMES] [--python NAME=PATH] [--timeout SECONDS] [--source]")
def across(session: Session, argument: Span) -> Any:
    """Run an expression on tensorsh's devices and modes and on every installed framework."""
    from tensorsh.bridges import targets, tracing
    from tensorsh.diagnosis import across

    expression, options = _parted(argument)
    names = [name for value in options["on"] for name in value.split(",") if name.strip()]
    chosen = [target for name in names for target in targets.targets_named(name)]
    pythons = {}
    for value in options["python"]:
        name, _, path = value.partition("=")
        if not path:
            raise TensorshError(f"`--python` takes NAME=PATH, not `{value}`")
        pythons[targets.framework_named(name)] = path
    settings = targets.Settings(pythons, *options["timeout"][-1:])
    value, graph = tracing.ForeignTracer(session.context).trace(
        lambda: session.value_of(expression)
    )
    if not graph.applies:
        raise TensorshError(
            f"there is nothing for a framework to compute: this is {describe(value)} already",
            "a dtype on a literal makes an input; apply an op to that, as in `atan(f32(1))` "
            "or `f16(f32(0.1))`",
            expression,
        )
    tables = across.across(session.context, graph, chosen, settings, bool(options["source"]))
    return tables[0] if len(tables) == 1 else across.Several(tables=tables)


def _parted(argument: Span) -> tuple[Span, dict[str, list[str]]]:
    """The expression, and the values of the options before and after it."""
    text, options = argument.source.text, {name[2:]: list[str]() for name in _OPTIONS}

    def read_options(at: int) -> int:
        while match := _OPTION.match(text, at, argument.end):
            options[match[1] or "source"].append(re.sub("[\"']", "", match[2] or "yes"))
            at = match.end()
        if unknown := _LIKE_AN_OPTION.match(text, at, argument.end):
            hint = did_you_mean(unknown[1], _OPTIONS) or f"the options are {', '.join(_OPTIONS)}"
            span = Span(argument.source, *unknown.span(1))
            raise TensorshError(f"unknown option `{unknown[1]}`", hint, span)
        return at

    start = end = read_options(argument.end - len(argument.text.lstrip()))
    for token in scan(text, start, argument.end):
        after_space = token.start > start and text[token.start - 1].isspace()
        if token.text == "-" and after_space and (at := read_options(token.start)) > token.start:
            if text[at : argument.end].partition("#")[0].strip():
                span = Span(argument.source, at, argument.end)
                raise TensorshError("options go before the expression or after it", span=span)
            break
        end = token.end
    expression = Span(argument.source, start, end)
    if not expression.text.partition("#")[0].strip():
        raise TensorshError("`:across` needs an expression", span=argument)
    return expression, options
