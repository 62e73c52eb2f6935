"""Casts"""

from __future__ import annotations

from typing import Any, Literal

from tensorsh.compiler import casts, views
from tensorsh.compiler.constants import WeakScalars, as_float, as_odd_float
from tensorsh.compiler.guards import checked
from tensorsh.compiler.promotion import Operand, as_node, is_complex
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bool_, f64, u64
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Container, Shown
from tensorsh.ir.op import known_as, op
from tensorsh.kernels.node import Node, Shape, bits_of
from tensorsh.kernels.rounding import Mode
from tensorsh.ops.distance import own_dtype


def _overload(x: Any, *_: Any) -> str | None:
    if isinstance(x, Container):
        return "cast_collection"
    return "cast_model" if isinstance(x, Shown) and callable(x) else None


@known_as(
    "x.astype(dtype)",
    onnx_nearest="Cast(x, to=dtype) if not saturate or dtype.is_float and dtype.bits == 8",
    torch="x.to(dtype)",
)
@op(
    "cast",
    "cast(f32([465, -1000]), f8e4m3, saturate=True)",
    "astype",
    itemwise=True,
    overload=_overload,
    draws=lambda x, dtype, saturate, rounding, key: rounding == "stochastic" and key is None,
    takes_complex=True,
)
def cast(
    x: Operand,
    dtype: DType,
    saturate: bool = False,
    rounding: Literal[Mode, "stochastic"] | None = None,
    key: Operand | None = None,
) -> Node:
    """Convert to a dtype, as `dtype(x)` does. `saturate` clamps to its finite range.

    `rounding` is "even" or "away" (to the nearest, with ties that way), "zero", "up", "down", "odd"
    or "stochastic". The last draws on the session's seed, unless an integer `key` is given.
    """
    if rounding and dtype is bool_:
        raise TensorshError("a cast to bool does not round", "leave out `rounding=`")
    if key is not None and rounding != "stochastic":
        raise TensorshError('`key` is only for `rounding="stochastic"`')
    if (rounding or saturate) and (dtype.is_complex or is_complex(x)):
        x = as_node(x)
    if rounding and isinstance(x, WeakScalars) and (dtype.is_float or x.default_dtype is f64):
        x = _unrounded(x, dtype)
    if isinstance(x, Node):
        mode = _noise(key, x.shape) if rounding == "stochastic" else rounding
        return casts.cast(x, dtype, saturate, mode)
    if saturate and dtype is not bool_:
        x = WeakScalars(
            [v if v != v else max(dtype.min, min(dtype.max, v)) for v in x.values], x.shape
        )
    return x.node(dtype)


cast.defvjp(lambda dy, y, *arguments, **options: dy)


def _unrounded(x: WeakScalars, dtype: DType) -> Node:
    """Numbers as a node that rounds to `dtype` as they do, in any mode."""
    long = [v for v in x.values if isinstance(v, int) and as_float(v) != v]
    if not long or not own_dtype(x).is_float:
        return x.node(own_dtype(x) if long else f64)
    if dtype is f64 or dtype.is_integer:
        raise TensorshError(
            f"`rounding=` to {dtype} cannot take an integer that neither f64 nor i64 holds"
            if x.default_dtype is not f64
            else f"`rounding=` to {dtype} cannot take floats beside an integer that f64 lacks"
        )
    largest = int(f64.max)
    odd = [
        v if type(v) is float else as_odd_float(max(-largest, min(v, largest))) for v in x.values
    ]
    return WeakScalars(list(odd), x.shape).node(f64)


def _noise(key: Operand | None, shape: Shape) -> Node:
    """Uniform in [0, 1): the SplitMix64 sequence of `key`, along the elements in C order."""
    assert key is not None
    if (
        key.shape
        or not (key.default_dtype if isinstance(key, WeakScalars) else key.dtype).is_integer
    ):
        raise TensorshError("`key` must be one integer")
    state = as_node(key, u64) + (views.positions(shape).bitcast(u64) + 1) * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> shift)) * factor
    return (((state ^ (state >> 31)) >> 12) | bits_of(1, f64)).bitcast(f64) - 1


@known_as(
    onnx_nearest="Cast(x, to=dtype) if dtype",
    numpy="asarray(x, dtype)",
    torch="as_tensor(x, dtype=dtype)",
)
@op("cast", "array([1, 2.5])", "asarray", "tensor", takes_complex=True)
def array(x: Operand, dtype: DType | None = None) -> Node:
    """A tensor of these values, by default i64 or f64."""
    return as_node(x, dtype)


array.defvjp(lambda dy, y, x, dtype: dy)


@known_as("x.view(dtype)", mindspore="")
@op("cast", "bitcast(bf16([1, -2]), u16)", bound_to_dtype=True)
def bitcast(x: Operand, dtype: DType) -> Node:
    """The same bits as another dtype of the same size. Integer numbers are taken as the bits."""
    if isinstance(x, WeakScalars):
        words = dtypes.signed(dtype) if min(x.values, default=0) < 0 else dtypes.unsigned(dtype)
        x = x.node(f64 if x.default_dtype is f64 else words)
    two_floats = x.dtype.is_float and dtype.is_float
    if x.dtype.itemsize != dtype.itemsize or (two_floats and x.dtype.bits != dtype.bits):
        raise TensorshError(
            f"cannot bitcast {x.dtype} to {dtype}: they have {x.dtype.bits} and {dtype.bits} bits",
            "the sizes must be equal; split or join words with `>>`, `<<` and integer casts",
        )
    if dtype is bool_ and x.dtype is not bool_:
        raise TensorshError("most bytes are not bools, so nothing bitcasts to bool", "use `x != 0`")
    if x.dtype is bool_:
        return x if dtype is bool_ else x.convert(dtypes.u8).bitcast(dtype)
    if dtype.bits < x.dtype.bits:
        cause = f"{dtype} has {dtype.bits} bits, and {{:#x}} has more: unpack it first"
        hint = f"the lowest value in a word is `x & {(1 << dtype.bits) - 1:#x}`"
        x = checked(x, (x.bits >> dtype.bits).ne(0), cause, hint, x.bits)
    return x.bitcast(dtype)
