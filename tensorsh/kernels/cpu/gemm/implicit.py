"""An implicit GEMM: the right operand is a view whose rows and columns each span several axes.

Reshaping such a view to a matrix would copy it, and the windows of a convolution would grow by the
size of its kernel. The packer reads it in place instead, by a table of offsets for each side.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tensorsh.core.dtypes import DType, bool_, f32
from tensorsh.kernels.cpu import memory
from tensorsh.kernels.cpu.gemm import products
from tensorsh.kernels.cpu.gemm.launch import launch
from tensorsh.kernels.matmul.runner import Runner, Typed
from tensorsh.kernels.matmul.tiling import result_shape
from tensorsh.kernels.narrow import HostArray

_WIDEST_STRIP = 64  # The packer reads the offsets of a whole strip, even past the last column.
MOST_IN_DOUBT = 1 / 128  # With a larger share, copying all columns is faster than picking these.
_PICKED_TERMS = 1 << 18


@np.errstate(all="ignore")
def multiply(
    run: Runner,
    a: Typed,
    b: Typed,
    term_axes: int,
    addend: HostArray | None,
    dtype: DType,
    is_exact: bool,
) -> HostArray | None:
    """`a @ b` plus any f32 addend, or None if a product of plain matrices would be faster.

    `b` has as many batch axes as `a`, then `term_axes` axes for the terms, and then those for the
    columns.
    """
    view, first = b.array, a.array.ndim - 2
    last = first + term_axes
    terms, columns = _offsets(view, range(first, last)), _offsets(view, range(last, view.ndim))
    if len(columns) < 16 or (is_exact and products.often_ties(a.dtype, b.dtype, dtype)):
        return None
    corners = np.lib.stride_tricks.as_strided(
        view, (*view.shape[:first], len(terms), len(columns)), (*view.strides[:first], 0, 0)
    )
    padded = np.concatenate([columns, np.full(_WIDEST_STRIP, columns[-1])])
    tables = terms[:1], padded[: len(columns)]  # Tasks start at any column, but at the first term.
    inputs = [a, Typed(corners, b.dtype), *([] if addend is None else [Typed(addend, f32)])]
    shape, threads = result_shape(a.array, corners), run.options.threads
    result = memory.allocate(shape, dtype)
    rounded = Typed(result, dtype)
    if not is_exact:
        products.native(inputs, rounded, threads, tables)
        return result
    doubtful = memory.allocate(shape, bool_)
    launch(products.estimate(dtype), inputs, [rounded, Typed(doubtful, bool_)], threads, tables)
    if np.count_nonzero(doubtful) > doubtful.size * MOST_IN_DOUBT:
        return None
    run = run._replace(options=run.options._replace(compile=True, any_order=True))
    product = products.ExactProduct(run, a.dtype, b.dtype, dtype)
    by_column = np.moveaxis(view, range(first, last), range(-term_axes, 0))
    _redo(product, a.array, by_column, term_axes, addend, np.flatnonzero(doubtful), result)
    return result


def _offsets(x: HostArray, axes: Sequence[int]) -> HostArray:
    """The offset in bytes of each place on these axes, in C order."""
    steps = (np.arange(x.shape[axis], dtype=np.int64) * x.strides[axis] for axis in axes)
    return np.ravel(reduce(np.add.outer, steps))


def _redo(
    product: products.ExactProduct,
    rows: HostArray,
    columns: HostArray,
    term_axes: int,
    addend: HostArray | None,
    places: HostArray,
    result: HostArray,
) -> None:
    """Mend the results at these flat places, from copies of their own rows and columns."""
    batch, sizes = result.shape[:-2], columns.shape[result.ndim - 2 : -term_axes]
    rows, columns = (np.broadcast_to(x, batch + x.shape[len(batch) :]) for x in (rows, columns))
    step = math.ceil(_PICKED_TERMS / rows.shape[-1])
    for start in range(0, len(places), step):
        *matrix, row, column = at = np.unravel_index(places[start : start + step], result.shape)
        x = rows[*matrix, row][:, None, :]
        y = columns[*matrix, *np.unravel_index(column, sizes)].reshape((len(x), -1, 1))
        c = None if addend is None else np.broadcast_to(addend, result.shape)[at][:, None, None]
        redone = np.empty((len(x), 1, 1), result.dtype)
        product.redo(x, y, c, np.arange(len(x)), redone)
        result[at] = redone[:, 0, 0]
