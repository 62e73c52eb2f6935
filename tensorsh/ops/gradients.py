"""Gradients"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorsh.ir.ambient import ops
from tensorsh.ir.op import op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node
from tensorsh.ops.axes import Axes, check_axes


@op("view", "f(x) = x + detach(round(x) - x)\ngrad(f)(f32([0.4]))", "stop_gradient")
def detach(x: Node) -> Node:
    """The same values, as a constant: no gradient goes through it."""
    return x


detach.defvjp(lambda dy, y, x: None)

# What the derivatives of several topics share.


def flat(dy: Tensor, y: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, ...]:
    """The derivative of a step function."""
    return (ops.zeros_like(dy),) * len(arguments)


def reshaped(dy: Tensor, y: Tensor, x: Tensor, *arguments: Any) -> Tensor:
    """The derivative of an op that changes only the shape."""
    return ops.reshape(dy, x.shape)


def kept(reduced: Tensor, x: Tensor, axis: Axes | None) -> Tensor:
    """A reduction of `x` along `axis`, with those axes in place at size 1."""
    axes = check_axes(axis, x.shape)
    return ops.reshape(reduced, tuple(1 if k in axes else n for k, n in enumerate(x.shape)))


def gathered(dy: Tensor, x: Tensor, gather: Callable[[Tensor], Tensor]) -> Tensor:
    """The gradient of `x`, where `gather(x)` only copies its elements, each any number of times."""
    sources = ops.flatten(gather(ops.reshape(ops.arange(x.size), x.shape)))
    return ops.reshape(
        ops.index_add(ops.zeros(x.size, dy.dtype), 0, sources, ops.flatten(dy)), x.shape
    )


def as_rows(x: Tensor, axis: Axes | None) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """`x` as a matrix with a row for each result of a reduction, and the way back."""
    axes = check_axes(axis, x.shape)
    order = (*(k for k in range(x.ndim) if k not in axes), *axes)
    moved, split = ops.transpose(x, order), x.ndim - len(axes)
    rows = ops.reshape(moved, (math.prod(moved.shape[:split]), math.prod(moved.shape[split:])))
    back = tuple(map(order.index, range(x.ndim)))
    return rows, lambda rows: ops.transpose(ops.reshape(rows, moved.shape), back)
