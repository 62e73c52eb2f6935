"""The product of matrices of which one or both are quantised."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from tensorsh.core.arithmetic import EXACT, Arithmetic
from tensorsh.core.dtypes import DType, f32, f64
from tensorsh.diagnosis.quantized import Quantized
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Shape
from tensorsh.ops.comparisons import where
from tensorsh.ops.conversions import cast
from tensorsh.ops.creation import zeros
from tensorsh.ops.floats import isfinite
from tensorsh.ops.products import matmul
from tensorsh.ops.quantization import dequantized
from tensorsh.ops.schemes import block_counts
from tensorsh.ops.shapes import concatenate, repeat, reshape, swapaxes

Factor = Quantized | Tensor

_F32_DIGITS = f32.fraction_bits + 1


def product(a: Factor, b: Factor, dtype: DType, arithmetic: Arithmetic) -> Any:
    if a.shape[-1:] != b.shape[-2:][:1] or not a.shape:  # `matmul` says what is wrong.
        return matmul(*(x if isinstance(x, Tensor) else x.values for x in (a, b)))
    if arithmetic.name == "exact":
        nests = (x if isinstance(x, Tensor) else x.operands for x in (a, b))
        return exact_matmul(*nests, (_digits(a), _digits(b)), dtype, arithmetic)
    if isinstance(a, Quantized) and isinstance(b, Quantized) and _share_a_unit(a, b):
        return cast(_by_segments(a, b, arithmetic), dtype)
    # A weight-only kernel restores the weights to the dtype of the activations.
    common = next((x.dtype for x in (a, b) if isinstance(x, Tensor) and x.dtype.is_float), None)
    common = common if common and common.bits > 8 else None
    left, right = (x if isinstance(x, Tensor) else x.restored(common) for x in (a, b))
    return matmul(left, right, dtype=dtype, arithmetic=arithmetic)


@composite("opaque", "quantize(ones((1, 2)), i8) @ ones(2, f32)", listed=False)
def exact_matmul(a: Any, b: Any, digits: Shape, dtype: DType, arithmetic: Arithmetic) -> Any:
    """Each factor is a tensor, or the operands of `dequantized`, with so many significant bits.

    One that f32 cannot hold is split into two that it can, which makes more terms of one exact sum.
    """
    a, b = (x if isinstance(x, Tensor) else dequantized(f64, *x) for x in (a, b))
    if max(digits) > 2 * _F32_DIGITS:
        return cast(matmul(cast(a, f64), cast(b, f64), arithmetic=arithmetic), dtype)
    split_a, split_b = (count > _F32_DIGITS for count in digits)
    (a_high, a_finite, a_low), (b_high, b_finite, b_low) = _halves(a), _halves(b)
    pairs = [(a_high, b_high)]
    pairs += [(a_low, b_finite)] * split_a + [(a_finite, b_low)] * split_b
    pairs += [(a_low, b_low)] * (split_a and split_b)
    left = concatenate([x for x, _ in pairs], -1)
    right = concatenate([y for _, y in pairs], -min(2, b.ndim))
    return matmul(left, right, dtype=dtype, arithmetic=arithmetic)


def _halves(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The nearest f32; a finite copy for the cross terms, since inf * 0 is NaN; and the rest."""
    high = cast(x, f32)
    finite = isfinite(high)
    return high, where(finite, high, 0), where(finite, cast(cast(x, f64) - high, f32), 0)


def _digits(x: Factor) -> int:
    """The most significant bits that an element's value can have."""
    if isinstance(x, Tensor):
        return x.dtype.fraction_bits + 1 if x.dtype.is_float else x.dtype.bits
    factors = [x.scale, x.global_scale, x.values if x.values.dtype.is_float else None]
    whole = _F32_DIGITS if x._scheme.levels else x._scheme.bits
    return sum(_digits(y) for y in factors if y is not None) + whole * (factors[2] is None)


def _share_a_unit(a: Quantized, b: Quantized) -> bool:
    """Whether hardware could multiply their values as they are stored."""
    alike = a.values.dtype.is_float == b.values.dtype.is_float
    return alike and not (a._scheme.levels or b._scheme.levels)


def _by_segments(a: Quantized, b: Quantized, arithmetic: Arithmetic) -> Any:
    """Each run of terms that shares both scales is summed, scaled and added to an f32 total."""
    left, right = _Lines(a), _Lines(b.mT if len(b.shape) > 1 else b)
    terms, total = a.shape[-1], zeros((), f32)
    starts = {*range(0, terms, left.side), *range(0, terms, right.side)}
    for start, stop in pairwise([*sorted(starts), terms]):
        (x, x_scale), (y, y_scale) = left.segment(start, stop), right.segment(start, stop)
        if a.values.dtype.is_float:
            partial = matmul(x, swapaxes(y, -2, -1), dtype=f32, arithmetic=arithmetic)
        else:  # An integer unit rounds nothing, and nor does f64 on these whole numbers.
            partial = cast(matmul(x, swapaxes(y, -2, -1), arithmetic=EXACT), f32)
        total = ops.fma(partial, x_scale * swapaxes(y_scale, -2, -1), total)
    for factor in (a.global_scale, b.global_scale):
        total = total if factor is None else total * factor
    return reshape(total, (*total.shape[:-2], *a.shape[-2:-1], *b.shape[1:][-1:]))


class _Lines:
    """A quantised factor as rows of terms, with a scale for each block of each row."""

    def __init__(self, q: Quantized) -> None:
        self.values, self.side = reshape(q.values, _as_matrix(q.shape)), q.block[-1]
        self.scale = cast(self._by_row(q, q.scale), f32)
        self.zero = None if q.zero is None else self._by_row(q, q.zero)

    def segment(self, start: int, stop: int) -> tuple[Tensor, Tensor]:
        values, block = self.values[..., start:stop], start // self.side
        values = values if values.dtype.is_float else cast(values, f64)
        values = values if self.zero is None else values - self.zero[..., block : block + 1]
        return values, self.scale[..., block : block + 1]

    def _by_row(self, q: Quantized, x: Tensor) -> Tensor:
        x = reshape(x, _as_matrix(block_counts(q.shape, q.block)))
        for axis, side in enumerate(_as_matrix(q.block)[:-1]):
            x = repeat(x, side, axis)
        rows: Tensor = x[tuple(map(slice, self.values.shape[:-1]))]
        return rows


def _as_matrix(shape: Shape) -> Shape:
    return shape if len(shape) > 1 else (1, *shape)
