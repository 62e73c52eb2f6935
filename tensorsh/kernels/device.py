"""What a device provides, and the part of it that NumPy and CuPy can share."""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorsh.core.dtypes import DType
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, Shape
from tensorsh.kernels.program import Kernel, Program

Array = Any  # A device's own array, in a dtype's `storage`. Only `assign` ever writes to one.


class Options(NamedTuple):
    """How a session wants its kernels run. None of it changes an elementwise result."""

    compile: bool = False
    threads: int | None = None  # None is every CPU that the process may use.
    repeats: int = 1  # In a loop over tiles, their number: they share the cost of compiling.
    any_order: bool = False  # Whether the caller's result is the same in any order of additions.


class Device(ABC):
    name: str
    xp: Any  # The array module.
    tile_side: int  # The side of the tiles that a matrix product is computed in.
    blas_dtypes: tuple[DType, ...]  # What `blas_product` takes, the fastest first.

    @property
    @abstractmethod
    def capacity(self) -> int:
        """The bytes of memory that the device has in all."""

    @abstractmethod
    def allocate(self, shape: Shape, dtype: DType) -> Array:
        """An uninitialised C-ordered array."""

    @abstractmethod
    def upload(self, host: HostArray) -> Array:
        """A host array on the device. The two may share memory."""

    @abstractmethod
    def download(self, array: Array) -> HostArray:
        """A device array on the host. The two may share memory."""

    @abstractmethod
    def launch(self, kernel: Kernel, operands: Sequence[Any], options: Options) -> list[Array]:
        """Run a kernel into new C-ordered arrays.

        An operand is a device array, a NumPy scalar (a number of the user's) or a `Ramp`.
        """

    @abstractmethod
    def fuses_rows(self, shape: Shape, axes: Shape) -> bool:
        """Whether one kernel can reduce these axes and go on to use the result."""

    @abstractmethod
    def most_scans(self, shape: Shape, axes: Shape) -> float:
        """How many scans a kernel over this space can have, with reductions beside them."""

    @abstractmethod
    def sum_depth(self, kernel: Kernel, operands: Sequence[Any], options: Options) -> int:
        """A bound on the additions that any term of a `sum` goes through in this launch."""

    def for_tiles(self, each: Callable[[int, Options], None], count: int, options: Options) -> None:
        """Call `each` with every tile's number, in any order and on any thread."""
        for number in range(count):
            each(number, options)

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all work that has been started."""

    def adopt(self, foreign: Any, dtype: DType) -> Array | None:
        """A view of another library's array, if that lives on this accelerator."""
        return None

    def export(self, array: Array, dtype: DType, **options: Any) -> Any:
        """A DLPack capsule. It holds a copy, as a consumer may write to what it is given."""
        from tensorsh.kernels import dlpack

        if not dlpack.carries(dtype):
            raise BufferError(f"DLPack has no unpacked {dtype}; use np.asarray, or cast it first")
        if options.pop("copy", None) is False:
            raise BufferError("a tensor cannot change, so DLPack only gets a copy of it")
        return dlpack.as_values(self.copy(array).__dlpack__(**options), dtype)

    @property
    def dlpack_device(self) -> tuple[int, int]:
        """The device's kind and number in DLPack."""
        return 1, 0

    def shares_memory(self, a: Array, b: Array) -> bool:
        return bool(self.xp.may_share_memory(a, b))

    def copy(self, array: Array) -> Array:
        return self.xp.array(array, order="C", copy=True)

    def compact(self, array: Array) -> Array:
        """A copy in memory of its own, in which broadcast axes stay broadcast."""
        copy = self.copy(distinct_part(array))
        return copy if copy.shape == array.shape else self.xp.broadcast_to(copy, array.shape)

    def assign(self, target: Array, index: tuple[Any, ...], values: Array) -> None:
        """Write in place, at slices or else at arrays that index the leading axes within bounds.
        Of repeated indices, the last wins."""
        target[index] = values

    def flatnonzero(self, mask: Array) -> Array:
        return self.xp.flatnonzero(mask).astype("int64", copy=False)

    def pick(self, x: Array, indices: Sequence[Array], threads: int | None = 1) -> Array:
        """Index the leading axes with i64 arrays that broadcast together and are within bounds."""
        return self.xp.asarray(x[tuple(indices)], order="C")

    def routine(self, node: Node, operands: list[Array], options: Options) -> Array:
        """Run host code that directs the device. It may use `xp` and its arrays directly."""
        return node.routine(self, options, node, operands)

    def run(self, node: Node, operands: Sequence[Array]) -> Array:
        """Run a view or an opaque primitive, by the method of its name."""
        return getattr(self, node.op)(node, *operands)

    def reshape(self, node: Node, x: Array) -> Array:
        return x.reshape(node.shape)

    def transpose(self, node: Node, x: Array) -> Array:
        return x.transpose(node.axes)

    def broadcast(self, node: Node, x: Array) -> Array:
        return self.xp.broadcast_to(x, node.shape)

    def slice(self, node: Node, x: Array) -> Array:
        return x[tuple(map(as_slice, node.ranges))]

    def diagonal(self, node: Node, x: Array) -> Array:
        return x.diagonal(0, *node.axes)

    def windows(self, node: Node, x: Array) -> Array:
        """The axis numbers the windows, which may overlap, and a new last axis their taps."""
        axis, stride, dilation = node.sliding
        strides = [*x.strides, x.strides[axis] * dilation * (node.shape[-1] > 1)]
        strides[axis] *= stride * (node.shape[axis] > 1)
        return self.xp.lib.stride_tricks.as_strided(x, node.shape, tuple(strides))

    def real(self, node: Node, x: Array) -> Array:
        return x.real

    def imag(self, node: Node, x: Array) -> Array:
        return x.imag

    def complex(self, node: Node, real: Array, imag: Array) -> Array:
        result = self.allocate(node.shape, node.dtype)
        words(result.real)[...], words(result.imag)[...] = words(real), words(imag)
        return result

    def concatenate(self, node: Node, *parts: Array) -> Array:
        """Not `xp.concatenate`: with many parts, CuPy truncates their strides to 32 bits."""
        result, start = self.allocate(node.shape, node.dtype), 0
        for part in parts:
            stop = start + part.shape[node.axis]
            if part.size:
                words(result)[(*[slice(None)] * node.axis, slice(start, stop))][...] = words(part)
            start = stop
        return result

    def scatter(self, node: Node, target: Array, values: Array, *indices: Array) -> Array:
        """Write into `target`, which the plan owns."""
        ranges, order = node.window
        window = target[(*map(as_slice, ranges), ...)].transpose(order)
        self.assign(window, (*indices, ...), values)
        return target

    @abstractmethod
    def sort(self, node: Node, keys: Array) -> Array:
        """Sort integers along the last axis."""

    @abstractmethod
    def argsort(self, node: Node, keys: Array) -> Array:
        """The stable order of integers along the last axis."""

    @np.errstate(all="ignore")
    def cumsum(self, node: Node, x: Array) -> Array:
        """The operand is f64, i64 or u64."""
        return self.xp.cumsum(x, axis=node.axis)

    @abstractmethod
    def matmul(self, node: Node, operands: Sequence[Array], options: Options) -> Array:
        """`kernels.matmul` builds it from the methods below."""

    @abstractmethod
    def recur(
        self, program: Program, states: Array, operands: Sequence[Array], options: Options
    ) -> None:
        """`states[..., k + 1] = program(states[..., k], *operand[..., k, :], ...)` for each k.

        States that are broadcast along their last axis are updated in place. The program has only
        exact primitives, and `fma`.
        """

    @abstractmethod
    def blas_product(self, a: Array, b: Array, dtype: DType) -> Array:
        """A whole product, in f32 unless `dtype` is f64. Operands of tf32 are stored as f32."""

    @abstractmethod
    def gemm(self, a: Array, b: Array) -> Array:
        """A batched product of f64 or of integers, small enough for one call to the library."""

    def _for_blas(self, a: Array, b: Array) -> tuple[Array, Array]:
        """The factors without gaps and apart from each other, as either mode may or may not have
        them. BLAS picks its routine by the layout, and each routine adds in its own order."""

        def dense(matrix: Array, copied: bool) -> Array:
            if abs(matrix.strides[-2]) < abs(matrix.strides[-1]):
                return dense(matrix.swapaxes(-1, -2), copied).swapaxes(-1, -2)
            return self.copy(matrix) if copied or not matrix.flags.c_contiguous else matrix

        return dense(a, False), dense(b, self.shares_memory(a, b))


def words(array: Array) -> Array:
    """A view as unsigned integers, which any library moves without changing a bit. No integer
    is as wide as a c128, and no library flushes its parts."""
    return array.view(f"u{array.itemsize}") if array.itemsize <= 8 else array


def distinct_part(array: Array) -> Array:
    """A view with each broadcast axis cut to size 1. A broadcast can be far larger than memory."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def as_slice(positions: range) -> builtins.slice:
    if not positions:
        return builtins.slice(0, 0)
    stop = positions[-1] + (1 if positions.step > 0 else -1)
    step = positions.step if len(positions) > 1 else 1 if positions.step > 0 else -1
    return builtins.slice(positions.start, stop if stop >= 0 else None, step)
