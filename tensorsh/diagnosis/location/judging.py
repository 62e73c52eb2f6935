"""Judge one subgraph of `want` on the tensors that `got` gave it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorsh.bridges.models.casting import COMPUTED
from tensorsh.bridges.models.execution import flattened
from tensorsh.bridges.models.model import Model
from tensorsh.core.arithmetic import NATIVE
from tensorsh.core.dtypes import DType, bf16, bool_, f16, f32, f64
from tensorsh.core.errors import TensorshError
from tensorsh.diagnosis.location.activations import narrowest
from tensorsh.diagnosis.location.distances import is_as_close, masked, rel_l2
from tensorsh.diagnosis.location.kernels import Kernels
from tensorsh.diagnosis.location.recording import Recording
from tensorsh.diagnosis.measures.scanning import spacings
from tensorsh.diagnosis.verification.verdict import Outcome, Verdict
from tensorsh.diagnosis.verification.verification import verify
from tensorsh.ir.ambient import ops
from tensorsh.ir.graph import Graph
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels.narrow import HostArray
from tensorsh.runtime.lazy import changed
from tensorsh.runtime.shadowing import Widening
from tensorsh.runtime.tracing import Tracer

_MOST_BIAS = 0.1  # The mean error away from zero, or toward it, in ULP. Truncation gives 0.5.
_MARGIN = 1.5  # Over the error of a plain run, within which no sampling is needed.
_WELL_CONDITIONED = 0.05  # The most relative L2 error of that run.
_FAR_LARGER = 64
_TYPICAL = 0.1  # The least excess of a result that is really computed in the dtype.


class Judgement(NamedTuple):
    outcome: Outcome
    ours: Tensor  # What the subgraph gives for got's inputs.
    verdict: Verdict | None = None  # None where no sampling was needed.
    cause: str = ""


class Judge:
    def __init__(self, want: Recording, precision: DType) -> None:
        self.want, self.context, self.precision = want, want.context, precision
        nodes = flattened(want.function.nodes) if isinstance(want.function, Model) else ()
        self.pinned = {node.name for node in nodes if node.pinned or node.dtype}

    def judge(
        self, subgraph: Graph, inputs: Mapping[Value, Tensor], got: Tensor, explain: bool = False
    ) -> Judgement:
        want, (value,) = self.want, subgraph.outputs
        try:
            (ours,) = subgraph.run(want.runtime, {x: want.typed(x, y) for x, y in inputs.items()})
        except TensorshError as error:
            return Judgement("inconclusive", want.tensors[value], cause=error.cause)
        if got.shape != ours.shape or got.dtype.is_float != ours.dtype.is_float:
            cause = f"it is {got.dtype}{list(got.shape)}, not {ours.dtype}{list(ours.shape)}"
            return Judgement("bug", ours, cause=cause)
        dtype = self._narrower(subgraph, [got, *inputs.values()])
        ignored = self._mask(value, ours, got) | _negligible(ours, got, dtype)
        mask = ignored if ignored.any() else None
        if mask is not None:
            got = self._without(mask, got)
        plain = ours if mask is None else self._without(mask, ours)
        if _overflows(plain, got, narrow := narrowest(got.dtype, dtype or f64)):
            return Judgement("bug", ours, cause=f"it overflows {narrow}")
        if self._is_last_rounding(plain, got):
            return Judgement("rounding", ours)

        def verdict_in(dtype: DType | None, explain: bool = False) -> Verdict:
            graph = self._as_got_may_compute(subgraph, inputs, dtype, mask)
            return verify(self.context, graph, [got], explain)[0]

        if not explain and self._is_usual(
            self._as_got_may_compute(subgraph, inputs, dtype, mask), got
        ):
            return Judgement("rounding", ours)
        try:
            verdict = verdict_in(dtype, explain)
        except TensorshError as error:  # It has an op whose rounding is unknown.
            return Judgement("inconclusive", ours, cause=error.cause)
        if dtype and verdict.verdict == "inconclusive" and (wide := verdict_in(None)).ok:
            verdict = wide
        if verdict.overflows:
            return Judgement("bug", ours, verdict, f"it overflows {dtype or got.dtype}")
        cause = verdict.cause.replace("got is", "it is")
        if explain and not cause and verdict.verdict == "bug" and not dtype and got.dtype is f32:
            found = (x for x in (f16, bf16) if (y := verdict_in(x)).ok and y.excess > _TYPICAL)
            cause = next((f"its error is of the size that {x} would give" for x in found), "")
        return Judgement(verdict.verdict, ours, verdict, cause)

    def _is_last_rounding(self, ours: Tensor, got: Tensor) -> bool:
        if not got.dtype.is_float:
            return np.array_equal(ours.values(), got.values())
        dtype = narrowest(ours.dtype, got.dtype)
        a, b = (self.context.apply("cast", x, dtype).values() for x in (got, ours))
        differs = (a != b) & ((a == a) | (b == b))
        a, b = a[differs].astype(np.float64), b[differs].astype(np.float64)
        outward = (a - b) / spacings(b, dtype) * np.where(b < 0, -1, 1)
        return bool((np.abs(outward) <= 1).all() and abs(outward.sum()) <= _MOST_BIAS * got.size)

    def _is_usual(self, graph: Graph, got: Tensor) -> bool:
        """Whether it is as right as a plain run of the subgraph. That takes 2 runs, and not 26."""
        if not got.dtype.is_float:
            return False
        runtime = changed(self.want.runtime, arithmetic=NATIVE)
        try:
            (plain,), (true,) = graph.run(runtime), graph.run(Widening(runtime))
        except TensorshError:  # An op means nothing in f64.
            return False
        values, exact = got.values(), true.values()
        if plain.dtype is f64 or rel_l2(plain, true) > _WELL_CONDITIONED:
            return False
        outward = np.where(np.isfinite(exact), (values - exact) * np.sign(exact), 0)
        leans = abs(outward.sum()) > (_MOST_BIAS + 3 / np.sqrt(got.size)) * np.abs(outward).sum()
        return not leans and is_as_close(values, plain.values(), exact, _MARGIN)

    def _mask(self, value: Value, ours: Tensor, got: Tensor) -> HostArray:
        """Where the two mask with different numbers, if that changes no bit of any output."""
        want, a, b = self.want, ours.values(), got.values()
        mask = masked(a, b) & (a != b)
        if not (got.dtype.is_float and mask.any()) or value in want.graph.outputs:
            return np.zeros(mask.shape, bool)
        where = want.runtime.upload(mask, bool_)
        swapped = self.context.apply("where", where, want.typed(value, got), want.tensors[value])
        after = want.rerun({value: swapped})
        pairs = ((after[x].values(), want.tensors[x].values()) for x in want.graph.outputs)
        return np.asarray(mask & all(np.array_equal(x, y, equal_nan=True) for x, y in pairs))

    def _without(self, mask: HostArray, x: Tensor) -> Tensor:
        result: Tensor = self.context.apply("where", self.want.runtime.upload(mask, bool_), 0, x)
        return result

    def _narrower(self, subgraph: Graph, ends: Sequence[Tensor]) -> DType | None:
        """The dtype that `got` may compute the subgraph in, if it is narrower than want's."""
        weights = (x for x in subgraph.inputs if x.dtype.is_float and x not in self.want.points)
        unseen = len(self.want.inside(subgraph)) > 1 or any(weights)
        dtypes = [*(x.dtype for x in ends), *[self.precision] * unseen]
        dtype = narrowest(*(x for x in dtypes if x in COMPUTED))
        stated = (x.dtype for found in subgraph.results.values() for x in found.values())
        return dtype if any(x.is_float and x.eps < dtype.eps for x in stated) else None

    def _as_got_may_compute(
        self,
        subgraph: Graph,
        inputs: Mapping[Value, Tensor],
        dtype: DType | None,
        mask: HostArray | None,
    ) -> Graph:
        tracer = Tracer(self.want.runtime)
        with self.context.using(tracer):
            operands = {x: self.want.typed(x, self._just_rounded(x, y)) for x, y in inputs.items()}
            (result,) = subgraph.run(Kernels(tracer, dtype, self.pinned), operands)
            return tracer.graph([result if mask is None else self._without(mask, result)])

    def _just_rounded(self, value: Value, x: Tensor) -> Tensor:
        """A node may have read more bits than we were shown: a dump rounds, and a runtime keeps
        f32 between nodes. So the tensor becomes the result of a cast that rounds."""
        values, dtype = x.values(), narrowest(value.dtype, x.dtype)
        if dtype is f64 or np.array_equal(values, np.round(values)):
            return x
        nudged = self.want.runtime.upload(np.nextafter(values.astype(np.float64), 0), f64)
        result: Tensor = ops.cast(nudged, dtype)
        return result


def _overflows(ours: Tensor, got: Tensor, dtype: DType) -> bool:
    size = np.abs(ours.values())
    is_beyond = (size > dtype.max / 2) & np.isfinite(size)
    return bool((is_beyond & ~np.isfinite(got.values())).any())


def _negligible(ours: Tensor, got: Tensor, dtype: DType | None) -> HostArray:
    """The subnormals among far larger values. Converters clamp those, and kernels flush them."""
    a, b = np.abs(ours.values()), np.abs(got.values())
    least = dtype.smallest_normal if dtype and got.dtype.is_float else 0
    tiny = np.asarray((a < least) & (b < least) & (a != b))
    return np.asarray(tiny & (tiny.any() and np.minimum(a, 1).mean() > _FAR_LARGER * least))
