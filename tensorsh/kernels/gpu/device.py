"""A CUDA card as a device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.kernels import dlpack, matmul
from tensorsh.kernels.device import Array, Device, Options, distinct_part, words
from tensorsh.kernels.gpu import assignment, tensor_cores
from tensorsh.kernels.gpu.compiler import Nvrtc
from tensorsh.kernels.gpu.discovery import Card, name_of
from tensorsh.kernels.gpu.launcher import Launcher
from tensorsh.kernels.gpu.layout import LONGEST_RESIDENT_ROW
from tensorsh.kernels.gpu.scope import Scope
from tensorsh.kernels.matmul.tiling import result_shape
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, Shape, broadcast_shapes
from tensorsh.kernels.program import Kernel, Program, Step

_DEFAULT_STREAM = 1  # As DLPack numbers it.
_FULL_PRECISION = (1, 2)  # CuPy's compute types "default" and "pedantic".
_LONGEST_BLAS_AXIS = (1 << 31) - 1
_MOST_SCANS = 8  # In one kernel, where each holds a whole row in registers.
_LARGEST_SCAN = 1 << 30  # CuPy's scan pads its rows, and counts in 32 bits.


class GpuDevice(Device):
    """CuPy holds the memory, and does no float arithmetic in f32 outside cuBLAS: its own kernels
    flush subnormals."""

    tile_side = 4096

    def __init__(self, card: Card, cupy: Any, compiler: Nvrtc) -> None:
        self.name = name_of(card.ordinal)
        self.card = card
        self.xp = cupy
        self.blas_dtypes = (*tensor_cores.dtypes_of(card.architecture), dtypes.f32, dtypes.f64)
        self._scope = Scope(cupy, card.ordinal)
        self._launcher = Launcher(cupy, compiler, card.processors)
        self.synchronize()  # Raises now if the card cannot be used.

    @property
    def capacity(self) -> int:
        return self.card.memory

    def synchronize(self) -> None:
        with self._scope:
            self._scope.stream.synchronize()

    def allocate(self, shape: Shape, dtype: DType) -> Array:
        with self._scope:
            return self.xp.ndarray(shape, dtype.storage)

    def upload(self, host: HostArray) -> Array:
        distinct = distinct_part(host)
        with self._scope:
            array = self.xp.ndarray(distinct.shape, host.dtype)
            if array.size:
                array.set(distinct)
            return array if array.shape == host.shape else self.xp.broadcast_to(array, host.shape)

    def download(self, array: Array) -> HostArray:
        distinct = distinct_part(array)
        with self._scope:
            host: HostArray = self._contiguous(distinct).get()
        return host if host.shape == array.shape else np.broadcast_to(host, array.shape)

    def launch(self, kernel: Kernel, operands: Sequence[Any], options: Options) -> list[Array]:
        with self._scope:
            outputs = [self.xp.ndarray(shape, dtype.storage) for dtype, shape in kernel.outputs]
            self._launcher.launch(kernel, operands, outputs)
        return outputs

    def fuses_rows(self, shape: Shape, axes: Shape) -> bool:
        # Long or strided rows are faster when split between many blocks.
        length = math.prod(shape[axis] for axis in axes)
        return length == math.prod(shape[min(axes) :]) and length <= LONGEST_RESIDENT_ROW

    def most_scans(self, shape: Shape, axes: Shape) -> float:
        return _MOST_SCANS if self.fuses_rows(shape, axes) else 0

    def sum_depth(self, kernel: Kernel, operands: Sequence[Any], options: Options) -> int:
        return self._launcher.sum_depth(kernel, operands)

    def adopt(self, foreign: Any, dtype: DType) -> Array | None:
        if not dlpack.carries(dtype) or not self._holds(foreign):
            return None
        # Keep the caller's stream current here, since our stream must wait for it.
        with self._scope.card:
            if isinstance(foreign, self.xp.ndarray):
                self._scope.stream.wait_event(self.xp.cuda.get_current_stream().record())
                return foreign.view(dtype.storage)
            capsule = foreign.__dlpack__(stream=_DEFAULT_STREAM)
            return self.xp.from_dlpack(dlpack.as_storage(capsule, dtype))

    def _holds(self, foreign: Any) -> bool:
        try:
            kind, ordinal = foreign.__dlpack_device__()
        except (AttributeError, BufferError):  # JAX raises for an array on several cards.
            return False
        return kind in (dlpack.CUDA, dlpack.CUDA_MANAGED) and ordinal == self.card.ordinal

    def export(self, array: Array, dtype: DType, **options: Any) -> Any:
        with self._scope:
            return super().export(array, dtype, **options)

    @property
    def dlpack_device(self) -> tuple[int, int]:
        return dlpack.CUDA, self.card.ordinal

    def copy(self, array: Array) -> Array:
        with self._scope:
            result = self.xp.ndarray(array.shape, array.dtype)
            if array.itemsize > 8:
                result[...] = array
            else:
                self._launcher.launch(_copier(array.shape, array.itemsize), [array], [result])
        return result

    def _contiguous(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else self.copy(array)

    def assign(self, target: Array, index: tuple[Any, ...], values: Array) -> None:
        with self._scope:
            assignment.assign(self.xp, words(target), index, words(values))

    def flatnonzero(self, mask: Array) -> Array:
        with self._scope:
            return super().flatnonzero(mask)

    def pick(self, x: Array, indices: Sequence[Array], threads: int | None = 1) -> Array:
        shape = broadcast_shapes(*(index.shape for index in indices)) + x.shape[len(indices) :]
        with self._scope:
            if not math.prod(shape):
                return self.xp.ndarray(shape, x.dtype)
            # CuPy gives each element a thread, so whole rows move faster as wider words.
            rows = x.ndim > len(indices) and x.flags.c_contiguous
            wide = rows and x.data.ptr % 8 == x.shape[-1] * x.itemsize % 8 == 0
            return super().pick(x.view("u8") if wide else words(x), indices).view(x.dtype)

    def routine(self, node: Node, operands: list[Array], options: Options) -> Array:
        with self._scope:
            return super().routine(node, operands, options)

    def run(self, node: Node, operands: Sequence[Array]) -> Array:
        with self._scope:
            if not node.size:
                return self.xp.ndarray(node.shape, node.dtype.storage)
            return super().run(node, operands)

    def sort(self, node: Node, keys: Array) -> Array:
        return self.xp.sort(keys, axis=-1)

    def argsort(self, node: Node, keys: Array) -> Array:
        return self.xp.argsort(keys, axis=-1, kind="stable").astype("int64", copy=False)

    def cumsum(self, node: Node, x: Array) -> Array:
        if x.size <= _LARGEST_SCAN:
            return super().cumsum(node, x)
        cut = x.shape.index(max(x.shape))
        before, middle = (slice(None),) * cut, x.shape[cut] // 2
        first = self.cumsum(node, x[(*before, slice(middle))])
        second = self.cumsum(node, x[(*before, slice(middle, None))])
        if cut == node.axis:
            second = first[(*before, slice(-1, None))] + second
        return self.xp.concatenate([first, second], axis=cut)

    def matmul(self, node: Node, operands: Sequence[Array], options: Options) -> Array:
        with self._scope:
            return matmul.multiply(self, node, operands, options)

    def recur(
        self, program: Program, states: Array, operands: Sequence[Array], options: Options
    ) -> None:
        with self._scope:
            self._launcher.recur(program, states, operands)

    def blas_product(self, a: Array, b: Array, dtype: DType) -> Array:
        shape = result_shape(a, b)
        if max(*a.shape, *b.shape, math.prod(shape[:-2])) > _LONGEST_BLAS_AXIS:
            raise TensorshError(
                f"shapes {a.shape} and {b.shape} are past cuBLAS's limit of 2**31 along an axis",
                "multiply in parts; for two vectors, write `sum(a * b)`",
            )
        if dtype.is_narrow:
            a, b = (
                self.xp.broadcast_to(x, shape[:-2] + x.shape[-2:])
                if math.prod(x.shape[:-2]) > 1
                else x
                for x in (a, b)
            )
            return tensor_cores.multiply(self.xp, *self._for_blas(a, b), dtype, shape)
        # Without a batch axis, CuPy may use TF32 if enabled, or kernels that flush subnormals.
        # A batch always goes to cuBLAS in full precision, but has its transposed operands copied.
        reduced = self.xp._core.get_compute_type("float32") not in _FULL_PRECISION
        if len(shape) == 2 and dtype is dtypes.f32 and (reduced or shape == (1, 1)):
            return self.gemm(a[None], b[None])[0]
        return self.gemm(a, b)

    def gemm(self, a: Array, b: Array) -> Array:
        return self.xp.matmul(*map(_with_plain_strides, self._for_blas(a, b)))


def _with_plain_strides(x: Array) -> Array:
    """An array counts as dense whatever its stride along an axis of size 1, even a negative one.
    CuPy would hand that stride to cuBLAS."""
    if x.flags.c_contiguous:
        return x.reshape((-1,)).reshape(x.shape)
    return _with_plain_strides(x.swapaxes(-1, -2)).swapaxes(-1, -2)


@lru_cache(maxsize=256)
def _copier(shape: Shape, itemsize: int) -> Kernel:
    words = dtypes.named(f"u{8 * itemsize}")
    return Kernel(Program((Step("input", words, (), 0),), (0,)), shape, (), [shape])
