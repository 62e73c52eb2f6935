"""The graph of named ops that graph mode records, and its expansion into primitives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorsh.ir.tensor import Cell
from tensorsh.kernels.node import Node, topological
from tensorsh.runtime.lowering import Lowered

if TYPE_CHECKING:
    from tensorsh.runtime.runtime import Runtime

Source = tuple[int, int]  # An op's number and which result of it, or -1 and an input's number.


class Call:
    """An op that has been checked and not yet run."""

    __slots__ = ("label", "lowered", "operands", "runtime", "serial")

    def __init__(
        self, runtime: Runtime, lowered: Lowered, operands: list[Cell], serial: int, label: Any
    ) -> None:
        self.runtime = runtime
        self.lowered = lowered
        self.operands = operands
        self.serial = serial
        self.label = label  # Whatever names the op for `:graph`.


class Structure(NamedTuple):
    """A graph without its data: equal structures share one plan."""

    ops: tuple[tuple[Lowered, tuple[Source, ...]], ...]
    outputs: tuple[Source, ...]


class Graph:
    """The recorded calls that some cells need, each distinct one once. Dead work is never met."""

    def __init__(self, wanted: Sequence[Cell]) -> None:
        self.inputs: list[Cell] = []
        self.calls: list[Call] = []
        self._input_numbers: dict[Cell, int] = {}
        self._op_numbers: dict[Call, int] = {}
        ops: dict[tuple[Lowered, tuple[Source, ...]], int] = {}
        for call in sorted({cell.call for cell in unfinished(wanted)}, key=_serial):
            assert call is not None
            op = (call.lowered, tuple([self._source(cell) for cell in call.operands]))
            self._op_numbers[call] = ops.setdefault(op, len(ops))
            if len(self.calls) < len(ops):
                self.calls.append(call)
        self.structure = Structure(tuple(ops), tuple([self._source(cell) for cell in wanted]))

    @property
    def cacheable(self) -> bool:
        return all(lowered.cacheable for lowered, _ in self.structure.ops)

    def _source(self, cell: Cell) -> Source:
        if cell.call is not None:
            return self._op_numbers[cell.call], cell.position
        if cell not in self._input_numbers:
            self._input_numbers[cell] = len(self.inputs)
            self.inputs.append(cell)
        return -1, self._input_numbers[cell]

    def expand(self) -> list[Node]:
        """Join the ops' primitives into one graph."""
        inputs = [Node("input", (), x.dtype, x.shape, at) for at, x in enumerate(self.inputs)]
        results: dict[int, list[Node]] = {-1: inputs}
        for number, (lowered, sources) in enumerate(self.structure.ops):
            copies: dict[Node, Node] = {}
            for node in topological(lowered.outputs):
                if node.op == "input":
                    op, position = sources[node.attr]
                    copies[node] = results[op][position]
                else:
                    copies[node] = node.with_args(tuple(copies[arg] for arg in node.args))
                    copies[node].origin = number
            results[number] = [copies[node] for node in lowered.outputs]
        return [results[op][position] for op, position in self.structure.outputs]


def unfinished(wanted: Sequence[Cell]) -> list[Cell]:
    """The cells without data that the wanted ones depend on, themselves included."""
    found: dict[Cell, None] = {}
    stack = list(wanted)
    while stack:
        cell = stack.pop()
        if cell.call is not None and cell not in found:
            found[cell] = None
            stack += cell.call.operands
    return list(found)


def _serial(call: Call | None) -> int:
    return call.serial if call else -1
