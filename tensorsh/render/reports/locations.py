"""The layout of what `locate` finds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorsh.core.phrases import abridged, counted
from tensorsh.diagnosis.location.report import Location, Row
from tensorsh.diagnosis.measures.scanning import pooled
from tensorsh.render.figures import Cell, aside, facts, figure, label, log_sparkline, wrapped
from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, Table, comment, lines_of
from tensorsh.render.reports.verdicts import STYLES, sentence
from tensorsh.render.values import layout

_MOST_ROWS, _AROUND, _MOST_RANKED = 16, 2, 8
_STRIP_WIDTH, _FEWEST_DRAWN = 64, 4
_NARROWEST_NAME = 32


@layout.register(Location)
def location_layout(report: Location, display: Display, every_row: bool = False) -> Layout:
    items: list[Layout] = [_headline(report), facts(list(_facts(report, display)))]
    items += _chart(report, display)
    if report.rows and (every_row or not report.quantized):
        items += [Line(), _table(report, _shown(report, every_row), display)]
    if len(report.ranking) > 1:
        ranked = report.ranking[: None if every_row else _MOST_RANKED]
        rest = [len(report.ranking) - len(ranked)] * (len(ranked) < len(report.ranking))
        title = comment("by cost: the error of the output with that own error alone")
        items += [Line(), title, _table(report, [*ranked, *rest], display)]
    return Stack([*items, *map(comment, report.notes)])


def _headline(report: Location) -> Line:
    word, first = Piece(report.verdict, STYLES[report.verdict]), report._first
    if first and report.quantized:
        costliest = Piece(report.ranking[0].name, "name")
        return Line(Piece("quantised", "warning"), ": ", costliest, " costs the output most")
    if first:
        noun = (
            "node is" if len(first.nodes) < 2 else f"subgraph, of {len(first.nodes)} nodes, ends at"
        )
        return Line(word, f": the first wrong {noun} ", Piece(first.name, "name"), f" ({first.op})")
    if report.ok:
        checked = report.nodes - len(report.unchecked)
        extent = f"all {checked:,}" if not report.unchecked else f"{checked:,} of {report.nodes:,}"
        return Line(word, f": rounding explains the own error of {extent} nodes")
    if report._is_blank:
        return Line(word, ": for these inputs, the outputs of want are empty or all NaN")
    if not report.rows:
        return Line(word, ": no tensor of got matches one of want, by name or by value")
    if report.untouched and report.untouched.verdict == "inconclusive":
        return Line(word, ": the outputs change with fusion, and are too ill-conditioned to judge")
    if (last := report.rows[-1]).verdict == "inconclusive":
        reason = last.cause or "these inputs are too ill-conditioned"
        return Line(word, f": the nodes up to {last.name} cannot be judged: {reason}")
    return Line(word, ": what was matched is right, but an unmatched part may be wrong")


def _facts(report: Location, display: Display) -> Iterator[tuple[str, list[Line]]]:
    def text(words: str) -> list[Line]:
        return wrapped(words, display.width - 12)

    if first := report._first:
        if report.quantized:
            yield "first", text(first.name)
        elif len(first.nodes) > 1:
            yield "from", text(first.nodes[0])
        if first._verdict is not None and first._verdict.verdict == "bug" and not report.quantized:
            yield "own error", text(sentence(first._verdict))
        if first.cause:
            yield "cause", text(first.cause)
    if report.rel_l2 is not None:
        yield "output", [Line("relative L2 ", figure(report.rel_l2))]
    if untouched := report.untouched:
        gap = f"differ by relative L2 {figure(untouched.rel_l2).text}"
        ending = {"rounding": ", which is rounding", "bug": ", which is not rounding"}
        result = "are the same" if untouched.same else gap + ending.get(untouched.verdict or "", "")
        yield "untouched", text(f"asked for no other tensor, its outputs {result}")
    by_value = sum(row.matched == "value" for row in report.rows)
    found = report.tensors - len(report.unmatched)
    matched = f"{found:,} of got's {counted(report.tensors, 'tensor')}"
    yield "matched", text(matched + f", {by_value:,} of them by value" * bool(by_value))
    if report.unmatched:
        yield "unmatched", text(abridged(report.unmatched))
    if report.unchecked:
        count = f"{len(report.unchecked):,} of want's {counted(report.nodes, 'node')}"
        yield "unchecked", text(f"{count}: {abridged(report.unchecked)}")


def _chart(report: Location, display: Display) -> list[Layout]:
    rows = report.rows
    errors = {"own": [x.own for x in rows], "inherited": [x.inherited for x in rows]}
    finite = [x for series in errors.values() for x in series if 0 < x < math.inf]
    if len(rows) < _FEWEST_DRAWN or not finite:
        return []
    width = min(len(rows), _STRIP_WIDTH, max(display.width - 14, 16))
    low, high = min(finite) / 2, max(*finite, 8 * min(finite))

    def strip(series: list[float]) -> Line:
        return log_sparkline(pooled(np.array(series), width).tolist(), low, high)

    lines: list[list[Cell]] = [[label(name), strip(series)] for name, series in errors.items()]
    if report.ranking:
        wrong = pooled(np.array([float(x.verdict == "bug") for x in rows]), width)
        lines.append(["", Piece("".join(" ^"[int(x)] for x in wrong).rstrip(), "bad")])
    scale = f"{figure(min(finite)).text} to {figure(max(finite)).text}"
    return [
        Line(),
        comment(f"relative L2 in execution order, on a log scale from {scale}"),
        Table(lines),
    ]


def _shown(report: Location, every_row: bool) -> list[Row | int]:
    """The rows, with a count in place of those that are left out."""
    rows = report.rows
    if every_row or len(rows) <= _MOST_ROWS:
        return list(rows)
    worst = max(rows, key=lambda row: (row.verdict != "rounding", row.own))
    middle = next(at for at, row in enumerate(rows) if row is (report._first or worst))
    near = range(max(0, middle - _AROUND), min(len(rows), middle + _AROUND + 1))
    kept, shown = sorted({*near, len(rows) - 1}), list[Row | int]()
    for before, at in zip([-1, *kept], kept, strict=False):
        shown += [*[at - before - 1] * (at - before > 1), rows[at]]
    return shown


def _table(report: Location, rows: Sequence[Row | int], display: Display) -> Table:
    header = ("op", "own", "inherited", *["cost"] * bool(report.ranking), "")
    figures = [_figures(x, bool(report.ranking)) if isinstance(x, Row) else [] for x in rows]
    used = max(line.width for line in lines_of(Table(figures, header)))
    room = max(_NARROWEST_NAME, display.width - used - 2)
    names = [
        _name(x, room) if isinstance(x, Row) else aside(f"… {counted(x, 'row')}") for x in rows
    ]
    cells = [[name, *rest] for name, rest in zip(names, figures, strict=True)]
    return Table(cells, ("node", *header), "<<>>" + ">" * bool(report.ranking))


def _name(row: Row, room: int) -> Piece:
    text = row.name if len(row.name) <= room else f"…{row.name[1 - room :]}"
    return Piece(text, "bad" if row.verdict == "bug" else "")


def _figures(row: Row, has_cost: bool) -> list[Cell]:
    others = f" and {len(row.nodes) - 1} more" * (len(row.nodes) > 1)
    cost: list[Cell] = ["" if row.cost is None else figure(row.cost)] * has_cost
    tag = Piece(row.verdict * (row.verdict == "inconclusive"), "warning")
    return [Line(row.op, aside(others)), figure(row.own), figure(row.inherited), *cost, tag]
