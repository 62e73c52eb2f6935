"""Comparisons and choices"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tensorsh.compiler.casts import cast, widen
from tensorsh.compiler.constants import Number, WeakScalars, store
from tensorsh.compiler.promotion import Operand, as_node, enter, is_complex, result_dtype
from tensorsh.compiler.rules import PROMOTED
from tensorsh.core import dim
from tensorsh.core.dtypes import DType, bool_, f64, i64, u8, u64
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import narrow
from tensorsh.kernels.node import Node, apply, broadcast_shapes, select
from tensorsh.ops.numbers import on_integers


def _compare(a: Operand, b: Operand, holds: Callable[[Any, Any], Any]) -> Node:
    """`holds` is Python's own operator, which also says what the answer is on a tie."""
    broadcast_shapes(a.shape, b.shape)
    if isinstance(a, WeakScalars) and isinstance(b, Node):
        return _compare(b, a, _MIRRORED.get(holds, holds))
    if isinstance(a, WeakScalars) or isinstance(b, Node) or is_complex(a) or is_complex(b):
        dtype = result_dtype(a, b)
        return _primitive(holds, *enter(u8 if dtype is bool_ else dtype, a, b))
    if b.is_dynamic:
        return _primitive(holds, *_beside_size(a, b))
    nearest, sides = _nearest_values(b.values, u8 if a.dtype is bool_ else a.dtype)
    left = a.convert(u8) if a.dtype is bool_ else widen(a)
    if not left.dtype.is_float and any(math.isnan(side) for side in sides):
        return _compare(left.convert(f64), b, holds)
    right = WeakScalars(nearest, b.shape).node(left.dtype)
    if not any(sides):
        return _primitive(holds, left, right)
    on_tie = WeakScalars([holds(0, side) for side in sides], b.shape).node(bool_)
    return select(left.eq(right), on_tie, _primitive(holds, left, right))


_MIRRORED: dict[Any, Any] = {
    operator.lt: operator.gt,
    operator.gt: operator.lt,
    operator.le: operator.ge,
    operator.ge: operator.le,
}


def _primitive(holds: Callable[[Any, Any], Any], a: Node, b: Node) -> Node:
    result: Node = {operator.eq: Node.eq, operator.ne: Node.ne}.get(holds, holds)(a, b)
    return result


def _beside_size(a: Node, b: WeakScalars) -> tuple[Node, Node]:
    """The rule of `_nearest_values`, for numbers that only a running model knows."""
    if not a.dtype.is_float:
        wide = f64 if a.dtype is u64 or b.default_dtype is f64 else i64
        return a.convert(wide), b.node(wide)
    true = b.node(f64)
    near = cast(cast(true, a.dtype), f64)
    return cast(a, f64), select((abs(near) < math.inf) & near.ne(0), near, true)


def _nearest_values(numbers: list[Number], dtype: DType) -> tuple[list[Number], list[float]]:
    """A value of the dtype beside each number, and on which side of it the number truly is.

    A float dtype takes the rounded number as the number itself, unless it overflows or vanishes.
    """
    inside = [x if x != x else max(dtype.min, min(dtype.max, x)) for x in numbers]
    if not dtype.is_float:
        near: list[Number] = [0 if x != x else math.floor(x) for x in inside]
        sides = [x if x != x else (x > y) - (x < y) for x, y in zip(numbers, near, strict=True)]
        return near, sides
    if dtype.specials == "scale":
        return _nearest_values(numbers, widen(Node("input", (), dtype)).dtype)
    rounded = narrow.values_of(store([x if x == x else 0 for x in inside], dtype), dtype).tolist()
    overflow = dtype.spacing(dtype.max) / 2
    near, sides = [], []
    for x, y in zip(numbers, rounded, strict=True):
        special = isinstance(x, float) and not math.isfinite(x)
        excess = 0 if special or abs(x) <= dtype.max else abs(x) - type(x)(dtype.max)
        lost = excess > overflow or (excess == overflow and dtype.max_code & 1) or y == 0
        near.append(x if special else y)
        sides.append((x > y) - (x < y) if lost and not special else 0)
    return near, sides


