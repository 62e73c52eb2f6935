"""Ways to learn about a large tensor while only a few numbers leave its device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorsh.compiler import views
from tensorsh.core.dtypes import DType
from tensorsh.ir.lowering import Lowering
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.device import distinct_part
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape
from tensorsh.runtime.runtime import Runtime

ROW = 4096
_WORTH_COMPILING = 1 << 21
_GOLDEN = 0x9E3779B97F4A7C15  # In 64 bits of fraction.


def run(runtime: Runtime, function: Lowering, *arguments: Any) -> Any:
    """Compute a function of nodes, compiled only if its data is large enough to repay that."""
    size = max(x.size for x in arguments if isinstance(x, Tensor))
    return runtime.compute(function, *arguments, compile=size >= _WORTH_COMPILING)


def fetch(runtime: Runtime, function: Lowering, *arguments: Any) -> list[HostArray]:
    """The results of a function that gives several, each flat on the host."""
    return [result.values().ravel() for result in run(runtime, function, *arguments)]


def totals(runtime: Runtime, function: Lowering, *arguments: Any) -> list[Any]:
    """The results of a function that reduces to several single numbers."""
    return [result.item() for result in run(runtime, function, *arguments)]


def by_row(
    runtime: Runtime, function: Lowering, *arguments: Any, row: int = ROW
) -> list[HostArray]:
    """Reduce each run of `row` elements of tensors that share a shape, with axes as last argument.

    The figures of the whole follow from those of its rows, which also say where to look for its
    extremes, so that one pass serves for both.
    """
    size = next(x.size for x in arguments if isinstance(x, Tensor))
    whole = size - size % row
    flat = [_flat(x) if isinstance(x, Tensor) else x for x in arguments]
    parts = []
    for start, stop, width in ((0, whole, row), (whole, size, size - whole)):
        if start < stop:
            rows = [_rows(x, start, stop, width) if isinstance(x, Tensor) else x for x in flat]
            parts.append(fetch(runtime, function, *rows, (1,)))
    return [np.concatenate(figure) for figure in zip(*parts, strict=True)]


def positions_in(rows: Sequence[int], size: int) -> HostArray:
    """The flat positions that these rows of `by_row` cover, in order."""
    return np.concatenate([np.arange(r * ROW, min(size, (r + 1) * ROW)) for r in sorted(rows)])


def scattered(size: int, most: int) -> HostArray:
    """Positions in order: all, or `most` spread by the golden ratio, so as to follow no stride."""
    if size <= most:
        return np.arange(size)
    step = size * _GOLDEN >> 64 | 1
    return np.unique([k * step % size for k in range(most)])


def pooled(values: HostArray, most: int, axis: int = 0, fold: np.ufunc = np.maximum) -> HostArray:
    """At most so many values along an axis, each the extreme of those that it stands for."""
    size = values.shape[axis]
    return values if size <= most else fold.reduceat(values, np.arange(most) * size // most, axis)


def pick(x: Tensor, positions: HostArray) -> Tensor:
    """The elements at these flat positions."""
    array = x.array if x.ndim else x.array.reshape(1)
    index = list(map(x.device.upload, np.unravel_index(positions.ravel(), array.shape)))
    return Tensor.of(x.device.pick(array, index).reshape(positions.shape), x.dtype, x.device)


def spacings(values: HostArray, dtype: DType) -> HostArray:
    """One ULP of a float dtype at each of these f64 values."""
    exponents = np.frexp(np.maximum(np.abs(values), dtype.smallest_normal))[1]
    return np.asarray(np.ldexp(dtype.eps, exponents - 1))


def index_of(position: int, shape: Shape) -> Shape:
    return tuple(map(int, np.unravel_index(position, shape)))


def position_of(index: Shape, shape: Shape) -> int:
    return int(np.ravel_multi_index(index, shape))


def spread(runtime: Runtime, x: Tensor, shape: Shape) -> Tensor:
    """A view of `x` broadcast to a shape."""
    result: Tensor = x if x.shape == shape else run(runtime, views.broadcast, x, shape)
    return result


def without_repeats(x: Tensor) -> Tensor:
    return Tensor.of(distinct_part(x.array), x.dtype, x.device)


def _flat(x: Tensor) -> Tensor:
    flat: Tensor = run(Runtime(x.device), views.flatten, x)
    return flat


def _rows(flat: Tensor, start: int, stop: int, width: int) -> Tensor:
    return Tensor.of(flat.array[start:stop].reshape(-1, width), flat.dtype, flat.device)
