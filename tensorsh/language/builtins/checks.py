"""Checks"""

from __future__ import annotations

from typing import Any

from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host


@host("assert_equal(f16([1, nan]) / 10, [0.1, nan])", takes_complex=True)
def assert_equal(context: Context, got: Any, want: Any) -> None:
    """Fail unless dtype, shape and bits are the same. NaN equals NaN, and -0 is not 0.

    A number or a list takes the tensor's dtype.
    """
    from tensorsh.language.builtins.support.assertions import require_equal

    require_equal(context, got, want)


@host("x = linspace(-3, 3, 100); assert_close(tanh(bf16(x)), tanh(x))", takes_complex=True)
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

    Each element must be within `atol + rtol * abs(want)` or within `ulp`, except for a share of
    `outliers`, and the whole within `rel_l2`. With no bound given, the coarser dtype's apply.
    """
    from tensorsh.language.builtins.support.assertions import Bounds, require_close

    require_close(context, got, want, Bounds(rtol, atol, ulp, rel_l2, outliers), equal_nan)
