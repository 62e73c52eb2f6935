"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorsh.bridges.torch_import.converter import at, imports
from tensorsh.bridges.torch_import.shapes import filled, span
from tensorsh.core.dim import Size
from tensorsh.core.dtypes import DType, bool_, i64, u8
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "max", "amin": "min"}


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if k is None else k != 0 if k.dtype is u8 else k for k in indices)


@imports("tensorsh.positions")
def _positions(x: Tensor) -> Any:
    return ops.reshape(ops.arange(x.size), x.shape)


@imports("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Any:
    flat, index, source = ops.flatten(x), ops.flatten(index), ops.flatten(source)
    y = ops.index_add(flat, 0, index, source) if accumulate else flat.at[index].set(source)
    return ops.reshape(y, x.shape)


imports("index _unsafe_index")(lambda x, indices: x[_key(indices)])
imports("index_select")(lambda x, dim, index: ops.take(x, ops.flatten(index), dim))
imports("take")(lambda x, index: ops.take(x, index))
imports("one_hot")(lambda x, num_classes=-1: ops.one_hot(x, num_classes))
imports("select_scatter")(lambda x, src, dim, index: x.at[at(x, dim, index)].set(src))
imports("index_copy")(
    lambda x, dim, index, source: x.at[at(x, dim, ops.flatten(index))].set(source)
)
imports("index_fill")(lambda x, dim, index, value: x.at[at(x, dim, index)].set(value))


@imports("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Any:
    mask = mask & ops.ones(x.shape, bool_)
    return ops.flatten(ops.broadcast_to(x, mask.shape))[ops.flatten(mask)]


@imports("nonzero")
def _nonzero(x: Tensor) -> Any:
    return ops.stack(ops.nonzero(x), 1) if x.ndim else ops.zeros((int(bool(x)), 0), i64)


@imports("embedding")
def _embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    return ops.take(weight, indices, 0)


@imports("gather")
def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Any:
    """The index may be smaller than `x` along any axis, and is never broadcast."""
    if index.ndim != x.ndim:  # Only an empty index may differ in rank.
        return ops.zeros(index.shape, x.dtype)
    window = [slice(None if k == dim % x.ndim else n) for k, n in enumerate(index.shape)]
    return ops.take_along_axis(x[tuple(window)], index, dim)


@imports("index_put _unsafe_index_put")
def _index_put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Any:
    key = _key(indices)
    if accumulate:
        positions = _positions(x)[key]
        return _put(x, positions, ops.broadcast_to(values, positions.shape), True)
    if len(key) == 1 and key[0].dtype is bool_ and not values.ndim:  # This form can be traced.
        mask = ops.reshape(key[0], (*key[0].shape, *[1] * (x.ndim - key[0].ndim)))
        return ops.where(mask, values, x)
    return x.at[key].set(values)


@imports("masked_fill")
def _masked_fill(x: Tensor, mask: Tensor, value: Any, dtype: DType | None = None) -> Any:
    return ops.where(mask, filled((), value, dtype), x)


@imports("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Any:
    mask = mask & ops.ones(x.shape, bool_)
    if not source.size:
        return ops.broadcast_to(x, mask.shape)
    places = ops.maximum(ops.reshape(ops.cumsum(mask), mask.shape) - 1, 0)
    return ops.where(mask, ops.take(source, places), x)


@imports("slice_scatter")
def _slice_scatter(
    x: Tensor, src: Tensor, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1
) -> Any:
    return x.at[at(x, dim, span(start, end, step))].set(src)


@imports("index_add")
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Any:
    return ops.index_add(x, dim, ops.flatten(index), source if alpha == 1 else source * alpha)


@imports("scatter")
def _scatter(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    value: Any = None,
    reduce: str | None = None,
) -> Any:
    src = filled(index.shape, value, x.dtype) if src is None else src
    return ops.scatter(x, dim, index, src, reduce) if index.size else x


imports("scatter_add")(lambda x, dim, index, src: _scatter(x, dim, index, src, reduce="add"))


@imports("scatter_reduce")
def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Any:
    if not include_self:  # For the extremes, any of the new values serves as a start.
        start = {"sum": 0, "mean": 0, "prod": 1}.get(reduce)
        x = _scatter(x, dim, index, src if start is None else None, start)
    y = _scatter(x, dim, index, src, reduce=_REDUCTIONS[reduce])
    if reduce != "mean":
        return y
    counts = _scatter(ops.full(x.shape, int(include_self), i64), dim, index, value=1, reduce="add")
    counts = ops.cast(ops.maximum(counts, 1), x.dtype)
    return y / counts if x.dtype.is_float else y // counts


@imports("embedding_bag _embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """Rows that belong to no bag go to an extra bag, which is dropped."""
    count = offsets.shape[0] - include_last_offset
    bags = ops.searchsorted(offsets, ops.arange(indices.size), "right") - 1
    rows = ops.take(weight, indices, 0)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    bags = ops.broadcast_to(ops.where(indices == padding_idx, count, bags)[:, None], rows.shape)
    empty = ops.zeros((count + 1, weight.shape[1]), weight.dtype)
    return _scatter_reduce(empty, 0, bags, rows, ("sum", "mean", "amax")[mode], False)[:count]
