"""An op's arguments are nests of lists and tuples, with tensors and plain values at the leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

_NESTS = frozenset((tuple, list))


def leaves(nest: Any, kind: Any = object) -> Iterator[Any]:
    """The leaves of this type, in order."""
    for item in nest if type(nest) in _NESTS else (nest,):
        if type(item) in _NESTS:
            yield from leaves(item, kind)
        elif isinstance(item, kind):
            yield item


def replaced(nest: Any, kind: Any, replace: Callable[[Any], Any]) -> Any:
    """The nest with each leaf of this kind replaced."""
    if type(nest) in _NESTS:
        return type(nest)([replaced(item, kind, replace) for item in nest])
    return replace(nest) if isinstance(nest, kind) else nest


def like(sequence: Any, items: list[Any]) -> Any:
    """The items in a list or a tuple, as `sequence` is. A named tuple keeps its names."""
    return items if isinstance(sequence, list) else getattr(sequence, "_make", tuple)(items)
