"""Go through the matched tensors in order, and judge the subgraph that leads to each."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from tensorsh.bridges.models.model import Model
from tensorsh.core.dtypes import bool_, f64
from tensorsh.core.progress import progress
from tensorsh.diagnosis.location.activations import Activations, narrowest
from tensorsh.diagnosis.location.distances import masked, rel_l2
from tensorsh.diagnosis.location.judging import Judge, Judgement
from tensorsh.diagnosis.location.matching import matched
from tensorsh.diagnosis.location.recording import Recording
from tensorsh.diagnosis.location.report import Location, Row
from tensorsh.diagnosis.location.reproducer import save_reproducer
from tensorsh.diagnosis.verification.verdict import Outcome
from tensorsh.ir.graph import Graph
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value

_CANCELLED = 4  # An error is undone where the total is so many times less than the own error.
_FUSED_EPS = 32  # No larger relative error comes of reading another rounding of a tensor.
_FUSED_DEPTH = 4


@np.errstate(all="ignore")
def locate(want: Recording, got: Activations, model: Model | None = None) -> Location:
    """`model` is the one that gave `got`, if it is known."""
    walk = _Walk(want, got)
    with progress(len(walk.pairs), "tensors", "locate") as advance:
        for value in walk.pairs:
            walk.judge_up_to(value)
            advance(1)
    return walk.report(model)


class _Walk:
    def __init__(self, want: Recording, got: Activations) -> None:
        self.want, self.got, self.pairs = want, got, matched(want, got)
        self.judge = Judge(want, got.precision)
        self.known: dict[Value, Tensor] = {}  # Got's tensors that later subgraphs start from.
        self.found: dict[Value, tuple[Graph, Judgement]] = {}
        self.taints: dict[Value, frozenset[Value]] = {}  # The wrong tensors that each rests on.

    def judge_up_to(self, value: Value) -> None:
        """A converter may move a factor from one node to a later one. Then both look wrong, but
        the subgraph around them is right."""
        got, true = self.pairs[value].tensor, self.want.tensors[value]
        subgraph, judgement = self._judged(value, self.known)
        taint = frozenset[Value]().union(*(self.taints.get(x, ()) for x in subgraph.inputs))
        is_suspect = judgement.outcome == "bug" and taint
        if is_suspect and _CANCELLED * _error(got, true) < _error(got, judgement.ours):
            clean = {x: y for x, y in self.known.items() if not self.taints[x]}
            if (around := self._judged(value, clean))[1].outcome == "rounding":
                (subgraph, judgement), taint = around, frozenset()
        if judgement.outcome == "bug" and self.got.may_be_fused:
            subgraph, judgement = self._as_fused(value, subgraph, judgement)
        self.found[value] = subgraph, judgement
        self.taints[value] = taint | {value} if judgement.outcome == "bug" else taint
        if judgement.outcome != "inconclusive" and got.shape == value.shape:
            self.known[value] = got

    def _as_fused(
        self, value: Value, subgraph: Graph, judgement: Judgement
    ) -> tuple[Graph, Judgement]:
        """A runtime may fuse a norm or an activation, and compute its inner tensors once more just
        to show them. Then a node has not read those, and is judged with the nodes before it."""
        got, known = self.pairs[value].tensor, dict(self.known)
        if got.dtype.is_float and _error(got, judgement.ours) < _FUSED_EPS * got.dtype.eps:
            for _ in range(_FUSED_DEPTH):
                for x in self.want.subgraph(value, known).inputs:
                    if x in known and not self.taints[x] and _is_light(self.found[x][0]):
                        del known[x]
        fused = self._judged(value, known) if len(known) < len(self.known) else None
        return fused if fused and fused[1].outcome == "rounding" else (subgraph, judgement)

    def _judged(self, value: Value, known: Mapping[Value, Tensor]) -> tuple[Graph, Judgement]:
        subgraph = self.want.subgraph(value, known)
        return subgraph, self.judge.judge(
            subgraph, self._inputs(subgraph), self.pairs[value].tensor
        )

    def _inputs(self, subgraph: Graph) -> dict[Value, Tensor]:
        return {x: self.known[x] for x in subgraph.inputs if x in self.known}

    def _undone(self) -> set[Value]:
        """The wrong tensors that no output rests on, nor any tensor that is the last matched."""
        want = self.want
        read = {y for x in self.found for y in want.subgraph(x, self.found).inputs}
        ends = [x for x in self.found if x not in read or x in want.graph.outputs]
        lasting = {y for x in ends for y in self.taints[x]}
        return {x for x, taint in self.taints.items() if x in taint} - lasting

    def report(self, model: Model | None) -> Location:
        want, got, undone = self.want, self.got, self._undone()
        rows, cleared, covered = dict[Value, Row](), set[Value](), set[Value]()
        for value, (subgraph, judgement) in self.found.items():
            if value not in undone:
                inside = {x.value for x in want.inside(subgraph)}
                rows[value] = self._row(value, cleared)
                cleared |= inside if judgement.outcome == "rounding" else set()
                covered |= inside if judgement.outcome != "inconclusive" else set()
        wrong = [x for x, row in rows.items() if row.verdict == "bug"]
        for value in wrong:
            rows[value].cost = self._cost(value)
        first, save = rows[wrong[0]] if wrong else None, None
        if first:
            subgraph, tensor = self.found[wrong[0]][0], self.pairs[wrong[0]].tensor
            inputs = self._inputs(subgraph)
            judgement = self.judge.judge(subgraph, inputs, tensor, explain=True)
            first._verdict = judgement.verdict
            first.cause = _changed_weight(want, model, subgraph) or judgement.cause
            save = partial(save_reproducer, want, subgraph, inputs, tensor)
        unmatched = _unmatched(got, {self.pairs[x].item for x in rows})
        # An unmatched tensor may be a wrong one, unless the outputs are right.
        has_outputs = covered.issuperset(want.graph.outputs)
        has_all = covered.issuperset(rows) and not (unmatched or got.unread or got.is_whole)
        is_blank = all(_is_blank(want.tensors[x]) for x in want.graph.outputs)
        is_decided = bool(rows) and not is_blank and (has_outputs or has_all)
        outcome: Outcome = "bug" if wrong else "rounding" if is_decided else "inconclusive"
        ends = [x for x in want.graph.outputs if x in self.pairs]
        notes = [
            f"`{want.points[x].node}` differs, but later nodes undo that"
            for x in want.points
            if x in undone
        ]
        return Location(
            ok=outcome == "rounding",
            verdict=outcome,
            first=first.name if first else "",
            rows=tuple(rows.values()),
            ranking=tuple(sorted((rows[x] for x in wrong), key=lambda row: -(row.cost or 0))),
            rel_l2=max((_error(self.pairs[x].tensor, want.tensors[x]) for x in ends), default=None),
            nodes=len(want.points),
            unchecked=tuple(y.node for x, y in want.points.items() if x not in covered),
            tensors=len(got.items) + len(got.unread),
            unmatched=(*unmatched, *got.unread),
            quantized=_is_quantized(model) and not _is_quantized(want.function),
            untouched=None,
            notes=(*got.notes, *notes),
            _is_blank=is_blank,
            _first=first,
            _save=save,
        )

    def _row(self, value: Value, cleared: set[Value]) -> Row:
        want, pair, (subgraph, judgement) = self.want, self.pairs[value], self.found[value]
        nodes = (x.node for x in want.inside(subgraph) if x.value not in cleared)
        return Row(
            name=want.points[value].node,
            op=want.points[value].op,
            nodes=tuple(dict.fromkeys(nodes)),
            got=_title(self.got, pair.item),
            matched=pair.by,
            dtype=pair.tensor.dtype,
            shape=pair.tensor.shape,
            verdict=judgement.outcome,
            own=_error(pair.tensor, judgement.ours),
            inherited=rel_l2(judgement.ours, want.tensors[value]),
            cost=None,
            cause=judgement.cause,
            _value=value,
            _verdict=judgement.verdict,
        )

    def _cost(self, value: Value) -> float:
        want, got = self.want, self.pairs[value].tensor
        if got.shape != value.shape:
            return math.inf
        true, ours = want.tensors[value], self.found[value][1].ours
        a, b, c = (x.values().astype(np.float64) for x in (got, ours, true))
        moved = np.where((a == b) | masked(a, b), c, c + (a - b) if value.dtype.is_float else a)
        changed = want.context.apply("cast", want.runtime.upload(moved, f64), value.dtype)
        after = want.rerun({value: changed}) | {value: changed}
        return max(rel_l2(after[x], want.tensors[x]) for x in want.graph.outputs)


def _is_blank(x: Tensor) -> bool:
    """Whether it has no number to compare."""
    return bool(np.isnan(x.values()).all())


def _is_light(subgraph: Graph) -> bool:
    return all(x.op.kind in ("elementwise", "cast", "reduction", "view") for x in subgraph.applies)


def _error(got: Tensor, want: Tensor) -> float:
    return rel_l2(got, want) if got.shape == want.shape else math.inf


def _unmatched(got: Activations, taken: set[int]) -> list[str]:
    """A copy of a matched tensor is matched, as where a module and its last layer are dumped."""
    if len(taken) == len(got.items):
        return []
    digests = [hash(x.tensor.stored().tobytes()) for x in got.items]
    seen = {digests[at] for at in taken}
    return [_title(got, at) for at, digest in enumerate(digests) if digest not in seen]


def _title(got: Activations, at: int) -> str:
    item = got.items[at]
    return item.name or item.node or f"output {item.output}"


def _is_quantized(model: object) -> bool:
    """Whether it keeps most of its weights in 8 bits or fewer, or quantises its activations."""
    if not isinstance(model, Model):
        return False
    weights = model.weights.entries.values()
    small = sum(x.size for x in weights if x.dtype.bits <= 8 and x.dtype is not bool_)
    return 4 * small > sum(x.size for x in weights) or any("Quantize" in op for op in model.ops)


def _changed_weight(want: Recording, got: Model | None, subgraph: Graph) -> str:
    """A weight of the subgraph that got has under the same name, with other values."""
    if got is None or not isinstance(want.function, Model):
        return ""
    nodes, weights = {x.node for x in want.inside(subgraph)}, want.function.weights
    read = (name for node in want.function.nodes if node.name in nodes for name in node.inputs)
    for name in (x for x in read if x in weights.entries and x in got.weights.entries):
        ours, theirs = (x.take(name, want.runtime) for x in (weights, got.weights))
        if ours.shape == theirs.shape and ours.dtype.is_float and theirs.dtype.is_float:
            dtype = narrowest(ours.dtype, theirs.dtype)
            a, b = (want.context.apply("cast", x, dtype).values() for x in (ours, theirs))
            # A converter may clamp what a narrow float cannot hold.
            if count := np.count_nonzero(np.abs(a - b) > dtype.smallest_normal):
                return f"the weight `{name}` differs in {count:,} of {ours.size:,} elements"
    return ""
