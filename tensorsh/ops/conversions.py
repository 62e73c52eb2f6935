"""Casts"""

from __future__ import annotations

from tensorsh.compiler import casts
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.guards import checked
from tensorsh.compiler.promotion import Operand, as_node
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bool_, f64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.op import known_as, op
from tensorsh.kernels.node import Node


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
)
def cast(x: Operand, dtype: DType, saturate: bool = False) -> Node:
    """Convert to a dtype, as `dtype(x)` does. `saturate` clamps to its finite range."""
    if isinstance(x, Node):
        return casts.cast(x, dtype, saturate)
    if saturate and dtype is not bool_:
        x = WeakScalars(
            [v if v != v else max(dtype.min, min(dtype.max, v)) for v in x.values], x.shape
        )
    return x.node(dtype)


cast.defvjp(lambda dy, y, *arguments, **options: dy)


@known_as(
    onnx_nearest="Cast(x, to=dtype) if dtype",
    numpy="asarray(x, dtype)",
    torch="as_tensor(x, dtype=dtype)",
)
@op("cast", "array([1, 2.5])", "asarray", "tensor")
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
