"""Take values in from Python: numbers, and arrays of NumPy, ml_dtypes, CuPy, PyTorch and JAX."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorsh.core import dtypes, limits
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Shown
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.device import Device
from tensorsh.kernels.narrow import HostArray


def from_python(value: Any, device: Device, borrow: Callable[[Tensor], None] | None = None) -> Any:
    """A Python value as one of the language's.

    Arrays are copied, unless there is a `borrow` to tell of each tensor that shares their memory.
    """
    if value is None or type(value) in (bool, float, str) or isinstance(value, DType | Shown):
        return value
    if type(value) is int and value.bit_length() <= limits.INTEGER_BITS:
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list | tuple):
        items = [from_python(item, device, borrow) for item in value]
        return items if isinstance(value, list) else tuple(items)
    dense = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    if not (dense and hasattr(value, "dtype") and isinstance(getattr(value, "shape", 0), tuple)):
        raise TensorshError(
            f"a Python {type(value).__name__} cannot be used in tensorsh",
            "pass an array, a number, a string, or a list or tuple of those",
        )
    value, dtype = _checked(value)
    array = device.adopt(value, dtype)
    shared = array is not None
    if array is None:
        stored = _on_host(value, dtype)
        array = device.upload(stored)
        shared = array is stored
    if shared and borrow:
        tensor = Tensor.of(array, dtype, device)
        borrow(tensor)
        return tensor
    tensor = Tensor.of(device.copy(array) if shared else array, dtype, device)
    device.synchronize()  # The owner is free to change its array as soon as this returns.
    return tensor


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
        return value.detach().resolve_neg(), dtypes.named(str(value.dtype).removeprefix("torch."))
    if not isinstance(value.dtype, np.dtype):
        value = np.asarray(value)
    return value, dtypes.named(value.dtype.name)


def _is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _on_host(value: Any, dtype: DType) -> HostArray:
    if _is_torch(value):
        value = value.view(getattr(sys.modules["torch"], dtype.storage)).cpu().numpy()
    array = np.asarray(value.get() if type(value).__module__.startswith("cupy") else value)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return np.require(array.view(dtype.storage), requirements="A")
