"""Pooling"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast, widen
from tensorsh.compiler.constants import number
from tensorsh.compiler.promotion import float_dtype
from tensorsh.compiler.sums import exact_sum
from tensorsh.core import dim
from tensorsh.core.arithmetic import EXACT
from tensorsh.core.dtypes import f64, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite, known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape, apply, literal, maximum, minimum, select
from tensorsh.ops.axes import Axes, drop_axes
from tensorsh.ops.layers.arguments import float_result, of_fixed_rank, per_axis, spatial
from tensorsh.ops.layers.convolution import spread_back
from tensorsh.ops.layers.windows import Padding, Windows, onnx_attributes, sliding, windows_of
from tensorsh.ops.reductions import extreme

Sizes = Any  # An integer, or one for each spatial axis, where None keeps the input's size.


class Maxima(NamedTuple):
    values: Any
    indices: Any  # Into the flattened spatial axes.


def _windows(x: Any, kernel_size: Axes, stride: Axes | None, *others: Any) -> tuple[Windows, ...]:
    if 0 in spatial(x.shape):
        raise TensorshError(f"there is nothing to pool in shape {x.shape}")
    return sliding(x.shape, kernel_size, kernel_size if stride in (None, ()) else stride, *others)


def _attributes(*arguments: Any) -> dict[str, Shape]:
    return onnx_attributes(_windows(*arguments))


def _is_usual(*arguments: Any) -> bool:
    """Whether the padding is within half of the kernel, as other libraries require."""
    axes = _windows(*arguments)
    return len(axes) <= 3 and all(2 * max(w.before, w.after) <= w.taps for w in axes)


def _in_torch(name: str, options: str, condition: str = "True") -> str:
    return ";".join(
        f"F.{name}{rank}d(x, {options}) if x.ndim == {rank + 2} and {condition}"
        for rank in (1, 2, 3)
    )


def _is_symmetric(padding: Padding) -> bool:
    return all(
        type(n) is int for n in (padding if isinstance(padding, list | tuple) else [padding])
    )


def _numbers(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


_WINDOWS = "x, kernel_size, stride, padding, dilation, ceil_mode"


@known_as(
    onnx=f"MaxPool(x, ceil_mode=ceil_mode, **_attributes({_WINDOWS})) if _is_usual({_WINDOWS})",
    torch=_in_torch(
        "max_pool",
        "kernel_size, stride, _numbers(padding), dilation, ceil_mode, return_indices",
        f"_is_symmetric(padding) and _is_usual({_WINDOWS})",
    ),
)
@op("opaque", "max_pool(f32([[[1, 5, 2, 3, 4]]]), 2, ceil_mode=True)", selects=True)
def max_pool(
    x: Node,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Padding = 0,
    dilation: Axes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Node | Maxima:
    """The largest value in each window of (N, C, *sizes). `stride` is by default the kernel's size,
    and `padding` is as in `conv`. `return_indices` adds each one's place in the flattened sizes."""
    axes = _windows(x, kernel_size, stride, padding, dilation, ceil_mode)
    taps = tuple(range(x.ndim, x.ndim + len(axes)))
    wide = widen(x) if not x.dtype.has_inf else x
    windows = windows_of.function(wide, axes, -math.inf if x.dtype.is_float else x.dtype.min)
    top = extreme("max", windows, taps)
    values = drop_axes(cast(top, x.dtype), taps)
    if not return_indices:
        return values
    # As in PyTorch, the last NaN wins, and else the first of the largest.
    count = math.prod(x.shape[2:])
    places, nowhere = (
        windows_of.function(views.positions(x.shape[2:]), axes, count),
        number(count, i64),
    )
    terms = cast(windows, top.dtype)
    ranks = select(terms.ne(terms), -1 - places, select(terms.eq(top), places, nowhere))
    best = views.reduce("min", ranks, taps)
    return Maxima(values, drop_axes(select(best.eq(nowhere), -1, maximum(best, -1 - best)), taps))


