"""Choose the nodes of a model that must stay wide, from the errors that `explain` measures.

Values that do not fit the narrow dtype come first: the nodes that make them and those that read
them are kept. If that is not enough, the error of the result is shared among the roundings that
it comes from, and the nodes are kept in the order of their shares until the target is met.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorsh.bridges.models.execution import flattened
from tensorsh.bridges.models.model import Model
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.diagnosis.explanation.errors import measure
from tensorsh.diagnosis.explanation.steps import Explanation, Step
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.context import Context

_MOST_ROUNDS = 8
_OUT_OF_RANGE = ("inf", "nan", "saturate", "flush")
_ROUNDING = 0.21  # The relative L2 error of one rounding, over the dtype's `eps`.


class Mixed(Report):
    """True if the target is met."""

    model: Model
    kept: dict[str, str]  # The reason for each name.
    met: bool
    rel_l2: float  # For the worst float output, against the original model.
    target: float
    unmixed: float  # The same with nothing kept.
    nodes: int  # How many have those names.
    runs: int

    def __bool__(self) -> bool:
        return self.met


def mix(
    context: Context,
    model: Model,
    dtype: DType,
    inputs: Mapping[str, Tensor],
    target: float,
    explain: Callable[[Callable[[], Any]], Explanation],
) -> Mixed:
    trials = _Trials(context, model, dtype, inputs)
    kept: dict[str, str] = {}
    best, unmixed, explanations = kept, trials.error(kept), 0
    while trials.error(kept) > target and explanations < _MOST_ROUNDS:
        explanation = explain(lambda: trials.run(kept))  # noqa: B023
        explanations += 1
        found = _out_of_range(model, explanation, dtype, kept)
        found = found or _fewest(trials, kept, _by_share(explanation.trace, dtype, kept), target)
        if not found:
            break
        kept = kept | found
        best = min(best, kept, key=trials.error)
    return Mixed(
        model=model.keeping(dtype, best),
        kept={x.name: best[x.name] for x in flattened(model.nodes) if x.name in best},
        met=trials.error(best) <= target,
        rel_l2=trials.error(best),
        target=target,
        unmixed=unmixed,
        nodes=sum(x.name in best for x in flattened(model.nodes)),
        runs=1 + len(trials.errors) + explanations,
    )


class _Trials:
    """Runs the model with some nodes kept, and measures it against the model as it was."""

    def __init__(
        self, context: Context, model: Model, dtype: DType, inputs: Mapping[str, Tensor]
    ) -> None:
        self._context, self._model, self._dtype, self._inputs = context, model, dtype, inputs
        self.errors: dict[frozenset[str], float] = {}
        outputs = enumerate(model.run(context, inputs))
        self._wanted = {at: x.values().ravel() for at, x in outputs if x.dtype.is_float and x.size}
        if not self._wanted:
            raise TensorshError(f"`{model.name}` has no float output whose error can be measured")
        if any((x != x).any() for x in self._wanted.values()):
            raise TensorshError(
                f"`{model.name}` gives NaN on these inputs before it is cast",
                "`explain` finds the cause",
            )

    def run(self, kept: Mapping[str, str]) -> list[Tensor]:
        twin = self._model.keeping(self._dtype, kept)
        return twin.run(self._context, twin.bind(self._context, (), self._inputs))

    def error(self, kept: Mapping[str, str]) -> float:
        if (key := frozenset(kept)) not in self.errors:
            outputs = self.run(kept)
            pairs = [(outputs[at].values().ravel(), want) for at, want in self._wanted.items()]
            self.errors[key] = max(
                measure(got, want).rel_l2 if got.size == want.size else math.inf
                for got, want in pairs
            )
        return self.errors[key]


def _out_of_range(
    model: Model, explanation: Explanation, dtype: DType, kept: Mapping[str, str]
) -> dict[str, str]:
    """A step's peak is that of its shadow, so one run shows all of these, even past an inf."""
    if explanation.hazard not in _OUT_OF_RANGE and math.isfinite(explanation.rel_l2):
        return {}
    steps = explanation.trace
    misfits = {step.number: why for step in steps if (why := _misfit(step, dtype))}
    found: dict[str, str] = {}
    for number in sorted(misfits, key=lambda k: -abs(math.log(steps[k].peak))):
        if steps[number].dtype is dtype:
            found.setdefault(steps[number].name, f"its values {misfits[number]}")
    leaving = misfits.keys() - {number for step in steps for number in step.operands}
    for step in steps:
        for read in filter(misfits.__contains__, step.operands):
            if step.dtype is dtype or not step.dtype.is_float:
                found.setdefault(step.name, f"it reads values that {misfits[read]}")
            if step.name != steps[read].name:
                leaving.add(read)
    # A node that only takes a view has no step, but would cast what it is given.
    makers, stepping = {steps[k].name for k in leaving}, {step.name for step in steps}
    values: set[str] = set()
    for node in flattened(model.nodes):
        passes_on = node.name not in stepping and not values.isdisjoint(node.inputs)
        if passes_on:
            found.setdefault(node.name, f"it passes on values that do not fit {dtype}")
        if passes_on or node.name in makers:
            values.update(filter(None, node.outputs))
    names = {node.name for node in flattened(model.nodes)} - kept.keys()
    return {name: why for name, why in found.items() if name in names}


