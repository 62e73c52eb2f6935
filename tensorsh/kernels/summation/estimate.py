"""Sums in f64 with a rigorous error bound, which settles the rounding of nearly every row.

Rounding is monotonic: if both ends of an interval round alike, so does the exact sum within it.
That cannot settle a tie, but ties come from short significands, whose f64 sum can be shown exact.
"""

from __future__ import annotations

import math
from functools import cache, lru_cache, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from tensorsh.core.dtypes import DType, f32, f64
from tensorsh.kernels.maths.double_double import two_sum
from tensorsh.kernels.node import Node, literal, maximum, minimum, select, topological
from tensorsh.kernels.program import Program
from tensorsh.kernels.summation import bits
from tensorsh.kernels.summation.bits import F64_PRECISION
from tensorsh.kernels.summation.space import fold, operand, scan

_UNIT_ROUNDOFF = 2.0**-F64_PRECISION
_LONGEST_SPLIT_ROW = 1 << 24  # The bound of a split sum grows with the square of the length.
_TINY, _HUGE = 2.0**-900, 2.0**900  # Between these, nothing here underflows or overflows.


class _Numbers(NamedTuple):
    length: Node
    relative_error: Node  # A sum's error over the sum of the magnitudes.
    headroom: Node  # A power of two, of four times the length or more.
    f32_growth: Node  # A sum of magnitudes in f32, times this, is at least the true one.


@lru_cache(maxsize=256)
def numbers(length: int, depth: int) -> tuple[np.float64, ...]:
    """The `_Numbers`, if no term goes through more than `depth` additions. The error has room for
    the roundings of the bound itself and of its use."""
    relative_error = (depth + 4) * _UNIT_ROUNDOFF * (1 + 2.0**-8)
    headroom = 4 << (length - 1).bit_length()
    f32_growth = math.exp(min((depth + 1) * f32.eps, math.log(2 * length)))
    return tuple(map(np.float64, (length, relative_error, headroom, f32_growth)))


def applies(program: Program, length: int) -> bool:
    """Whether estimates are likely to settle the sums."""
    steps = program.steps
    return length <= _LONGEST_SPLIT_ROW or all(
        steps[step.args[1]].value < F64_PRECISION for step in steps if step.op == "exact_sum"
    )


@lru_cache(maxsize=512)
def with_estimates(program: Program, count: int) -> Program:
    """The program without exact sums. It reads `numbers` after its `count` operands, and has one
    more output, which is true for the rows whose results cannot be trusted."""
    given = _Numbers(*(operand(count + at, f64) for at in range(len(_Numbers._fields))))
    doubts: list[Node] = []
    outputs = program.graph()
    rebuilt: dict[Node, Node] = {}
    order = topological(outputs)
    for node in order:
        rebuilt[node] = node.with_args(tuple(rebuilt[arg] for arg in node.args))
        if node.op != "exact_sum":
            continue
        term, precision, *more = rebuilt[node].args
        divisor = more[0] if more else None
        if precision.value == F64_PRECISION:
            rebuilt[node], doubt = _split_sum(term, divisor, given)
        else:
            dtype = None if node in outputs else _rounded_to([x for x in order if node in x.args])
            rebuilt[node], doubt = _plain_sum(term, divisor, int(precision.value), dtype, given)
        doubts.append(doubt)
    return Program.of([*(rebuilt[node] for node in outputs), reduce(or_, doubts)])


def _rounded_to(readers: list[Node]) -> DType | None:
    """The float that a sum is rounded to, if nothing else reads it. With infinities, that
    rounding is monotonic."""
    first, *others = readers
    rounds = first.op == "convert" and first.dtype.is_float and first.dtype.specials == "ieee"
    return first.dtype if rounds and not others else None


def running_sums_apply(dtype: DType, length: int) -> bool:
    """Whether f64 is likely to hold every running sum. A longer row has smaller terms in it, as
    well as larger sums."""
    return dtype.fraction_bits + 2 * length.bit_length() <= F64_PRECISION


@cache
def running_sums(dtype: DType) -> Program:
    """The running sums of the first operand, and for each row whether f64 may have rounded any."""
    x = bits.widened(operand(0, dtype))
    totals = scan(x.convert(f64))
    # Each partial sum is the difference of two running sums. One more bit allows for their error.
    largest = bits.largest(abs(totals))
    exact = (largest <= _coarse_grain(abs(x), dtype) * 2.0 ** (F64_PRECISION - 2)) & (
        largest < math.inf
    )
    return Program.of([totals.convert(dtype), ~exact])


