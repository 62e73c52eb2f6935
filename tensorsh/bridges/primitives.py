"""The table of primitives: each as a named op, whose record then says how a target writes it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import number
from tensorsh.core import dim
from tensorsh.core.dtypes import f64, i64
from tensorsh.kernels.device import as_slice
from tensorsh.kernels.node import Node

Call = tuple[Any, ...]  # An op's name and its arguments.

# Any other elementwise primitive is called as its op is, or by one of that op's aliases.
_RENAMED = {
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "invert"},
    **{"shl": "left_shift", "shr": "right_shift", "rem": "fmod", "select": "where"},
}


def _reduction(node: Node, x: Node) -> Node | Call:
    if not node.attr:
        return x
    return (node.op, x, node.attr, *[None] * (node.op in ("sum", "prod")), True)


def _exact_sum(node: Node, terms: Node, precision: Node, divisor: Node | None = None) -> Node:
    """How a sum accumulates is the target's own affair."""
    total = views.reduce("sum", cast(terms, f64), node.attr)
    return total / divisor if divisor else total


def _diagonal(node: Node, x: Node) -> Node:
    others = [axis for axis in range(x.ndim) if axis not in node.attr]
    places = views.positions(node.shape[-1:])
    picked = views.gather(views.transpose(x, [*node.attr, *others]), places, places)
    return views.move_axis(picked, 0, node.ndim - 1)


def _scatter(node: Node, x: Node, values: Node, *indices: Node) -> Node | Call:
    """As one index into the flattened tensor."""
    ranges, order = node.attr
    if x.ndim == values.ndim == len(indices) == 1 and ranges[0] == dim.positions(x.shape[0]):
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


_TABLE: dict[str, Callable[..., Node | Call]] = {
    **dict.fromkeys(["sum", "prod", "max", "min"], _reduction),
    **dict.fromkeys(["copy", "broadcast"], lambda node, x: ("broadcast_to", x, node.shape)),
    "quot": lambda node, a, b: ("div", a, b, "trunc"),
    "convert": lambda node, x: ("cast", x, node.dtype),
    "bitcast": lambda node, x: ("bitcast", x, node.dtype),
    "exact_sum": _exact_sum,
    "exact_cumsum": lambda node, x: ("cumsum", cast(x, f64), node.attr[0]),
    "cumsum": lambda node, x: ("cumsum", x, node.attr),
    "reshape": lambda node, x: ("reshape", x, node.shape),
    "transpose": lambda node, x: ("transpose", x, node.attr),
    "slice": lambda node, x: ("index", x, tuple(map(as_slice, node.attr))),
    "diagonal": _diagonal,
    "concatenate": lambda node, *parts: ("concatenate", list(parts), node.attr),
    "gather": lambda node, x, *indices: ("index", x, indices),
    "scatter": _scatter,
}


def raised(node: Node) -> Node | Call:
    """A primitive as the call of a named op, or else as simpler primitives."""
    if node.op in _TABLE:
        return _TABLE[node.op](node, *node.args)
    return _RENAMED.get(node.op, node.op), *node.args
