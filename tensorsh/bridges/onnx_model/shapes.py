"""Creation and rearrangement in ONNX, for sizes that may be dynamic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorsh.bridges.onnx_model.builder import Builder, Value
from tensorsh.bridges.onnx_model.casts import cast, cast_operand
from tensorsh.bridges.recipe import Missing, Size
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import f64, i64


def product(graph: Builder, sizes: Sequence[int | Size]) -> int | Value:
    fixed = math.prod(size for size in sizes if isinstance(size, int))
    factors = [graph.scalar(size) for size in sizes if not isinstance(size, int)]
    if not factors:
        return fixed
    varying: Value = reduce(operator.mul, factors)
    return varying if fixed == 1 else varying * fixed


def flat_unless(x: Value, op: Any) -> tuple[Value, int]:
    """With no axis, an op works along the flattened tensor."""
    return (x.op("Reshape", [-1]), 0) if op.axis is None else (x, op.axis % max(1, op.x.ndim))


def permuted(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else x.op("Transpose", perm=list(order))


def _reshape(x: Value, sizes: Sequence[int | Size | Value]) -> Value:
    return x.op("Reshape", list(sizes), allowzero=1)


def pinned(x: Value, sizes: Sequence[int | Size]) -> Value:
    """`x` as it is, but the model stops unless it has those of the sizes that are fixed."""
    shape = x.op("Shape", dtype=i64)
    return _reshape(
        x, [n if isinstance(n, int) else shape.op("Gather", k) for k, n in enumerate(sizes)]
    )


def _reshaped(x: Value, op: Any) -> Value:
    """A -1 that was the same in every sample is pinned to that."""
    found = zip(op.shape, x.graph.sizes(op.result), strict=True)
    return _reshape(x, [size if isinstance(size, int) else asked for asked, size in found])


def _flatten(x: Value, op: Any) -> Value:
    sizes = x.graph.sizes(op.x) or [1]
    first, last = op.start_axis % len(sizes), op.end_axis % len(sizes) + 1
    return _reshape(x, [*sizes[:first], product(x.graph, sizes[first:last]), *sizes[last:]])


def _transpose(x: Value, op: Any) -> Value:
    rank = op.x.ndim
    return permuted(x, range(rank)[::-1] if op.axes is None else [k % rank for k in op.axes])


def _swapaxes(x: Value, op: Any) -> Value:
    order = list(range(op.x.ndim))
    order[op.axis1], order[op.axis2] = order[op.axis2], order[op.axis1]
    return permuted(x, order)


def _squeeze(x: Value, op: Any) -> Value:
    axes = [k for k in op.axes if op.x.shape[k] == 1]
    return x.op("Squeeze", axes) if axes else x


def _split(x: Value, op: Any) -> list[Value]:
    cuts, axis = op.indices_or_sections, op.axis % op.x.ndim
    if isinstance(cuts, int):
        return x.graph.node("Split", [x], [x.dtype] * cuts, axis=axis, num_outputs=cuts)
    ends = zip((0, *cuts), (*cuts, int(i64.max)), strict=True)
    return [x.op("Slice", [start], [stop], [axis]) for start, stop in ends]


def _repeat(x: Value, op: Any) -> Value:
    graph, (x, axis) = x.graph, flat_unless(x, op)
    if len(op.repeats) > 1:
        places = np.repeat(np.arange(len(op.repeats), dtype=np.int64), op.repeats)
        return x.op("Gather", graph.constant(places, i64), axis=axis)
    sizes: list[Any] = [-1] if op.axis is None else graph.sizes(op.x)
    counts = [op.repeats[0] if k == axis + 1 else 1 for k in range(len(sizes) + 1)]
    if op.axis is not None:
        sizes[axis] = product(graph, [sizes[axis], op.repeats[0]])
    return _reshape(x.op("Unsqueeze", [axis + 1]).op("Tile", counts), sizes)


def _tile(x: Value, op: Any) -> Value:
    added = len(op.reps) - op.x.ndim
    x = x.op("Unsqueeze", list(range(added))) if added > 0 else x
    return x.op("Tile", [1] * -added + list(op.reps))


def _flip(x: Value, op: Any) -> Value:
    backward = [-1] * len(op.axes)
    if not backward:
        return x
    return x.op("Slice", backward, [int(i64.min)] * len(backward), op.axes, backward)


def _roll(x: Value, op: Any) -> Value:
    graph, sizes = x.graph, x.graph.sizes(op.x)
    axes, flat = op.axis or (0,), op.axis is None
    x = x.op("Reshape", [-1]) if flat else x
    for at in range(max(len(op.shift), len(axes)) if op.shift and op.axis != () else 0):
        axis, shift = axes[at % len(axes)], op.shift[at % len(op.shift)]
        size = product(graph, sizes if flat else [sizes[axis]])
        if isinstance(size, int):
            cut = -shift % (size or 1)
        else:
            cut = graph.op("Mod", -shift, size.op("Max", 1))
        tail, head = x.op("Slice", [cut], [int(i64.max)], [axis]), x.op("Slice", [0], [cut], [axis])
        x = tail.op("Concat", head, axis=axis)
    return _reshape(x, sizes) if flat else x


def _pad(x: Value, op: Any) -> Value:
    widths = np.reshape(op.pad_width.values, op.pad_width.shape)
    fills = op.constant_values.values if op.constant_values else [0]
    if op.mode == "symmetric" or len(set(map(repr, fills))) > 1:
        raise Missing("no `pad` with these options in ONNX")
    pads = np.broadcast_to(widths, (op.x.ndim, 2)).T.ravel().tolist()
    return x.op("Pad", pads, fills[0], mode=op.mode)


def _triangle(x: Value, op: Any) -> Value:
    x = x.op("Expand", x.graph.sizes(op.x) * 2) if op.x.ndim == 1 else x
    return x.op("Trilu", x.graph.scalar(op.k), upper=int(op.name == "triu"))


def _joined(graph: Builder, op: Any) -> Value:
    parts = [cast_operand(graph, x, op.result.dtype) for x in op.tensors]
    if op.name == "stack":
        parts = [x.op("Unsqueeze", [op.axis]) for x in parts]
    elif op.axis is None:
        parts = [x.op("Reshape", [-1]) for x in parts]
    return graph.op("Concat", *parts, axis=op.axis or 0)


def _filled(graph: Builder, op: Any) -> Value:
    fill = getattr(op, "fill_value", WeakScalars([int("ones" in op.name)]))
    shape = list(op.shape) if hasattr(op, "shape") else graph.value(op.x).op("Shape", dtype=i64)
    dtype = op.result.dtype
    return cast(cast_operand(graph, fill, dtype).to(graph.inner(dtype)).op("Expand", shape), dtype)


def _arange(graph: Builder, op: Any) -> Value:
    bounds = (0, op.start, op.step) if op.stop is None else (op.start, op.stop, op.step)
    whole = all(type(getattr(x, "sample", x)) is not float for x in bounds)
    operands = [x if isinstance(x, Size) else WeakScalars([x]) for x in bounds]
    values = graph.op("Range", *[graph.operand(x, i64 if whole else f64) for x in operands])
    return cast(values, op.result.dtype)


def _eye(graph: Builder, op: Any) -> Value:
    rows, columns = (
        graph.op("Range", 0, graph.scalar(size), 1)
        for size in (op.N, op.N if op.M is None else op.M)
    )
    return cast((columns - rows.op("Unsqueeze", [1])).eq(graph.scalar(op.k)), op.result.dtype)


def of_x(rearrange: Callable[[Value, Any], Any]) -> Callable[[Builder, Any], Any]:
    return lambda graph, op: rearrange(graph.value(op.x), op)


OPS: dict[str, Callable[[Builder, Any], Any]] = {
    "reshape": of_x(_reshaped),
    "flatten": of_x(_flatten),
    "transpose": of_x(_transpose),
    "swapaxes": of_x(_swapaxes),
    "squeeze": of_x(_squeeze),
    "expand_dims": of_x(lambda x, op: x.op("Unsqueeze", op.axis) if op.axis else x),
    "broadcast_to": of_x(lambda x, op: x.op("Expand", op.shape)),
    "split": of_x(_split),
    "repeat": of_x(_repeat),
    "tile": of_x(_tile),
    "flip": of_x(_flip),
    "roll": of_x(_roll),
    "pad": of_x(_pad),
    "arange": _arange,
    "eye": _eye,
    **dict.fromkeys(["tril", "triu"], of_x(_triangle)),
    **dict.fromkeys(["concatenate", "stack"], _joined),
    **dict.fromkeys(["full", "zeros", "ones", "full_like", "zeros_like", "ones_like"], _filled),
}
