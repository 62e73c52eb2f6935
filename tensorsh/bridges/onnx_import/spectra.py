"""Fourier transforms and determinants. ONNX holds a complex number as a last axis of two."""

from __future__ import annotations

from typing import Any

from tensorsh.bridges.onnx_import.converter import NodeInfo, Number, as_dtype, axis_in, imports
from tensorsh.core.dtypes import f32
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor


def _numbers(x: Tensor) -> Any:
    x = as_dtype(x, f32) if x.dtype.is_narrow else x
    return x[..., 0] if x.shape[-1] == 1 else ops.complex(x[..., 0], x[..., 1])


def _pairs(z: Tensor, like: Tensor) -> Tensor:
    return as_dtype(ops.stack([ops.real(z), ops.imag(z)], -1), like.dtype)


@imports("DFT", pinned=True)
def _transform(
    x: Tensor,
    length: Number = None,
    axis: Number = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    call: NodeInfo,
) -> Any:
    axis = axis_in((1 if call.opset < 20 else -2) if axis is None else axis, x.ndim)
    name = "i" * bool(inverse) + "r" * bool(onesided) + "fft"
    y = getattr(ops, name)(_numbers(x), length, axis)
    return as_dtype(y[..., None], x.dtype) if name == "irfft" else _pairs(y, x)


@imports("STFT", pinned=True)
def _short_time_transform(
    x: Tensor,
    step: Number,
    window: Tensor | None = None,
    length: Number = None,
    *,
    onesided: int = 1,
) -> Any:
    length = window.size if window is not None else x.shape[1] if length is None else length
    y = ops.stft(_numbers(x), length, step, window=window, center=False, onesided=bool(onesided))
    return _pairs(y.mT, x)


@imports("Det")
def _determinant(x: Tensor) -> Any:
    return as_dtype(ops.det(x), x.dtype)
