"""Each fusible primitive as a NumPy call, corrected where NumPy's semantics differ."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.kernels import narrow
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape
from tensorsh.kernels.primitives import LIBRARY, REDUCTIONS, Primitive
from tensorsh.kernels.program import Step

_DIRECT: dict[Primitive, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "div": np.divide,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "quot": lambda a, b: np.floor_divide(np.subtract(a, np.fmod(a, b)), b),
    "rem": np.fmod,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "select": np.where,
}


def implementation(step: Step, source: DType) -> Callable[..., Any]:
    """The function for a step whose first operand has the dtype `source`."""
    op, dtype = step.op, step.dtype
    if op in LIBRARY:
        return partial(_library_call, getattr(np, op))
    if op in REDUCTIONS:
        signed_zeros = dtype.is_float and op in ("max", "min")
        return partial(_float_extreme if signed_zeros else _reduce, _DIRECT[REDUCTIONS[op]], dtype)
    if op == "scan":
        return lambda x, axes: np.cumsum(x, *axes) + 0.0
    if op in ("maximum", "minimum") and dtype.is_float:
        return partial(_float_choice, _DIRECT[op], dtypes.unsigned(dtype).storage)
    if op == "bitcast":
        return lambda x: x.view(dtype.storage)
    if op != "convert":
        return _DIRECT[op]
    if source.is_narrow:
        return partial(narrow.decode, dtype=source)
    if dtype.is_narrow:
        return partial(narrow.encode, dtype=dtype)
    return lambda x: x.astype(dtype.storage)


def _library_call(ufunc: np.ufunc, *operands: HostArray) -> HostArray:
    """Call a ufunc on contiguous operands of two elements or more.

    Its bits change with a reversed or a zero stride, and NumPy gives a lone element the latter.
    """
    spread = np.broadcast_arrays(*operands) if len(operands) > 1 else operands
    shape, size = spread[0].shape, spread[0].size
    flat = [x.ravel() if size != 1 else x.repeat(2) for x in spread]
    result: HostArray = ufunc(*flat)
    return (result if size != 1 else result[:1]).reshape(shape)


def _reduce(ufunc: Any, dtype: DType, x: HostArray, axes: Shape) -> HostArray:
    result: HostArray = ufunc.reduce(x, axes, dtype.storage, keepdims=True)
    return result


def _float_extreme(ufunc: Any, dtype: DType, x: HostArray, axes: Shape) -> HostArray:
    result = _reduce(ufunc, dtype, x, axes)
    if result.all():
        return result
    # Where the extreme is a zero, the order of the bits as signed integers says which one.
    words = dtypes.signed(dtype)
    zero = _reduce(ufunc, words, x.view(words.storage), axes)
    return np.where(result == 0, np.where(zero < 0, -0.0, 0.0).astype(result.dtype), result)


def _float_choice(ufunc: Any, words: str, a: HostArray, b: HostArray) -> HostArray:
    result: HostArray = ufunc(a, b)
    tied = np.equal(a, b)
    if not tied.any():
        return result
    # Equal values differ at most in the sign of zero.
    combine = np.bitwise_and if ufunc is np.maximum else np.bitwise_or
    return np.where(tied, combine(a.view(words), b.view(words)).view(result.dtype), result)
