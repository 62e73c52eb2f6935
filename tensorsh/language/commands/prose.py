"""Pages of running text, which fit the width wherever they are shown."""

from __future__ import annotations

from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, Table
from tensorsh.render.terminal import fitted
from tensorsh.render.values import Page, layout


class Prose(Page):
    """A page on which the last column of each table wraps."""


def paragraph(*parts: str | Piece) -> Table:
    return Table([[Line(*parts)]])


@layout.register(Prose)
def _prose(page: Prose, display: Display) -> Layout:
    return fitted(Stack(page.items), display.width)
