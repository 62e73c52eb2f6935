"""A fused group as a device sees it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tensorsh.core.dtypes import DType
from tensorsh.kernels.attributes import Attributes
from tensorsh.kernels.node import Node, Shape, topological
from tensorsh.kernels.primitives import REDUCTIONS, Primitive
from tensorsh.kernels.verifier import verified_program


class _StepFields(NamedTuple):
    op: Primitive
    dtype: DType
    args: tuple[int, ...]  # Earlier steps, by position.
    attr: object = None


class Step(_StepFields, Attributes):
    __slots__ = ()


@dataclass(frozen=True)
class Program:
    """Straight-line code for one element. It holds no sizes and none of the user's numbers."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """A program is a key of several caches at each launch."""
        return hash((self.steps, self.outputs))

    @staticmethod
    def of(outputs: Collection[Node], operands: Sequence[Node] = ()) -> Program:
        """Flatten the graph between `operands` and `outputs`, merging repeated steps."""
        positions = {node: position for position, node in enumerate(operands)}
        steps: dict[Step, int] = {}
        numbers: dict[Node, int] = {}
        for node in topological(outputs, positions):
            if node in positions:
                step = Step("index" if node.op == "index" else "input", node.dtype, ())
                step = step._replace(attr=positions[node])
            elif node.op == "copy":
                numbers[node] = numbers[node.args[0]]
                continue
            else:
                attr = None if node.op in REDUCTIONS else node.attr
                step = Step(node.op, node.dtype, tuple(numbers[arg] for arg in node.args), attr)
            numbers[node] = steps.setdefault(step, len(steps))
        return verified_program(Program(tuple(steps), tuple(numbers[node] for node in outputs)))

    def graph(self) -> list[Node]:
        """The outputs as shapeless nodes, for a pass to rewrite and flatten again."""
        nodes: list[Node] = []
        for op, dtype, args, attr in self.steps:
            nodes.append(Node(op, tuple(nodes[arg] for arg in args), dtype, (), attr))
        return [nodes[output] for output in self.outputs]


def slow_path(needed: Node, usual: Node, function: Callable[..., Node], *operands: Node) -> Node:
    """`select(needed, function(*operands), usual)`, but the function runs only where needed."""
    parameters = [Node("input", (), x.dtype) for x in operands]
    program = Program.of([function(*parameters)], parameters)
    return Node("slow_path", (needed, usual, *operands), usual.dtype, usual.shape, program)


class Ramp(NamedTuple):
    """The operand of an `index` step: an array without memory, whose values are its offsets."""

    shape: Shape
    strides: Shape


class Kernel:
    """A program over a space. Operands broadcast to `shape`, and every reduction folds `axes`.

    An output has the space's shape, or a row's: that shape with size 1 along `axes`. Reductions
    are read by other steps only where the device's `fuses_rows` allows it. Where it does not, a
    row-shaped output is always a reduction itself.
    """

    def __init__(
        self, program: Program, shape: Shape, axes: Shape, output_shapes: Sequence[Shape]
    ) -> None:
        self.program = program
        self.shape = shape
        self.axes = axes
        self.size = math.prod(shape)
        self.outputs = [
            (program.steps[step].dtype, output_shape)
            for step, output_shape in zip(program.outputs, output_shapes, strict=True)
        ]
        self.prepared: dict[Hashable, Any] = {}  # Whatever a device keeps between launches.

    @cached_property
    def has_exact_sums(self) -> bool:
        return any(step.op == "exact_sum" for step in self.program.steps)

    @cached_property
    def depends_on_order(self) -> bool:
        """Whether the order of a reduction can change its bits."""
        steps = self.program.steps
        return any(x.op in ("sum", "prod", "scan") and x.dtype.is_float for x in steps)

    @cached_property
    def needs_whole_rows(self) -> bool:
        """Whether there is more to a row than bare reductions, whose parts can be folded later."""
        if any(step.op == "scan" for step in self.program.steps):
            return True
        reduces = [step.op in REDUCTIONS for step in self.program.steps]
        return any(reduces[arg] for step in self.program.steps for arg in step.args) or any(
            reduces[step] != (shape != self.shape)
            for step, (_, shape) in zip(self.program.outputs, self.outputs, strict=True)
        )


def row_shape(shape: Shape, axes: Collection[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def c_strides(shape: Sequence[int], itemsize: int = 1) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def identity(reduction: Primitive, dtype: DType) -> int | float:
    """The value that a reduction starts from."""
    if reduction in ("sum", "prod"):
        return int(reduction == "prod")
    if dtype.is_float:
        return -math.inf if reduction == "max" else math.inf
    return dtype.min if reduction == "max" else dtype.max
