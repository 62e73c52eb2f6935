"""The interpreter that runs each op beside its shadow in f64, and keeps a step for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import f64, widest
from tensorsh.core.progress import Advance
from tensorsh.core.shown import Report
from tensorsh.diagnosis.explanation import blame
from tensorsh.diagnosis.explanation.blame import History, Suspect
from tensorsh.diagnosis.explanation.errors import Error, Sides, measure, norm
from tensorsh.diagnosis.explanation.hazards import FAR, Inspection
from tensorsh.diagnosis.explanation.numbers import NumberShadowing
from tensorsh.diagnosis.explanation.steps import Cause, Explanation, Step, new_step
from tensorsh.files.collection import Collection
from tensorsh.files.given import Held
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.interpreter import NOWHERE, Site
from tensorsh.ir.op import AnyOp, Definition
from tensorsh.ir.tensor import Tensor, tensors_of
from tensorsh.ir.value import Value
from tensorsh.kernels.narrow import HostArray
from tensorsh.runtime.context import Context
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.shadowing import Widening

_NO_WIDER = "nothing is wider than {0}, so the error that steps in {0} make is not measured"
_NO_COUNTERPART = "`{}` cannot run in f64, so any error up to and in it is not measured"
_UNUSED = "no op reads one of the inputs; what other libraries compute from it is not measured"
_ESCAPED = "a tensor goes to another library, and the error made there is not measured"
_UNREAD = (
    "`{:.40}` has an error that no op takes on; "
    "any effect through a condition, an integer or Python code is not measured"
)


class _Output(NamedTuple):
    """One result of an op."""

    op: AnyOp
    arguments: Sequence[Any]
    position: int
    tensor: Tensor

    def rerun(self, widening: Widening, arguments: Sequence[Any]) -> Tensor | None:
        results = widening.attempt(self.op, arguments, self.tensor.dtype)
        result = results[self.position] if results else None
        return result if result is not None and result.shape == self.tensor.shape else None


class Explainer(NumberShadowing):
    """The steps so far, and the history of each tensor that is still alive."""

    def __init__(
        self, context: Context, runtime: Runtime, advance: Advance, inputs: Sequence[Tensor]
    ) -> None:
        super().__init__(context, runtime)
        self.steps: list[Step] = []
        self._advance = advance
        self._outer = len(context.frames)  # The frames around the explanation itself.
        self._in_f64 = Widening(runtime, widest)
        self._histories = WeakKeyDictionary[Value, History]()
        self._huge = WeakKeyDictionary[Value, Tensor]()  # In f64, integers too large for a shadow.
        self._unread: dict[Step, None] = {}  # The steps whose error no op has taken on.
        self._unused = {x.value for x in inputs}
        self._escaped = False

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        result = self.runtime.apply(op, arguments, site)
        results, sources = tensors_of(result), list(self.sources(arguments))
        # What depends on the dtype, as `bitcast` does, is still exact if its operands are.
        followed = self.follow(op, arguments, results) or (
            op.kind in ("elementwise", "cast") and self.is_exact(arguments)
        )
        operands = [self._histories[x] for x in sources if x in self._histories]
        self._unused.difference_update(sources)
        for history in operands:
            self._unread.pop(history.step, None)
        if op.selects and op.kind != "elementwise" and not operands:
            return result
        for position, x in enumerate(results):
            if op.kind == "view" and self._only_rearranges(sources, x):
                self._histories[x.value] = operands[0]
            elif x.size:
                output = _Output(op, arguments, position, x)
                self._histories[x.value] = self._examine(output, site, operands, followed)
            if len(results) == 1 and x.size and x.value in self.shadows:
                self._unread[self._histories[x.value].step] = None
        return result

    def call_host(
        self, function: Definition[..., Any], arguments: Sequence[Any], run: Callable[[], Any]
    ) -> Any:
        def run_alone() -> Any:
            """What a built-in computes only for its own use is not the program's to take on."""
            first, result = len(self.steps), run()
            for step in self.steps[first:]:
                self._unread.pop(step, None)
            return result

        return super().call_host(function, arguments, run_alone)

    def escapes(self, value: Value) -> None:
        self._escaped = True

    def report(self, value: Any, depth: int | None) -> Explanation:
        ends = [(self._final_step(x), self._histories[x.value]) for x in self._results(value)]
        for _, end in ends:
            self._unread.pop(end.step, None)
        result, history = max(ends, key=_severity, default=(None, None))
        culprit = self._earliest(history.culprit) if history else None
        damaged = bool(history and history.damaged)
        first = next((step for step in self.steps if step.hazard), None)
        lead = culprit.step if culprit else first

        reasons = [x.unmeasured for _, x in ends if x.unmeasured]
        rel_l2 = result.rel_l2 if result and (damaged or not reasons) else math.nan
        if history and math.isnan(history.step.rel_l2) and not damaged:
            reasons, rel_l2 = [*reasons, _NO_WIDER.format(f64)], math.nan
        reasons += [_UNREAD.format(step.source) for step in self._unread]
        reasons += [_UNUSED] * bool(self._unused) + [_ESCAPED] * self._escaped
        if reasons and not rel_l2:
            rel_l2 = math.nan
        return Explanation(
            value=value,
            culprit=culprit.step.name or culprit.step.source if culprit else "",
            source=lead.source if lead else "",
            hazard=lead.hazard if lead and (culprit is None or culprit.by_hazard) else "",
            path=lead.path if lead else "",
            rel_l2=rel_l2,
            unmeasured=reasons[0] if reasons else "",
            steps=len(self.steps),
            trace=tuple(self.steps),
            _culprit=culprit,
            _first=first,
            _result=result,
            _damaged=damaged,
            _depth=depth,
        )

    def _only_rearranges(self, sources: list[Value], view: Tensor) -> bool:
        """Whether all that is known of a view's operand holds for the view."""
        if len(sources) != 1 or sources[0] in self._huge or self._histories[sources[0]].suspect:
            return False
        flawless = sources[0] not in self.shadows and not self._histories[sources[0]].fault
        return flawless or view.size >= math.prod(sources[0].shape)

    def _examine(
        self, output: _Output, site: Site, operands: list[History], followed: bool
    ) -> History:
        op, result = output.op, output.tensor
        inspection = self._inspection(output)
        unmeasured = "" if followed else _NO_COUNTERPART.format(op.name)
        huge = [x.dtype for x in self.sources(output.arguments) if x in self._huge]
        if huge and not op.signs:
            unmeasured = _NO_WIDER.format(huge[0])
        elif result.dtype.is_integer:
            self._look_past_64_bits(output, inspection, bool(huge))
        error = measure(inspection.got, inspection.want)
        came_by = blame.origin(error.finite, operands)
        moves = came_by and op.kind in ("view", "update")
        hazard = None if moves else inspection.worst_hazard(error)

        step = new_step(op.name, self._placed(site), inspection, error, hazard)
        step.number, step.inherited = len(self.steps), came_by.error if came_by else 0.0
        step.operands = tuple(dict.fromkeys(x.step.number for x in operands))
        rounds_in_f64 = result.dtype.part is f64 and op.kind not in ("cast", "creation")
        if unmeasured or (rounds_in_f64 and not error.rel_l2 and not op.selects):
            step.rel_l2 = step.ulp = math.nan
        if rounds_in_f64 and step.hazard in ("flush", "absorb", "cancel") and not error.rel_l2:
            unmeasured = unmeasured or _NO_WIDER.format(f64)
        if not moves:
            self.steps.append(step)
            self._advance(1)

        # An op that only selects makes no error, though it may bring one to light.
        maker = came_by.step if came_by and op.selects and not hazard else step
        floor = blame.ordinary(step, operands)
        cause, suspect = self._own_cause(step, inspection, error)
        if error.finite and not suspect:
            grew = error.finite > 2 * max(floor, step.inherited) and not error.broken
            suspect = self._earlier_suspect(output, inspection.want, error, grew)
            cause = Cause(suspect.step, True) if suspect else cause
        if cause.step is step and maker is not step:
            cause = Cause(maker, maker.hazard not in ("", "absorb"))
        has_false_zeros = result.dtype.is_inexact and inspection.false_zeros is not None
        if not error.rel_l2:
            self.shadows.pop(result.value, None)
        return History(
            maker if moves else step,
            error.finite,
            min(error.finite, floor),
            blame.shared(error.finite, floor, operands, cause),
            blame.fault(step, error, operands),
            blame.zeroed(maker, operands) if has_false_zeros else None,
            suspect,
            next((x.unmeasured for x in operands if x.unmeasured), unmeasured),
        )

    def _inspection(self, output: _Output) -> Inspection:
        op, arguments, _, result = output
        got = _flat(result)
        want = _flat(self.shadow(result)) if result.value in self.shadows else got

        def run_exact() -> HostArray:
            if result.dtype.is_inexact and self.is_exact(arguments):
                return want
            exact = None
            if result.dtype.is_inexact:
                exact = output.rerun(self.widening, arguments)
            elif not (op.selects or op.never_wraps or op.bound_to_dtype):
                exact = output.rerun(self._in_f64, arguments)
            return got if exact is None else _flat(exact)

        operands = list(leaves(list(arguments), Tensor | WeakScalars))
        return Inspection(op, operands, result, got, want, run_exact)

    def _look_past_64_bits(self, output: _Output, inspection: Inspection, after: bool) -> None:
        """The shadow of an integer wraps too. But a sum is right modulo 2**64, so a later wrap may
        undo an earlier one, and f64 is enough to tell whether it has."""
        op, arguments, _, result = output
        if op.selects or op.never_wraps or op.bound_to_dtype:
            return
        true = inspection.exact
        if after or not self.is_exact(arguments):
            roughly = replaced(list(arguments), Tensor, self._reference)
            if (found := output.rerun(self._in_f64, roughly)) is None:
                return
            true = _flat(found)
        finite = np.isfinite(true)
        if (far := finite & (abs(np.where(finite, true, 0) - inspection.want) >= FAR)).any():
            inspection.want = np.where(far, true, inspection.want)
            self._huge[result.value] = self._uploaded(inspection.want, result)

    @np.errstate(all="ignore")
    def _own_cause(
        self, step: Step, inspection: Inspection, error: Error
    ) -> tuple[Cause, Suspect | None]:
        """Whether a step's hazard accounts for the error that it adds, and for all of its error."""
        if step.hazard not in ("saturate", "flush", "absorb") or not step.dtype.is_inexact:
            return Cause(step, bool(step.hazard)), None
        if not error.finite:
            return Cause(step, False), None
        lost = np.where(inspection.mask, inspection.got - inspection.exact, 0)
        part = norm(lost, error.peak) / error.norm if error.norm else math.inf
        suspect = None
        if 2 * part >= error.finite and not error.nonfinite:
            suspect = Suspect(step, self._uploaded(inspection.want + lost, inspection))
        return Cause(step, 2 * part >= error.finite - step.inherited), suspect

    def _earlier_suspect(
        self, output: _Output, want: HostArray, error: Error, grew: bool
    ) -> Suspect | None:
        """An earlier hazard that alone gives most of this error. Running the op again tells."""
        for x in leaves(list(output.arguments), Tensor):
            for step, alone in self._suspects(x, grew):
                result = output.rerun(
                    self.widening, self._shadows_except(output.arguments, x, alone)
                )
                if result is not None and 2 * measure(_flat(result), want).finite >= error.finite:
                    return Suspect(step, result)
        return None

    def _suspects(self, x: Tensor, grew: bool) -> Iterator[Suspect]:
        """A few NaN, inf or false zeros may have done no harm so far, until the error grows."""
        if (history := self._histories.get(x.value)) is None:
            return
        if history.suspect:
            yield history.suspect
        if grew and (history.fault or history.zeroed):
            got, want = _flat(x), _flat(self.shadow(x))
            if history.fault:
                alone = np.where(np.isfinite(got), want, got)
                yield Suspect(history.fault.step, self._uploaded(alone, x))
            if history.zeroed and history.zeroed.hazard in ("flush", "inf"):
                yield Suspect(history.zeroed, self._uploaded(np.where(got == 0, 0, want), x))

    def _shadows_except(self, arguments: Sequence[Any], operand: Tensor, other: Tensor) -> Any:
        """The shadows of the arguments, with `other` in place of one operand."""
        return replaced(
            list(arguments), Tensor, lambda x: other if x is operand else self.shadow(x)
        )

    def _reference(self, x: Tensor) -> Tensor:
        return self._huge.get(x.value, self.shadow(x))

    def _uploaded(self, values: HostArray, like: Tensor | Sides) -> Tensor:
        dtype = widest(like.dtype)
        stored = values.astype(float, copy=False).view(dtype.storage)
        return self.runtime.upload(stored.reshape(like.shape), dtype)

    def _placed(self, site: Site) -> Site:
        """A model's sites know nothing of the calls that the model is inside."""
        around = self.context.frames
        frames = site.frames if site.frames[: len(around)] == around else around + site.frames
        return site._replace(frames=frames[self._outer :])

    def _results(self, value: Any) -> Iterator[Tensor]:
        """The tensors in a result that some step has a part in."""
        if isinstance(value, Report):
            value = list(value.fields().values())
        elif isinstance(value, Collection):
            value = [entry.take(self.runtime) for entry in value if isinstance(entry, Held)]
        if isinstance(value, tuple | list):
            yield from (x for item in value for x in self._results(item))
        elif (x := value if isinstance(value, Tensor) else self.twin(value)) is not None:
            yield from [x] * (x.size > 0 and x.value in self._histories)

    def _final_step(self, x: Tensor) -> Step:
        got, want = _flat(x), _flat(self._reference(x))
        sides = Sides(x, got, want)
        return new_step("", NOWHERE, sides, measure(got, want), None)

    def _earliest(self, cause: Cause | None) -> Cause | None:
        """Where a hazard does its damage run after run, the first run that meets it."""
        if not (cause and cause.repeated and cause.by_hazard):
            return cause
        wanted = blame.source_of(cause.step), cause.step.hazard
        runs = (step for step in self.steps if (blame.source_of(step), step.hazard) == wanted)
        return cause._replace(step=next(runs))


def _severity(end: tuple[Step, History]) -> tuple[bool, bool, float]:
    step, history = end
    return history.culprit is not None, history.damaged, step.rel_l2


def _flat(x: Tensor) -> HostArray:
    """The parts of complex numbers take turns."""
    values = x.values().reshape(-1)
    return np.ascontiguousarray(values).view(x.dtype.part.storage) if x.dtype.is_complex else values
