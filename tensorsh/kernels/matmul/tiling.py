"""Cut a batched product into tiles of its result, and each tile's inner axis into panels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import product

from tensorsh.core.dtypes import named
from tensorsh.kernels.device import Array, Device, words
from tensorsh.kernels.node import Shape, broadcast_shapes

Place = tuple[slice, ...]  # A tile's position in the result.

RUN = 512  # The most terms that BLAS adds up alone. The bound on its error grows with them.
_THIN = 2
_LONGEST_SIDE = 1 << 22  # CuPy's integer kernel cannot launch with twice as many rows.


def in_tiles(
    device: Device, side: int, each: Callable[[Place, Array, Array], Array], a: Array, b: Array
) -> Array:
    """A whole product, from the C-ordered one that `each` gives for every tile."""
    shape, result = result_shape(a, b), None
    for where, left, right in tiles(a, b, side):
        tile = each(where, left, right)
        if tile.shape == shape:
            return tile
        if result is None:
            result = device.allocate(shape, named(f"u{8 * tile.itemsize}")).view(tile.dtype)
        words(result)[where][...] = words(tile)
    return result


def tile_side(device: Device, a: Array, b: Array) -> int:
    """A thin product widens nothing, so its tiles can be larger."""
    return device.tile_side * (4 if is_thin(a, b) else 1)


def tiles(a: Array, b: Array, side: int) -> Iterator[tuple[Place, Array, Array]]:
    """Where each tile lies in the result, and the parts of the operands that it is the product of.

    A tile has at most `side` squared elements, and a run of its terms at most `side * RUN` in
    either operand. The operands have one rank, and none is empty.
    """
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, terms), n = a.shape[-2:], b.shape[-1]
    lines = min(side * RUN // min(terms, RUN), _LONGEST_SIDE)
    rows = min(m, lines, side * side // min(n, side))
    columns = min(n, lines, side * side // rows)
    room = min(side * side // (rows * columns), lines // max(rows, columns))
    extents = [rows, columns]
    for size in reversed(batch):
        extents.insert(0, min(size, room))
        room //= extents[0]
    for where in product(*map(_cuts, (*batch, m, n), extents)):
        *matrices, down, across = where
        yield where, _part(a, matrices)[..., down, :], _part(b, matrices)[..., across]


def panels(a: Array, b: Array, side: int) -> list[tuple[Array, Array]]:
    """Parts of a tile's operands whose products add up to it. Each is whole runs, or under one."""
    terms = a.shape[-1]
    lines = math.prod(result_shape(a, b)[:-2]) * max(a.shape[-2], b.shape[-1])
    whole = terms - terms % RUN
    cuts = _cuts(whole, max(1, side // lines) * RUN) + [slice(whole, terms)] * (whole < terms)
    return [(a[..., cut], b[..., cut, :]) for cut in cuts]


def blocks(x: Array, size: int) -> list[Array]:
    """The last axis as two: its whole blocks of this size, if any, and then the rest, if any."""
    whole = x.shape[-1] - x.shape[-1] % size
    parts = [x[..., :whole].reshape((*x.shape[:-1], whole // size, size))] if whole else []
    return parts + [x[..., None, whole:]] * (whole < x.shape[-1])


def blocks_first(x: Array, size: int) -> list[Array]:
    """Likewise, with the axis that counts the blocks moved to the front."""
    return [part.transpose((x.ndim - 1, *range(x.ndim - 1), x.ndim)) for part in blocks(x, size)]


def is_thin(a: Array, b: Array) -> bool:
    """Whether the result has so few rows or columns that the product is bound by memory."""
    return bool(min(a.shape[-2], b.shape[-1]) <= _THIN)


def result_shape(a: Array, b: Array) -> Shape:
    return (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def _cuts(size: int, extent: int) -> list[slice]:
    return [slice(start, min(start + extent, size)) for start in range(0, size, extent)]


def _part(x: Array, matrices: list[slice]) -> Array:
    cuts = (cut if size > 1 else slice(None) for cut, size in zip(matrices, x.shape, strict=False))
    return x[(*cuts, ...)]
