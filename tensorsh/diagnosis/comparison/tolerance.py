"""What `assert_close` accepts, and the elements that fall outside it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, bf16, f16, f32, f64
from tensorsh.diagnosis.measures import scanning
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, select
from tensorsh.ops.distance import Axes, count, is_nan, paired
from tensorsh.runtime.runtime import Runtime


class Tolerance(NamedTuple):
    """An element passes if it is within `atol + rtol * abs(want)`, or within `ulp`."""

    rtol: float = 0.0
    atol: float = 0.0
    ulp: float | None = None

    def __str__(self) -> str:
        stated = [f"{name}={value:g}" for name, value in self._asdict().items() if value]
        return ", ".join(stated) or "a tolerance of 0"


class Excess(NamedTuple):
    outside: int  # Finite on both sides, and outside the tolerance.
    broken: int  # A NaN or an inf that the other side lacks.
    shared_nans: int
    position: int | None  # The flat position of the one that is furthest outside.


# PyTorch's, which people's intuition is trained on.
_DEFAULTS = {
    f64: Tolerance(1e-7, 1e-7),
    f32: Tolerance(1.3e-6, 1e-5),
    f16: Tolerance(1e-3, 1e-5),
    bf16: Tolerance(1.6e-2, 1e-5),
}


def default_tolerance(*dtypes: DType) -> Tolerance:
    """The tolerance of the coarsest float dtype. Integers must be exact."""
    floats = [dtype.part for dtype in dtypes if dtype.is_inexact]
    if not floats:
        return Tolerance()
    coarsest = max(floats, key=lambda dtype: dtype.eps)
    # Past half an ULP, a float of 8 bits or fewer is simply another value.
    return _DEFAULTS.get(coarsest, Tolerance(coarsest.eps / 2, coarsest.smallest_subnormal / 2))


def excess(runtime: Runtime, got: Tensor, want: Tensor, tolerance: Tolerance) -> Excess:
    if not got.size:
        return Excess(0, 0, 0, None)
    limits = [None if limit is None else WeakScalars([limit]) for limit in tolerance]
    outside, broken, nans, ratios = scanning.by_row(runtime, _tally, got, want, *limits)
    position = None
    if outside.any() or broken.any():
        positions = scanning.positions_in(
            [int(np.argmax(broken if broken.any() else ratios))], got.size
        )
        sides = scanning.pick(got, positions), scanning.pick(want, positions)
        _, each_broken, _, each = scanning.fetch(runtime, _tally, *sides, *limits, ())
        position = int(positions[np.argmax(each_broken if broken.any() else each)])
    return Excess(int(outside.sum()), int(broken.sum()), int(nans.sum()), position)


def _tally(
    got: Node, want: Node, rtol: WeakScalars, atol: WeakScalars, ulp: WeakScalars | None, axes: Axes
) -> list[Node]:
    pair = paired(got, want)
    relative = select(pair.want.eq(0), 0, rtol.node(f64) * abs(pair.want))
    allowed = atol.node(f64) + relative
    outside, broken = pair.finite_error > allowed, pair.broken
    ratio = pair.finite_error / allowed
    if ulp is not None:
        ulps = pair.ulps(got.dtype)
        outside, broken = outside & (ulps > ulp.node(f64)), broken & ulps.eq(math.inf)
        ratio = ulps
    elif not any(rtol.values + atol.values):
        ratio = pair.finite_error
    furthest = views.reduce("max", select(outside, ratio, -1), axes)
    shared_nan = is_nan(pair.got) & is_nan(pair.want)
    return [count(outside, axes), count(broken, axes), count(shared_nan, axes), furthest]
