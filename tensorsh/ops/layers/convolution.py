"""Convolutions"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, product
from operator import mul
from typing import Any, NamedTuple

from tensorsh.compiler.casts import cast
from tensorsh.core import dim
from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType, f32, f64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite, known_as
from tensorsh.ir.routines import Launcher
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.cpu import gemm
from tensorsh.kernels.device import Array
from tensorsh.kernels.matmul.runner import Runner, Typed
from tensorsh.kernels.node import Shape
from tensorsh.ops.axes import Axes
from tensorsh.ops.layers.arguments import (
    TensorOrNumbers,
    beside,
    counts,
    of_fixed_rank,
    per_channel,
    spatial,
)
from tensorsh.ops.layers.tiling import Tile, Tiled, tiles
from tensorsh.ops.layers.windows import (
    Padding,
    Windows,
    onnx_attributes,
    padding_pairs,
    sliding,
    windows_of,
)
from tensorsh.ops.products import in_one_dtype

_LARGE_IMAGE = 1024  # Images with fewer windows are joined in one matrix, to share packed weights.


def _each(value: Axes, x: Any) -> Shape:
    return counts("", value, x.shape, 0)


def _pairs(x: Any, weight: Any, *settings: Any) -> tuple[tuple[int, int], ...]:
    return tuple((w.before, w.after) for w in sliding(x.shape, weight.shape[2:], *settings))


def _both_sides(pairs: Sequence[tuple[int, int]]) -> Shape | None:
    before, after = zip(*pairs, strict=True)
    return before if before == after else None


def _attributes(x: Any, weight: Any, *settings: Any) -> dict[str, Shape]:
    return onnx_attributes(sliding(x.shape, weight.shape[2:], *settings))


def _suits(x: Any, arithmetic: Arithmetic | None) -> bool:
    """Whether another library's convolution can stand for this one."""
    return x.dtype.is_float and x.ndim <= 5 and not (arithmetic and arithmetic.is_emulated)


_PAIRS = "_pairs(x, weight, stride, padding, dilation)"
_LAX = (
    f"lax.conv_general_dilated(x, weight, _each(stride, x), {_PAIRS}, None, _each(dilation, x),"
    " None, groups)"
)


@known_as(
    onnx="Conv(x, weight, bias, group=groups, **_attributes(x, weight, stride, padding, dilation))"
    " if _suits(x, arithmetic)",
    torch=f"convolution(x, weight, bias, _each(stride, x), _both_sides({_PAIRS}),"
    f" _each(dilation, x), False, _each(0, x), groups)"
    f" if _suits(x, arithmetic) and _both_sides({_PAIRS})",
    jax=f"{_LAX} if _suits(x, arithmetic);"
    f"{_LAX} + reshape(bias, (-1, *_each(1, x))) if _suits(x, arithmetic)",
)
@composite("opaque", "conv(f32([[[1, 2, 3, 4]]]), [[[1, 10]]], padding=[(1, 0)])", multiplies=True)
def conv(
    x: Tensor,
    weight: TensorOrNumbers,
    bias: TensorOrNumbers | None = None,
    stride: Axes = 1,
    padding: Padding = 0,
    dilation: Axes = 1,
    groups: int = 1,
    *,
    arithmetic: Arithmetic | None = None,
) -> Tensor:
    """Cross-correlate (N, C, *sizes) with a `weight` of (C_out, C / groups, *kernel), accumulating
    from `bias` as `matmul` does. `padding` may also be a pair (before, after) for each axis, "same"
    or "valid"."""
    weight, bias = beside(x, weight), beside(x, bias)
    _check_groups(x.shape, weight.shape, groups)
    per_channel("bias", bias, weight.shape[0])
    axes = sliding(x.shape, weight.shape[2:], stride, padding, dilation)
    return _correlated(x, weight, bias, axes, groups, arithmetic)


