"""Memory for results. Faulting in fresh pages costs as much as most kernels, so it is recycled."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from tensorsh.core.dtypes import DType
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape

ALIGNMENT = 64
RECYCLED_BYTES = range(1 << 20, 1 << 31)
STREAMING_BYTES = 1 << 24  # A larger result would only push the inputs out of the cache.
_CHECKED_BYTES = 1 << 29


class _Claim(weakref.ref["_Lease"]):
    """Its callback is C code. Ctrl-C in Python code, such as a `__del__`, would be swallowed."""

    buffer: HostArray


_spare: deque[_Claim] = deque(maxlen=3)


class _Lease:
    """The base of an array, which hands the memory back when the array's last view is gone."""

    def __init__(self, buffer: HostArray, shape: Shape, dtype: DType) -> None:
        self.buffer = buffer
        if buffer.size in RECYCLED_BYTES:
            self.claim = _Claim(self, _spare.append)
            self.claim.buffer = buffer
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": np.dtype(dtype.storage).str,
            "data": (address(buffer) + -address(buffer) % ALIGNMENT, False),
        }


def allocate(shape: Shape, dtype: DType) -> HostArray:
    """An uninitialised C-ordered array. A large one starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize + ALIGNMENT
    if size < RECYCLED_BYTES.start:
        return np.empty(shape, dtype.storage)
    return np.asarray(_Lease(_buffer(size), shape, dtype))


def _buffer(size: int) -> HostArray:
    passed_over = []
    with suppress(IndexError):
        while (claim := _spare.pop()).buffer.size != size:
            passed_over.append(claim)
        _spare.extend(passed_over)
        return claim.buffer
    # None fitted, and all are now freed, so recycling never raises the peak.
    passed_over = claim = None  # type: ignore[assignment]
    reserve(size)
    return np.empty(size, np.uint8)


def reserve(size: int) -> None:
    """Refuse what the system would promise now and kill the process for later."""
    if size >= _CHECKED_BYTES:
        import psutil

        if size > psutil.virtual_memory().available:
            raise MemoryError


def address(array: HostArray) -> int:
    """The first field of NumPy's C struct, which `__array_interface__` is slow to report."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def capacity() -> int:
    import psutil

    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as file:
        total = min(total, int(file.read()))
    return total
