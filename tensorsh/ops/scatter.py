"""Scattering"""

from __future__ import annotations

import math
import operator
from typing import Any, Literal

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.complexes import not_for_complex
from tensorsh.compiler.constants import number
from tensorsh.compiler.promotion import Operand, as_node
from tensorsh.core import dim
from tensorsh.core.dtypes import i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import AnyOp, known_as, op
from tensorsh.ir.routines import Launcher, routine
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.device import Array
from tensorsh.kernels.node import Node, Shape, minimum, select
from tensorsh.ops.axes import check_axis, check_broadcasts_to
from tensorsh.ops.indexing import index_put, within_bounds
from tensorsh.ops.reductions import max_, min_, prod, sum_

Reduction = Literal["add", "multiply", "max", "min"]

_FOLDS: dict[str, AnyOp] = {"add": sum_, "multiply": prod, "max": max_, "min": min_}


_IN_ONNX = {None: "none", "add": "add", "multiply": "mul", "max": "max", "min": "min"}
_IN_TORCH = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}


@known_as(
    onnx="ScatterElements(x, index, Expand(src, index.shape), axis=axis, "
    "reduction=_IN_ONNX[reduce]) if src.shape in ((), index.shape)",
    torch="scatter(x, axis, index.long(), number(src)); "
    "scatter_reduce(x, axis, index.long(), src, _IN_TORCH[reduce]) if src.shape",
)
@op(
    "opaque", 'scatter(zeros(3, f32), 0, [2, 0, 2], [1, 10, 100], reduce="add")', takes_complex=True
)
def scatter(x: Node, axis: int, index: Node, src: Operand, reduce: Reduction | None = None) -> Node:
    """`x` with each element of `src` sent along an axis to the place that `index` names for it.

    Those that meet at one place are combined with it by `reduce`, as by `sum`, `prod`, `max` or
    `min`, so a sum is exact. Without `reduce`, the last wins.
    """
    axis, values = check_axis(axis, x.shape), as_node(src, x.dtype)
    if x.dtype.is_complex and reduce not in (None, "add"):
        raise not_for_complex(f'scatter(reduce="{reduce}")')
    if not index.size:
        return x
    limits = [index.shape[k] if k == axis else x.shape[k] for k in range(min(x.ndim, index.ndim))]
    if index.ndim != x.ndim or any(map(operator.gt, index.shape, limits)):
        raise TensorshError(
            f"an index of shape {index.shape} does not fit shape {x.shape}",
            f"it needs as many axes, and none but axis {axis} may be longer",
        )
    if values.ndim and (values.ndim != x.ndim or any(map(operator.gt, index.shape, values.shape))):
        raise TensorshError(f"`src` of shape {values.shape} is too small for shape {index.shape}")
    values = views.sliced(values, list(map(dim.positions, index.shape))) if values.ndim else values
    places = number(0, i64)
    for k, size in enumerate(x.shape):
        along = within_bounds(index, size, k) if k == axis else views.positions(index.shape, [k])
        places = places * number(size, i64) + along
    column = views.reshape(views.broadcast(values, index.shape), (index.size, 1))
    rows = _into_rows(views.reshape(x, (x.size, 1)), views.flatten(places), column, reduce)
    return views.reshape(rows, x.shape)


@scatter.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, axis: int, index: Tensor, src: Any, reduce: Any) -> Any:
    if not index.size:
        return dy, None, None, None
    whole = isinstance(src, Tensor) and src.ndim
    window = tuple(slice(n) for n in index.shape)
    values = ops.cast(src[window] if whole else ops.full(index.shape, src), x.dtype)

    def sent(start: Tensor, terms: Any, how: Any) -> Any:
        return ops.scatter(start, axis, index, terms, how)

    def fetched(source: Tensor) -> Any:
        rows = tuple(slice(None) if k == axis % x.ndim else part for k, part in enumerate(window))
        return ops.take_along_axis(source[rows], index, axis)

    if reduce == "add":
        dx, dvalues = dy, fetched(dy)
    elif reduce is None:
        order = ops.reshape(ops.arange(index.size), index.shape)
        won = fetched(sent(ops.zeros(x.shape, i64), order, None)) == order
        dx, dvalues = sent(dy, 0, None), ops.where(won, fetched(dy), 0)
    elif reduce == "multiply":
        # A factor's derivative is the product of the others. For a zero, division cannot give it.
        factors, zeros = ops.where(values == 0, 1, values), ops.cast(values == 0, i64)
        alone = fetched(sent(ops.zeros(x.shape, i64), zeros, "add")) == 1
        at_zero = ops.where(alone, fetched(sent(x, factors, reduce)), 0)
        dx = dy * sent(ops.ones_like(x), values, reduce)
        dvalues = fetched(dy) * ops.where(values == 0, at_zero, fetched(y) / factors)
    else:
        won = values == fetched(y)
        share = dy / sent(ops.cast(x == y, i64), ops.cast(won, i64), "add")
        dx, dvalues = ops.where(x == y, share, 0), ops.where(won, fetched(share), 0)
    if whole:
        dvalues = ops.pad(
            dvalues, [[0, n - m] for n, m in zip(src.shape, index.shape, strict=True)]
        )
    return dx, None, None, dvalues


