"""The layout of an explanation: the step at fault, what became of the result, and the steps."""

from __future__ import annotations

import math

from tensorsh.core.dtypes import DType
from tensorsh.diagnosis.explanation.folds import folded
from tensorsh.diagnosis.explanation.hazards import Hazard
from tensorsh.diagnosis.explanation.steps import Cause, Explanation, Step
from tensorsh.render import digits
from tensorsh.render.figures import aside, figure, subscript, wrapped
from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, Style, comment
from tensorsh.render.reports.steps import TAGS, StepTable
from tensorsh.render.values import layout

_CALLS_SHOWN = 3
_LEVELS_SHOWN = 8


@layout.register(Explanation)
def _explanation(report: Explanation, display: Display) -> Layout:
    if not report.trace:
        advice = "; give a number a dtype: f32(0.1)" * isinstance(report.value, int | float)
        note = comment(f"no steps: only ops that compute on tensors have them{advice}")
        return Stack([layout(report.value, display), note])
    culprit, first = report._culprit, report._first
    items: list[Layout] = [*(_finding(culprit, "", display) if culprit else ())]
    items += _verdict(report, display)
    if first and not culprit:
        items += [Line(), *_finding(Cause(first, True), "the first hazard: ", display)]
    marked = culprit.step if culprit else first
    table = StepTable(folded(report.trace), marked, report._depth, display)
    return Stack([*items, Line(), table.layout()])


def _finding(cause: Cause, lead: str, display: Display) -> list[Line]:
    step, span = cause.step, cause.step._site.span
    action, details = _cause_text(cause)
    subject = step.name or ("this" if span else f"`{step.op}`")
    subject = f"the derivative of {subject}" if step.derivative else subject
    place = f"{span.place}: " if span else ""
    lines = wrapped(f"{place}{lead}{subject} {action}", display.width, "heading")
    if span:
        line, marks = span.excerpt()
        lines += [Line("  ", line), Line("  ", Piece(marks, "bad"))]
    lines += wrapped(details, display.width)
    levels = [level for level in step._levels if level.frame]
    if any(level.layer for level in levels):
        labels = [level.label for level in levels]
        if len(labels) > _LEVELS_SHOWN:
            labels[_LEVELS_SHOWN // 2 : -_LEVELS_SHOWN // 2] = ["…"]
        lines += wrapped(f"in {' > '.join(labels)}", display.width, "name")
    calls = list(dict.fromkeys(reversed(step._site.calls[1:])))[:_CALLS_SHOWN]
    return [
        *lines,
        *(Line(aside(f"called from {x.place}: {x.excerpt()[0].strip()}")) for x in calls),
    ]


def _cause_text(cause: Cause) -> tuple[str, str]:
    """What the step did, and the numbers that show it."""
    step = cause.step
    if not (cause.by_hazard and step._hazard):
        if cause.repeated:
            return "adds to the error each time that it runs", ""
        before, after = figure(step.inherited).text, figure(step.rel_l2).text
        if step.rel_l2 <= step.inherited:
            return "leaves a large error in the elements that are used", ""
        if step.inherited:
            return f"raises the relative error from {before} to {after}", ""
        return f"makes a relative error of {after}", ""
    action, details = _hazard_text(step, step._hazard)
    size = math.prod(step.shape)
    if size > 1:
        action += f" in {step._hazard.elements:,} of {size:,} elements"
        details = f"first at {subscript(step.at)}" + f": {details}" * bool(details)
    return action + ", here and in later runs" * cause.repeated, details


def _hazard_text(step: Step, hazard: Hazard) -> tuple[str, str]:
    dtype, kind = step.dtype, hazard.kind
    exact, value = _number(hazard.exact, dtype), _number(step.value, dtype)
    operands = " and ".join(_number(*operand) for operand in hazard.operands)
    if kind in ("nan", "inf"):
        if not math.isfinite(hazard.exact):
            return TAGS[kind], f"it is given {operands}" * bool(operands)
        if abs(hazard.exact) <= dtype.max:
            return TAGS[kind], f"it overflows on the way to {exact}"
        return (
            f"overflows to {value}",
            f"{exact} is past {dtype}'s largest value, {_number(dtype.max, dtype)}",
        )
    if kind in ("wrap", "saturate"):
        return TAGS[kind], f"{exact} does not fit {dtype}, and gives {value}"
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


def _number(value: float, dtype: DType) -> str:
    text = digits.comparable(value, dtype, Display()).text
    return text if text == "-0.0" else text.removesuffix(".0")


def _verdict(report: Explanation, display: Display) -> list[Line]:
    result, sentences = report._result, list[tuple[str, Style]]()
    if result and not math.isnan(report.rel_l2):
        text = _outcome(result, report._damaged)
        if report._damaged and not report._culprit:
            text += "; the error builds up over many steps, and none stands out"
        elif report._first and not (report._damaged or report.unmeasured):
            text += f"; {'little' if result.rel_l2 else 'no'} harm is done"
        sentences.append((text, "bad" if report._damaged else "good"))
    elif result and not result.shape:
        sentences.append((f"the result is {_number(result.value, result.dtype)}", ""))
    if report.unmeasured:
        sentences.append((report.unmeasured, "warning"))
    if not (report._first or report._damaged or report.unmeasured):
        sound = "no step makes NaN or inf, flushes to zero, wraps, absorbs an addend or cancels"
        sentences.append((sound, "good"))
    return [line for text, style in sentences for line in wrapped(text, display.width, style)]


def _outcome(result: Step, damaged: bool) -> str:
    value, shadow = (_number(x, result.dtype) for x in (result.value, result.shadow))
    wide = "in f64" if result.dtype.is_inexact else "in wider arithmetic"
    if not result.rel_l2:
        return (
            f"the result is the same as {wide}"
            if result.shape
            else f"the result is {value}, as {wide}"
        )
    if not (result.shape or damaged) and result.ulp > 1:  # As after a cast to a finer dtype.
        error = f"a relative error of {figure(result.rel_l2).text}"
        return f"the result is {value}, and {shadow} {wide}: {error}, which rounding accounts for"
    if not result.shape:
        off = f": {figure(result.ulp).text} ULP off" * (
            result.dtype.is_inexact and result.ulp < math.inf
        )
        return f"the result is {value}, and {shadow} {wide}{off}"
    if math.isinf(result.rel_l2):
        return f"the result at {subscript(result.at)} is {value}, and {shadow} {wide}"
    return f"the result has a relative L2 error of {figure(result.rel_l2).text} against f64"
