"""`x[key]` and `x[key] = value`, for every kind of value that has items."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from tensorsh.core import limits
from tensorsh.core.dim import Dim
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Container
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.context import Context
from tensorsh.runtime.indexing import as_index, as_slice
from tensorsh.runtime.values import describe


def get_item(context: Context, owner: Any, key: Any) -> Any:
    if isinstance(owner, Container):
        return owner.item(context.runtime, as_index(key) if isinstance(key, Tensor) else key)
    if isinstance(owner, list | tuple | str | range) and _is_simple(key):
        return owner[_position(owner, key)]
    if not isinstance(owner, Tensor | list | tuple | range):
        raise TensorshError(f"{describe(owner)} cannot be indexed with {describe(key)}")
    return context.index(owner, key)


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


def item_count(context: Context, value: Any) -> int:
    items(context, value)  # Raises if the value has no items.
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def all_items(context: Context, value: Any, beside: int = 0) -> list[Any]:
    """The items at once, for a tuple or a list that already holds `beside` others."""
    check_item_count(item_count(context, value) + beside)
    return list(items(context, value))


def check_item_count(count: int) -> None:
    if count > limits.SEQUENCE_LENGTH:
        raise TensorshError(f"{count:,} items are past the limit of {limits.SEQUENCE_LENGTH:,}")


def with_item(context: Context, owner: Any, key: Any, value: Any, reuse: bool) -> Any:
    """`owner` with `value` at `key`. With `reuse`, nothing else sees a list, so it may change."""
    if isinstance(owner, list) and _is_simple(key) and not isinstance(key, slice):
        changed = owner if reuse else owner.copy()
        changed[_position(owner, key)] = value
        return changed
    if not isinstance(owner, Tensor | list):
        raise TensorshError(f"the items of {describe(owner)} cannot be assigned to")
    return context.updated(owner, key, value)


def _is_simple(key: Any) -> bool:
    return isinstance(key, int | float | slice | Dim) or (isinstance(key, Tensor) and not key.ndim)


def _position(sequence: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return as_slice(key)
    position = operator.index(as_index(key))
    if not -len(sequence) <= position < len(sequence):
        raise TensorshError(
            f"index {position} is out of bounds for {describe(sequence)} of length {len(sequence)}"
        )
    return position
