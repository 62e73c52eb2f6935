"""Choose the loops for a kernel from the strides of its operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorsh.kernels.node import Shape

LANES = 32  # The same on every CPU, so that the order of a sum does not follow its registers.
_TRANSPOSED_SIDE = 64
_TRANSPOSED_LENGTH = 128


class Loops(NamedTuple):
    """A space with its axes ordered from the outermost loop in, and merged where they can be."""

    shape: Shape
    axes: Shape  # The reduced ones.
    strides: list[Shape]  # For each stream.
    least: Shape  # The smallest block that uses all of each cache line that it touches.


def arrange(shape: Shape, axes: Shape, strides: Sequence[Shape], leader: int | None) -> Loops:
    """Follow the memory order of the stream `leader`, or with none, disregard memory.

    `strides` is zero along a broadcast axis.
    """
    order = [axis for axis, size in enumerate(shape) if size > 1]
    if leader is not None:
        order.sort(key=lambda axis: -abs(strides[leader][axis]) or -float("inf"))
    merged: list[tuple[int, bool, Shape]] = []  # Size, whether reduced, and each stream's stride.
    for axis in order:
        size, reduced, steps = shape[axis], axis in axes, tuple(s[axis] for s in strides)
        if merged and merged[-1][1:] == (reduced, tuple(step * size for step in steps)):
            size *= merged.pop()[0]
        merged.append((size, reduced, steps))
    if merged[-1][0] < LANES:  # Vectors go along a longer axis instead, even if it is strided.
        longest = max(reversed(range(len(merged))), key=lambda at: min(merged[at][0], 8 * LANES))
        merged.append(merged.pop(longest))
    sizes, reduced_flags, steps_by_axis = zip(*merged, strict=True)
    by_stream = list(zip(*steps_by_axis, strict=True))
    return Loops(
        sizes,
        tuple(axis for axis, flag in enumerate(reduced_flags) if flag),
        by_stream,
        _least_block(sizes, [] if leader is None else by_stream),
    )


def _least_block(shape: Shape, strides: Sequence[Shape]) -> Shape:
    block = [1] * (len(shape) - 1) + [min(shape[-1], LANES)]
    for steps in strides:
        finer = [axis for axis, step in enumerate(steps) if 0 < abs(step) < abs(steps[-1])]
        if finer:
            finest = min(finer, key=lambda axis: abs(steps[axis]))
            block[finest] = min(shape[finest], _TRANSPOSED_SIDE)
            block[-1] = min(shape[-1], _TRANSPOSED_LENGTH)
    return tuple(block)
