"""`got` as a framework: ask it for every tensor, and then for the outputs alone.

A tensor that is asked for cannot be fused away. So a bug in a fusion shows only in the second run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tensorsh.bridges.onnx_file import file_of, run_file
from tensorsh.bridges.running import Request
from tensorsh.bridges.targets import TENSORSH, Settings, Target, takes_onnx, targets_named
from tensorsh.core.errors import TensorshError
from tensorsh.diagnosis.location.activations import Activation, Activations, precision_of
from tensorsh.diagnosis.location.distances import is_as_close, rel_l2
from tensorsh.diagnosis.location.judging import Judge
from tensorsh.diagnosis.location.location import locate
from tensorsh.diagnosis.location.recording import Recording
from tensorsh.diagnosis.location.report import Location, Row, Untouched
from tensorsh.diagnosis.location.reproducer import save_reproducer
from tensorsh.ir.graph import Graph
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value

_MARGIN = 3  # Over the error of the run whose every node has passed.


def target_named(text: str) -> Target:
    """OpenVINO is asked for accuracy, since by default it may compute an f32 model in bf16."""
    targets = targets_named(text)
    if targets[0].framework == TENSORSH:
        raise TensorshError(f"`{text}` is not a framework", "`:across` runs an expression there")
    return next((x for x in targets if x.mode == "accuracy"), targets[0])


@np.errstate(all="ignore")
def locate_in(target: Target, want: Recording, settings: Settings) -> Location:
    runner = _Runner(target, want, settings)
    tapped, outputs = runner.run(list(want.points)), want.graph.outputs
    items = [
        Activation(want.points[x].name, y, want.points[x].node, counterpart=x)
        for x, y in tapped.items()
    ]
    notes = [f"{target} is version {runner.version}"]
    report = locate(want, Activations(items, precision_of(items), notes=notes))
    untouched = runner.run([])
    same = all(np.array_equal(untouched[x].values(), tapped[x].values(), True) for x in outputs)
    gap = max(rel_l2(untouched[x], tapped[x]) for x in outputs)
    report.untouched = Untouched(same=same, rel_l2=gap, verdict=None)
    if report.verdict != "bug":
        _Fusions(runner, tapped, Judge(want, precision_of(items))).check(untouched, report)
    return report


class _Runner:
    def __init__(self, target: Target, want: Recording, settings: Settings) -> None:
        self.target, self.want, self.settings, self.version = target, want, settings, ""
        self.file = file_of(want.function) if takes_onnx(target.framework) else None

    def run(self, taps: Sequence[Value]) -> dict[Value, Tensor]:
        """The outputs, and these tensors too."""
        want = self.want
        values = list(dict.fromkeys([*want.graph.outputs, *taps]))
        if self.file:
            names = [want.points[x].name for x in values]
            answer = run_file(self.file, want.inputs, names, self.target, self.settings)
        else:
            graph = Graph(values, lambda x: x in want.graph.inputs)
            request = Request(want.context, graph, self.target.framework, self.settings)
            answer = request.send(self.target)
        if answer.failure:
            raise TensorshError(
                f"{self.target} cannot run `{want.function.name}`: {answer.failure}"
            )
        self.version = answer.version or ""
        return {x: y.to(want.runtime.device) for x, y in zip(values, answer.outputs, strict=True)}


class _Fusions:
    def __init__(self, runner: _Runner, tapped: Mapping[Value, Tensor], judge: Judge) -> None:
        self.runner, self.want, self.tapped, self.judge = runner, runner.want, tapped, judge

    def check(self, untouched: Mapping[Value, Tensor], report: Location) -> None:
        assert report.untouched
        want, report.untouched.verdict = self.want, "rounding"
        for value in (x for x, y in untouched.items() if self._is_off(x, y)):
            whole = want.subgraph(value, ())
            outcome = self.judge.judge(whole, {}, untouched[value]).outcome
            if outcome != "rounding":
                report.ok, report.verdict, report.untouched.verdict = False, outcome, outcome
            if outcome == "bug":
                self._blame(*self._bisected(value, untouched[value], report), report)
                return

    def _is_off(self, value: Value, x: Tensor) -> bool:
        """Whether its error is well past that of the tapped run."""
        if x.shape != value.shape or self.tapped[value].shape != value.shape:
            return True
        sound, true = self.tapped[value].values(), self.want.tensors[value].values()
        return not is_as_close(x.values(), sound, true, _MARGIN)

    def _bisected(self, value: Value, got: Tensor, report: Location) -> tuple[Value, Tensor]:
        """The first tensor that is off when it alone is asked for, which spares other fusions."""
        want, cleared = self.want, self.want.points.keys() - {row._value for row in report.rows}

        def before(x: Value) -> list[Value]:
            return [y.value for y in want.inside(want.subgraph(x, ()))]

        while suspects := [x for x in before(value) if x not in cleared and x is not value]:
            middle = suspects[len(suspects) // 2]
            tensor = self.runner.run([middle])[middle]
            if self._is_off(middle, tensor):
                value, got = middle, tensor
            else:
                cleared.update(before(middle))
        return value, got

    def _blame(self, value: Value, got: Tensor, report: Location) -> None:
        want, whole = self.want, self.want.subgraph(value, ())
        tapped = next(x for x in report.rows if x._value is value)
        row = Row(**vars(tapped))
        row.verdict, row._verdict = "bug", None
        row.cost = report.untouched.rel_l2 if report.untouched else None
        row.own = rel_l2(got, self.tapped[value]) if got.shape == value.shape else np.inf
        row.cause = "it is right only when the tensors before it are asked for, as in a bad fusion"
        report.rows = tuple(row if x is tapped else x for x in report.rows)
        report.first, report._first, report.ranking = row.name, row, (row,)
        report._save = partial(save_reproducer, want, whole, {}, got)
