"""Diagonals"""

from __future__ import annotations

from tensorsh.compiler import views
from tensorsh.core import dim
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite, known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node
from tensorsh.ops.axes import check_axes
from tensorsh.ops.gradients import gathered


@known_as("diagonal(x, offset, axis1, axis2)")
@op("view", "diagonal(arange(6).reshape(2, 3), 1)")
def diagonal(x: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    """The diagonal of two axes, as the last axis. A positive `offset` is above the main one."""
    rows, columns = check_axes((axis1, axis2), x.shape)
    top, left = max(0, -offset), max(0, offset)
    length = dim.maximum(0, dim.minimum(x.shape[rows] - top, x.shape[columns] - left))
    square = views.along(x, rows, slice(top, top + length))
    return views.diagonal(views.along(square, columns, slice(left, left + length)), rows, columns)


diagonal.defvjp(lambda dy, y, x, *which: gathered(dy, x, lambda at: diagonal(at, *which)))


@known_as("diag(x, k)")
@composite("opaque", "diag(f32([1, 2]), 1)", takes_complex=True)
def diag(x: Tensor, k: int = 0) -> Tensor:
    """A matrix with a vector on its k-th diagonal, or the k-th diagonal of a matrix."""
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise TensorshError(
            f"`diag` takes a vector or a matrix, not shape {x.shape}",
            "for more axes, use `diagonal`",
        )
    row = ops.pad(x, (max(0, k), max(0, -k)))
    return ops.where(ops.eye(row.size, k=k, dtype="bool"), row, ops.zeros((), x.dtype))


@composite("reduction", "trace(i32([[1, 2], [3, 4]]))", takes_complex=True)
def trace(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DType | None = None
) -> Tensor:
    """The sum of a diagonal."""
    return ops.sum(diagonal(x, offset, axis1, axis2), -1, dtype)
