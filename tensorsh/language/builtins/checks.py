"""Checks"""

from __future__ import annotations

import math
from typing import Any

from tensorsh.compiler.constants import number
from tensorsh.compiler.promotion import Operand, as_node
from tensorsh.core.dtypes import f64
from tensorsh.kernels.node import Node, broadcast_shapes
from tensorsh.language.builtins.registry import builtin
from tensorsh.ops.reductions import all_
from tensorsh.runtime.context import Context


@builtin("elementwise", "isclose(f32([1, 1]), [1.000001, 1.1])")
def isclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, computed in f64."""
    broadcast_shapes(a.shape, b.shape)
    x, y = as_node(a, f64), as_node(b, f64)
    near = abs(x - y) <= number(atol, f64) + number(rtol, f64) * abs(y)
    close = x.eq(y) | (near & (abs(y) < math.inf) & (abs(x) < math.inf))
    return close | (x.ne(x) & y.ne(y)) if equal_nan else close


@builtin("reduction", "allclose(f32([1, 2]), [1.000001, 2])")
def allclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    """Whether every pair is close, by the rule of `isclose`."""
    return all_(isclose(a, b, rtol, atol, equal_nan))


@builtin("host", "assert_equal(f16([1, nan]) / 10, [0.1, nan])")
def assert_equal(context: Context, got: Any, want: Any) -> None:
    """Fail unless dtype, shape and bits are the same. NaN equals NaN, and -0 is not 0.

    A number or a list takes the tensor's dtype.
    """
    from tensorsh.language.builtins.assertions import require_equal

    require_equal(context, got, want)


@builtin("host", "x = linspace(-3, 3, 100); assert_close(tanh(bf16(x)), tanh(x))")
def assert_close(
    context: Context,
    got: Any,
    want: Any,
    rtol: float | None = None,
    atol: float | None = None,
    ulp: float | None = None,
    rel_l2: float | None = None,
    outliers: float = 0.0,
    equal_nan: bool = True,
) -> None:
    """Fail, with the report of `compare`, unless `got` is close to `want`.

    Each element must be within `atol + rtol * abs(want)` or within `ulp`, but for a share of
    `outliers`, and the whole within `rel_l2`. With no bound given, the coarser dtype's apply.
    """
    from tensorsh.language.builtins.assertions import Bounds, require_close

    require_close(context, got, want, Bounds(rtol, atol, ulp, rel_l2, outliers), equal_nan)
