"""The table of `:across`, and the receipt of `export`."""

from __future__ import annotations

import textwrap
from collections import Counter
from typing import Any

from tensorsh.bridges.export import Exported
from tensorsh.core.dtypes import DType, f64
from tensorsh.diagnosis.across import Answers, Row, Several
from tensorsh.ir.tensor import Tensor
from tensorsh.render import digits
from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, Table, comment, lines_of
from tensorsh.render.tensors import type_of
from tensorsh.render.values import layout

_MOST_LISTED = 64
_MOST_LINES = 3
_LONGEST_FAILURE = 240
_F64_DIGITS = 8  # Where all of them would not fit.


@layout.register(Several)
def _several(value: Several, display: Display) -> Layout:
    items: list[Layout] = []
    for number, table in enumerate(value.tables):
        items += [*[Line()] * bool(number), Line(Piece(f"result {number}", "heading"))]
        items.append(layout(table, display))
    return Stack(items)


@layout.register(Answers)
def _answers(value: Answers, display: Display) -> Layout:
    header = ("on", "group", "dtype", "error", "values")
    heads = [_head(row, value) for row in value.rows]
    reference = value.reference
    reference_dtype = Piece(reference.dtype.name if reference is not None else "", "dtype")
    heads.append([Piece("reference", "comment"), "", reference_dtype, ""])
    used = max(line.width for line in lines_of(Table([[*head, ""] for head in heads], header[:4])))
    room = max(24, display.width - used - 2)
    tensors = [row.value for row in value.rows] + [reference]
    failures = [row.failure for row in value.rows] + [value._reference_failure]
    shown = {x: _values(x, display, room) for x in dict.fromkeys(tensors) if x is not None}
    rows: list[list[Any]] = []
    for number, (head, tensor, failure) in enumerate(zip(heads, tensors, failures, strict=True)):
        if tensor is not None:
            lines = shown[tensor]
            if len(lines) > 1 and any(tensor is other for other in tensors[:number]):
                lines = [Line(Piece("as in its group", "comment"))]
        elif number and failure == failures[number - 1] and len(failure or "") > room:
            lines = [Line(Piece("the same", "bad"))]
        else:
            text = textwrap.shorten(failure or "", _LONGEST_FAILURE, placeholder=" …")
            lines = [Line(Piece(line, "bad")) for line in textwrap.wrap(text, room) or [""]]
        rows += [[*head, lines[0]], *(["", "", "", "", line] for line in lines[1:])]
    notes = [*_verdict(value), *_differences(value, display), *value._notes]
    footer = [comment(line) for note in notes for line in textwrap.wrap(note, display.width - 2)]
    return Stack([Table(rows, header), *footer, *_sources(value)])


def _head(row: Row, table: Answers) -> list[Any]:
    name = Line(Piece(row.on, "name"), Piece(f" {row.version}" if row.version else "", "comment"))
    if row.value is None:
        return [name, "", "", ""]
    group = Piece(row.group or "", "good" if row.group == "A" else "warning")
    return [name, group, Piece(row.value.dtype.name, "dtype"), _error(row, table)]


def _error(row: Row, table: Answers) -> Piece:
    errors, value = row._errors, row.value
    if value is None or errors is None:
        return Piece("" if table.reference is None else "wrong shape", "bad")
    if not errors.mismatches:
        return Piece("exact", "good")
    if not value.dtype.is_inexact:
        return Piece(f"off by {errors.max_abs:.10g}", "bad")
    strays = [f"{n:,} {what}" for n, what in ((errors.nans, "NaN"), (errors.infs, "inf")) if n]
    worst = errors.finite.max_ulp
    if strays and errors.max_ulp == worst:  # Rounding the reference gives the same.
        strays = ["overflow"]
    elif strays:
        strays = [" and ".join(strays) + " wrong"]
    parts = [f"{worst:.3g} ULP" if worst < 1000 else f"{worst:.4g} ULP"] * bool(worst) + strays
    if worst and value.size > 1:  # Near a zero, a sound result may be very many ULP off.
        parts[0] = f"rel L2 {errors.finite.rel_l2:.2g}, max {parts[0]}"
    if errors.zero_signs and not strays:
        parts.append("sign of 0")
    bad = errors.max_ulp >= 4 and (value.size == 1 or not errors.rel_l2 < 4 * value.dtype.eps)
    return Piece(", ".join(parts), "bad" if bad else "")


