"""Elementwise ops, arithmetic on sizes, and control flow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tensorsh.bridges.models.execution import Execution
from tensorsh.bridges.torch_import.converter import imports, unchanged
from tensorsh.core.dim import DynamicSizeError
from tensorsh.core.dtypes import bool_
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import NoValues

# Each is our op of the same name, or the op that is named after a colon.
_UNARY = """
abs absolute acos acosh asin asinh atan atanh arccos arccosh arcsin arcsinh arctan arctanh ceil cos
cosh erf erfc exp exp2 expm1 floor fix log log10 log1p log2 neg negative reciprocal rsqrt sigmoid
sin sinh sqrt square tan tanh trunc relu silu mish isfinite isinf isnan signbit bitwise_not
logical_not special_erf:erf special_expit:sigmoid
"""
_BINARY = """
atan2 arctan2 copysign fmax fmin fmod hypot logaddexp maximum minimum nextafter remainder
floor_divide true_divide eq ne lt le gt ge not_equal less less_equal greater greater_equal
logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor max.other:maximum
min.other:minimum __and__:bitwise_and __or__:bitwise_or __xor__:bitwise_xor __lshift__:left_shift
__rshift__:right_shift bitwise_left_shift:left_shift bitwise_right_shift:right_shift
"""
_OF_SIZES = """
_operator.add:add _operator.sub:sub _operator.mul:mul _operator.truediv:divide _operator.mod:mod
_operator.floordiv:floor_divide _operator.pow:pow _operator.neg:neg _operator.pos:positive
_operator.eq:eq _operator.ne:ne _operator.lt:lt _operator.le:le _operator.gt:gt _operator.ge:ge
_operator.and_:bitwise_and _operator.or_:bitwise_or _operator.lshift:left_shift
_operator.rshift:right_shift torch.sym_max:maximum torch.sym_min:minimum torch.sym_not:logical_not
torch.sym_int:int torch.sym_float:float torch._sym_sqrt:sqrt math.trunc:int
"""


def _same(names: str, form: Callable[[str], Callable[..., Any]], **traits: Any) -> None:
    for name in names.split():
        theirs, _, ours = name.partition(":")
        imports(theirs, **traits)(form(ours or theirs))


_same(_UNARY, lambda name: lambda x: getattr(ops, name)(x), promotes=True)
_same(_BINARY, lambda name: lambda x, other: getattr(ops, name)(x, other), promotes=True)
_same(_OF_SIZES, lambda name: lambda *xs, **ys: getattr(ops, name)(*xs, *ys.values()))

imports("clone _to_copy lift_fresh_copy prims.convert_element_type")(unchanged)
imports("alias lift_fresh positive resolve_conj resolve_neg", aliases="always")(unchanged)
imports("to type_as contiguous", aliases="if_possible")(unchanged)
imports("detach", aliases="always")(lambda x: ops.detach(x) if x.dtype.is_float else x)


def _are_bools(*operands: Any) -> bool:
    return all(x.dtype is bool_ if type(x) is Tensor else type(x) is bool for x in operands)


def _scaled(x: Any, alpha: Any) -> Any:
    return x if type(alpha) is not Tensor and alpha == 1 else _mul(x, alpha)


@imports("add", promotes=True)
def _add(x: Any, other: Any, alpha: Any = 1) -> Any:
    return (ops.logical_or if _are_bools(x, other) else ops.add)(x, _scaled(other, alpha))


@imports("mul multiply", promotes=True)
def _mul(x: Any, other: Any) -> Any:
    return (ops.logical_and if _are_bools(x, other) else ops.multiply)(x, other)


@imports("div divide", promotes=True)
def _div(x: Any, other: Any, rounding_mode: str | None = None) -> Any:
    return ops.div(x, other, rounding_mode) if rounding_mode else ops.divide(x, other)


@imports("pow", promotes=True)
def _pow(x: Any, exponent: Any) -> Any:
    if type(x) is not Tensor or type(exponent) is not Tensor or x.dtype.is_float:
        return ops.power(x, exponent)
    # A negative power of an integer is 0, unless the base is 1 or -1.
    negative = ops.where(abs(x) == 1, ops.power(x, exponent & 1), 0)
    return ops.where(exponent < 0, negative, ops.power(x, ops.maximum(exponent, 0)))


@imports("clamp clip clamp_min clamp_max", promotes=True)
def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


@imports("sign sgn")
def _sign(x: Tensor) -> Any:
    """PyTorch's `sign` is 0 at NaN."""
    return x if x.dtype is bool_ else ops.where(ops.isnan(x), 0, ops.sign(x))


