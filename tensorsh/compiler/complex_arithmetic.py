"""Expand the elementwise primitives on complex nodes into arithmetic on their parts, in f64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorsh.compiler.complexes import (
    TAKE_A_PART,
    accuracy_for,
    from_real,
    is_finite,
    is_real,
    join,
    library,
    parts,
    partwise,
    without_round_trip,
)
from tensorsh.core.dtypes import DType, c64, f64
from tensorsh.core.errors import TensorshError
from tensorsh.kernels.maths import exact
from tensorsh.kernels.maths.double_double import two_sum
from tensorsh.kernels.node import (
    Node,
    apply,
    copysign,
    literal,
    maximum,
    minimum,
    rewrite,
    select,
    topological,
)
from tensorsh.kernels.primitives import VIEWS

Parts = tuple[Node, Node]

_MOVES = VIEWS | {"input", "complex", "concatenate", "gather", "scatter", "routine", "check"}
_LARGEST_EXPONENT = 700  # Near where `exp` leaves the range of f64.


def expanded(outputs: Sequence[Node]) -> Sequence[Node]:
    if any(node.dtype.is_complex for node in topological(outputs)):
        return rewrite(outputs, _expand)
    return outputs


def _expand(node: Node) -> Node:
    op, args, dtype = node.op, node.args, node.dtype
    if op in _MOVES or not any(x.dtype.is_complex for x in (node, *args)):
        return without_round_trip(node)
    match op:
        case "literal":
            return from_real(literal(node.value, dtype.part))
        case "add" | "sub" | "neg" | "copy":
            return partwise(lambda *xs: Node(op, xs, dtype.part, node.shape), *args)
        case "select":
            return partwise(lambda a, b: select(args[0], a, b), *args[1:])
        case "eq" | "ne":
            (a, b), (c, d) = map(parts, args)
            return a.eq(c) & b.eq(d) if op == "eq" else a.ne(c) | b.ne(d)
        # A real factor scales each part: with a zero beside it, `2 * inf` would have a NaN.
        case "mul" | "div" if is_real(args[1]):
            return partwise(lambda x: apply(op, x, parts(args[1])[0]), args[0])
        case "mul" if is_real(args[0]):
            return partwise(lambda x: parts(args[0])[0] * x, args[1])
    wide = [part.convert(f64) for x in args for part in parts(x)]
    match op:
        case "mul":
            result = _multiply(dtype, *wide)
        case "div":
            result = _divide(dtype, *wide)
        case "sqrt":
            result = _sqrt(accuracy_for(dtype), *wide)
        case "exp":
            result = _exp(node.accuracy, *wide)
        case "log":
            result = _log(node.accuracy, *wide)
        case _:
            raise TensorshError("this does not take complex numbers", TAKE_A_PART)
    return join(*(part.convert(dtype.part) for part in result))


def _multiply(dtype: DType, a: Node, b: Node, c: Node, d: Node) -> Parts:
    def total(x: Node, y: Node) -> Node:
        """Products of f32 are exact in f64, so each part of a c64 is rounded once."""
        return exact.rounded_to_odd(two_sum(x, y)) if dtype is c64 else x + y

    return total(a * c, -(b * d)), total(a * d, b * c)


def _divide(dtype: DType, a: Node, b: Node, c: Node, d: Node) -> Parts:
    by_zero = c.eq(0) & d.eq(0)
    vanishes = (abs(c).eq(math.inf) | abs(d).eq(math.inf)) & is_finite(a) & is_finite(b)
    (p, q, up), (r, s, down) = _normalized(dtype, a, b), _normalized(dtype, c, d)
    square = r * r + s * s

    def finished(quotient: Node, numerator: Node) -> Node:
        scaled = quotient if dtype is c64 else exact.scale(quotient, up - down)
        return select(by_zero, numerator / abs(c), select(vanishes, 0, scaled))

    return finished((p * r + q * s) / square, a), finished((q * r - p * s) / square, b)


def _normalized(dtype: DType, a: Node, b: Node) -> tuple[Node, Node, Node]:
    """The parts in a unit in which their products stay in range, and that unit's exponent."""
    if dtype is c64:
        return a, b, literal(0, f64)
    exponent = exact.frexp(maximum(abs(a), abs(b)))[1] - 400  # Far above the subnormals.
    return exact.scale(a, -exponent), exact.scale(b, -exponent), exponent


def _sqrt(accuracy: DType | None, a: Node, b: Node) -> Parts:
    """Kahan's: the larger part has no cancellation, and the smaller follows from it."""
    root_of_unit = select(maximum(abs(a), abs(b)) > 1, 0.5, literal(2.0**50, f64))
    x, y = (part * (root_of_unit * root_of_unit) for part in (a, b))
    larger = apply("sqrt", (abs(x) + library("hypot", accuracy, x, y)) * 0.5) / root_of_unit
    smaller = select(larger.eq(0), 0, abs(b) / (larger * 2))
    real, imag = select(a < 0, smaller, larger), select(a < 0, larger, smaller)
    infinite = abs(b).eq(math.inf)
    return select(infinite, math.inf, real), copysign(select(infinite, math.inf, imag), b)


def _exp(accuracy: DType | None, a: Node, b: Node) -> Parts:
    """A part can be finite where `exp(a)` is not, so a large `a` goes in as two factors."""
    first = minimum(a, 80 if accuracy else _LARGEST_EXPONENT)
    size, rest = (library("exp", accuracy, x) for x in (first, select(a > first, a - first, 0)))
    real, imag = (size * library(wave, accuracy, b) * rest for wave in ("cos", "sin"))
    vanishes = a.eq(-math.inf) & ~is_finite(b)
    return select(vanishes, 0, real), select(b.eq(0), b, select(vanishes, 0, imag))


def _log(accuracy: DType | None, a: Node, b: Node) -> Parts:
    large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    near_one = library("log1p", accuracy, (large - 1) * (large + 1) + small * small) * 0.5
    ratio = select(small.eq(0), 0, small / large)
    elsewhere = library("log", accuracy, large) + library("log1p", accuracy, ratio * ratio) * 0.5
    real = select((large > 0.5) & (large < 2), near_one, elsewhere)
    infinite = abs(a).eq(math.inf) | abs(b).eq(math.inf)
    return select(infinite, math.inf, real), library("arctan2", accuracy, b, a)
