"""Random errors of the size that rounding makes, as ops on f64 values.

An error is a hash of the value and a seed. So equal values get equal errors, as they do from real
rounding, and their errors add up instead of cancelling.
"""

from __future__ import annotations

import math

from tensorsh.compiler.constants import number
from tensorsh.core.dtypes import DType, f32, f64, i32, u32
from tensorsh.ir.op import op
from tensorsh.kernels.node import Node, apply, maximum, select
from tensorsh.ops.distance import spacing

_FINER_BITS = 4  # Values within a sixteenth of an ULP count as equal.
_F64_WIDTH = 3  # Less than half an ULP would be rounded off again.
_MEAN_SPACING = 0.74  # The RMS of an ULP over a binade, in units of `eps * abs(x)`.


def _uniform(x: Node, dtype: DType, seed: Node) -> Node:
    """From -1/2 to 1/2, and odd in `x`."""
    key = abs(x).bits >> max(0, f64.fraction_bits - dtype.fraction_bits - _FINER_BITS)
    draw = _hashed((key.convert(u32) + (key >> 32).convert(u32) * 0x9E3779B9) ^ seed)
    return select(x < 0, -draw, draw)


def _hashed(word: Node) -> Node:
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's finaliser.
        word = (word ^ (word >> shift)) * factor
    return (word ^ (word >> 16)).bitcast(i32).convert(f64) * 2.0**-32


def _moved(x: Node, error: Node) -> Node:
    return select(abs(x) < math.inf, x + error, x)


@op("elementwise", "", listed=False)
def rounded(x: Node, seed: Node, dtype: DType, width: int = 1, bias: int = 0) -> Node:
    """`x` with an error that is uniform over `width` ULP, and one over `bias` ULP that all share.

    Nothing overflows, and a value too small for the dtype is at most lost.
    """
    unit = spacing(x, dtype) * (_F64_WIDTH if dtype is f64 else 1)
    error = _uniform(x, dtype, seed) * width * select(unit < 2 * abs(x), unit, 2 * abs(x))
    return _moved(x, error + x * (_hashed(~seed) * (bias * dtype.eps)) if bias else error)


@op("elementwise", "", listed=False)
def accumulated(total: Node, squares: Node, seed: Node, terms: int, operands: DType) -> Node:
    """A sum of so many terms, given the sum of their squares, with the error of adding them.

    In an order that ignores their values, the partial sums are a random walk that ends at `total`.
    Each addition in f32 rounds one. A matrix unit truncates instead, so its errors have one sign.
    """
    dtype, count = f64 if operands is f64 else f32, number(terms, f64)
    partial = apply("sqrt", total * total / 3 + abs(squares) / 6)  # Their RMS.
    ulps = apply("sqrt", count * partial * partial + abs(squares)) * (_MEAN_SPACING * dtype.eps)
    error = _uniform(total, dtype, seed) * ulps
    if operands.is_narrow:
        # The least precise units: V100's for 16 bits, and Ada's for 8.
        block, eps = (16, 2.0**-13) if operands.bits <= 8 else (4, f32.eps)
        unit = partial * (_MEAN_SPACING * eps)
        # Each block's total loses half an ULP, and so does each term, which cancels by its sign.
        one_sided = total / maximum(apply("sqrt", count * abs(squares)), f64.smallest_normal)
        drift = count * unit * (total / maximum(partial, f64.smallest_normal) / block + one_sided)
        error += _uniform(total, dtype, ~seed) * unit * (apply("sqrt", count) + count / block)
        error -= drift * (_hashed(~seed) + 0.5) / 2
    return _moved(total, error)
