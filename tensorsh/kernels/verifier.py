"""Check a graph or a program against the rules of `primitives`.

The tests turn this on. It then runs on each lowering, after each pass over a graph, and on each
program, which is what every pass over a kernel gives.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from types import UnionType
from typing import TYPE_CHECKING, Any, ForwardRef, get_args, get_origin

from tensorsh.core.dtypes import DType, bool_, f32, f64, i64
from tensorsh.kernels import primitives
from tensorsh.kernels.attributes import Attribute, Attributes
from tensorsh.kernels.node import Node, Shape, broadcast_shapes, topological
from tensorsh.kernels.primitives import (
    COMPARISONS,
    ELEMENTWISE,
    FUSIBLE,
    LEAVES,
    LIBRARY,
    OPAQUE,
    REDUCTIONS,
    VIEWS,
    Primitive,
)

if TYPE_CHECKING:
    from tensorsh.kernels.program import Program, Step

enabled = False

_IN_GRAPHS = (LEAVES | FUSIBLE | VIEWS | OPAQUE) - {"size"}
_IN_PROGRAMS = {"fma", *LEAVES, *FUSIBLE, *get_args(primitives.InKernel), "scan"}
_IN_PROGRAMS -= {"constant", "size", "copy"}
_ON_INTEGERS = get_args(primitives.Division) + get_args(primitives.Shift)
_BINARY = {
    *("add", "sub", "mul", "div", "and", "or", "xor", "maximum", "minimum"),
    *(*_ON_INTEGERS, *COMPARISONS, *get_args(primitives.OfTwo)),
}
# The kinds of dtype that each primitive computes on.
_NUMBERS = ("int", "uint", "float")
_KINDS: dict[Primitive, Collection[str]] = {
    **dict.fromkeys([*get_args(primitives.Arithmetical), *COMPARISONS, *REDUCTIONS], _NUMBERS),
    **dict.fromkeys([*get_args(primitives.OnFloats), *LIBRARY], ("float",)),
    **dict.fromkeys([*_ON_INTEGERS, "sort", "argsort"], ("int", "uint")),
    **dict.fromkeys(get_args(primitives.Logical), ("int", "uint", "bool")),
    **dict.fromkeys(("maximum", "minimum", "power", "cumsum"), _NUMBERS),
}


def verified(outputs: Sequence[Node]) -> Sequence[Node]:
    for node in topological(outputs) if enabled else ():
        assert node.op in _IN_GRAPHS, f"{node} does not belong in a graph"
        assert _has_its_attribute(node, "position" if node.op == "index" else None), (
            f"{node} has the attribute {node.attr!r}"
        )
        assert _is_well_typed(node, [x.dtype for x in node.args]), f"{node} of {node.args}: dtypes"
        assert _is_well_shaped(node, [x.shape for x in node.args]), f"{node} of {node.args}: shapes"
    return outputs


def verified_program(program: Program) -> Program:
    for at, step in enumerate(program.steps) if enabled else ():
        assert step.op in _IN_PROGRAMS, f"{step} does not belong in a kernel"
        assert not step.dtype.is_complex, f"{step} is complex"
        assert all(0 <= arg < at for arg in step.args), f"{step} reads a later step"
        # The kernel has the axes of its reductions.
        assert step.op in REDUCTIONS or _has_its_attribute(step, "strides"), (
            f"{step} has the wrong attribute"
        )
        operands = [program.steps[arg].dtype for arg in step.args]
        assert _is_well_typed(step, operands), f"{step} of {operands}: dtypes"
    return program


def _is_well_typed(node: Node | Step, operands: list[DType]) -> bool:
    op, dtype = node.op, node.dtype
    if op in LEAVES:
        return not operands and (op != "index" or dtype is i64)
    first = operands[0]
    match op:
        case "select":
            return operands == [bool_, dtype, dtype]
        case "slow_path":
            return operands[:2] == [bool_, dtype]
        case "bitcast":
            return operands == [first] and first.itemsize == dtype.itemsize and dtype is not bool_
        case "convert":
            widens_well = dtype is f32 or not first.is_narrow
            rounds_well = first in (f32, f64) or not dtype.is_narrow
            return operands == [first] and dtype is not bool_ and widens_well and rounds_well
        case "exact_sum":
            return first.is_float and dtype is f64 and operands[1:] in ([i64], [i64, f64])
        case "exact_cumsum" | "scan":
            return operands == [dtype] and (dtype is f64 or (dtype.is_float and op != "scan"))
        case "gather" | "scatter":
            data = 1 if op == "gather" else 2
            return operands == [dtype] * data + [i64] * (len(operands) - data)
        case "real" | "imag":
            return first.is_complex and dtype is first.part
        case "complex":
            return dtype.is_complex and operands == [dtype.part] * 2
        case "concatenate":
            return set(operands) == {dtype}
        case "matmul":
            return len(operands) in (2, 3) and {x.is_float for x in operands} == {dtype.is_float}
    if op in VIEWS or op == "copy":
        return operands == [dtype]
    if op not in _KINDS:  # A routine, or one target's instruction.
        return True
    result = bool_ if op in COMPARISONS else i64 if op == "argsort" else first
    computable = first.kind in _KINDS[op] and not first.is_narrow
    return computable and dtype is result and operands == [first] * (1 + (op in _BINARY))


def _is_well_shaped(node: Node, operands: list[Shape]) -> bool:
    op, shape = node.op, node.shape
    if op in LEAVES:
        known = node.data.shape if op == "constant" else () if op == "literal" else shape
        return shape == known and (op != "index" or len(node.strides) == len(shape))
    first = operands[0]
    if op in ELEMENTWISE or op == "broadcast":
        return shape == broadcast_shapes(*operands, shape if op in ("copy", "broadcast") else ())
    if op in REDUCTIONS:
        return shape == tuple(1 if k in node.axes else size for k, size in enumerate(first))
    match op:
        case "reshape":
            return node.size == node.args[0].size
        case "transpose":
            return sorted(node.axes) == list(range(len(first))) and shape == tuple(
                first[axis] for axis in node.axes
            )
        case "slice":
            return len(first) == len(shape) and shape == tuple(map(len, node.ranges))
        case "diagonal":
            others = (size for axis, size in enumerate(first) if axis not in node.axes)
            return {first[k] for k in node.axes} == {shape[-1]} and shape[:-1] == tuple(others)
        case "windows":
            axis, stride, dilation = node.sliding
            last = (shape[axis] - 1) * stride + (shape[-1] - 1) * dilation
            return last < first[axis] and shape[:-1] == (
                *first[:axis],
                shape[axis],
                *first[axis + 1 :],
            )
        case "concatenate":
            rests = {(*x[: node.axis], *x[node.axis + 1 :]) for x in (shape, *operands)}
            return len(rests) == 1 and shape[node.axis] == sum(x[node.axis] for x in operands)
        case "gather":
            return shape == broadcast_shapes(*operands[1:]) + first[len(operands) - 1 :]
        case "matmul":
            batch, second = broadcast_shapes(first[:-2], operands[1][:-2]), operands[1]
            return first[-1] == second[-2] and shape == (*batch, first[-2], second[-1])
    return op == "routine" or shape == first


_ATTRIBUTES: dict[str, Attribute[Any]] = {
    name: x for name, x in vars(Attributes).items() if isinstance(x, Attribute)
}


def _has_its_attribute(node: Node | Step, but: str | None) -> bool:
    for name, attribute in _ATTRIBUTES.items():
        if node.op in attribute.primitives and name != but:
            return _is_a(node.attr, *get_args(vars(attribute)["__orig_class__"]))
    return node.attr is None


def _is_a(value: object, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, ForwardRef):
        return type(value).__name__ == kind.__forward_arg__
    if origin is tuple and isinstance(value, tuple):
        parts = parts[:1] * len(value) if ... in parts else parts
        return len(parts) == len(value) and all(map(_is_a, value, parts))
    return isinstance(
        value, origin if isinstance(origin, type) and origin is not UnionType else kind
    )
