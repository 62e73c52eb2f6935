"""Custom floats, and the limits of a dtype."""

from __future__ import annotations

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host


@host("e3m4 = fp(3, 4); e3m4([0.1, 20])")
def fp(
    context: Context,
    exponent_bits: int,
    fraction_bits: int,
    bias: int | None = None,
    inf: bool = True,
    nan: bool = True,
    subnormals: bool = True,
    negative_zero: bool = True,
) -> DType:
    """A float dtype of your own: any signed format that f32 can hold. By default it is like IEEE's.

    With only one of `inf` and `nan`, that takes the code of all ones. Without `negative_zero`, NaN
    takes the code of -0.
    """
    return dtypes.fp(exponent_bits, fraction_bits, bias, inf, nan, subnormals, negative_zero)


@host("finfo(bf16)")
def finfo(context: Context, dtype: DType | Tensor) -> Report:
    """The layout and the limits of a float dtype."""
    if not isinstance(dtype, DType):
        dtype = dtype.dtype
    if not dtype.is_float:
        raise TensorshError(f"{dtype} is not a float dtype", f"use `iinfo({dtype})`")
    return Report(
        dtype=dtype,
        bits=dtype.bits,
        nexp=dtype.exponent_bits,
        nmant=dtype.fraction_bits,
        eps=dtype.eps,
        max=dtype.max,
        min=dtype.min,
        tiny=dtype.smallest_normal,
        smallest_normal=dtype.smallest_normal,
        smallest_subnormal=dtype.smallest_subnormal,
        has_inf=dtype.has_inf,
        has_nan=dtype.has_nan,
    )


@host("iinfo(i8)")
def iinfo(context: Context, dtype: DType | Tensor) -> Report:
    """The limits of an integer dtype."""
    if not isinstance(dtype, DType):
        dtype = dtype.dtype
    if not dtype.is_integer:
        hint = f"use `finfo({dtype})`" if dtype.is_float else None
        raise TensorshError(f"{dtype} is not an integer dtype", hint)
    return Report(dtype=dtype, bits=dtype.bits, min=dtype.min, max=dtype.max)
