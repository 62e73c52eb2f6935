"""Run a built-in's example, for `:help` and for the reference."""

from __future__ import annotations

from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import Any

from tensorsh.language.session import Session
from tensorsh.render.layout import Display, Line, Piece, lines_of
from tensorsh.render.values import layout

PROMPT, CONTINUATION = "tsh> ", "...> "


def transcript(example: str, display: Display) -> list[Line]:
    """The example as the shell would show it. It touches none of the user's variables or files."""
    lines = [
        Line(Piece(CONTINUATION if at else PROMPT, "comment"), line)
        for at, line in enumerate(example.splitlines())
    ]

    def show(value: Any) -> None:
        lines.extend(lines_of(layout(value, display)))

    with TemporaryDirectory() as folder, chdir(folder):
        Session(output=show).run(example, "<example>")
    return lines
