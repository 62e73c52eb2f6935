"""The tensor value."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Shown
from tensorsh.kernels import narrow
from tensorsh.kernels.device import Array, Device
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape

if TYPE_CHECKING:
    from tensorsh.runtime.recording import Call


class Cell:
    """Where a tensor's data is, or the recorded call that will give it.

    Calls refer to cells and never to tensors. So a cell whose tensor is gone is one that nobody
    can ask for, and graph mode is free to fuse it away.
    """

    __slots__ = ("array", "call", "dtype", "holder", "position", "shape")

    def __init__(self, dtype: DType, shape: Shape, array: Array = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.array = array
        self.call: Call | None = None
        self.position = 0  # Which of the call's results this is.
        self.holder: weakref.ref[Tensor] | None = None


class Tensor(Shown):
    """An immutable array of one dtype on one device. `np.asarray(t)` gives a read-only view."""

    __slots__ = ("__weakref__", "cell", "device", "dtype", "pins", "shape", "written")

    def __init__(self, cell: Cell, device: Device) -> None:
        self.cell = cell
        self.device = device
        self.dtype = cell.dtype
        self.shape = cell.shape
        self.written = False  # Whether an indexed assignment made it, and may reuse its memory.
        self.pins = False  # Whether it is such a tensor, or a view of one.

    @staticmethod
    def of(array: Array, dtype: DType, device: Device) -> Tensor:
        """Wrap one of the device's arrays, which nobody may write to afterwards."""
        return Tensor(Cell(dtype, array.shape, array), device)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def array(self) -> Array:
        """The device's array, in the dtype's storage. Recorded work that it needs runs now."""
        cell = self.cell
        if cell.array is None:
            if cell.call is None:
                raise TensorshError("this needs the values of a tensor that has only a shape")
            cell.call.runtime.force([cell])
        return cell.array

    def stored(self) -> HostArray:
        """The data on the host, with a narrow float as unsigned words."""
        return self.device.download(self.array)

    def values(self) -> HostArray:
        """The exact values on the host, with a narrow float as f32."""
        return narrow.values_of(self.stored(), self.dtype)

    def to(self, device: Device) -> Tensor:
        if device is self.device:
            return self
        return Tensor.of(device.upload(self.stored()), self.dtype, device)

    def item(self) -> bool | int | float:
        if self.size != 1:
            raise TensorshError(f"expected one element, found a tensor of shape {self.shape}")
        value: bool | int | float = self.values().item()
        return value

    def tolist(self) -> Any:
        return self.values().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.stored(), self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False and self.device.name != "cpu":
            raise ValueError(f"a tensor on the {self.device.name} reaches NumPy only as a copy")
        view = self.stored().view(numpy_dtype(self.dtype))
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.device.export(self.array, self.dtype, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device

    @property
    def __cupy_get_ndarray__(self) -> Callable[[], Array]:
        """Without this, `cupy.asarray` would take a tensor on a card through the host."""
        if self.device.name == "cpu":
            raise AttributeError("__cupy_get_ndarray__")
        return self._copy_for_cupy

    def _copy_for_cupy(self) -> Array:
        array = self.device.copy(self.array).view(numpy_dtype(self.dtype))
        self.device.synchronize()  # The caller may be on any stream.
        return array


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """The dtype as Python code knows it. Only this imports ml_dtypes, which takes long."""
    if not dtype.is_narrow or dtype.name == "f16":
        return np.dtype(dtype.long_name)
    import ml_dtypes

    known: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype.long_name))
    return known


def _unpickle(stored: HostArray, dtype: DType) -> Tensor:
    from tensorsh.kernels import open_device

    return Tensor.of(stored, dtype, open_device("cpu"))
