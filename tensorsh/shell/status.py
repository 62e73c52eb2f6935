"""The status bar: device, mode, any inexact arithmetic, the last time, and the call typed."""

from __future__ import annotations

from textwrap import shorten
from typing import TYPE_CHECKING

from prompt_toolkit.formatted_text import StyleAndTextTuples

from tensorsh.core.arithmetic import EXACT
from tensorsh.core.text import printable
from tensorsh.language.completion.place import OpenCall, Place
from tensorsh.render.digits import duration
from tensorsh.runtime.functions import Builtin

if TYPE_CHECKING:
    from tensorsh.language.session import Session


def status(session: Session, typed: str, seconds: float | None, width: int) -> StyleAndTextTuples:
    """One line. `typed` is the input up to the cursor."""
    facts = [session.device, session.mode]
    facts += [] if session.arithmetic == EXACT else [repr(session.arithmetic)]
    facts += [] if seconds is None else [duration(seconds)]
    line: StyleAndTextTuples = [("", f" {' · '.join(facts)} ")]
    if call := Place(session, typed, {}).call():
        line += [("", "│ "), *_signature(call, width - len(line[0][1]) - 2)]
    return line


def _signature(call: OpenCall, width: int) -> StyleAndTextTuples:
    """With the current parameter marked, and in view however many come before it."""
    name, parameters = call.function.name, [printable(parameter) for parameter in call.parameters]
    current, first = call.current or 0, 0
    while (
        first < current and len(f"{name}(…, {', '.join(parameters[first : current + 1])})") > width
    ):
        first += 1
    line: StyleAndTextTuples = [("", f"{name}({'…, ' * (first > 0)}")]
    for at in range(first, len(parameters)):
        if at > current and _length(line) + len(f", {parameters[at]}, …)") > width:
            return [*line, ("", ", …)")]
        line += [
            ("", ", " * (at > first)),
            ("class:current" * (at == call.current), parameters[at]),
        ]
    help = call.function.help if isinstance(call.function, Builtin) else ""
    room = width - _length(line) - 3
    return [*line, ("", ")  "), ("class:help", shorten(help, max(room, 1), placeholder="…"))]


def _length(line: StyleAndTextTuples) -> int:
    return sum(len(part[1]) for part in line)
