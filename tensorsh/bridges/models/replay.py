"""Run a model again from its plans, without walking its nodes.

Dispatching a node often takes longer than its kernel. So when inputs of the same types come a
second time, the model is traced with placeholders. If that needs no values and has no effect, the
trace holds for all such inputs. Graph mode fuses it, and pynative mode runs it op by op.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tensorsh.compiler.plan import Plan
from tensorsh.core.errors import TensorshError
from tensorsh.ir.arguments import leaves
from tensorsh.ir.graph import Apply, Graph
from tensorsh.ir.interpreter import NOWHERE, Site
from tensorsh.ir.lowering import Lowered
from tensorsh.ir.op import AnyOp, Definition
from tensorsh.ir.tensor import Tensor, tensors_of
from tensorsh.ir.value import Value
from tensorsh.runtime.context import Context
from tensorsh.runtime.lazy import changed
from tensorsh.runtime.planning import plan_of
from tensorsh.runtime.runtime import Runtime, note_views
from tensorsh.runtime.tracing import Tracer

Run = Callable[[Mapping[str, Tensor]], list[Tensor]]

_MOST_SIGNATURES = 16
_MOST_FOLDED = 1 << 18  # Elements. A larger constant is computed at each call, and not kept.


class Replays:
    """One model's replays, keyed by the runtime's settings and the types of the inputs."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Replay | None] = {}
        self._met: set[Hashable] = set()

    def run(self, context: Context, inputs: Mapping[str, Tensor], walk: Run) -> list[Tensor]:
        runtime = context.runtime
        types = tuple((x.dtype, x.shape) for x in inputs.values())
        key = runtime.mode, runtime.device, runtime.arithmetic, types
        if key not in self._met:
            if len(self._met) >= _MOST_SIGNATURES:
                self._met, self._known = set(), {}
            self._met.add(key)
        elif key not in self._known:
            self._known[key] = _traced(context, inputs, walk)
        if replay := self._known.get(key):
            with suppress(TensorshError):  # The walk then fails too, and names the node.
                return replay.run(runtime, [x.to(runtime.device).value for x in inputs.values()])
        return walk(inputs)


class _Recorder(Tracer):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(changed(runtime, "pynative"))
        self.guarded: list[Value] = []  # Such an op may fail, even if nothing reads its result.
        self.is_pure = True

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        result = super().apply(op, arguments, site)
        results = tensors_of(result)
        is_constant = all(
            x.value.source is None and x.value.data is not None
            for x in leaves(list(arguments), Tensor)
        )
        if is_constant and sum(x.size for x in results) <= _MOST_FOLDED:
            result = self.runtime.apply(op, arguments, site)
            self.runtime.flush()
        elif (source := results[0].value.source) and source.lowered.guards:
            self.guarded.append(results[0].value)
        return result

    def call_host(
        self, function: Definition[..., Any], arguments: Sequence[Any], run: Callable[[], Any]
    ) -> Any:
        self.is_pure = False
        raise TensorshError(f"`{function.name}` may have an effect")


class _Stage(NamedTuple):
    checked: tuple[Lowered, list[Value]] | None  # Its first op, if that has guards.
    work: Plan | Lowered
    reads: list[Value]
    writes: list[Value | None]
    frees: list[Value]


class _Replay(NamedTuple):
    inputs: list[Value]
    stages: list[_Stage]
    outputs: list[Value]

    def run(self, runtime: Runtime, inputs: Sequence[Value]) -> list[Tensor]:
        """A value that is not among those known is a constant, and has its own data."""
        known, options = dict(zip(self.inputs, inputs, strict=True)), runtime.options
        for checked, work, reads, writes, frees in self.stages:
            if checked:
                checked[0].check([known.get(x, x) for x in checked[1]], options)
            arrays = work.run([known.get(x, x) for x in reads], options)
            for x, array in zip(writes, arrays, strict=True):
                if x is not None:
                    known[x] = Value(x.dtype, x.shape, x.device, array)
            for x in frees:
                known.pop(x, None)
        results = [runtime.wrap(known.get(x, x).array, x.dtype) for x in self.outputs]
        note_views([x.value for x in results], inputs)
        return results


def _traced(context: Context, inputs: Mapping[str, Tensor], walk: Run) -> _Replay | None:
    recorder = _Recorder(context.runtime)
    placeholders = {name: recorder.placeholder(x.dtype, x.shape) for name, x in inputs.items()}
    try:
        with context.using(recorder):
            outputs = [x.value for x in walk(placeholders)]
    except TensorshError:
        return None
    if not recorder.is_pure:
        return None
    graph = Graph([*outputs, *recorder.guarded], recorder.is_outside)
    stages = list(_stages(graph, context.runtime))
    last_reader = {x: s for s in stages for x in (*s.reads, *(s.checked[1] if s.checked else ()))}
    for x in last_reader.keys() - set(outputs):
        last_reader[x].frees.append(x)
    return _Replay([x.value for x in placeholders.values()], stages, outputs)


def _stages(graph: Graph, runtime: Runtime) -> Iterator[_Stage]:
    """A guard reads values, so an op that has one begins a stage."""
    groups: list[list[Apply]] = []
    for apply in graph.applies:
        if not groups or apply.lowered.guards or runtime.mode != "graph":
            groups.append([])
        groups[-1].append(apply)
    last_group = {x: at for at, group in enumerate(groups) for a in group for x in a.operands}
    last_group |= dict.fromkeys(graph.outputs, len(groups))
    for at, group in enumerate(groups):
        first, members = group[0], set(group)
        checked = (first.lowered, first.operands) if first.lowered.guards else None
        if len(group) == 1:
            results = map(graph.results[first].get, range(len(first.lowered.outputs)))
            yield _Stage(checked, first.lowered, first.operands, [*results], [])
        else:
            made = [x for apply in group for x in graph.results[apply].values()]
            part = Graph([x for x in made if last_group[x] > at], lambda x: x.source not in members)  # noqa: B023
            yield _Stage(checked, plan_of(part, runtime.device), part.inputs, [*part.outputs], [])
