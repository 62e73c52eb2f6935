"""Any `einsum` as a chain of matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import constant, number
from tensorsh.core.arithmetic import NATIVE, Arithmetic
from tensorsh.core.dtypes import DType, f32, f64, i32, i64
from tensorsh.kernels.node import Node, apply, select
from tensorsh.ops.algorithms.accumulation import is_exact, matrix_product, summed, working_dtype
from tensorsh.ops.axes import drop_axes


class Term(NamedTuple):
    """A tensor, and a different letter for each of its axes."""

    node: Node
    labels: str

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.node.shape, strict=True))

    def axes_outside(self, kept: str) -> list[int]:
        return [axis for axis, k in enumerate(self.labels) if k not in kept]


class _Step(NamedTuple):
    """The running product meets one more term, and sums over all but the labels that are kept."""

    partner: int
    kept: str


def contract(terms: Sequence[Term], output: str, dtype: DType, arithmetic: Arithmetic) -> Node:
    """The product of the terms, summed over every label that the output lacks."""
    steps = _order(terms, output)

    def evaluate(each: Callable[[Node], Node], dtype: DType, arithmetic: Arithmetic) -> Node:
        factors = [Term(each(x), labels) for x, labels in terms]
        result = factors[0] if steps else _summed(factors[0], output, dtype, arithmetic)
        for step in steps:
            rounded_to = dtype if step is steps[-1] else _between_steps(dtype, arithmetic)
            result = _contracted(result, factors[step.partner], step.kept, rounded_to, arithmetic)
        return views.transpose(result.node, [result.labels.index(k) for k in output])

    if not dtype.is_float or not _sums_early(terms, steps, output):
        return evaluate(lambda x: x, dtype, arithmetic)

    # inf * (1 + 0) is inf, where inf * 1 + inf * 0 is NaN. So the finite products are summed by
    # themselves, and the others are counted: their sum is an infinity only if all have its sign.
    count = math.prod(size for k, size in _sizes(terms).items() if k not in output)
    whole = f32 if count <= 1 << 24 else f64 if count <= 1 << 53 else i64

    def tally(each: Callable[[Node], Node]) -> Node:
        return evaluate(lambda x: each(cast(x, working_dtype(dtype))).convert(whole), whole, NATIVE)

    others = number((count + 2**63) % 2**64 - 2**63, whole) - tally(_is_finite)  # Wraps in i64.
    balance = tally(_sign) - tally(lambda x: _sign(_finite_part(x)))
    infinity = cast(balance, f32) * math.inf
    special = select(balance.eq(others) | balance.eq(-others), infinity, math.nan)
    return select(others.eq(0), evaluate(_finite_part, dtype, arithmetic), cast(special, dtype))


def _between_steps(dtype: DType, arithmetic: Arithmetic) -> DType:
    """A card's next product needs operands of one dtype."""
    return dtype if arithmetic.card else working_dtype(dtype)


def _is_finite(x: Node) -> Node:
    return abs(cast(x, f64 if x.dtype is f64 else f32)) < math.inf


def _finite_part(x: Node) -> Node:
    return select(_is_finite(x), x.bits, 0).bitcast(x.dtype) if x.dtype.is_float else x


def _sign(x: Node) -> Node:
    return (x > 0).convert(i32) - (x < 0).convert(i32)


def _sizes(terms: Sequence[Term]) -> dict[str, int]:
    return {k: size for term in terms for k, size in term.sizes.items()}


def _order(terms: Sequence[Term], output: str) -> list[_Step]:
    """Taking the partner that leaves the smallest result avoids needless outer products."""
    sizes, labels, waiting = _sizes(terms), terms[0].labels, list(range(1, len(terms)))
    steps = []
    while waiting:
        choices = []
        for at in waiting:
            needed = output + "".join(terms[other].labels for other in waiting if other != at)
            kept = (k for k in dict.fromkeys(labels + terms[at].labels) if k in needed)
            choices.append(_Step(at, "".join(kept)))
        steps.append(min(choices, key=lambda step: math.prod(sizes[k] for k in step.kept)))
        labels = steps[-1].kept
        waiting.remove(steps[-1].partner)
    return steps


