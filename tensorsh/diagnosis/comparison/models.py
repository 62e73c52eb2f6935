"""Simple functions of `want` that `got` could be, and the choice among them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import f32, f64
from tensorsh.diagnosis.comparison.evidence import WITNESSES, Sample
from tensorsh.diagnosis.measures import scanning
from tensorsh.diagnosis.measures.summary import summarize
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, Shape, maximum, minimum
from tensorsh.ops.distance import Pair, count
from tensorsh.runtime.runtime import Runtime

_MOST_AXES = 6
_BITS_OVER_A_RIVAL = 12
_BITS_PER_DIGIT = math.log2(10)
_OUTLIER = 16  # Times the mean of the noise.


class _Model(NamedTuple):
    claim: str
    predicted: HostArray  # For the sample.
    function: Callable[..., Node]  # Predicts the whole tensor from `want` and the arguments.
    arguments: tuple[Any, ...]
    parameters: int = 0  # How many numbers were fitted.
    offset: float = 0.0  # A sum is rounded at the size of its terms, however small it is itself.


class Candidates:
    """The models that come near the sample, the simplest first."""

    def __init__(self, runtime: Runtime, got: Tensor, want: Tensor, sample: Sample) -> None:
        self.runtime, self.got, self.want, self.sample = runtime, got, want, sample
        self.rtol, self.atol = 0.0, 0.5
        if got.dtype.is_float:  # Either side may have been rounded.
            self.rtol = max(x.dtype.eps for x in (got, want) if x.dtype.is_float)
            self.atol = got.dtype.smallest_subnormal
        kinds = (self._wrapped, self._transposed, self._clipped, self._scaled, self._shifted)
        found = [model for kind in kinds for model in kind()] if sample.got.size > 1 else []
        self.models = sorted(found, key=lambda model: model.parameters)

    def exact(self) -> str | None:
        """A model that leaves nothing but rounding, in any element."""
        for model in self.models:
            atol = self.atol + self.rtol * abs(model.offset)
            if (
                self._within_rounding(model.predicted, model.offset)
                and self.sample.explains(model.predicted, 6)
                and self._stands_alone(model, _BITS_OVER_A_RIVAL)
                and self._holds(model, self.rtol, atol)
            ):
                return model.claim
        return None

    def noisy(self) -> str | None:
        """A model that leaves nothing but noise, with no outlier."""
        sample = self.sample
        margin = _BITS_OVER_A_RIVAL + 4 * math.sqrt(sample.got.size)  # Noise moves each total.
        for model in self.models:
            noise = float(np.abs(sample.got - model.predicted).mean())
            if (
                sample.leaves_noise(model.predicted)
                and self._stands_alone(model, margin)
                and self._holds(model, 1 / _OUTLIER, _OUTLIER * noise)
            ):
                return f"{model.claim}, apart from noise"
        return None

    def _within_rounding(self, predicted: HostArray, offset: float) -> bool:
        allowed = self.atol + self.rtol * (np.abs(predicted) + abs(offset))
        return bool((np.abs(self.sample.got - predicted) <= allowed).all())

    def _stands_alone(self, model: _Model, margin: float) -> bool:
        """Whether it beats chance and, if it was fitted, every other fitted model."""
        rivals = [m for m in self.models if m is not model and m.parameters and model.parameters]
        cost = self.sample.bits(model.predicted).sum()
        return self.sample.is_evidence(model.predicted, model.parameters) and all(
            cost + margin <= self.sample.bits(rival.predicted).sum() for rival in rivals
        )

    def _holds(self, model: _Model, rtol: float, atol: float) -> bool:
        given = model.function, model.arguments, WeakScalars([rtol]), WeakScalars([atol])
        return not scanning.run(self.runtime, _misses, self.got, self.want, *given).item()

    def _wrapped(self) -> Iterator[_Model]:
        dtype, source = self.got.dtype, self.want.dtype
        if dtype.is_integer and source.is_integer and dtype is not source:
            picked = scanning.pick(self.want, self.sample.positions)
            predicted = scanning.run(self.runtime, cast, picked, dtype).values().astype(np.float64)
            yield _Model(f"got is want wrapped to {dtype}", predicted, cast, (dtype,))

    def _transposed(self) -> Iterator[_Model]:
        for words, shape, order in _transpositions(self.want.shape):
            index = np.unravel_index(self.sample.positions, [shape[axis] for axis in order])
            sources = np.ravel_multi_index([index[axis] for axis in order], shape)
            predicted = scanning.pick(self.want, sources).values().astype(np.float64)
            yield _Model(f"got is want {words}", predicted, _rearranged, (shape, order))

    def _clipped(self) -> Iterator[_Model]:
        a, b, dtype = self.sample.got, self.sample.want, self.got.dtype
        if not self.sample.explains(b.clip(a.min(), a.max()), 4):
            return
        low, high = summarize(self.got)[:2]
        beyond = (low, b < low), (high, b > high)
        # With noise, an extreme of `got` may fall short of `want`'s without being a bound.
        bounds = [end for end, cut in beyond if cut.any() and np.mean(a[cut] == end) > 0.9]
        fitted = [end for end in bounds if dtype.is_float or end not in (dtype.min, dtype.max)]
        witnesses = [len(np.unique(b[cut])) for end, cut in beyond if end in fitted]
        if not bounds or max(witnesses, default=WITNESSES) < WITNESSES:
            return
        if not ((low < a) & (a < high)).any():  # A step function is not a clamp.
            return
        claim = f"got is want saturated at {' and '.join(f'{end:g}' for end in bounds)}"
        ends = WeakScalars([low]), WeakScalars([high])
        yield _Model(claim, b.clip(low, high), _clipped, ends, len(fitted))

    def _scaled(self) -> Iterator[_Model]:
        a, b = self.sample.got, self.sample.want
        if factor := self._fitted(b, a, lambda c: (b * c, 0.0)):
            inverse = 1 / factor
            whole = 1.5 < inverse < 1e7 and abs(inverse / round(inverse) - 1) < 2e-7
            claim = f"got is want scaled by {self._written(factor)}"
            claim += f" (1/{inverse:.0f})" * whole
            yield _Model(claim, b * factor, _affine, (WeakScalars([factor]), WeakScalars([0.0])), 1)

    def _shifted(self) -> Iterator[_Model]:
        a, b = self.sample.got, self.sample.want
        if offset := self._fitted(np.ones_like(b), a - b, lambda c: (b + c, c)):
            claim = f"got is want {'plus' if offset > 0 else 'minus'} {self._written(abs(offset))}"
            arguments = WeakScalars([1.0]), WeakScalars([offset])
            yield _Model(claim, b + offset, _affine, arguments, 1, offset)

    def _fitted(
        self, x: HostArray, y: HostArray, predict: Callable[[float], tuple[HostArray, float]]
    ) -> float | None:
        """The `c` of `y = c * x`, in no more digits than the sample bears out."""
        sample = self.sample
        # Noise may be even, in proportion to each ULP as rounding is, or some of each.
        uncertainties = 1.0, np.maximum(sample.ulp, np.median(sample.ulp)), sample.ulp
        estimates = [_least_squares(x / scale, y / scale) for scale in uncertainties]
        digits = {c: n for estimate in estimates for n, c in reversed(_roundings(estimate))}
        numbers = sorted(filter(math.isfinite, digits), key=digits.__getitem__)
        if exact := [c for c in numbers if self._within_rounding(*predict(c))]:
            return min(
                exact, key=lambda c: sample.bits(predict(c)[0]).sum() + digits[c] * _BITS_PER_DIGIT
            )
        misses = np.array([np.abs(sample.got - predict(c)[0]).sum() for c in numbers])
        return numbers[int(np.argmax(misses <= 1.1 * misses.min()))] if numbers else None

    def _written(self, number: float) -> str:
        """An f32 kernel multiplies by 1.70000005 where its source says 1.7."""
        slack = abs(number) * f32.eps / 2 if self.got.dtype is f32 else 0
        return f"{next(c for _, c in _roundings(number) if abs(c - number) <= slack):.15g}"


def _roundings(number: float) -> list[tuple[int, float]]:
    return [(digits, float(f"{number:.{digits}g}")) for digits in range(1, 18)]


def _least_squares(x: HostArray, y: HostArray) -> float:
    unit = x / np.abs(x).max()  # So that no square overflows or vanishes.
    return float((unit * y).sum() / (unit * x).sum())


def _misses(
    got: Node,
    want: Node,
    function: Callable[..., Node],
    arguments: tuple[Any, ...],
    rtol: WeakScalars,
    atol: WeakScalars,
) -> Node:
    pair = Pair(got, function(want, *arguments))
    outside = pair.finite_error > atol.node(f64) + rtol.node(f64) * abs(pair.want)
    return count(outside | (pair.broken & pair.ulps(got.dtype).eq(math.inf)))


def _transpositions(shape: Shape) -> Iterator[tuple[str, Shape, Shape]]:
    """In words; the shape to read `want` as; and the swap of its axes."""
    axes = [axis for axis, size in enumerate(shape) if size > 1][-_MOST_AXES:]
    for first, second in combinations(axes, 2):
        order = tuple({first: second, second: first}.get(k, k) for k in range(len(shape)))
        words = "transposed" + f" (axes {first} and {second})" * (len(shape) > 2)
        if shape[first] == shape[second]:
            yield words, shape, order
        else:
            swapped = tuple(shape[axis] for axis in order)
            yield f"{words} and then reshaped back", shape, order
            yield f"reshaped to {swapped} and then {words}", swapped, order


def _rearranged(want: Node, shape: Shape, order: Shape) -> Node:
    return views.reshape(views.transpose(views.reshape(want, shape), order), want.shape)


def _clipped(want: Node, low: WeakScalars, high: WeakScalars) -> Node:
    return minimum(maximum(cast(want, f64), low.node(f64)), high.node(f64))


def _affine(want: Node, factor: WeakScalars, offset: WeakScalars) -> Node:
    return cast(want, f64) * factor.node(f64) + offset.node(f64)