def _coarse_grain(magnitude: Node, dtype: DType) -> Node:
    """For each row, a lower bound on the ULP of its terms. It costs less than `bits.grain`."""
    return bits.smallest_nonzero(magnitude) * 2.0 ** -(dtype.fraction_bits + 1)


def _plain_sum(
    term: Node, divisor: Node | None, precision: int, dtype: DType | None, given: _Numbers
) -> tuple[Node, Node]:
    """A sum rounded to odd at fewer bits than f64 has, and whether it is in doubt.

    If it goes on to `dtype`, only that rounding has to be settled. A row that one term dominates
    lies next to a boundary of the first rounding, but far from any of the second.
    """
    x = bits.widened(term)
    magnitude = x if _has_no_sign(x) else abs(x)
    total = fold("sum", x.convert(f64))
    mass = total if _has_no_sign(x) else _mass(magnitude, given)
    grain = bits.grain(magnitude) if x.dtype is f64 else _coarse_grain(magnitude, term.dtype)
    inexact = mass > grain * 2.0**f64.fraction_bits
    if divisor:
        # An inexact quotient can round onto a boundary only if f64 cannot hold boundary * divisor.
        inexact |= divisor > 2.0 ** (F64_PRECISION - precision)
    # A sum of narrower terms cannot overflow, so one that is not finite is right as it is.
    error = select(inexact & (mass < math.inf), mass * given.relative_error, 0)
    low, high = (end / divisor if divisor else end for end in (total - error, total + error))
    if dtype and bits.precision_for(dtype) <= precision:
        doubt = (low < high) & low.convert(dtype).bits.ne(high.convert(dtype).bits)
    else:
        low, high = bits.to_odd(low, precision), bits.to_odd(high, precision)
        doubt = low < high
    if x.dtype is f64:
        doubt |= ~(mass < _HUGE) | _is_tiny(mass) | _is_tiny(total)
    return low, doubt


def _mass(magnitude: Node, given: _Numbers) -> Node:
    """The sum of the magnitudes, or a little more. In f32 it costs a fifth as much."""
    mass = fold("sum", magnitude)
    if mass.dtype is f64:
        return mass
    return minimum(mass.convert(f64) * given.f32_growth, given.length * f32.max)


def _split_sum(term: Node, divisor: Node | None, given: _Numbers) -> tuple[Node, Node]:
    """A sum rounded to the nearest f64, and whether it is in doubt.

    Adding and subtracting a large power of two splits each term exactly into a head and a tail
    (Rump, Ogita and Oishi's extraction). The heads lie on one grid, so their sum has no error.
    """
    magnitude = abs(bits.widened(term))
    x, largest = bits.widened(term).convert(f64), bits.largest(magnitude)
    grain, scale = bits.grain(magnitude), literal(1, f64)
    if term.dtype is f64:
        # Scaling keeps the anchor finite. What it loses to underflow is far below the error bound.
        scale = select(largest < _HUGE, scale, 2.0**-200)
        x, largest, grain = x * scale, largest * scale, grain * scale
    binade = (largest.bits & (0x7FF << f64.fraction_bits)).bitcast(f64)
    anchor = maximum(binade, _TINY) * given.headroom
    head = (x + anchor) - anchor
    total, rest = two_sum(fold("sum", head), fold("sum", x - head))
    tail_mass = anchor * _UNIT_ROUNDOFF * given.length
    inexact = (tail_mass > grain * 2.0**f64.fraction_bits) & largest.ne(0)
    error = select(inexact, tail_mass * given.relative_error, 0)
    doubt = ~(largest < _HUGE) | _is_tiny(total)
    if divisor:
        quotient = total / divisor
        upper = (quotient.bits >> 27 << 27).bitcast(f64)  # Both parts multiply exactly.
        remainder = (total - upper * divisor) - (quotient - upper) * divisor
        total, (rest, lost) = quotient, two_sum(remainder, rest)
        error += abs(lost)
    margin = select(error > 0, 2 * error + abs(rest) * (4 * _UNIT_ROUNDOFF), 0)
    ends = (rest - margin, rest + margin)
    low, high = (total + (end / divisor if divisor else end) for end in ends)
    return low / scale, doubt | low.ne(high)


def _is_tiny(x: Node) -> Node:
    return x.ne(0) & (abs(x) < _TINY)


def _has_no_sign(x: Node) -> bool:
    """Whether `x` is plainly never below zero, so that its sum is that of its magnitudes."""
    while x.op == "convert" and x.args[0].dtype.is_float:
        x = x.args[0]
    return x.op in ("abs", "exp") or (x.op == "mul" and x.args[0] is x.args[1])
