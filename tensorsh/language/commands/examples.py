"""Run a built-in's example, for `:help` and for the reference."""

from __future__ import annotations

from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from tensorsh.render.layout import Display, Line, Piece, lines_of
from tensorsh.render.values import layout

if TYPE_CHECKING:
    from tensorsh.language.session import Session

PROMPT, CONTINUATION = "tsh> ", "...> "


def transcript(new_session: type[Session], example: str, display: Display) -> list[Line]:
    """The example as the shell would show it. It touches none of the user's variables or files."""
    lines = [
        Line(Piece(CONTINUATION if at else PROMPT, "comment"), line)
        for at, line in enumerate(example.splitlines())
    ]

    def show(value: Any) -> None:
        lines.extend(lines_of(layout(value, display)))

    with TemporaryDirectory() as folder, chdir(folder):
        new_session(output=show).run(example, "<example>")
    return lines
