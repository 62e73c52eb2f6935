"""Cut a product into blocks that fit the cache, compile its kernel, and run them on threads."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np

from tensorsh.core.dtypes import DType
from tensorsh.kernels.cpu import jit, memory, threads
from tensorsh.kernels.cpu.gemm.codegen import PADDING, Method, Specialisation, generate
from tensorsh.kernels.cpu.gemm.vectors import Registers
from tensorsh.kernels.matmul.runner import Typed
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape

SUMS_BYTES = 1 << 19  # One block's sums, which should stay in the L2 cache.
_WIDEST = 4096
_TASK_COST = range(1 << 22, 1 << 28)  # Less is not worth a thread, and more delays Ctrl-C.

_local = threading.local()


def launch(
    method: Method,
    inputs: Sequence[Typed],
    outputs: Sequence[Typed],
    thread_count: int | None,
    tables: Sequence[HostArray] = (),
) -> bool:
    """Fill the outputs from `a`, `b` and further inputs, which broadcast.

    Any `tables` hold the offsets of the rows and of the columns of `b`, in place of its strides.
    Returns whether a paired method may have flushed a subnormal.
    """
    arrays = [*(x.array for x in (*inputs, *outputs)), *tables]
    given, made = (tuple(x.dtype for x in each) for each in (inputs, outputs))
    layouts = tuple((x.shape, x.strides) for x in arrays)
    return _Launcher(method, given, made, layouts, thread_count or threads.available())(arrays)


@lru_cache(maxsize=256)
def compiled(specialisation: Specialisation, target: jit.Target) -> jit.Compiled:
    return jit.Compiled(generate(specialisation, target), target)


@lru_cache(maxsize=512)
class _Launcher:
    """All that can be worked out once for arrays of given shapes and strides."""

    def __init__(
        self,
        method: Method,
        dtypes: tuple[DType, ...],
        outputs: tuple[DType, ...],
        layouts: tuple[tuple[Shape, Shape], ...],
        thread_count: int,
    ) -> None:
        self.thread_count, target = thread_count, jit.host()
        shape, terms = (1, *layouts[len(dtypes)][0]), layouts[0][0][-1]
        strides = np.array([_broadcast(*layout, len(shape)) for layout in layouts], np.int64)
        # The kernel loops over the longest batch axis, and its lanes lie along the columns.
        order = [*np.argsort(shape[:-2], kind="stable"), -2, -1]
        self.swapped = shape[-1] < min(shape[-2], 16)
        if self.swapped:
            order[-2:] = -1, -2
            strides[:2], dtypes = strides[1::-1], (dtypes[1], dtypes[0], *dtypes[2:])
        shape, strides = tuple(shape[axis] for axis in order), strides[:, order]
        (a_down, a_along), (b_along, b_across) = abs(strides[:2, -2:]).tolist()
        implicit = len(layouts) > len(dtypes + outputs)
        along_terms = not 0 < a_down < a_along, not (implicit or 0 < b_across < b_along)
        by_column = tuple(map(bool, strides[2 : len(dtypes), -1]))
        one_row = shape[-2] == 1 and method.places == 1
        spec = Specialisation(method, dtypes, outputs, along_terms, by_column, one_row, implicit)
        self.code = compiled(spec, target)

        registers = Registers.of(target)
        height, vectors = spec.micro_tile(registers)
        width = vectors * registers.lanes
        room = SUMS_BYTES // (method.total.itemsize * method.places)
        block = _block(shape, terms, room, (height, width), thread_count)
        rows, columns = block[-2] + height + registers.lanes, block[-1] + width
        # The parts of scratch, in the order of a `Layout`.
        pitch = block[-1] + PADDING
        band = 2 * registers.lanes * max(rows, spec.pitch)  # Twice, as it may hold f64.
        sizes = rows * spec.pitch, band, spec.pitch * width, rows * method.places * pitch, rows
        *starts, end = accumulate(_rounded_up(size, 16) for size in (*sizes, columns))
        self.scratch_bytes = end * method.total.itemsize
        lanes = registers.lanes if spec.by_dots else 1
        roundings = min(terms, spec.run) // lanes + lanes.bit_length() + terms // spec.run
        plan = terms, roundings, pitch, *starts
        self.plan = np.array([*plan, *strides[:, -3:].flat], np.int64)

        grid = [-(-size // extent) for size, extent in zip(shape, block, strict=True)]
        corners = np.indices(grid).reshape(len(grid), -1).T * block
        strides[0, -1] = strides[1, -2] = 0  # These two axes run along the terms.
        extents = np.minimum(block, shape - corners)[:, -3:]
        self.tasks = np.ascontiguousarray(np.hstack([extents, corners @ strides.T]), np.int64)
        self.addresses = memory.address(self.tasks), memory.address(self.plan)

    def __call__(self, arrays: list[HostArray]) -> bool:
        if self.swapped:
            arrays[:2] = arrays[1::-1]
        bases = np.array([*map(memory.address, arrays), 0], np.uint64)
        (first_task, plan), streams = self.addresses, memory.address(bases)
        function, row_bytes = self.code.function, self.tasks.strides[0]

        def work(tasks: Iterator[int]) -> None:
            held = arrays, bases, self  # The code must never outlive its memory, even after Ctrl-C.
            scratch = _scratch(self.scratch_bytes)
            for task in tasks:
                function(first_task + task * row_bytes, plan, streams, scratch)
            del held

        threads.share(work, len(self.tasks), self.thread_count)
        return bool(bases[-1])


def _block(shape: Shape, terms: int, room: int, unit: Shape, thread_count: int) -> Shape:
    """A task's extent along each axis. It has no bearing on the order of any sum."""
    *others, matrices, m, n = shape
    batch = math.prod(shape[:-2])
    cost = (m + 8) * (n + 8) * (terms + 16)  # Moving an element takes as long as several products.
    wanted = min(2 * thread_count, batch * cost // _TASK_COST.start) if thread_count > 1 else 1
    down = across = 1
    while True:
        rows, columns = _rounded_up(-(-m // down), unit[0]), _rounded_up(-(-n // across), unit[1])
        fits = rows * columns <= room and max(rows, columns) <= _WIDEST
        if (rows, columns) == unit or (fits and batch * down * across >= wanted):
            break
        if columns > unit[1] and (columns >= rows or rows == unit[0]):
            across += 1 + across // 8
        else:
            down += 1 + down // 8
    count = min(_TASK_COST.stop // cost, batch // max(wanted, 1), matrices)
    return (*[1] * len(others), max(count, 1), rows, columns)


def _scratch(size: int) -> int:
    """The address of this thread's scratch memory. It is kept between calls, because page faults
    would cost more than a small product does."""
    if size > getattr(_local, "size", 0):
        _local.buffer = np.zeros(size + memory.ALIGNMENT, np.uint8)
        _local.start = _rounded_up(memory.address(_local.buffer), memory.ALIGNMENT)
        _local.size = size
    start: int = _local.start
    return start


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit


def _broadcast(shape: Shape, strides: Shape, rank: int) -> list[int]:
    own = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    return [0] * (rank - len(shape)) + own
