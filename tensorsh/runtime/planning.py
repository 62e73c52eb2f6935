"""A graph of named ops as one fused plan."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tensorsh.compiler.plan import Plan, shared_plan
from tensorsh.ir.graph import Graph
from tensorsh.ir.value import Value
from tensorsh.kernels.device import Device
from tensorsh.kernels.node import Node, topological

_CACHED_PLANS = 512

_plans: dict[Hashable, Plan] = {}


def plan_of(graph: Graph, device: Device) -> Plan:
    """Graphs that differ only in their data share a plan, in which `origin` numbers their ops."""
    repeats, structure = _structure(graph)
    key = device, structure
    if key not in _plans:
        plan = shared_plan(_primitives(graph, repeats), device)
        if not all(apply.lowered.cacheable for apply in graph.applies):
            return plan
        if len(_plans) >= _CACHED_PLANS:
            _plans.clear()
        _plans[key] = plan
        return plan
    return _plans[key]


def value_numbers(graph: Graph) -> list[int]:
    """For each op, the number of the first identical one: common subexpressions share it."""
    return _structure(graph)[0]


def _structure(graph: Graph) -> tuple[list[int], Hashable]:
    places: dict[Value, Hashable] = {value: at for at, value in enumerate(graph.inputs)}
    steps: dict[Hashable, int] = {}
    repeats = []
    for at, apply in enumerate(graph.applies):
        repeats.append(steps.setdefault((apply.lowered, *[places[x] for x in apply.operands]), at))
        for position, value in graph.results[apply].items():
            places[value] = repeats[-1], position
    return repeats, (*steps.items(), *[places[x] for x in graph.outputs])


def _primitives(graph: Graph, repeats: Sequence[int]) -> list[Node]:
    """The ops' primitives as one graph. An op that repeats an earlier one shares its nodes."""
    nodes = {x: Node("input", (), x.dtype, x.shape, at) for at, x in enumerate(graph.inputs)}
    outputs: dict[int, list[Node]] = {}
    for apply, first in zip(graph.applies, repeats, strict=True):
        if first not in outputs:
            copies: dict[Node, Node] = {}
            for node in topological(apply.lowered.outputs):
                if node.op == "input":
                    copies[node] = nodes[apply.operands[node.position]]
                else:
                    copies[node] = node.with_args(tuple(copies[arg] for arg in node.args))
                    copies[node].origin = first
            outputs[first] = [copies[node] for node in apply.lowered.outputs]
        nodes.update((value, outputs[first][at]) for at, value in graph.results[apply].items())
    return [nodes[value] for value in graph.outputs]
