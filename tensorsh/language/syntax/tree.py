"""The syntax tree. Nodes are named tuples because those cost the least to define at start-up."""

from __future__ import annotations

from types import EllipsisType
from typing import NamedTuple

from tensorsh.core.source import Span


class Constant(NamedTuple):
    span: Span
    value: bool | int | float | complex | str | EllipsisType | None


class Name(NamedTuple):
    span: Span
    name: str


class Sequence(NamedTuple):
    span: Span
    build: type[list[object]] | type[tuple[object, ...]]
    items: tuple[Expression, ...]


class Starred(NamedTuple):
    """`*value`, which only a sequence or a call's arguments can hold."""

    span: Span
    value: Expression


class Formatted(NamedTuple):
    """A field of an f-string."""

    span: Span
    value: Expression
    quoted: bool  # As by `!r`.
    spec: Joined


class Joined(NamedTuple):
    """An f-string, or the format spec of one of its fields."""

    span: Span
    parts: tuple[str | Formatted, ...]


class Unary(NamedTuple):
    span: Span
    operator: str
    operand: Expression


class Link(NamedTuple):
    """One operator and its right operand. The span runs from the start of the chain."""

    span: Span
    operator: str
    operand: Expression


class Arithmetic(NamedTuple):
    """Operators applied from left to right. It is flat so that a long sum is not a deep tree."""

    span: Span
    first: Expression
    links: tuple[Link, ...]


class Comparison(NamedTuple):
    span: Span
    first: Expression
    links: tuple[Link, ...]


class Logic(NamedTuple):
    span: Span
    operator: str
    operands: tuple[Expression, ...]


class Conditional(NamedTuple):
    span: Span
    condition: Expression
    then: Expression
    otherwise: Expression


class Call(NamedTuple):
    span: Span
    callee: Expression
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...]


class Attribute(NamedTuple):
    span: Span
    owner: Expression
    name: Name


class Subscript(NamedTuple):
    span: Span
    owner: Expression
    key: Expression


class Slice(NamedTuple):
    span: Span
    parts: tuple[Expression | None, ...]


Expression = (
    Constant
    | Name
    | Sequence
    | Starred
    | Joined
    | Formatted
    | Unary
    | Arithmetic
    | Comparison
    | Logic
    | Conditional
    | Call
    | Attribute
    | Subscript
    | Slice
)


class Annotation(NamedTuple):
    """`f32[2, ?, n, ...]`. A size is a number, a name, "?" or "..."; no brackets is any shape."""

    span: Span
    dtype: Name
    sizes: tuple[int | str, ...]


class Parameter(NamedTuple):
    span: Span
    name: str
    annotation: Annotation | None
    default: Expression | None


class Define(NamedTuple):
    span: Span
    name: str
    parameters: tuple[Parameter, ...]
    result: Annotation | None
    body: Block


class Evaluate(NamedTuple):
    span: Span
    value: Expression


class Assign(NamedTuple):
    span: Span
    targets: tuple[Expression, ...]
    value: Expression


class Update(NamedTuple):
    span: Span
    target: Expression
    operator: str
    value: Expression


class Return(NamedTuple):
    span: Span
    value: Expression | None


class Jump(NamedTuple):
    span: Span
    keyword: str  # break, continue or pass


class If(NamedTuple):
    span: Span
    branches: tuple[tuple[Expression, Block], ...]
    otherwise: Block


class For(NamedTuple):
    span: Span
    target: Expression
    iterable: Expression
    body: Block


class Assert(NamedTuple):
    span: Span
    condition: Expression
    message: Expression | None


class Command(NamedTuple):
    span: Span
    name: str
    rest: Span


Statement = Define | Evaluate | Assign | Update | Return | Jump | If | For | Assert | Command
Block = tuple[Statement, ...]
