"""Indexed assignment in which the last of repeated indices wins. In CuPy, any of them may."""

from __future__ import annotations

import math
from typing import Any

from tensorsh.kernels.device import Array


def assign(cupy: Any, target: Array, index: tuple[Any, ...], values: Array) -> None:
    """The index has slices or else arrays for the leading axes, and may end in an ellipsis."""
    arrays = [part for part in index if isinstance(part, cupy.ndarray)]
    if not arrays:
        if (window := target[index]).size:
            window[...] = values
        return
    picked = cupy.broadcast_arrays(*arrays)
    new, rest = picked[0].shape, target.shape[len(arrays) :]
    if not math.prod(new + rest):
        return
    values = cupy.broadcast_to(values, new + rest).reshape((math.prod(new), *rest))
    positions = [array.reshape(-1) for array in picked]
    if math.prod(new) > 1:
        last = _last_of_each(cupy, positions, target.shape)
        if last.size < positions[0].size:
            positions, values = [array[last] for array in positions], values[last]
    target[tuple(positions)] = values


def _last_of_each(cupy: Any, positions: list[Array], shape: tuple[int, ...]) -> Array:
    """The position of the last occurrence of each distinct index."""
    flat = positions[0]
    for array, size in zip(positions[1:], shape[1:], strict=False):
        flat = flat * size + array
    order = cupy.argsort(flat, kind="stable")
    ordered = flat[order]
    ends = cupy.flatnonzero(ordered[1:] != ordered[:-1])
    return cupy.concatenate([order[ends], order[-1:]])
