"""One step of an emulated sum: from the total so far and a few more terms, to the next total."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType, f16, f32, f64, i32, i64, tf32
from tensorsh.core.tensor_cores import Unit
from tensorsh.kernels.matmul.formulas import as_dtype, odd_sum
from tensorsh.kernels.node import Node, apply, copysign, literal, maximum, select

_OF_ZERO = -1024  # An exponent below every floor, even when another is added to it.


def add(arithmetic: Arithmetic, total: Node, term: Node) -> list[Node]:
    """In the dtype of the total. For a narrow one, rounding to f64 first changes nothing."""
    dtype = total.dtype
    wide = f32 if dtype is f32 else f64
    x, y = (as_dtype(_flushed(arithmetic, as_dtype(z, dtype)), wide) for z in (total, term))
    return [_flushed(arithmetic, (x + y).convert(dtype))]


def multiply_add(arithmetic: Arithmetic, total: Node, a: Node, b: Node) -> list[Node]:
    """The factors are f64 only if the total is, so their product in f64 is exact or final."""
    dtype = total.dtype
    total, a, b = (_flushed(arithmetic, x) for x in (total, a, b))
    product = as_dtype(a, f64) * as_dtype(b, f64)
    if not arithmetic.fma:
        return add(arithmetic, total, product)
    if dtype.is_narrow:
        return [_flushed(arithmetic, odd_sum(product, as_dtype(total, f64)).convert(dtype))]
    return [_flushed(arithmetic, apply("fma", as_dtype(a, dtype), as_dtype(b, dtype), total))]


def product_tree(arithmetic: Arithmetic, total: Node, *factors: Node) -> list[Node]:
    """Rounded products, added in pairs. `factors` has a row's, and then a column's."""
    half = len(factors) // 2
    pairs = zip(factors[:half], factors[half:], strict=True)
    leaves = [multiply_add(arithmetic, total, a, b)[0] for a, b in pairs]  # The total is zero.
    return [_pairwise(lambda x, y: add(arithmetic, x, y)[0], leaves)]


def matrix_unit(arithmetic: Arithmetic, unit: Unit, total: Node, *factors: Node) -> list[Node]:
    """One block of a tensor core. `factors` has those of a row, and then those of a column."""
    total, *flushed = (_flushed(arithmetic, x) for x in (total, *factors))
    half = len(factors) // 2
    pairs = list(zip(flushed[:half], flushed[half:], strict=True))
    if not unit.on_f16_unit:
        return [_flushed(arithmetic, _block(unit, total, pairs))]
    pairs = [(as_dtype(a, f16), as_dtype(b, f16)) for a, b in pairs]
    partial = literal(0, f32).convert(total.dtype)
    for places in ((0, 1), (2, 3)):
        partial = _block(unit, partial, [x for k, x in enumerate(pairs) if k % 4 in places])
    return add(arithmetic, total, partial)


def _block(unit: Unit, total: Node, pairs: Sequence[tuple[Node, Node]]) -> Node:
    """Align the products and the total to the largest exponent, truncate each, and add exactly.

    In f64 all of that is exact, and inf and NaN come through as IEEE 754 has them.
    """
    pairs = [(_as_read(a), _as_read(b)) for a, b in pairs]
    exponents = [_exponent(total), *(_exponent(a) + _exponent(b) for a, b in pairs)]
    largest = maximum(reduce(maximum, exponents), unit.floors[total.dtype is f16])
    scale = _power_of_two(unit.kept_bits - largest)
    terms = [as_dtype(total, f64), *(as_dtype(a, f64) * as_dtype(b, f64) for a, b in pairs)]
    whole = _pairwise(Node.__add__, [apply("trunc", term * scale) for term in terms])
    exact = whole * _power_of_two(largest - unit.kept_bits)
    if total.dtype is f16:
        return (as_dtype(exact.convert(f16), f32) + 0.0).convert(f16)  # A zero is always +0.
    return _truncated(exact, min(unit.kept_bits, f32.fraction_bits)).convert(f32) + 0.0


def _pairwise(combine: Callable[[Node, Node], Node], level: list[Node]) -> Node:
    while len(level) > 1:
        level = [reduce(combine, level[at : at + 2]) for at in range(0, len(level), 2)]
    return level[0]


def _as_read(x: Node) -> Node:
    """The unit reads an f32 as a tf32, by ignoring its low bits."""
    ignored = (1 << (f32.fraction_bits - tf32.fraction_bits)) - 1
    return (x.bits & (0xFFFFFFFF - ignored)).bitcast(f32) if x.dtype is f32 else x


def _exponent(x: Node) -> Node:
    """A subnormal has that of the smallest normal value."""
    value = as_dtype(x, f32)
    field = ((value.bits >> f32.fraction_bits) & 0xFF).bitcast(i32)
    return select(value.eq(0), _OF_ZERO, maximum(field - f32.bias, 1 - x.dtype.bias))


def _power_of_two(exponent: Node) -> Node:
    return ((exponent + f64.bias).convert(i64) << f64.fraction_bits).bitcast(f64)


def _truncated(x: Node, fraction_bits: int) -> Node:
    """An f64 cut to so many fraction bits, with the subnormals of f32 but no largest value."""
    binade = (x.bits & (f64.max_code + 1)).bitcast(f64)
    ulp = maximum(binade, f32.smallest_normal) * 2.0**-fraction_bits
    return select(abs(x) < math.inf, apply("trunc", x / ulp) * ulp, x)


def _flushed(arithmetic: Arithmetic, x: Node) -> Node:
    if not arithmetic.ftz:
        return x
    dtype: DType = x.dtype
    value = as_dtype(x, f64 if dtype is f64 else f32)
    zero = copysign(literal(0, value.dtype), value)
    return select(abs(value) < dtype.smallest_normal, zero, value).convert(dtype)
