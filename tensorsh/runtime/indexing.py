"""From an index as the user wrote it to the key that the ops take."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from tensorsh.core.dim import Dim, Size
from tensorsh.core.dtypes import bool_
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.values import describe

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context


def as_index(value: Any) -> Size:
    if type(value) is Dim and value.kind is int:
        return value
    if isinstance(value, Tensor) and value.size == 1 and value.dtype.is_integer:
        value = value.item()
    if not isinstance(value, int):
        hint = "divide with `//`, or use `int(x)`" if isinstance(value, float) else None
        raise TensorshError(f"an index must be an integer, not {describe(value)}", hint)
    return int(value)


def as_slice(key: slice) -> slice:
    bounds = [None if x is None else as_index(x) for x in (key.start, key.stop, key.step)]
    if bounds[2] is not None and operator.index(bounds[2]) == 0:
        raise TensorshError("the step of a slice cannot be zero")
    return slice(*bounds)


def normalized(context: Context, x: Tensor, key: Any) -> tuple[Tensor, tuple[Any, ...]]:
    """The key with masks turned into indices, and `x` with an axis for each lone bool in it."""
    written = [
        context.tensor(part) if isinstance(part, bool | list | tuple | range) else part
        for part in (key if isinstance(key, tuple) else (key,))
    ]
    widths = [
        part.ndim if _is_mask(part) else int(part is not None and part is not ...)
        for part in written
    ]
    parts: list[Any] = []
    axis, spare = 0, max(0, x.ndim - sum(widths))
    for part, width in zip(written, widths, strict=True):
        if _is_mask(part):
            if not part.ndim:
                x, part = (
                    context.apply("expand_dims", x, min(axis, x.ndim)),
                    context.apply("flatten", part),
                )
            if part.shape != x.shape[axis : axis + part.ndim]:
                raise TensorshError(
                    f"a mask of shape {part.shape} does not match shape {x.shape} at axis {axis}"
                )
            parts += context.apply("nonzero", part)
            width = part.ndim
        elif part is None or part is ... or isinstance(part, Tensor):
            parts.append(part)
        else:
            parts.append(as_slice(part) if isinstance(part, slice) else as_index(part))
        axis += spare if part is ... else width
    return x, tuple(parts)


def _is_mask(part: Any) -> bool:
    return isinstance(part, Tensor) and part.dtype is bool_
