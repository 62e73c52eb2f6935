"""The CPU device, and its choice between interpreting a kernel and compiling it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensorsh.kernels import maths
from tensorsh.kernels.cpu import blocks, interpreter, memory
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, Shape
from tensorsh.kernels.program import Kernel

# Up to these sizes, NumPy is done before a compiler would be: with many steps, and with a few.
COMPILED_ELEMENTS = 1 << 18
_COMPILED_ALONE = 1 << 21

# Products per BLAS call, so that Ctrl-C is heard between calls. NumPy's integer loop is far slower.
_FLOAT_PRODUCTS_PER_CALL = 1 << 34
_INTEGER_PRODUCTS_PER_CALL = 1 << 27


class CpuDevice(Device):
    name = "cpu"
    xp = np

    @cached_property
    def capacity(self) -> int:
        return memory.capacity()

    def upload(self, host: HostArray) -> Array:
        return host

    def download(self, array: Array) -> HostArray:
        return np.asarray(array)

    def launch(self, kernel: Kernel, operands: Sequence[Any], options: Options) -> list[Array]:
        engine = self._engine(kernel, options)
        outputs: list[Array] = engine.launch(kernel, operands, options.threads)
        return outputs

    def sum_depth(self, kernel: Kernel, operands: Sequence[Any], options: Options) -> int:
        return int(self._engine(kernel, options).sum_depth(kernel, operands))

    def _engine(self, kernel: Kernel, options: Options) -> Any:
        if kernel.size > COMPILED_ELEMENTS and (
            options.compile or kernel.size > _COMPILED_ALONE or maths.applies(kernel.program)
        ):
            from tensorsh.kernels.cpu import native

            return native
        return interpreter

    def fuses_rows(self, shape: Shape, axes: Shape) -> bool:
        return blocks.rows_fit_in_cache(shape, axes)

    def matmul(self, node: Node, a: Array, b: Array) -> Array:
        a, b = self._for_blas(a, b)
        result = memory.allocate(node.shape, node.dtype)
        limit = _FLOAT_PRODUCTS_PER_CALL if node.dtype.is_float else _INTEGER_PRODUCTS_PER_CALL
        products_per_row = math.prod(node.shape[:-2]) * b.shape[-2] * b.shape[-1]
        rows = max(1, limit // max(1, products_per_row))
        with np.errstate(all="ignore"):
            for start in range(0, node.shape[-2], rows):
                part = (..., slice(start, start + rows), slice(None))
                np.matmul(a[part], b, out=result[part])
        return result
