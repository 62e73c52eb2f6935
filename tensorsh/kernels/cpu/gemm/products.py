"""The `native` and `exact` products of `kernels.matmul`, on the blocked kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorsh.core.dtypes import DType, bf16, bool_, f32, f64
from tensorsh.kernels.cpu import jit, memory
from tensorsh.kernels.cpu.gemm import compensated
from tensorsh.kernels.cpu.gemm.codegen import Method
from tensorsh.kernels.cpu.gemm.launch import launch
from tensorsh.kernels.device import Array
from tensorsh.kernels.matmul import exact, formulas
from tensorsh.kernels.matmul.runner import Runner, Typed
from tensorsh.kernels.matmul.tiling import is_thin, result_shape
from tensorsh.kernels.node import Node

WORTH_REDOING_ALL = 1 / 32  # The share of the results that is in doubt.


@dataclass
class NativeProduct:
    run: Runner
    left: DType
    right: DType
    dtype: DType

    def __call__(self, a: Array, b: Array) -> Array:
        result = Typed(memory.allocate(result_shape(a, b), self.dtype), self.dtype)
        native([Typed(a, self.left), Typed(b, self.right)], result, self.run.options.threads)
        return result.array


class ExactProduct(exact.ExactProduct):
    """The estimate and its bound come from one pass. A few results in doubt are redone by
    compensated sums, and many by the same kernel in fixed point."""

    def __call__(self, a: Array, b: Array, addend: Array | None = None) -> Array:
        shape, threads = result_shape(a, b), self.run.options.threads
        result, doubtful = memory.allocate(shape, self.dtype), memory.allocate(shape, bool_)
        operands, rounded = self._typed(a, b), Typed(result, self.dtype)
        addends = [] if addend is None else [Typed(addend, f32)]
        ties = often_ties(self.left, self.right, self.dtype)
        quanta = self._quanta(a, b) if ties and not is_thin(a, b) else []
        inputs = [*operands, *(Typed(x, f64) for x in quanta), *addends]
        launch(estimate(self.dtype), inputs, [rounded, Typed(doubtful, bool_)], threads)
        count = np.count_nonzero(doubtful)
        if count > doubtful.size * WORTH_REDOING_ALL:
            norms = map(np.sqrt, self._by_line(formulas.row_squares, a, b))
            self._redo_all(
                a, b, addend, doubtful, result, [*norms, *(quanta or self._quanta(a, b))]
            )
        elif count:
            self.redo(a, b, addend, np.flatnonzero(doubtful), result)
        return result

    def redo(self, a: Array, b: Array, addend: Array | None, places: Array, result: Array) -> None:
        """Compute the results at these flat places, one by one."""
        addends = [] if addend is None else [Typed(addend, f32)]
        arrays = [*self._typed(a, b), Typed(result, self.dtype), *addends]
        places = compensated.redo(arrays, places, self.run.options.threads)
        if places.size:
            self._redo_each(a, b, addend, places, result)

    def _from_digits(self, a: Array, b: Array, digits: exact.Digits, *known: Typed) -> Array:
        if is_thin(a, b):
            return super()._from_digits(a, b, digits, *known)
        tile = Typed(memory.allocate(result_shape(a, b), self.dtype), self.dtype)
        finish = _rounded_digits, digits.places, digits.radix
        method = Method(f64, finish, places=digits.places, radix=digits.radix)
        inputs = [*self._typed(a, b), Typed(1 / digits.scale, f64), *known]
        launch(method, inputs, [tile], self.run.options.threads)
        return tile.array


def native(
    inputs: Sequence[Typed], result: Typed, threads: int | None, tables: Sequence[Array] = ()
) -> None:
    """Fill the result from `a`, `b` and any f32 addend."""
    total = f64 if result.dtype is f64 else f32
    can_pair = total is f32 and "+avx512bf16" in jit.host().features
    paired = can_pair and inputs[0].dtype is inputs[1].dtype is bf16
    method = Method(total, (_rounded, result.dtype), paired=paired)
    if launch(method, inputs, [result], threads, tables):  # It may have flushed a subnormal.
        launch(method._replace(paired=False), inputs, [result], threads, tables)


def estimate(dtype: DType) -> Method:
    """Its outputs are the rounded results, and which of them are in doubt."""
    return Method(f64, (_rounded_within, dtype), norms=True)


def often_ties(left: DType, right: DType, dtype: DType) -> bool:
    """Short products in a long result often tie. Their quanta show that they have no error."""
    return left.fraction_bits + right.fraction_bits < dtype.fraction_bits


def _rounded(dtype: DType, total: Node, addend: Node | None = None) -> list[Node]:
    return formulas.converted(total + addend if addend else total, dtype)


def _rounded_within(dtype: DType, *nodes: Node) -> list[Node]:
    """Any addend comes last, and is the only f32."""
    addend = nodes[-1] if nodes[-1].dtype is f32 else None
    return formulas.rounded_within(dtype, addend, *(x for x in nodes if x is not addend))


def _rounded_digits(places: int, radix: float, *nodes: Node) -> list[Node]:
    unit, *known = nodes[places:]
    scale = 1 / unit
    sums = (total * scale for total in nodes[:places])
    return formulas.rounded_digits(places, radix, scale, *sums, *known)
