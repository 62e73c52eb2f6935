"""An op's arguments are nests of lists and tuples, with tensors and plain values at the leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any


def leaves(nest: Any, kind: Any = object) -> Iterator[Any]:
    """The leaves of this type, in order."""
    if type(nest) in (tuple, list):
        for item in nest:
            yield from leaves(item, kind)
    elif isinstance(nest, kind):
        yield nest


def replaced(nest: Any, kind: Any, replace: Callable[[Any], Any]) -> Any:
    """The nest with each leaf of this kind replaced."""
    if type(nest) in (tuple, list):
        return type(nest)([replaced(item, kind, replace) for item in nest])
    return replace(nest) if isinstance(nest, kind) else nest


def like(sequence: Any, items: list[Any]) -> Any:
    """The items in a list or a tuple, as `sequence` is. A named tuple keeps its names."""
    return items if isinstance(sequence, list) else getattr(sequence, "_make", tuple)(items)
