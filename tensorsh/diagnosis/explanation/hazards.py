"""What one op did to its operands, seen by comparing its result with the same op in f64."""

from __future__ import annotations

import math
from functools import reduce
from typing import Literal, NamedTuple

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.promotion import Operand, as_node
from tensorsh.core.dtypes import bool_, f64, i64, u8
from tensorsh.kernels.node import Node, literal, maximum, select
from tensorsh.ops.distance import Pair, count, is_finite, is_nan, last_to_fit

Kind = Literal["nan", "inf", "wrap", "saturate", "flush", "absorb", "cancel"]

# Gravest first, each with the share of elements past which it is more than everyday rounding.
SHARES: dict[Kind, float] = {
    "nan": 0,
    "inf": 0,
    "wrap": 0,
    "saturate": 0,
    "flush": 0,
    "absorb": 0.02,
    "cancel": 0.1,
}

# These give zero only for a zero or an infinite operand, which shows a flush in f64 itself.
_NEVER_ZERO = {"multiply", "divide", "square", "reciprocal", "power", "exp", "exp2"}
_FEW_BITS = 3
_MAGNIFIED_ULPS = 16


class Op(NamedTuple):
    name: str
    elementwise: bool


def inspect(op: Op, got: Node, exact: Node, shadow: Node, operands: list[Operand]) -> list[Node]:
    """For each hazard, how many elements meet it and the first that does.

    `exact` is the op in f64 on these same operands. `shadow` is its value had every earlier step
    been in f64 too.
    """
    values = [as_node(x, f64) for x in operands]
    if got.dtype.is_float:
        found = _of_floats(op, got, exact, shadow, values)
    else:
        found = _of_integers(got, exact, operands)
    place, figures = views.positions(got.shape), []
    for kind in SHARES:
        mask = views.fill(found.get(kind, literal(0, bool_)), got.shape)
        figures += [count(mask), views.reduce("min", select(mask, place, i64.max))]
    return figures


def _of_integers(got: Node, exact: Node, operands: list[Operand]) -> dict[Kind, Node]:
    if got.dtype is bool_:
        return {}
    value, true = cast(got, f64), cast(exact, f64)
    beyond = ~((true > got.dtype.min - 1.0) & (true < got.dtype.max + 1.0)) & value.ne(true)
    source = operands[0] if operands else got
    from_float = (
        source.default_dtype if isinstance(source, WeakScalars) else source.dtype
    ).is_float
    if from_float:
        return {"saturate": beyond}
    # Near the ends of 64 bits f64 is too coarse to say what fits, but a wrap is off by far more.
    return {"wrap": ~(abs(value - true) < 2.0**62) if got.dtype.bits == 64 else beyond}


def _of_floats(
    op: Op, got: Node, exact: Node, shadow: Node, values: list[Node]
) -> dict[Kind, Node]:
    value, true = cast(got, f64), cast(exact, f64)

    def anywhere(conditions: list[Node]) -> Node:
        if not op.elementwise:
            conditions = [_any(condition) for condition in conditions]
        return reduce(Node.__or__, conditions, literal(not values, bool_))

    # What comes out of an operand's NaN or inf, or is asked for by name, is not made here.
    had_nan = anywhere([is_nan(x) for x in values])
    had_special = anywhere([~is_finite(x) for x in values])
    lost = true.ne(0)
    if op.name in _NEVER_ZERO:
        lost = lost | ~(had_special | anywhere([x.eq(0) for x in values]))
    found: dict[Kind, Node] = {
        "nan": is_nan(value) & ~(had_nan & is_nan(true)),
        "inf": abs(value).eq(math.inf) & (is_finite(true) | ~had_special),
        "saturate": is_finite(value) & (abs(true) > last_to_fit(got.dtype)),
        "flush": value.eq(0) & lost & is_finite(true),
    }
    if op.name in ("add", "subtract"):
        a, b = values[0], values[1] if op.name == "add" else -values[1]
        kept_one = (value.eq(a) & b.ne(0)) | (value.eq(b) & a.ne(0))
        found["absorb"] = is_finite(value) & value.ne(0) & kept_one
        larger, drift = maximum(abs(a), abs(b)), Pair(got, shadow).finite_ulps(got.dtype)
        half_lost = abs(value) < larger * 2.0 ** -((got.dtype.fraction_bits + 1) / 2)
        magnified = (abs(value) < larger * 2.0**-_FEW_BITS) & (drift > _MAGNIFIED_ULPS)
        found["cancel"] = magnified | (half_lost & value.ne(0))
    return found


def _any(condition: Node) -> Node:
    return views.reshape(views.reduce("max", condition.convert(u8)), ()).ne(0)
