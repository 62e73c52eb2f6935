"""`:help`, from the records of the built-ins and the commands."""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensorsh.core import dtypes
from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.core.source import Span
from tensorsh.language.builtins import table
from tensorsh.language.commands import Command, all_commands, command, guides, words
from tensorsh.language.commands.prose import Prose, paragraph
from tensorsh.language.commands.workspace import in_short
from tensorsh.language.evaluator.functions import UserFunction
from tensorsh.render.layout import Layout, Line, Piece, Table, comment
from tensorsh.runtime.functions import Builtin

if TYPE_CHECKING:
    from tensorsh.language.session import Session

_EXAMPLE_WIDTH = 80
_GUIDES: dict[str, tuple[str, Callable[[], Layout]]] = {
    "syntax": ("The language in ten lines", lambda: guides.terms(guides.SYNTAX)),
    "dtypes": ("The dtypes and their ranges", guides.dtype_table),
    "keys": ("The keys of the shell", lambda: guides.terms(guides.KEYS)),
    "functions": ("Every function, by topic", lambda: _index()),
}


def topics() -> dict[str, list[Builtin]]:
    """The functions of each topic that has any, in the order in which they are defined."""
    found: dict[str, list[Builtin]] = {}
    for module in table.MODULES:
        functions = dict.fromkeys(table.defined_in(module).values())
        found.setdefault(table.topic_of(module), []).extend(
            function for function in functions if function.definition.listed
        )
    return {topic: members for topic, members in found.items() if members}


def title_of(topic: str) -> str:
    module = next(module for module in table.MODULES if table.topic_of(module) == topic)
    return str(import_module(f"tensorsh.{module}").__doc__).splitlines()[0]


def synopsis(found: Command) -> str:
    return f":{found.name} {found.usage}".rstrip()


def _subjects(typed: list[str]) -> dict[str, str]:
    if typed:
        return {}
    return {
        **dict.fromkeys(dtypes.BY_NAME, "dtype"),
        **{f":{name}": found.help for name, found in all_commands().items()},
        **{topic: title_of(topic) for topic in topics()},
        **{name: title for name, (title, _) in _GUIDES.items()},
        **{name: function.help for name, function in table.everything().items()},
    }


@command("[NAME]", _subjects)
def help_(session: Session, argument: Span) -> Prose:
    """Explain a function, topic, dtype or command, or search for words."""
    name = " ".join(words(argument)).removesuffix("()")
    if not name:
        return _overview()
    pages = pages_on(session, name) or _search(name)
    if not pages:
        hint = did_you_mean(name, _subjects([])) or "`:help functions` lists every function"
        raise TensorshError(f"there is no help on `{name}`", hint, argument)
    return Prose(*[part for page in pages for part in (Line(), *page)][1:])


def _overview() -> Prose:
    return Prose(
        guides.terms({synopsis(c).partition(" [--")[0]: c.help for c in all_commands().values()}),
        Line(),
        Table(
            [
                [Piece("guides", "heading"), ", ".join(_GUIDES)],
                [Piece("topics", "heading"), ", ".join(topics())],
            ]
        ),
        Line(),
        paragraph("Type an expression as in NumPy, without the `np.`: f16([1, 2, 3]).exp() / 3"),
        paragraph("Then try `:help syntax`, `:help networks` or `:help softmax`."),
    )


def pages_on(session: Session, name: str) -> list[list[Layout]]:
    """Everything that has this name: `save`, for one, is a function and a command."""
    pages: list[list[Layout]] = []
    if name in session:
        pages.append(_variable(name, session.variables.values[name]))
    if name in table.everything():
        pages.append(_function(session, table.everything()[name]))
    if name in dtypes.BY_NAME:
        pages.append([guides.dtype_table(dtypes.BY_NAME[name]), comment(f"{name}(x) is a cast")])
    if name in _GUIDES:
        pages.append([_GUIDES[name][1]()])
    if name in topics():
        pages.append([Line(Piece(title_of(name), "heading")), _list(topics()[name])])
    if found := all_commands().get(name.removeprefix(":")):
        pages.append([Line(Piece(synopsis(found), "name")), paragraph(found.help)])
    return pages


def _variable(name: str, value: Any) -> list[Layout]:
    if isinstance(value, UserFunction):
        return [
            Line(line.expandtabs(4)) for line in value.definition.span.text.rstrip().split("\n")
        ]
    return [Line(Piece(name, "name"), "  ", in_short(value))]


def _function(session: Session, function: Builtin) -> list[Layout]:
    from tensorsh.language.commands.examples import transcript

    record = function.definition
    try:
        display = session.display._replace(width=_EXAMPLE_WIDTH)
        example = transcript(type(session), record.example, display)
    except TensorshError as error:  # An optional package may be missing.
        example = [Line(line) for line in record.example.splitlines()]
        example += map(comment, filter(None, (error.cause, error.hint)))
    also = f"; also called {', '.join(record.aliases)}" if record.aliases else ""
    return [
        paragraph(Piece(function.signature, "name")),
        paragraph(function.help),
        Line(),
        *example,
        Line(),
        comment(f"more in `:help {table.topic_of(record.function.__module__)}`{also}"),
    ]


def _search(phrase: str) -> list[list[Layout]]:
    wanted = [re.compile(rf"(?<![a-z]){re.escape(word)}") for word in phrase.lower().split()]
    found = [
        function
        for function in dict.fromkeys(table.everything().values())
        if all(word.search(f"{function.name} {function.help}".lower()) for word in wanted)
    ]
    return [[comment(f"functions that mention `{phrase}`"), _list(found)]] if found else []


def _list(functions: list[Builtin]) -> Table:
    return guides.terms({function.name: function.help for function in functions})


def _index() -> Table:
    return guides.terms({topic: " ".join(f.name for f in fs) for topic, fs in topics().items()})
