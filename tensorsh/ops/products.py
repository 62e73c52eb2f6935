"""Products"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.promotion import Operand, as_node, compute_dtype, result_dtype
from tensorsh.core.arithmetic import EXACT, Arithmetic
from tensorsh.core.dtypes import DType, f32, f64, i32
from tensorsh.core.errors import TensorshError
from tensorsh.ir.op import op
from tensorsh.kernels.node import Node, Shape, broadcast_shapes
from tensorsh.ops import einsum_notation
from tensorsh.ops.accumulation import matrix_product, working_dtype
from tensorsh.ops.arithmetic import multiply
from tensorsh.ops.axes import drop_axes
from tensorsh.ops.contraction import Term, contract


@op("opaque", "ones((1, 1000), bf16) @ ones((1000, 2), bf16)")
def matmul(
    a: Operand,
    b: Operand,
    *,
    add: Operand | None = None,
    dtype: DType | None = None,
    arithmetic: Arithmetic | None = None,
) -> Node:
    """`a @ b`, batched, in a sum that starts from `add`. Floats up to f32 give the exact value,
    rounded once to `dtype`. Floats of 8 bits or fewer give f32, and integers under 32 bits i32."""
    mismatch = f"cannot multiply shapes {a.shape} and {b.shape}"
    if not a.shape or not b.shape:
        raise TensorshError(mismatch, "`@` needs tensors with axes; scale with `*`")
    terms, others = a.shape[-1], b.shape[-2:][0]
    if terms != others:
        fits_transposed = len(b.shape) > 1 and b.shape[-1] == terms
        hint = "did you mean `a @ b.mT`?" if fits_transposed else None
        raise TensorshError(f"{mismatch}: the inner sizes {terms} and {others} differ", hint)
    try:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except TensorshError:
        raise TensorshError(f"{mismatch}: their batch axes do not broadcast") from None
    own = _product_dtype(a, b) if add is None else _product_dtype(a, b, add)
    dtype, arithmetic = dtype or own, arithmetic or EXACT
    compute_dtype(dtype)
    if own.is_float and not dtype.is_float:
        raise TensorshError(f"a product of floats cannot give {dtype}", "cast the result")
    if arithmetic.card and not result_dtype(a, b).is_float:  # Its integer unit is exact.
        arithmetic = EXACT
    rounded = f64 if own is f64 else dtype
    left, right = _factors([a, b], rounded, arithmetic)
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]
    shape, matrices = (*batch, *rows, *columns), (*batch, *(rows or (1,)), *(columns or (1,)))
    product = matrix_product(
        left if rows else views.reshape(left, (1, terms)),
        right if columns else views.reshape(right, (terms, 1)),
        rounded,
        arithmetic,
        None if add is None else views.reshape(_addend(add, shape, rounded), matrices),
    )
    return views.reshape(cast(product, dtype), shape)


@op("opaque", "dot(f32([1, 2]), f32([3, 4]))")
def dot(a: Operand, b: Operand, *, arithmetic: Arithmetic | None = None) -> Node:
    """The sum of products over the last axis of `a` and the last but one of `b`."""
    if not a.shape or not b.shape:
        return multiply.lower(a, b)
    if len(b.shape) <= 2 or a.shape[-1] != b.shape[-2]:
        return matmul.function(a, b, arithmetic=arithmetic)
    rows = _reshaped(a, (*a.shape[:-1], *(1,) * (len(b.shape) - 1), a.shape[-1]))
    product = matmul.function(rows, b, arithmetic=arithmetic)
    return drop_axes(product, [product.ndim - 2])


@op("opaque", "outer(i32([1, 2]), i32([1, 10]))")
def outer(a: Operand, b: Operand) -> Node:
    """The product of each element of `a` with each element of `b`."""
    column, row = _reshaped(a, (math.prod(a.shape), 1)), _reshaped(b, (1, math.prod(b.shape)))
    return multiply.lower(column, row)


@op("opaque", 'einsum("ij,kj->ik", f32([[1, 2]]), f32([[3, 4], [5, 6]]))')
def einsum(subscripts: str, *operands: Operand, arithmetic: Arithmetic | None = None) -> Node:
    """Sums of products in Einstein's notation, accumulating as `matmul` does."""
    inputs, output = einsum_notation.parse(subscripts, [x.shape for x in operands])
    arithmetic, dtype = arithmetic or EXACT, _product_dtype(*operands)
    factors = _factors(operands, dtype, arithmetic)
    if len(operands) == 1 and set(inputs[0]) == set(output):  # It only rearranges.
        factors, dtype = [as_node(operands[0])], result_dtype(*operands)
    diagonals = [_without_repeats(x, labels) for x, labels in zip(factors, inputs, strict=True)]
    sizes = einsum_notation.sizes(inputs, [x.shape for x in operands])
    terms = [
        Term(views.broadcast(x, tuple(sizes[k] for k in labels)), labels) for x, labels in diagonals
    ]
    return contract(terms, output, dtype, arithmetic)


def _product_dtype(*operands: Operand) -> DType:
    dtype = result_dtype(*operands)
    compute_dtype(dtype)  # It refuses a dtype that is only for storage.
    floats = [x.dtype for x in operands if isinstance(x, Node) and x.dtype.is_float]
    if floats and max(x.bits for x in floats) <= 8:
        return f32
    return i32 if dtype.is_integer and dtype.bits < 32 else dtype


def _factors(operands: Sequence[Operand], dtype: DType, arithmetic: Arithmetic) -> list[Node]:
    """Tensors of the product's kind stay as they are stored.

    The rest join in the working dtype or, for a card's matrix unit, in the floats' own.
    """
    joined = result_dtype(*operands) if arithmetic.card and dtype.is_float else working_dtype(dtype)
    return [
        x if isinstance(x, Node) and x.dtype.is_float == dtype.is_float else as_node(x, joined)
        for x in operands
    ]


def _addend(add: Operand, shape: Shape, dtype: DType) -> Node:
    sizes = zip(reversed(add.shape), reversed(shape), strict=False)
    if len(add.shape) > len(shape) or any(size not in (1, whole) for size, whole in sizes):
        raise TensorshError(
            f"`add` has shape {add.shape}, which does not broadcast to the product's, {shape}"
        )
    return views.broadcast(as_node(add, working_dtype(dtype)), shape)


def _reshaped(x: Operand, shape: Shape) -> Operand:
    return WeakScalars(x.values, shape) if isinstance(x, WeakScalars) else views.reshape(x, shape)


def _without_repeats(x: Node, labels: str) -> Term:
    while repeated := next((k for k in labels if labels.count(k) > 1), None):
        first, second = labels.index(repeated), labels.rindex(repeated)
        if x.shape[first] != x.shape[second]:
            raise TensorshError(f"the axes `{repeated}` of shape {x.shape} differ in size")
        x = views.diagonal(x, first, second)
        labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + repeated
    return Term(x, labels)
