"""Products"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from string import ascii_letters, ascii_lowercase, ascii_uppercase
from typing import Any

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.promotion import Operand, as_node, compute_dtype, result_dtype
from tensorsh.core.arithmetic import EXACT, Arithmetic
from tensorsh.core.dim import differ
from tensorsh.core.dtypes import DType, f32, f64, i32, promote
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Encoded
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape, broadcast_shapes
from tensorsh.ops.algorithms import einsum_notation
from tensorsh.ops.algorithms.accumulation import matrix_product, working_dtype
from tensorsh.ops.algorithms.contraction import Term, contract
from tensorsh.ops.arithmetic import multiply
from tensorsh.ops.axes import drop_axes


def _overload(*factors: Any) -> str | None:
    return "matmul_quantized" if any(isinstance(x, Encoded) for x in factors) else None


@known_as(
    "a @ b",
    onnx="MatMul if b.shape[1:] or not a.shape[1:]; Squeeze(MatMul(a, Unsqueeze(b, [1])), [-1])",
)
@op(
    "opaque",
    "ones((1, 1000), bf16) @ ones((1000, 2), bf16)",
    overload=_overload,
    holomorphic=True,
    multiplies=True,
)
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
        fits_transposed = len(b.shape) > 1 and not differ(b.shape[-1], terms)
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
    if arithmetic.card and not result_dtype(a, b).is_inexact:  # Its integer unit is exact.
        arithmetic = EXACT
    rounded = own if own.part is f64 else dtype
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


matmul.defvjp(lambda dy, y, a, b, add, dtype, arithmetic: (*_of_factors(dy, a, b, arithmetic), dy))


def in_one_dtype(*factors: Any) -> list[Any]:
    """The floats among a backward product's factors, widened to one dtype. The gradient may be
    wider than the forward's factors, and a matrix unit takes no such mix."""
    floats = [x.dtype for x in factors if x.dtype.is_float]
    dtype = reduce(promote, floats) if floats else None
    return [
        ops.cast(x, dtype) if x.dtype in floats and x.dtype is not dtype else x for x in factors
    ]


def _of_factors(dy: Tensor, a: Tensor, b: Tensor, arithmetic: Any) -> tuple[Tensor, Tensor]:
    dy, a, b = in_one_dtype(dy, a, b)
    product = partial(matmul, arithmetic=arithmetic)
    if b.ndim == 1:
        da, db = _of_factors(dy[..., None], a, b[:, None], arithmetic)
        return da, db[..., 0]
    if b.ndim == 2:  # One product over the whole batch, so that `db` is rounded once.
        count = math.prod(a.shape[:-1])
        rows, dy_rows = (ops.reshape(x, (count, x.shape[-1])) for x in (a, dy))
        return product(dy, _mT(b)), product(_mT(rows), dy_rows)
    if a.ndim == 1:
        dy, a = dy[..., None, :], a[None]
    return product(dy, _mT(b)), product(_mT(a), dy)


def _mT(x: Tensor) -> Tensor:
    swapped: Tensor = ops.swapaxes(x, -1, -2)
    return swapped


@known_as(
    "dot", onnx="MatMul if a.shape and len(b.shape) == 2 or len(a.shape) == len(b.shape) == 1"
)
@op("opaque", "dot(f32([1, 2]), f32([3, 4]))", holomorphic=True)
def dot(a: Operand, b: Operand, *, arithmetic: Arithmetic | None = None) -> Node:
    """The sum of products over the last axis of `a` and the last but one of `b`."""
    if not a.shape or not b.shape:
        return _multiplied(a, b)
    if len(b.shape) <= 2 or a.shape[-1] != b.shape[-2]:
        return matmul.function(a, b, arithmetic=arithmetic)
    rows = _reshaped(a, (*a.shape[:-1], *(1,) * (len(b.shape) - 1), a.shape[-1]))
    product = matmul.function(rows, b, arithmetic=arithmetic)
    return drop_axes(product, [product.ndim - 2])


@dot.defvjp
def _(dy: Tensor, y: Tensor, a: Any, b: Any, **options: Any) -> Any:
    a, b = (x if isinstance(x, Tensor) else ops.cast(x, y.dtype) for x in (a, b))
    if not a.ndim or not b.ndim:
        return dy * b, dy * a
    left, right = ascii_lowercase[: a.ndim - 1], ascii_uppercase[: b.ndim - 1]
    subscripts = f"{left}z,{right[:-1]}z{right[-1:]}->{left}{right}"
    return _of_einsum(dy, y, subscripts, a, b, **options)[1:]


@known_as("outer")
@op("opaque", "outer(i32([1, 2]), i32([1, 10]))", holomorphic=True)
def outer(a: Operand, b: Operand) -> Node:
    """The product of each element of `a` with each element of `b`."""
    column, row = _reshaped(a, (math.prod(a.shape), 1)), _reshaped(b, (1, math.prod(b.shape)))
    return _multiplied(column, row)


@outer.defvjp
def _(dy: Tensor, y: Tensor, a: Any, b: Any) -> tuple[Tensor, Tensor]:
    a, b = (x if isinstance(x, Tensor) else ops.cast(x, y.dtype) for x in (a, b))
    return ops.reshape(dy @ ops.flatten(b), a.shape), ops.reshape(ops.flatten(a) @ dy, b.shape)


@known_as(
    "einsum(subscripts, *operands)", onnx="Einsum(*operands, equation=subscripts.replace(' ', ''))"
)
@op("opaque", 'einsum("ij,kj->ik", f32([[1, 2]]), f32([[3, 4], [5, 6]]))', holomorphic=True)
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


def _of_einsum(dy: Tensor, y: Tensor, subscripts: str, *operands: Any, **options: Any) -> Any:
    factors = [x if isinstance(x, Tensor) else ops.cast(x, y.dtype) for x in operands]
    dy, *factors = in_one_dtype(dy, *factors)
    inputs, output = einsum_notation.parse(subscripts, [x.shape for x in factors])
    letters = dict(zip(dict.fromkeys("".join(inputs)), ascii_letters, strict=False))
    to_ascii = str.maketrans(letters)
    gradients = []
    for at, (x, labels) in enumerate(zip(factors, inputs, strict=True)):
        others = [*inputs[:at], *inputs[at + 1 :], output]
        found = "".join(k for k in dict.fromkeys(labels) if k in "".join(others))
        formula = f"{','.join(others)}->{found}".translate(to_ascii)
        dx = einsum(formula, *factors[:at], *factors[at + 1 :], dy, **options)
        sizes = dict(zip(found, dx.shape, strict=True))
        dx = ops.reshape(
            dx, [sizes.get(k, 1) if labels.index(k) == n else 1 for n, k in enumerate(labels)]
        )
        for axis, k in enumerate(labels):  # A repeated letter reads only a diagonal.
            if labels.index(k) != axis:
                sides = [x.shape[n] if n in (axis, labels.index(k)) else 1 for n in range(x.ndim)]
                dx = ops.where(ops.reshape(ops.eye(x.shape[axis]), sides), dx, 0)
        gradients.append(dx)
    return None, *gradients


einsum.defvjp(_of_einsum)


def _product_dtype(*operands: Operand) -> DType:
    dtype = result_dtype(*operands)
    compute_dtype(dtype)  # Raises for a dtype that is only for storage.
    floats = [x.dtype for x in operands if isinstance(x, Node) and x.dtype.is_float]
    if floats and not dtype.is_complex and max(x.bits for x in floats) <= 8:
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


def _multiplied(a: Operand, b: Operand) -> Node:
    product: Node = multiply.lower(a, b)
    return product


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
