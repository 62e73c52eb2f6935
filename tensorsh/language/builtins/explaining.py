"""Run something op by op, with each op followed in f64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorsh.render.reports.explanations  # noqa: F401
from tensorsh.diagnosis.explanation.hazards import Op
from tensorsh.diagnosis.explanation.steps import Explanation, Inquiry
from tensorsh.language.builtins.following import following
from tensorsh.language.builtins.registry import Builtin
from tensorsh.runtime.context import Applied, Context


def explained(context: Context, evaluate: Callable[[], Any]) -> Explanation:
    """Graph mode would fuse the steps away, and gives the same bits, so it is left for a while."""
    runtime, depth = context.runtime, len(context.calls)
    inquiry = Inquiry(runtime)

    def study(applied: Applied, record: Builtin, arguments: list[Any]) -> None:
        op = Op(applied.name, record.kind in ("elementwise", "cast"))
        place = applied.span, applied.calls[depth:]
        inquiry.follow(op, record.lowering, arguments, applied.result, place)

    mode, runtime.graph = runtime.graph, False
    try:
        with following(context, study):
            return inquiry.report(evaluate())
    finally:
        runtime.graph = mode
