"""What a printed tensor says of the part that it does not show. Only these few numbers move."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast, widen
from tensorsh.compiler.constants import WeakScalars, number
from tensorsh.compiler.sums import exact_sum
from tensorsh.core.dtypes import f64, i64, u8
from tensorsh.diagnosis.measures.scanning import run, totals, without_repeats
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, select
from tensorsh.ops.distance import magnitude, scale_to_one
from tensorsh.runtime.runtime import Runtime


class Summary(NamedTuple):
    """The range and the moments are those of the finite values, and NaN if there are none.

    Those of a complex tensor are of its magnitudes.
    """

    min: int | float
    max: int | float
    mean: float
    std: float
    nans: int
    infs: int


def summarize(tensor: Tensor) -> Summary:
    runtime, x = Runtime(tensor.device), without_repeats(tensor)
    x = run(runtime, magnitude, x) if x.dtype.is_complex else x
    repeats = tensor.size // x.size
    low, high, nans, finite = totals(runtime, _range, x)
    infs = x.size - finite - nans
    if not finite:
        return Summary(math.nan, math.nan, math.nan, math.nan, nans * repeats, infs * repeats)
    # Scaled to about 1, no sum of squares overflows or vanishes.
    scale = scale_to_one(max(abs(low), abs(high)))
    mean, variance = totals(runtime, _moments, x, WeakScalars([scale]), WeakScalars([finite]))
    return Summary(low, high, mean, math.sqrt(variance) / scale, nans * repeats, infs * repeats)


def _range(x: Node) -> list[Node]:
    if not x.dtype.is_float:
        x = x if x.dtype.is_integer else x.convert(u8)
        return [views.reduce("min", x), views.reduce("max", x), number(0, i64), number(x.size, i64)]
    x = widen(x)
    finite = abs(x) < math.inf
    return [
        views.reduce("min", select(finite, x, math.inf)),
        views.reduce("max", select(finite, x, -math.inf)),
        views.reduce("sum", x.ne(x).convert(i64)),
        views.reduce("sum", finite.convert(i64)),
    ]


def _moments(x: Node, scale: WeakScalars, count: WeakScalars) -> list[Node]:
    finite = abs(cast(x, f64)) < math.inf
    terms = select(finite, x, number(0, x.dtype)) if x.dtype.is_float else x
    mean = exact_sum(terms, range(x.ndim), f64, count.node(f64))
    deviation = select(finite, cast(x, f64) * scale.node(f64) - mean * scale.node(f64), 0)
    return [mean, views.reduce("sum", deviation * deviation) / count.node(f64)]
