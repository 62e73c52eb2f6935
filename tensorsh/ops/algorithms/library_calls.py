"""Call a function of NumPy's or CuPy's own on a batch, in f64 or c128.

The libraries differ in what they make of inf and NaN, so they are never given one: an item of the
batch that holds one is replaced, and its results become NaN.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.complexes import is_finite, partwise
from tensorsh.compiler.constants import number
from tensorsh.core.dtypes import DType, u8
from tensorsh.ir.routines import Launcher, routine
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.device import Array
from tensorsh.kernels.node import Node, Shape, select


def library_call(
    name: str, operands: Sequence[Node], dtype: DType, shapes: Sequence[Shape], **options: Hashable
) -> list[Node]:
    """The results, all as `dtype`. The first axis of each is the batch, which `shapes` leave out.

    An item that the library fails on gives NaN.
    """
    count, ends = operands[0].shape[0], [0, *accumulate(map(math.prod, shapes))]
    if not count or not ends[-1]:
        return [views.fill(number(0, dtype), (count, *shape)) for shape in shapes]
    settings = name, dtype, ends[-1], tuple(options.items())
    packed = routine(_launch, operands, dtype, (count, ends[-1]), *settings)
    return [
        views.reshape(views.along(packed, 1, slice(start, stop)), (count, *shape))
        for start, stop, shape in zip(ends, ends[1:], shapes, strict=False)
    ]


@np.errstate(all="ignore")
def _launch(launcher: Launcher, *arguments: Any) -> Array:
    xp, arrays = launcher.device.xp, [x.array for x in arguments if isinstance(x, Tensor)]
    return xp.ascontiguousarray(_packed(xp, arrays, *arguments[len(arrays) :]))


def _packed(
    xp: Any, arrays: list[Array], name: str, dtype: DType, size: int, options: Any
) -> Array:
    """All the results of each item in one row, since a routine gives one array."""
    count = len(arrays[0])
    try:
        found = attrgetter(name)(xp)(*arrays, **dict(options))
    except np.linalg.LinAlgError:  # NumPy gives up a whole batch for one matrix.
        if count == 1:
            return xp.full((1, size), math.nan, dtype.storage)
        halves = (
            [x[part] for x in arrays] for part in (slice(count // 2), slice(count // 2, None))
        )
        return xp.concatenate([_packed(xp, x, name, dtype, size, options) for x in halves])
    rows = [
        x.reshape((count, x.size // count)).astype(dtype.storage, copy=False)
        for x in (found if isinstance(found, tuple) else (found,))
    ]
    return xp.concatenate(rows, axis=1) if len(rows) > 1 else rows[0]


def any_of(condition: Node, axes: Sequence[int]) -> Node:
    """Along axes that stay with size 1."""
    return views.reduce("max", condition.convert(u8), axes).ne(0)


def has_non_finite(x: Node, axes: Sequence[int]) -> Node:
    return any_of(~is_finite(x), axes)


def nan_where(condition: Node, x: Node) -> Node:
    return partwise(lambda part: select(condition, math.nan, part), x)
