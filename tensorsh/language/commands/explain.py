"""The command that shows where an expression loses its accuracy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorsh.core.shown import Report
from tensorsh.core.source import Span
from tensorsh.language.commands import command

if TYPE_CHECKING:
    from tensorsh.language.session import Session


@command("EXPR")
def explain(session: Session, argument: Span) -> Report:
    """Show each step of an expression beside the same step in f64, and mark the one at fault."""
    from tensorsh.language.builtins.support.explaining import explained

    context = session.context
    random_state = context.random_state
    report = explained(context, lambda: session.value_of(argument))
    context.random_state = random_state
    return report
