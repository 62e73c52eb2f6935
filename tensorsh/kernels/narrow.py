"""Narrow floats on the host: between values and the unsigned words that store them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bf16, f16, f32, f64
from tensorsh.kernels import rounding
from tensorsh.kernels.node import Node
from tensorsh.kernels.primitives import Primitive
from tensorsh.kernels.program import Program

HostArray = NDArray[Any]

# The primitives that `rounding` uses.
_NUMPY: dict[Primitive, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"abs": np.abs, "rint": np.rint, "maximum": np.maximum, "minimum": np.minimum},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "shl": np.left_shift, "shr": np.right_shift},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "select": np.where},
}
_BLOCK = 1 << 13  # Elements at a time, so that the steps stay in cache.


def decode(words: HostArray, dtype: DType) -> HostArray:
    """The f32 values of stored words."""
    if dtype is bf16:
        return np.left_shift(words, 16, dtype=np.uint32).view(np.float32)
    if dtype.bits > 16:
        return _evaluate(_decoder(dtype), words)
    return _every_value(dtype).take(words, mode="wrap")


def encode(values: HostArray, dtype: DType) -> HostArray:
    """Round f32 or f64 values once, to nearest even. NumPy's warnings are the caller's to hush."""
    if dtype is f16:
        return values.astype(np.float16).view(np.uint16)
    source = f64 if values.dtype == np.float64 else f32
    coarse = dtype.eps >= 4 * bf16.eps and dtype.smallest_subnormal >= 4 * bf16.smallest_subnormal
    if not (coarse or dtype is bf16) or dtype.specials == "scale":
        return _evaluate(_encoder(source, dtype), values)
    if source is f64:
        values = _evaluate(_narrower(dtype), values)
    bits = values.view(np.uint32)
    top = bits >> 16
    if dtype is bf16:
        rounded = (np.add(bits, (top & 1) + 0x7FFF) >> 16).astype(np.uint16)
        nan = np.isnan(values)
        return np.where(nan, np.uint16(dtype.nan_code), rounded) if nan.any() else rounded
    # The top half of an f32, made odd if anything is cut off, rounds as the whole of it does.
    return np.asarray(_codes_by_top_half(dtype).take(top | ((bits & 0xFFFF) != 0)))


def values_of(stored: HostArray, dtype: DType) -> HostArray:
    """A stored array as one that NumPy computes on correctly: a narrow float becomes f32."""
    return np.asarray(decode(stored, dtype)) if dtype.is_narrow else stored


@cache
def _every_value(dtype: DType) -> HostArray:
    return _evaluate(_decoder(dtype), np.arange(1 << dtype.bits, dtype=dtype.storage))


@cache
def _codes_by_top_half(dtype: DType) -> HostArray:
    return _evaluate(_encoder(f32, dtype), _every_value(bf16))


@cache
def _decoder(dtype: DType) -> Program:
    return Program.of(
        [rounding.from_words(Node("input", (), dtypes.unsigned(dtype), (), 0), dtype)]
    )


@cache
def _narrower(dtype: DType) -> Program:
    return Program.of([rounding.odd_f32(Node("input", (), f64, (), 0), dtype)])


@cache
def _encoder(source: DType, dtype: DType) -> Program:
    value = rounding.round_to(Node("input", (), source, (), 0), dtype)
    return Program.of([rounding.to_words(value, dtype)])


@np.errstate(all="ignore")
def _evaluate(program: Program, x: HostArray) -> HostArray:
    flat, result = x.ravel(), np.empty(x.size, program.steps[-1].dtype.storage)
    for start in range(0, x.size, _BLOCK):
        values: list[Any] = []
        for step in program.steps:
            op, dtype, operands = step.op, step.dtype, [values[arg] for arg in step.args]
            if op == "input":
                values.append(flat[start : start + _BLOCK])
            elif op == "literal":
                values.append(np.array(step.value, dtype.storage))
            elif op in ("bitcast", "convert"):
                method = operands[0].view if op == "bitcast" else operands[0].astype
                values.append(method(dtype.storage))
            else:
                values.append(_NUMPY[op](*operands))
        result[start : start + _BLOCK] = values[-1]
    return result.reshape(x.shape)
