"""One graph on many targets: their answers, their errors, and who agrees with whom."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from tensorsh.bridges import workers
from tensorsh.bridges.running import Answer, Request, run_in_tensorsh
from tensorsh.bridges.targets import (
    FRAMEWORKS,
    TENSORSH,
    Settings,
    Target,
    takes_onnx,
    targets_named,
)
from tensorsh.core.dtypes import widest
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.diagnosis.comparison import comparison
from tensorsh.ir.arguments import leaves
from tensorsh.ir.graph import Graph
from tensorsh.ir.interpreter import NOWHERE, Site
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import open_device
from tensorsh.ops.arithmetic import div, floor_divide
from tensorsh.ops.conversions import array
from tensorsh.runtime.context import Context
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.shadowing import Widening


class Row(Report):
    """One target's answer. After a `failure`, the fields below that are None."""

    on: str
    version: str | None
    failure: str | None
    formulas: tuple[str, ...] | None  # The ops that it lacks, and ran as tensorsh's formulas.
    value: Tensor | None
    group: str | None  # Rows with the same letter have the same dtype, shape and bits.
    max_ulp: float | None  # Against the reference, in the value's own dtype.
    rel_l2: float | None
    _errors: comparison.Errors | None


class Difference(NamedTuple):
    """How a group's value differs from that of the first group, if their shapes are equal."""

    group: str
    mismatches: int
    at: tuple[int, ...]
    ours: float
    first: float


class Answers(Report):
    """The table of one result."""

    agree: bool  # Whether every row has an answer, and the same one.
    rows: list[Row]
    reference: Tensor | None
    _reference_failure: str | None
    _differences: list[Difference]
    _notes: list[str]
    _sources: dict[str, str]


class Several(Report):
    """The tables of an expression that has several results."""

    tables: list[Answers]


def across(
    context: Context,
    graph: Graph,
    chosen: Sequence[Target] | None,
    settings: Settings,
    with_sources: bool = False,
) -> list[Answers]:
    """A table for each output, over the chosen targets or else all that are installed."""
    absent = [] if chosen else [name for name in FRAMEWORKS if settings.python(name) is None]
    present = [name for name in (TENSORSH, *FRAMEWORKS) if name not in absent]
    targets = list(dict.fromkeys(chosen or [x for name in present for x in targets_named(name)]))
    requests = {
        name: Request(context, graph, name, settings)
        for name in dict.fromkeys(target.framework for target in targets)
        if name != TENSORSH
    }
    answers = _ask(graph, targets, requests, context.runtime)
    runtime = Runtime(open_device("cpu"), threads=context.runtime.threads)
    references: Sequence[Tensor | None]
    try:
        references, failure = _in_f64(graph, runtime), None
    except TensorshError as error:
        references, failure = [None] * len(graph.outputs), error.cause
    tables = [_table(runtime, answers, k, reference) for k, reference in enumerate(references)]
    for table in tables:
        table._reference_failure, table._notes, table._sources = failure, [], {}
    tables[-1]._notes = _notes(graph, answers, absent)
    if with_sources:
        tables[-1]._sources = {name: x.text for name, x in requests.items() if x.text}
    return tables


def _in_f64(graph: Graph, runtime: Runtime) -> list[Tensor]:
    widening = _Reference(graph, runtime)
    return [widening.tensor(x.to(runtime.device)) for x in graph.run(widening)]


class _Reference(Widening):
    """Every float is an f64 throughout, and integers stay as they are."""

    def __init__(self, graph: Graph, runtime: Runtime) -> None:
        super().__init__(runtime, lambda dtype: widest(dtype) if dtype.is_inexact else dtype)
        self._recorded = iter(graph.applies)

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        recorded = next(self._recorded)
        if not op.bound_to_dtype:
            return super().apply(op, arguments, site)
        pairs = zip(leaves(arguments, Tensor), recorded.operands, strict=True)
        operands = [self.runtime.apply(array, (x, like.dtype)) for x, like in pairs]
        return self.runtime.apply(op, recorded.arguments(operands), site)


