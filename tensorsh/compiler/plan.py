"""A primitive graph, optimised and put in order, ready to run again and again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from tensorsh.compiler import passes
from tensorsh.compiler.fusion import Group, fuse
from tensorsh.kernels import summation
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.node import Node, rewrite, topological
from tensorsh.kernels.primitives import FUSIBLE, LEAVES, VIEWS, Primitive
from tensorsh.kernels.program import Kernel, Program, Ramp
from tensorsh.kernels.verifier import verified


class Task(NamedTuple):
    work: Kernel | Node  # A node is a view or an opaque primitive.
    reads: list[int]
    writes: list[int]
    frees: list[int]
    origins: frozenset[int]  # The named ops that have a part in it.


_Pass = Callable[[Sequence[Node]], list[Node]]
_MOVES = VIEWS | {"input", "scatter"}
_LEAST_SHARE = 8  # A view of less than this part of its base would keep the rest alive for nothing.


class Plan:
    """Tasks over numbered slots. A slot is emptied after its last use."""

    def __init__(self, outputs: Sequence[Node], device: Device) -> None:
        ops = {node.op for node in topological(outputs)}
        only_moves = ops <= _MOVES  # As indexing in a loop does, with a new plan at every step.
        for run_pass in () if only_moves else _passes_for(ops):
            outputs = run_pass(verified(outputs))
        verified(outputs)
        self.device = device
        self.tasks: list[Task] = []
        self.inputs: list[tuple[int, int]] = []  # Slots, and the inputs that fill them.
        self.uploads: list[tuple[int, Any]] = []
        self.initial: list[Any] = []
        self.numbers: list[tuple[int, Any]] = []  # Slots, and the data of their scalar constants.
        self._slots: dict[Node, int] = {}
        self._schedule(outputs, {} if only_moves else fuse(outputs, device.fuses_rows))
        self.outputs = [self._slot(node) for node in outputs]
        self._compacted = [at for at, node in enumerate(outputs) if _is_small_view(node)]
        del self._slots
        last_reader = {slot: task for task in self.tasks for slot in task.reads}
        for slot in last_reader.keys() - set(self.outputs):
            last_reader[slot].frees.append(slot)

    def run(self, inputs: Any, options: Options, donated: Array = None) -> list[Array]:
        """`inputs[k].array` is asked for only if the plan reads it.

        `donated` is the array of an input that nothing needs afterwards, so its memory is free.
        """
        device = self.device
        slots = self.initial.copy()
        for slot, position in self.inputs:
            slots[slot] = inputs[position].array
        for slot, host in self.uploads:
            slots[slot] = device.upload(host)
        for work, reads, writes, frees, _ in self.tasks:
            operands = [slots[slot] for slot in reads]
            if isinstance(work, Kernel):
                arrays = summation.launch(device, work, operands, options)
                for slot, array in zip(writes, arrays, strict=True):
                    slots[slot] = array
                del arrays
            elif work.op == "routine":
                slots[writes[0]] = device.routine(work, operands, options)
            elif work.op == "gather":
                slots[writes[0]] = device.pick(operands[0], operands[1:], options.threads)
            elif work.op == "exact_cumsum":
                slots[writes[0]] = summation.cumulative_sum(device, work, operands[0], options)
            elif work.op == "matmul":
                slots[writes[0]] = device.matmul(work, operands, options)
            else:
                if work.op == "scatter":
                    free = operands[0] is donated and reads[0] in frees
                    operands[0] = donated = self._writable(operands[0], free, slots)
                slots[writes[0]] = device.run(work, operands)
            for slot in frees:
                slots[slot] = None
        results = [slots[slot] for slot in self.outputs]
        for at in self._compacted:
            results[at] = device.compact(results[at])
        return results

    def _writable(self, target: Array, free: bool, slots: list[Any]) -> Array:
        """A scatter writes in place if its target is dead, and no live view lies in it."""
        arrays = (x for x in slots if isinstance(x, type(target)))
        alone = free and sum(self.device.shares_memory(target, x) for x in arrays) == 1
        return target if alone else self.device.copy(target)

    def _schedule(self, outputs: Sequence[Node], stored: dict[Node, Group]) -> None:
        """Order the tasks depth first, so that each result is used soon after it is made."""
        stack = list(reversed(outputs))
        while stack:
            node = stack[-1]
            if node in self._slots or node.op in LEAVES:
                stack.pop()
                continue
            group = stored.get(node)
            operands = _operands(group) if group else list(node.args)
            waiting = [x for x in operands if x not in self._slots and x.op not in LEAVES]
            if waiting:
                stack += reversed(waiting)
            else:
                self._add_task(group or node, operands)

    def _add_task(self, work: Group | Node, operands: list[Node]) -> None:
        reads = [self._slot(node) for node in operands]
        results = work.outputs if isinstance(work, Group) else [work]
        writes = [self._slot(node) for node in results]
        if isinstance(work, Node):
            self.tasks.append(Task(work, reads, writes, [], frozenset([work.origin])))
            return
        program = Program.of(results, operands)
        kernel = Kernel(program, work.shape, work.axes, [node.shape for node in results])
        origins = frozenset(node.origin for node in work.nodes)
        self.tasks.append(Task(kernel, reads, writes, [], origins))

    def _slot(self, node: Node) -> int:
        if node not in self._slots:
            slot = self._slots[node] = len(self.initial)
            self.initial.append(None)
            if node.op == "input":
                self.inputs.append((slot, node.position))
            elif node.op == "index":
                self.initial[slot] = Ramp(node.shape, node.strides)
            elif node.op == "constant" and node.shape:
                self.uploads.append((slot, node.data))
            elif node.op == "constant":
                self.initial[slot] = np.asarray(node.data)[()]
                self.numbers.append((slot, node.data))
        return self._slots[node]


_SHARED_PLANS = 1024
_shared: dict[Hashable, tuple[Plan, dict[int, int]]] = {}


def shared_plan(outputs: Sequence[Node], device: Device) -> Plan:
    """Graphs that differ only in their scalar constants share their tasks, and so their kernels."""
    places = {node: at for at, node in enumerate(topological(outputs))}
    if all(node.op != "constant" for node in places):
        return Plan(outputs, device)
    numbers: dict[int, int] = {}  # By the identity of their data, which every pass keeps.
    values, structure = [], []
    for node in places:
        attr = node.attr
        if node.op == "routine" or (node.op == "constant" and node.shape):
            return Plan(outputs, device)
        if node.op == "constant":
            if id(attr) not in numbers:
                values.append(np.asarray(attr)[()])
            attr = numbers.setdefault(id(attr), len(numbers))
        args = [places[arg] for arg in node.args]
        structure.append((node.op, node.dtype, node.shape, attr, node.origin, *args))
    key = device, *structure, *[places[node] for node in outputs]
    found = _shared.get(key)
    if found is None:
        if len(_shared) >= _SHARED_PLANS:
            _shared.clear()
        plan = Plan(outputs, device)
        found = _shared[key] = plan, {slot: numbers[id(data)] for slot, data in plan.numbers}
    plan = copy(found[0])
    plan.initial = plan.initial.copy()
    for slot, number in found[1].items():
        plan.initial[slot] = values[number]
    return plan


def _operands(group: Group) -> list[Node]:
    """What a group reads, in the order that it first does."""
    outside = group.operands - group.nodes
    return [node for node in topological(group.outputs, outside) if node in outside]


def _is_small_view(node: Node) -> bool:
    base = node
    while base.op in VIEWS:
        base = base.args[0]
    return base is not node and node.size * _LEAST_SHARE <= base.size


def _store_leaves(outputs: Sequence[Node]) -> list[Node]:
    """Only a kernel can read a literal, a number or an index, so one copies it for the rest."""

    def in_memory(node: Node) -> Node:
        virtual = node.op in ("literal", "index") or (node.op == "constant" and not node.shape)
        return Node("copy", (node,), node.dtype, node.shape, None, node.origin) if virtual else node

    def store_operands(node: Node) -> Node:
        return node if node.op in FUSIBLE else node.with_args(tuple(map(in_memory, node.args)))

    return [in_memory(node) for node in rewrite(outputs, store_operands)]


def _passes_for(ops: set[Primitive]) -> list[_Pass]:
    """Only the passes that can change a graph of these ops, as a loop may plan at every step."""
    chosen: list[_Pass] = [passes.eliminate_common_subexpressions]
    if ops & VIEWS and ops & FUSIBLE:
        chosen += [passes.sink_views, passes.eliminate_common_subexpressions]
    return [*chosen, _store_leaves] if ops & LEAVES - {"input"} else chosen
