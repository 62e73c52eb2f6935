"""Map a kernel's iteration space onto threads, given the strides of its operands.

Axes that every operand steps through alike are merged. What is left is cut into rows, each row into
parts, and each part into chunks; prelude.cuh has the terms. There are four forms:

    map       No reduction. All is one row, and each thread takes a chunk or a few.
    rows      A team of threads reduces a part of a row.
    columns   The reduced axis is strided, so each thread reduces several neighbouring rows.
    resident  A team holds a whole row in registers, so it can scan it and use its reductions.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tensorsh.kernels.node import Shape
from tensorsh.kernels.primitives import LIBRARY, REDUCTIONS
from tensorsh.kernels.program import Kernel, Program, Step, c_strides

Form = Literal["map", "rows", "columns", "resident"]

ACCESS_BYTES = 16
LONGEST_RESIDENT_ROW = 1 << 15

_WARP = 32
_BLOCK = 256
_LARGEST_BLOCK = 1024
_THREADS_PER_PROCESSOR = 2048
_RESIDENT_ELEMENTS = 16  # The minimum for each thread, to amortise the reduction.
_MOST_ELEMENTS = 32  # For each thread at once.
_CHUNKS_WORTH_A_PART = 16  # For each thread.
_TILE_BYTES = 64
_SMALL = 1 << 12  # Up to this many elements, a scalar kernel is as fast and compiles sooner.
_MOST_UNROLLED_STEPS = 2400
_NARROW_INDEX = 1 << 31


class Memory(NamedTuple):
    """The memory layout of an operand: an array or a ramp."""

    shape: Shape
    strides: Shape  # In elements.
    itemsize: int  # 0 for a ramp.
    aligned: bool = True


class Access(NamedTuple):
    walk: int
    packed: bool  # Whether a chunk is one aligned access.


class Variant(NamedTuple):
    """All that a kernel's text depends on, besides its program. There are no sizes in it."""

    form: Form
    lanes: int  # The elements of a chunk.
    unroll: int  # The chunks that a thread loads before it uses any.
    team: int  # The threads that share a part of a row.
    wide: bool  # Whether indices need 64 bits.
    outer: int  # The number of leading axes that index the rows.
    # A walk is a tuple of strides, shared by the operands that have it. Each stride is 0, 1, or
    # None if it is passed at run time.
    walks: tuple[tuple[int | None, ...], ...]
    operands: tuple[Access | None, ...]  # None for a number.
    outputs: tuple[Access, ...]

    @property
    def block(self) -> int:
        return max(_BLOCK, self.team)

    @property
    def rank(self) -> int:
        return len(self.walks[0])

    @property
    def lane_axis(self) -> int:
        return (self.outer if self.form == "columns" else self.rank) - 1


class Layout(NamedTuple):
    variant: Variant
    blocks: int
    parts: int  # The number of partial results that each reduction gives for a row.
    sum_depth: int  # The most additions that a term goes through, the folding of parts included.
    arguments: bytes  # The `Extent`, the sizes, and the run-time strides.


class _Axis(NamedTuple):
    size: int
    strides: Shape  # For each operand in memory, and then for each output.


