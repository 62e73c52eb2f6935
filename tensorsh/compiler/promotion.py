"""Which dtype an op gives, and which it computes in."""

from __future__ import annotations

from functools import reduce

from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bool_, c128, f8e8m0, f32, f64
from tensorsh.core.errors import TensorshError
from tensorsh.kernels.node import Node

Operand = Node | WeakScalars


def result_dtype(*operands: Operand) -> DType:
    """A number never widens a tensor of its kind: it counts only if it is of a higher kind."""
    typed = [x.dtype for x in operands if isinstance(x, Node)]
    if f8e8m0 in typed and len(set(typed)) > 1:
        raise _only_a_scale()
    # Floats go first, so that a float can join two integer dtypes that have no common one.
    dtype = reduce(dtypes.promote, sorted(typed, key=lambda t: not t.is_inexact), bool_)
    for x in operands:
        if isinstance(x, WeakScalars) and _kind(x.default_dtype) > _kind(dtype):
            dtype = dtypes.complex_of(dtype) if x.default_dtype.is_complex else x.default_dtype
    return dtype


def float_dtype(*operands: Operand) -> DType:
    """The result of a function whose values are floats."""
    if any(isinstance(x, Node) and x.dtype.is_inexact for x in operands):
        return result_dtype(*operands)
    return c128 if any(map(is_complex, operands)) else f64


def is_complex(x: Operand | DType) -> bool:
    dtype = x.dtype if isinstance(x, Node) else x if isinstance(x, DType) else x.default_dtype
    return dtype.is_complex


def compute_dtype(dtype: DType) -> DType:
    if dtype is f8e8m0:
        raise _only_a_scale()
    if not dtype.is_narrow:
        return dtype
    # With over twice the bits, down among its subnormals too, a first rounding does no harm.
    spare = (dtype.eps / 2) ** 2
    roomy = spare >= 2 * f32.eps and dtype.smallest_subnormal * spare >= f32.smallest_subnormal
    return f32 if roomy else f64


def as_node(x: Operand, dtype: DType | None = None) -> Node:
    """An operand in the given dtype, or else in its own or its default one."""
    return x.node(dtype) if isinstance(x, WeakScalars) else cast(x, dtype or x.dtype)


def enter(dtype: DType, *operands: Operand) -> list[Node]:
    """The operands in the dtype that an op giving `dtype` computes in."""
    inner = compute_dtype(dtype)
    return [as_node(x, inner) for x in operands]


def _kind(dtype: DType) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_float else int(dtype.is_integer)


def _only_a_scale() -> TensorshError:
    return TensorshError("f8e8m0 is for storage and casts only", "cast it first: `f32(x)`")
