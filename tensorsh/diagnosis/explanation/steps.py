"""Follow a computation op by op, beside a shadow of it in f64, and find the step at fault."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.promotion import as_node
from tensorsh.core.dtypes import DType, f64, i64
from tensorsh.core.errors import Span
from tensorsh.core.shown import Report
from tensorsh.diagnosis.explanation import hazards
from tensorsh.diagnosis.explanation.hazards import Kind, Op
from tensorsh.diagnosis.measures import scanning
from tensorsh.ir.interpreter import NOWHERE, Site
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor, tensors_of
from tensorsh.ir.value import Value
from tensorsh.kernels.node import Node, Shape, apply, maximum, minimum, select
from tensorsh.ops.distance import Pair, count, is_finite
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.shadowing import Shadowing, Widening, attempt

# The integer ops whose true result may not fit.
_MAY_WRAP = set(
    "cast array add subtract multiply negative abs square power left_shift floor_divide div "
    "sum prod cumsum matmul dot outer einsum".split()
)
_TOLERATED_EPS = 8  # A relative L2 error of more than so many eps is damage.

Place = tuple[Span | None, tuple[Span, ...]]  # An op's span, and the calls that it is inside.


class Hazard(NamedTuple):
    kind: Kind
    elements: int
    operands: list[tuple[float, DType]]  # Of an elementwise op, at the element that is shown.
    exact: float


class Step(NamedTuple):
    number: int
    span: Span | None
    calls: tuple[Span, ...]
    name: str
    dtype: DType
    shape: Shape
    at: Shape  # The element that is shown: the first with the hazard, or else the worst.
    value: float
    shadow: float
    ulp: float
    rel_l2: float
    hazard: Hazard | None


class Explanation(Report):
    value: Any
    steps: int
    hazard: str  # The kind of the first, or "".
    source: str  # The text of the step that meets it.
    culprit: str  # The text of the step that damage to the result goes back to, or "".
    _steps: list[Step]
    _first: Step | None
    _culprit: Step | None
    _last: Step | None


class _Known(NamedTuple):
    step: Step
    blame: Step | None  # If the value is damaged, the step that did it.


class Explainer(Shadowing):
    """The steps so far, and what is known of each tensor that is still alive."""

    def __init__(self, runtime: Runtime, depth: int) -> None:
        super().__init__(runtime)
        self.depth = depth  # The calls that the explanation itself is inside.
        self.steps: list[Step] = []
        self._known = WeakKeyDictionary[Value, _Known]()

    def apply(self, named: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        result = super().apply(named, arguments, site)
        results = tensors_of(result)
        shadows = [x if named.bound_to_dtype else self.shadow(x) for x in results]
        exacts = results
        if results[0].dtype.is_float:
            exacts = attempt(self.widening, named, arguments) or results
        elif named.name == "left_shift":
            exacts = (self.runtime.compute(_shifted, *arguments, compile=False),)
        elif named.name in _MAY_WRAP:
            exacts = attempt(Widening(self.runtime, lambda _: f64), named, arguments) or results
        op = Op(named.name, named.kind in ("elementwise", "cast"))
        operands, place = list(_operands(arguments)), (site.span, site.calls[self.depth :])
        for got, exact, shadow in zip(results, exacts, shadows, strict=True):
            if got.size:
                self._record(op, got, exact, shadow, operands, place)
        return result

    def report(self, value: Any) -> Explanation:
        ends = self._about(_operands([value]))
        last = next((end for end in ends if end.blame), ends[0] if ends else None)
        first = next((step for step in self.steps if step.hazard), None)
        culprit = last.blame if last else None
        return Explanation(
            value=value,
            steps=len(self.steps),
            hazard=first.hazard.kind if first and first.hazard else "",
            source=first.span.text if first and first.span else "",
            culprit=culprit.span.text if culprit and culprit.span else "",
            _steps=self.steps,
            _first=first,
            _culprit=culprit,
            _last=last.step if last else None,
        )

    def _about(self, operands: Iterable[Any]) -> list[_Known]:
        values = (x.value for x in operands if isinstance(x, Tensor))
        return [self._known[x] for x in values if x in self._known]

    def _record(
        self, op: Op, got: Tensor, exact: Tensor, shadow: Tensor, operands: list[Any], place: Place
    ) -> None:
        figures = scanning.totals(self.runtime, _figures, op, got, exact, shadow, operands)
        position, rel_l2, broken, special = figures[:4]
        hazard, shown = None, shadow
        for (kind, share), elements, first in zip(
            hazards.SHARES.items(), figures[4::2], figures[5::2], strict=True
        ):
            if elements > share * got.size:
                position = first
                inputs = [_element(x, got.shape, position) for x in operands if op.elementwise]
                hazard = Hazard(kind, int(elements), inputs, _element(exact, got.shape, first)[0])
                # The shadow of a 64-bit integer wraps with it.
                shown = exact if kind == "wrap" and got.dtype.bits == 64 else shadow
                break
        pair = [scanning.pick(x, np.array(position)) for x in (got, shown)]
        at, ulp = scanning.index_of(position, got.shape), scanning.run(self.runtime, _ulps, *pair)
        step = Step(
            len(self.steps), *place, op.name, got.dtype, got.shape, at,
            pair[0].item(), pair[1].item(), ulp.item(), rel_l2, hazard,
        )  # fmt: skip
        self.steps.append(step)
        earlier = self._about(operands)
        tainted = special and (hazard or any(known.blame for known in earlier))
        tolerated = _TOLERATED_EPS * got.dtype.eps if got.dtype.is_float else 0
        damaged = broken or tainted or rel_l2 > min(tolerated, 0.25) or shown is not shadow
        self._known[got.value] = _Known(step, _blame(step, earlier) if damaged else None)


def _blame(step: Step, operands: list[_Known]) -> Step:
    """Damage is inherited; else it is the step's own doing, or that of a loss just before it."""
    inherited = [known.blame for known in operands if known.blame]
    if inherited:
        return min(inherited, key=lambda step: step.number)
    if step.hazard and step.hazard.kind not in ("absorb", "cancel"):
        return step
    return next((known.step for known in operands if known.step.hazard), step)