def _slices(x: Node, axis: int, index: Node) -> tuple[Shape, Shape]:
    """The shape of the slices, and that in which the index broadcasts to it."""
    before, after = x.shape[: axis % x.ndim], x.shape[axis % x.ndim + 1 :]
    return (*before, index.size, *after), (index.size, *[1] * len(after))


def _key(x: Node, axis: int, index: Node) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % x.ndim), index)


@known_as(
    onnx="ScatterElements(x, Expand(Reshape(index, _slices(x, axis, index)[1]), "
    "_slices(x, axis, index)[0]), Expand(source, _slices(x, axis, index)[0]), "
    "axis=axis, reduction='add')",
    numpy="add_at(x, _key(x, axis, index), source) if index.ndim",
    jax="x.at[_key(x, axis, index)].add(source) if index.ndim",
    torch="index_add(x, axis, index, broadcast_to(source, _slices(x, axis, index)[0]).to(x.dtype))",
)
@op("opaque", "index_add(zeros((2, 2), f32), 0, [1, 1], [[1, 2], [10, 20]])", takes_complex=True)
def index_add(x: Node, axis: int, index: Node, source: Operand) -> Node:
    """`x` with each slice of `source` added, exactly, to the slice that `index` names for it."""
    axis = check_axis(axis, x.shape)
    if index.ndim > 1:
        raise TensorshError(f"`index` must be a vector, not of shape {index.shape}")
    shape = _slices(x, axis, index)[0]
    check_broadcasts_to(source.shape, shape)
    target = views.move_axis(x, axis, 0)
    values = views.move_axis(views.broadcast(as_node(source, x.dtype), shape), axis, 0)
    width = math.prod(target.shape[1:])
    rows = _into_rows(
        views.reshape(target, (x.shape[axis], width)),
        within_bounds(views.flatten(index), x.shape[axis], axis),
        views.reshape(values, (index.size, width)),
        "add",
    )
    return views.move_axis(views.reshape(rows, target.shape), 0, axis)


index_add.defvjp(
    lambda dy, y, x, axis, index, source: (dy, None, None, ops.take(dy, ops.flatten(index), axis))
)


def _into_rows(target: Node, rows: Node, values: Node, reduce: Reduction | None) -> Node:
    """A matrix with each row of `values` sent to the row of that number."""
    if not values.size:
        return target
    if reduce is None:
        return index_put.function(target, (rows,), values)
    return routine(_reduce_segments, (target, rows, values), target.dtype, target.shape, reduce)


def _reduce_segments(
    launcher: Launcher, target: Tensor, rows: Tensor, values: Tensor, reduce: Reduction
) -> Array:
    """The values that meet in one row are a segment. Segments of like length are padded to one
    length and reduced as an axis is, so that no result depends on an order of atomic updates."""
    device, numbers = launcher.device, rows.stored()
    order = np.argsort(numbers, kind="stable")
    starts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    lengths = np.diff(starts, append=order.size)
    powers = np.frexp(lengths - 1)[1]
    result, on_device = device.copy(target.array), Tensor.of(device.upload(order), i64, device)
    for power in np.flatnonzero(np.bincount(powers)).tolist():
        chosen = powers == power
        places, *segments = (
            Tensor.of(device.upload(x), i64, device)
            for x in (numbers[order[starts[chosen]]], starts[chosen], lengths[chosen])
        )
        arguments = (target, values, on_device, places, *segments, 1 << power, reduce)
        device.assign(result, (places.array, ...), launcher.compute(_reduced, *arguments).array)
    return result


def _reduced(
    target: Node,
    values: Node,
    order: Node,
    rows: Node,
    starts: Node,
    lengths: Node,
    length: int,
    reduce: Reduction,
) -> Node:
    count, width = rows.size, target.shape[1]
    steps, last = views.positions((1, length)), views.reshape(lengths, (count, 1)) - 1
    places = views.reshape(starts, (count, 1)) + minimum(steps, last)
    terms = views.gather(values, views.gather(order, places))
    if reduce in ("add", "multiply"):  # Padding repeats the last term, which only these two notice.
        padding = views.reshape(steps > last, (count, length, 1))
        terms = select(padding, number(int(reduce == "multiply"), terms.dtype), terms)
    first = views.reshape(views.gather(target, rows), (count, 1, width))
    return cast(_FOLDS[reduce].function(views.concatenate([first, terms], 1), 1), target.dtype)
