"""The layout of what `mixed` has found."""

from __future__ import annotations

from tensorsh.diagnosis.mixed import Mixed
from tensorsh.render.figures import figure, wrapped
from tensorsh.render.layout import Display, Layout, Piece, Stack, Table, comment
from tensorsh.render.values import layout

_MOST_ROWS = 24


@layout.register(Mixed)
def _mixed(report: Mixed, display: Display) -> Layout:
    source, dtype, _ = report.model.retypings[-1]
    error, target, unmixed = (
        figure(x).text for x in (report.rel_l2, report.target, report.unmixed)
    )
    if report.kept:
        total = sum(report.model.ops.values())
        outcome = f"with {report.nodes:,} of {total:,} nodes in {source}, "
        outcome += f"the relative L2 error falls from {unmixed} to {error}"
    else:
        outcome = f"with all nodes in {dtype}, the relative L2 error is {error}"
    verdict = f"the target of {target} is {'met' if report.met else 'not met'} on these inputs"
    rows = [[Piece(name, "name"), Piece(why)] for name, why in report.kept.items()]
    return Stack(
        [
            *wrapped(f"{verdict}: {outcome}", display.width, "good" if report.met else "bad"),
            Table(rows[:_MOST_ROWS]),
            *[comment(f"and {len(rows) - _MOST_ROWS:,} more in `.kept`")]
            * (len(rows) > _MOST_ROWS),
        ]
    )
