"""Fourier transforms"""

from __future__ import annotations

import math
from typing import Any, Literal

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.complexes import join, parts
from tensorsh.compiler.constants import number
from tensorsh.core.dtypes import c128, complex_of, f64, i64, widest
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite, known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, select
from tensorsh.ops.algorithms.library_calls import has_non_finite, library_call, nan_where
from tensorsh.ops.axes import check_axis
from tensorsh.ops.gradients import gathered

Norm = Literal["backward", "ortho", "forward"]

_OF_ADJOINT = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(name: str, x: Node, n: int | None, axis: int, norm: Norm | None) -> Node:
    axis = check_axis(axis, x.shape)
    size, dtype = x.shape[axis], complex_of(x.dtype)
    n = (2 * (size - 1) if name == "irfft" else size) if n is None else n
    if n < 1:
        raise TensorshError(f"`{name}` of shape {x.shape} needs `n` of at least 1, not {n}")
    reads, gives = (n // 2 + 1 if name == halved else n for halved in ("irfft", "rfft"))
    moved = views.move_axis(cast(x, f64 if name == "rfft" else c128), axis, x.ndim - 1)
    count = math.prod(moved.shape[:-1])
    rows = views.along(views.reshape(moved, (count, size)), 1, slice(reads))
    if size < reads:
        padding = views.broadcast(number(0, rows.dtype), (count, reads - size))
        rows = views.concatenate([rows, padding], 1)
    if name == "irfft":  # NumPy ignores these imaginary parts, and cuFFT may not.
        (real, imag), twice = parts(rows), views.positions((reads,)) * 2
        rows = join(real, select(twice.eq(0) | twice.eq(number(n, i64)), 0, imag))
        dtype = dtype.part
    lost = has_non_finite(rows, [1])
    (y,) = library_call(
        f"fft.{name}", [select(lost, 0, rows)], widest(dtype), [(gives,)], n=n, norm=norm
    )
    y = views.reshape(cast(nan_where(lost, y), dtype), (*moved.shape[:-1], gives))
    return views.move_axis(y, x.ndim - 1, axis)


def _resized(dx: Tensor, x: Tensor, axis: int) -> Tensor:
    """Undo the padding or the cut that `n` made."""
    axis %= x.ndim
    if dx.shape[axis] >= x.shape[axis]:
        return dx[(*[slice(None)] * axis, slice(x.shape[axis]))]
    return ops.pad(dx, [(0, m - n) for m, n in zip(x.shape, dx.shape, strict=True)])


@known_as("fft.fft(x, n, axis, norm)", mindspore="")
@op("opaque", "fft(f32([1, 2, 3, 4]))", takes_complex=True, by_library=True)
def fft(x: Node, n: int | None = None, axis: int = -1, norm: Norm | None = None) -> Node:
    """The discrete Fourier transform along an axis, which is cut or padded with zeros to `n`.

    `norm` says which direction divides by `n`: "backward" by default, "forward", or "ortho" for
    both by its square root.
    """
    return _transform("fft", x, n, axis, norm)


fft.defvjp(
    lambda dy, y, x, n, axis, norm: _resized(ops.ifft(dy, n, axis, _OF_ADJOINT[norm]), x, axis)
)


@known_as("fft.ifft(x, n, axis, norm)", mindspore="")
@op("opaque", "ifft(c64([10, -2+2j, -2, -2-2j]))", takes_complex=True, by_library=True)
def ifft(x: Node, n: int | None = None, axis: int = -1, norm: Norm | None = None) -> Node:
    """The inverse of `fft`."""
    return _transform("ifft", x, n, axis, norm)


ifft.defvjp(lambda dy, y, x, n, axis, norm: _resized(fft(dy, n, axis, _OF_ADJOINT[norm]), x, axis))


@known_as("fft.rfft(x, n, axis, norm)", mindspore="")
@op("opaque", "rfft(f32([1, 2, 3, 4]))", by_library=True)
def rfft(x: Node, n: int | None = None, axis: int = -1, norm: Norm | None = None) -> Node:
    """The first `n // 2 + 1` values of the `fft` of real values. The rest mirror them."""
    return _transform("rfft", x, n, axis, norm)


@rfft.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, n: int | None, axis: int, norm: Any) -> Tensor:
    return _resized(ifft(dy, n or x.shape[axis], axis, _OF_ADJOINT[norm]), x, axis)


