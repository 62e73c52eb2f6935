"""Pair up the items of two tuples, lists or collections, for a check of each pair."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tensorsh.core import limits
from tensorsh.core.errors import AssertionFailure, TensorshError
from tensorsh.core.phrases import abridged
from tensorsh.core.shown import Container
from tensorsh.language.builtins.semantics.subscripts import get_item
from tensorsh.runtime.context import Context
from tensorsh.runtime.values import describe

Result = TypeVar("Result")

_NAMES_LISTED = 5


def have_items(got: Any, want: Any) -> bool:
    """Whether they are checked item by item. A nest of plain numbers is one tensor."""
    if isinstance(got, Container) or isinstance(want, Container):
        return True
    sequences = isinstance(got, tuple | list) and isinstance(want, tuple | list)
    return sequences and not _holds_only_numbers((got, want))


def each_pair(
    context: Context, got: Any, want: Any, check: Callable[[Any, Any], Result]
) -> dict[str, Result]:
    """The result for each innermost pair, by its subscripts. An error names its item.

    An item that is None on both sides, as an unused gradient is, has no result.
    """
    results = {}
    for name, a, b in _pairs(context, got, want, ()):
        if name and a is None and b is None:
            continue
        try:
            results[name] = check(a, b)
        except TensorshError as error:
            error.cause = _prefix(name) + error.cause
            raise
    if not results:
        raise TensorshError("there is nothing to compare: neither side holds a value")
    return results


def _pairs(
    context: Context, got: Any, want: Any, path: tuple[int | str, ...]
) -> Iterator[tuple[str, Any, Any]]:
    """One at a time, so that a checkpoint is never in memory as a whole."""
    name = "".join(f"[{key!r}]" for key in path)
    if not have_items(got, want):
        yield name, got, want
        return
    if len(path) > limits.NESTING:
        raise TensorshError(f"these items nest past the limit of {limits.NESTING} levels")
    for key in _shared_keys(got, want, _prefix(name)):
        a, b = (
            get_item(context, x, key) if isinstance(x, Container) else x[key] for x in (got, want)
        )
        yield from _pairs(context, a, b, (*path, key))


def _shared_keys(got: Any, want: Any, prefix: str) -> list[Any]:
    if isinstance(got, tuple | list) and isinstance(want, tuple | list):
        if len(got) != len(want):
            raise AssertionFailure(f"{prefix}the lengths differ: got {len(got)}, want {len(want)}")
        return list(range(len(got)))
    if not (isinstance(got, Container) and isinstance(want, Container)):
        raise AssertionFailure(f"{prefix}got {describe(got)}, want {describe(want)}")
    ours, theirs = got.names(), want.names()
    # A dict's number may be among a file's metadata, which has no name in `names`.
    lone = {
        "got lacks": [key for key in theirs if key not in got],
        "want lacks": [key for key in ours if key not in want],
    }
    if faults := [f"{words} {_some(keys)}" for words, keys in lone.items() if keys]:
        raise AssertionFailure(f"{prefix}the names differ: {'; '.join(faults)}")
    return list({**theirs, **ours})


def _some(keys: list[Any]) -> str:
    return abridged([f"{key!r:.100}" for key in keys], _NAMES_LISTED)


def _prefix(name: str) -> str:
    return f"item {name}: " if name else ""


def _holds_only_numbers(nest: tuple[Any, ...]) -> bool:
    pending, seen = [nest], set()
    while pending:
        for item in pending.pop():
            if not isinstance(item, int | float | complex | range | list | tuple):
                return False
            if isinstance(item, list | tuple) and id(item) not in seen:
                seen.add(id(item))
                pending.append(tuple(item))
    return True