def lay_out(kernel: Kernel, operands: Sequence[Memory | None], processors: int) -> Layout:
    arrays = [operand for operand in operands if operand]
    first_output = len(arrays)
    arrays += [Memory(shape, c_strides(shape), dtype.itemsize) for dtype, shape in kernel.outputs]
    form, outer, inner = _split(kernel, arrays)
    small = kernel.size <= _SMALL
    along = (outer if form == "columns" else inner)[-1]
    lanes, unroll = (1, 1) if small else _width(form, kernel.program, along, arrays)
    axes = outer + (_tiled(inner, lanes, arrays) if form == "map" and lanes > 1 else inner)
    lane_axis = (len(outer) if form == "columns" else len(axes)) - 1

    sizes = [axis.size // lanes if k == lane_axis else axis.size for k, axis in enumerate(axes)]
    rows, chunks = math.prod(sizes[: len(outer)]), math.prod(sizes[len(outer) :])
    team, unroll = _team(form, chunks, lanes, unroll, small)
    if form == "map":
        parts = _ceil(chunks, team * unroll)
    elif form == "resident":
        parts = 1
    else:
        # A team writes only one partial result, so several waves are cheap and balance the load.
        busy = processors * _THREADS_PER_PROCESSOR * (1 if form == "columns" else 4)
        parts = max(1, min(_ceil(busy, rows * team), chunks // (team * _CHUNKS_WORTH_A_PART)))

    strides = list(zip(*(axis.strides for axis in axes), strict=True))
    walks = list(dict.fromkeys(strides))
    accesses = [
        Access(walks.index(walk), lanes == 1 or _packs(array, walk, lane_axis, lanes))
        for array, walk in zip(arrays, strides, strict=True)
    ]
    reach = max(
        rows * parts * team + _LARGEST_BLOCK,
        chunks + unroll * team * (1 if form == "map" else parts),
        *(sum(a.size * abs(s) for a, s in zip(axes, walk, strict=True)) for walk in walks),
    )
    in_memory = iter(accesses)
    variant = Variant(
        form,
        lanes,
        unroll,
        team,
        reach >= _NARROW_INDEX,
        len(outer),
        tuple(tuple(stride if stride in (0, 1) else None for stride in walk) for walk in walks),
        tuple(next(in_memory) if operand else None for operand in operands),
        tuple(accesses[first_output:]),
    )
    open_strides = [stride for walk in walks for stride in walk if stride not in (0, 1)]
    numbers = [rows, parts, chunks, *sizes, *open_strides]
    packed = struct.pack(f"{len(numbers)}q", *numbers)
    blocks = _ceil(rows * parts * team, variant.block)
    in_thread = _ceil(chunks, parts * team) * (1 if form == "columns" else lanes)
    depth = in_thread + team.bit_length() + parts
    return Layout(variant, blocks, 1 if form == "map" else parts, depth, packed)


def _split(kernel: Kernel, arrays: Sequence[Memory]) -> tuple[Form, list[_Axis], list[_Axis]]:
    """The form, the axes that number the rows, and the axes within a row."""
    spread = [_broadcast_strides(array, len(kernel.shape)) for array in arrays]
    axes = {
        k: _Axis(size, tuple(strides[k] for strides in spread))
        for k, size in enumerate(kernel.shape)
        if size > 1
    }
    reduces = any(step.op in REDUCTIONS or step.op == "scan" for step in kernel.program.steps)
    if not reduces and all(shape == kernel.shape for _, shape in kernel.outputs):
        return "map", [], _merged(list(axes.values())) or [_Axis(1, (1,) * len(arrays))]
    form: Form = "resident"
    if not kernel.needs_whole_rows:
        # Order the axes by the strides of the array with the most bytes.
        lead = max(range(len(arrays)), key=lambda at: _bytes_touched(arrays[at]))
        order = sorted(axes, key=lambda k: -abs(axes[k].strides[lead]) or -math.inf)
        axes = {k: axes[k] for k in order}
        moves = any(axes[k].strides[lead] for k in kernel.axes)
        form = "columns" if moves and order[-1] not in kernel.axes else "rows"
    outer = _merged([axis for k, axis in axes.items() if k not in kernel.axes])
    inner = _merged([axis for k, axis in axes.items() if k in kernel.axes])
    return form, outer, inner or [_Axis(1, (0,) * len(arrays))]  # A row may have one term.


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    merged: list[_Axis] = []
    for axis in axes:
        if merged and merged[-1].strides == tuple(stride * axis.size for stride in axis.strides):
            merged[-1] = _Axis(merged[-1].size * axis.size, axis.strides)
        else:
            merged.append(axis)
    return merged


def _tiled(axes: list[_Axis], lanes: int, arrays: Sequence[Memory]) -> list[_Axis]:
    """If an operand is transposed, give each warp a tile, so that its loads are coalesced."""
    *leading, last = axes
    for at, array in enumerate(arrays):
        across = [k for k, axis in enumerate(leading) if abs(axis.strides[at]) == 1]
        if across and array.itemsize and abs(last.strides[at]) > 1:
            leading[across[0]], rows = _cut(leading[across[0]], _TILE_BYTES // array.itemsize)
            last, columns = _cut(last, _TILE_BYTES // ACCESS_BYTES * lanes)
            return [*leading, last, rows, columns]
    return axes


def _cut(axis: _Axis, most: int) -> tuple[_Axis, _Axis]:
    """Split an axis into one that counts tiles and one within a tile."""
    size = math.gcd(axis.size, most)
    tiles = _Axis(axis.size // size, tuple(stride * size for stride in axis.strides))
    return tiles, _Axis(size, axis.strides)


def _width(form: Form, program: Program, along: _Axis, arrays: Sequence[Memory]) -> tuple[int, int]:
    """The lanes and the unrolling that keep enough bytes in flight, if the code stays short."""
    itemsizes = [
        array.itemsize
        for array, stride in zip(arrays, along.strides, strict=True)
        if stride and array.itemsize
    ] or [4]
    cost = sum(20 if _is_long(step) else 1 for step in program.steps)
    most_copies = _power_of_two(_MOST_UNROLLED_STEPS // cost + 1) // 2 or 1
    lanes = min(ACCESS_BYTES // min(itemsizes), 2 * ACCESS_BYTES // max(itemsizes), most_copies)
    if along.size % lanes:
        return 1, min(most_copies, max(4, min(lanes, 8)))
    return lanes, 1 if form == "map" else min(4, most_copies // lanes, _MOST_ELEMENTS // lanes)


def _is_long(step: Step) -> bool:
    """Whether a step is many instructions: a library call, or a float of 8 bits or fewer."""
    return step.op in LIBRARY or (step.dtype.is_narrow and step.dtype.itemsize == 1)


def _team(form: Form, chunks: int, lanes: int, unroll: int, small: bool) -> tuple[int, int]:
    """The size of a team, and the unrolling that goes with it."""
    if form in ("map", "columns"):
        return _BLOCK if form == "map" else 1, unroll
    if small:  # Only two team sizes, so that few variants are compiled.
        team = _WARP if chunks <= _WARP else _BLOCK
    elif form == "rows":
        team = min(_power_of_two(_ceil(chunks, unroll)), _BLOCK)
    else:
        each = max(unroll, _RESIDENT_ELEMENTS // lanes)
        team = min(_power_of_two(_ceil(chunks, each)), _LARGEST_BLOCK)
    return team, unroll if form == "rows" else _ceil(chunks, team)


def _packs(array: Memory, walk: Shape, lane_axis: int, lanes: int) -> bool:
    others = (stride for k, stride in enumerate(walk) if k != lane_axis)
    return array.aligned and walk[lane_axis] == 1 and not any(stride % lanes for stride in others)


def _broadcast_strides(array: Memory, rank: int) -> Shape:
    strides = (stride * (size > 1) for size, stride in zip(array.shape, array.strides, strict=True))
    return (*(0,) * (rank - len(array.shape)), *strides)


def _bytes_touched(array: Memory) -> int:
    sizes = (size for size, stride in zip(array.shape, array.strides, strict=True) if stride)
    return array.itemsize * math.prod(sizes)


def _ceil(count: int, each: int) -> int:
    return -(-count // each)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
