"""Cut a kernel's space into blocks.

The cut depends on sizes alone and partial results are folded in a fixed order, so no result
depends on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from tensorsh.kernels.cpu import memory, ufuncs
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape
from tensorsh.kernels.program import Kernel

CACHED_ELEMENTS = 1 << 18
_COLUMNS = 256  # Narrower strips of a matrix waste most of each page and prefetch.
_PAGE_COLUMNS = 1024  # Wider ones gain nothing.
_ROWS_PER_PARTIAL = 128


def rows_fit_in_cache(shape: Shape, axes: Shape) -> bool:
    columns = min(_COLUMNS, math.prod(shape[max(axes) + 1 :]))
    return math.prod([shape[axis] for axis in axes]) * columns <= CACHED_ELEMENTS


def extents(
    shape: Shape, axes: Collection[int], budget: int, whole_rows: bool, least: Shape | None = None
) -> Shape:
    """The sides of a block of about `budget` elements, which holds whole rows if asked to."""
    block = [
        size if whole_rows and axis in axes else min(size, least[axis] if least else 1)
        for axis, size in enumerate(shape)
    ]
    kept = [axis for axis in range(len(shape)) if axis not in axes]

    def grow(along: Sequence[int], elements: int) -> None:
        for axis in reversed(along):
            others = math.prod(block) // block[axis]
            block[axis] = max(block[axis], min(shape[axis], elements // others))

    columns = [axis for axis in kept if axes and axis > max(axes)]
    if whole_rows:
        length = math.prod(shape[axis] for axis in axes)
        grow(columns, min(length * _PAGE_COLUMNS, CACHED_ELEMENTS))
    else:
        grow(columns, budget // _ROWS_PER_PARTIAL)
    grow(sorted(axes), budget)
    grow(kept, budget)
    return tuple(block)


def grid(shape: Sequence[int], block: Shape) -> Shape:
    """How many blocks lie along each axis."""
    return tuple(-(-size // side) for size, side in zip(shape, block, strict=True))


def allocate_outputs(kernel: Kernel, cuts: int) -> list[HostArray]:
    """If the rows are cut, a row-shaped output gets a leading axis of partial results."""
    return [
        memory.allocate(shape if cuts == 1 or shape == kernel.shape else (cuts, *shape), dtype)
        for dtype, shape in kernel.outputs
    ]


def fold_partials(kernel: Kernel, outputs: list[HostArray], cuts: int) -> list[HostArray]:
    if cuts == 1:
        return outputs
    steps = (kernel.program.steps[at] for at in kernel.program.outputs)
    with np.errstate(all="ignore"):
        return [
            ufuncs.implementation(step, step.dtype)(x, (0,))[0] if x.ndim > len(kernel.shape) else x
            for x, step in zip(outputs, steps, strict=True)
        ]
