"""`:commands`. One decorated function gives a command its handler, usage and help."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.core.source import Span
from tensorsh.language.syntax import tree

if TYPE_CHECKING:
    from tensorsh.language.session import Session

# A handler gets the text after its name, and gives a value to show, or None.
Handler = Callable[["Session", Span], Any]
# From the words typed so far to those that may come next, each with a line of detail.
Choices = Callable[[list[str]], Mapping[str, str]]

# In the order of `:help`. They are imported in turn until a command is found.
_MODULES = (
    "settings",
    "devices",
    "workspace",
    "scripts",
    "graph",
    "timing",
    "explain",
    "across",
    "help",
)
# What other shells call them.
_RENAMED = {"timeit": "time", "who": "vars", "whos": "vars", "load": "run", "history": "save"}


class Command(NamedTuple):
    name: str
    usage: str  # Its argument. EXPR is an expression; square brackets mark what may be left out.
    help: str
    handler: Handler
    choices: Choices


_COMMANDS: dict[str, Command] = {}


def command(usage: str = "", choices: Choices | None = None) -> Callable[[Handler], Handler]:
    """Register a command. Completion offers `choices`, or else the lower-case words of `usage`."""

    def in_usage(typed: list[str]) -> dict[str, str]:
        return {} if typed else dict.fromkeys(re.findall(r"\b[a-z]+\b", usage), "")

    def register(handler: Handler) -> Handler:
        name = handler.__name__.rstrip("_")
        help = " ".join((handler.__doc__ or "").split())
        _COMMANDS[name] = Command(name, usage, help, handler, choices or in_usage)
        return handler

    return register


def all_commands() -> dict[str, Command]:
    _find("")
    place = {f"{__name__}.{module}": at for at, module in enumerate(_MODULES)}
    ordered = sorted(_COMMANDS.values(), key=lambda found: place.get(found.handler.__module__, 0))
    return {found.name: found for found in ordered}


def _find(name: str) -> Command | None:
    for module in _MODULES:
        if name not in _COMMANDS:
            import_module(f"{__name__}.{module}")
    return _COMMANDS.get(name)


def run_command(session: Session, written: tree.Command) -> Any:
    found = _find(written.name)
    if found is None:
        meant = _RENAMED.get(written.name, written.name)
        hint = did_you_mean(f":{meant}", [f":{name}" for name in all_commands()])
        raise TensorshError(f"unknown command `:{written.name}`", hint or "`:help` lists them")
    given, needed = bool(words(written.rest)), found.usage[:1] not in ("", "[")
    if (given and not found.usage) or (needed and not given):
        raise TensorshError(
            f"`:{found.name}` takes {found.usage or 'no argument'}", span=written.span
        )
    return found.handler(session, written.rest)


def words(argument: Span) -> list[str]:
    """An argument that is not an expression, without its comment."""
    return f" {argument.text}".partition(" #")[0].split()
