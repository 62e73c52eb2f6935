"""Run a graph in f64: as it is for the truth, and with random rounding errors for their spread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, f32, f64, u32
from tensorsh.diagnosis.verification.noise import accumulated, rounded
from tensorsh.ir.arguments import leaves, replaced
from tensorsh.ir.graph import Graph
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor, tensors_of
from tensorsh.ir.value import Value
from tensorsh.kernels.narrow import HostArray
from tensorsh.ops import arithmetic, comparisons, conversions, creation, elementary, reductions
from tensorsh.ops.scatter import index_add, scatter
from tensorsh.runtime.lazy import changed
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.shadowing import Widening

# Hardware rounds these correctly. Any other function is an approximation, in f32 at least.
_CORRECTLY_ROUNDED = (arithmetic.add, arithmetic.subtract, arithmetic.multiply, elementary.square)
_APPROXIMATION_ULPS = 4
_ALGORITHM_ULPS = 8  # The backward error of an op whose steps are unknown, such as `solve`.
_MOST_KEPT_BYTES = 1 << 28


@dataclass
class _Step:
    """How one op rounds in the dtypes that the formula states."""

    operands: list[DType]
    results: list[DType]
    rounds: bool
    terms: int  # The length of its longest sum, or 0 if it does not accumulate.
    squares: Tensor | None = None  # The sums of their squares, which hardly differ between runs.


class Sampler:
    def __init__(self, runtime: Runtime, graph: Graph) -> None:
        self.graph = graph
        self.widening = Widening(changed(runtime, "graph"), lambda x: f64 if x.is_float else x)
        survey = _Survey(self.widening)
        graph.run(survey)
        self.widening.runtime.discard()
        self.steps, self.terms = survey.steps, survey.terms

    @property
    def rounds(self) -> bool:
        return any(step.rounds for step in self.steps)

    def run(
        self, seed: int | None = None, inputs: Mapping[Value, Tensor] | None = None
    ) -> list[HostArray]:
        """The outputs with the errors of this seed, or with none."""
        outputs = self.graph.run(_Perturbing(self.widening, self.steps, seed), inputs)
        self.widening.runtime.flush()  # Every run is then cut into the same graphs, planned once.
        return [x.values() for x in outputs]


def accumulates(op: AnyOp, arguments: Sequence[Any]) -> bool:
    has_arithmetic = any(parameter.name == "arithmetic" for parameter in op.parameters)
    return has_arithmetic or op is index_add or (op is scatter and arguments[-1] == "add")


def _keeps_its_dtypes(op: AnyOp, arguments: Sequence[Any]) -> bool:
    """A cast with a rounding mode means that rounding, as `bitcast` means those bits."""
    options = list(zip(op.parameters, arguments, strict=True))[2:]
    return op.bound_to_dtype or (op is conversions.cast and any(p.default != x for p, x in options))


def _each_float(runtime: Runtime, arguments: Sequence[Any], op: AnyOp, *options: Any) -> Any:
    def changed_one(x: Tensor) -> Any:
        return runtime.apply(op, (x, *options)) if x.dtype.is_float else x

    return replaced(list(arguments), Tensor, changed_one)


class _Survey(Interpreter):
    """Runs each op as it is written, to see whether it rounds at all. Many never do: a widening
    cast, a mask, a product with a power of two."""

    def __init__(self, widening: Widening) -> None:
        self.widening, self.runtime = widening, widening.runtime
        self.steps: list[_Step] = []
        self.terms = 0  # The terms of all sums together.

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        result = self.runtime.apply(op, arguments, site)
        results, terms = tensors_of(result), 0
        first = results[0]
        moves = op.selects
        rounds = first.dtype.is_float and first.size > 0 and not _keeps_its_dtypes(op, arguments)
        if rounds and accumulates(op, arguments):
            ones = _each_float(self.runtime, arguments, creation.ones_like, f64)
            terms = max(1, int(self._largest(self.widening.apply(op, ones))))
            self.terms += terms * first.size
        elif rounds and not moves:
            # An f64 has nothing wider. One that f32 could hold was surely not rounded.
            wide = first.dtype is f64
            exact = self.runtime.apply(conversions.array, (first, f32)) if wide else None
            rounds = self._differ(first, exact if wide else self.widening.apply(op, arguments))
        else:
            rounds = False
        operands = [x.dtype for x in leaves(list(arguments), Tensor)]
        self.steps.append(_Step(operands, [x.dtype for x in results], rounds, terms))
        return result

    def _largest(self, x: Tensor) -> Any:
        return self.runtime.apply(reductions.max_, (x, None, False)).item()

    def _differ(self, stated: Tensor, wide: Any) -> bool:
        pair = [self.widening.tensor(x) for x in (stated, tensors_of(wide)[0])]
        return bool(self._largest(self.runtime.apply(comparisons.not_equal, pair)))


class _Perturbing(Interpreter):
    def __init__(self, widening: Widening, steps: Sequence[_Step], seed: int | None) -> None:
        self.widening, self.runtime = widening, widening.runtime
        self.steps = iter(steps)
        self.random = None if seed is None else np.random.default_rng(seed)
        self.kept_bytes = 0

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        step = next(self.steps)
        if _keeps_its_dtypes(op, arguments):
            stated = iter(step.operands)
            arguments = replaced(list(arguments), Tensor, lambda x: self._cast(x, next(stated)))
            return self.runtime.apply(op, arguments, site)
        if op.selects and not any(x.dtype is f64 for x in leaves(list(arguments), Tensor)):
            return self.runtime.apply(op, arguments, site)  # No table is widened for a few rows.
        if not (self.random and step.rounds):
            return self.widening.apply(op, arguments, site)
        arguments = replaced(list(arguments), Tensor, self.widening.tensor)
        if step.terms:
            return self._rounded(self._accumulated(op, arguments, step), step.results[0])
        dtype = step.results[0]
        inner = f64 if dtype is f64 else f32
        if op.kind == "elementwise" and op is not arithmetic.power:
            arguments = replaced(arguments, WeakScalars, lambda x: self._constant(x, dtype))
        if op.kind in ("cast", "creation") or op in _CORRECTLY_ROUNDED:
            return self._rounded(self.widening.apply(op, arguments, site), dtype)
        width = 1 if op.kind == "elementwise" else _ALGORITHM_ULPS
        arguments = replaced(arguments, Tensor, lambda x: self._rounded(x, inner, width))
        results = tensors_of(self.widening.apply(op, arguments, site))
        return [
            self._rounded(self._rounded(x, inner, _APPROXIMATION_ULPS, bias=1), dtype)
            for x in results
        ]

    def _accumulated(self, op: AnyOp, arguments: Sequence[Any], step: _Step) -> Any:
        squares = step.squares
        if squares is None:
            squared = _each_float(self.runtime, arguments, elementary.square)
            squares = self.widening.apply(op, squared)
        self.kept_bytes += squares.nbytes
        step.squares = squares if self.kept_bytes <= _MOST_KEPT_BYTES else None
        # Only a product of narrow floats runs on a matrix unit.
        factors = [x for x in step.operands[:2] if x.is_narrow]
        inner = f64 if step.results[0] is f64 else f32
        operands = max(factors, key=lambda x: x.bits) if len(factors) == 2 else inner
        total = self.widening.apply(op, arguments)
        return self.runtime.apply(accumulated, (total, squares, self._seed(), step.terms, operands))

    def _constant(self, numbers: WeakScalars, dtype: DType) -> Any:
        """A kernel may round a constant to the dtype of the tensor beside it."""
        finite = [x for x in numbers.values if abs(x) < f64.max]
        if all(x % dtype.spacing(x) == 0 for x in finite):
            return numbers
        return self._rounded(self._cast(numbers, f64), dtype)

    def _rounded(self, x: Tensor, dtype: DType, width: int = 1, bias: int = 0) -> Any:
        if x.dtype is not f64:
            return x
        return self.runtime.apply(rounded, (x, self._seed(), dtype, width, bias))

    def _seed(self) -> Tensor:
        assert self.random
        return self.runtime.upload(np.asarray(self.random.integers(1 << 32), np.uint32), u32)

    def _cast(self, x: Any, dtype: DType) -> Any:
        return self.runtime.apply(conversions.array, (x, dtype))
