"""`x[key]` and `x[key] = value`, for every kind of value that has items."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorsh.core.dtypes import bool_
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Container
from tensorsh.ir.tensor import Tensor
from tensorsh.ops import indexing
from tensorsh.ops.axes import check_broadcasts_to
from tensorsh.runtime.context import Context, describe
from tensorsh.runtime.lowering import check_fits, lower


def get_item(context: Context, owner: Any, key: Any) -> Any:
    if isinstance(owner, Container):
        return owner.item(context.runtime, _integer(key) if isinstance(key, Tensor) else key)
    if isinstance(owner, list | tuple | str | range) and _is_simple(key):
        if context.watch:
            context.watch("[]", [key], owner)
        return owner[_position(owner, key)]
    if not isinstance(owner, Tensor | list | tuple | range):
        raise TensorshError(f"{describe(owner)} cannot be indexed with {describe(key)}")
    tensor, key = _tensor_key(context, context.tensor(owner), key)
    result: Tensor = context.apply("index", tensor, key)
    if tensor.pins and 4 * result.size <= tensor.size and not context.runtime.holding:
        # A view would pin the tensor's memory, and make the next assignment copy all of it.
        return context.runtime.wrap(result.device.copy(result.array), result.dtype)
    return result


def items(context: Context, value: Any) -> Iterable[Any]:
    """What `for` and unpacking go through."""
    if isinstance(value, Container):
        return value.items(context.runtime)
    if isinstance(value, list | tuple | range | str):
        return value
    if isinstance(value, Tensor) and value.ndim:
        return (get_item(context, value, row) for row in range(value.shape[0]))
    hint = "write `range(n)`" if type(value) is int else None
    raise TensorshError(f"{describe(value)} has no items to go through", hint)


def with_item(context: Context, owner: Any, key: Any, value: Any, reuse: bool) -> Any:
    """`owner` with `value` at `key`. With `reuse`, nothing else sees it, so it may change."""
    if isinstance(owner, list) and _is_simple(key) and not isinstance(key, slice):
        changed = owner if reuse else owner.copy()
        changed[_position(owner, key)] = value
        return changed
    if not isinstance(owner, Tensor | list):
        raise TensorshError(f"the items of {describe(owner)} cannot be assigned to")
    runtime, device = context.runtime, context.runtime.device
    original = context.tensor(owner).to(device)
    target, key = _tensor_key(context, original, key)
    shape = lower(indexing.index, (target, key), device)[0].outputs[0].shape
    values = context.apply("cast", value, target.dtype)
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = get_item(context, values, 0)
    check_broadcasts_to(values.shape, shape)
    arrays = (
        runtime.compute(indexing.within_bounds, part, target.shape[axis], axis, compile=False).array
        for part, axis in indexing.parts_by_axis(key, target.shape)
        if type(part) is Tensor
    )
    index = tuple(next(arrays) if type(part) is Tensor else part for part in key)
    source = values.to(device).array
    if not (reuse and original.written):
        check_fits(original.dtype.name, original.shape, original.nbytes, device)
        original = runtime.wrap(device.copy(original.array), original.dtype)
        original.written = original.pins = True
    device.assign(original.array.reshape(target.shape), index, source)
    return original


def _is_simple(key: Any) -> bool:
    return isinstance(key, int | float | slice) or (isinstance(key, Tensor) and not key.ndim)


def _position(sequence: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return _slice(key)
    position = _integer(key)
    if not -len(sequence) <= position < len(sequence):
        raise TensorshError(
            f"index {position} is out of bounds for {describe(sequence)} of length {len(sequence)}"
        )
    return position


def _integer(value: Any) -> int:
    if isinstance(value, Tensor) and value.size == 1 and value.dtype.is_integer:
        value = value.item()
    if not isinstance(value, int):
        hint = "divide with `//`, or use `int(x)`" if isinstance(value, float) else None
        raise TensorshError(f"an index must be an integer, not {describe(value)}", hint)
    return int(value)


def _slice(key: slice) -> slice:
    bounds = [None if x is None else _integer(x) for x in (key.start, key.stop, key.step)]
    if bounds[2] == 0:
        raise TensorshError("the step of a slice cannot be zero")
    return slice(*bounds)


def _tensor_key(context: Context, x: Tensor, key: Any) -> tuple[Tensor, indexing.Key]:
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
            parts.append(_slice(part) if isinstance(part, slice) else _integer(part))
        axis += spare if part is ... else width
    return x, tuple(parts)


def _is_mask(part: Any) -> bool:
    return isinstance(part, Tensor) and part.dtype is bool_
