"""Sums of products in a fixed order, with every step rounded as an arithmetic says.

Each order is built from `Device.recur`. The terms lie along the last axis of the operands, and
partial sums along the first axis of theirs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType
from tensorsh.core.tensor_cores import unit_for
from tensorsh.kernels.device import Array, words
from tensorsh.kernels.matmul import steps
from tensorsh.kernels.matmul.runner import Formula, Runner, Typed
from tensorsh.kernels.matmul.tiling import blocks, blocks_first, in_tiles
from tensorsh.kernels.node import broadcast_shapes

_Sum = Callable[[Typed | None, Array, Array], Typed]  # From a start, or 0, and the factors.

_PARTIAL_SUMS = 1 << 22  # The most that a tile keeps at once, unless it is a single result.
_ROWS_WORTH_A_COPY = 8
_SUBTREE_TERMS = 16  # A power of two, so that it is a whole branch of any larger tree.


class EmulatedProduct:
    def __init__(self, run: Runner, left: DType, right: DType, arithmetic: Arithmetic) -> None:
        self.run, self.left, self.right, self.arithmetic = run, left, right, arithmetic
        self.step: tuple[Formula, *tuple[Hashable, ...]] = steps.multiply_add, arithmetic
        self.width = 1  # The terms of one step.
        if arithmetic.card:
            unit = unit_for(arithmetic.card, left, right, arithmetic.accumulate)
            self.step, self.width = (steps.matrix_unit, arithmetic, unit), unit.terms
        elif arithmetic.order == "pairwise" and not arithmetic.promote:
            self.step, self.width = (steps.product_tree, arithmetic), _SUBTREE_TERMS

    def __call__(self, a: Array, b: Array, start: Array) -> Array:
        side = self._tile_side(a.shape[-1])
        return in_tiles(self.run.device, side, lambda at, x, y: self._tile(x, y, start[at]), a, b)

    def _tile_side(self, terms: int) -> int:
        order, promote = self.arithmetic.order, self.arithmetic.promote
        block = {"serial": terms, "pairwise": promote or self.width}.get(str(order)) or int(order)
        results = _PARTIAL_SUMS // -(-terms // min(block, promote or block))
        return 1 << max(0, math.isqrt(results).bit_length() - 1)

    def _tile(self, a: Array, b: Array, start: Array) -> Array:
        if a.shape[-2] >= _ROWS_WORTH_A_COPY and b.shape[-1] > 1 and b.strides[-1] != b.itemsize:
            b = self.run.device.copy(b)  # Vectors are loaded along its rows.
        a, b = a[..., None, :], b.swapaxes(-1, -2)[..., None, :, :]
        total, order = Typed(start, self.arithmetic.total_dtype), self.arithmetic.order
        if order == "serial":
            return self._promoted(total, a, b).array
        if order == "pairwise":
            leaves = self._in_blocks(self._promoted, self.arithmetic.promote or self.width, a, b)
            return self._added(total, _as_blocks(self._tree(*leaves))).array
        return self._added(total, *self._in_blocks(self._promoted, order, a, b)).array

    def _promoted(self, start: Typed | None, a: Array, b: Array) -> Typed:
        if not self.arithmetic.promote:
            return self._serial(start, a, b)
        partials = self._in_blocks(self._serial, self.arithmetic.promote, a, b)
        return self._added(start or self._zero(self.arithmetic.total_dtype), *partials)

    def _serial(self, start: Typed | None, a: Array, b: Array) -> Typed:
        total = start or self._zero(self.arithmetic.accumulate)
        for x, y in zip(blocks(a, self.width), blocks(b, self.width), strict=True):
            total = _continued(
                self.run, self.step, total, Typed(x, self.left), Typed(y, self.right)
            )
        return total

    def _in_blocks(self, each: _Sum, size: int, a: Array, b: Array) -> list[Typed]:
        """The sums of the whole blocks, if any, and then of a shorter last one, if any."""
        pairs = zip(blocks_first(a, size), blocks_first(b, size), strict=True)
        return [each(None, x, y) for x, y in pairs]

    def _added(self, total: Typed, *partials: Typed) -> Typed:
        for x, dtype in partials:
            terms = Typed(x.transpose((*range(1, x.ndim), 0))[..., None], dtype)
            total = _continued(self.run, (steps.add, self.arithmetic), total, terms)
        return total

    def _tree(self, leaves: Typed, last: Typed | None = None) -> Typed:
        """Add neighbours, level by level. A sum that has no neighbour moves up as it is."""
        level, dtype = leaves
        spare = last and Typed(last.array[0], dtype)
        while len(level):
            if len(level) % 2:
                odd = Typed(level[-1], dtype)
                spare = self._added(odd, _as_blocks(spare)) if spare else odd
            if len(level) == 1:
                break
            level = self._added(Typed(level[:-1:2], dtype), Typed(level[1::2][None], dtype)).array
        assert spare
        return spare

    def _zero(self, dtype: DType) -> Typed:
        return Typed(self.run.device.xp.zeros((), dtype.storage), dtype)


def running_sums(run: Runner, x: Typed, arithmetic: Arithmetic) -> Array:
    """Every total of a serial sum along the last axis."""
    *space, count = x.array.shape
    totals = run.device.allocate((*space, count + 1), x.dtype)
    words(totals)[..., 0][...] = run.device.xp.zeros((), words(totals).dtype)
    terms = Typed(x.array[..., None], x.dtype)
    run.recur(steps.add, (arithmetic,), Typed(totals, x.dtype), terms)
    return run.device.copy(totals[..., 1:])


def _continued(
    run: Runner, step: tuple[Formula, *tuple[Hashable, ...]], start: Typed, *terms: Typed
) -> Typed:
    xp, (formula, *constants) = run.device.xp, step
    space = broadcast_shapes(start.array.shape, *(x.array.shape[:-2] for x in terms))
    total = run.device.copy(xp.broadcast_to(start.array, space))
    in_place = xp.broadcast_to(total[..., None], (*space, terms[0].array.shape[-2] + 1))
    run.recur(formula, constants, Typed(in_place, start.dtype), *terms)
    return Typed(total, start.dtype)


def _as_blocks(x: Typed) -> Typed:
    return Typed(x.array[None], x.dtype)
