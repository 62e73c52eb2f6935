"""One maths library above every device, written in exact primitives.

NumPy's functions change their last bits from one CPU to the next, and CUDA's differ again. These
give the same bits everywhere, and fuse into the loop around them. A library step's `accuracy` says
whose code it runs:

f32   `single`: good to 2e-9 in f64, so that an f32 or a narrower float is then rounded once
f64   `double`: good to about one ULP of f64
None  the device's own, unless the step is an f32, or a `logaddexp`, which no device has
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from tensorsh.core.dtypes import f32, f64
from tensorsh.kernels.maths import double, single
from tensorsh.kernels.node import Node, apply, rewrite, topological
from tensorsh.kernels.primitives import LIBRARY, Library
from tensorsh.kernels.program import Program, Step


def portable(op: Library, *operands: Node) -> Node:
    """A function of f64 to its full accuracy, with the same bits on every device."""
    node = apply(op, *operands)
    assert op in double.FUNCTIONS and node.dtype is f64
    return Node(op, node.args, f64, node.shape, f64)


def made_portable(result: Node, operands: Collection[Node]) -> Node:
    """`result` with our functions in the place of the device's, back as far as the operands."""
    rebuilt, stop = dict[Node, Node](), set(operands)
    for node in topological([result], stop):
        if node in stop:
            rebuilt[node] = node
            continue
        rebuilt[node] = copy = node.with_args(tuple(rebuilt[arg] for arg in node.args))
        if node.op in LIBRARY and node.dtype is f64 and not node.accuracy:
            accuracy = f64 if node.op in double.FUNCTIONS else f32
            rebuilt[node] = Node(node.op, copy.args, f64, node.shape, accuracy)
    return rebuilt[result]


def applies(program: Program) -> bool:
    return any(map(_function, program.steps))


def expand(program: Program) -> Program:
    """Write out the library steps that are not the device's."""

    def written_out(node: Node) -> Node:
        function = _function(node)
        if function is None:
            return node
        return function(*(arg.convert(f64) for arg in node.args)).convert(node.dtype)

    return Program.of(rewrite(program.graph(), written_out)) if applies(program) else program


def _function(step: Node | Step) -> Callable[..., Node] | None:
    if step.op not in LIBRARY or not step.dtype.is_float:
        return None
    if f32 in (step.dtype, step.accuracy):
        return single.FUNCTIONS.get(step.op)
    return double.FUNCTIONS[step.op] if step.accuracy or step.op == "logaddexp" else None
