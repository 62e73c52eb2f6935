"""Run a kernel as native code: specialise it to its strides, compile it, and deal out its tasks."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from tensorsh.kernels import maths
from tensorsh.kernels.cpu import blocks, codegen, jit, memory, numpy_loops, threads
from tensorsh.kernels.cpu.loop_order import LANES, Loops, arrange
from tensorsh.kernels.cpu.memory import STREAMING_BYTES, address
from tensorsh.kernels.cpu.stages import Specialisation, Staging, Stream
from tensorsh.kernels.cpu.tables import Table, tabulate
from tensorsh.kernels.cpu.tiles import SQUARE_SIDE
from tensorsh.kernels.legalize import legalize
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape
from tensorsh.kernels.primitives import LIBRARY
from tensorsh.kernels.program import Kernel, Ramp, c_strides

TASK_ELEMENTS = 1 << 19
TILE_ELEMENTS = 1 << 10
_FOLDED_RUN = 1 << 13  # A longer run of additions would loosen the error bound of a sum.
_SHUFFLED_SPACINGS = (-1, 2, 3, 4)  # A wide load and a shuffle are faster than a gather.
_SLOT_PADDING = 320  # Keeps slots off each other's cache sets, and NumPy from seeing an overlap.


@lru_cache(maxsize=512)
def compiled(specialisation: Specialisation, target: jit.Target) -> tuple[jit.Compiled, Staging]:
    staging = Staging(specialisation)
    return jit.Compiled(codegen.generate(staging), target), staging


def launch(kernel: Kernel, operands: Sequence[Any], thread_count: int | None) -> list[HostArray]:
    return _launcher(kernel, operands)(kernel, operands, thread_count)


def sum_depth(kernel: Kernel, operands: Sequence[Any]) -> int:
    return _launcher(kernel, operands).sum_depth


def _launcher(kernel: Kernel, operands: Sequence[Any]) -> _Launcher:
    layouts = tuple([None if isinstance(x, np.generic) else x.strides for x in operands])
    launcher: _Launcher | None = kernel.prepared.get(layouts)
    if launcher is None:
        launcher = kernel.prepared[layouts] = _Launcher(kernel, operands)
    return launcher


class _Launcher:
    """All that can be worked out once for a kernel on operands with given strides."""

    def __init__(self, kernel: Kernel, operands: Sequence[Any]) -> None:
        numbers = [at for at, operand in enumerate(operands) if isinstance(operand, np.generic)]
        program, self.tables = tabulate(kernel.program, numbers, len(operands))
        target, whole_rows = jit.host(), kernel.needs_whole_rows

        # Streams: the operands, the tables, and the outputs.
        strides = [_broadcast_strides(x.shape, x.strides, kernel.shape) for x in operands]
        strides += [(0,) * len(kernel.shape)] * len(self.tables)
        first_output = len(strides)
        for dtype, shape in kernel.outputs:
            strides.append(
                _broadcast_strides(shape, c_strides(shape, dtype.itemsize), kernel.shape)
            )
        sizes = [0 if type(x) is Ramp else x.itemsize for x in operands] + [0] * len(self.tables)
        sizes += [dtype.itemsize for dtype, _ in kernel.outputs]
        leader = max(
            range(len(strides)),
            key=lambda at: (
                _reach(kernel.shape, strides[at]) * bool(sizes[at]),
                at >= first_output,
            ),
        )
        loops = arrange(kernel.shape, kernel.axes, strides, leader)
        smallest = blocks.extents(loops.shape, loops.axes, 1, whole_rows, loops.least)
        scans = any(step.op == "scan" for step in program.steps)
        # Long rows that lie across memory would not fit in scratch, where a scan keeps little.
        if math.prod(smallest) > 4 * blocks.CACHED_ELEMENTS and not scans:
            loops = arrange(kernel.shape, kernel.axes, strides, None)
        # Ctrl-C is handled between tasks, so those of a slow program are smaller.
        budget = TASK_ELEMENTS // (1 + sum(step.op in LIBRARY for step in program.steps) // 8)
        task = _in_vectors(
            blocks.extents(loops.shape, loops.axes, budget, whole_rows, loops.least), loops.shape
        )
        least = list(loops.least)
        if loops.axes and len(least) - 1 not in loops.axes:  # Narrow strips defeat prefetching.
            least[-1], least[loops.axes[-1]] = TILE_ELEMENTS, codegen.TERMS_IN_REGISTERS
        tile = _in_vectors(
            blocks.extents(
                task, loops.axes, TILE_ELEMENTS, whole_rows, tuple(map(max, least, loops.least))
            ),
            task,
        )

        streams = [
            _stream(
                steps, size, at >= first_output and _streams_out(loops, steps, size, self.tables)
            )
            for at, (steps, size) in enumerate(zip(loops.strides, sizes, strict=True))
        ]
        for at in range(first_output):
            streams[at] = _transposed(streams[at], loops.strides[at], sizes[at], tile)
        specialisation = Specialisation(
            legalize(maths.expand(program), target.native_dtypes, numbers, target.has_masks),
            len(loops.shape),
            frozenset(loops.axes),
            tuple(streams[:first_output]),
            tuple(streams[first_output:]),
            whole_rows,
        )
        self.code, staging = compiled(specialisation, target)
        if not staging.slots and math.prod(loops.least) <= LANES:
            # One pass over consecutive memory gains nothing from tiles.
            tile = (*task[:-1], min(task[-1], _FOLDED_RUN)) if loops.axes else task
        slot_bytes = -(-8 * staging.slot_elements(tile) // 64) * 64 + _SLOT_PADDING
        self.scratch_bytes = slot_bytes * len(set(staging.slots.values()))
        addresses = (x for s in staging.library_steps for x in numpy_loops.find(s.op, s.dtype))
        self.plan = np.array([slot_bytes, *tile, *chain(*loops.strides), *addresses], np.int64)
        self.tasks, self.partials = _task_table(kernel, loops, task)
        self.sum_depth = _depth_in_task(loops, task, tile) + self.partials
        self._pack_bases = struct.Struct(f"{len(streams)}P").pack

    def __call__(
        self, kernel: Kernel, operands: Sequence[Any], thread_count: int | None
    ) -> list[HostArray]:
        outputs = blocks.allocate_outputs(kernel, self.partials)
        arrays = [x if type(x) is Ramp else np.asarray(x) for x in operands]
        arrays += [table.fill(operands) for table in self.tables] + outputs
        bases = self._pack_bases(*[0 if isinstance(x, Ramp) else address(x) for x in arrays])
        function, row_bytes = self.code.function, self.tasks.strides[0]
        first_task, plan = address(self.tasks), address(self.plan)

        def work(tasks: Iterator[int]) -> None:
            scratch = np.empty(self.scratch_bytes + memory.ALIGNMENT, np.uint8)
            start = (address(scratch) + memory.ALIGNMENT) & -memory.ALIGNMENT
            held = arrays, self  # The code must never outlive its memory, even after Ctrl-C.
            for task in tasks:
                function(first_task + task * row_bytes, plan, bases, start)
            del held

        threads.share(work, len(self.tasks), thread_count)
        return blocks.fold_partials(kernel, outputs, self.partials)


def _task_table(kernel: Kernel, loops: Loops, task: Shape) -> tuple[HostArray, int]:
    """A row for each task, and how many partial results each reduction is cut into."""
    grid = blocks.grid(loops.shape, task)
    places = np.indices(grid).reshape(len(grid), -1).T
    corners = places * task
    offsets = corners @ np.array(loops.strides, np.int64).T
    cuts = [grid[axis] for axis in loops.axes]
    partial = places[:, list(loops.axes)] @ np.array(c_strides(cuts), np.int64)
    for column, (dtype, shape) in enumerate(kernel.outputs, -len(kernel.outputs)):
        if shape != kernel.shape:
            offsets[:, column] += partial * math.prod(shape) * dtype.itemsize
    table = np.hstack([np.minimum(task, loops.shape - corners), offsets])
    return np.ascontiguousarray(table, np.int64), math.prod(cuts)


def _depth_in_task(loops: Loops, task: Shape, tile: Shape) -> int:
    """The most additions that a term goes through: in its lane, across lanes, and in memory."""
    inner = len(task) - 1
    outer = math.prod(task[axis] for axis in loops.axes if axis != inner)
    if inner not in loops.axes:
        return outer
    return tile[-1] // LANES + 2 * LANES + outer * -(-task[-1] // tile[-1])


def _stream(steps: Shape, itemsize: int, streaming: bool) -> Stream:
    axes = frozenset(axis for axis, step in enumerate(steps) if step)
    if steps[-1] not in (0, itemsize):
        spacings = (n for n in _SHUFFLED_SPACINGS if steps[-1] == n * itemsize)
        return Stream(axes, "strided", next(spacings, 0))
    return Stream(axes, "streaming" if streaming else "contiguous")


def _transposed(stream: Stream, steps: Shape, itemsize: int, tile: Shape) -> Stream:
    """Transposing squares of a tile is faster than a gather for each vector."""
    for axis, step in enumerate(steps[:-1]):
        is_square = min(tile[axis], tile[-1]) >= SQUARE_SIDE
        if stream.access == "strided" and step == itemsize > 0 and is_square:
            return Stream(stream.axes, "transposed", across=axis)
    return stream


def _streams_out(loops: Loops, steps: Shape, itemsize: int, tables: list[Table]) -> bool:
    """Whether an output should bypass the cache, which only aligned vectors can. The ends of a
    row are unaligned, and so are the ends of each tile where look-ups split the row."""
    large = all(steps) and math.prod(loops.shape) * itemsize >= STREAMING_BYTES
    aligned = all(step % memory.ALIGNMENT == 0 for step in steps[:-1])
    return large and (aligned or (loops.shape[-1] >= TILE_ELEMENTS and not tables))


def _in_vectors(block: Shape, within: Shape) -> Shape:
    """If a block splits the innermost axis, round that extent down to whole vectors."""
    return block if block[-1] == within[-1] else (*block[:-1], max(LANES, block[-1] & -LANES))


def _reach(shape: Shape, strides: Shape) -> int:
    return math.prod(size for size, stride in zip(shape, strides, strict=True) if stride)


def _broadcast_strides(shape: Shape, strides: Shape, space: Shape) -> Shape:
    own = tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))
    return (0,) * (len(space) - len(shape)) + own