@max_pool.defvjp
def _(dy: Any, y: Any, x: Tensor, *options: Any) -> Tensor:
    dy, indices = (dy[0], y[1]) if options[-1] else (dy, max_pool(x, *options[:-1], True).indices)
    # The spare last place takes what belongs to a window of padding alone.
    dx = ops.zeros((*x.shape[:2], math.prod(x.shape[2:]) + 1), dy.dtype)
    dx = ops.scatter(dx, 2, ops.flatten(indices, 2), ops.flatten(dy, 2), "add")
    return ops.reshape(dx[..., :-1], x.shape)


@known_as(
    onnx="AveragePool(x, ceil_mode=ceil_mode, count_include_pad=count_include_pad,"
    f" **_attributes({_WINDOWS})) if _is_usual({_WINDOWS})",
    torch=_in_torch(
        "avg_pool",
        "kernel_size, stride or kernel_size, _numbers(padding), ceil_mode, count_include_pad",
        "_is_symmetric(padding) and _is_usual(x, kernel_size, stride, padding, 1)",
    ),
)
@op("opaque", "avg_pool(f32([[[1, 5, 2, 3]]]), 3, 1, padding=1, count_include_pad=False)")
def avg_pool(
    x: Node,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    dilation: Axes = 1,
) -> Node:
    """The exact mean of each window of (N, C, *sizes), rounded once. The windows are those of
    `max_pool`. What `ceil_mode` adds past the padding is never counted."""
    axes, dtype = _windows(x, kernel_size, stride, padding, dilation, ceil_mode), float_dtype(x)
    windows, taps = windows_of.function(x, axes), range(x.ndim, x.ndim + len(axes))
    if divisor_override is None:
        counts = tap_counts.function(x.shape[2:], axes, count_include_pad)
        divisor = views.reshape(counts, (1, 1, *counts.shape, *[1] * len(axes)))
        return drop_axes(exact_sum(windows, taps, dtype, divisor), taps)
    if not divisor_override:
        raise TensorshError("`divisor_override` cannot be zero")
    return drop_axes(
        cast(exact_sum(windows, taps, f64) / number(divisor_override, f64), dtype), taps
    )


@avg_pool.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, *options: Any) -> Tensor:
    *settings, ceil_mode, count_include_pad, divisor, dilation = options
    axes, channels = _windows(x, *settings, dilation, ceil_mode), x.shape[1]
    wide = f64 if dy.dtype is f64 else "f32"
    share = ops.cast(dy, wide) / (
        divisor or ops.cast(tap_counts(x.shape[2:], axes, count_include_pad), wide)
    )
    ones = ops.ones((channels, 1, *(w.taps for w in axes)), wide)
    return spread_back(share, ones, x.shape, axes, channels, arithmetic=EXACT)


@op("creation", "", listed=False)
def tap_counts(sizes: Shape, axes: Any, with_padding: bool) -> Node:
    """How many taps of each window lie in the input, or also in its padding, as f64."""
    counts, shape = literal(1, f64), tuple(w.number for w in axes)
    for axis, (size, w) in enumerate(zip(sizes, axes, strict=True)):
        places = views.positions(shape, [axis]).convert(f64) * number(w.stride, f64)
        ends = (0, w.before + size + w.after) if with_padding else (w.before, w.before + size)
        reached = (apply("ceil", (number(end, f64) - places) / w.dilation) for end in ends)
        low, high = (minimum(maximum(taps, 0), number(w.taps, f64)) for taps in reached)
        counts = counts * (high - low)
    return views.fill(counts, shape)


def _output_sizes(x: Any, output_size: Sizes) -> Shape:
    given = zip(per_axis("output_size", output_size, x.shape), x.shape[2:], strict=True)
    sizes = tuple(own if size is None else size for size, own in given)
    if any(dim.kind_of(size) is not int or dim.nonnegative(-size) for size in sizes):
        raise TensorshError(
            "`output_size` must be integers from 1 up, or None for the input's size"
        )
    if 0 in x.shape[2:]:
        raise TensorshError(f"there is nothing to pool in shape {x.shape}")
    return sizes


