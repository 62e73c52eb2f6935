"""The layout of a comparison. Relative L2 leads, since ULP can be huge where nothing is wrong."""

from __future__ import annotations

import math

import numpy as np

from tensorsh.core.phrases import counted
from tensorsh.diagnosis.comparison.comparison import (
    ELEMENTS_LISTED,
    PERCENTILES,
    Comparison,
    Comparisons,
    Profile,
    decibels,
)
from tensorsh.diagnosis.measures.scanning import pooled
from tensorsh.kernels.narrow import HostArray
from tensorsh.render import digits
from tensorsh.render.figures import (
    Cell,
    aside,
    bar,
    facts,
    figure,
    ruler,
    share,
    sparkline,
    subscript,
    wrapped,
)
from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, Table, comment
from tensorsh.render.reports.listings import clipped
from tensorsh.render.values import layout

_LABEL_WIDTH = 14
_POSITIONS_LISTED = 16
_ITEMS_LISTED = 20
_WORST_POSITIONS = 5
_RUNS_LISTED = 6
_BAR_WIDTH = 20
_STRIP_WIDTH = 64


@layout.register(Comparison)
def _comparison(report: Comparison, display: Display) -> Layout:
    size = math.prod(report.shape)
    got, want = (f"{dtype}{list(report.shape) or ''}" for dtype in report._dtypes)
    if report.equal:
        how = "equal" if got == want else "equal in value"
        shared = size - report._finite_pairs
        note = f", {shared:,} of them NaN or inf on both sides" if shared else ""
        sides = got if got == want else f"got {got}, want {want}"
        return Line(Piece(how, "good"), "  ", comment(f"{sides}: {counted(size, 'element')}{note}"))
    items: list[Layout] = [comment(f"got {got}, want {want}"), _figures(report, size, display)]
    items += [Line(), _elements(report, display)]
    if report.by:
        found = [comment(f"the error is uneven along axis {report.by.axis}")] * report._stands_out
        items += [Line(), *found, *_profile(report.by, display)]
    return Stack(items)


@layout.register(Comparisons)
def _comparisons(report: Comparisons, display: Display) -> Layout:
    items, names = report.items, [clipped(name, 60) for name in report.names]
    if report.worst is None:
        return Line(Piece("equal", "good"), "  ", comment(counted(len(items), "item")))
    worst_first = sorted(range(len(items)), key=lambda at: (items[at].equal, -items[at].rel_l2))
    rows: list[list[Cell]] = []
    for at in sorted(worst_first[:_ITEMS_LISTED]):
        item = items[at]
        sizes = map(figure, (item.rel_l2, item.max_abs, item.max_ulp))
        rows.append([names[at], *sizes, f"{item.mismatches:,} of {math.prod(item.shape):,}"])
    more = len(items) - _ITEMS_LISTED
    rest = [comment(f"and {more:,} more, none of them worse")] * (more > 0)
    heading = Line(aside("the worst is item "), names[report.worst])
    table = Table(rows, ("item", "relative L2", "max abs", "max ULP", "mismatches"), "<>>>>")
    return Stack([table, *rest, Line(), heading, _comparison(items[report.worst], display)])


def _figures(report: Comparison, size: int, display: Display) -> Table:
    rows: list[tuple[str, list[Line]]] = []
    finite, pairs = report.finite, report._finite_pairs
    if pairs:
        sqnr = aside(f"  SQNR {decibels(finite.rel_l2):.1f} dB")
        scope = aside(f", over the {counted(pairs, 'finite pair')}" * (pairs < size))
        lead = Line(figure(report.rel_l2), sqnr, scope)
        if report.nans + report.infs:
            lead = Line(figure(report.rel_l2), ", but ", figure(finite.rel_l2), sqnr, scope)
        rows.append(("relative L2", [lead]))
    if size > 1 and not math.isnan(report.cosine):
        rows.append(("cosine", [Line(_cosine(report.cosine), scope)]))
    rows += _logits(report)
    if report.cause:
        rows.append(("cause", wrapped(report.cause, display.width - _LABEL_WIDTH, "warning")))
    how_many = f"{report.mismatches:,} of {size:,} ({share(report.mismatches, size)})"
    specials = [
        Piece(f"{report.nans:,} in NaN, ", "nan" if report.nans else "comment"),
        Piece(f"{report.infs:,} in inf, ", "inf" if report.infs else "comment"),
        Piece(f"{report.zero_signs:,} in the sign of zero", "" if report.zero_signs else "comment"),
    ]
    rows.append(("mismatches", [Line(how_many, aside(": "), *specials)]))
    if finite.max_abs:
        rows.append(("max abs", [Line(figure(finite.max_abs), scope)]))
        ranks = zip(PERCENTILES, report.ulp_percentiles, strict=True)
        spread = [Line(aside(f"p{rank} "), figure(value), "  ") for rank, value in ranks]
        ulps = Line(*spread * (pairs > 1), aside("max " * (pairs > 1)), figure(finite.max_ulp))
        rows.append((f"ULP of {report.dtype}", [ulps]))
    return facts(rows)


