"""Elementwise ops that ONNX lacks or defines otherwise, made of those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorsh.bridges.onnx_model.builder import Value
from tensorsh.core.dtypes import DType, i32, unsigned

Function = Callable[..., Value]


def is_negative(x: Value) -> Value:
    """The sign bit, which ONNX cannot read: that of a zero shows in its reciprocal."""
    return (x < 0) | (1 / x < 0)


def _copysign(a: Value, b: Value) -> Value:
    return a.op("Abs") * (1 - 2 * is_negative(b).to(a.dtype))


def _trunc(x: Value) -> Value:
    return _copysign(x.op("Abs").op("Floor"), x)


def _round(x: Value, decimals: int) -> Value:
    if not x.dtype.is_float and decimals >= 0:
        return x
    if not decimals:
        return x.op("Round")
    scale = min(10.0 ** min(abs(decimals), 308), x.dtype.max)
    if decimals < 0:
        return (x / scale).op("Round") * scale
    return isfinite(x * scale).where((x * scale).op("Round") / scale, x)


def isfinite(x: Value) -> Value:
    return x.op("Abs") < math.inf


def _quotient(a: Value, b: Value) -> Value:
    if a.dtype.is_float:
        return _trunc(a / b)
    if a.graph.literal or a.dtype.kind == "uint":
        return a / b
    sign = _flip(b)
    return a / (b * sign) * sign


def _flip(b: Value) -> Value:
    """-1 where the divisor is, and else 1. Hardware traps on `MIN / -1`, which should wrap."""
    return 1 - 2 * b.eq(-1).to(b.dtype)


def at_least_i32(dtype: DType) -> DType:
    return i32 if dtype.bits < 32 else dtype


def _fmod(a: Value, b: Value) -> Value:
    if a.dtype.is_float or a.graph.literal:
        return a.op("Mod", b, fmod=1)
    return a - _quotient(a, b) * b  # Runtimes take an integer `fmod` through a float.


def _overshoots(rest: Value, b: Value) -> Value:
    """Where rounding toward zero went up, so that a floor is one less."""
    return ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


def _floor_divide(a: Value, b: Value) -> Value:
    if a.graph.literal:
        return (a / b).op("Floor") if a.dtype.is_float else a / b
    if not a.dtype.is_float:
        quotient = _quotient(a, b)
        if a.dtype.kind == "uint":
            return quotient
        return quotient - _overshoots(a - quotient * b, b).to(a.dtype)
    # As in tensorsh, the exact remainder decides: `floor(a / b)` is wrong where `/` rounds up.
    rest, plain = _fmod(a, b), a / b
    nearly_whole = (a - rest) / b - _overshoots(rest, b).to(a.dtype)
    below = nearly_whole.op("Floor")
    whole = below + (nearly_whole - below > 0.5).to(a.dtype)
    return _copysign(b.eq(0).where(plain, whole), plain)


def _remainder(a: Value, b: Value) -> Value:
    if not a.dtype.is_float:
        if a.graph.literal or a.dtype.kind == "uint":
            return a.op("Mod", b)
        return a.op("Mod", b * _flip(b))
    rest = _fmod(a, b)
    return _copysign(_overshoots(rest, b).where(rest + b, rest), b)


def _div(a: Value, b: Value, rounding: str | None) -> Value:
    return (
        a / b if rounding is None else (_floor_divide if rounding == "floor" else _quotient)(a, b)
    )


def _shift(a: Value, b: Value, direction: str) -> Value:
    if a.graph.literal:
        return a.op("BitShift", b, direction=direction)
    # BitShift takes no sign, and is undefined from the width up.
    dtype, word = a.dtype, unsigned(a.dtype)
    fill = 0 - (a < 0).to(dtype) if direction == "RIGHT" and dtype.kind == "int" else None
    bits, count = (a.op("BitwiseXor", fill) if fill else a).to(word), b.to(word)
    within = (count < dtype.bits).to(word)
    shifted = (bits.op("BitShift", count * within, direction=direction) * within).to(dtype)
    return shifted.op("BitwiseXor", fill) if fill else shifted


def _skipping_nan(kind: str) -> Function:
    def choose(a: Value, b: Value) -> Value:
        if not a.dtype.is_float:
            return a.op(kind, b)
        return a.op("IsNaN").where(b, a).op(kind, b.op("IsNaN").where(a, b))

    return choose


def _log1p(x: Value) -> Value:
    """The quotient undoes the rounding of `1 + x`."""
    grown = x + 1
    corrected = grown.op("Log") * (x / (grown - 1))
    return (grown.eq(1) | x.eq(math.inf)).where(x, corrected)


def _expm1(x: Value) -> Value:
    """The same correction, the other way round."""
    grown = x.op("Exp")
    corrected = (x.op("Abs") < 1).where((grown - 1) * (x / grown.op("Log")), grown - 1)
    return grown.eq(1).where(x, corrected)


def _atan2(y: Value, x: Value) -> Value:
    rise, run = y.op("Abs"), x.op("Abs")
    slope = rise.eq(run).where((rise > 0).to(x.dtype), rise / run)
    angle = slope.op("Atan")
    return _copysign(is_negative(x).where(math.pi - angle, angle), y)


def _hypot(a: Value, b: Value) -> Value:
    a, b = a.op("Abs"), b.op("Abs")
    large, small = a.op("Max", b), a.op("Min", b)
    ratio = large.eq(0).where(large, small / large)
    return (a.eq(math.inf) | b.eq(math.inf)).where(math.inf, large * (1 + ratio * ratio).op("Sqrt"))


def _logaddexp(a: Value, b: Value) -> Value:
    excess = _log1p((a - b).op("Abs").op("Neg").op("Exp"))
    return a.op("Max", b) + a.eq(b).where(math.log(2), excess)


# The ops that every exporter spells with a few of ONNX's.
SPELT: dict[str, Function] = {
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "div": _div,
    "left_shift": lambda a, b: _shift(a, b, "LEFT"),
    "right_shift": lambda a, b: _shift(a, b, "RIGHT"),
    "trunc": _trunc,
    "round": _round,
    "square": lambda x: x * x,
    "rsqrt": lambda x: x.op("Sqrt").op("Reciprocal"),
    "silu": lambda x: x * x.op("Sigmoid"),
    "leaky_relu": lambda x, slope: x.op("LeakyRelu", alpha=slope),
    "elu": lambda x, alpha: x.op("Elu", alpha=alpha),
    "gelu": lambda x, approximate: x.op("Gelu", approximate=approximate),
}
# These are tensorsh's formulas, so they are for export alone: they are no runtime's own answer.
DERIVED: dict[str, Function] = {
    "exp2": lambda x: x.graph.op("Pow", 2, x),
    "log2": lambda x: x.op("Log") / math.log(2),
    "log10": lambda x: x.op("Log") / math.log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "atan2": _atan2,
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    "copysign": _copysign,
    "fmax": _skipping_nan("Max"),
    "fmin": _skipping_nan("Min"),
}
