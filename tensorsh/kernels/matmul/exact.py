"""The exact product of two matrices of f32 or narrower floats, rounded once.

BLAS estimates each tile in f64, with a rigorous bound on its error. That settles every result
whose whole interval rounds to one value. Where many stay in doubt, the bound is sharpened. What
is still left is computed without error, from slices of the operands that are so short that their
BLAS products are exact (Ozaki's scheme). Every step holds in any order of addition, with or
without FMA.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensorsh.core.dtypes import DType, f32, f64, i64
from tensorsh.kernels.device import Array, Device, words
from tensorsh.kernels.matmul import formulas
from tensorsh.kernels.matmul.runner import Formula, Runner, Typed
from tensorsh.kernels.matmul.tiling import RUN, blocks_first, is_thin, panels, result_shape, tiles
from tensorsh.kernels.node import Shape

SHORT_RUN = 32  # For the results that are redone: slower, but with a tighter bound.
_ROUNDOFF = 2.0**-53
_MARGIN = 1.01  # For the higher powers of the roundoff, and the roundings of the bound itself.


class _Estimate(NamedTuple):
    """A product in f64, whose error is at most `left * right * slack`."""

    sums: Array
    left: Array  # Times `right`, at least the sum of the magnitudes of each result's terms.
    right: Array
    slack: Array


class ExactProduct(NamedTuple):
    """An operand may also be an f64 sum of such floats: it is their range that matters."""

    run: Runner
    left: DType
    right: DType
    dtype: DType  # The result's.
    fused_run: int = 8192  # The most terms that a fused kernel adds up alone.

    @property
    def device(self) -> Device:
        return self.run.device

    def __call__(self, a: Array, b: Array, addend: Array | None = None) -> Array:
        """The product of one tile's operands, plus any f32 addend of the tile's shape."""
        xp, thin = self.device.xp, is_thin(a, b)
        estimate = self._fused_estimate(a, b) if thin else self._blas_estimate(a, b)
        result, doubtful = self._rounded(addend, *estimate)
        if _are_many(xp, doubtful):  # Short values tie, and their sums have no error.
            quanta = self._by_line(formulas.row_quanta, a, b, xp.minimum)
            result, doubtful = self._rounded(addend, *estimate, *quanta)
            if not thin and _are_many(xp, doubtful):  # Norms say little of sparse operands.
                sharp = estimate._replace(left=self._magnitudes(a, b), right=xp.full((), 1.0))
                result, doubtful = self._rounded(addend, *sharp, *quanta)
            if _are_many(xp, doubtful):
                for where, *parts in tiles(a, b, self._slice_side):
                    part = None if addend is None else addend[where]
                    tile = self._by_slices(parts[0], parts[1], part, estimate.sums[where])
                    words(result)[where][...] = words(tile)
                return result
        self._redo_each(a, b, addend, self.device.flatnonzero(doubtful), result)
        return result

    def _rounded(self, addend: Array | None, *bounded: Array) -> list[Array]:
        start = None if addend is None else Typed(addend, f32)
        return self.run(formulas.rounded_within, self.dtype, start, *_all(f64, *bounded))

    def _blas_estimate(self, a: Array, b: Array) -> _Estimate:
        """By Cauchy and Schwarz, the norms of a row and a column bound their terms' magnitudes."""
        xp, parts = self.device.xp, panels(a, b, self.device.tile_side)
        total = rows = columns = None
        for panel in parts:
            (x, in_rows), (y, in_columns) = self._widened(*panel)
            total = _add(total, self._in_runs(x, y))
            rows, columns = _add(rows, in_rows), _add(columns, in_columns)
        depth = parts[0][0].shape[-1]
        slack = _slack(xp, min(depth, RUN) + depth // RUN + len(parts))
        return _Estimate(total, xp.sqrt(rows), xp.sqrt(columns), slack)

    def _fused_estimate(self, a: Array, b: Array) -> _Estimate:
        """One pass over the operands as they are stored. With few rows or columns, widening the
        other operand for BLAS would cost more than the product."""
        xp, terms = self.device.xp, a.shape[-1]
        size = math.prod(result_shape(a, b)) * terms
        rows, columns = (
            Typed(self.run(formulas.converted, x, f64)[0], f64) if x.array.size * 64 < size else x
            for x in self._typed(a[..., None, :], b.swapaxes(-1, -2)[..., None, :, :])
        )
        run = min(terms, self.fused_run)
        total = magnitudes = None
        depth = 0
        for x, y in zip(blocks_first(rows.array, run), blocks_first(columns.array, run), strict=True):
            operands = Typed(x, rows.dtype), Typed(y, columns.dtype)
            sums, sizes = self.run(formulas.dot, *operands, axis=-1)
            total = _add(total, _pairwise(sums[..., 0]))
            magnitudes = _add(magnitudes, _pairwise(sizes[..., 0]))
            depth = max(depth, min(run, self.run.sum_depth(formulas.dot, *operands)))
        slack = _slack(xp, depth + (terms // run).bit_length() + 2)
        return _Estimate(total, magnitudes, xp.full((), 1.0), slack)

    def _in_runs(self, x: Array, y: Array) -> Array:
        runs = x.shape[-1] // RUN
        if runs <= 1:
            return self.device.gemm(x, y)
        x = x.reshape((*x.shape[:-1], runs, RUN)).swapaxes(-2, -3)
        y = y.reshape((*y.shape[:-2], runs, RUN, y.shape[-1]))
        return self.device.gemm(x, y).sum(axis=-3)

    def _magnitudes(self, a: Array, b: Array) -> Array:
        total = None
        for left, right in panels(a, b, self.device.tile_side):
            x, y = (self.device.xp.absolute(wide) for wide, _ in self._widened(left, right))
            total = _add(total, self.device.gemm(x, y))
        return total

    def _redo_each(
        self, a: Array, b: Array, addend: Array | None, places: Array, result: Array
    ) -> None:
        """Mend the results at these flat positions, as a batch of rows times columns.

        That has a tighter bound. The recursion ends, as a batch that is all in doubt is sliced.
        """
        if not places.size:
            return
        device, xp = self.device, self.device.xp
        batch = result.shape[:-2]
        rows, columns = (xp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b.swapaxes(-1, -2)))
        step = max(1, device.tile_side * RUN // a.shape[-1])
        for start in range(0, places.size, step):
            chosen = places[start : start + step]
            *matrix, row, column = _coordinates(chosen, result.shape)
            x = device.pick(rows, [*matrix, row])[:, None, :]
            y = device.pick(columns, [*matrix, column])[:, :, None]
            c = None if addend is None else device.pick(addend, [*matrix, row, column])
            redone = self._replace(fused_run=SHORT_RUN)(x, y, None if c is None else c[:, None, None])
            words(result).reshape(-1)[chosen] = words(redone).reshape(-1)

    @property
    def _slice_side(self) -> int:
        """Several slices and sums are alive at once, so their tiles are smaller."""
        return self.device.tile_side // 2

    def _by_slices(self, a: Array, b: Array, addend: Array | None, estimate: Array) -> Array:
        """The exact product, but for the inf and NaN of an estimate.

        Each row and column is written in base `2**width`, from its own largest value down. The
        product of two slices of digits is then whole, and those of one weight add up in an i64.
        """
        device, xp = self.device, self.device.xp
        parts = panels(a, b, self._slice_side)
        depth, terms = parts[0][0].shape[-1], a.shape[-1]
        width = min(26, 1 + min(53 - (depth - 1).bit_length(), 57 - terms.bit_length()) // 2)
        binades = self._by_line(formulas.row_binades, a, b, xp.maximum)
        units = [xp.maximum(binade, 2.0**-200) * 2.0 ** (2 - width) for binade in binades]
        places: dict[int, Array] = {}
        for left, right in parts:
            x, y = (
                self.run.in_same_layout(formulas.finite_part, z)[0] for z in self._typed(left, right)
            )
            columns = list(self._slices(y.swapaxes(-1, -2), units[1].swapaxes(-1, -2), width))
            for i, row_digits, in_rows in self._slices(x, units[0], width):
                for j, column_digits, in_columns in columns:
                    factors = _shared_terms(xp, row_digits, column_digits, in_rows & in_columns)
                    if factors[0].size:
                        whole = device.gemm(factors[0], factors[1].swapaxes(-1, -2))
                        places[i + j] = _add(places.get(i + j), whole.astype("int64"))
        first = 0
        if addend is not None:  # Its digits may lie above or below all of the product's.
            (c,) = self.run(formulas.finite_part, Typed(addend, f32))
            largest = float(xp.absolute(c * (1 / (units[0] * units[1]))).max())
            first = -max(0, math.frexp(largest)[1] // width)
            units[0] = units[0] * 2.0 ** (-first * width)
            for place, whole, _ in self._slices(c, units[0] * units[1], width):
                places[first + place] = _add(places.get(first + place), whole.astype("int64"))
            estimate = estimate + self.run(formulas.converted, Typed(addend, f32), f64)[0]
        zero = xp.full((), 0, "int64")
        digits = [places.get(place, zero) for place in range(first, max([0, *places]) + 1)]
        operands = *_all(f64, estimate, *units), *_all(i64, *digits)
        return self.run(formulas.rounded_digits, self.dtype, width, *operands)[0]

    def _slices(self, x: Array, unit: Array, width: int) -> Iterator[tuple[int, Array, Array]]:
        """Each place that has digits, those digits, and the terms at which any is not zero.

        No digit after the first is larger than `2**(width - 1)`. This uses up `x`.
        """
        xp, place = self.device.xp, 0
        x *= 1 / unit
        while True:
            digits = xp.rint(x)
            used = (digits != 0).any(axis=tuple(range(x.ndim - 1)))
            if used.any():
                yield place, digits, used
            x -= digits
            if not (x != 0).any():
                return
            x *= 2.0**width
            place += 1

    def _typed(self, a: Array, b: Array) -> tuple[Typed, Typed]:
        return Typed(a, self.left), Typed(b, self.right)

    def _widened(self, a: Array, b: Array) -> list[list[Array]]:
        """Each operand in f64, with the sum of the squares of each of its rows or columns."""
        pairs = zip(self._typed(a, b), (-1, -2), strict=True)
        return [self.run.in_same_layout(formulas.widened, x, axis=axis) for x, axis in pairs]

    def _by_line(
        self, formula: Formula, a: Array, b: Array, fold: Callable[[Array, Array], Array]
    ) -> list[Array]:
        """An f64 for each row of `a` and each column of `b`, from a reduction of its bits."""
        found: list[Array] = []
        for panel in panels(a, b, self.device.tile_side):
            both = [
                self.run(formula, x, axis=axis)[0].view("float64")
                for x, axis in zip(self._typed(*panel), (-1, -2), strict=True)
            ]
            found = list(map(fold, found, both)) if found else both
        return found


def _all(dtype: DType, *arrays: Array) -> list[Typed]:
    return [Typed(x, dtype) for x in arrays]


def _slack(xp: Array, roundings: int) -> Array:
    """The relative error of a term that is rounded so many times, and twice more in the test."""
    return xp.full((), (roundings + 2) * _ROUNDOFF * _MARGIN)


def _are_many(xp: Array, doubtful: Array) -> bool:
    """Whether another pass over the tile costs less than redoing these results one by one."""
    *batch, m, n = doubtful.shape
    return bool(int(xp.count_nonzero(doubtful)) > math.prod(batch) * ((m + n) / 8 + m * n / 1024))


def _pairwise(x: Array) -> Array:
    """The sums along the first axis, which is used up."""
    size = len(x)
    while size > 1:
        half, size = size // 2, size - size // 2
        _add(x[:half], x[size : size + half])
    return x[0]


def _add(total: Array | None, more: Array) -> Array:
    if total is None:
        return more
    total += more
    return total


def _shared_terms(xp: Array, rows: Array, columns: Array, used: Array) -> tuple[Array, Array]:
    """Both slices without the terms that are zero in either, if that is most of them."""
    kept = xp.flatnonzero(used)
    return (rows, columns) if 2 * kept.size > used.size else (rows[..., kept], columns[..., kept])


def _coordinates(flat: Array, shape: Shape) -> list[Array]:
    return [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
