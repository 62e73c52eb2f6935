"""The tensor value."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Shown
from tensorsh.core.tracebacks import entry_point
from tensorsh.ir import ambient
from tensorsh.ir.arguments import like
from tensorsh.ir.methods import Methods
from tensorsh.ir.operators import Operators
from tensorsh.ir.value import Value
from tensorsh.kernels import narrow
from tensorsh.kernels.device import Array, Device
from tensorsh.kernels.narrow import HostArray

_MOST_VALUES_AS_DATA = 4096

# What NumPy calls for `array + tensor` and the like, and the tensor's own method for that.
_REFLECTED: dict[np.ufunc, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}


class Tensor(Operators, Methods, Shown):
    """An immutable array of one dtype on one device. `np.asarray(t)` gives a read-only view."""

    __slots__ = ("__weakref__", "device", "dtype", "shape", "value")

    def __init__(self, value: Value) -> None:
        self.value = value
        self.device = value.device
        self.dtype = value.dtype
        self.shape = value.shape
        value.holder = weakref.ref(self)

    @staticmethod
    def of(array: Array, dtype: DType, device: Device) -> Tensor:
        """Wrap one of the device's arrays, which nobody may write to afterwards."""
        return Tensor(Value(dtype, array.shape, device, array))

    @staticmethod
    def holding(value: Value) -> Tensor:
        """The one tensor of a value."""
        tensor = value.holder() if value.holder else None
        return Tensor(value) if tensor is None else tensor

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
        if self.value.buffer:  # The caller may keep it, or a view of it.
            self.value.buffer.private = False
        return self.value.array

    def stored(self) -> HostArray:
        """The data on the host, with a narrow float as unsigned words."""
        return self.device.download(self.array)

    def values(self) -> HostArray:
        """The exact values on the host, with a narrow float as f32."""
        return narrow.values_of(self.stored(), self.dtype)

    def to(self, device: Device) -> Tensor:
        if device is self.device:
            return self
        if not isinstance(device, Device):
            raise TensorshError(
                "`to` is not PyTorch's method here",
                "cast with `x.astype(dtype)`, and choose a device with `tensorsh.using`",
            )
        return Tensor.of(device.upload(self.stored()), self.dtype, device)

    @entry_point
    def item(self) -> bool | int | float:
        if self.size != 1:
            raise TensorshError(f"expected one element, found a tensor of shape {self.shape}")
        # In a user's function it goes through the built-in, so that `explain` follows the number.
        context = ambient.CURRENT.get()
        value: bool | int | float = (
            ambient.enter(lambda context, x: context.apply("item", x), self)
            if context and context.python_root
            else self.values().item()
        )
        return value

    def tolist(self) -> Any:
        return self.values().tolist()

    @entry_point
    def __bool__(self) -> bool:
        if self.size != 1:
            raise TensorshError(
                f"a condition needs one element, but this has shape {self.shape}",
                "reduce it with `x.all()` or `x.any()`; combine elementwise with `&`, `|` and `~`",
            )
        return bool(self.item())

    @entry_point
    def __int__(self) -> int:
        return int(self.item())

    @entry_point
    def __float__(self) -> float:
        return float(self.item())

    @entry_point
    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or not self.dtype.is_integer:
            raise TypeError(f"a {self.dtype} tensor of shape {self.shape} is not an integer")
        return int(self.item())

    @entry_point
    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def _as_data(self) -> Any:
        values = {}
        if self.size <= _MOST_VALUES_AS_DATA:  # JSON has no complex numbers.
            host = self.values()
            values["values"] = (host.astype(str) if self.dtype.is_complex else host).tolist()
        if not self.shape:
            return values["values"]
        return {"dtype": self.dtype.name, "shape": list(self.shape), **values}

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.stored(), self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        self._escape()
        if copy is False and self.device.name != "cpu":
            raise ValueError(f"a tensor on the {self.device.name} reaches NumPy only as a copy")
        if self.dtype not in dtypes.STANDARD:
            if copy is False:
                raise ValueError(f"NumPy has no {self.dtype}, so it gets a copy in float32")
            return np.asarray(self.values(), dtype)
        view = self.stored().view(numpy_dtype(self.dtype))
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    @entry_point
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """An operator with an array on its left is ours. Any other ufunc is NumPy's own."""
        is_operator = method == "__call__" and ufunc in _REFLECTED and not options
        if is_operator and inputs[0] is not self:
            return getattr(self, _REFLECTED[ufunc])(inputs[0])
        return self.__array_function__(getattr(ufunc, method), (), inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        """NumPy's functions get NumPy's arrays, or `np.sum` would call our method of that name."""
        named = {name: _as_arrays(value) for name, value in options.items()}
        return function(*_as_arrays(arguments), **named)

    def __dlpack__(self, **options: Any) -> Any:
        self._escape()
        return self.device.export(self.array, self.dtype, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device

    @property
    def __cupy_get_ndarray__(self) -> Callable[[], Array]:
        """Without this, `cupy.asarray` would take a tensor on a card through the host."""
        if self.device.name == "cpu" or self.dtype not in dtypes.STANDARD:
            raise AttributeError("__cupy_get_ndarray__")
        return self._copy_for_cupy

    def _copy_for_cupy(self) -> Array:
        self._escape()
        array = self.device.copy(self.array).view(numpy_dtype(self.dtype))
        self.device.synchronize()  # The caller may be on any stream.
        return array

    def _escape(self) -> None:
        context = ambient.CURRENT.get()
        if context and context.python_root and self.dtype.is_inexact:
            ambient.enter(lambda context, x: context.interpreter.escapes(x.value), self)


def _as_arrays(nest: Any) -> Any:
    if isinstance(nest, list | tuple):
        return like(nest, [_as_arrays(item) for item in nest])
    return np.asarray(nest) if isinstance(nest, Tensor) else nest


def tensors_of(result: Any) -> tuple[Tensor, ...]:
    """An op's result, which is one tensor or several, as several."""
    return (result,) if isinstance(result, Tensor) else tuple(result)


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
