"""Interpolation"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

from tensorsh.core import dim
from tensorsh.core.dtypes import f64, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite, known_as
from tensorsh.ir.tensor import Tensor
from tensorsh.ops.axes import Axes
from tensorsh.ops.layers.arguments import counts, float_result, per_axis, spatial, total
from tensorsh.ops.layers.pooling import adaptive_avg_pool

Mode = Literal[
    "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "lanczos", "area"
]
Factors = Any  # A number, or one for each spatial axis.

_RANKS = {"bilinear": 2, "trilinear": 3}
_LARGEST_DENOMINATOR = 1 << 20  # A scale factor is read as a fraction, so that 1.1 is 11/10.


class _Axis(NamedTuple):
    """`outputs` steps of the result go as far as `inputs` steps of the input."""

    size: int  # The result's.
    inputs: int
    outputs: int


def _axes(x: Any, size: Axes | None, scale_factor: Factors, recompute: bool | None) -> list[_Axis]:
    own = spatial(x.shape)
    if (size is None) == (scale_factor is None):
        raise TensorshError("`interpolate` needs one of `size` and `scale_factor`, and only one")
    if size is not None:
        return [_Axis(m, n, m) for n, m in zip(own, counts("size", size, x.shape, 0), strict=True)]
    axes = []
    for n, factor in zip(own, per_axis("scale_factor", scale_factor, x.shape), strict=True):
        if type(factor) not in (int, float) or not 0 < factor < 2**40:
            raise TensorshError("`scale_factor` must be numbers above 0 and below 2**40")
        ratio = Fraction(factor).limit_denominator(_LARGEST_DENOMINATOR) or Fraction(factor)
        m = int(n * factor) if type(n) is int else n * ratio.numerator // ratio.denominator
        axes.append(_Axis(m, n, m) if recompute else _Axis(m, ratio.denominator, ratio.numerator))
    return axes


def _resize(x: Any, mode: Mode, align_corners: bool | None, *sizing: Any) -> dict[str, Any] | None:
    """The attributes of ONNX's Resize to given sizes, where that reads the same elements."""
    pairs = list(zip(x.shape[2:], _axes(x, *sizing), strict=True))
    if mode in ("area", "lanczos") or any(n * a.outputs != a.size * a.inputs for n, a in pairs):
        return None
    if mode.startswith("nearest"):  # At any other ratio, a runtime's rounding moves the edges.
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return None if any(a.size % n for n, a in pairs) else options
    return {
        "mode": "cubic" if mode == "bicubic" else "linear",
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
    }


def _numbers(value: Any) -> Any:
    return tuple(map(float, value)) if isinstance(value, list | tuple) else value


_RESIZE = "_resize(x, mode, align_corners, size, scale_factor, recompute_scale_factor)"


