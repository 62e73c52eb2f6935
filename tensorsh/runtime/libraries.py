"""The arrays and dtypes of NumPy, ml_dtypes, CuPy, PyTorch and JAX, as ours."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tensorsh.core import dtypes, limits
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Buffer, Value
from tensorsh.kernels.device import Device
from tensorsh.kernels.narrow import HostArray

_PYTHON_TYPES = {bool: dtypes.bool_, int: dtypes.i64, float: dtypes.f64, complex: dtypes.c128}


class Loan:
    """Tensors that read other libraries' arrays in place, until `end`."""

    def __init__(self) -> None:
        self._buffer: Buffer | None = None
        self._devices: set[Device] = set()

    def add(self, tensor: Tensor) -> None:
        self._buffer = self._buffer or Buffer(private=False)
        self._buffer.holds(tensor.value)
        self._devices.add(tensor.device)

    def end(self) -> None:
        """Copy whatever is still alive and shares their memory. The owners may then write to it."""
        for value in list(self._buffer.users) if self._buffer else ():
            if isinstance(value, Value):
                value.data, value.buffer = value.device.compact(value.data), None
        for device in self._devices:
            device.synchronize()


def is_array(value: Any) -> bool:
    kind = type(value)
    dense = hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")
    return dense and hasattr(value, "dtype") and isinstance(getattr(value, "shape", 0), tuple)


def tensor_of(value: Any, device: Device, loan: Loan | None = None) -> Tensor:
    """An array as a tensor. It is a copy, unless there is a loan to add it to."""
    value, dtype = _checked(value)
    array = device.adopt(value, dtype)
    shared = array is not None
    if array is None:
        stored = _on_host(value, dtype)
        array = device.upload(stored)
        shared = array is stored
    if shared and loan:
        tensor = Tensor.of(array, dtype, device)
        loan.add(tensor)
        return tensor
    tensor = Tensor.of(device.copy(array) if shared else array, dtype, device)
    device.synchronize()  # The owner is free to change its array as soon as this returns.
    return tensor


def dtype_of(value: Any) -> DType | None:
    """What `np.float16`, `torch.bfloat16`, `jnp.int8`, `float` or an array's dtype stands for."""
    if _is_torch(value, "dtype"):
        return dtypes.named(str(value).removeprefix("torch."))
    if isinstance(value, type):
        if value in _PYTHON_TYPES:
            return _PYTHON_TYPES[value]
        if issubclass(value, np.generic) or isinstance(getattr(value, "dtype", None), np.dtype):
            value = np.dtype(value)
    return dtypes.named(value.name) if isinstance(value, np.dtype) else None


def _checked(value: Any) -> tuple[Any, DType]:
    """An array whose memory holds its values as they are, and its dtype."""
    if _is_torch(value) and (
        value.is_meta or value.is_nested or "strided" not in str(value.layout)
    ):
        raise TensorshError("only a dense PyTorch tensor with data can be used in tensorsh")
    if len(value.shape) > limits.RANK:
        raise TensorshError(f"{len(value.shape)} axes are past the limit of {limits.RANK}")
    if type(value).__name__ == "MaskedArray":
        raise TensorshError("a masked array would lose its mask", "pass `x.filled(np.nan)`")
    if _is_torch(value):
        value = value.detach().resolve_conj().resolve_neg()
    elif not isinstance(value.dtype, np.dtype):
        value = np.asarray(value)
    dtype = dtype_of(value.dtype)
    assert dtype is not None
    return value, dtype


def _is_torch(value: Any, kind: str = "Tensor") -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, kind))


def _on_host(value: Any, dtype: DType) -> HostArray:
    if _is_torch(value):
        value = value.view(getattr(sys.modules["torch"], dtype.storage)).cpu().numpy()
    array = np.asarray(value.get() if type(value).__module__.startswith("cupy") else value)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return np.require(array.view(dtype.storage), requirements="A")
