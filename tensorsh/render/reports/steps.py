"""The steps of an explanation: a table that folds, and a picture of the layers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from tensorsh.core.dtypes import f16
from tensorsh.core.phrases import counted
from tensorsh.diagnosis.explanation.folds import Fold, layers
from tensorsh.diagnosis.explanation.steps import Step
from tensorsh.diagnosis.measures.scanning import pooled
from tensorsh.render import digits
from tensorsh.render.figures import Cell, aside, figure, label, log_sparkline, ruler, subscript
from tensorsh.render.layout import (
    Display,
    Layout,
    Line,
    Piece,
    Rich,
    Stack,
    Table,
    comment,
    lines_of,
)

TAGS = {
    "nan": "makes NaN",
    "inf": "makes inf",
    "wrap": "wraps",
    "saturate": "saturates",
    "flush": "flushes",
    "absorb": "absorbs",
    "cancel": "cancels",
}

_MOST_ROWS = 40
_MOST_PARTS = 30  # An open fold with more is abridged.
_PARTS_AT_EACH_END, _PARTS_AROUND_A_MARK = 3, 2
_MOST_INDENTS = 8
_NARROWEST_SOURCE = 32
_FEWEST_LAYERS = 3
_STRIP_WIDTH, _WIDEST_LAYER = 64, 4
_AMPLE = 1e15  # The headroom of a dtype as wide as bf16, which is not worth a column.
_MOST_HTML_ROWS, _MOST_HTML_BYTES = 1500, 160_000
_TREE = "font-family:monospace;white-space:pre;overflow-x:auto;padding-left:2ch"
# Sanitising an export drops the style and turns `details` into text, which these classes then hide.
_UNLESS_SANITIZED = 'class="lm-Widget lm-mod-hidden hidden" style="display:block !important"'


class _Row(NamedTuple):
    fold: Fold
    indent: int
    is_open: bool = False
    skipped: int = 0  # The steps that an abridgement leaves out here.


class StepTable:
    """A short run shows an element of every step. A long one is folded around the marked step."""

    def __init__(
        self, root: Fold, marked: Step | None, depth: int | None, display: Display
    ) -> None:
        self.root, self.marked, self.depth, self.display = root, marked, depth, display
        self.detailed = depth is None and len(root.steps) <= _MOST_ROWS
        self.tensors = any(step.shape for step in root.steps)
        self.tight = not self.detailed and root.headroom < _AMPLE

    def layout(self) -> Layout:
        if self.detailed:
            return self._table(list(self._rows(self.root, 0, math.inf, False)))
        if self.depth is not None:
            rows = list(self._rows(self.root, 0, self.depth, False))
        else:
            rows = list(self._rows(self.root, 0, 0, True))
            for depth in range(1, _MOST_INDENTS):
                if len(deeper := list(self._rows(self.root, 0, depth, True))) > _MOST_ROWS:
                    break
                rows = deeper
        items: list[Layout] = [*self._picture(), self._table(rows)]
        if any(row.skipped or (row.fold.parts and not row.is_open) for row in rows):
            steps = counted(len(self.root.steps), "step")
            note = comment(f"{steps}: `explain(f, ..., depth=k)` opens k levels; `.trace` has all")
            items += [note, Rich(Stack([]), self._html)]
        return Stack(items)

    def _rows(self, fold: Fold, indent: int, depth: float, fitted: bool) -> Iterator[_Row]:
        """If it is `fitted`, the way to the marked step is open, and long folds are abridged."""
        parts = fold.parts or [fold._replace(levels=())]
        kept = self._kept(parts) if fitted else range(len(parts))
        for at, following in zip(kept, [*kept[1:], len(parts)], strict=True):
            part = parts[at]
            is_open = bool(part.parts) and (indent < depth or (fitted and self._is_marked(part)))
            yield _Row(part, indent, is_open)
            if is_open:
                yield from self._rows(part, indent + 1, depth, fitted)
            if skipped := sum(len(x.steps) for x in parts[at + 1 : following]):
                yield _Row(part, indent, skipped=skipped)

    def _kept(self, parts: list[Fold]) -> Sequence[int]:
        count = len(parts)
        if count <= _MOST_PARTS:
            return range(count)
        marks = [at for at, part in enumerate(parts) if self._is_marked(part)]
        return [
            at
            for at in range(count)
            if min(at, count - 1 - at) < _PARTS_AT_EACH_END
            or any(abs(at - mark) <= _PARTS_AROUND_A_MARK for mark in marks)
        ]

    def _is_marked(self, fold: Fold) -> bool:
        return self.marked is not None and fold.holds(self.marked)

    def _table(self, rows: list[_Row]) -> Table:
        if self.detailed:
            header = [*["rel L2", "worst"] * self.tensors, "value", "in f64", "ULP"]
            align = "><" * self.tensors + ">>>"
        else:
            header, align = ["rel L2", *["headroom"] * self.tight], ">" * (1 + self.tight)
        figures = [self._figures(row) for row in rows]
        others = Table(figures, ("dtype", *header, ""))
        used = max(line.width for line in lines_of(others))
        width = max(_NARROWEST_SOURCE, self.display.width - used - 2)
        cells = [[self._name(row, width), *rest] for row, rest in zip(rows, figures, strict=True)]
        return Table(cells, ("step", *others.header), f"<<{align}<")

    def _name(self, row: _Row, width: int) -> Line:
        indent, fold = "  " * min(row.indent, _MOST_INDENTS), row.fold
        if row.skipped:
            return Line(indent, aside(f"… {counted(row.skipped, 'step')}"))
        text = " > ".join(level.label for level in fold.levels)
        if not fold.parts:
            step = fold.steps[0]
            own = step.name.rpartition("/")[2] if "/" in step.name else step.op
            source = own if step.name else " ".join(step.source.split())
            source += f": {step.op}" * (step.derivative and not step.name)
            text = f"{text}: {source}" if text else source
        if len(text) > (room := width - len(indent)):
            text = f"{text[: room // 2 - 1]}…{text[-(room // 2) :]}"
        marked = self._is_marked(fold) and not row.is_open
        return Line(indent, Piece(text, "bad" if marked else "name" if fold.parts else ""))

    def _figures(self, row: _Row) -> list[Cell]:
        fold, step = row.fold, row.fold.steps[-1]
        if row.skipped or (row.is_open and self.detailed):
            return []
        cells: list[Cell] = [Piece(f"{step.dtype}{list(step.shape) or ''}", "dtype")]
        if self.detailed:
            cells += [
                _measured(step.rel_l2),
                aside(subscript(step.at) * bool(step.at)),
            ] * self.tensors
            value, shadow = (
                digits.comparable(x, step.dtype, self.display) for x in (step.value, step.shadow)
            )
            ulp = "<0.01" if 0 < step.ulp < 0.01 else _measured(step.ulp)
            cells += [value, aside("?") if math.isnan(step.ulp) else shadow, ulp]
        else:
            cells += [_measured(step.rel_l2), *[_headroom(fold.headroom)] * self.tight]
        if fold.parts:
            return [*cells, aside(counted(len(fold.steps), "step"))]
        return [
            *cells,
            Piece(TAGS.get(step.hazard, ""), "bad" if step is self.marked else "warning"),
        ]

    def _picture(self) -> list[Layout]:
        """The error of each layer's output, and the least headroom inside it."""
        found = list(layers(self.root))
        if len(found) < _FEWEST_LAYERS:
            return []
        most = min(_STRIP_WIDTH, max(self.display.width - 36, 16))
        side = max(1, min(_WIDEST_LAYER, most // len(found)))

        def strip(values: Sequence[float], low: float, high: float) -> Line:
            return log_sparkline(pooled(np.array(values), most).repeat(side).tolist(), low, high)

        rows: list[list[Cell]] = []
        errors = [_last_error(x) for _, x in found]
        if any(errors):
            finite = [x for x in errors if 0 < x < math.inf]
            low, high = min(finite, default=1), max(finite, default=1)
            scale = f"{figure(low).text} to {figure(high).text}" * bool(finite)
            rows.append([label("rel L2"), strip(errors, low / 2, max(high, 8 * low)), aside(scale)])
        if self.tight:
            used = [math.inf if x.headroom < 1 else 1 / x.headroom for _, x in found]
            least = f"least headroom {_headroom(min(x.headroom for _, x in found)).text}"
            rows.append([label("range used"), strip(used, 1 / f16.max, 1), aside(least)])
        width = min(len(found), most) * side
        marks = [(int((at + 0.5) * width / len(found)), x) for at, (x, _) in enumerate(found)]
        first = [mark for mark, (_, x) in zip(marks, found, strict=True) if self._is_marked(x)]
        spaced = marks[:: math.ceil(len(found) / 16)]
        title = comment("by layer or iteration, on a log scale; ! is an overflow or NaN")
        axis: list[Cell] = ["", aside(ruler([*first, *spaced], width))]
        return [title, Table([*rows, axis]), Line()] if rows else []

    def _html(self) -> str:
        """Every fold, to be opened by a click. If they are too many, the deepest give way."""
        from tensorsh.render.html import inline

        for depth, fitted in product(reversed(range(_MOST_INDENTS)), (False, True)):
            rows = list(islice(self._rows(self.root, 0, depth, fitted), _MOST_HTML_ROWS + 1))
            if len(rows) > _MOST_HTML_ROWS:
                continue
            header, *lines = (inline(_plain(x)).rstrip(" ") for x in lines_of(self._table(rows)))
            if len((html := _nested(rows, lines)).encode()) <= _MOST_HTML_BYTES:
                return (
                    f"<div {_UNLESS_SANITIZED}><details><summary>Browse the steps</summary>"
                    f'<div style="{_TREE}"><div>{header}</div>{html}</div></details></div>'
                )
        return ""


def _nested(rows: list[_Row], lines: list[str]) -> str:
    parts, indent = [], 0
    for row, line in zip(rows, lines, strict=True):
        parts.append("</details>" * (indent - row.indent))
        summary = f'<details><summary style="list-style-position:outside">{line}</summary>'
        parts.append(summary if row.is_open else f"<div>{line}</div>")
        indent = row.indent + row.is_open
    return "".join(parts) + "</details>" * indent


def _plain(line: Line) -> Line:
    """With only the styles that point to a fault, since styles take most of a page's room."""
    return Line(*(x if x.style in ("bad", "warning") else x.text for x in line.pieces))


def _last_error(fold: Fold) -> float:
    return next((x.rel_l2 for x in reversed(fold.steps) if x.rel_l2 == x.rel_l2), 0.0)


def _measured(error: float) -> Piece:
    return aside("?") if math.isnan(error) else figure(error)


def _headroom(factor: float) -> Piece:
    if factor >= _AMPLE:
        return Piece("")
    return Piece(
        f"{figure(factor).text}x", "bad" if factor < 1 else "warning" if factor < 2 else ""
    )