@known_as(
    onnx=f"Resize(x, None, None, result.shape, **{_RESIZE})"
    f" if x.dtype.is_float and not antialias and {_RESIZE}",
    torch="F.interpolate(x, size, _numbers(scale_factor), mode, align_corners,"
    " recompute_scale_factor, antialias)",
)
@composite("opaque", 'interpolate(f32([[[0, 4]]]), scale_factor=2, mode="linear")')
def interpolate(
    x: Tensor,
    size: Axes | None = None,
    scale_factor: Factors = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resample (N, C, *sizes) to a `size` or by a `scale_factor`, in f64, and round once.
    `antialias` widens the filter where the result is smaller, as Pillow does."""
    axes = _axes(x, size, scale_factor, recompute_scale_factor)
    sizes = tuple(axis.size for axis in axes)
    if any(dim.nonnegative(-n) for n in (*sizes, *x.shape[2:])):
        raise TensorshError(f"cannot interpolate shape {x.shape} to the spatial sizes {sizes}")
    if _RANKS.get(mode, len(axes)) != len(axes):
        raise TensorshError(f'"{mode}" needs {_RANKS[mode]} spatial axes, and not shape {x.shape}')
    if mode not in _FILTERS and (align_corners is not None or antialias):
        raise TensorshError(f'mode "{mode}" takes neither `align_corners` nor `antialias`')
    if mode == "lanczos" and (align_corners or not antialias):
        raise TensorshError('mode "lanczos" needs `antialias=True`, and no `align_corners`')
    if mode == "area":
        return adaptive_avg_pool(x, sizes)
    # As in PyTorch, these modes leave alone an axis whose size stays, whatever its scale factor.
    y, keeps_equal_sizes = x, antialias or mode.endswith("linear")
    for k, axis in reversed(list(enumerate(axes, 2))):
        n = x.shape[k]
        axis = _Axis(axis.size, n - 1, dim.maximum(axis.size - 1, 1)) if align_corners else axis
        if keeps_equal_sizes and dim.nonnegative(axis.size - n) and dim.nonnegative(n - axis.size):
            continue
        if mode not in _FILTERS:
            steps = 2 * ops.arange(axis.size) + int(mode == "nearest-exact")
            y = ops.take(y, ops.minimum(steps * axis.inputs // (2 * axis.outputs), n - 1), k)
        elif antialias:
            y = _antialiased(y, k, axis, mode)
        else:
            y = _interpolated(y, k, axis, mode, bool(align_corners))
    return ops.cast(y, float_result(x)) if mode in _FILTERS else y


def _triangle(distance: Tensor) -> Tensor:
    return ops.maximum(1 - abs(distance), 0)


def _cubic(a: float, distance: Tensor) -> Tensor:
    """Keys' kernel."""
    t = ops.minimum(abs(distance), 2)
    return ops.where(t < 1, ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4))


def _lanczos(distance: Tensor) -> Tensor:
    angle = math.pi * distance
    weights = ops.where(distance == 0, 1, 3 * ops.sin(angle) * ops.sin(angle / 3) / (angle * angle))
    return ops.where(abs(distance) < 3, weights, 0)


# Each one's radius, its kernel, and its kernel under `antialias`.
_FILTERS: dict[str, tuple[int, Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    **dict.fromkeys(("linear", "bilinear", "trilinear"), (1, _triangle, _triangle)),
    "bicubic": (2, partial(_cubic, -0.75), partial(_cubic, -0.5)),
    "lanczos": (3, _lanczos, _lanczos),
}


def _sources(axis: _Axis, align_corners: bool) -> Tensor:
    """Where each result lies in the input. One division keeps the whole numbers whole."""
    steps, half = ops.arange(axis.size, dtype=f64), 0 if align_corners else 0.5
    return ((steps + half) * axis.inputs - ops.array(axis.outputs) * half) / axis.outputs


def _interpolated(x: Tensor, k: int, axis: _Axis, mode: Mode, align_corners: bool) -> Tensor:
    """Past an edge, the input repeats its last value."""
    (radius, kernel, _), sources = _FILTERS[mode], _sources(axis, align_corners)
    taps = (ops.floor(sources) + offset for offset in range(1 - radius, 1 + radius))
    return reduce(ops.add, (_weighted(x, k, places, kernel(sources - places)) for places in taps))


def _antialiased(x: Tensor, k: int, axis: _Axis, mode: Mode) -> Tensor:
    """The weights that fall within the input are scaled to add up to 1."""
    (radius, _, kernel), sources = _FILTERS[mode], _sources(axis, False)[:, None]
    width = max(axis.inputs / axis.outputs, 1)
    reach = math.ceil(radius * width)
    places = ops.floor(sources) + ops.arange(1 - reach, 1 + reach)
    inside = (places >= 0) & (places < x.shape[k])
    weights = ops.where(inside, kernel((sources - places) / width), 0)
    return total(_weighted(x, k, places, weights / total(weights, 1, keepdims=True)), k + 1)


def _weighted(x: Tensor, k: int, places: Tensor, weights: Tensor) -> Tensor:
    """An element of weight 0 has no part in the result, even if it is inf or NaN."""
    values = ops.take(x, ops.cast(ops.clip(places, 0, x.shape[k] - 1), i64), k)
    weights = ops.reshape(weights, (*weights.shape, *[1] * (x.ndim - k - 1)))
    return ops.where(weights == 0, 0, ops.cast(values, f64) * weights)
