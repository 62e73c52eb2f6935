"""A device's fastest product of floats that its BLAS does not take as they are stored."""

from __future__ import annotations

from tensorsh.core.dtypes import DType, f32, holds, tf32
from tensorsh.kernels.device import Array
from tensorsh.kernels.matmul import formulas
from tensorsh.kernels.matmul.runner import Runner, Typed
from tensorsh.kernels.matmul.tiling import Place, in_tiles, is_thin, panels, tile_side


class NativeProduct:
    def __init__(self, run: Runner, left: DType, right: DType, dtype: DType) -> None:
        self.run, self.left, self.right, self.dtype = run, left, right, dtype
        # The narrowest that holds both operands is the fastest, but TF32 must be asked for.
        self.common = next(
            dtype
            for dtype in run.device.blas_dtypes
            if (left is right is tf32 if dtype is tf32 else holds(dtype, left))
            and holds(dtype, right)
        )
        self.stored = f32 if self.common is tf32 else self.common
        # BLAS gives f32 for narrow operands, so a narrow result always needs rounding.
        self.converts = dtype.is_narrow or not (left is right is self.stored is dtype)

    def __call__(self, a: Array, b: Array) -> Array:
        return in_tiles(self.run.device, tile_side(self.run.device, a, b), self._tile, a, b)

    def _tile(self, where: Place, a: Array, b: Array) -> Array:
        sums = Typed(self._sums(a, b), f32)
        return (
            sums.array if self.dtype is f32 else self.run(formulas.converted, sums, self.dtype)[0]
        )

    def _sums(self, a: Array, b: Array) -> Array:
        if self.common is f32 and is_thin(a, b):
            rows = Typed(a[..., None, :], self.left)
            columns = Typed(b.swapaxes(-1, -2)[..., None, :, :], self.right)
            return self.run(formulas.f32_dot, rows, columns, axis=-1)[0][..., 0]
        first, *others = panels(a, b, 4 * self.run.device.tile_side)
        total = self._panel_product(*first)
        for panel in others:
            part = self._panel_product(*panel)
            (total,) = self.run(formulas.added, Typed(total, f32), Typed(part, f32))
        return total

    def _panel_product(self, a: Array, b: Array) -> Array:
        a, b = (
            x.array
            if x.dtype is self.stored
            else self.run.in_same_layout(formulas.converted, x, self.stored)[0]
            for x in (Typed(a, self.left), Typed(b, self.right))
        )
        return self.run.device.blas_product(a, b, self.common)
