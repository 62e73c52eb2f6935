"""Take a composite op apart: into other named ops, or all the way into primitives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.arithmetic import Arithmetic
from tensorsh.ir import ambient
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels.device import Device
from tensorsh.kernels.node import Node

_OPERAND = Tensor | WeakScalars


def decompose(op: AnyOp, arguments: Sequence[Any], interpreter: Interpreter) -> Any:
    """Apply the ops that a composite is made of. Its rule becomes a cast at each end."""
    caller = ambient.caller()
    with caller.using(interpreter):
        if op.rule:
            operands = replaced(list(leaves(arguments, _OPERAND)), Tensor, _input_node)
            dtype = op.rule.result(*operands)
            inner = op.rule.enter(dtype, *operands)[0].dtype
            arguments = replaced(arguments, _OPERAND, lambda x: _cast(x, inner))
        positional, keywords = op.spread(arguments)
        result = op.function(*positional, **keywords)
        return _cast(result, dtype) if op.rule and op.rule.rounds else result


def _cast(x: Any, dtype: Any) -> Any:
    same = isinstance(x, Tensor) and x.dtype is dtype
    return x if same else ambient.caller().apply("cast", x, dtype)


def _input_node(x: Tensor) -> Node:
    return Node("input", (), x.dtype, x.shape)


def primitives_of(op: AnyOp, device: Device, arithmetic: Arithmetic, *arguments: Any) -> Any:
    """Any op on nodes. Where its `arithmetic` is left out, the one in force stands in."""
    bound = [
        arithmetic if parameter.name == "arithmetic" and argument is None else argument
        for parameter, argument in zip(op.parameters, arguments, strict=True)
    ]
    if not op.is_composite:
        positional, keywords = op.spread(bound)
        return op.lower(*positional, **keywords)
    inliner = _Inliner(device, arithmetic)
    return inliner.nodes(decompose(op, replaced(bound, Node, inliner.tensor), inliner))


class _Inliner(Interpreter):
    """Its tensors are placeholders, each of which stands for a node."""

    def __init__(self, device: Device, arithmetic: Arithmetic) -> None:
        self.device, self.arithmetic = device, arithmetic
        self._nodes: dict[Value, Node] = {}

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        nodes = replaced(list(arguments), Tensor, self.nodes)
        result = primitives_of(op, self.device, self.arithmetic, *nodes)
        return self.tensor(result) if isinstance(result, Node) else _like(result, self.tensor)

    def tensor(self, node: Node) -> Tensor:
        value = Value(node.dtype, node.shape, self.device)
        self._nodes[value] = node
        return Tensor(value)

    def nodes(self, result: Any) -> Any:
        return (
            self._nodes[result.value] if isinstance(result, Tensor) else _like(result, self.nodes)
        )


def _like(results: Sequence[Any], change: Any) -> Any:
    """Several results, changed, in a tuple that keeps their names."""
    return getattr(type(results), "_make", tuple)(map(change, results))
