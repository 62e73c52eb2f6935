"""What could be typed next, for any front end. Nothing here runs the user's code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tensorsh.language.commands import all_commands
from tensorsh.language.completion import names, options, strings
from tensorsh.language.completion.place import Place, TypedCommand, command_at
from tensorsh.language.completion.suggestion import Suggestion, starting_with

if TYPE_CHECKING:
    from tensorsh.language.session import Session

__all__ = ["Suggestion", "complete"]


def complete(
    session: Session, text: str, cursor: int, outside: Mapping[str, Any] = MappingProxyType({})
) -> list[Suggestion]:
    """Suggestions for the text before the cursor, the likeliest first.

    `outside` has the variables that the session can borrow, such as a notebook's arrays.
    """
    text = text[:cursor]
    typed = command_at(text)
    found = _in_command(text, typed) if typed else None
    if found is None:
        place = Place(session, text, outside)
        found = strings.suggest(place) if place.in_string else names.suggest(place)
    return list(found)


def _in_command(text: str, typed: TypedCommand) -> Iterator[Suggestion] | None:
    """None where the command takes an expression."""
    commands, start = all_commands(), typed.argument_start
    if start is None:
        offers = {f":{name}": command.help for name, command in commands.items()}
        return starting_with(text, typed.start, "command", offers)
    command = commands.get(typed.name)
    if command is None:
        return iter(())
    option = options.suggest(text, start, command.usage)
    if option or "EXPR" in command.usage:
        return option
    if "FILE" in command.usage:
        return strings.paths(text, start + text.startswith(("'", '"'), start))
    *before, last = text[start:].split(" ")
    choices = command.choices([word for word in before if word])
    return starting_with(text, len(text) - len(last), "choice", choices)
