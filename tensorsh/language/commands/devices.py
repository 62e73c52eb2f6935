"""The command that lists the devices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import counted
from tensorsh.core.source import Span
from tensorsh.kernels import open_device
from tensorsh.kernels.cpu.threads import available
from tensorsh.language.commands import command
from tensorsh.render.digits import size_in_bytes
from tensorsh.render.layout import Layout, Piece, Table, comment
from tensorsh.render.values import Page

if TYPE_CHECKING:
    from tensorsh.language.session import Session


@command()
def devices(session: Session, argument: Span) -> Page:
    """List the devices, with a star at the current one. If there is no GPU, say why."""
    from tensorsh.kernels.gpu import discovery

    found = [("cpu", counted(available(), "core"), open_device("cpu").capacity)]
    notes: list[Layout] = []
    try:
        found += [
            (discovery.name_of(card.ordinal), f"{card.model}, sm_{card.architecture}", card.memory)
            for card in discovery.find_cards()
        ]
    except TensorshError as error:
        notes = [comment(text) for text in (error.cause, error.hint) if text]
    rows: list[list[str | Piece]] = [
        ["*" * (name == session.device), Piece(name, "name"), kind, size_in_bytes(memory)]
        for name, kind, memory in found
    ]
    return Page(Table(rows, align="<<<>"), *notes)
