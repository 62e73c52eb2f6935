"""The CPU device, and its choice between interpreting a kernel and compiling it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from threading import get_ident
from typing import Any

import numpy as np

from tensorsh.core.dtypes import DType, f32, f64
from tensorsh.kernels import maths
from tensorsh.kernels.cpu import blocks, gathering, gemm, interpreter, memory, sorting, threads
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, Shape, broadcast_shapes
from tensorsh.kernels.program import Kernel, Program

# Up to these sizes, NumPy is done before a compiler would be: with many steps, and with a few.
COMPILED_ELEMENTS = 1 << 18
_COMPILED_ALONE = 1 << 21

# A smaller kernel is compiled once interpreting it has taken as long as compiling would, counted in
# steps on one element. A call to NumPy costs as much as a step on some thousands of them.
HOT_WORK = 1 << 27
_WORK_OF_A_CALL = 1 << 12
_WORK_OF_A_RUN = 1 << 8
_CALLS_OF_A_LAUNCH = 6  # What launching native code costs, in calls to NumPy.

_TILES_PER_THREAD = 4
_PRODUCTS_PER_CALL = 1 << 34  # So that Ctrl-C is handled between calls to BLAS.


class CpuDevice(Device):
    name = "cpu"
    xp = np
    tile_side = 1024
    blas_dtypes = (f32, f64)

    @cached_property
    def capacity(self) -> int:
        return memory.capacity()

    def allocate(self, shape: Shape, dtype: DType) -> Array:
        return memory.allocate(shape, dtype)

    def upload(self, host: HostArray) -> Array:
        return host

    def download(self, array: Array) -> HostArray:
        return np.asarray(array)

    def launch(self, kernel: Kernel, operands: Sequence[Any], options: Options) -> list[Array]:
        engine = self._engine(kernel, options)
        outputs: list[Array] = engine.launch(kernel, operands, options.threads)
        if engine is interpreter:
            # Each thread counts for itself, so no other changes its engine after a `sum_depth`.
            prepared, thread = kernel.prepared, get_ident()
            if _saving not in prepared:
                prepared[_saving] = _saving(kernel)
            prepared[thread] = prepared.get(thread, 0) + prepared[_saving]
        return outputs

    def sum_depth(self, kernel: Kernel, operands: Sequence[Any], options: Options) -> int:
        return int(self._engine(kernel, options).sum_depth(kernel, operands))

    def _engine(self, kernel: Kernel, options: Options) -> Any:
        size = kernel.size * options.repeats
        is_large = size > COMPILED_ELEMENTS and (
            options.compile or size > _COMPILED_ALONE or maths.applies(kernel.program)
        )
        is_hot = kernel.prepared.get(get_ident(), 0) > HOT_WORK
        # The engines add in different orders, and a repeated call must repeat its bits.
        if is_large or (is_hot and (options.any_order or not kernel.depends_on_order)):
            return _native()
        return interpreter

    def for_tiles(self, each: Callable[[int, Options], None], count: int, options: Options) -> None:
        """With enough tiles, each thread takes whole ones, so that copying is parallel too."""
        if count < _TILES_PER_THREAD * (options.threads or threads.available()):
            return super().for_tiles(each, count, options)

        def work(tiles: Iterator[int]) -> None:
            for number in tiles:
                each(number, options._replace(threads=1))

        return threads.share(work, count, options.threads)

    def fuses_rows(self, shape: Shape, axes: Shape) -> bool:
        return blocks.rows_fit_in_cache(shape, axes)

    def most_scans(self, shape: Shape, axes: Shape) -> float:
        return math.inf  # A scan keeps only its last value, however long the row.

    def flatnonzero(self, mask: Array) -> Array:
        return mask.ravel().nonzero()[0]

    def pick(self, x: Array, indices: Sequence[Array], threads: int | None = 1) -> Array:
        return gathering.gather(x, indices, threads)

    def sort(self, node: Node, keys: Array) -> Array:
        return sorting.sort(keys)

    def argsort(self, node: Node, keys: Array) -> Array:
        return sorting.argsort(keys)

    def matmul(self, node: Node, operands: Sequence[Array], options: Options) -> Array:
        from tensorsh.kernels import matmul

        return matmul.multiply(self, node, operands, options, gemm.product_for(node))

    def recur(
        self, program: Program, states: Array, operands: Sequence[Array], options: Options
    ) -> None:
        from tensorsh.kernels.cpu import recurrence

        recurrence.run(program, states, operands, options.threads)

    def blas_product(self, a: Array, b: Array, dtype: DType) -> Array:
        a, b = self._for_blas(a, b)
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        result = self.allocate((*batch, a.shape[-2], b.shape[-1]), dtype)
        rows = max(1, _PRODUCTS_PER_CALL // math.prod((*batch, *b.shape[-2:])))
        for start in range(0, a.shape[-2], rows):
            part = (..., slice(start, start + rows), slice(None))
            np.matmul(a[part], b, out=result[part])
        return result

    def gemm(self, a: Array, b: Array) -> Array:
        return np.matmul(a, b)


@cache
def _native() -> Any:
    """Imported on first use, because loading LLVM is slow."""
    from tensorsh.kernels.cpu import native

    return native


def _saving(kernel: Kernel) -> int:
    """The work that native code would save at each launch. It needs an axis to loop over."""
    steps = interpreter.step_count(kernel)
    saving = (steps - _CALLS_OF_A_LAUNCH) * _WORK_OF_A_CALL + (steps - 1) * kernel.size
    if kernel.axes:  # NumPy starts a loop for each run along the last axis, as in a pool.
        saving += _WORK_OF_A_RUN * (kernel.size // max(kernel.shape[-1], 1))
    return saving if kernel.size > 1 else 0
