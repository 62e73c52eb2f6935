"""The layout of what differs between two collections."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from tensorsh.core.dtypes import BY_NAME, f32, i64
from tensorsh.core.phrases import counted
from tensorsh.files.reports import Change, Difference, Kind, Labels
from tensorsh.render.digits import element
from tensorsh.render.figures import Cell, bar, figure, subscript
from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, Style, Table, comment
from tensorsh.render.reports.listings import clipped, folded, some

ROWS_SHOWN = 20

_LAYERS_SHOWN = 1000  # The error of each is what was asked for, so nearly any model shows whole.
_BAR = 20  # Cells.
_STEEP = 10  # The least rise from one tensor to the next that is pointed out.
_HEADINGS: dict[Kind, str] = {
    "missing": "only in {0}",
    "added": "only in {1}",
    "shape": "with another shape",
    "nonfinite": "with new NaN or inf",
    "overflow": "that overflowed in a cast",
    "values": "with changed values",
    "underflow": "that a cast largely flushed to zero",
    "unreadable": "stored differently, with values that cannot be read",
    "uncompared": "that cannot be read, and may differ",
}
_UNCOMPARED = ("missing", "added", "shape", "unreadable", "uncompared")


def difference_layout(found: Difference, display: Display, rows: int | None = ROWS_SHOWN) -> Layout:
    if found._in_order:
        listed = _along(found._in_order, found._labels, display)
        return Stack([*listed, *_notes(found, rows), _verdict(found)])
    groups: dict[Kind, list[Change]] = defaultdict(list)
    for change in found.changes:
        groups[change.kind].append(change)
    items: list[Layout] = []
    for kind, changes in groups.items():
        if kind in _HEADINGS:
            items += _damage(changes, changes[:rows], found._labels, display)
        elif kind == "quantized":
            items += _quantized(changes, changes[: rows and _LAYERS_SHOWN], found, display)
    return Stack([*items, *_harmless(found, display), *_notes(found, rows), _verdict(found)])


def _along(changes: Sequence[Change], labels: Labels, display: Display) -> list[Layout]:
    """A row for each tensor, with its relative L2 error as a bar on a logarithmic scale."""
    errors = [change.rel_l2 for change in changes if 0 < change.rel_l2 < math.inf]
    low = math.ceil(math.log10(min(errors, default=1))) - 1
    high = math.ceil(math.log10(max(errors, default=1)))
    rows: list[list[Cell]] = []
    for change in changes:
        measured = change.kind not in _UNCOMPARED
        height = min(1, (math.log10(change.rel_l2) - low) / (high - low)) if change.rel_l2 else 0
        figures = [figure(change.rel_l2), figure(change.max_abs)] if measured else ["", ""]
        finding = _finding(change, labels)
        rows.append([clipped(change.name, 200), *figures, bar(height, _BAR), finding])
    table = Table(rows, ("name", "rel L2", "max abs", "", ""), "<>>")
    notes = [f"the bars are logarithmic, from 1e{low} to 1e{high}"] * bool(errors)
    if failed := next((x for x in changes if not x.ok and x.kind != "uncompared"), None):
        notes.append(f"the first to fail is {clipped(failed.name, 200)}")
    steps = pairwise(change for change in changes if 0 < change.rel_l2 < math.inf)
    rise, name = max(((b.rel_l2 / a.rel_l2, b.name) for a, b in steps), default=(0, ""))
    if rise >= _STEEP:
        notes.append(f"the error rises most at {clipped(name, 200)}: {figure(rise).text} times")
    return [folded(table, slice(1, None), display), *map(comment, notes)]


def _finding(change: Change, labels: Labels) -> Piece:
    if change.kind in _UNCOMPARED:
        heading = _HEADINGS[change.kind].format(*labels).removeprefix("with ")
        return Piece(f"{heading}: {_types(change)}", "bad")
    tallies = (change.new_nans, "NaN"), (change.new_infs, "inf")
    if broken := ", ".join(f"{count:,} new {what}" for count, what in tallies if count):
        return Piece(broken, "bad")
    return Piece("identical" if change.kind == "same" else _remark(change), "comment")


def _types(change: Change) -> str:
    if change.reason:
        return change.reason
    sides = zip(change.dtypes, change.shapes, strict=True)
    return " → ".join(f"{x[:30]}{list(shape or ())}" for x, shape in sides if x)


def _damage(
    changes: list[Change], shown: list[Change], labels: Labels, display: Display
) -> list[Layout]:
    """Changes of one kind. A remark that they all share is made once, in the heading."""
    heading = f"{counted(len(changes), 'tensor')} {_HEADINGS[changes[0].kind].format(*labels)}"
    remarks = set(map(_remark, changes))
    shared = remarks.pop() if len(remarks) == 1 else ""
    rows: list[list[Cell]] = []
    for change in shown:
        remark = Piece("" if shared else _remark(change), "comment")
        rows.append(["", clipped(change.name, 200), *_details(change, display), remark])
    more = len(changes) - len(shown)
    return [
        Line(Piece(heading, "bad"), Piece(shared and f" ({shared})", "comment")),
        folded(Table(rows), slice(2, -1), display),
        *[comment(f"and {more:,} more")] * bool(more),
    ]


def _quantized(
    changes: list[Change], shown: list[Change], found: Difference, display: Display
) -> list[Layout]:
    worst, rows = max(change.rel_l2 for change in changes), list[list[Cell]]()
    for change in shown:
        outside = f"outside {found._allowance}" * (bool(found._allowance) and not change.ok)
        height = change.rel_l2 / worst if 0 < worst < math.inf else 0
        figures = figure(change.rel_l2), figure(change.max_abs), bar(height, _BAR // 2)
        rows.append(
            ["", clipped(change.name, 200), _remark(change), *figures, Piece(outside, "bad")]
        )
    table = Table(rows, ("", "name", "stored as", "rel L2", "max abs", "", ""), "<<<>>")
    more = len(changes) - len(shown)
    return [
        Line(Piece(f"{counted(len(changes), 'tensor')} compared after dequantising", "heading")),
        folded(table, slice(2, None), display),
        *[comment(f"and {more:,} more")] * bool(more),
    ]


def _details(change: Change, display: Display) -> list[Cell]:
    if change.kind in _UNCOMPARED:
        return [_types(change)]
    size = math.prod(change.shapes[0] or ())
    tallies = [(change.new_nans, "NaN"), (change.new_infs, "inf")]
    tallies += [(change.flushes, f"of {size:,} flushed")] * (change.kind == "underflow")
    words = [f"{count:,} {what}" for count, what in tallies if count]
    if change.changed > change.new_nans + change.new_infs:
        words.append(f"{change.changed:,} of {size:,} changed")
    error = [Line("rel L2 ", figure(change.rel_l2))] * (change.kind in ("values", "underflow"))
    return [", ".join(words), _worst(change, display), *error]


def _worst(change: Change, display: Display) -> Line:
    if not change.values or change.worst is None:
        return Line()
    a, b = (
        element(value, BY_NAME.get(dtype or "", f32 if isinstance(value, float) else i64), display)
        for value, dtype in zip(change.values, change.dtypes, strict=True)
    )
    return Line(f"at {subscript(change.worst)}: " * bool(change.worst), a, " → ", b)


def _remark(change: Change) -> str:
    first, second = change.dtypes
    if change.cast:
        return f"{'else ' * bool(change.changed)}exactly {change.cast}"
    return "" if first == second or change.kind in _UNCOMPARED else f"{first} → {second}"


def _harmless(found: Difference, display: Display) -> list[Line]:
    """One line for each harmless way in which tensors differ."""
    groups: dict[tuple[str, bool], list[Change]] = defaultdict(list)
    for change in found.changes:
        if change.kind not in (*_HEADINGS, "quantized"):
            groups[_predicate(change, found), change.ok].append(change)
    lines = []
    for (predicate, ok), changes in groups.items():
        style: Style = "good" if ok else "warning"
        details = []
        if error := max(change.max_abs for change in changes):
            details.append(f"largest error {figure(error).text}")
        if flushes := sum(change.flushes for change in changes if change.kind == "cast"):
            details.append(f"{counted(flushes, 'value')} flushed to zero")
        if not ok and found._allowance:
            details.append(f"outside {found._allowance}")
        detail = Piece(f" ({', '.join(details)})" if details else "", "comment")
        claim = Piece(f"{_are(len(changes))} {predicate}", style)
        line = Line(claim, detail)
        lines += [line] if line.width <= display.width else [Line(claim), Line(" ", detail)]
    if found.same and found.changes:
        lines.append(Line(Piece(f"{_are(found.same)} identical", "good")))
    return lines


def _predicate(change: Change, found: Difference) -> str:
    first, second = change.dtypes
    if change.kind == "close":
        return f"within {found._allowance}" + f", in {second} for {first}" * (first != second)
    if change.kind == "dtype":
        floats = all(x in BY_NAME and BY_NAME[x].is_inexact for x in change.dtypes)
        return (
            f"exactly {second} of {found._labels[0]}"
            if floats
            else f"the same in {second} as in {first}"
        )
    assert change.cast is not None
    kept = f", kept as {second}" * all(not change.cast.startswith(f"{x} ") for x in change.dtypes)
    return f"exactly {change.cast}{kept}"


def _are(count: int) -> str:
    return f"{counted(count, 'tensor')} {'is' if count == 1 else 'are'}"


def _notes(found: Difference, rows: int | None) -> list[Line]:
    first, second = (side.metadata for side in found._collections)
    original, checked = found._labels
    groups = {
        "metadata that differs": [key for key in found.metadata if key in first and key in second],
        f"metadata only in {original}": [key for key in found.metadata if key not in second],
        f"metadata only in {checked}": [key for key in found.metadata if key not in first],
        "not compared": list(found.omitted),
    }
    notes = [
        f"{what}: {some(names, rows or len(names))}" for what, names in groups.items() if names
    ]
    for side, longer, shorter in (
        (checked, found.added, found.missing),
        (original, found.missing, found.added),
    ):
        if shorter and len(longer) >= len(shorter):
            prefix = next(
                (x.removesuffix(shorter[0]) for x in longer if x.endswith(shorter[0])), ""
            )
            if prefix and {prefix + name for name in shorter} <= set(longer):
                notes.append(f"{side} has the same names behind the prefix `{prefix[:100]}`")
    return list(map(comment, [*notes, *found._caveats]))


def _verdict(found: Difference) -> Line:
    total = found.same + len(found.changes)
    if found._by_metadata:
        first, second = (side.metadata for side in found._collections)
        values = counted(len(first | second), "value")
        if found.ok:
            return Line(Piece(f"identical: no tensor, and {values} of metadata", "good"))
        return Line(Piece(f"different: {len(found.metadata):,} of {values} of metadata", "heading"))
    if not total:
        return Line(Piece("no verdict: there is no tensor to compare", "warning"))
    if found.ok:
        claim = f"identical: {counted(total, 'tensor')}"
        claim = claim if found.equal else "no difference is outside the tolerance"
        caveats = ["the metadata differs"] * bool(found.metadata)
        caveats += ["the rest was not compared"] * bool(found.omitted)
        if caveats and found.equal:
            claim = f"the same {counted(total, 'tensor')}"
        return Line(
            Piece(claim, "good"), Piece(f", but {' and '.join(caveats)}" * bool(caveats), "warning")
        )
    failures = [change for change in found.changes if not change.ok]
    if found.undecided:
        text = f"no verdict: {len(failures):,} of {counted(total, 'tensor')} could not be compared"
        return Line(Piece(text, "warning"))
    failed = sum(change.kind != "uncompared" for change in failures)
    harmful = sum(change.kind in _HEADINGS and change.kind != "uncompared" for change in failures)
    text = f"different: {failed:,} of {counted(total, 'tensor')}"
    if quantized := sum(change.kind == "quantized" for change in failures):
        text += f", {quantized:,} of them quantised"
    elif harmful < failed:
        text += f", {harmful:,} by more than cast noise" if harmful else ", by casts alone"
    return Line(Piece(text, "heading"))
