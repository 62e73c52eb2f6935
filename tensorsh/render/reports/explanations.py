"""The layout of an explanation: the steps, and then the source with the one at fault marked."""

from __future__ import annotations

import math

from tensorsh.core.dtypes import DType, f64
from tensorsh.diagnosis.explanation.steps import Explanation, Hazard, Step
from tensorsh.render import digits
from tensorsh.render.figures import Cell, aside, figure, subscript, wrapped
from tensorsh.render.layout import (
    Display,
    Layout,
    Line,
    Piece,
    Stack,
    Style,
    Table,
    comment,
    lines_of,
)
from tensorsh.render.values import layout

_MOST_ROWS = 60
_ROWS_AT_EACH_END = 8
_ROWS_AROUND_A_MARK = 2
_MOST_INDENTS = 4
_CALLS_SHOWN = 3
_NARROWEST_SOURCE, _WIDEST_SOURCE = 16, 44
_TAGS = {
    "nan": "makes NaN",
    "inf": "makes inf",
    "wrap": "wraps",
    "saturate": "saturates",
    "flush": "flushes",
    "absorb": "absorbs",
    "cancel": "cancels",
}


@layout.register(Explanation)
def _explanation(report: Explanation, display: Display) -> Layout:
    if not report._steps:
        advice = "; give a number a dtype: f32(0.1)" * isinstance(report.value, int | float)
        note = comment(f"no steps: only ops on tensors have them{advice}")
        return Stack([layout(report.value, display), note])
    marked = {step.number: step for step in (report._first, report._culprit) if step}
    narrowest = _table(report._steps, set(marked), _NARROWEST_SOURCE, display)
    spare = max(0, display.width - max(line.width for line in lines_of(narrowest)))
    width = min(_NARROWEST_SOURCE + spare, _WIDEST_SOURCE)
    items: list[Layout] = [_table(report._steps, set(marked), width, display), Line()]
    first, culprit = report._first, report._culprit
    # In a loop, the first hazard and the fatal one can be the same text.
    same = first and culprit and first.span == culprit.span
    if first:
        items += _finding(first, "this", display)
    if culprit and not same:
        lead = "the result is ruined here: this" if first else "this"
        items += [*[Line()] * bool(first), *_finding(culprit, lead, display)]
    return Stack([*items, *_verdict(report, display)])


def _table(steps: list[Step], marked: set[int], width: int, display: Display) -> Table:
    tensors = any(step.shape for step in steps)
    rows: list[list[Cell]] = []
    listed, outermost = _listed(len(steps), marked), min(len(step.calls) for step in steps)
    for number, following in zip(listed, [*listed[1:], len(steps)], strict=True):
        step = steps[number]
        style: Style = "bad" if number in marked else "warning"
        rows.append(
            [
                Piece(_source(step, outermost, width), "bad" if number in marked else ""),
                Piece(f"{step.dtype}{list(step.shape) or ''}", "dtype"),
                *[figure(step.rel_l2), aside(subscript(step.at) * bool(step.at))] * tensors,
                digits.element(step.value, step.dtype, display),
                _shadow(step, display),
                figure(step.ulp) if step.ulp >= 0.01 or not step.ulp else "<0.01",
                Piece(_TAGS[step.hazard.kind], style) if step.hazard else "",
            ]
        )
        if following > number + 1:
            rows.append([aside(f"… {following - number - 1:,} steps")])
    header = ("step", "dtype", *["rel L2", "worst"] * tensors, "value", "in f64", "ULP", "")
    return Table(rows, header, "<<" + "><" * tensors + ">>><")


def _shadow(step: Step, display: Display) -> Piece:
    if step.dtype is f64 and step.value == step.shadow:
        return aside("same")
    return digits.element(step.shadow, f64, display._replace(digits=_digits(step.dtype)))


def _listed(count: int, marked: set[int]) -> list[int]:
    if count <= _MOST_ROWS:
        return list(range(count))
    near = {n + k for n in marked for k in range(-_ROWS_AROUND_A_MARK, _ROWS_AROUND_A_MARK + 1)}
    ends = {*range(_ROWS_AT_EACH_END), *range(count - _ROWS_AT_EACH_END, count)}
    return sorted(number for number in near | ends if 0 <= number < count)


def _source(step: Step, outermost: int, width: int) -> str:
    indent = "  " * min(len(step.calls) - outermost, _MOST_INDENTS)
    text, room = " ".join(step.span.text.split()) if step.span else step.name, width - len(indent)
    return indent + (
        text if len(text) <= room else f"{text[: room // 2 - 1]}…{text[-(room // 2) :]}"
    )


