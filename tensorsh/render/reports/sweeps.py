"""The layout of a sweep."""

from __future__ import annotations

import numpy as np

from tensorsh.core.dtypes import DType
from tensorsh.diagnosis.measures.scanning import pooled
from tensorsh.diagnosis.sweeps.sweep import Sweep
from tensorsh.render import digits
from tensorsh.render.figures import Cell, aside, distinct, facts, figure, ruler, share, sparkline
from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, Table, comment
from tensorsh.render.values import layout

_STRIP_WIDTH = 72
_EXACT_LENGTH = 12


@layout.register(Sweep)
def _sweep(report: Sweep, display: Display) -> Layout:
    dtype, domain = report.dtype, report._domain
    function, framework, reference, wide, in_python, opaque = report._subject
    subject = function + f" on {framework}" * bool(framework)
    which = f"{'all' if domain.complete else 'a sample of'} {report.inputs:,} {dtype} inputs"
    ends = " to ".join(distinct([domain.value(0), domain.value(-1)]))
    title = comment(f"{subject} against {reference or 'itself'} in {wide}: {which} from {ends}")
    items: list[Layout] = [title, _figures(report, display)]
    if report.ranges:
        items += [Line(), *_strip(report, display), Line(), _ranges(report)]
        if not opaque:
            x = f"{dtype}({_input(report.worst, dtype)})"
            name = function if function.isidentifier() else "f"
            call = f"ts.explain({name}, ts.{x})" if in_python else f":explain {name}({x})"
            items.append(comment(f"for the step at fault:  {call}"))
    elif dtype is wide and not (reference or framework):
        items.append(Line(Piece(f"{dtype} against itself shows nothing; give `ref=`", "warning")))
    return Stack(items)


def _figures(report: Sweep, display: Display) -> Table:
    largest = Line(figure(report.max_ulp))
    if report.max_ulp:
        got, want = (
            digits.comparable(x.item(), report.got.dtype, display)
            for x in (report.got, report.want)
        )
        largest = Line(
            largest, f" at {_input(report.worst, report.dtype)}: got ", got, ", want ", want
        )
    over = Line(Piece("none", "good"))
    if report.over_1ulp:
        over = Line(
            Piece(f"{report.over_1ulp:,}", "bad"), f" ({share(report.over_1ulp, report.inputs)})"
        )
    rows = [("max ULP", [largest]), (_over(report), [over])]
    if report.broken:
        rows.append(("NaN or inf", [Line(f"{report.broken:,}", aside(" on one side alone"))]))
    if report.zero_signs:
        rows.append(("sign of zero", [Line(f"{report.zero_signs:,} wrong")]))
    return facts(rows)


def _over(report: Sweep) -> str:
    return "over 1 ULP" if report.got.dtype.is_float else "wrong"


def _strip(report: Sweep, display: Display) -> list[Layout]:
    """The error along the inputs, which are spaced as the dtype spaces them."""
    domain = report._domain
    errors = pooled(report._strip, min(_STRIP_WIDTH, display.width - 2))
    heights = np.log2(np.maximum(errors, 1)) + (errors >= 1) * (not report.got.dtype.is_float)
    heights /= heights[np.isfinite(heights)].max(initial=0) or 1
    places = [0, len(domain) - 1, *map(domain.position, (0, -1, 1, -100, 100))]
    places = [at for at in places if at < len(domain)]
    labels = distinct([domain.value(at) for at in places])
    marks = [
        (at * len(errors) // len(domain), label) for at, label in zip(places, labels, strict=True)
    ]
    return [
        comment(
            "the error along the inputs, on a log scale" + "; ! is NaN or inf" * bool(report.broken)
        ),
        sparkline(heights.tolist()),
        Line(aside(ruler(marks, len(errors)))),
    ]


def _ranges(report: Sweep) -> Table:
    rows: list[list[Cell]] = [
        [
            *(_input(end, report.dtype) for end in (part.low, part.high)),
            *(f"{number:,}" for number in (part.inputs, part.over_1ulp)),
            figure(part.max_ulp),
            _input(part.worst, report.dtype),
        ]
        for part in report.ranges
    ]
    return Table(rows, ("from", "to", "inputs", _over(report), "max ULP", "at"), ">" * 6)


def _input(value: float, dtype: DType) -> str:
    """Exactly if that is short, so that the same text is the same input in f64."""
    exact = repr(value)
    return exact if len(exact) <= _EXACT_LENGTH else digits.comparable(value, dtype, Display()).text
