"""Relabel DLPack capsules, so that narrow floats cross as what they are.

They are stored as unsigned words, and neither NumPy nor CuPy exchanges all of them by name.
"""

from __future__ import annotations

import ctypes
from typing import Any

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType

CPU, CUDA, CUDA_MANAGED = 1, 2, 13

_UNSIGNED = 1
_CODES = {
    dtypes.f16: 2,
    dtypes.bf16: 4,
    dtypes.f8e4m3: 10,
    dtypes.f8e4m3fnuz: 11,
    dtypes.f8e5m2: 12,
    dtypes.f8e5m2fnuz: 13,
    dtypes.f8e8m0: 14,
}
# Where a capsule's DLTensor starts, by the capsule's name, and where its type code is in that.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_CODE_OFFSET = 20

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def carries(dtype: DType) -> bool:
    """Floats of under 8 bits are packed in DLPack, but take a byte each here."""
    return not dtype.is_narrow or dtype in _CODES


def as_values(capsule: Any, dtype: DType) -> Any:
    """Make a new capsule of a dtype's storage into one of the dtype."""
    return _relabelled(capsule, _CODES[dtype]) if dtype.is_narrow else capsule


def as_storage(capsule: Any, dtype: DType) -> Any:
    """Make a new capsule of a dtype into one of its storage."""
    return _relabelled(capsule, _UNSIGNED) if dtype.is_narrow else capsule


def _relabelled(capsule: Any, code: int) -> Any:
    name = _name_of(capsule)
    address = _address_of(capsule, name) + _TENSOR_OFFSETS[name] + _CODE_OFFSET
    ctypes.c_uint8.from_address(address).value = code
    return capsule