def _operands(arguments: Any) -> Iterator[Any]:
    for x in arguments:
        if isinstance(x, tuple | list):
            yield from _operands(x)
        elif isinstance(x, Tensor | WeakScalars):
            yield x


def _element(x: Tensor | WeakScalars, shape: Shape, position: int) -> tuple[float, DType]:
    """What an operand gives to one element of a result."""
    index = scanning.index_of(position, shape)[len(shape) - len(x.shape) :]
    own = scanning.position_of(tuple(k % n for k, n in zip(index, x.shape, strict=True)), x.shape)
    if isinstance(x, WeakScalars):
        return x.values[own], f64
    return scanning.pick(x, np.array(own)).item(), x.dtype


def _shifted(a: Node | WeakScalars, b: Node | WeakScalars) -> Node:
    return as_node(a, f64) * apply("exp2", minimum(as_node(b, f64), 128))


def _ulps(got: Node, want: Node) -> Node:
    pair = Pair(got, want)
    return select(pair.broken, math.inf, pair.finite_ulps(got.dtype))


def _figures(op: Op, got: Node, exact: Node, shadow: Node, operands: list[Any]) -> list[Node]:
    """The worst element, the relative L2 error, counts of NaN and inf, and then the hazards."""
    pair = Pair(got, shadow)
    worst = pair.error.eq(views.reduce("max", pair.error))
    signal = select(pair.finite, abs(pair.want), 0)
    unit = maximum(views.reduce("max", signal), f64.smallest_normal)
    noise, total = (views.reduce("sum", (x / unit) * (x / unit)) for x in (pair.error, signal))
    return [
        views.reduce("min", select(worst, views.positions(got.shape), i64.max)),
        select(noise.eq(0), 0, apply("sqrt", noise / total)),
        count(pair.broken),
        count(~is_finite(pair.got)),
        *hazards.inspect(op, got, exact, shadow, operands),
    ]
