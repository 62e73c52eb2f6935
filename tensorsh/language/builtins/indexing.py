"""Indices that depend on values, and so have no shape until those are known."""

from __future__ import annotations

from tensorsh.compiler.constants import number
from tensorsh.core.dtypes import bool_, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape, apply
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import describe


@host("nonzero(i32([[0, 5], [7, 0]]))", takes_complex=True)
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


@host("bincount([0, 2, 2], minlength=4)")
def bincount(
    context: Context, x: Tensor, weights: Tensor | None = None, minlength: int = 0
) -> Tensor:
    """How often each integer from 0 up occurs in a vector, or the exact sum of its `weights`."""
    if x.ndim != 1 or (x.size and not x.dtype.is_integer):
        raise TensorshError(f"`bincount` takes a vector of integers, not {describe(x)}")
    if weights is not None and weights.shape != x.shape:
        raise TensorshError(f"shapes {x.shape} and {weights.shape} must be equal")
    low, high = (int(context.apply(end, x)) for end in ("min", "max")) if x.size else (0, -1)
    if low < 0:
        raise TensorshError(f"`bincount` cannot count the negative value {low}")
    dtype = weights.dtype if weights is not None and weights.dtype.is_float else i64
    bins = context.apply("zeros", max(high + 1, minlength), dtype)
    counts: Tensor = context.apply("index_add", bins, 0, x, 1 if weights is None else weights)
    return counts
