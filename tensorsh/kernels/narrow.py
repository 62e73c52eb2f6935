"""Narrow floats on the host: between values and the unsigned words that store them."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType

HostArray = NDArray[Any]


def decode(words: HostArray, dtype: DType) -> HostArray:
    """The f32 values of stored words."""
    if dtype is dtypes.bf16:
        return np.left_shift(words, 16, dtype=np.uint32).view(np.float32)
    return every_value(dtype).take(words, mode="wrap")


def encode(values: HostArray, dtype: DType) -> HostArray:
    """Round f32 or f64 values once, to nearest even. NumPy's warnings are the caller's to hush."""
    if dtype is dtypes.f16:
        return values.astype(np.float16).view(np.uint16)
    if values.dtype == np.float64:
        return _nearest_codes(values, dtype)
    bits = values.view(np.uint32)
    top = bits >> 16
    if dtype is dtypes.bf16:
        rounded = (np.add(bits, (top & 1) + 0x7FFF) >> 16).astype(np.uint16)
        nan = np.isnan(values)
        return np.where(nan, np.uint16(dtype.nan_code), rounded) if nan.any() else rounded
    # The top half of an f32, made odd if anything is cut off, rounds as the whole of it does.
    return np.asarray(_codes_by_top_half(dtype).take(top | ((bits & 0xFFFF) != 0)))


def values_of(stored: HostArray, dtype: DType) -> HostArray:
    """A stored array as one that NumPy computes on correctly: a narrow float becomes f32."""
    return np.asarray(decode(stored, dtype)) if dtype.is_narrow else stored


@cache
def every_value(dtype: DType) -> HostArray:
    """The f32 value of each code."""
    codes = np.arange(1 << dtype.bits)
    if dtype.specials == "scale":
        return np.append(np.ldexp(1.0, codes[:-1] - dtype.bias), np.nan).astype(np.float32)
    beyond = np.full(dtype.sign_mask - dtype.max_code - 1, np.nan)
    beyond[: dtype.has_inf] = np.inf
    positive = np.append(_ladder(dtype)[:-1], beyond)
    values = np.append(positive, -positive).astype(np.float32)
    if dtype.specials == "fnuz":
        values[dtype.nan_code] = np.nan
    return values


@cache
def _ladder(dtype: DType) -> HostArray:
    """The finite magnitudes in order, and then the one that would follow the largest."""
    exponent, fraction = np.divmod(np.arange(dtype.max_code + 2), 1 << dtype.fraction_bits)
    significand = (exponent > 0) + fraction * dtype.eps
    return np.asarray(np.ldexp(significand, np.maximum(exponent, 1) - dtype.bias))


@cache
def midpoints(dtype: DType) -> HostArray:
    """Where rounding passes from each finite magnitude to the next, or to overflow."""
    ladder = _ladder(dtype)
    return np.asarray((ladder[:-1] + ladder[1:]) / 2)


def _nearest_codes(values: HostArray, dtype: DType) -> HostArray:
    magnitude = np.abs(values)
    below = np.searchsorted(midpoints(dtype), magnitude, side="left")
    above = np.searchsorted(midpoints(dtype), magnitude, side="right")
    codes = np.where(below & 1, above, below)  # They differ only at a tie.
    # The code after the largest is inf or NaN, just what overflow gives, if the dtype has either.
    codes = np.minimum(codes, dtype.max_code + dtype.has_nan)
    if dtype.has_nan:
        codes = np.where(np.isnan(values), dtype.nan_code, codes)
    negative = np.signbit(values) & ((codes != 0) | (dtype.specials != "fnuz"))
    return np.where(negative, codes | dtype.sign_mask, codes).astype(dtype.storage)


@cache
def _codes_by_top_half(dtype: DType) -> HostArray:
    return _nearest_codes(every_value(dtypes.bf16).astype(np.float64), dtype)
