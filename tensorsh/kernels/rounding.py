"""Rounding to any float format, and its bit patterns, written in exact primitives.

This is the definition. The fast paths for f16 and bf16, in hardware or on the host, are tested to
be equal to it.
"""

from __future__ import annotations

import math
from typing import Literal

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, f32, f64, u64
from tensorsh.kernels.node import Node, apply, bits_of, copysign, literal, maximum, minimum, select

# To the nearest, with ties to even or away from zero; toward zero, +inf or -inf; or to odd.
Mode = Literal["even", "away", "zero", "up", "down", "odd"]


def round_to(x: Node, dtype: DType, mode: Mode | Node = "even") -> Node:
    """The value of `dtype` that an f32 or an f64 rounds to, as an f32 or an f64.

    For stochastic rounding, `mode` is uniform noise in [0, 1). Overflow gives inf; without inf,
    NaN; without either, or where the mode rounds toward zero, the largest value. NaN stays NaN.
    """
    x = x.convert(f64 if x.dtype is f64 else _working_dtype(dtype))
    eps: Node | float = dtype.eps
    if not dtype.subnormals:
        eps = select(abs(x) < dtype.smallest_normal, literal(1, x.dtype), eps)
    parity = None if dtype.fraction_bits else dtype.bias
    size = abs(round_to_grid(x, eps, dtype.smallest_normal, mode, parity))

    overflow = literal(
        math.inf if dtype.has_inf else math.nan if dtype.has_nan else dtype.max, x.dtype
    )
    if mode in ("zero", "up", "down", "odd"):
        stays_finite = abs(x) < math.inf
        if mode in ("up", "down"):
            stays_finite &= x < 0 if mode == "up" else x > 0
        overflow = select(stays_finite, dtype.max, overflow)
    size = select(size > dtype.max, overflow, size)
    if dtype.specials == "scale":
        return select(x > 0, maximum(size, dtype.min), math.nan)
    return copysign(size, x) + 0.0 if dtype.specials == "fnuz" else copysign(size, x)


def round_to_grid(
    x: Node,
    eps: Node | float,
    smallest_normal: Node | float,
    mode: Mode | Node,
    bias: int | None = None,
) -> Node:
    """Round to a format with no largest value, whose parameters may be a kernel's arguments.

    A format with no fraction bits gives its `bias`, since its exponent says which codes are even.
    """
    wide = x.dtype
    exponent = minimum(x.bits & (wide.max_code + 1), bits_of(2.0**wide.bias, wide))
    binade = maximum(exponent.bitcast(wide), smallest_normal)
    twice_its_inverse = (wide.max_code + 1 - binade.bits).bitcast(wide)
    ulps = abs(x) * twice_its_inverse * (0.5 / eps)
    if bias is None:
        return copysign(_whole(ulps, x, mode) * (binade * eps), x)
    even_code = ((binade.bits >> wide.fraction_bits) & 1).eq((wide.bias - bias) & 1)
    offset = select(even_code, literal(1, wide), 0) if mode in ("even", "odd") else 0
    return copysign((_whole(ulps - offset, x, mode) + offset) * binade, x)


def round_to_integer(x: Node, mode: Mode | Node) -> Node:
    return copysign(_whole(abs(x), x, mode), x)


def round_integer_to_f64(x: Node, mode: Mode | Node) -> Node:
    """For an i64 or a u64, whose last 11 bits may not fit."""
    nearest, size = x.convert(f64), select(x < 0, -x, x).bitcast(u64)
    exponent = (maximum((size >> 11).convert(f64), 2.0**41).bits >> 52) - (f64.bias + 41)
    unit = literal(1, u64) << exponent
    # How the last place moves depends only on its own bit and those below.
    low = size & (unit * 2 - 1)
    rounded = _whole(low.convert(f64) / unit.convert(f64), nearest, mode) * unit.convert(f64)
    return copysign((size - low).convert(f64) + rounded, nearest)


