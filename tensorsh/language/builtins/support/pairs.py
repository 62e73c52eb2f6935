"""The `got` and `want` of a check, as two tensors of one shape."""

from __future__ import annotations

import math
from itertools import permutations
from typing import Any

from tensorsh.compiler import views
from tensorsh.compiler.constants import WeakScalars, as_float
from tensorsh.compiler.promotion import as_node
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import AssertionFailure, TensorshError
from tensorsh.diagnosis.comparison.comparison import errors
from tensorsh.diagnosis.measures import scanning
from tensorsh.diagnosis.quantized import Quantized
from tensorsh.ir.tensor import Tensor
from tensorsh.ops.distance import own_dtype
from tensorsh.runtime.context import Context
from tensorsh.runtime.converters import Mismatch, operand
from tensorsh.runtime.values import describe

Side = Tensor | WeakScalars

_MOST_AXES_TRIED = 4
_AGREEING = 0.05  # A relative L2 that rounding can leave, and a wrong layout cannot.


def side(context: Context, value: Any) -> Side:
    try:
        return operand(context, value)
    except Mismatch:
        hint = "`dequantize(q)` gives its tensor" if isinstance(value, Quantized) else None
        if isinstance(value, str):
            hint = "`load(path)` gives a file's tensor"
        raise TensorshError(f"expected a tensor or a number, not {describe(value)}", hint) from None


def as_tensors(context: Context, got: Side, want: Side, rounding: bool) -> tuple[Tensor, Tensor]:
    """Numbers take the other side's dtype if they fit it, and else keep their true values.

    Without `rounding`, fitting is being exact. With it, as under `==`, a float dtype may round a
    number, though not to zero or past its range.
    """
    if isinstance(got, WeakScalars) and isinstance(want, WeakScalars):
        got = _typed(context, got, own_dtype(WeakScalars(got.values + want.values)))
    if isinstance(got, WeakScalars):
        assert isinstance(want, Tensor)
        return _beside(context, got, want.dtype, rounding), want
    if isinstance(want, WeakScalars):
        want = _beside(context, want, got.dtype, rounding)
    return got, want


def matched(context: Context, got: Side, want: Side, rounding: bool) -> tuple[Tensor, Tensor]:
    """Like `as_tensors`, and of one shape. A lone number stands for every element."""
    a, b = as_tensors(context, got, want, rounding)
    if isinstance(want, WeakScalars) and not want.shape:
        b = scanning.spread(context.runtime, b, a.shape)
    elif isinstance(got, WeakScalars) and not got.shape:
        a = scanning.spread(context.runtime, a, b.shape)
    check_shapes(context, a, b)
    return a, b


def check_shapes(context: Context, got: Tensor, want: Tensor) -> None:
    """Broadcasting is refused, since it would let a result of the wrong shape pass."""
    if got.shape != want.shape:
        hint = _realignment(context, got, want) or (
            "nothing is broadcast here; use `reshape` or `broadcast_to` if that is meant"
        )
        raise AssertionFailure(f"the shapes differ: got {got.shape}, want {want.shape}", hint)


def _realignment(context: Context, got: Tensor, want: Tensor) -> str | None:
    """The transposition or reshaping after which the two agree, if there is one."""
    if got.size != want.size or not got.size:
        return None
    orders = permutations(range(got.ndim)) if got.ndim <= _MOST_AXES_TRIED else ()
    moves = [
        (views.transpose, order, "is want transposed", f"transpose{order}")
        for order in orders
        if tuple(got.shape[axis] for axis in order) == want.shape
    ]
    reshaping = views.reshape, want.shape, "has want's values", f"reshape({want.shape})"
    for move, argument, words, call in (*moves, reshaping):
        moved = scanning.run(context.runtime, move, got, argument)
        if errors(context.runtime, moved, want).rel_l2 < _AGREEING:
            return f"got {words}: they agree after `got.{call}`"
    return None


def _beside(context: Context, numbers: WeakScalars, dtype: DType, rounding: bool) -> Tensor:
    if all(_in_range(value, dtype) for value in numbers.values):
        tensor = _typed(context, numbers, dtype)
        held = zip(tensor.values().ravel().tolist(), numbers.values, strict=True)
        if all(
            kept == value
            or value != value
            or (rounding and dtype.is_inexact and _near(kept, value))
            for kept, value in held
        ):
            return tensor
    return _typed(context, numbers, own_dtype(numbers))


def _in_range(value: complex, dtype: DType) -> bool:
    if dtype.is_complex or isinstance(value, complex):
        return dtype.is_complex
    if dtype.is_float:
        return value == value or dtype.has_nan
    return dtype.min <= value <= dtype.max


def _near(kept: complex, value: complex) -> bool:
    if isinstance(kept, complex):
        parts = (kept.real, value.real), (kept.imag, value.imag)
        return all(a == b or _near(a, b) for a, b in parts)
    return math.isfinite(kept) and abs(kept - as_float(value)) < min(abs(kept), abs(value))


def _typed(context: Context, numbers: WeakScalars, dtype: DType) -> Tensor:
    tensor: Tensor = context.runtime.compute(as_node, numbers, dtype, compile=False)
    return tensor
