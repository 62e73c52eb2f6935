"""The summary of a model."""

from __future__ import annotations

import textwrap
from collections import Counter

from tensorsh.bridges.models.model import Model, Port
from tensorsh.core.phrases import counted
from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, Table, comment
from tensorsh.render.values import layout

_MOST_PORTS = 12


@layout.register(Model)
def _model(value: Model, display: Display) -> Layout:
    sizes = Counter[str]()
    for entry in value.weights.entries.values():
        sizes[entry.stored_as] += entry.size
    # A NUL stands for a space where a line may not break.
    ops = ", ".join(f"{op}\0x{n}" if n > 1 else op for op, n in value.ops.items())
    notes = [
        f"{counted(sum(value.ops.values()), 'node')}{': ' * bool(ops)}{ops}",
        counted(len(value.weights.entries), "weight")
        + ": " * bool(sizes)
        + ", ".join(f"{size:,} {dtype}" for dtype, size in sizes.most_common()),
        *(
            f"cast from {source} to {dtype}"
            + f", except for {counted(len(kept), 'node')}" * bool(kept)
            for source, dtype, kept in value.retypings
        ),
    ]
    lines = [line for note in notes for line in textwrap.wrap(note, display.width - 2)]
    return Stack(
        [
            Line(Piece(value.name, "name"), Piece(f"  # {value.origin}", "comment")),
            Table([*_rows("in", value.inputs), *_rows("out", value.outputs)]),
            *(comment(line.replace("\0", " ")) for line in lines),
        ]
    )


def _rows(side: str, ports: tuple[Port, ...]) -> list[list[Piece]]:
    rows = [[Piece(side, "comment"), Piece(x.name), Piece(x.type, "dtype")] for x in ports]
    if len(rows) > _MOST_PORTS:
        more = f"and {len(rows) - _MOST_PORTS + 1} more"
        rows[_MOST_PORTS - 1 :] = [[Piece(side, "comment"), Piece(more, "comment")]]
    return rows
