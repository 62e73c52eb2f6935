"""A quantised tensor, and what it lost."""

from __future__ import annotations

from typing import Any

from tensorsh.core.dtypes import DType, f32
from tensorsh.core.shown import Encoded
from tensorsh.ir import ambient
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Shape
from tensorsh.ops.axes import check_axis
from tensorsh.ops.quantization import dequantized
from tensorsh.ops.schemes import Scheme
from tensorsh.ops.shapes import transpose
from tensorsh.runtime.context import Context


class Quantized(Encoded):
    values: Tensor
    scale: Tensor
    zero: Tensor | None
    global_scale: Tensor | None
    block: Shape
    # A trace on placeholders has none of the figures below.
    bits: float  # For each value, scales included.
    nbytes: int  # When packed.
    rel_l2: float
    sqnr: float
    max_abs: float
    _scheme: Scheme
    _source: DType

    __array_ufunc__ = None  # So that a NumPy array on the left of `@` gives way.

    @property
    def restored_dtype(self) -> DType:
        """The original's dtype if that is a float of over 8 bits, and else f32."""
        return self._source if self._source.is_float and self._source.bits > 8 else f32

    @property
    def operands(self) -> tuple[Any, ...]:
        """The arguments of `dequantized`, after the dtype."""
        return (
            self.values,
            self.scale,
            self.block,
            self.zero,
            self.global_scale,
            self._scheme.levels,
        )

    def restored(self, dtype: DType | None = None) -> Tensor:
        result: Tensor = dequantized(dtype or self.restored_dtype, *self.operands)
        return result

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def T(self) -> Quantized:
        return self._transposed(tuple(reversed(range(self.values.ndim))))

    @property
    def mT(self) -> Quantized:
        rows = check_axis(-2, self.shape)
        return self._transposed((*range(rows), rows + 1, rows))

    def __matmul__(self, other: Any) -> Any:
        return ambient.enter(_product, self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return ambient.enter(_product, other, self)

    def _transposed(self, order: Shape) -> Quantized:
        block = tuple(self.block[axis] for axis in order)
        tensors = {name: x for name, x in vars(self).items() if isinstance(x, Tensor) and x.ndim}
        turned = {name: transpose(x, order) for name, x in tensors.items()}
        scheme = self._scheme._replace(block=block)
        return Quantized(**vars(self) | turned | {"block": block, "_scheme": scheme})


def _product(context: Context, a: Any, b: Any) -> Any:
    return context.apply("matmul", a, b)