def flush_subnormals(x: Node) -> Node:
    """Replace each subnormal with a zero of its sign."""
    dtype = x.dtype
    if not dtype.is_float or dtype.specials == "scale":
        return x
    sign = 0 if dtype.specials == "fnuz" else dtype.sign_mask
    size = x.bits & (dtype.sign_mask - 1)
    subnormal = size.ne(0) & (size < (1 << dtype.fraction_bits))
    return select(subnormal, x.bits & sign, x.bits).bitcast(dtype)


def _whole(ulps: Node, x: Node, mode: Mode | Node) -> Node:
    """Round the magnitude of `x`, which is counted in ULPs."""
    if mode == "even":
        return apply("rint", ulps)
    below = apply("floor", ulps)
    rest = ulps - below
    match mode:
        case "zero":
            return below
        case "away":
            outward = rest >= 0.5
        case "up" | "down":
            outward = (rest > 0) & (x > 0 if mode == "up" else x < 0)
        case "odd":
            outward = (rest > 0) & apply("floor", below * 0.5).eq(below * 0.5)
        case _:
            outward = rest.convert(f64) > mode.convert(f64)
    return select(outward, below + 1, below)


def odd_f32(x: Node, dtype: DType) -> Node:
    """An f32 that rounds to `dtype` as the f64 `x` does: `x` rounded to odd, two bits finer.

    The format must leave those bits to spare in f32, among its subnormals too.
    """
    cut = (1 << (f64.fraction_bits - dtype.fraction_bits - 2)) - 1
    return ((x.bits | ((x.bits & cut) + cut)) & (2**64 - 1 - cut)).bitcast(f64).convert(f32)


def to_words(value: Node, dtype: DType) -> Node:
    """The bit pattern of a value that `round_to` gave."""
    wide, size = value.dtype, abs(value)
    rebias = (wide.bias - dtype.bias) << dtype.fraction_bits
    code = (size.bits >> (wide.fraction_bits - dtype.fraction_bits)) - rebias
    if dtype.specials != "scale":
        # Beside this power of two, the last place of a sum is the format's smallest step.
        anchor = dtype.smallest_normal * dtype.eps / wide.eps
        subnormal = (size + anchor).bits - bits_of(anchor, wide)
        code = select(size < dtype.smallest_normal, subnormal, code)
    if dtype.has_inf:
        code = select(size.eq(math.inf), dtype.max_code + 1, code)
    if dtype.has_nan:
        code = select(size.ne(size), dtype.nan_code, code)
    if dtype.specials != "scale":
        code |= (value.bits >> (wide.bits - dtype.bits)) & dtype.sign_mask
    return code.convert(dtypes.unsigned(dtype))


def from_words(words: Node, dtype: DType) -> Node:
    """The f32 that a bit pattern stands for."""
    wide = _working_dtype(dtype)
    words = words.convert(dtypes.unsigned(wide))
    code = words if dtype.specials == "scale" else words & (dtype.sign_mask - 1)
    rebias = (wide.bias - dtype.bias) << wide.fraction_bits
    size = ((code << (wide.fraction_bits - dtype.fraction_bits)) + rebias).bitcast(wide)
    if dtype.specials != "scale":
        step = dtype.smallest_subnormal * dtype.subnormals
        subnormal = code.bitcast(dtypes.signed(wide)).convert(wide) * step
        size = select(code < (1 << dtype.fraction_bits), subnormal, size)
    if dtype.specials == "fnuz":
        size = select(words.eq(dtype.nan_code), math.nan, size)
    elif dtype.has_nan:
        size = select(code > dtype.max_code, math.nan, size)
    if dtype.has_inf:
        size = select(code.eq(dtype.max_code + 1), math.inf, size)
    if dtype.specials == "scale":
        return size.convert(f32)
    sign = (words << (wide.bits - dtype.bits)) & wide.sign_mask
    return (size.bits | sign).bitcast(wide).convert(f32)


def _working_dtype(dtype: DType) -> DType:
    """The narrowest in which every normal value of the format is normal."""
    return f32 if dtype.smallest_normal >= f32.smallest_normal else f64
