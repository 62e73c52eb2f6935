"""Ops that read a tensor between its elements. Their weights are in f64, and they round once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any, Literal

import numpy as np

from tensorsh.bridges.onnx_import.converter import NodeInfo, Sizes, along, as_dtype, imports
from tensorsh.bridges.onnx_import.layers import windows
from tensorsh.core import dim
from tensorsh.core.dtypes import f64, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@imports("Upsample")
def _upsample(x: Tensor, scales: Sizes, *, mode: str = "nearest", call: NodeInfo) -> Any:
    return _resize.function(x, scales, mode=mode, call=call._replace(opset=10))


@imports("Resize")
def _resize(
    x: Tensor,
    roi: Sizes | None = None,
    scales: Sizes | None = None,
    sizes: Sizes | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: Sizes = (),
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    call: NodeInfo,
) -> Any:
    mapping, axes = coordinate_transformation_mode, [k % x.ndim for k in axes or range(x.ndim)]
    if call.opset < 11:
        roi, scales, mapping, nearest_mode = None, roi, "asymmetric", "floor"
    own = [x.shape[k] for k in axes]
    if sizes and keep_aspect_ratio_policy != "stretch":
        choose = min if keep_aspect_ratio_policy == "not_larger" else max
        scales = [choose(m / n for m, n in zip(sizes, own, strict=True))] * len(own)
        sizes = [int(n * scales[0] + 0.5) for n in own]
    elif sizes:
        scales = [1 if dim.same(m, n) else m / n for m, n in zip(sizes, own, strict=True)]
    elif scales:
        pairs = zip(own, scales, strict=True)
        sizes = [n * int(s) if s == int(s) else int(np.float32(n * s)) for n, s in pairs]
    else:
        raise TensorshError("it needs scales or sizes")
    assert scales is not None
    shape = [dict(zip(axes, sizes, strict=True)).get(k, n) for k, n in enumerate(x.shape)]
    is_plain = x.ndim > 2 and dim.same(shape[:2], list(x.shape[:2])) and not antialias
    is_plain &= all(type(s) is dim.Dim or s == int(s) for s in scales)
    if is_plain and (mode, mapping, nearest_mode) == ("nearest", "asymmetric", "floor"):
        return ops.interpolate(x, shape[2:])
    if is_plain and mode == "linear" and mapping in ("half_pixel", "align_corners"):
        y = ops.interpolate(x, shape[2:], mode=mode, align_corners=mapping == "align_corners")
        return y if x.dtype.is_float else as_dtype(y, x.dtype)
    y, tensor = x if mode == "nearest" else ops.cast(x, f64), call.execution.tensor
    outside: Any = None
    for at, (axis, n, m, scale) in enumerate(zip(axes, own, sizes, scales, strict=True)):
        crop = roi[at :: len(axes)] if roi and mapping == "tf_crop_and_resize" else None
        if dim.same(m, n) and scale == 1 and crop in (None, [0, 1]):
            continue
        places = _sources(mapping, n, m, scale, crop)
        if crop:
            beyond = along(tensor((places < 0) | (places > n - 1)), axis, x.ndim)
            outside = beyond if outside is None else outside | beyond
        if mode == "nearest":
            nearest = _ROUNDINGS[nearest_mode](places).clip(0, n - 1)
            y = ops.take(y, tensor(nearest.astype(np.int64)), axis)
            continue
        width = max(1 / scale, 1) if antialias else 1
        reach = math.ceil(width * (1 if mode == "linear" else 2))
        taps = np.floor(places) + np.arange(1 - reach, 1 + reach)[:, None]
        weights = _kernel(mode, abs(taps - places) / width, cubic_coeff_a)
        weights *= (taps >= 0) & (taps < n) if exclude_outside else 1
        terms = (
            ops.take(y, tensor(tap.clip(0, n - 1).astype(np.int64)), axis)
            * along(tensor(weight), axis, x.ndim)
            for tap, weight in zip(taps, weights / weights.sum(0), strict=True)
        )
        y = reduce(ops.add, terms)
    y = as_dtype(y if x.dtype.is_float or mode == "nearest" else ops.round(y), x.dtype)
    return y if outside is None else ops.where(outside, ops.cast(extrapolation_value, x.dtype), y)


def _sources(mapping: str, n: int, m: int, scale: float, crop: Sequence[float] | None) -> Any:
    """Where each of `m` results lies among `n` inputs."""
    steps = np.arange(m, dtype=float)
    centres = (steps + 0.5) / scale - 0.5
    if crop:
        share = steps / (m - 1) if m > 1 else steps + 0.5
        return (crop[0] + share * (crop[1] - crop[0])) * (n - 1)
    if mapping == "align_corners":
        return steps * (n - 1) / (m - 1) if m > 1 else steps
    return {
        "half_pixel": centres,
        "tf_crop_and_resize": steps * (n - 1) / max(m - 1, 1),
        "half_pixel_symmetric": centres + n / 2 * (1 - m / (scale * n)),
        "pytorch_half_pixel": centres if m > 1 else steps,
        "asymmetric": steps / scale,
        "tf_half_pixel_for_nn": centres + 0.5,
    }[mapping]


def _kernel(mode: str, t: Any, a: float = -0.75) -> Any:
    """The weight at a distance, in an array or a tensor. The cubic is Keys' kernel."""
    if mode == "linear":
        return (1 - t) * (t < 1)
    near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)
    return near * (t < 1) + far * ((t >= 1) & (t < 2))


