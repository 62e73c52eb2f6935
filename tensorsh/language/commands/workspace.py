"""Commands about the variables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorsh.core.phrases import counted
from tensorsh.core.shown import Container, Shown
from tensorsh.core.source import Span
from tensorsh.ir.tensor import Tensor
from tensorsh.language.commands import command
from tensorsh.render import digits, to_text
from tensorsh.render.layout import Line, Piece, Table, comment
from tensorsh.render.tensors import type_of
from tensorsh.render.values import Page
from tensorsh.runtime.values import Function, describe

if TYPE_CHECKING:
    from tensorsh.language.session import Session

_BRIEF = 60


@command()
def vars_(session: Session, argument: Span) -> Page:
    """List the variables and the user's functions."""
    rows: list[list[Piece | Line]] = [
        [Piece(name, "name"), in_short(value)]
        for name, value in session.variables.values.items()
        if name != "_"
    ]
    return Page(Table(rows) if rows else comment("no variables yet"))


def in_short(value: Any) -> Line:
    """A value in one line, without reading any tensor's data."""
    if isinstance(value, Tensor):
        return Line(
            Piece(type_of(value), "dtype"), "  ", comment(digits.size_in_bytes(value.nbytes))
        )
    if isinstance(value, Function):
        return Line(value.signature)
    if _is_brief(value) and len(text := to_text(value)) < _BRIEF and "\n" not in text:
        return Line(text)
    sized = isinstance(value, list | tuple | Container)
    count = f" of {counted(len(value), 'item')}" if sized else ""
    return Line(describe(value) + count)


def _is_brief(value: Any) -> bool:
    """Whether a value costs next to nothing to show."""
    if isinstance(value, list | tuple):
        return len(value) < _BRIEF and not any(isinstance(x, Shown | list | tuple) for x in value)
    return not isinstance(value, Shown) and not (isinstance(value, str) and len(value) > _BRIEF)


@command()
def reset(session: Session, argument: Span) -> None:
    """Forget the variables and restart the random numbers. Settings stay."""
    session.variables.clear()
    session.context.random_state = None
