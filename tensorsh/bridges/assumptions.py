"""Find the sizes that a dynamic one decides, but that were the same in every sample.

`x[:7]` has 7 elements in each trace of a function that also reads `x[5]`. Nothing shows where the
function has counted on that, so its model must stop when the slice has 6.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorsh.bridges.recipe import Size, Step, leaves
from tensorsh.ir.tensor import Tensor

Sizes = Mapping[Tensor, Sequence[int | Size]]


def assumed(step: Step, sizes: Sizes) -> list[Tensor]:
    """The results with fewer dynamic axes than the op should give them."""
    least = _least_dynamic_axes(step, sizes)
    return [result for result in step.results if len(_dynamic_axes(result, sizes)) < least]


def spelt_out(key: Sequence[Any], rank: int) -> list[Any]:
    """An index with a part for each axis, and no `...`."""
    parts = list(key) if any(part is ... for part in key) else [*key, ...]
    at = next(at for at, part in enumerate(parts) if part is ...)
    spare = rank - sum(part is not None and part is not ... for part in parts)
    return [*parts[:at], *[slice(None)] * spare, *parts[at + 1 :]]


def _least_dynamic_axes(step: Step, sizes: Sizes) -> int:
    """The sizes of the ops that are not named here vary whenever those of their operands do."""
    arguments, result = step.arguments, step.results[0]
    match step.name:
        case "arange":
            return int(_has_size(arguments))
        case "split":
            return len(_dynamic_axes(arguments["x"], sizes))
        case "concatenate":
            axis = (arguments["axis"] or 0) % result.ndim
            joined = {k for x in arguments["tensors"] for k in _dynamic_axes(x, sizes)}
            grows = bool(joined) if arguments["axis"] is None else axis in joined
            return len(_dynamic_axes(result, sizes) - {axis}) + grows
        case "index":
            return len(set(_indexed_axes(arguments["x"], arguments["key"], sizes)))
    return 0


def _indexed_axes(x: Tensor, key: Sequence[Any], sizes: Sizes) -> Iterator[int]:
    """The sliced axes that are dynamic, and those of the index tensors, counted from their end."""
    parts = [part for part in spelt_out(key, x.ndim) if part is not None]
    for axis, part in enumerate(parts):
        if isinstance(part, Tensor):
            yield from (k - part.ndim for k in _dynamic_axes(part, sizes))
        elif isinstance(part, slice) and (_has_size(part) or axis in _dynamic_axes(x, sizes)):
            yield axis


def _dynamic_axes(x: Any, sizes: Sizes) -> set[int]:
    found = sizes.get(x, ()) if isinstance(x, Tensor) else ()
    return {axis for axis, size in enumerate(found) if isinstance(size, Size)}


def _has_size(argument: Any) -> bool:
    return any(isinstance(part, Size) for part in leaves(argument))