def _digits(dtype: DType) -> int:
    """A few more than the dtype has."""
    return min(17, max(7, math.ceil((dtype.fraction_bits + 1) * math.log10(2)) + 2))


def _finding(step: Step, lead: str, display: Display) -> list[Line]:
    assert step.span is not None
    (deed, details), (line, marks) = _account(step), step.span.excerpt()
    calls = list(dict.fromkeys(reversed(step.calls[1:])))[:_CALLS_SHOWN]
    return [
        *wrapped(f"{step.span.place}: {lead} {deed}", display.width, "heading"),
        Line("  ", line),
        Line("  ", Piece(marks, "bad")),
        *wrapped(details, display.width),
        *(Line(aside(f"called from {c.place}: {c.excerpt()[0].strip()}")) for c in calls),
    ]


def _account(step: Step) -> tuple[str, str]:
    """What the step did, and the numbers that show it."""
    if step.hazard is None:
        return "magnifies the rounding errors of its operands", ""
    deed, details = _deed(step, step.hazard)
    size = math.prod(step.shape)
    if size > 1:
        deed += f" in {step.hazard.elements:,} of {size:,} elements"
        details = f"first at {subscript(step.at)}" + f": {details}" * bool(details)
    return deed, details


def _deed(step: Step, hazard: Hazard) -> tuple[str, str]:
    dtype, kind = step.dtype, hazard.kind
    exact, value = _number(hazard.exact, f64, _digits(dtype)), _number(step.value, dtype)
    operands = " and ".join(_number(*operand) for operand in hazard.operands)
    if kind in ("nan", "inf"):
        if not math.isfinite(hazard.exact):
            return _TAGS[kind], f"it is given {operands}" * bool(operands)
        if abs(hazard.exact) <= dtype.max:
            return _TAGS[kind], f"it overflows on the way to {exact}"
        return f"overflows to {value}", f"{exact} is past {dtype}'s largest value, {dtype.max:g}"
    if kind in ("wrap", "saturate"):
        return _TAGS[kind], f"{exact} does not fit {dtype}, and gives {value}"
    if kind == "flush":
        smallest = f"{dtype}'s smallest value, {dtype.smallest_subnormal:.3g}"
        return "flushes to zero", f"{exact if hazard.exact else 'the result'} is below {smallest}"
    small, large = sorted(hazard.operands, key=lambda operand: abs(operand[0]))
    if kind == "absorb":
        apart = f"{dtype} values are {dtype.spacing(step.value):.3g} apart"
        lost = f"{_number(*small)} is lost beside {_number(*large)}"
        return "absorbs an addend", f"{lost}, where {apart}"
    bits = dtype.fraction_bits + 1
    shrunk = math.log2(abs(large[0])) - math.log2(abs(step.value)) if step.value else bits
    return "cancels", f"{operands} leave {value}, losing {min(bits, shrunk):.0f} of {bits} bits"


def _number(value: float, dtype: DType, most_digits: int | None = None) -> str:
    text = digits.element(value, dtype, Display(digits=most_digits)).text
    return text if text == "-0.0" else text.removesuffix(".0")


def _verdict(report: Explanation, display: Display) -> list[Line]:
    last = report._last
    sound = "no step makes NaN or inf, flushes to zero, wraps, absorbs an addend or cancels"
    lines = [] if report._first or report._culprit else wrapped(sound, display.width, "good")
    if last is None:
        return lines
    value, shadow = _number(last.value, last.dtype), _number(last.shadow, f64, _digits(last.dtype))
    if last.shape and not last.rel_l2:
        text = "the result is the same as in f64"
    elif last.shape and not math.isfinite(last.rel_l2):
        text = f"the result at {subscript(last.at)} is {value}, and {shadow} in f64"
    elif last.shape:
        text = f"the result has a relative L2 error of {figure(last.rel_l2).text} against f64"
    elif last.rel_l2 or last.ulp:
        text = f"the result is {value}, and {shadow} in f64"
        text += f": {figure(last.ulp).text} ULP off" * (0 < last.ulp < math.inf)
    else:
        text = f"the result is {value}, as in f64"
    if report._first and not report._culprit:
        text += "; little harm is done"
    return [*lines, *wrapped(text, display.width, "bad" if report._culprit else "good")]
