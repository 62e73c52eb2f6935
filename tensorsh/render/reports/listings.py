"""The layouts of a collection, and of what `ls`, `stats` and `fits` say of one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice

from tensorsh.core.phrases import abridged, counted
from tensorsh.core.text import text_width
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry, Unsupported
from tensorsh.files.metadata import summary
from tensorsh.files.reports import CollectionStatistics, Fit, Fits, Listing, Statistics
from tensorsh.render.digits import brief, size_in_bytes
from tensorsh.render.figures import Cell, share
from tensorsh.render.layout import (
    Display,
    Layout,
    Line,
    Piece,
    Rich,
    Stack,
    Style,
    Table,
    comment,
    lines_of,
)

_ROWS_AT_A_GLANCE = 12
_WORST_SHOWN = 5
_METADATA_SHOWN = 100
_LONGEST_NAME = 200
_OF_MAGNITUDES = comment("the figures of complex values are those of their magnitudes")
_FIGURES = ("min", "max", "mean", "std")
_BARS = " ▁▂▃▄▅▆▇█"
_COUNTS: dict[str, tuple[str, Style]] = {
    "nans": ("NaN", "nan"),
    "infs": ("inf", "inf"),
    "zeros": ("zeros", ""),
    "subnormals": ("subnormal", ""),
}


def collection_layout(collection: Collection, display: Display) -> Layout:
    entries = list(collection)
    if collection.metadata and not entries:
        return Stack([_totals(collection), *_metadata(collection, display)])
    if len(entries) <= _ROWS_AT_A_GLANCE:
        return Stack([*_table(entries), _totals(collection)])
    shown = _ROWS_AT_A_GLANCE - 2
    more = comment(f"and {len(entries) - shown:,} more, which `ls` lists")
    return Stack([*_table(entries[:shown]), more, _totals(collection)])


def listing_layout(listing: Listing, display: Display) -> Layout:
    collection = listing._collection
    return Stack([*_table(list(collection)), _totals(collection), *_metadata(collection, display)])


def statistics_layout(found: Statistics, display: Display) -> Layout:
    rows: list[Sequence[Cell]] = [[name, _number(getattr(found, name))] for name in _FIGURES]
    for name, (label, style) in _COUNTS.items():
        count = getattr(found, name)
        rows.append([label, Piece(portion(count, found.size), style if count else "")])
    if any(found.histogram):
        rows.append(["histogram", f"{_number(found.min)} {_bars(found)} {_number(found.max)}"])
    heading = Line(
        Piece(found.dtype.name, "dtype"), f"{list(found.shape)}, ", counted(found.size, "value")
    )
    finite = [comment("the range and the moments are those of the finite values")]
    notes = finite * bool(found.nans + found.infs) + [_OF_MAGNITUDES] * found.dtype.is_complex
    return Stack([heading, Table(rows), *notes])


def collection_statistics_layout(found: CollectionStatistics, display: Display) -> Layout:
    collection, by_name = found._collection, {x.name: x for x in found.tensors}
    # A column of nothing but zeros is left to the last line.
    counts = [name for name in _COUNTS if getattr(found, name)]

    def figures(x: Statistics | CollectionStatistics) -> list[Cell]:
        tallies = [_tally(getattr(x, name), _COUNTS[name][1]) for name in counts]
        return [*(_number(getattr(x, name)) for name in _FIGURES), *tallies]

    rows: list[list[Cell]] = [
        _typed(entry) + ([*figures(x), _bars(x)] if (x := by_name.get(entry.name)) else [])
        for entry in collection
    ]
    if len(by_name) > 1:
        rows.append([Piece("all", "heading"), "", *figures(found)])
    header = ("name", "type", *_FIGURES, *(_COUNTS[x][0] for x in counts), "histogram")
    table = folded(Table(rows, header, "<<" + ">" * (len(header) - 3)), slice(2, None), display)
    tallies = ", ".join(f"{getattr(found, name):,} {label}" for name, (label, _) in _COUNTS.items())
    flawed = [x.name for x in found.tensors if x.nans or x.infs]
    where = [Line(Piece(f"# NaN or inf in {some(flawed)}", "bad"))] * bool(flawed)
    where += [_OF_MAGNITUDES] * any(x.dtype.is_complex for x in found.tensors)
    footer = [_totals(collection), comment(tallies), *where, *_metadata(collection, display)]
    return Stack([table, *footer] if rows else footer)


def fits_layout(found: Fits, display: Display) -> Layout:
    rows = [[Piece(fit.dtype.name, "dtype"), *_harm(fit), _verdict(fit)] for fit in found._totals]
    first, collection = found._totals[0], found._collection
    among = "" if collection.bare else f" in {counted(found._tensors, 'float tensor')}"
    items: list[Layout] = [
        Table(rows, ("dtype", "overflow", "flush to zero", "subnormal", ""), "<>>>"),
        comment(f"{counted(first.size, 'value')}{among}, the largest {brief(first.largest)}"),
    ]
    if unread := len(collection) - len(collection.readable()):
        items.append(comment(f"{counted(unread, 'unreadable tensor')} left out"))
    for fit in () if collection.bare else found._totals:
        worst = [[_name(x.name), *_harm(x)[:2], brief(x.largest)] for x in fit.worst[:_WORST_SHOWN]]
        if worst:
            header = (f"worst of {len(fit.worst):,} in {fit.dtype}", "overflow", "flush to zero")
            items += [Line(), Table(worst, (*header, "largest"), "<>>>")]
    return Stack(items)


def folded(table: Table, lower: slice, display: Display) -> Layout:
    """If a table is too wide, each row takes two lines, with the `lower` columns on the second."""
    if all(text_width(line.text.rstrip()) <= display.width for line in lines_of(table)):
        return table
    header = [Piece(title, "heading") for title in table.header]
    rows = [list(row) for row in (header, *table.rows) if row]
    below = Table([["  ", *row[lower]] for row in rows], (), f"<{table.align[lower]}")
    lines = []
    for row, second in zip(rows, lines_of(below), strict=True):
        del row[lower]
        lines += lines_of(Table([row])) + [second] * bool(second.text.strip())
    return Rich(Stack(lines), partial(_markup, table))


def _markup(table: Table) -> str:
    from tensorsh.render.html import markup

    return markup(table)


def portion(count: int, whole: int) -> str:
    return f"{count:,} ({share(count, whole)})" if count else "0"


def some(names: Sequence[str], most: int = 3) -> str:
    return abridged(list(map(_name, names)), most)


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _name(name: str) -> str:
    return clipped(name, _LONGEST_NAME)


def _table(entries: Sequence[Entry]) -> list[Layout]:
    rows: list[list[Cell]] = [
        [_name(x.name), _dtype(x), str(list(x.shape)), _size(x)] for x in entries
    ]
    return [Table(rows, ("name", "dtype", "shape", "size"), "<<<>")] * bool(rows)


def _typed(entry: Entry) -> list[Cell]:
    return [_name(entry.name), Line(_dtype(entry), str(list(entry.shape)))]


def _dtype(entry: Entry) -> Piece:
    unsupported = isinstance(entry, Unsupported)
    return Piece(clipped(entry.stored_as, 30), "warning" if unsupported else "dtype")


def _size(entry: Entry) -> str:
    return size_in_bytes(entry.nbytes) if entry.nbytes or not entry.size else "?"


def _totals(collection: Collection) -> Line:
    kinds = Counter(clipped(entry.stored_as, 30) for entry in collection)
    totals = [
        counted(len(collection), "tensor"),
        counted(sum(entry.size for entry in collection), "value"),
        size_in_bytes(sum(entry.nbytes for entry in collection)),
    ]
    mix = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(8))
    unread = len(collection) - len(collection.readable())
    text = ", ".join(totals) + f" ({mix})" * (len(kinds) > 1 and len(collection) > len(kinds))
    return comment(text + f"; {unread:,} cannot be read" * bool(unread))


def _metadata(collection: Collection, display: Display) -> list[Line]:
    width = max(display.width, 60) - 2
    shown = islice(collection.metadata.items(), _METADATA_SHOWN)
    texts = [f"{key}: {summary(value)[:width]}" for key, value in shown]
    if more := len(collection.metadata) - len(texts):
        texts.append(f"and {more:,} more values of metadata, which `tensorsh ls --json` gives")
    return [comment(clipped(text, width)) for text in texts]


def _number(value: int | float) -> str:
    return str(value) if isinstance(value, int) else brief(value)


def _tally(count: int, style: Style) -> Piece:
    return Piece(f"{count:,}", style if count else "")


def _bars(found: Statistics) -> str:
    """A bin that holds anything shows, so that a lone outlier does."""
    most = max(found.histogram) or 1
    return "".join(_BARS[math.ceil(count / most * (len(_BARS) - 1))] for count in found.histogram)


def _harm(fit: Fit) -> list[Cell]:
    return [
        Piece(portion(fit.overflows, fit.size), "bad" if fit.overflows else ""),
        Piece(portion(fit.flushes, fit.size), "warning" if fit.flushes else ""),
        portion(fit.subnormals, fit.size),
    ]


def _verdict(fit: Fit) -> Piece:
    if fit.overflows:
        return Piece(f"the limit is {brief(fit.dtype.max)}", "comment")
    return Piece("fits" * fit.ok, "good")
