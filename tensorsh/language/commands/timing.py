"""`:time`."""

from __future__ import annotations

import statistics
from time import perf_counter
from typing import TYPE_CHECKING

from tensorsh.core.source import Span
from tensorsh.language.commands import command
from tensorsh.language.syntax.parser import parse_expression
from tensorsh.render import digits
from tensorsh.render.layout import Line, Piece, comment
from tensorsh.render.values import Page

if TYPE_CHECKING:
    from tensorsh.language.session import Session

_TIMING_SECONDS = 0.5
_TIMING_RUNS = range(3, 2000)


@command("EXPR")
def time(session: Session, argument: Span) -> Page:
    """Time an expression: its first call, which includes any compiling, and its steady time."""
    expression = parse_expression(argument)
    runtime, context = session.runtime, session.context
    random_state, emit = context.random_state, context.emit

    def once() -> float:
        start = perf_counter()
        held = session.evaluator.value(expression, session.variables)
        runtime.flush()
        runtime.device.synchronize()
        del held
        return perf_counter() - start

    first, times = once(), list[float]()
    context.emit = lambda value: None
    try:
        deadline = perf_counter() + _TIMING_SECONDS
        while len(times) < _TIMING_RUNS.stop and (
            perf_counter() < deadline or len(times) < (_TIMING_RUNS.start if first < 2 else 1)
        ):
            times.append(once())
    finally:
        context.random_state, context.emit = random_state, emit
    steady = Piece(digits.duration(statistics.median(times)), "name")
    note = comment(f"median of {len(times)}; {session.mode} on {session.device}")
    return Page(Line(f"first call {digits.duration(first)}, steady ", steady, "  ", note))