def _misfit(step: Step, dtype: DType) -> str:
    """An attention mask is meant to be at the limit."""
    if not step.dtype.is_float or step._masked:
        return ""
    if step.peak > dtype.max:
        return f"reach {step.peak:.3g}, past the largest {dtype}"
    if 0 < step.peak < dtype.smallest_normal:
        return f"are at most {step.peak:.3g}, below the smallest normal {dtype}"
    return ""


def _by_share(steps: Sequence[Step], dtype: DType, kept: Mapping[str, str]) -> dict[str, str]:
    """The nodes by their part in the squared error of the result, from the largest down.

    Going backwards, each step keeps the part of its share that its own rounding accounts for, and
    hands the rest to its operands. So a step that only magnifies an error is not blamed for it.
    """
    read = {number for step in steps for number in step.operands}
    shares = [0.0 if step.number in read else _squared(step) for step in steps]
    total, own = sum(shares), defaultdict[str, float](float)
    readers = defaultdict[str, list[str]](list)
    for step in reversed(steps):
        if not (share := shares[step.number]) or not (error := _squared(step)):
            continue
        operands = [steps[number] for number in step.operands]
        is_sum = step.op in ("add", "subtract")  # There the absolute errors count.
        weights = [_squared(x) * (min(x._norm, 1e100) ** 2 if is_sum else 1) for x in operands]
        made = (_ROUNDING * dtype.eps) ** 2
        if step.hazard in (*_OUT_OF_RANGE, "absorb"):
            made = max(made, error - max(map(_squared, operands), default=0))
        part = min(made / error, 1) * (step.dtype is dtype) if any(weights) else 1
        own[step.name] += share * part
        for operand, weight in zip(operands, weights, strict=True):
            readers[operand.name] += [step.name] * (step.dtype is dtype)
            shares[operand.number] += weight and share * (1 - part) * weight / sum(weights)
    ranked: dict[str, str] = {}
    for name in sorted(filter(own.get, own), key=own.__getitem__, reverse=True):
        percent = f"{100 * own[name] / total:.3g}%"
        ranked.setdefault(name, f"its rounding makes about {percent} of the squared error")
        for reader in readers[name]:
            ranked.setdefault(reader, f"it would round the result of {name}")
    return {name: why for name, why in ranked.items() if name and name not in kept}


def _squared(step: Step) -> float:
    return 0.0 if math.isnan(step.rel_l2) else min(step.rel_l2, 1) ** 2


def _fewest(
    trials: _Trials, kept: dict[str, str], ranked: dict[str, str], target: float
) -> dict[str, str]:
    """The first of the ranked nodes that together meet the target, or else all of them."""

    def first(count: int) -> dict[str, str]:
        return dict([*ranked.items()][:count])

    def suffice(count: int) -> bool:
        return trials.error(kept | first(count)) <= target

    count = 1
    while count < len(ranked) and not suffice(count):
        count *= 2
    count = min(count, len(ranked))
    if not suffice(count):
        return ranked
    return first(bisect_left(range(count), True, count // 2, key=suffice))