def _reflected(place: Tensor, n: int, align_corners: int) -> Any:
    low, span = (0, n - 1) if align_corners else (-0.5, n)
    return low + span - abs((place - low) % (2 * span) - span) if span else place * 0


def _sampled(
    x: Tensor, places: Sequence[Tensor], mode: str, padding: str, align_corners: int = 0
) -> Any:
    """(N, C, *sizes) at coordinates of the shape (N, P), as (N, C, P) in f64."""
    sizes, axes = x.shape[2:], []
    for place, n in zip(places, sizes, strict=True):
        if padding == "reflection" and mode != "cubic":
            place = _reflected(place, n, align_corners)
        if padding != "zeros" and mode != "cubic":
            place = ops.clip(place, 0, n - 1)
        offsets = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]
        base, taps = ops.round(place) if mode == "nearest" else ops.floor(place), []
        for tap in (base + offset for offset in offsets):
            weight = ops.ones_like(tap) if mode == "nearest" else _kernel(mode, abs(tap - place))
            weight = ops.where((tap < 0) | (tap >= n), 0, weight) if padding == "zeros" else weight
            tap = _reflected(tap, n, align_corners) if padding == "reflection" else tap
            taps.append((ops.cast(ops.clip(tap, 0, n - 1), i64), weight))
        axes.append(taps)
    flat, total = ops.flatten(x, 2), 0
    for corner in product(*axes):
        index = sum(tap * math.prod(sizes[k + 1 :]) for k, (tap, _) in enumerate(corner))
        weight = reduce(ops.multiply, (weight for _, weight in corner))[:, None]
        values = ops.cast(ops.take_along_axis(flat, ops.expand_dims(index, 1), 2), f64)
        total = total + ops.where(weight == 0, 0, values * weight)
    return total


@imports("GridSample")
def _grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: int = 0,
) -> Any:
    shares = (ops.cast(ops.flatten(grid, 1, -2), f64) + 1) / 2
    places = [
        shares[..., -1 - k] * (n - 1) if align_corners else shares[..., -1 - k] * n - 0.5
        for k, n in enumerate(x.shape[2:])
    ]
    y = _sampled(x, places, mode.removeprefix("bi"), padding_mode, align_corners)
    return ops.reshape(ops.cast(y, x.dtype), (*x.shape[:2], *grid.shape[1:-1]))


@imports("DeformConv")
def _deformable_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Sizes = (),
    **placing: Any,
) -> Any:
    """Every tap is sampled into a channel of its own, and a 1 x 1 convolution sums them."""
    (batch, channels, *sizes), kernel, outputs = x.shape, weight.shape[2:], offset.shape[2:]
    rank, rows, taps = len(sizes), batch * offset_group, math.prod(kernel)
    offset, places = ops.reshape(ops.cast(offset, f64), (rows, *kernel, rank, *outputs)), []
    axes = zip(*windows(sizes, kernel, **placing).values(), strict=True)
    for k, (stride, (before, _), dilation) in enumerate(axes):
        starts = along(ops.arange(outputs[k]) * stride - before, rank + k, 2 * rank)
        regular = starts + along(ops.arange(kernel[k]) * dilation, k, 2 * rank)
        places.append(ops.flatten(regular + ops.take(offset, k, rank + 1), 1))
    y = _sampled(ops.reshape(x, (rows, -1, *sizes)), places, "linear", "zeros")
    y = y if mask is None else y * ops.reshape(mask, (rows, 1, -1))
    y = ops.reshape(ops.cast(y, x.dtype), (batch, channels * taps, *outputs))
    return ops.conv(y, ops.reshape(weight, (weight.shape[0], -1, *[1] * rank)), bias, groups=group)


@imports("RoiAlign")
def _roi_align(
    x: Tensor,
    rois: Sizes,
    batch_indices: Sizes,
    *,
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel", None] = None,
    call: NodeInfo,
) -> Any:
    """The mean of bilinear samples is a matrix along each axis, which depends on the box."""
    mapping = coordinate_transformation_mode or ("half_pixel" if call.opset >= 16 else "")
    boxes = np.reshape(rois, (-1, 2, 2)) * spatial_scale - 0.5 * (mapping == "half_pixel")

    def matrix(start: float, stop: float, bins: int, n: int) -> Tensor:
        step = (stop - start if mapping == "half_pixel" else max(stop - start, 1)) / bins
        count = sampling_ratio or max(math.ceil(step), 1)
        places = (start + (np.arange(bins * count) + 0.5) * step / count)[:, None]
        weights = _kernel("linear", abs(places.clip(0, n - 1) - np.arange(n)))
        weights *= (places >= -1) & (places <= n)
        return call.execution.tensor(weights.reshape(bins, count, n).mean(1))

    results = [ops.zeros((0, x.shape[1], output_height, output_width), x.dtype)]
    for index, ((left, top), (right, bottom)) in zip(batch_indices, boxes, strict=True):
        rows = matrix(top, bottom, output_height, x.shape[2])
        columns = matrix(left, right, output_width, x.shape[3])
        y = ops.matmul(rows, x[index], arithmetic="exact")
        results.append(ops.cast(ops.matmul(y, columns.T, arithmetic="exact"), x.dtype)[None])
    return ops.concatenate(results)
