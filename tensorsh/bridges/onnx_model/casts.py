"""Casts. ONNX's leaves an integer's overflow undefined, and saturates to fp8 unless told not to."""

from __future__ import annotations

import math
from typing import Any

from tensorsh.bridges.onnx_model.builder import Builder, Value
from tensorsh.bridges.recipe import Missing, Size
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, f32, f64
from tensorsh.ir.tensor import Tensor


def cast(x: Value, dtype: DType, saturate: bool = False) -> Value:
    to_fp8 = dtype.is_float and dtype.bits == 8
    if x.graph.literal:
        if saturate and not to_fp8:
            raise Missing(f"ONNX has no saturating cast to {dtype}")
        return x.to(dtype)
    if x.dtype.is_narrow and (saturate or dtype.is_integer or x.dtype.bits == 8 != dtype.bits):
        x = x.to(f32)
    if x.dtype.is_float and dtype.is_integer:
        return _to_integer(x, dtype)
    if saturate and dtype.kind != "bool" and x.dtype.kind != "bool":
        x = x.to(f64) if dtype.is_float and not x.dtype.is_float else x
        x = x.op("Clip", max(dtype.min, x.dtype.min), min(dtype.max, x.dtype.max))
    return x.to(dtype, saturate=0) if to_fp8 else x.to(dtype)


def cast_operand(graph: Builder, x: Tensor | WeakScalars | Size, dtype: DType) -> Value:
    return graph.numbers(x, dtype) if isinstance(x, WeakScalars) else cast(graph.value(x), dtype)


def _to_integer(x: Value, dtype: DType) -> Value:
    beyond = int(dtype.max) + 1
    highest = math.floor(beyond * (1 - x.dtype.eps / 2))  # That the float holds too.
    result = x.op("IsNaN").where(0, x).op("Clip", dtype.min, highest).to(dtype)
    if highest == dtype.max:
        return result
    return result + (x >= beyond).to(dtype) * (dtype.max - highest)


def _cast(graph: Builder, op: Any) -> Value:
    return cast(graph.value(op.x), op.result.dtype, getattr(op, "saturate", False))


OPS = {"cast": _cast, "array": _cast}
