"""Rewrite narrow floats as f32 and integer work, for the code generators of both devices.

A narrow value is held as the f32 that equals it, so a chain of ops rounds in registers and touches
the stored form only at its ends.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bf16, f16, f32, i32, u16, u32
from tensorsh.kernels.node import Node, bits_of, copysign, literal, maximum, select, topological
from tensorsh.kernels.primitives import EXACT
from tensorsh.kernels.program import Program


class _Held(NamedTuple):
    """Both forms of a narrow value. Whichever is not used drops out as dead code."""

    value: Node
    words: Node


def legalize(
    program: Program, native: Collection[DType] = (), numbers: Collection[int] | None = None
) -> Program:
    """An equal program in which no step has a narrow dtype.

    For the dtypes in `native`, the target converts by itself through two more ops, whose attr is
    the dtype: `pack` rounds an f32 to its word, and `unpack` gives a word's f32.

    A target whose arithmetic makes NaNs with no low bits set, as a CPU's does, can name the
    operands that are numbers, whose NaNs have none either. That makes rounding to bf16 cheaper,
    through `zero_halves`, which sets each 16-bit half of a u32 to all ones if it is zero.
    """
    outputs = program.graph()
    plain: dict[Node, Node] = {}
    held: dict[Node, _Held] = {}
    order = topological(outputs)
    tame = set() if numbers is None else _with_tame_nans(order, numbers)
    for node in order:
        dtype = node.dtype
        if node.op == "convert" and node.args[0].dtype.is_narrow:
            plain[node] = held[node.args[0]].value
        elif node.op == "convert" and dtype.is_narrow:
            held[node] = _rounded(plain[node.args[0]], dtype, dtype in native, node.args[0] in tame)
        elif node.op == "select" and dtype.is_narrow:
            condition, then, otherwise = plain[node.args[0]], held[node.args[1]], held[node.args[2]]
            held[node] = _Held(*(select(condition, *x) for x in zip(then, otherwise, strict=True)))
        else:
            args = tuple(held[arg].words if arg in held else plain[arg] for arg in node.args)
            stored = dtypes.unsigned(dtype) if dtype.is_narrow else dtype
            if node.op == "bitcast":
                plain[node] = args[0].bitcast(stored)
            else:
                plain[node] = Node(node.op, args, stored, (), node.attr)
            if dtype.is_narrow:
                held[node] = _Held(_decoded(plain[node], dtype, native), plain[node])
    return Program.of([held[node].words if node in held else plain[node] for node in outputs])


def _with_tame_nans(order: list[Node], numbers: Collection[int]) -> set[Node]:
    """The f32 values that, if NaN, are zero in their low half, where a rounding could carry."""
    tame: set[Node] = set()
    for node in order:
        if node.op == "convert":
            holds = node.args[0].dtype is bf16 or not node.args[0].dtype.is_float
        elif node.op in EXACT and node.op != "bitcast":
            holds = all(arg in tame or not arg.dtype.is_float for arg in node.args)
        else:
            holds = node.op == "literal" or (node.op == "input" and node.attr in numbers)
        if holds:
            tame.add(node)
    return tame


def _rounded(value: Node, dtype: DType, native: bool, tame: bool) -> _Held:
    if native:
        words = Node("pack", (value,), dtypes.unsigned(dtype), (), dtype)
        return _Held(_decoded(words, dtype, [dtype]), words)
    if dtype is not bf16:
        return _rounded_to_small(value, dtype)
    if tame:
        # Half way rounds up, and leaves a low half of zero, which clears one more bit of the mask.
        # A high half of zero clears all of it, to no effect.
        up = value.bits + 0x8000
        bits = up & (0xFFFF0000 - Node("zero_halves", (up,), u32))
    else:
        bits = value.bits + 0x7FFF + ((value.bits >> 16) & 1)
        bits = select(value.ne(value), 0x7FC00000, bits) & 0xFFFF0000
    return _Held(bits.bitcast(f32), (bits >> 16).convert(u16))


def _rounded_to_small(value: Node, dtype: DType) -> _Held:
    """Round to a format whose range lies well inside f32's."""
    shift = 23 - dtype.fraction_bits
    magnitude = abs(value)
    # Adding a power of two whose last place is the target's ULP makes the adder do the rounding.
    binade = maximum(magnitude.bits & 0x7F800000, bits_of(dtype.smallest_normal, f32))
    anchor = (binade + (shift << 23)).bitcast(f32)
    anchored = magnitude + anchor
    halfway = dtype.max + dtype.spacing(dtype.max) / 2
    overflows = magnitude >= halfway if dtype.max_code & 1 else magnitude > halfway
    overflow = math.inf if dtype.has_inf else math.nan if dtype.has_nan else dtype.max
    rounded = copysign(select(overflows, overflow, anchored - anchor), value)

    # The low bits of the anchored sum count ULPs, the leading one included.
    code = (anchored.bits - anchor.bits) + ((binade - bits_of(dtype.smallest_normal, f32)) >> shift)
    code = select(overflows, dtype.max_code + dtype.has_nan, code)
    if dtype.has_nan:
        code = select(value.ne(value), dtype.nan_code, code)
    signed = code | ((value.bits >> (32 - dtype.bits)) & dtype.sign_mask)
    if dtype.specials == "fnuz":
        rounded, signed = rounded + 0.0, select(code.eq(0), code, signed)
    return _Held(rounded, signed.convert(dtypes.unsigned(dtype)))


def _decoded(words: Node, dtype: DType, native: Collection[DType]) -> Node:
    if dtype in native:
        return Node("unpack", (words,), f32, (), dtype)
    if f16 in native and dtype is dtypes.f8e5m2:  # It is the top half of an f16.
        return _decoded(words.convert(u16) << 8, f16, native)
    if f16 in native and dtype is dtypes.f8e4m3:
        # Sign extension leaves a copy of the sign where the f16 has one more bit of exponent.
        half = (words.bitcast(dtypes.i8).convert(dtypes.i16) << 7).bits & 0xBF80
        half = select((half & 0x3F80).eq(0x3F80), f16.nan_code, half)
        return _decoded(half, f16, native) * 2.0 ** (f16.bias - dtype.bias)
    wide = words.convert(u32)
    if dtype is bf16:
        return (wide << 16).bitcast(f32)
    code = wide & (dtype.sign_mask - 1)
    normal = ((code << (23 - dtype.fraction_bits)) + ((127 - dtype.bias) << 23)).bitcast(f32)
    subnormal = code.bitcast(i32).convert(f32) * dtype.smallest_subnormal
    magnitude = select(code < (1 << dtype.fraction_bits), subnormal, normal)
    if dtype.specials == "fnuz":
        magnitude = select(wide.eq(dtype.nan_code), math.nan, magnitude)
    elif dtype.has_nan:
        beyond = literal(math.nan, f32)
        if dtype.has_inf:
            beyond = select(code.eq(dtype.max_code + 1), math.inf, beyond)
        magnitude = select(code > dtype.max_code, beyond, magnitude)
    return (magnitude.bits | ((wide << (32 - dtype.bits)) & f32.sign_mask)).bitcast(f32)
