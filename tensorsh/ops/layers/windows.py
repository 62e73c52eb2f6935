"""Where the windows of a convolution or a pool lie, and a view of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorsh.compiler import views
from tensorsh.compiler.constants import number
from tensorsh.core import dim
from tensorsh.core.errors import TensorshError
from tensorsh.ir.op import op
from tensorsh.kernels.node import Node, Shape
from tensorsh.ops.layers.arguments import counts, per_axis, spatial

# A number, one for each axis, a pair (before, after) for each axis, "same" or "valid".
Padding = Any

_LONGEST_AXIS = 1 << 60


class Windows(NamedTuple):
    """Along one axis, tap `t` of window `w` is at `w * stride + t * dilation - before`."""

    number: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int = 0  # The padding that was asked for. The last window may end short of it, or past.

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def end(self) -> int:
        """The place after the last tap."""
        return (self.number - 1) * self.stride + self.span - self.before


def padding_pairs(padding: Padding, shape: Shape) -> tuple[tuple[int, int], ...]:
    sides = per_axis("padding", padding, shape)
    pairs = tuple(tuple(x) if isinstance(x, list | tuple) else (x, x) for x in sides)
    if any(len(x) != 2 or any(dim.kind_of(n) is not int or n < 0 for n in x) for x in pairs):
        raise TensorshError(
            "`padding` must be integers from 0 up",
            "give one, one for each spatial axis, or a pair (before, after) for each",
        )
    return pairs


def sliding(
    shape: Shape,
    kernel: int | Shape,
    stride: int | Shape,
    padding: Padding,
    dilation: int | Shape,
    ceil_mode: bool = False,
) -> tuple[Windows, ...]:
    """The windows along each spatial axis of this shape."""
    sizes, kernel = spatial(shape), counts("kernel_size", kernel, shape)
    strides, dilations = counts("stride", stride, shape), counts("dilation", dilation, shape)
    named = isinstance(padding, str)
    if named and padding not in ("same", "valid"):
        raise TensorshError(f'`padding` may be "same" or "valid", but not "{padding[:40]}"')
    pairs = padding_pairs(0 if named else padding, shape)
    found = []
    for size, taps, step, gap, pair in zip(sizes, kernel, strides, dilations, pairs, strict=True):
        (before, after), span = pair, (taps - 1) * gap + 1
        if named and padding == "same":
            total = dim.maximum((size - 1) // step * step + span - size, 0)
            before, after = total // 2, total - total // 2
        room = size + before + after - span
        if ceil_mode:  # A last window may overhang, if it starts before the padding at the end.
            room = dim.maximum(room, dim.minimum(room + step - 1, size + before - 1))
        if dim.nonnegative(-room - 1):
            raise TensorshError(
                f"a kernel of {kernel} does not fit in the spatial sizes {sizes}",
                f"it spans {span} along an axis of {size + before + after}, padding included",
            )
        if dim.nonnegative(size + before + after + step + gap - _LONGEST_AXIS):
            raise TensorshError("a stride, dilation or padding is past the limit of 2**60")
        found.append(Windows(room // step + 1, taps, step, gap, before, after))
    return tuple(found)


def onnx_attributes(axes: Sequence[Windows]) -> dict[str, Shape]:
    _, taps, strides, dilations, before, after = zip(*axes, strict=True)
    return {
        "kernel_shape": taps,
        "strides": strides,
        "dilations": dilations,
        "pads": before + after,
    }


@op("opaque", "", listed=False, selects=True)
def windows_of(x: Node, axes: Any, fill: Any = 0) -> Node:
    """The windows along the last axes, as (..., *windows, *taps), with `fill` outside `x`.

    Only the padding is a copy.
    """
    first = x.ndim - len(axes)
    for axis, windows in enumerate(axes, first):
        size = x.shape[axis]
        start, stop = (
            dim.minimum(dim.maximum(at, 0), size) for at in (-windows.before, windows.end)
        )
        length = windows.end + windows.before
        ahead = dim.minimum(dim.maximum(windows.before, 0), length)
        head, tail = (
            [views.broadcast(number(fill, x.dtype), (*x.shape[:axis], n, *x.shape[axis + 1 :]))]
            * (not dim.nonnegative(-n))
            for n in (ahead, length - ahead - (stop - start))
        )
        x = views.along(x, axis, slice(start, stop))
        x = views.concatenate([*head, x, *tail], axis) if head or tail else x
    for axis, windows in enumerate(axes, first):
        x = views.windows(x, axis, *windows[:4])
    return x
