"""A quantised tensor, and what it lost."""

from __future__ import annotations

from tensorsh.core.dtypes import DType
from tensorsh.core.shown import Report
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Shape
from tensorsh.ops.quantization import Scheme


class Quantized(Report):
    values: Tensor
    scale: Tensor
    block: Shape
    bits: float  # For each value, scales included.
    nbytes: int  # When packed.
    rel_l2: float
    sqnr: float
    max_abs: float
    _scheme: Scheme
    _source: DType
