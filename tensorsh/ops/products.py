"""Products"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.promotion import Operand, as_node, compute_dtype, result_dtype
from tensorsh.core.dtypes import DType, bool_, f32, f64, i32, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.op import op
from tensorsh.kernels.node import Node, broadcast_shapes
from tensorsh.ops import einsum_notation
from tensorsh.ops.arithmetic import multiply
from tensorsh.ops.axes import drop_axes
from tensorsh.ops.reductions import accumulator_dtype

_EXACT_F64_TERMS = 1 << 20  # So many products of 16-bit integers add up exactly in f64.


def _factors(*operands: Operand) -> tuple[list[Node], DType]:
    """The operands in the dtype that a product accumulates in, and the dtype of its result."""
    dtype = result_dtype(*operands)
    if dtype.is_integer and dtype.bits < 32:
        dtype = i32
    inner = f32 if dtype is bool_ else compute_dtype(dtype)
    return [as_node(x, inner) for x in operands], dtype


def _product(a: Node, b: Node) -> Node:
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return Node("matmul", (a, b), a.dtype, shape)


@op("opaque", "ones((1, 1000), bf16) @ ones((1000, 2), bf16)")
def matmul(a: Operand, b: Operand) -> Node:
    """`a @ b`, batched. Narrow floats accumulate in f32, and integers under 32 bits give i32."""
    mismatch = f"cannot multiply shapes {a.shape} and {b.shape}"
    if not a.shape or not b.shape:
        raise TensorshError(mismatch, "`@` needs tensors with axes; scale with `*`")
    terms, others = a.shape[-1], b.shape[-2:][0]
    if terms != others:
        fits_transposed = len(b.shape) > 1 and b.shape[-1] == terms
        hint = "did you mean `a @ b.mT`?" if fits_transposed else None
        raise TensorshError(f"{mismatch}: the inner sizes {terms} and {others} differ", hint)
    try:
        broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except TensorshError:
        raise TensorshError(f"{mismatch}: their batch axes do not broadcast") from None
    (left, right), dtype = _factors(a, b)
    small = all(isinstance(x, Node) and x.dtype.bits <= 16 for x in (a, b))
    if dtype is i32 and small and terms <= _EXACT_F64_TERMS:  # BLAS has no integers.
        left, right = left.convert(f64), right.convert(f64)
    product = _product(
        left if left.ndim > 1 else views.reshape(left, (1, terms)),
        right if right.ndim > 1 else views.reshape(right, (terms, 1)),
    )
    if dtype is i32 and product.dtype is f64:
        product = product.convert(i64)
    added = [product.ndim - 2] * (left.ndim == 1) + [product.ndim - 1] * (right.ndim == 1)
    return drop_axes(cast(product, dtype), added)


@op("opaque", "dot(f32([1, 2]), f32([3, 4]))")
def dot(a: Operand, b: Operand) -> Node:
    """The sum of products over the last axis of `a` and the last but one of `b`."""
    if not a.shape or not b.shape:
        return multiply.lower(a, b)
    if len(b.shape) <= 2 or a.shape[-1] != b.shape[-2]:
        return matmul.function(a, b)
    rows = (*a.shape[:-1], *(1,) * (len(b.shape) - 1), a.shape[-1])
    product = matmul.function(
        WeakScalars(a.values, rows) if isinstance(a, WeakScalars) else views.reshape(a, rows), b
    )
    return drop_axes(product, [product.ndim - 2])


@op("opaque", "outer(i32([1, 2]), i32([1, 10]))")
def outer(a: Operand, b: Operand) -> Node:
    """The product of each element of `a` with each element of `b`."""
    column, row = (
        WeakScalars(x.values, shape) if isinstance(x, WeakScalars) else views.reshape(x, shape)
        for x, shape in ((a, (math.prod(a.shape), 1)), (b, (1, math.prod(b.shape))))
    )
    return multiply.lower(column, row)


@op("opaque", 'einsum("ij,kj->ik", f32([[1, 2]]), f32([[3, 4], [5, 6]]))')
def einsum(subscripts: str, *operands: Operand) -> Node:
    """Sums of products in Einstein's notation, accumulating as `matmul` does."""
    inputs, output = einsum_notation.parse(subscripts, [x.shape for x in operands])
    factors, dtype = _factors(*operands)
    if len(operands) == 1 and set(inputs[0]) == set(output):  # It only rearranges.
        factors, dtype = [as_node(operands[0])], result_dtype(*operands)
    terms = [_without_repeats(x, labels) for x, labels in zip(factors, inputs, strict=True)]
    sizes = einsum_notation.sizes(inputs, [x.shape for x in operands])
    terms = [(views.broadcast(x, tuple(sizes[k] for k in labels)), labels) for x, labels in terms]
    while len(terms) > 1:
        first = terms.pop(0)
        # Taking the partner that leaves the smallest result avoids needless outer products.
        choices = [
            _kept(first[1] + terms[at][1], terms[:at] + terms[at + 1 :], output)
            for at in range(len(terms))
        ]
        at = min(range(len(terms)), key=lambda at: math.prod(sizes[k] for k in choices[at]))
        terms.insert(0, _contracted(first, terms.pop(at), choices[at], sizes))
    result, labels = _summed(*terms[0], output)
    return views.transpose(cast(result, dtype), [labels.index(k) for k in output])


Term = tuple[Node, str]  # A tensor, and a letter for each of its axes.


def _kept(labels: str, others: Sequence[Term], output: str) -> str:
    needed = output + "".join(letters for _, letters in others)
    return "".join(k for k in dict.fromkeys(labels) if k in needed)


def _without_repeats(x: Node, labels: str) -> Term:
    while repeated := next((k for k in labels if labels.count(k) > 1), None):
        first, second = labels.index(repeated), labels.rindex(repeated)
        if x.shape[first] != x.shape[second]:
            raise TensorshError(f"the axes `{repeated}` of shape {x.shape} differ in size")
        x = views.diagonal(x, first, second)
        labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + repeated
    return x, labels


def _summed(x: Node, labels: str, kept: str) -> Term:
    axes = [axis for axis, k in enumerate(labels) if k not in kept]
    if not axes:
        return x, labels
    total = drop_axes(views.reduce("sum", x.convert(accumulator_dtype(x.dtype)), axes), axes)
    return total, "".join(k for k in labels if k in kept)


def _contracted(first: Term, second: Term, kept: str, sizes: dict[str, int]) -> Term:
    """Two terms as one batched matrix product."""
    dtype = first[0].dtype
    (a, left), (b, right) = _summed(*first, kept + second[1]), _summed(*second, kept + first[1])
    batch = "".join(k for k in left if k in right and k in kept)
    inner = "".join(k for k in left if k in right and k not in kept)
    rows, columns = ("".join(k for k in side if k not in batch + inner) for side in (left, right))

    def matrices(x: Node, labels: str, *groups: str) -> Node:
        x = views.transpose(x.convert(dtype), [labels.index(k) for k in "".join(groups)])
        return views.reshape(x, [math.prod(sizes[k] for k in group) for group in groups])

    a, b = matrices(a, left, batch, rows, inner), matrices(b, right, batch, inner, columns)
    labels = batch + rows + columns
    return views.reshape(_product(a, b) if inner else a * b, [sizes[k] for k in labels]), labels
