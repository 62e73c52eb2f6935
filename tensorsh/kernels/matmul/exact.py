"""The exact product of two matrices of f32 or narrower floats, rounded once.

BLAS estimates each tile in f64, with a rigorous bound on its error. That settles every result
whose whole interval rounds to one value. Where many stay in doubt, the bound is sharpened. What
is still left is added up without error, in a fixed-point accumulator that is as long as the terms
need. Every step holds in any order of addition, with or without FMA.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from tensorsh.core.dtypes import DType, bool_, f32, f64
from tensorsh.kernels.device import Array, Device, words
from tensorsh.kernels.matmul import formulas
from tensorsh.kernels.matmul.runner import Formula, Runner, Typed
from tensorsh.kernels.matmul.tiling import (
    RUN,
    Place,
    blocks_first,
    in_tiles,
    is_thin,
    panels,
    result_shape,
    tile_side,
    tiles,
)
from tensorsh.kernels.node import Shape
from tensorsh.kernels.program import c_strides

SHORT_RUN = 32  # For the results that are redone: slower, but with a tighter bound.
_WORTH_SHARPENING, _WORTH_REDOING_ALL = 1 / 1024, 1 / 32  # Shares of a tile that are in doubt.


class _Estimate(NamedTuple):
    """A product in f64, whose error is at most `left * right * slack`."""

    sums: Array
    left: Array  # Times `right`, at least the sum of the magnitudes of each result's terms.
    right: Array
    slack: Array


class Digits(NamedTuple):
    """The fixed-point accumulator of a tile."""

    places: int
    radix: float
    scale: Array  # For each result, what makes the first place's unit 1.


@dataclass
class ExactProduct:
    """An operand may also be an f64 of at most 26 bits, in about the range of f32."""

    run: Runner
    left: DType
    right: DType
    dtype: DType  # The result's.
    fused_run: int = 8192  # The most terms that a fused kernel adds up alone.

    @property
    def device(self) -> Device:
        return self.run.device

    def __call__(self, a: Array, b: Array, addend: Array | None = None) -> Array:
        """The product, plus any f32 addend of its shape."""
        device, strides = self.device, c_strides(result_shape(a, b))
        in_doubt: list[Array] = []

        def each(where: Place, left: Array, right: Array) -> Array:
            tile, places = self._tile(left, right, None if addend is None else addend[where])
            if places.size:
                axes = zip(_coordinates(places, tile.shape), where, strides, strict=True)
                in_doubt.append(reduce(_add, ((at + cut.start) * step for at, cut, step in axes)))
            return tile

        result = in_tiles(device, tile_side(device, a, b), each, a, b)
        if in_doubt:
            self._redo_each(a, b, addend, device.xp.concatenate(in_doubt), result)
        return result

    def _tile(self, a: Array, b: Array, addend: Array | None) -> tuple[Array, Array]:
        """One tile, and the flat positions of the few results in it that are still in doubt."""
        xp, thin = self.device.xp, is_thin(a, b)
        estimate = self._fused_estimate(a, b) if thin else self._blas_estimate(a, b)
        result, doubtful = self._rounded(addend, *estimate)
        if _are_many(xp, doubtful):  # Short values tie, and their sums have no error.
            quanta = self._quanta(a, b)
            result, doubtful = self._rounded(addend, *estimate, *quanta)
            if not thin and _are_many(xp, doubtful):  # Norms say little of sparse operands.
                ones = xp.full((), 1.0)
                estimate = estimate._replace(left=self._magnitudes(a, b), right=ones)
                result, doubtful = self._rounded(addend, *estimate, *quanta)
            if _are_many(xp, doubtful, _WORTH_REDOING_ALL):
                bounds = estimate.left, estimate.right, *quanta
                self._redo_all(a, b, addend, doubtful, result, bounds)
                return result, xp.zeros(0, "int64")
        return result, self.device.flatnonzero(doubtful)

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
        slack = xp.full((), formulas.slack(min(depth, RUN) + depth // RUN + len(parts)))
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
        for x, y in zip(
            blocks_first(rows.array, run), blocks_first(columns.array, run), strict=True
        ):
            operands = Typed(x, rows.dtype), Typed(y, columns.dtype)
            # Asked first, as a launch may make the device change its engine for the next.
            depth = max(depth, min(run, self.run.sum_depth(formulas.dot, *operands)))
            sums, sizes = self.run(formulas.dot, *operands, axis=-1)
            total = _add(total, _pairwise(sums[..., 0]))
            magnitudes = _add(magnitudes, _pairwise(sizes[..., 0]))
        slack = xp.full((), formulas.slack(depth + (terms // run).bit_length() + 2))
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
        for panel in panels(a, b, self.device.tile_side):
            x, y = (self.run.in_same_layout(formulas.sizes, z)[0] for z in self._typed(*panel))
            total = _add(total, self.device.gemm(x, y))
        return total

    def _redo_each(
        self, a: Array, b: Array, addend: Array | None, places: Array, result: Array
    ) -> None:
        """Mend the results at these flat positions, as a batch of rows times columns.

        That has a tighter bound. A batch that is still all in doubt goes to `_redo_all`.
        """
        device, xp = self.device, self.device.xp
        batch = result.shape[:-2]
        rows, columns = (xp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b.swapaxes(-1, -2)))
        tighter = ExactProduct(self.run, self.left, self.right, self.dtype, SHORT_RUN)
        step = max(1, device.tile_side * RUN // a.shape[-1])
        for start in range(0, places.size, step):
            chosen = places[start : start + step]
            *matrix, row, column = _coordinates(chosen, result.shape)
            x = device.pick(rows, [*matrix, row])[:, None, :]
            y = device.pick(columns, [*matrix, column])[:, :, None]
            c = None if addend is None else device.pick(addend, [*matrix, row, column])
            redone = tighter(x, y, None if c is None else c[:, None, None])
            words(result).reshape(-1)[chosen] = words(redone).reshape(-1)

    def _redo_all(
        self,
        a: Array,
        b: Array,
        addend: Array | None,
        doubtful: Array,
        result: Array,
        bounds: Sequence[Array],
    ) -> None:
        """Mend the results in doubt, in smaller tiles, as each has a sum for every place."""
        xp, width = self.device.xp, 52 - a.shape[-1].bit_length()
        bounds = [xp.broadcast_to(x, result.shape) for x in bounds]
        side = self.device.tile_side * 4 if is_thin(a, b) else self.device.tile_side // 4
        for where, left, right in tiles(a, b, side):
            start = None if addend is None else Typed(addend[where], f32)
            doubt, known = Typed(doubtful[where], bool_), _all(f64, *(x[where] for x in bounds))
            scale, factor = self.run(formulas.fixed_point, start, doubt, *known)
            places = 1 + math.ceil(math.log2(max(1, float(factor.max()))) / width)
            others = doubt, Typed(result[where], self.dtype), *([start] if start else [])
            tile = self._from_digits(left, right, Digits(places, 2.0**width, scale), *others)
            words(result)[where][...] = words(tile)

    def _from_digits(self, a: Array, b: Array, digits: Digits, *known: Typed) -> Array:
        """A tile, given which results are in doubt, the results so far, and any addend."""
        places, radix, scale = digits
        thin, scales = is_thin(a, b), Typed(scale[..., None], f64)
        totals: list[Array] = [None] * places
        for left, right in [(a, b)] if thin else panels(a, b, self.device.tile_side):
            lines = left[..., None, :], right.swapaxes(-1, -2)[..., None, :, :]
            x, y = self._typed(*(lines if thin else map(self.device.copy, lines)))
            sums = self.run(formulas.digit_sums, places, radix, scales, x, y, axis=-1)
            totals = list(map(_add, totals, sums))
        operands = _all(f64, scale, *(total[..., 0] for total in totals))
        return self.run(formulas.rounded_digits, places, radix, *operands, *known)[0]

    def _typed(self, a: Array, b: Array) -> tuple[Typed, Typed]:
        return Typed(a, self.left), Typed(b, self.right)

    def _widened(self, a: Array, b: Array) -> list[list[Array]]:
        """Each operand in f64, with the sum of the squares of each of its rows or columns."""
        pairs = zip(self._typed(a, b), (-1, -2), strict=True)
        return [self.run.in_same_layout(formulas.widened, x, axis=axis) for x, axis in pairs]

    def _quanta(self, a: Array, b: Array) -> list[Array]:
        """The largest power of two that each row of `a`, and each column of `b`, is made of."""
        return [x.view("float64") for x in self._by_line(formulas.row_quanta, a, b)]

    def _by_line(self, formula: Formula, a: Array, b: Array) -> list[Array]:
        pairs = zip(self._typed(a, b), (-1, -2), strict=True)
        return [self.run(formula, x, axis=axis)[0] for x, axis in pairs]


def _all(dtype: DType, *arrays: Array) -> list[Typed]:
    return [Typed(x, dtype) for x in arrays]


def _are_many(xp: Array, doubtful: Array, share: float = _WORTH_SHARPENING) -> bool:
    """Whether another pass over the tile costs less than redoing these results one by one."""
    *batch, m, n = doubtful.shape
    return bool(int(xp.count_nonzero(doubtful)) > math.prod(batch) * ((m + n) / 8 + m * n * share))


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


def _coordinates(flat: Array, shape: Shape) -> list[Array]:
    return [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