def _values(tensor: Tensor, display: Display, room: int) -> list[Line]:
    """The values of a short tensor, as far as they fit in a few lines, or else a summary."""
    if not tensor.size:
        return [Line(type_of(tensor))]
    if tensor.size > _MOST_LISTED:
        return [_summary(tensor, room)]
    line = _nested(tensor.tolist(), tensor.dtype, display)
    if line.width > room and tensor.dtype is f64 and display.digits is None:
        line = _nested(tensor.tolist(), f64, display._replace(digits=_F64_DIGITS))
    if line.width <= room:
        return [line]
    items = [Line()]
    for piece in line.pieces:
        items[-1] = Line(items[-1], piece)
        items += [Line()] * (piece.text == ", ")
    lines = items[:1]
    for item in items[1:]:
        if lines[-1].width + item.width < room:
            lines[-1] = Line(lines[-1], item)
        elif len(lines) < _MOST_LINES:
            lines.append(Line(" ", item))
        else:
            return [*lines[:-1], Line(lines[-1], Piece("…", "comment"))]
    return lines


def _nested(values: Any, dtype: DType, display: Display) -> Line:
    if not isinstance(values, list):
        return Line(digits.element(values, dtype, display))
    items = [part for item in values for part in (", ", _nested(item, dtype, display))]
    return Line("[", *items[1:], "]")


def _summary(tensor: Tensor, room: int) -> Line:
    from tensorsh.diagnosis.measures.summary import summarize

    summary = summarize(tensor)
    facts = [f"{n:,} {what}" for n, what in ((summary.nans, "NaN"), (summary.infs, "inf")) if n]
    if summary.nans + summary.infs < tensor.size:
        facts.append(f"{digits.brief(summary.min)} to {digits.brief(summary.max)}")
        facts.append(f"mean {digits.brief(summary.mean)}")
    text = f"shape {tensor.shape}"
    for fact in facts:
        text += f", {fact}" * (len(text) + len(fact) + 2 <= room or "NaN" in fact or "inf" in fact)
    return Line(text)


def _verdict(table: Answers) -> list[str]:
    groups: dict[str | None, list[str]] = {}
    for row in table.rows:
        groups.setdefault(row.group, []).append(row.on)
    if table.agree:
        return ["all agree, bit for bit"] * (len(table.rows) > 1)
    totals = Counter(_framework(row.on) for row in table.rows)
    parts = []
    for group, names in sorted(groups.items(), key=lambda item: item[0] is None):
        # A framework whose rows are all here is named once.
        here = Counter(map(_framework, names))
        short = [x if here[_framework(x)] < totals[_framework(x)] else _framework(x) for x in names]
        parts.append(f"{group or 'no answer'}: {', '.join(dict.fromkeys(short))}")
    return ["; ".join(parts)]


def _framework(target: str) -> str:
    return target.partition(":")[0].partition(".")[0]


def _differences(table: Answers, display: Display) -> list[str]:
    values = {row.group: row.value for row in table.rows if row.value is not None}
    notes = []
    for group, mismatches, at, ours, first in table._differences:
        value = values[group]
        if value.size > 1:
            sides = [
                digits.element(x, tensor.dtype, display).text
                for x, tensor in ((ours, value), (first, values["A"]))
            ]
            notes.append(
                f"{group} differs from A in {mismatches:,} of {value.size:,}, "
                f"most at {list(at)}: {sides[0]} against {sides[1]}"
            )
    return notes


def _sources(table: Answers) -> list[Line]:
    lines = []
    for framework, text in table._sources.items():
        lines += [Line(), comment(f"what {framework} ran"), *map(Line, text.splitlines())]
    return lines


@layout.register(Exported)
def _exported(value: Exported, display: Display) -> Layout:
    ops = [f"{kind} x{n}" if n > 1 else kind for kind, n in Counter(value.ops).items()]
    summary = f"opset {value.opset}: {', '.join(ops)}"
    return Stack(
        [
            Line("wrote ", Piece(value.path, "name")),
            Table([[Piece(side, "comment"), port] for side, port in _ports(value)]),
            *map(comment, textwrap.wrap(summary, display.width - 2)),
        ]
    )


def _ports(value: Exported) -> list[tuple[str, str]]:
    return [*(("in", port) for port in value.inputs), *(("out", port) for port in value.outputs)]
