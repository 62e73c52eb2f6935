"""Run a composite tile by tile, so that its intermediates are never materialised in full.

Its operands and its result share their leading axes, on which a size of 1 broadcasts. A tile is a
slice of each of those axes. Exporters and `grad` still see the whole formula.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from types import EllipsisType
from typing import Any

from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.composites import inlined
from tensorsh.ir.lowering import Lowered, lower
from tensorsh.ir.op import AnyOp
from tensorsh.ir.routines import Launcher, routine
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.device import Array, Device, Options, words
from tensorsh.kernels.node import Node, Shape

Tile = tuple[slice, ...]


@dataclass(frozen=True)
class Tiled:
    """A composite's `lowering`."""

    plan: Callable[..., Iterable[Tile]]  # From a launcher, the result's shape and the arguments.
    # From a launcher, the result's dtype and shape and the arguments, the whole result or None.
    shortcut: Callable[..., Array | None] | None = None

    def __call__(self, op: AnyOp, device: Device, arithmetic: Arithmetic, *arguments: Any) -> Node:
        whole: Node = inlined(op, device, arithmetic, *arguments)
        operands = list(leaves(arguments, Node))
        form = replaced(arguments, Node, lambda _: ...)
        loop = _Loop(self, op, arithmetic, form, whole.dtype, whole.shape)
        return routine(loop, operands, whole.dtype, whole.shape)


@dataclass(frozen=True)
class _Loop:
    tiled: Tiled
    op: AnyOp
    arithmetic: Arithmetic
    form: tuple[Any, ...]  # The arguments, with `...` for each operand.
    dtype: DType
    shape: Shape

    def __call__(self, launcher: Launcher, *operands: Tensor) -> Array:
        device, given = launcher.device, self._arguments(operands)
        if self.tiled.shortcut:
            whole = self.tiled.shortcut(launcher, self.dtype, self.shape, *given)
            if whole is not None:
                return whole
        cuts = list(self.tiled.plan(launcher, self.shape, *given))
        result = device.allocate(self.shape, self.dtype)

        def lowered_for(tile: Tile) -> tuple[Lowered, list[Tensor]]:
            parts = [Tensor.of(_part(x.array, tile), x.dtype, device) for x in operands]
            arguments = self.op, device, self.arithmetic, *self._arguments(parts)
            return lower(inlined, arguments, device)

        jobs = [lowered_for(tile) for tile in cuts]  # Lowering needs this thread's session.

        def compute(number: int, options: Options) -> None:
            lowered, tensors = jobs[number]
            (array,) = lowered.run([x.value for x in tensors], options)
            _part(words(result), cuts[number])[...] = words(array)

        options = launcher.options._replace(compile=True, repeats=len(cuts))
        device.for_tiles(compute, len(cuts), options)
        return result

    def _arguments(self, operands: Sequence[Tensor]) -> list[Any]:
        supply = iter(operands)
        return list(replaced(self.form, EllipsisType, lambda _: next(supply)))


def _part(x: Array, tile: Tile) -> Array:
    return x[tuple(slice(None) if n == 1 else cut for cut, n in zip(tile, x.shape, strict=False))]


def tiles(shape: Shape, order: Iterable[int], room: int) -> Iterator[Tile]:
    """Cut the axes in `order` so that a tile has at most `room` places on them, or else one.

    The first in the order are the last to be cut, and cuts are even.
    """
    if 0 in shape:
        return iter(())
    extents = list(shape)
    for axis in order:
        pieces = -(-shape[axis] // max(room, 1))
        extents[axis] = -(-shape[axis] // pieces)
        room //= extents[axis]
    return product(*map(_cuts, shape, extents))


def _cuts(size: int, extent: int) -> list[slice]:
    if extent == size:  # An operand may be longer on an axis that the result reduces.
        return [slice(0, None)]
    return [slice(start, start + extent) for start in range(0, size, extent)]