def _ask(
    graph: Graph, targets: Sequence[Target], requests: dict[str, Request], runtime: Runtime
) -> list[Answer]:
    """The frameworks work side by side, each through its own targets in turn."""

    def ask(name: str) -> list[Answer]:
        return [requests[name].send(x) for x in targets if x.framework == name and not stopped]

    stopped = False
    with ThreadPoolExecutor(len(FRAMEWORKS)) as pool:
        try:
            pending = [pool.submit(ask, name) for name in requests]
            answers = [
                run_in_tensorsh(graph, x, runtime) for x in targets if x.framework == TENSORSH
            ]
            answers += [answer for future in pending for answer in future.result()]
        except BaseException:
            stopped = True
            workers.kill_busy()
            raise
    return sorted(answers, key=lambda answer: targets.index(answer.target))


def _table(
    runtime: Runtime, answers: Sequence[Answer], output: int, reference: Tensor | None
) -> Answers:
    groups: list[tuple[Tensor, comparison.Errors | None]] = []
    rows = []
    for answer in answers:
        value, group, errors = answer.outputs[output] if answer.outputs else None, None, None
        if value is not None:
            same = (k for k, (other, _) in enumerate(groups) if _same(runtime, value, other))
            number = next(same, len(groups))
            if number == len(groups):
                if reference is not None and reference.shape == value.shape:
                    errors = comparison.errors(runtime, value, reference)
                groups.append((value, errors))
            (value, errors), group = groups[number], _letter(number)
        rows.append(
            Row(
                on=str(answer.target),
                version=answer.version,
                failure=answer.failure,
                formulas=None if answer.failure else answer.formulas,
                value=value,
                group=group,
                max_ulp=errors and errors.max_ulp,
                rel_l2=errors and errors.rel_l2,
                _errors=errors,
            )
        )
    differences = [
        _difference(runtime, _letter(number), value, groups[0][0])
        for number, (value, _) in enumerate(groups)
        if number and value.shape == groups[0][0].shape
    ]
    return Answers(
        agree=all(row.group == _letter(0) for row in rows),
        rows=rows,
        reference=reference,
        _differences=[difference for difference in differences if difference],
    )


def _same(runtime: Runtime, a: Tensor, b: Tensor) -> bool:
    alike = a.dtype is b.dtype and a.shape == b.shape
    return alike and (not a.size or comparison.identical(runtime, a, b))


def _letter(number: int) -> str:
    return chr(ord("A") + number) if number < 26 else f"Z{number - 25}"


def _difference(runtime: Runtime, group: str, value: Tensor, first: Tensor) -> Difference | None:
    found = comparison.compare(runtime, value, first)
    if (at := found.worst_ulp) is None:
        return None
    ours, theirs = (Tensor.of(x.array[(*at, ...)], x.dtype, x.device) for x in (value, first))
    return Difference(group, found.mismatches, at, ours.item(), theirs.item())


def _notes(graph: Graph, answers: Sequence[Answer], absent: Sequence[str]) -> list[str]:
    floors = any(
        apply.lowered.outputs[0].dtype.kind == "int"
        and (apply.op is floor_divide or (apply.op is div and "floor" in apply.arguments()[2:]))
        for apply in graph.applies
    )
    notes, frameworks = [], {x.target.framework for x in answers} - {TENSORSH}
    if floors and any(map(takes_onnx, frameworks)):
        notes.append("ONNX's one integer division, Div, truncates; `export` corrects it to floor")
    lacking: dict[str, list[str]] = {}
    for name, ops in {x.target.framework: x.formulas for x in answers if x.formulas}.items():
        lacking.setdefault(", ".join(f"`{op}`" for op in ops), []).append(name)
    for lacked, names in lacking.items():
        verb = "lack" if len(names) > 1 else "lacks"
        notes.append(
            f"{', '.join(names)} {verb} {lacked} as called here, and ran tensorsh's formula"
        )
    return notes + [f"not installed: {', '.join(absent)}"] * bool(absent)
