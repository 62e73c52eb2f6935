"""The addresses of NumPy's inner loops.

Native kernels call these for `fmod`, integer powers and the functions of f64. They are what the
interpreter runs, so the two agree to the bit by construction.
"""

from __future__ import annotations

import ctypes

import numpy as np

from tensorsh.core.dtypes import DType


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's C API."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("nin", ctypes.c_int),
        ("nout", ctypes.c_int),
        ("nargs", ctypes.c_int),
        ("identity", ctypes.c_int),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
        ("ntypes", ctypes.c_int),
    )


def find(name: str, dtype: DType) -> tuple[int, int]:
    """The loop of a ufunc for one dtype throughout, and the last argument to call it with."""
    ufunc = getattr(np, name)
    fields = _Ufunc.from_address(id(ufunc))
    assert (fields.nin, fields.nout, fields.ntypes) == (ufunc.nin, ufunc.nout, ufunc.ntypes)
    letter = np.dtype(dtype.storage).char
    at = ufunc.types.index(f"{letter * ufunc.nin}->{letter}")
    return fields.functions[at], fields.data[at] if fields.data else 0
