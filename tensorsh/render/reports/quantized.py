"""The layout of a quantised tensor."""

from __future__ import annotations

from tensorsh.diagnosis.quantized import Quantized
from tensorsh.ir.tensor import Tensor
from tensorsh.render import digits
from tensorsh.render.figures import aside, facts, figure
from tensorsh.render.layout import Display, Layout, Line, Piece, Stack, comment
from tensorsh.render.tensors import type_of
from tensorsh.render.values import layout


@layout.register(Quantized)
def _quantized(report: Quantized, display: Display) -> Layout:
    scheme, values = report._scheme, report.values
    title = f"{report._source}{list(values.shape)} as {scheme.name}, with {_sharing(report)}"
    if "bits" not in report.fields():
        return comment(title)
    packed = f"  {digits.size_in_bytes(report.nbytes)} when packed"
    reach = f"  from {scheme.lowest:g} to {scheme.largest:g}"
    reach = f"  the numbers of {len(scheme.levels)} levels" if scheme.levels else reach
    rows = [
        ("relative L2", Line(figure(report.rel_l2), aside(f"  SQNR {report.sqnr:.1f} dB"))),
        ("max abs", Line(figure(report.max_abs))),
        ("bits each", Line(f"{report.bits:.4g}", aside(packed))),
        ("values", Line(Piece(type_of(values), "dtype"), aside(reach))),
        *((part, _shared(getattr(report, part), display)) for part in scheme.parts[1:]),
    ]
    return Stack([comment(title), facts([(name, [line]) for name, line in rows])])


def _shared(x: Tensor, display: Display) -> Line:
    kind = Line(Piece(type_of(x), "dtype"))
    return Line(kind, "  ", digits.element(x.item(), x.dtype, display)) if x.size == 1 else kind


def _sharing(report: Quantized) -> str:
    shape, block = report.values.shape, report.block
    if report.scale.size == 1:
        return "one scale"
    if len(shape) == 2 and block in ((1, shape[1]), (shape[0], 1)):
        return f"a scale for each {'row' if block[0] == 1 else 'column'}"
    return f"a scale for each block of {' x '.join(map(str, block))}"
