"""A tensor shrunk to a small grid, in which a lone outlier, NaN or inf still shows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast, widen
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import f64, i64, u8
from tensorsh.diagnosis.measures import scanning
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, Shape, literal, select
from tensorsh.kernels.primitives import Reduction
from tensorsh.ops.distance import Pair, is_finite, is_nan
from tensorsh.runtime.runtime import Runtime

INF, NAN = 1, 2
_MOST_REPEATED = 1 << 27  # A larger broadcast is shown without its repeats.


class Grid(NamedTuple):
    """Blocks of a matrix. One with no finite value has `low` inf and `high` -inf."""

    low: HostArray
    high: HostArray
    special: HostArray  # NAN if the block holds one, else INF if it holds one, else 0.
    matrix: tuple[int, int]  # The shape that the blocks cover.
    tops: HostArray  # The row of the matrix that each row of blocks starts at.

    def within(self, rows: int, columns: int) -> Grid:
        def shrunk(cells: HostArray, fold: np.ufunc) -> HostArray:
            return scanning.pooled(scanning.pooled(cells, rows, 0, fold), columns, 1, fold)

        high, special = (shrunk(cells, np.maximum) for cells in (self.high, self.special))
        tops = scanning.pooled(self.tops, rows, 0, np.minimum)
        return Grid(shrunk(self.low, np.minimum), high, special, self.matrix, tops)

    @np.errstate(all="ignore")
    def furthest_from(self, centre: float = 0.0) -> HostArray:
        """Each block's finite value that is furthest from the centre, or NaN if it has none."""
        furthest = np.where(self.high - centre >= centre - self.low, self.high, self.low)
        return np.where(self.low <= self.high, furthest, np.nan)


def shrink(tensor: Tensor, rows: int, columns: int) -> Grid:
    """At most so many blocks of a tensor that is not empty, with its leading axes as rows."""
    x = scanning.without_repeats(tensor) if tensor.size > _MOST_REPEATED else tensor
    matrix = math.prod(x.shape[:-1]), math.prod(x.shape[-1:])
    block = -(-matrix[0] // rows), -(-matrix[1] // columns)
    cells = scanning.run(Runtime(x.device), _blocks, x, matrix, block)
    low, high, special = (tensor.values() for tensor in cells)
    return Grid(low, high, special, matrix, np.arange(0, matrix[0], block[0]))


def place_of(tensor: Tensor, value: float) -> Shape:
    """The index of the first element that has this value, as some element does."""
    x = scanning.without_repeats(tensor)
    position = scanning.run(Runtime(x.device), _first_equal, x, WeakScalars([value])).item()
    return scanning.index_of(position, x.shape)


def _first_equal(x: Node, value: WeakScalars) -> Node:
    found = Pair(x, value.node(x.dtype)).equal
    return views.reduce("min", select(found, views.positions(x.shape), i64.max))


def _blocks(x: Node, matrix: tuple[int, int], block: tuple[int, int]) -> list[Node]:
    x = views.reshape(x, matrix)
    # Going down the columns first reads memory in order, and leaves little for the second step.
    parts = [_extremes(part) for part in _cut(x, 0, block[0])]
    cells = []
    folds: list[Reduction] = ["min", "max", "max"]
    for op, pieces in zip(folds, zip(*parts, strict=True), strict=True):
        strips = _joined(list(pieces), 0)
        cells.append(_joined([views.reduce(op, p, (2,)) for p in _cut(strips, 1, block[1])], 1))
    return [cast(cells[0], f64), cast(cells[1], f64), cells[2]]


def _extremes(x: Node) -> list[Node]:
    x = widen(x) if x.dtype.is_float else cast(x, f64)
    special = select(is_nan(x), NAN, select(is_finite(x), 0, literal(INF, u8)))
    return [
        views.reduce("min", select(is_finite(x), x, math.inf), (1,)),
        views.reduce("max", select(is_finite(x), x, -math.inf), (1,)),
        views.reduce("max", special, (1,)),
    ]


def _cut(x: Node, axis: int, block: int) -> list[Node]:
    """An axis split into blocks, each along a new axis after it: the whole ones, and the rest."""
    size = x.shape[axis]
    whole = size - size % block
    return [
        views.reshape(
            views.along(x, axis, slice(start, stop)),
            (*x.shape[:axis], (stop - start) // side, side, *x.shape[axis + 1 :]),
        )
        for start, stop, side in ((0, whole, block), (whole, size, size - whole))
        if start < stop
    ]


def _joined(parts: list[Node], axis: int) -> Node:
    """Undo `_cut`, once each block is reduced to one element."""
    flat = [views.reshape(p, p.shape[: axis + 1] + p.shape[axis + 2 :]) for p in parts]
    return flat[0] if len(flat) == 1 else views.concatenate(flat, axis)