@imports("elu")
def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    if input_scale != 1:
        return ops.where(x > 0, x, ops.elu(x * input_scale, alpha)) * scale
    return _scaled(ops.elu(x, alpha), scale)


@imports("softplus")
def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Any:
    scaled = _scaled(x, beta)
    return ops.where(scaled > threshold, x, _scaled(ops.softplus(scaled), 1 / beta))


@imports("prelu")
def _prelu(x: Tensor, weight: Tensor) -> Any:
    slope = ops.reshape(weight, (weight.size, *[1] * (x.ndim - 2)) if x.ndim > 1 else ())
    return ops.where(x > 0, x, x * slope)


@imports("glu")
def _glu(x: Tensor, dim: int = -1) -> Any:
    value, gate = ops.split(x, 2, dim)
    return value * ops.sigmoid(gate)


@imports("isclose", promotes=True)
def _isclose(
    x: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    return ops.isclose(x, other, rtol, atol, equal_nan)


@imports("nan_to_num")
def _nan_to_num(x: Tensor, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Any:
    return ops.nan_to_num(x, nan, posinf, neginf) if x.dtype.is_float else x


@imports("where", promotes=True)
def _where(condition: Tensor, self: Any, other: Any) -> Any:
    return ops.where(condition, self, other)


def _promoting(**converters: Callable[..., Any]) -> None:
    for name, converter in converters.items():
        imports(name, promotes=True)(converter)


_promoting(
    sub=lambda x, other, alpha=1: ops.subtract(x, _scaled(other, alpha)),
    subtract=lambda x, other, alpha=1: ops.subtract(x, _scaled(other, alpha)),
    rsub=lambda x, other, alpha=1: ops.subtract(other, _scaled(x, alpha)),
    addcmul=lambda x, tensor1, tensor2, value=1: x + _scaled(tensor1, value) * tensor2,
    addcdiv=lambda x, tensor1, tensor2, value=1: x + _scaled(tensor1, value) / tensor2,
    round=lambda x, decimals=0: ops.round(x, decimals),
    gelu=lambda x, approximate="none": ops.gelu(x, approximate),
    leaky_relu=lambda x, negative_slope=0.01: ops.leaky_relu(x, negative_slope),
    log_sigmoid=lambda x: -ops.softplus(-x),
    relu6=lambda x: _clamp(x, 0, 6),
    hardsigmoid=lambda x: _clamp(x + 3, 0, 6) / 6,
    hardswish=lambda x: x * (_clamp(x + 3, 0, 6) / 6),
    isposinf=lambda x: x == math.inf,
    isneginf=lambda x: x == -math.inf,
)
imports("hardtanh")(lambda x, min_val=-1, max_val=1: _clamp(x, min_val, max_val))
imports("item _local_scalar_dense")(lambda x: ops.item(x))
imports("torch.sym_ite")(lambda *xs, **ys: ops.where(*xs, *ys.values()))
imports("_assert_tensor_metadata sym_constrain_range_for_size")(lambda *_, **__: ())


@imports("_assert_scalar _assert_async", has_effect=True)
def _assert(condition: Any, assert_msg: str = "an assertion failed") -> tuple[()]:
    """A trace has no values to test."""
    with suppress(NoValues, DynamicSizeError):
        if not (ops.item(condition) if type(condition) is Tensor else condition):
            raise TensorshError(assert_msg)
    return ()


@imports("higher_order.cond")
def _cond(
    condition: Any,
    then: Any,
    otherwise: Any,
    operands: Sequence[Any],
    *,
    execution: Execution | None = None,
) -> Any:
    return (then if condition else otherwise)(execution, *operands)


@imports("higher_order.while_loop")
def _while_loop(
    condition: Any,
    body: Any,
    carried: Sequence[Any],
    others: Sequence[Any],
    *,
    execution: Execution | None = None,
) -> Any:
    while condition(execution, *carried, *others)[0]:
        carried = body(execution, *carried, *others)
    return carried
