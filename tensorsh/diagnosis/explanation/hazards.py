"""What one op did to its operands, seen by comparing its result with the same op in f64."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from typing import Literal, NamedTuple

import numpy as np

from tensorsh.compiler.constants import WeakScalars, as_float
from tensorsh.core.dtypes import DType, f64
from tensorsh.diagnosis.explanation.errors import Error, Sides
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.ops.distance import last_to_fit

Kind = Literal["nan", "inf", "wrap", "saturate", "flush", "absorb", "cancel"]

# The share of elements past which these are more than everyday rounding.
_SHARES = {"absorb": 0.02, "cancel": 0.1}
_FEW_BITS = 3
_MAGNIFIED_ULPS = 16
FAR = 2.0**62  # Near the ends of 64 bits f64 cannot say what fits, but a wrap is off by more.


class Hazard(NamedTuple):
    kind: Kind
    elements: int
    position: int  # The flat position of the first such element.
    operands: list[tuple[float, DType]]  # An elementwise op's operands at that element.
    exact: float


class Inspection(Sides):
    """One result of one op.

    `run_exact` gives the op in f64 on these very operands. That costs as much as the shadow did,
    so it runs only once a cheaper test has found something.
    """

    def __init__(
        self,
        op: AnyOp,
        operands: list[Tensor | WeakScalars],
        result: Tensor,
        got: HostArray,
        want: HostArray,
        run_exact: Callable[[], HostArray],
    ) -> None:
        super().__init__(result, got, want)
        self.op, self.operands, self._run_exact = op, operands, run_exact
        self.elementwise = op.kind in ("elementwise", "cast") and not result.dtype.is_complex
        self.mask: HostArray = np.zeros(0, bool)

    @cached_property
    def exact(self) -> HostArray:
        return self._run_exact().astype(float, copy=False)

    @cached_property
    def values(self) -> list[HostArray]:
        """The operands. Those of an elementwise op broadcast against the result's shape."""
        return [
            x.values()
            if isinstance(x, Tensor)
            else np.reshape([v if type(v) is complex else as_float(v) for v in x.values], x.shape)
            for x in self.operands
        ]

    @cached_property
    def false_zeros(self) -> HostArray | None:
        """Where the result is zero and its shadow is not, if anywhere."""
        zeros: HostArray = self.got == 0
        if np.count_nonzero(zeros):
            zeros &= self.want != 0
        return zeros if np.count_nonzero(zeros) else None

    @np.errstate(all="ignore")
    def worst_hazard(self, error: Error) -> Hazard | None:
        """Afterwards, `mask` holds its elements."""
        for kind, mask in self._of_floats(error) if self.dtype.is_inexact else self._of_integers():
            if (elements := int(np.count_nonzero(mask))) > _SHARES.get(kind, 0) * mask.size:
                self.mask, first = mask, int(mask.argmax())
                if self.dtype.is_complex:
                    elements = int(np.count_nonzero(mask[::2] | mask[1::2]))
                return Hazard(kind, elements, first, self._at(first), self.exact[first].item())
        return None

    def _at(self, position: int) -> list[tuple[float, DType]]:
        if not self.elementwise:
            return []
        dtypes = [x.dtype if isinstance(x, Tensor) else f64 for x in self.operands]
        elements = [np.broadcast_to(x, self.shape).flat[position].item() for x in self.values]
        return list(zip(elements, dtypes, strict=True))

    def _of_integers(self) -> Iterator[tuple[Kind, HostArray]]:
        if not self.dtype.is_integer:
            return
        value, true, dtype = self.got.astype(float), self.exact, self.dtype
        beyond = ~((true > dtype.min - 1.0) & (true < dtype.max + 1.0)) & (value != true)
        if self.operands and self._starts_as_float():
            yield "saturate", beyond
        else:
            yield "wrap", ~(abs(value - true) < FAR) if dtype.bits == 64 else beyond

    def _starts_as_float(self) -> bool:
        first = self.operands[0]
        return (first.dtype if isinstance(first, Tensor) else first.default_dtype).is_float

    def _of_floats(self, error: Error) -> Iterator[tuple[Kind, HostArray]]:
        got, dtype = self.got, self.dtype.part
        # What comes out of an operand's NaN or inf, or is asked for by name, is not made here.
        if error.nonfinite:
            if (nans := np.isnan(got)).any():
                yield "nan", nans & ~(self._had(np.isnan) & np.isnan(self.exact))
            yield "inf", np.isinf(got) & (np.isfinite(self.exact) | ~self._had(_is_special))
        if error.peak > dtype.max:
            yield "saturate", np.isfinite(got) & (abs(self.exact) > last_to_fit(dtype))
        zeros = self.false_zeros
        if zeros is not None and (abs(self.want[zeros]) < 2 * dtype.smallest_subnormal).any():
            yield "flush", zeros & (self.exact != 0) & np.isfinite(self.exact)
        if self.dtype.is_complex:  # A part may well be zero, or vanish beside the other.
            return
        if self.op.never_zero and not got.all():  # This shows a flush in f64 itself.
            yield "flush", (got == 0) & ~self._had(lambda x: _is_special(x) | (x == 0))
        if self.op.signs:
            yield from self._of_addition(self.op.signs)

    def _of_addition(self, signs: tuple[int, int]) -> Iterator[tuple[Kind, HostArray]]:
        a, b = (x if sign > 0 else -x for x, sign in zip(self.values, signs, strict=True))
        got, dtype = self.got.reshape(self.shape), self.dtype
        is_a, is_b = got == a, got == b
        if np.count_nonzero(is_a | is_b) > _SHARES["absorb"] * got.size:
            kept_one = (is_a & (b != 0)) | (is_b & (a != 0))
            yield "absorb", np.ravel(kept_one & (got != 0) & np.isfinite(got))
        # Where bits cancel, either addend is as large as the other.
        magnitude, addend = abs(got), abs(a if a.size >= b.size else b)
        shrunk = np.ravel(magnitude < addend * 2.0**-_FEW_BITS)
        if np.count_nonzero(shrunk) > _SHARES["cancel"] * shrunk.size:
            half_lost = (magnitude < addend * 2.0 ** -((dtype.fraction_bits + 1) / 2)) & (got != 0)
            spacing = np.maximum(abs(self.want), dtype.smallest_normal) * dtype.eps
            magnified = abs(self.got - self.want) > _MAGNIFIED_ULPS * spacing
            yield "cancel", shrunk & (magnified | np.ravel(half_lost))

    def _had(self, test: Callable[[HostArray], HostArray]) -> HostArray:
        """Where an operand that the element depends on passes a test."""
        shape = self.shape if self.elementwise else self.got.shape
        found = [test(x) if self.elementwise else test(x).any() for x in self.values]
        return np.broadcast_to(reduce(operator.or_, found, np.array(not found)), shape).ravel()


def _is_special(x: HostArray) -> HostArray:
    special: HostArray = ~np.isfinite(x)
    return special