@known_as("fft.irfft(x, n, axis, norm)", mindspore="")
@op("opaque", "irfft(c64([10, -2+2j, -2]))", takes_complex=True, by_library=True)
def irfft(x: Node, n: int | None = None, axis: int = -1, norm: Norm | None = None) -> Node:
    """The inverse of `rfft`: `n` real values, by default an even number of them."""
    return _transform("irfft", x, n, axis, norm)


@irfft.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, n: int | None, axis: int, norm: Any) -> Tensor:
    dx = rfft(dy, None, axis, _OF_ADJOINT[norm])
    bins = ops.reshape(ops.arange(dx.shape[axis]), (-1, *[1] * (x.ndim - 1 - axis % x.ndim)))
    is_mirrored = (bins > 0) & (2 * bins < y.shape[axis])
    return _resized(ops.where(is_mirrored, 2 * dx, dx), x, axis)


@op("view", "", listed=False)
def frames(x: Node, length: int, hop: int) -> Node:
    """Overlapping runs of the last axis, along a new last axis."""
    return views.windows(x, x.ndim - 1, (x.shape[-1] - length) // hop + 1, length, hop, 1)


frames.defvjp(lambda dy, y, x, *sizes: gathered(dy, x, lambda places: frames(places, *sizes)))


@known_as(
    torch="stft(x, n_fft, hop_length, win_length, window, center, pad_mode, normalized, onesided, "
    "return_complex=True) if x.ndim <= 2"
)
@composite(
    "opaque", "abs(stft(sin(arange(32, dtype=f32)), 8, 8))", takes_complex=True, by_library=True
)
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: Literal["reflect", "constant", "replicate", "circular"] = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
) -> Tensor:
    """The short-time Fourier transform of the last axis, of shape (..., frequencies, frames).

    A frame of `n_fft` samples starts every `hop_length`, by default a quarter of that, and is
    multiplied by `window`. Without `return_complex`, a last axis holds the two parts.
    """
    hop, length = n_fft // 4 if hop_length is None else hop_length, win_length or n_fft
    margin, samples = n_fft // 2 * center, x.shape[check_axis(-1, x.shape)]
    if not 0 < n_fft <= samples + 2 * margin:
        raise TensorshError(f"a frame of {n_fft} samples does not fit a signal of shape {x.shape}")
    if hop < 1:
        raise TensorshError(f"`hop_length` must be at least 1, not {hop}")
    if win_length is not None and not 0 < win_length <= n_fft:
        raise TensorshError(f"`win_length` must be from 1 to `n_fft`, {n_fft}, not {win_length}")
    if window is not None and window.shape != (length,):
        raise TensorshError(
            f"`window` must have shape ({length},), not {window.shape}",
            "a window that is shorter than `n_fft` needs `win_length`",
        )
    is_complex = x.dtype.is_complex or (window is not None and window.dtype.is_complex)
    if onesided and is_complex:
        raise TensorshError("the spectrum of complex values has two sides", "leave out `onesided`")
    mode = {"replicate": "edge", "circular": "wrap"}.get(pad_mode, pad_mode)
    padded = ops.pad(x, [*[(0, 0)] * (x.ndim - 1), (margin, margin)], mode)
    taper = ops.ones(length) if window is None else ops.cast(window, widest(window.dtype))
    taper = ops.pad(taper, ((n_fft - length) // 2, (n_fft - length + 1) // 2))
    tapered = frames(ops.cast(padded, widest(x.dtype)), n_fft, hop) * taper
    transform = fft if is_complex or onesided is False else rfft
    y = ops.cast(transform(tapered, norm="ortho" if normalized else None), complex_of(x.dtype)).mT
    return y if return_complex else ops.stack([y.real, y.imag], -1)
