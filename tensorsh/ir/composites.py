"""Take a composite op apart: into other named ops, or all the way into primitives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorsh.compiler.complexes import not_for_complex, partwise
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.promotion import is_complex
from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType, f32, f64, holds
from tensorsh.ir import ambient
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels import maths
from tensorsh.kernels.device import Device
from tensorsh.kernels.node import Node
from tensorsh.kernels.rounding import flush_subnormals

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
    """Lower any op on nodes. An `arithmetic` argument that is left out defaults to this one."""
    if not op.takes_complex and any(map(is_complex, leaves(arguments, Node | WeakScalars | DType))):
        raise not_for_complex(op.name)
    bound = [
        arithmetic if parameter.name == "arithmetic" and argument is None else argument
        for parameter, argument in zip(op.parameters, arguments, strict=True)
    ]
    if not op.is_composite:
        own = next((x for x in bound if isinstance(x, Arithmetic)), arithmetic)
        flushes = own.ftz and _computes(op, bound)
        positional, keywords = op.spread(_flushed_operands(bound) if flushes else bound)
        result = op.lower(*positional, **keywords)
        if not flushes:
            return result
        return _mapped(result, _flushed)
    return (op.lowering or inlined)(op, device, arithmetic, *bound)


def inlined(op: AnyOp, device: Device, arithmetic: Arithmetic, *arguments: Any) -> Any:
    """A composite on nodes, as the primitives of the ops that it is made of."""
    inliner = _Inliner(device, arithmetic)
    result = inliner.nodes(decompose(op, replaced(arguments, Node, inliner.tensor), inliner))
    if type(result) is Node and result.dtype.is_float and result.dtype is not f64:
        return maths.made_portable(result, list(leaves(arguments, Node)))  # It may work in f64.
    return result


def _computes(op: AnyOp, arguments: list[Any]) -> bool:
    """Whether it computes, as opposed to creating, indexing, widening or working on bits."""
    operands = [x.dtype for x in leaves(arguments, Node)]
    if not operands or op.bound_to_dtype:
        return False
    if op.kind == "cast":
        return not all(holds(dtype, operands[0]) for dtype in leaves(arguments, DType))
    return op.kind in ("elementwise", "reduction") or not op.selects


def _flushed(x: Node) -> Node:
    return partwise(flush_subnormals, x)


def _flushed_operands(arguments: list[Any]) -> list[Any]:
    """A number is flushed if it is subnormal in the dtype where it joins the tensors."""
    floats = {x.dtype.part for x in leaves(arguments, Node) if x.dtype.is_inexact}
    least = (f32 if floats and f64 not in floats else f64).smallest_normal

    def flushed(x: Node | WeakScalars) -> Node | WeakScalars:
        if isinstance(x, Node):
            return _flushed(x)
        values = [v * 0 if type(v) is float and abs(v) < least else v for v in x.values]
        return WeakScalars(values, x.shape)

    result: list[Any] = replaced(arguments, Node | WeakScalars, flushed)
    return result


class _Inliner(Interpreter):
    """Its tensors are placeholders, each of which stands for a node."""

    def __init__(self, device: Device, arithmetic: Arithmetic) -> None:
        self.device, self.arithmetic = device, arithmetic
        self._nodes: dict[Value, Node] = {}

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        nodes = replaced(list(arguments), Tensor, self.nodes)
        result = primitives_of(op, self.device, self.arithmetic, *nodes)
        return _mapped(result, self.tensor)

    def tensor(self, node: Node) -> Tensor:
        value = Value(node.dtype, node.shape, self.device)
        self._nodes[value] = node
        return Tensor(value)

    def nodes(self, result: Any) -> Any:
        return _mapped(result, lambda x: self._nodes[x.value])


def _mapped(result: Any, change: Any) -> Any:
    """Change an op's result, or each of several. A named tuple keeps its names."""
    if isinstance(result, Node | Tensor):
        return change(result)
    return getattr(result, "_make", tuple)(map(change, result))