def _sums_early(terms: Sequence[Term], steps: Sequence[_Step], output: str) -> bool:
    """Whether a sum is taken before all of its terms' factors have been multiplied."""
    if not steps:
        return False
    running = steps[-2].kept if len(steps) > 1 else terms[0].labels
    last_sum = set(running) & set(terms[steps[-1].partner].labels)
    return bool(_sizes(terms).keys() - set(output) - last_sum)


def _contracted(first: Term, second: Term, kept: str, dtype: DType, arithmetic: Arithmetic) -> Term:
    """Two terms as one batched matrix product."""
    a, b = (
        _expanded(term, kept + other.labels)
        if is_exact(dtype, arithmetic)
        else _summed(term, kept + other.labels, _between_steps(dtype, arithmetic), arithmetic)
        for term, other in ((first, second), (second, first))
    )
    sizes = _sizes([a, b])
    batch = "".join(k for k in a.labels if k in b.labels and k in kept)
    inner = "".join(k for k in sizes if k not in kept)
    rows, columns = ("".join(k for k in x.labels if k not in batch + inner) for x in (a, b))

    def matrices(term: Term, *groups: str) -> Node:
        order = "".join(groups)
        x = views.transpose(term.node, [term.labels.index(k) for k in order if k in term.labels])
        x = views.reshape(x, [term.sizes.get(k, 1) for k in order])
        x = views.broadcast(x, tuple(sizes[k] for k in order))
        return views.reshape(x, [math.prod(sizes[k] for k in group) for group in groups])

    x, y = matrices(a, batch, rows, inner), matrices(b, batch, inner, columns)
    if inner:
        product = matrix_product(x, y, dtype, arithmetic)
    else:
        wide = f64 if dtype.is_narrow else working_dtype(dtype)  # So that it rounds once.
        product = cast(cast(x, wide) * cast(y, wide), dtype)
    labels = batch + rows + columns
    return Term(views.reshape(product, [sizes[k] for k in labels]), labels)


def _summed(term: Term, kept: str, dtype: DType, arithmetic: Arithmetic) -> Term:
    axes = term.axes_outside(kept)
    if not axes:
        return term
    total = summed(term.node, axes, dtype, arithmetic)
    return Term(drop_axes(total, axes), "".join(k for k in term.labels if k in kept))


def _expanded(term: Term, kept: str) -> Term:
    """A term of finite values with the same sum over the labels that are not kept, and few of them.

    Each value is cut into digits at fixed places, which are so short that they add up exactly.
    Each total is then cut into halves of 26 bits, whose products are exact in f64.
    """
    x, axes = term.node, term.axes_outside(kept)
    count = math.prod(x.shape[axis] for axis in axes)
    lowest = int(math.log2(x.dtype.smallest_subnormal)) if x.dtype.is_float else 0
    width = max(1, 52 - count.bit_length())
    places = range(lowest, math.frexp(x.dtype.max)[1], width)
    if count <= 2 * len(places):
        return term
    units = constant(np.ldexp(1.0, places).reshape(-1, *(1,) * x.ndim), f64)
    scaled = apply("trunc", cast(x, f64) * (1 / units))
    digits = scaled - apply("trunc", scaled * 2.0**-width) * 2.0**width
    shifted = [axis + 1 for axis in axes]
    total = drop_axes(views.reduce("sum", digits, shifted) * units, shifted)
    high = (total.bits & (1 << 64) - (1 << 27)).bitcast(f64)
    halves = views.concatenate([high, total - high], 0)
    return Term(halves, term.labels[axes[0]] + "".join(k for k in term.labels if k in kept))
