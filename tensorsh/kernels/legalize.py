"""Rewrite narrow floats as f32 and integer work, for the code generators of both devices.

A narrow value is held as the f32 that equals it, so a chain of ops rounds in registers and touches
the stored form only at its ends.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bf16, f16, f32, f64, u16, u32
from tensorsh.kernels import rounding
from tensorsh.kernels.node import Node, select, topological
from tensorsh.kernels.primitives import EXACT
from tensorsh.kernels.program import Program


class _Held(NamedTuple):
    """Both forms of a narrow value. Whichever is not used drops out as dead code."""

    value: Node
    words: Node


def legalize(
    program: Program,
    native: Collection[DType] = (),
    numbers: Collection[int] | None = None,
    has_masks: bool = False,
) -> Program:
    """An equal program in which no step has a narrow dtype.

    For the dtypes in `native`, the target converts by itself through two more ops, whose format is
    the dtype: `pack` rounds an f32 to its word, and `unpack` gives a word's f32.

    A target whose arithmetic makes NaNs with no low bits set, as a CPU's does, can name the
    operands that are numbers, whose NaNs have none either. That makes rounding to bf16 cheaper,
    through `zero_halves`, which sets each 16-bit half of a u32 to all ones if it is zero. One
    that `has_masks` selects by a test of bits in fewer instructions still.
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
            (x,) = node.args
            held[node] = _rounded(plain[x], dtype, dtype in native, x in tame, has_masks)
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
            holds = node.op == "literal" or (node.op == "input" and node.position in numbers)
        if holds:
            tame.add(node)
    return tame


def _rounded(value: Node, dtype: DType, native: bool, tame: bool, has_masks: bool) -> _Held:
    if not native and dtype is not bf16:
        value = rounding.round_to(value, dtype)
        return _Held(value.convert(f32), rounding.to_words(value, dtype))
    if value.dtype is f64:  # The fast paths start from f32.
        value, tame = rounding.odd_f32(value, dtype), False
    if native:
        words = Node("pack", (value,), dtypes.unsigned(dtype), (), dtype)
        return _Held(_decoded(words, dtype, [dtype]), words)
    if tame and has_masks:
        up = value.bits + 0x8000
        bits = select((up & 0xFFFF).eq(0), up & 0xFFFE0000, up & 0xFFFF0000)
    elif tame:
        # Half way rounds up, and leaves a low half of zero, which clears one more bit of the mask.
        # A high half of zero clears all of it, to no effect.
        up = value.bits + 0x8000
        bits = up & (0xFFFF0000 - Node("zero_halves", (up,), u32))
    else:
        bits = value.bits + 0x7FFF + ((value.bits >> 16) & 1)
        bits = select(value.ne(value), 0x7FC00000, bits) & 0xFFFF0000
    return _Held(bits.bitcast(f32), (bits >> 16).convert(u16))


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
    if dtype is bf16:
        return (words.convert(u32) << 16).bitcast(f32)
    return rounding.from_words(words, dtype)