@conv.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, weight: Tensor, *others: Any, **options: Any) -> Any:
    _, *settings, groups = others
    dy, x, weight = in_one_dtype(dy, x, weight)
    axes = sliding(x.shape, weight.shape[2:], *settings)
    dx = spread_back(dy, weight, x.shape, axes, groups, **options)
    return dx, _of_weight(x, dy, axes, groups, **options), _of_bias(dy, **options)


def _transposed_attributes(x: Any, stride: Axes, padding: Padding, dilation: Axes) -> Any:
    before, after = zip(*padding_pairs(padding, x.shape), strict=True)
    return {"strides": _each(stride, x), "dilations": _each(dilation, x), "pads": before + after}


def _is_below(a: Axes, b: Axes, x: Any) -> bool:
    return all(m < n for m, n in zip(_each(a, x), _each(b, x), strict=True))


def _symmetric(padding: Padding, x: Any) -> Shape | None:
    return _both_sides(padding_pairs(padding, x.shape))


@known_as(
    onnx="ConvTranspose(x, weight, bias, group=groups, output_padding=_each(output_padding, x),"
    " **_transposed_attributes(x, stride, padding, dilation)) if _suits(x, arithmetic)"
    " and _is_below(output_padding, stride, x)",
    torch="convolution(x, weight, bias, _each(stride, x), _symmetric(padding, x),"
    " _each(dilation, x), True, _each(output_padding, x), groups)"
    " if _suits(x, arithmetic) and _symmetric(padding, x)",
)
@composite("opaque", "conv_transpose(f32([[[1, 2]]]), [[[1, 10, 100]]], stride=2)")
def conv_transpose(
    x: Tensor,
    weight: TensorOrNumbers,
    bias: TensorOrNumbers | None = None,
    stride: Axes = 1,
    padding: Padding = 0,
    output_padding: Axes = 0,
    groups: int = 1,
    dilation: Axes = 1,
    *,
    arithmetic: Arithmetic | None = None,
) -> Tensor:
    """The adjoint of `conv`, with a `weight` of (C, C_out / groups, *kernel). `padding` is taken
    off the result, and `output_padding` is added at its end."""
    weight, bias = beside(x, weight), beside(x, bias)
    _check_groups(x.shape, weight.shape, groups, transposed=True)
    channels, outputs, *kernel = weight.shape
    per_channel("bias", bias, outputs * groups)
    axes, sizes = _transposed(x.shape, kernel, stride, padding, output_padding, dilation)
    weight = ops.swapaxes(ops.reshape(weight, (groups, channels // groups, outputs, *kernel)), 1, 2)
    weight = ops.reshape(weight, (groups * outputs, channels // groups, *kernel))
    return _by_phases(x, weight, bias, axes, sizes, groups, arithmetic)


@conv_transpose.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, weight: Tensor, *others: Any, **options: Any) -> Any:
    _, stride, padding, output_padding, groups, dilation = others
    dy, x, weight = in_one_dtype(dy, x, weight)
    axes, _ = _transposed(x.shape, weight.shape[2:], stride, padding, output_padding, dilation)
    dx = _cropped(conv(dy, weight, None, stride, padding, dilation, groups, **options), x.shape[2:])
    return dx, _of_weight(dy, x, axes, groups, **options), _of_bias(dy, **options)


def _example(rank: int) -> str:
    return f"ones({(1, *[1] * (rank - 1), 3)}, f32), ones({(1, 1, *[1] * (rank - 1), 2)}, f32)"


conv1d, conv2d, conv3d = of_fixed_rank(conv, _example)
conv_transpose1d, conv_transpose2d, conv_transpose3d = of_fixed_rank(conv_transpose, _example)


def _check_groups(shape: Shape, weight: Shape, groups: int, transposed: bool = False) -> None:
    misfit = f"a weight of shape {weight} does not fit an input of shape {shape}"
    if len(weight) != len(spatial(shape)) + 2:
        raise TensorshError(misfit, "they must have the same number of axes")
    if groups < 1 or weight[0] % groups:
        raise TensorshError(f"a weight of shape {weight} does not split into {groups} groups")
    channels = weight[0] if transposed else weight[1] * groups
    if channels != shape[1]:
        takes = f"with `groups={groups}` it takes {channels} channels, and the input has {shape[1]}"
        raise TensorshError(misfit, takes)


def _correlated(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    axes: Sequence[Windows],
    groups: int,
    arithmetic: Arithmetic | None,
) -> Tensor:
    rank, (outputs, channels, *kernel) = len(axes), weight.shape
    grouped = ops.reshape(x, (x.shape[0], groups, 1, channels, *x.shape[2:]))
    order = (0, 1, 2, *range(4, 4 + rank), 3, *range(4 + rank, 4 + 2 * rank))
    patches = ops.transpose(windows_of(grouped, tuple(axes)), order)
    lines = (1, groups, outputs // groups, *[1] * rank)
    weight = ops.reshape(weight, (*lines, channels * math.prod(kernel)))
    bias = None if bias is None else ops.reshape(bias, lines)
    y = patch_product(patches, weight, bias, arithmetic)
    return ops.reshape(y, (x.shape[0], outputs, *y.shape[3:]))


def _patch_tiles(
    launcher: Launcher, shape: Shape, patches: Tensor, weight: Tensor, *others: Any
) -> Iterator[Tile]:
    """A tile's patches stay in the cache, unless so few would not repay a pass over the weights."""
    side, outputs = launcher.device.tile_side, shape[2]
    room = max(side * side // max(weight.shape[-1], outputs, 1), min(outputs, side // 2))
    return tiles(shape, (*reversed(range(3, len(shape))), 0, 1), room)


def _implicit_product(
    launcher: Launcher,
    dtype: DType,
    shape: Shape,
    patches: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    arithmetic: Arithmetic,
) -> Array | None:
    """`patch_product` by the CPU's own kernel, which reads the patches in place."""
    (batch, groups, outputs, *sizes), terms = shape, weight.shape[-1]
    operands = [patches, weight] if bias is None else [patches, weight, bias]
    if (
        launcher.device.name != "cpu"
        or not all(x.dtype.is_float for x in operands)
        or not gemm.computes(dtype, arithmetic, terms)
        or dtype is f64
        or not dtype.has_inf
        or arithmetic.ftz
        or math.prod(shape) * terms < gemm.COMPILED_TERMS
        or patches.shape[-1] > sizes[-1]  # The packer is fast only along the windows.
    ):
        return None
    from tensorsh.kernels.cpu.gemm import implicit  # Loading LLVM is slow.

    places, taps = range(2, len(shape)), range(len(shape), patches.ndim)
    joined = math.prod(sizes) < _LARGE_IMAGE
    order = (1, *taps, 0, *places) if joined else (0, 1, *taps, *places)
    lines = (groups, outputs) if joined else (1, groups, outputs)
    rows = Typed(weight.array.reshape((*lines, terms)), weight.dtype)
    columns = Typed(patches.array.transpose(order), patches.dtype)
    start = None if bias is None else launcher.compute(cast, bias, f32).array.reshape((*lines, 1))
    run, is_exact = Runner(*launcher), arithmetic.name == "exact"
    y = implicit.multiply(run, rows, columns, len(taps), start, dtype, is_exact)
    if y is not None and joined:
        y = launcher.device.copy(y.reshape((groups, outputs, batch, -1)).transpose(2, 0, 1, 3))
    return None if y is None else y.reshape(shape)


@composite("opaque", "", listed=False, lowering=Tiled(_patch_tiles, _implicit_product))
def patch_product(
    patches: Tensor, weight: Tensor, bias: Tensor | None, arithmetic: Arithmetic | None = None
) -> Tensor:
    """Patches of (N, groups, 1, *sizes, C, *kernel) times weights, as one matrix for each group."""
    _, groups, outputs, *ones, terms = weight.shape
    batch, _, _, *sizes = patches.shape[: 3 + len(ones)]
    places, taps = (0, 2, *range(3, 3 + len(ones))), range(3 + len(ones), patches.ndim)
    count = batch * math.prod(sizes)
    if dim.nonnegative(patches.shape[-1] - sizes[-1] - 1):  # Copy along the longer runs.
        columns = ops.reshape(
            ops.transpose(patches, (1, *places, *taps)), (groups, count, terms)
        ).mT
    else:
        columns = ops.reshape(ops.transpose(patches, (1, *taps, *places)), (groups, terms, count))
    start = None if bias is None else ops.reshape(bias, (groups, outputs, 1))
    rows = ops.reshape(weight, (groups, outputs, terms))
    y = ops.matmul(rows, columns, add=start, arithmetic=arithmetic)
    y = ops.reshape(y, (groups, outputs, batch, *sizes))
    return ops.transpose(y, (2, 0, 1, *range(3, y.ndim)))


def _transposed(
    shape: Shape, kernel: Sequence[int], stride: Axes, padding: Padding, extra: Axes, dilation: Axes
) -> tuple[list[Windows], Shape]:
    """The windows of the convolution that is transposed, and the spatial sizes of its input."""
    strides, dilations = counts("stride", stride, shape), counts("dilation", dilation, shape)
    extras = counts("output_padding", extra, shape, least=0)
    if any(n >= max(pair) for n, *pair in zip(extras, strides, dilations, strict=True)):
        raise TensorshError(
            f"`output_padding` {extras} must be below the stride {strides} "
            f"or the dilation {dilations}"
        )
    settings = (shape[2:], counts("kernel_size", tuple(kernel), shape), strides, dilations)
    axes = [
        Windows._make((*along, *pair))
        for *along, pair in zip(*settings, padding_pairs(padding, shape), strict=True)
    ]
    sizes = tuple(w.end - w.after + n for w, n in zip(axes, extras, strict=True))
    if any(dim.nonnegative(-size) for size in sizes):
        raise TensorshError(f"this padding leaves the spatial sizes {sizes} from shape {shape}")
    return axes, sizes


class _Phases(NamedTuple):
    """Along one axis of a transposed convolution, results a stride apart are reached by the same
    taps. They are a phase: a plain convolution with those taps, so no zeros are inserted.

    Neighbouring phases that read the same windows are computed together, as further channels.
    """

    places: slice  # Within a stride.
    first_taps: slice
    windows: Windows


def _period(axis: Windows) -> int:
    """The step between the taps of one phase."""
    return min(axis.stride // math.gcd(axis.stride, axis.dilation), axis.taps)


def _phases(axis: Windows, rows: int, width: int) -> Iterator[_Phases]:
    def describe(first: int) -> tuple[int, Windows]:
        taps = range(first, axis.taps, _period(axis))
        place = (first * axis.dilation - axis.before) % axis.stride
        before = (taps[-1] * axis.dilation - axis.before - place) // axis.stride
        dilation = axis.dilation // math.gcd(axis.stride, axis.dilation)
        return place - first, Windows(rows, len(taps), 1, dilation, before)

    for (shift, windows), run in groupby(range(_period(axis)), describe):
        if firsts := [first for first in run if first + shift < width]:
            start, stop = firsts[0], firsts[-1] + 1
            yield _Phases(slice(start + shift, stop + shift), slice(start, stop), windows)


def _by_phases(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    axes: Sequence[Windows],
    sizes: Shape,
    groups: int,
    arithmetic: Arithmetic | None,
) -> Tensor:
    """Each axis is split in two: the result's by the stride, and the kernel's by the period."""
    rank, batch, (outputs, channels, *_) = len(axes), x.shape[0], weight.shape
    widths = [
        n if dim.nonnegative(w.stride - n) else w.stride for w, n in zip(axes, sizes, strict=True)
    ]
    rows = [-(-n // width) for n, width in zip(sizes, widths, strict=True)]
    weight = ops.pad(weight, [(0, 0), (0, 0), *((0, -w.taps % _period(w)) for w in axes)])
    split = chain(*((-(-w.taps // _period(w)), _period(w)) for w in axes))
    weight = ops.reshape(weight, (outputs, channels, *split))
    start = None if bias is None else ops.zeros((), bias.dtype)
    dtype = ops.matmul(ops.zeros(1, x.dtype), ops.zeros(1, weight.dtype), add=start).dtype
    fill = 0 if bias is None else ops.reshape(bias, (outputs, *[1, 1] * rank))
    y = ops.full((batch, outputs, *chain(*zip(rows, widths, strict=True))), fill, dtype)
    for runs in product(*map(_phases, axes, rows, widths)):
        key = chain(*((slice(run.windows.taps - 1, None, -1), run.first_taps) for run in runs))
        taps = ops.transpose(weight[..., *key], (0, *range(3, y.ndim, 2), 1, *range(2, y.ndim, 2)))
        phases = taps.shape[1 : 1 + rank]
        taps = ops.reshape(taps, (outputs * math.prod(phases), *taps.shape[1 + rank :]))
        biases = None if bias is None else ops.repeat(bias, math.prod(phases))
        part = _correlated(x, taps, biases, [run.windows for run in runs], groups, arithmetic)
        part = ops.reshape(part, (batch, outputs, *phases, *rows))
        part = ops.transpose(part, (0, 1, *chain(*((2 + rank + k, 2 + k) for k in range(rank)))))
        places = chain(*((slice(None), run.places) for run in runs))
        y = part if list(phases) == widths else y.at[..., *places].set(part)
    return _cropped(ops.reshape(y, (batch, outputs, *map(mul, rows, widths))), sizes)


def spread_back(
    dy: Tensor, weight: Tensor, shape: Shape, axes: Sequence[Windows], groups: int, **options: Any
) -> Tensor:
    """The gradient of an input of this shape, from that of its convolution over these windows."""
    sizes = shape[2:]
    padding = [
        (w.before, dim.maximum(w.end - n, w.after)) for w, n in zip(axes, sizes, strict=True)
    ]
    extra = [n + after - w.end for w, n, (_, after) in zip(axes, sizes, padding, strict=True)]
    _, _, strides, dilations, *_ = zip(*axes, strict=True)
    dx: Tensor = conv_transpose(
        dy, weight, None, strides, padding, extra, groups, dilations, **options
    )
    return dx


def _of_weight(
    x: Tensor, dy: Tensor, axes: Sequence[Windows], groups: int, **options: Any
) -> Tensor:
    """A convolution with `dy` as its kernel. The batch and the channels change places, as do the
    stride and the dilation."""
    batch, channels, *sizes = x.shape
    x = ops.swapaxes(ops.reshape(x, (batch, groups, channels // groups, *sizes)), 0, 2)
    x = ops.reshape(x, (channels // groups, groups * batch, *sizes))
    padding = [(w.before, max(w.end - n, 0)) for w, n in zip(axes, sizes, strict=True)]
    _, kernel, strides, dilations, *_ = zip(*axes, strict=True)
    x = _cropped(x, [max(w.end, 0) for w in axes])
    dweight = conv(x, ops.swapaxes(dy, 0, 1), None, dilations, padding, strides, groups, **options)
    return ops.swapaxes(_cropped(dweight, kernel), 0, 1)


def _of_bias(dy: Tensor, **options: Any) -> Tensor:
    return ops.sum(dy, (0, *range(2, dy.ndim)), **options)


def _cropped(x: Tensor, sizes: Sequence[int]) -> Tensor:
    fits = all(dim.nonnegative(n - size) for n, size in zip(sizes, x.shape[2:], strict=True))
    return x if fits else x[..., *map(slice, sizes)]