@known_as("a == b", onnx_nearest="Equal")
@op("elementwise", "bf16([0.1, 1]) == 0.1", "eq", on_numbers=operator.eq, takes_complex=True)
def equal(a: Operand, b: Operand) -> Node:
    """`a == b`. A number is first rounded to a float tensor's dtype."""
    return _compare(a, b, operator.eq)


@known_as("a != b", onnx_nearest="Not(Equal(a, b))")
@op(
    "elementwise",
    "f32([nan, 1]) != f32([nan, 1])",
    "ne",
    on_numbers=operator.ne,
    takes_complex=True,
)
def not_equal(a: Operand, b: Operand) -> Node:
    """`a != b`."""
    return _compare(a, b, operator.ne)


@known_as("a < b", onnx_nearest="Less")
@op("elementwise", "u8([1, 255]) < 256", "lt", on_numbers=operator.lt)
def less(a: Operand, b: Operand) -> Node:
    """`a < b`. A number outside the dtype's range goes by its true value."""
    return _compare(a, b, operator.lt)


@known_as("a <= b", onnx_nearest="LessOrEqual")
@op("elementwise", "i32([2, 3]) <= 2.5", "le", on_numbers=operator.le)
def less_equal(a: Operand, b: Operand) -> Node:
    """`a <= b`."""
    return _compare(a, b, operator.le)


@known_as("a > b", onnx_nearest="Greater")
@op("elementwise", "f16([65504, inf]) > 1e5", "gt", on_numbers=operator.gt)
def greater(a: Operand, b: Operand) -> Node:
    """`a > b`."""
    return _compare(a, b, operator.gt)


@known_as("a >= b", onnx_nearest="GreaterOrEqual")
@op("elementwise", "f32([-0.0, -1]) >= 0", "ge", on_numbers=operator.ge)
def greater_equal(a: Operand, b: Operand) -> Node:
    """`a >= b`."""
    return _compare(a, b, operator.ge)


@known_as("logical_and", onnx="And")
@op("elementwise", "logical_and(i32([0, 2]), True)", takes_complex=True)
def logical_and(a: Operand, b: Operand) -> Node:
    """Whether both are non-zero."""
    return as_node(a, bool_) & as_node(b, bool_)


@known_as("logical_or", onnx="Or")
@op("elementwise", "logical_or(i32([0, 2]), False)", takes_complex=True)
def logical_or(a: Operand, b: Operand) -> Node:
    """Whether either is non-zero."""
    return as_node(a, bool_) | as_node(b, bool_)


@known_as("logical_xor", onnx="Xor")
@op("elementwise", "logical_xor(i32([0, 2]), True)", takes_complex=True)
def logical_xor(a: Operand, b: Operand) -> Node:
    """Whether exactly one is non-zero."""
    return as_node(a, bool_) ^ as_node(b, bool_)


@known_as("logical_not", onnx="Not")
@op("elementwise", "logical_not(f32([0, nan]))", takes_complex=True)
def logical_not(x: Operand) -> Node:
    """Whether it is zero."""
    return ~as_node(x, bool_)


@known_as("maximum", onnx="Max")
@op("elementwise", "maximum(f32([nan, -0.0, 2]), 0)", rule=PROMOTED, on_numbers=on_integers(max))
def maximum(a: Node, b: Node) -> Node:
    """The larger of the two. NaN wins, and -0 is below +0."""
    return a | b if a.dtype is bool_ else apply("maximum", a, b)


def _to_the_winner(dy: Tensor, a_loses: Tensor, b_loses: Tensor, tie: Any) -> tuple[Tensor, Tensor]:
    share = ops.where(tie, dy / 2, dy)
    return ops.where(a_loses, 0, share), ops.where(b_loses, 0, share)


maximum.defvjp(lambda dy, y, a, b: _to_the_winner(dy, a < b, b < a, a == b))


