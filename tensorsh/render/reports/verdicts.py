"""The layout of a verdict."""

from __future__ import annotations

import math

import numpy as np

from tensorsh.core.phrases import counted
from tensorsh.diagnosis.measures.scanning import pooled
from tensorsh.diagnosis.verification.verdict import Place, Verdict, Verdicts
from tensorsh.render.figures import aside, facts, figure, label, ruler, sparkline
from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, Style, comment
from tensorsh.render.values import layout

_STRIP_WIDTH = 72
_PLACES_LISTED = 4
_HOPELESS = 1e9  # An excess past this says only that the value should have been exact.
STYLES: dict[str, Style] = {"rounding": "good", "inconclusive": "warning", "bug": "bad"}


@layout.register(Verdicts)
def _verdicts(report: Verdicts, display: Display) -> Layout:
    items: list[Layout] = []
    for name, item in zip(report.names, report.items, strict=True):
        headline = Line(label(f"{name} "), _headline(item))
        items += [headline] if item.ok else [headline, *_details(item, display)]
    return Stack(items)


@layout.register(Verdict)
def _verdict(report: Verdict, display: Display) -> Layout:
    return Stack([_headline(report), *_details(report, display)])


def _headline(report: Verdict) -> Line:
    return Line(Piece(report.verdict, STYLES[report.verdict]), f": {sentence(report)}")


def sentence(report: Verdict) -> str:
    size = math.prod(report.shape)
    if report.ok:
        return f"the error is at most {report.excess:.2f} of what rounding can explain"
    if report.verdict == "inconclusive":
        if report.overflows:
            return f"{counted(report.nonfinite, 'element')} overflowed, as in the formula itself"
        if not size:
            return "there is no element to check"
        return (
            f"these inputs are too ill-conditioned to tell: rounding alone could wipe out "
            f"{report.undecided:,} of {counted(size, 'element')}"
        )
    subject, plural = _subject(report.where, len(report.shape))
    rest = "; the rest is rounding" if report.where else ""
    if report.nonfinite and not report.overflows:
        count = counted(report.nonfinite, "element")
        return f"a NaN or an inf on one side alone in {count}, in {subject}{rest}"
    verb = "are up to" if plural else "is" if report.where else "is up to"
    if report.excess > _HOPELESS:
        return f"{subject} {verb.split()[0]} off where no rounding can be{rest}"
    times = f"{max(1.1, report.excess):.1f}" if report.excess < 10 else f"{report.excess:,.0f}"
    if report.excess == abs(report.bias):
        side = "toward" if report.bias < 0 else "away from"
        return f"the errors lean {side} zero, {times} times as far as rounding can explain"
    return f"{subject} {verb} {times} times as far off as rounding can explain{rest}"


def _subject(place: Place | None, rank: int) -> tuple[str, bool]:
    if place is None:
        return "the result", False
    plural = place.total > 1
    if len(place.axes) > 1:
        axes = [dict(zip(place.axes, index, strict=True)) for index in place.indices]
        parts = [f"[{', '.join(str(at.get(k, ':')) for k in range(rank))}]" for at in axes]
        noun, suffix = "element" if len(place.axes) == rank else "row", ""
    else:
        parts = _runs([index for (index,) in place.indices])
        noun, suffix = ("element", "") if rank == 1 else ("row", f" of axis {place.axes[0]}")
    if len(parts) > _PLACES_LISTED or place.total > len(place.indices):
        return f"{counted(place.total, noun)}{suffix} ({', '.join(parts[:3])}, ...)", plural
    return f"{noun}{'s' * plural} {', '.join(parts)}{suffix}", plural


def _runs(indices: list[int]) -> list[str]:
    runs = np.split(np.array(indices), np.flatnonzero(np.diff(indices) > 1) + 1)
    return [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]


def _details(report: Verdict, display: Display) -> list[Layout]:
    rows = [("relative L2", [Line(figure(report.rel_l2))])]
    if report.cause:
        rows.append(("cause", [Line(report.cause)]))
    if report.arithmetic:
        rows.append(("same bits as", [Line(", ".join(report.arithmetic))]))
    elif report.arithmetic is None:
        rows.append(("same bits as", [Line(aside("not exact; too large to try the others"))]))
    # Any result has a few elements that happen to be near zero.
    if 10 * report.undecided > math.prod(report.shape) and report.verdict != "inconclusive":
        count = counted(report.undecided, "element")
        rows.append(("not checked", [Line(count, aside(", which rounding alone could wipe out"))]))
    profile = report._profile
    if report.verdict != "bug" or len(profile.axes) != 1:
        return [facts(rows)]
    ratios = pooled(profile.ratios.ravel(), min(_STRIP_WIDTH, display.width - 2))
    heights = np.log1p(ratios) / np.log1p(max(1, ratios.max()))
    length, peak = profile.ratios.size, int(profile.ratios.argmax())
    marks = [(at * len(ratios) // length, str(at)) for at in (peak, 0, length - 1)]
    return [
        facts(rows),
        comment(f"the error along axis {profile.axes[0]}, against what rounding explains"),
        sparkline(heights.tolist()),
        Line(aside(ruler(marks, len(ratios)))),
    ]
