"""The layout of each kind of value. A report registers its own with `layout.register`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import singledispatch
from importlib import import_module
from typing import Any

from tensorsh.core.dtypes import DType, f64
from tensorsh.core.shown import Report, Shown
from tensorsh.ir.tensor import Tensor
from tensorsh.render import digits
from tensorsh.render.layout import Display, Layout, Line, Piece, Rich, Stack, Table, lines_of
from tensorsh.runtime.interop import Tensors, as_tensor

_ITEMS_SHOWN = 200
_TENSORS_ABREAST = 8
# The module in `reports/` that registers the layouts of each package's values.
_REPORTS = {
    "bridges.export": "frameworks",
    "bridges.models": "models",
    "diagnosis.across": "frameworks",
    "diagnosis.bits": "bits",
    "diagnosis.comparison": "comparisons",
    "diagnosis.explanation": "explanations",
    "diagnosis.location": "locations",
    "diagnosis.mixed": "mixed",
    "diagnosis.quantized": "quantized",
    "diagnosis.sweeps": "sweeps",
    "diagnosis.verification": "verdicts",
    "files": "files",
    "render.reports.pictures": "charts",
}


class Printed(Shown):
    """What one call of `print` shows."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values


class Page(Shown):
    """A layout that is ready, such as a command gives."""

    def __init__(self, *items: Layout) -> None:
        self.items = items


@singledispatch
def layout(value: Any, display: Display) -> Layout:
    return Line("..." if value is ... else repr(value))


@layout.register(float)
@layout.register(complex)
def _float(value: complex, display: Display) -> Layout:
    return Line(digits.element(value, f64, display))


@layout.register(DType)
def _dtype(value: DType, display: Display) -> Layout:
    return Line(Piece(value.name, "dtype"))


@layout.register(Tensor)
def _tensor(value: Tensor, display: Display) -> Layout:
    from tensorsh.render.tensors import tensor_layout

    text = tensor_layout(value, display)
    if value.dtype.is_complex:  # A grid's shades and bits are those of one real number.
        return text

    def html() -> str:
        from tensorsh.render.grid import tensor_html

        return tensor_html(value, text, display)

    return Rich(text, html)


@layout.register(Tensors)
def _tensors(value: Tensors, display: Display) -> Layout:
    return layout(value.container, display)


@layout.register(Page)
def _page(value: Page, display: Display) -> Layout:
    return Stack(value.items)


@layout.register(Shown)
def _unregistered(value: Shown, display: Display) -> Layout:
    """Import the value's layout, if it has one. Otherwise a report lists its fields."""
    kind = type(value)
    for package, module in _REPORTS.items():
        if kind.__module__.startswith(f"tensorsh.{package}"):
            import_module(f"tensorsh.render.reports.{module}")
    if layout.dispatch(kind) is not _unregistered:
        return layout(value, display)
    if isinstance(value, Report):
        return _fields(value.fields(), display)
    assert kind.__repr__ is not Shown.__repr__, f"{kind.__name__} has no layout"
    return Line(repr(value))


def _fields(fields: Mapping[str, Any], display: Display) -> Layout:
    rows = []
    for name, field in fields.items():
        first, *more = lines_of(layout(field, display))
        rows += [[Line(Piece(name, "name")), first], *([Line(), line] for line in more)]
    return Table(rows)


@layout.register(Printed)
def _printed(value: Printed, display: Display) -> Layout:
    parts = [
        Stack([Line(line.expandtabs()) for line in x.split("\n")])
        if isinstance(x, str)
        else layout(x, display)
        for x in value.values
    ]
    if len(parts) == 1:
        return parts[0]
    items: list[Layout] = []
    for part, printed in zip(parts, value.values, strict=True):
        lines = lines_of(part)
        if len(lines) > 1 and not isinstance(printed, str):
            items.append(part)
        elif items and isinstance(items[-1], Line) and not _ends_in_comment(items[-1]):
            items[-1:] = [Line(items[-1], " ", lines[0]), *lines[1:]]
        else:
            items += lines
    return Stack(items or [Line()])


def _ends_in_comment(line: Line) -> bool:
    return bool(line.pieces) and line.pieces[-1].style == "comment"


@layout.register(list)
def _list(value: list[Any], display: Display) -> Layout:
    tensor = as_tensor(value)
    return _sequence(value, display) if tensor is None else layout(tensor, display)


@layout.register(tuple)
def _sequence(value: Any, display: Display) -> Layout:
    if _is_record(value):
        return _fields(value._asdict(), display)
    text = Stack(_sequence_lines(value, display, [_ITEMS_SHOWN]))

    def html() -> str:
        from tensorsh.render.html import markup, side_by_side

        return side_by_side(markup(layout(item, display)) for item in value)

    # A few tensors, such as the values and indices of `topk`, are best compared as grids.
    few = len(value) <= _TENSORS_ABREAST and all(type(item) is Tensor for item in value)
    return Rich(text, html) if few and any(item.ndim for item in value) else text


def _is_record(value: Any) -> bool:
    """Whether a tuple is part of a report. One of tensors alone prints as source instead."""
    return hasattr(value, "_fields") and not all(type(item) is Tensor for item in value)


def _sequence_lines(value: Any, display: Display, budget: list[int]) -> list[Line]:
    """`budget` is shared by every level, since a nest that repeats itself can be endless."""
    budget[0] -= 1
    if not isinstance(value, list | tuple) or _is_record(value):
        return lines_of(layout(value, display))
    opener, closer = "[]" if isinstance(value, list) else "()"
    inner = display._replace(width=display.width - 2)
    items: list[list[Line]] = []
    for item in value:
        if budget[0] < 0:
            items.append([Line(Piece(f"… {len(value) - len(items):,} more", "comment"))])
            break
        items.append(_sequence_lines(item, inner, budget))
    if all(len(item) == 1 and "  # " not in item[0].text for item in items):
        joined = [part for item in items for part in (", ", item[0])][1:]
        line = Line(opener, *joined, "," * (len(value) == 1 and opener == "("), closer)
        if line.width <= display.width:
            return [line]
    lines = [Line("  ", line) for item in items for line in _with_comma(item)]
    return [Line(opener), *lines, Line(closer)]


def _with_comma(lines: list[Line]) -> list[Line]:
    """Put a comma after an item, before any comment that follows it."""
    at = len(lines) - 1 - (len(lines) > 1 and lines[-1].text.startswith("#"))
    pieces = lines[at].pieces
    cut = len(pieces) - 2 * (len(pieces) > 2 and pieces[-1].text.startswith("# "))
    return [*lines[:at], Line(*pieces[:cut], ",", *pieces[cut:]), *lines[at + 1 :]]
