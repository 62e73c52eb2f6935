"""A program of named ops. Graph mode runs one, and the tools transform, export or explain one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from tensorsh.ir.interpreter import Interpreter, Site
from tensorsh.ir.lowering import Lowered
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor, tensors_of
from tensorsh.ir.value import Value
from tensorsh.kernels.device import Device

_serials = count()


class Apply:
    """An op, applied to its arguments at some place in the source."""

    __slots__ = ("__weakref__", "interpreter", "lowered", "op", "operands", "serial", "site")

    def __init__(
        self,
        op: AnyOp,
        lowered: Lowered,
        operands: list[Value],
        site: Site,
        interpreter: Interpreter,
    ) -> None:
        self.op = op
        self.lowered = lowered  # Holds the other arguments, and the types of the results.
        self.operands = operands
        self.site = site
        self.interpreter = interpreter  # The one that recorded it.
        self.serial = next(_serials)
        for value in operands:
            if value.buffer:
                value.buffer.users.add(self)

    def arguments(self, operands: Sequence[Any] | None = None) -> list[Any]:
        """One for each parameter, with `operands` in the place of the op's own."""
        return self.lowered.arguments_with(self.operands if operands is None else operands)

    def result(self, position: int, device: Device) -> Value:
        node = self.lowered.outputs[position]
        value = Value(node.dtype, node.shape, device)
        value.source, value.position = self, position
        return value

    def results(self, device: Device) -> list[Tensor]:
        return [Tensor(self.result(at, device)) for at in range(len(self.lowered.outputs))]


class Graph:
    """The applied ops that the outputs need, in the order written. Dead code is left out.

    The walk back from the outputs stops at the values that `is_input` picks.
    """

    def __init__(self, outputs: Sequence[Value], is_input: Callable[[Value], bool]) -> None:
        self.outputs = list(outputs)
        # Each op's results by position. One that nothing needs is left out.
        self.results: dict[Apply, dict[int, Value]] = {}
        inputs, stack = set[Value](), list(outputs)
        while stack:
            value = stack.pop()
            if value.source is None or is_input(value):
                inputs.add(value)
                continue
            if value.source not in self.results:
                self.results[value.source] = {}
                stack += value.source.operands
            self.results[value.source][value.position] = value
        self.applies = sorted(self.results, key=lambda apply: apply.serial)
        used = [*(x for apply in self.applies for x in apply.operands), *outputs]
        self.inputs = [value for value in dict.fromkeys(used) if value in inputs]

    def live_results(self) -> list[Value]:
        """The outputs, and the intermediate results that a tensor still refers to."""
        results = (x for found in self.results.values() for x in found.values())
        return [x for x in results if x.is_held or x in self.outputs]

    def run(
        self, interpreter: Interpreter, inputs: Mapping[Value, Tensor] | None = None
    ) -> list[Tensor]:
        """Replay the graph on an interpreter. An input that is not given keeps its own value.

        Each result is released after its last use, so only live tensors take memory.
        """
        given = inputs or {}
        known = {x: given[x] if x in given else Tensor.holding(x) for x in self.inputs}
        last_use: dict[Value, Apply | None] = {x: a for a in self.applies for x in a.operands}
        last_use |= dict.fromkeys(self.outputs)
        for apply in self.applies:
            arguments = apply.arguments([known[x] for x in apply.operands])
            with apply.site.blamed():
                results = tensors_of(interpreter.apply(apply.op, arguments, apply.site))
            known.update((value, results[at]) for at, value in self.results[apply].items())
            del arguments, results
            for operand in apply.operands:
                if last_use[operand] is apply:
                    known.pop(operand, None)
        return [known[x] for x in self.outputs]
