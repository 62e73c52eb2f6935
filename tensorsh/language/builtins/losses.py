"""Losses"""

from __future__ import annotations

from tensorsh.core.dtypes import i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.ops.layers.losses import class_indices
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host


@host("one_hot([0, 2], 3)")
def one_hot(context: Context, x: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis of i64, with a 1 at each class. By default it ends at the largest."""
    if num_classes == -1 and x.size:
        top = context.apply("max", x).item()
        num_classes = max(top, 0) + 1 if type(top) is int else 1
    if num_classes < 0:
        raise TensorshError(f"`one_hot` of shape {x.shape} needs a `num_classes` from 0 up")
    classes = context.index(context.call(class_indices, x, num_classes), (..., None))
    hot: Tensor = context.apply("equal", classes, context.apply("arange", num_classes))
    return context.call(i64, hot)  # type: ignore[no-any-return]
