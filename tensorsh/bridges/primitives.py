"""The table of primitives: each as a named op, whose record then says how a target writes it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import number
from tensorsh.core import dim
from tensorsh.core.dtypes import f32, f64, holds, i64
from tensorsh.core.errors import TensorshError
from tensorsh.kernels.device import as_slice
from tensorsh.kernels.node import Node, apply
from tensorsh.kernels.primitives import LIBRARY
from tensorsh.ops.algorithms.accumulation import working_dtype

NamedCall = tuple[Any, ...]  # An op's name and its arguments.

# Any other elementwise primitive is called as its op is, or by one of that op's aliases.
_RENAMED = {
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "invert"},
    **{"shl": "left_shift", "shr": "right_shift", "rem": "fmod", "select": "where"},
}


def _reduction(node: Node, x: Node) -> Node | NamedCall:
    if not node.axes:
        return x
    return (node.op, x, node.axes, *[None] * (node.op in ("sum", "prod")), True)


def _exact_sum(node: Node, terms: Node, precision: Node, divisor: Node | None = None) -> Node:
    total = views.reduce("sum", cast(terms, f64), node.axes)
    return total / divisor if divisor else total


def _matmul(node: Node, a: Node, b: Node, addend: Node | None = None) -> Node | NamedCall:
    if node.attr and node.arithmetic.is_emulated:
        raise TensorshError(f"only tensorsh can compute in `{node.arithmetic}`")
    dtype = working_dtype(node.dtype)
    if addend is None and a.dtype is b.dtype is node.dtype is dtype:
        return "matmul", a, b
    product = Node("matmul", (cast(a, dtype), cast(b, dtype)), dtype, node.shape)
    return cast(product + cast(addend, dtype) if addend else product, node.dtype)


def _diagonal(node: Node, x: Node) -> Node:
    others = [axis for axis in range(x.ndim) if axis not in node.axes]
    places = views.positions(node.shape[-1:])
    picked = views.gather(views.transpose(x, [*node.axes, *others]), places, places)
    return views.move_axis(picked, 0, node.ndim - 1)


def _windows(node: Node, x: Node) -> Node:
    axis, stride, dilation = node.sliding
    grid = (node.shape[axis], node.shape[-1])
    starts, taps = (views.positions(grid, [k]) for k in (0, 1))
    places = starts * number(stride, i64) + taps * number(dilation, i64)
    picked = views.gather(views.move_axis(x, axis, 0), places)
    return views.move_axis(views.move_axis(picked, 1, x.ndim), 0, axis)


def _scatter(node: Node, x: Node, values: Node, *indices: Node) -> Node | NamedCall:
    """A scatter with one index, into the flattened tensor."""
    ranges, order = node.window
    if x.ndim == values.ndim == len(indices) == 1 and ranges[0] == dim.positions(x.size):
        return "index_put", x, indices, values
    places, spare = number(0, i64), len(order) - len(indices)
    for at, axis in enumerate(order):
        if at < len(indices):
            steps = views.reshape(indices[at], indices[at].shape + (1,) * spare)
        else:
            steps = views.positions(values.shape, [values.ndim - len(order) + at])
        coordinate = steps * number(ranges[axis].step, i64) + number(ranges[axis].start, i64)
        places += coordinate * number(math.prod(x.shape[axis + 1 :]), i64)
    flat, places = views.flatten(x), views.flatten(views.broadcast(places, values.shape))
    window = (dim.positions(x.size),), (0,)
    updated = Node("scatter", (flat, views.flatten(values), places), x.dtype, flat.shape, window)
    return views.reshape(updated, x.shape)


_TABLE: dict[str, Callable[..., Node | NamedCall]] = {
    **dict.fromkeys(["sum", "prod", "max", "min"], _reduction),
    **dict.fromkeys(["copy", "broadcast"], lambda node, x: ("broadcast_to", x, node.shape)),
    "quot": lambda node, a, b: ("div", a, b, "trunc"),
    "convert": lambda node, x: ("cast", x, node.dtype),
    "bitcast": lambda node, x: ("bitcast", x, node.dtype),
    "exact_sum": _exact_sum,
    **dict.fromkeys(["cumsum", "exact_cumsum"], lambda node, x: ("cumsum", x, node.axis)),
    "reshape": lambda node, x: ("reshape", x, node.shape),
    "transpose": lambda node, x: ("transpose", x, node.axes),
    "slice": lambda node, x: ("index", x, tuple(map(as_slice, node.ranges))),
    "diagonal": _diagonal,
    "windows": _windows,
    "matmul": _matmul,
    "concatenate": lambda node, *parts: ("concatenate", list(parts), node.axis),
    "gather": lambda node, x, *indices: ("index", x, indices),
    "scatter": _scatter,
}


def in_f32(node: Node) -> Node:
    """A library function that went through f64 only to be rounded well, in f32. Targets have few
    kernels for f64, and their own f32 function is the one to ask."""
    call = node.args[0] if node.op == "convert" and holds(f32, node.dtype) else node
    sources = [x.args[0] if x.op == "convert" else x for x in call.args]
    if call is node or call.op not in LIBRARY or not all(holds(f32, x.dtype) for x in sources):
        return node
    return apply(call.op, *(x.convert(f32) for x in sources)).convert(node.dtype)


def raised(node: Node) -> Node | NamedCall:
    """A primitive as the call of a named op, or else as simpler primitives."""
    if node.op in _TABLE:
        return _TABLE[node.op](node, *node.args)
    return _RENAMED.get(node.op, node.op), *node.args
