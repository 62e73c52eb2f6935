"""The one node type of primitive graphs, and the elementwise ways to build on it."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import zip_longest
from typing import Any

from tensorsh.core import dtypes
from tensorsh.core.dim import broadcast
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.kernels.attributes import Attributes
from tensorsh.kernels.primitives import COMPARISONS, Primitive

Shape = tuple[int, ...]


class Node(Attributes):
    """A primitive op applied to other nodes.

    Operators build primitives directly, with no promotion: a Python number beside a node becomes
    a literal of the node's dtype. `==` is identity, so compare values with `eq` and `ne`.
    """

    __slots__ = ("args", "attr", "dtype", "op", "origin", "shape")
    op: Primitive
    attr: object

    def __init__(
        self,
        op: Primitive,
        args: tuple[Node, ...],
        dtype: DType,
        shape: Shape = (),
        attr: object = None,
        origin: int = -1,
    ) -> None:
        self.op = op
        self.args = args
        self.dtype = dtype
        self.shape = shape
        self.attr = attr
        self.origin = origin  # Which of a graph's named ops this came from.

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_args(self, args: tuple[Node, ...], shape: Shape | None = None) -> Node:
        shape = self.shape if shape is None else shape
        return Node(self.op, args, self.dtype, shape, self.attr, self.origin)

    def __add__(self, other: Node | float) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Node | float) -> Node:
        return apply("mul", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return apply("div", other, self)

    def __and__(self, other: Node | int) -> Node:
        return apply("and", self, other)

    def __or__(self, other: Node | int) -> Node:
        return apply("or", self, other)

    def __xor__(self, other: Node | int) -> Node:
        return apply("xor", self, other)

    def __lshift__(self, other: Node | int) -> Node:
        return apply("shl", self, other)

    def __rshift__(self, other: Node | int) -> Node:
        return apply("shr", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __invert__(self) -> Node:
        return apply("not", self)

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __lt__(self, other: Node | float) -> Node:
        return apply("lt", self, other)

    def __le__(self, other: Node | float) -> Node:
        return apply("le", self, other)

    def __gt__(self, other: Node | float) -> Node:
        return apply("lt", other, self)

    def __ge__(self, other: Node | float) -> Node:
        return apply("le", other, self)

    def eq(self, other: Node | float) -> Node:
        return apply("eq", self, other)

    def ne(self, other: Node | float) -> Node:
        return apply("ne", self, other)

    def convert(self, dtype: DType) -> Node:
        return self if dtype is self.dtype else Node("convert", (self,), dtype, self.shape)

    def bitcast(self, dtype: DType) -> Node:
        source = self.args[0] if self.op == "bitcast" else self
        return source if dtype is source.dtype else Node("bitcast", (source,), dtype, self.shape)

    @property
    def bits(self) -> Node:
        return self.bitcast(dtypes.unsigned(self.dtype))


def literal(value: float, dtype: DType) -> Node:
    return Node("literal", (), dtype, (), float(value).hex() if dtype.is_inexact else int(value))


def bits_of(value: float, dtype: DType) -> int:
    """The bits of a number as an f32 or an f64."""
    return int.from_bytes(struct.pack(">f" if dtype is dtypes.f32 else ">d", value))


def apply(op: Primitive, *operands: Node | float) -> Node:
    """An elementwise primitive on operands of one dtype."""
    args = _same_dtype(operands)
    dtype = dtypes.bool_ if op in COMPARISONS else args[0].dtype
    return Node(op, args, dtype, broadcast_shapes(*(arg.shape for arg in args)))


def select(condition: Node, then: Node | float, otherwise: Node | float) -> Node:
    args = (condition, *_same_dtype((then, otherwise)))
    return Node("select", args, args[1].dtype, broadcast_shapes(*(arg.shape for arg in args)))


def _same_dtype(operands: tuple[Node | float, ...]) -> tuple[Node, ...]:
    (dtype,) = {operand.dtype for operand in operands if isinstance(operand, Node)}
    return tuple(x if isinstance(x, Node) else literal(x, dtype) for x in operands)


def maximum(a: Node, b: Node | float) -> Node:
    return apply("maximum", a, b)


def minimum(a: Node, b: Node | float) -> Node:
    return apply("minimum", a, b)


def copysign(magnitude: Node, sign: Node) -> Node:
    mask = sign.dtype.sign_mask
    return ((magnitude.bits & (mask - 1)) | (sign.bits & mask)).bitcast(sign.dtype)


def polynomial(coefficients: Sequence[float], x: Node) -> Node:
    """Highest power first. Estrin's scheme: unlike Horner's, its steps can run side by side."""
    terms: list[Any] = list(reversed(coefficients))
    while len(terms) > 1:
        pairs = zip_longest(terms[::2], terms[1::2])
        terms, x = [low if high is None else x * high + low for low, high in pairs], x * x
    result: Node = terms[0]
    return result


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result or shape == result:
            result = shape
        elif shape:
            result = _broadcast_pair(result, shape)
    return result


def _broadcast_pair(a: Shape, b: Shape) -> Shape:
    rank = max(len(a), len(b))
    pairs = list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))
    for axis, (m, n) in enumerate(pairs, -rank):
        if isinstance(m, int) and isinstance(n, int) and m != n and 1 not in (m, n):
            raise TensorshError(
                f"shapes {a} and {b} do not broadcast",
                f"axis {axis} has sizes {m} and {n}; they must be equal, or one must be 1",
            )
    return tuple(broadcast(m, n) for m, n in pairs)


def topological(outputs: Iterable[Node], stop: Collection[Node] = ()) -> list[Node]:
    """The nodes that the outputs need, operands first, not looking behind those in `stop`."""
    order: dict[Node, None] = {}
    stack = list(outputs)[::-1]
    entered = set()
    while stack:
        node = stack[-1]
        if not node.args or node in entered or node in stop:
            order[stack.pop()] = None
        else:
            entered.add(node)
            stack += node.args[::-1]
    return list(order)


def rewrite(
    outputs: Collection[Node], rule: Callable[[Node], Node], stop: Collection[Node] = ()
) -> list[Node]:
    """Rebuild a graph from the leaves up, giving `rule` each node on its rebuilt operands.

    The nodes in `stop`, and all behind them, stay as they are.
    """
    rebuilt = {node: node for node in stop}
    for node in topological(outputs, stop):
        if node not in rebuilt:
            rebuilt[node] = rule(node.with_args(tuple([rebuilt[arg] for arg in node.args])))
    return [rebuilt[node] for node in outputs]