@known_as("minimum", onnx="Min")
@op("elementwise", "minimum(f32([nan, -0.0, 2]), 0)", rule=PROMOTED, on_numbers=on_integers(min))
def minimum(a: Node, b: Node) -> Node:
    """The smaller of the two. NaN wins, and -0 is below +0."""
    return a & b if a.dtype is bool_ else apply("minimum", a, b)


minimum.defvjp(lambda dy, y, a, b: _to_the_winner(dy, a > b, b > a, a == b))


@known_as("fmax")
@op("elementwise", "fmax(f32([nan, 2]), 1)", rule=PROMOTED, on_numbers=on_integers(max))
def fmax(a: Node, b: Node) -> Node:
    """The larger of the two, skipping NaN."""
    return _skipping_nan(maximum.function, a, b)


fmax.defvjp(lambda dy, y, a, b: _to_the_first(dy, (a >= b) | (b != b)))


@known_as("fmin")
@op("elementwise", "fmin(f32([nan, 0]), 1)", rule=PROMOTED, on_numbers=on_integers(min))
def fmin(a: Node, b: Node) -> Node:
    """The smaller of the two, skipping NaN."""
    return _skipping_nan(minimum.function, a, b)


fmin.defvjp(lambda dy, y, a, b: _to_the_first(dy, (a <= b) | (b != b)))


def _to_the_first(dy: Tensor, condition: Any) -> tuple[Tensor, Tensor]:
    return where(condition, dy, 0), where(condition, 0, dy)


def _skipping_nan(choose: Callable[[Node, Node], Node], a: Node, b: Node) -> Node:
    if not a.dtype.is_float:
        return choose(a, b)
    return choose(select(a.ne(a), b, a), select(b.ne(b), a, b))


def _clip_integer(x: int, low: int | None, high: int | None) -> int:
    x = x if low is None else max(x, low)
    return x if high is None else min(x, high)


def _numbers(*bounds: Operand | None) -> bool:
    return not any(x and (isinstance(x, Node) or x.shape) for x in bounds)


@known_as(
    "clamp(x, number(min), number(max)) if _numbers(min, max); clamp(x, min, max)",
    onnx="Clip(x, min, max) if min and max and not min.shape + max.shape and result.dtype.is_float",
    onnx_nearest="Clip(x, min, max) if _numbers(min, max)",
    numpy="clip(x, min, max)",
)
@op(
    "elementwise", "clip(i8([-128, 127]), -5, 1000)", "clamp", on_numbers=on_integers(_clip_integer)
)
def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Node:
    """Limit values to a range; either bound may be left out. NaN passes through."""
    dtype = PROMOTED.result(*(operand for operand in (x, min, max) if operand is not None))
    (result,) = enter(dtype, x)
    for bound, choose, side in ((min, maximum.function, -1), (max, minimum.function, 1)):
        if isinstance(bound, WeakScalars) and dtype.is_integer:
            edge = dtype.max if side > 0 else dtype.min
            within = dim.minimum if side > 0 else dim.maximum
            bound = WeakScalars([within(v, edge) for v in bound.values], bound.shape)
        if bound is not None:
            result = choose(result, *enter(dtype, bound))
    return cast(result, dtype)


@clip.defvjp
def _(dy: Tensor, y: Tensor, x: Any, min: Any, max: Any) -> tuple[Tensor, Tensor, Tensor]:
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    chosen = (x >= low) & (x <= high), (x < low) & (low < high), (x > high) | (high < low)
    return where(chosen[0], dy, 0), where(chosen[1], dy, 0), where(chosen[2], dy, 0)


@known_as("where", onnx="Where", torch="where(condition, number(a), number(b))")
@op(
    "elementwise",
    "where(f32([1, -1]) > 0, f32([1, 2]), -inf)",
    on_numbers=lambda condition, a, b: a if condition else b,
    selects=True,
    takes_complex=True,
)
def where(condition: Operand, a: Operand, b: Operand) -> Node:
    """`a` where the condition holds, and `b` elsewhere."""
    dtype = result_dtype(a, b)
    return select(as_node(condition, bool_), as_node(a, dtype), as_node(b, dtype))


where.defvjp(lambda dy, y, condition, a, b: (None, *_to_the_first(dy, condition)))
