"""Indices that depend on values, and so have no shape until those are known."""

from __future__ import annotations

from tensorsh.compiler.constants import number
from tensorsh.core.dtypes import bool_, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape, apply
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host


@host("nonzero(i32([[0, 5], [7, 0]]))")
def nonzero(context: Context, x: Tensor) -> tuple[Tensor, ...]:
    """The indices of the non-zero values: a tuple with one tensor for each axis."""
    if not x.ndim:
        raise TensorshError("`nonzero` needs a tensor with at least one axis")
    runtime = context.runtime
    flat = runtime.wrap(runtime.device.flatnonzero(context.apply("cast", x, bool_).array), i64)
    places: tuple[Tensor, ...] = runtime.compute(_unravel, flat, x.shape, compile=False)
    return places


def _unravel(flat: Node, shape: Shape) -> list[Node]:
    places = []
    for size in reversed(shape[1:]):
        divisor = number(size or 1, i64)
        places.append(apply("rem", flat, divisor))
        flat = apply("quot", flat, divisor)
    return [flat, *reversed(places)]