def _cosine(cosine: float) -> str:
    """Two digits past the leading nines, which are all that a good result has."""
    if 1 - cosine < 1e-9:
        return "1 to nine digits"
    return f"{cosine:.{max(3, 1 - math.floor(math.log10(1 - cosine)))}f}"


def _logits(report: Comparison) -> list[tuple[str, list[Line]]]:
    kl, max_kl, top1, top5 = report.kl, report.max_kl, report.top1, report.top5
    if kl is None or max_kl is None or top1 is None or top5 is None:
        return []
    rows, top = math.prod(report.shape[:-1]), min(5, report.shape[-1])
    worst = [aside(f", the mean of {rows:,} rows; at most "), figure(max_kl)] * (rows > 1)
    first, five = share(round(top1 * rows), rows), share(round(top5 * rows * top), rows * top)
    return [
        ("KL in nats", [Line(figure(kl), *worst)]),
        ("agreement", [Line(aside("top-1 "), first, aside(f"  top-{top} "), five)]),
    ]


def _elements(report: Comparison, display: Display) -> Table:
    got, want = report._dtypes
    rows: list[list[Cell]] = [
        [
            subscript(element.at),
            digits.element(element.got, got, display),
            digits.element(element.want, want, display),
            figure(element.error),
            figure(element.ulp),
        ]
        for element in report._elements
    ]
    if len(rows) > ELEMENTS_LISTED:
        rows[-1].append(comment("the worst in ULP"))
    skip = 0 if report.shape else 1
    header = ("worst", "got", "want", "abs error", "ULP")
    return Table([row[skip:] for row in rows], header[skip:], "<>>>>"[skip:])


def _profile(profile: Profile, display: Display) -> list[Layout]:
    mismatches, rel_l2, max_abs, max_ulp = (tensor.values() for tensor in profile[1:5])
    largest = rel_l2[np.isfinite(rel_l2)].max(initial=0) or 1
    items: list[Layout] = []
    listed = np.arange(len(rel_l2))
    if len(listed) > _POSITIONS_LISTED:
        heights = pooled(rel_l2 / largest, min(_STRIP_WIDTH, display.width - 4))
        heights = heights.repeat(max(1, min(_STRIP_WIDTH, display.width - 4) // len(heights)))
        marks = [k * len(listed) // 4 for k in (0, 2, 1, 3)]
        labels = [(len(heights), str(len(listed) - 1))]
        labels += [(at * len(heights) // len(listed), str(at)) for at in marks]
        items += [
            comment(f"relative L2 along axis {profile.axis}, which {_where(mismatches > 0)}"),
            sparkline(heights.tolist()),
            Line(aside(ruler(labels, len(heights)))),
        ]
        listed = np.argsort(-rel_l2, kind="stable")[:_WORST_POSITIONS]
        listed = listed[mismatches[listed] > 0]
    rows: list[list[Cell]] = [
        [
            str(at),
            figure(rel_l2[at]),
            bar(min(1, rel_l2[at] / largest), _BAR_WIDTH),
            figure(max_abs[at]),
            figure(max_ulp[at]),
            f"{mismatches[at]:,}",
        ]
        for at in listed
    ]
    header = (f"axis {profile.axis}", "relative L2", "", "max abs", "max ULP", "mismatches")
    return [*items, Table(rows, header, ">><>>>")]


def _where(differs: HostArray) -> str:
    if differs.all():
        return "differs all along"
    runs = np.flatnonzero(np.diff(differs, prepend=False, append=False)).reshape(-1, 2)
    if len(runs) > _RUNS_LISTED:
        return f"differs at {differs.sum():,} of {len(differs):,} positions"
    spans = (str(start) if stop == start + 1 else f"{start}:{stop}" for start, stop in runs)
    return f"differs only at {', '.join(spans)}"
