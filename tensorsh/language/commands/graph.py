"""`:graph`: an expression's named ops, and the kernels that they end up in."""

from __future__ import annotations

import math
import zlib
from typing import TYPE_CHECKING, Any

from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.plan import Task
from tensorsh.core.source import Span
from tensorsh.ir.graph import Graph
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels.node import Node
from tensorsh.kernels.primitives import VIEWS
from tensorsh.kernels.program import Kernel
from tensorsh.language.commands import command
from tensorsh.render import digits
from tensorsh.render.layout import Line, Piece, Table, comment
from tensorsh.render.tensors import type_of
from tensorsh.render.values import Page
from tensorsh.runtime.planning import plan_of, value_numbers
from tensorsh.runtime.tracing import Tracer

if TYPE_CHECKING:
    from tensorsh.language.session import Session


@command("EXPR")
def graph(session: Session, argument: Span) -> Page:
    """Show the graph of an expression, with its dtypes and shapes and what is fused."""
    context, tracer = session.context, Tracer(session.runtime)
    random_state = context.random_state
    with context.using(tracer):
        value = session.value_of(argument)
    context.random_state = random_state
    results = value if isinstance(value, list | tuple) else [value]
    traced = tracer.graph([x for x in results if isinstance(x, Tensor)])
    if not traced.applies:
        return Page(comment("no graph: nothing is left to compute from tensors"))
    variables = session.variables.values.items()
    known = {x.value: name for name, x in variables if type(x) is Tensor and name != "_"}
    names = {x: known.get(x, f"in{number}") for number, x in enumerate(traced.inputs, 1)}
    return _listing(traced, names, plan_of(traced, session.runtime.device).tasks)


def _listing(traced: Graph, names: dict[Value, str], tasks: list[Task]) -> Page:
    kernels = {task.work: task for task in tasks if isinstance(task.work, Kernel)}
    numbers = {kernel: number for number, kernel in enumerate(kernels, 1)}
    rows: list[list[str | Piece]] = [
        [name, Piece(type_of(x), "dtype"), Piece("input", "comment")] for x, name in names.items()
    ]
    labels: dict[int, str] = {}
    for number, first in enumerate(value_numbers(traced)):
        apply = traced.applies[number]
        label = labels.setdefault(first, f"%{len(labels) + 1}")
        for position, x in traced.results[apply].items():
            names[x] = f"{label}[{position}]" if position else label
        if first != number:
            continue
        arguments = [_written(x, names) for x in apply.op.spread(apply.arguments())[0]]
        while arguments and arguments[-1] in ("None", "False"):
            arguments.pop()
        places = [_place(task.work, numbers) for task in tasks if number in task.origins]
        places = [place for place in places if place != "view"] or places
        rows.append(
            [
                f"{label} = {apply.op.name}({', '.join(arguments)})",
                Piece(", ".join(map(type_of, apply.lowered.outputs)), "dtype"),
                ", ".join(dict.fromkeys(places)) or Piece("no work of its own", "comment"),
            ]
        )
    return Page(
        Table(rows),
        Line(f"result {', '.join(names[x] for x in traced.outputs)}"),
        *(_summary(numbers[kernel], kernel, task) for kernel, task in kernels.items()),
    )


def _written(argument: Any, names: dict[Value, str]) -> str:
    """An op's argument, much as the user would write it."""
    if isinstance(argument, Value):
        return names[argument]
    if isinstance(argument, WeakScalars):
        return "[…]" if argument.shape else str(argument.values[0])
    if isinstance(argument, list | tuple):
        return f"[{', '.join(_written(item, names) for item in argument)}]"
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
