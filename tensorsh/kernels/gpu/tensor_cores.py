"""cuBLAS's products on the tensor cores. CuPy's `matmul` has no bf16, and widens f16 in a batch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorsh.core.dtypes import DType, bf16, f16, tf32
from tensorsh.kernels.device import Array
from tensorsh.kernels.node import Shape

# cuBLAS's numbers for the operands' storage and for the computation. tf32 is stored as f32.
_R_32F, _COMPUTE_32F, _COMPUTE_32F_FAST_TF32 = 0, 68, 77
_TYPES = {f16: (2, _COMPUTE_32F), bf16: (14, _COMPUTE_32F), tf32: (_R_32F, _COMPUTE_32F_FAST_TF32)}
_DEFAULT_ALGORITHM = -1
_ALPHA_AND_BETA = np.array([1, 0], np.float32)


def dtypes_of(architecture: int) -> tuple[DType, ...]:
    return (f16, bf16, tf32) if architecture >= 80 else (f16,) if architecture >= 70 else ()


def multiply(cupy: Any, a: Array, b: Array, dtype: DType, shape: Shape) -> Array:
    """The f32 product. Each operand is dense, and one matrix or as many as the result has.

    cuBLAS reads matrices by columns, so it is asked for the transpose, `b.mT @ a.mT`.
    """
    storage, compute = _TYPES[dtype]
    result = cupy.ndarray(shape, "float32")
    *batch, m, n = shape
    (b_transposed, *b_place), (a_transposed, *a_place) = _place(b, storage), _place(a, storage)
    cupy.cuda.cublas.gemmStridedBatchedEx(
        cupy.cuda.get_cublas_handle(),
        *(b_transposed, a_transposed, n, m, a.shape[-1]),
        *(_ALPHA_AND_BETA.ctypes.data, *b_place, *a_place),
        *(_ALPHA_AND_BETA[1:].ctypes.data, result.data.ptr, _R_32F, n, m * n),
        *(math.prod(batch), compute, _DEFAULT_ALGORITHM),
    )
    return result


def _place(x: Array, storage: int) -> tuple[int, int, int, int, int]:
    """Whether it is transposed, its address, type, leading dimension and batch stride."""
    *batch, rows, columns = x.shape
    transposed = not x.flags.c_contiguous
    batch_stride = rows * columns if math.prod(batch) > 1 else 0
    return int(transposed), x.data.ptr, storage, rows if transposed else columns, batch_stride
