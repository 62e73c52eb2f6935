"""What `assert_equal` and `assert_close` check, and how they say that it failed."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import AssertionFailure, TensorshError
from tensorsh.core.phrases import counted
from tensorsh.diagnosis.comparison.comparison import compare, errors, identical
from tensorsh.diagnosis.comparison.tolerance import Tolerance, default_tolerance, excess
from tensorsh.diagnosis.measures import scanning
from tensorsh.ir.tensor import Tensor
from tensorsh.language.builtins.support import pairs, structures
from tensorsh.render import digits
from tensorsh.render.figures import figure, share, subscript
from tensorsh.render.layout import Display
from tensorsh.runtime.context import Context


class Bounds(NamedTuple):
    rtol: float | None
    atol: float | None
    ulp: float | None
    rel_l2: float | None
    outliers: float


def require_equal(context: Context, got: Any, want: Any) -> None:
    if not _are_labels(got, want):
        got, want = _loaded(context, got), _loaded(context, want)
    structures.each_pair(context, got, want, partial(_require_equal, context))


def _loaded(context: Context, value: Any) -> Any:
    """A string stands for what is in the file of that name."""
    return context.apply("load", value) if isinstance(value, str) else value


def _are_labels(got: Any, want: Any) -> bool:
    return all(x is None or isinstance(x, str | DType) for x in (got, want))


def _require_equal(context: Context, got: Any, want: Any) -> None:
    if _are_labels(got, want):
        if got != want:
            raise AssertionFailure(f"not equal: got {got!r:.200}, want {want!r:.200}")
        return
    sides = pairs.side(context, got), pairs.side(context, want)
    a, b = pairs.as_tensors(context, *sides, rounding=True)
    pairs.check_shapes(context, a, b)
    if not identical(context.runtime, a, b):
        report = compare(context.runtime, a, b)
        position = scanning.position_of(report.worst or (), a.shape)
        verb = "differs" if report.mismatches == 1 else "differ"
        how_many = f"{report.mismatches:,} of {counted(a.size, 'element')} {verb}; " * (a.size > 1)
        raise _failure(f"not equal: {how_many}{_pair_at(a, b, position)}", None, report)
    if isinstance(sides[0], WeakScalars) and isinstance(sides[1], WeakScalars):
        # Integers are exact at sizes where no dtype is.
        for mine, theirs in zip(sides[0].values, sides[1].values, strict=True):
            if mine != theirs and mine == mine:
                raise AssertionFailure(f"not equal: got {mine}, want {theirs}")
    elif a.dtype is not b.dtype:
        raise AssertionFailure(
            f"the values are equal but the dtypes differ: got {a.dtype}, want {b.dtype}",
            "cast one side, or use `assert_close`, which takes any two dtypes",
        )


def require_close(context: Context, got: Any, want: Any, bounds: Bounds, equal_nan: bool) -> None:
    _check_bounds(bounds)
    got, want = _loaded(context, got), _loaded(context, want)
    structures.each_pair(context, got, want, partial(_require_close, context, bounds, equal_nan))


def _require_close(context: Context, bounds: Bounds, equal_nan: bool, got: Any, want: Any) -> None:
    if isinstance(got, str) and isinstance(want, str):  # Such as a setting among a dict's tensors.
        _require_equal(context, got, want)
        return
    sides = pairs.side(context, got), pairs.side(context, want)
    a, b = pairs.matched(context, *sides, rounding=False)
    typed = [side.dtype for side in sides if isinstance(side, Tensor)] or [a.dtype]
    tolerance, hint = _tolerance(bounds, typed)
    found = excess(context.runtime, a, b, tolerance)
    if found.broken:
        fault, hint = f"{_so_many_are(found.broken, a.size)}NaN or inf on one side alone", None
    elif found.outside and found.outside / a.size > bounds.outliers:
        fault = f"{_so_many_are(found.outside, a.size)}outside {tolerance}"
        if bounds.outliers:
            fault += f", which is {share(found.outside, a.size)} and not {bounds.outliers * 100:g}%"
    elif found.shared_nans and not equal_nan:
        raise AssertionFailure(
            f"not close: {_so_many_are(found.shared_nans, a.size)}NaN on both sides"
        )
    else:
        _require_rel_l2(context, a, b, bounds.rel_l2)
        return
    assert found.position is not None
    cause = f"not close: {fault}; {_pair_at(a, b, found.position)}"
    raise _failure(cause, hint, compare(context.runtime, a, b))


def _require_rel_l2(context: Context, got: Tensor, want: Tensor, bound: float | None) -> None:
    if bound is not None and (rel_l2 := errors(context.runtime, got, want).rel_l2) > bound:
        cause = f"not close: the relative L2 error is {figure(rel_l2).text}, over {bound:g}"
        raise _failure(cause, None, compare(context.runtime, got, want))


def _check_bounds(bounds: Bounds) -> None:
    for name, bound in bounds._asdict().items():
        if bound is not None and not bound >= 0:
            raise TensorshError(f"`{name}` must be zero or more, not {bound}")
    if bounds.outliers >= 1:
        raise TensorshError(
            f"`outliers` is a share of the elements, below 1, not {bounds.outliers:g}",
            "0.001 allows one element in a thousand",
        )


def _tolerance(bounds: Bounds, dtypes: list[DType]) -> tuple[Tolerance, str | None]:
    """What each element is held to, and a hint if the user did not choose that."""
    if any(bound is not None for bound in bounds[:3]):
        return Tolerance(bounds.rtol or 0.0, bounds.atol or 0.0, bounds.ulp), None
    if bounds.rel_l2 is not None and not bounds.outliers:
        return Tolerance(atol=math.inf), None
    hint = "that is the dtype's default; set `rtol`, `atol`, `ulp`, `rel_l2` or `outliers`"
    return default_tolerance(*dtypes), hint


def _so_many_are(count: int, size: int) -> str:
    return f"{count:,} of {size:,} elements {'is' if count == 1 else 'are'} " if size > 1 else ""


def _pair_at(got: Tensor, want: Tensor, position: int) -> str:
    a, b = (
        digits.element(scanning.pick(x, np.array([position])).item(), x.dtype, Display()).text
        for x in (got, want)
    )
    place = f"at {subscript(scanning.index_of(position, got.shape))} " * bool(got.ndim)
    return f"{place}got {a}, want {b}"


def _failure(cause: str, hint: str | None, report: object) -> TensorshError:
    error = AssertionFailure(cause, hint)
    error.report = report
    return error