def _is_global(x: Any, output_size: Sizes) -> bool:
    return all(size == 1 for size in _output_sizes(x, output_size))


@known_as(
    onnx="GlobalAveragePool(x) if _is_global(x, output_size)",
    torch=_in_torch("adaptive_avg_pool", "_output_sizes(x, output_size)"),
)
@composite("opaque", "adaptive_avg_pool(f32([[[1, 5, 2, 3, 4]]]), 2)")
def adaptive_avg_pool(x: Tensor, output_size: Sizes) -> Tensor:
    """`avg_pool` of (N, C, *sizes) to the given sizes. Of `m` windows along an axis of `n`, window
    `i` runs from `floor(i * n / m)` to `ceil((i + 1) * n / m)`."""
    sizes = _output_sizes(x, output_size)
    if _is_global(x, sizes):
        return ops.mean(x, tuple(range(2, x.ndim)), keepdims=True, arithmetic=EXACT)
    if not any(n % m for n, m in zip(x.shape[2:], sizes, strict=True)):
        return avg_pool(x, [n // m for n, m in zip(x.shape[2:], sizes, strict=True)])
    values, kernel = _side_by_side(ops.cast(x, f64), sizes, fill=0)
    counted, _ = _side_by_side(ops.ones((1, 1, *x.shape[2:])), sizes, fill=0)
    total, count = (avg_pool(part, kernel, divisor_override=1) for part in (values, counted))
    return ops.cast(total / count, float_result(x))


@known_as(
    onnx="GlobalMaxPool(x) if _is_global(x, output_size)",
    torch=_in_torch("adaptive_max_pool", "_output_sizes(x, output_size), return_indices"),
)
@composite("opaque", "adaptive_max_pool(f32([[[1, 5, 2, 3, 4]]]), 2)", selects=True)
def adaptive_max_pool(x: Tensor, output_size: Sizes, return_indices: bool = False) -> Any:
    """`max_pool` over the windows of `adaptive_avg_pool`."""
    sizes = _output_sizes(x, output_size)
    pooled = max_pool(*_side_by_side(x, sizes), return_indices=return_indices)
    if not return_indices:
        return pooled
    places = ops.reshape(ops.arange(math.prod(x.shape[2:])), (1, 1, *x.shape[2:]))
    return Maxima(pooled.values, ops.take(_side_by_side(places, sizes)[0], pooled.indices))


def _side_by_side(x: Tensor, sizes: Sequence[int], fill: int | None = None) -> tuple[Tensor, Shape]:
    """The adaptive windows laid end to end, and their one size. A shorter window is made up with
    `fill`, or else with its last value."""
    kernel = []
    for axis, (n, m) in enumerate(zip(x.shape[2:], sizes, strict=True), 2):
        kernel.append(n // m + 2 if n % m else n // m)
        if n % m:
            steps = ops.arange(m)[:, None]
            places, last = steps * n // m + ops.arange(kernel[-1]), (steps * n + n - 1) // m
            x = ops.take(x, ops.flatten(ops.minimum(places, last)), axis)
            inside = ops.reshape(places <= last, (-1, *[1] * (x.ndim - axis - 1)))
            x = x if fill is None else ops.where(inside, x, fill)
    return x, tuple(kernel)


def _example(rank: int) -> str:
    ones = [1] * (rank - 1)
    return f"f32([1, 5, 2, 3]).reshape{(1, *ones, 4)}, {(*ones, 2) if ones else 2}"


max_pool1d, max_pool2d, max_pool3d = of_fixed_rank(max_pool, _example)
avg_pool1d, avg_pool2d, avg_pool3d = of_fixed_rank(avg_pool, _example)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = of_fixed_rank(
    adaptive_avg_pool, _example
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = of_fixed_rank(
    adaptive_max_pool, _example
)
