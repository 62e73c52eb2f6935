"""`:graph`: an expression's named ops, and the kernels that they end up in."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.plan import Task
from tensorsh.core.errors import Span
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node
from tensorsh.kernels.primitives import VIEWS
from tensorsh.kernels.program import Kernel
from tensorsh.language.commands import command
from tensorsh.render import digits
from tensorsh.render.layout import Line, Piece, Table, comment
from tensorsh.render.tensors import type_of
from tensorsh.render.values import Page
from tensorsh.runtime.recording import Graph, Source

if TYPE_CHECKING:
    from tensorsh.language.session import Session


@command("EXPR")
def graph(session: Session, argument: Span) -> Page:
    """Show the graph of an expression, with its dtypes and shapes and what is fused."""
    runtime, context = session.runtime, session.context
    random_state = context.random_state
    with session.using(mode="graph"), runtime.hold():
        value = session.value_of(argument)
        results = value if isinstance(value, list | tuple) else [value]
        recorded = Graph([x.cell for x in results if isinstance(x, Tensor)])
    context.random_state = random_state
    if not recorded.calls:
        return Page(comment("no graph: nothing is left to compute from tensors"))
    variables = session.variables.values.items()
    names = {x.cell: name for name, x in variables if type(x) is Tensor and name != "_"}
    inputs = [names.get(cell, f"in{number}") for number, cell in enumerate(recorded.inputs, 1)]
    return _listing(recorded, inputs, runtime.plan(recorded).tasks)


def _listing(recorded: Graph, inputs: list[str], tasks: list[Task]) -> Page:
    def named(source: Source) -> str:
        op, position = source
        return inputs[position] if op < 0 else f"%{op + 1}" + (f"[{position}]" if position else "")

    kernels = {task.work: task for task in tasks if isinstance(task.work, Kernel)}
    numbers = {kernel: number for number, kernel in enumerate(kernels, 1)}
    rows: list[list[str | Piece]] = [
        [name, Piece(type_of(cell), "dtype"), Piece("input", "comment")]
        for name, cell in zip(inputs, recorded.inputs, strict=True)
    ]
    for number, (lowered, sources) in enumerate(recorded.structure.ops):
        name, _ = recorded.calls[number].label or ("op", None)
        operands = [named(source) for source in sources]
        arguments = [_written(x, operands) for x in lowered.arguments]
        while arguments and arguments[-1] in ("None", "False"):
            arguments.pop()
        places = [_place(task.work, numbers) for task in tasks if number in task.origins]
        places = [place for place in places if place != "view"] or places
        rows.append(
            [
                f"%{number + 1} = {name}({', '.join(arguments)})",
                Piece(", ".join(map(type_of, lowered.outputs)), "dtype"),
                ", ".join(dict.fromkeys(places)) or Piece("no work of its own", "comment"),
            ]
        )
    return Page(
        Table(rows),
        Line(f"result {', '.join(map(named, recorded.structure.outputs))}"),
        *(_summary(numbers[kernel], kernel, task) for kernel, task in kernels.items()),
    )


def _written(argument: Any, operands: Sequence[str]) -> str:
    """An op's argument, much as the user would write it."""
    if isinstance(argument, Node):
        return operands[int(argument.attr)]
    if isinstance(argument, WeakScalars):
        return "[…]" if argument.shape else str(argument.values[0])
    if isinstance(argument, list | tuple):
        return f"[{', '.join(_written(item, operands) for item in argument)}]"
    if isinstance(argument, slice):
        parts = (argument.start, argument.stop, argument.step)
        return ":".join("" if part is None else str(part) for part in parts).removesuffix(":")
    return "..." if argument is ... else repr(argument)


def _place(work: Kernel | Node, numbers: dict[Kernel, int]) -> str:
    if isinstance(work, Kernel):
        return f"kernel {numbers[work]}"
    return "view" if work.op in VIEWS else work.op


def _summary(number: int, kernel: Kernel, task: Task) -> Line:
    fused = len(task.origins - {-1})
    reduces = f", reducing axes {list(kernel.axes)}" if kernel.axes else ""
    written = sum(dtype.itemsize * math.prod(shape) for dtype, shape in kernel.outputs)
    # The same code, which is compiled once, has the same tag whatever the sizes and the numbers.
    tag = f"{zlib.crc32(repr(kernel.program).encode()):08x}"
    return comment(
        f"kernel {number} (code {tag}): {fused} op{'s fused' if fused != 1 else ''} over "
        f"{list(kernel.shape)}{reduces}; writes {digits.size_in_bytes(written)}"
    )
