"""Judge one stretch of `want` on the tensors that `got` gave it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorsh.bridges.models.casting import COMPUTED, Casting, Constants, Retyping
from tensorsh.bridges.models.execution import flattened
from tensorsh.bridges.models.model import Model
from tensorsh.core.dtypes import DType, bf16, bool_, f16, f32, f64
from tensorsh.core.errors import TensorshError
from tensorsh.diagnosis.location.activations import narrowest
from tensorsh.diagnosis.location.distances import masked
from tensorsh.diagnosis.location.recording import Recording
from tensorsh.diagnosis.verification.verdict import Verdict, Word
from tensorsh.diagnosis.verification.verification import verify
from tensorsh.ir.ambient import ops
from tensorsh.ir.graph import Graph
from tensorsh.ir.interpreter import NOWHERE, Interpreter, Site
from tensorsh.ir.op import AnyOp
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels.narrow import HostArray
from tensorsh.runtime.tracing import Tracer

_MOST_LEAN = 0.1  # The mean error away from zero, in ULP. Truncation gives 0.5.


class Judgement(NamedTuple):
    word: Word
    ours: Tensor  # What the stretch gives for got's inputs.
    verdict: Verdict | None = None  # None where no sampling was needed.
    cause: str = ""


class Judge:
    def __init__(self, want: Recording, precision: DType) -> None:
        self.want, self.context, self.precision = want, want.context, precision
        nodes = flattened(want.function.nodes) if isinstance(want.function, Model) else ()
        self.pinned = {node.name for node in nodes if node.pinned or node.dtype}

    def judge(
        self, stretch: Graph, inputs: Mapping[Value, Tensor], got: Tensor, explain: bool = False
    ) -> Judgement:
        want, (value,) = self.want, stretch.outputs
        try:
            (ours,) = stretch.run(want.runtime, {x: want.typed(x, y) for x, y in inputs.items()})
        except TensorshError as error:
            return Judgement("inconclusive", want.tensors[value], cause=error.cause)
        if got.shape != ours.shape or got.dtype.is_float != ours.dtype.is_float:
            cause = f"it is {got.dtype}{list(got.shape)}, not {ours.dtype}{list(ours.shape)}"
            return Judgement("bug", ours, cause=cause)
        mask = self._mask(value, ours, got)
        if mask is not None:
            got = self._without(mask, got)
        if self._is_last_rounding(ours if mask is None else self._without(mask, ours), got):
            return Judgement("rounding", ours)

        def verdict_in(dtype: DType | None, explain: bool = False) -> Verdict:
            graph = self._as_got_may_compute(stretch, inputs, dtype, mask)
            return verify(self.context, graph, [got], explain)[0]

        dtype = self._narrower(stretch, [got, *inputs.values()])
        verdict = verdict_in(dtype, explain)
        if dtype and verdict.verdict == "inconclusive" and (wide := verdict_in(None)).ok:
            verdict = wide
        if verdict.overflows:
            return Judgement("bug", ours, verdict, f"it overflows {dtype or got.dtype}")
        cause = verdict.cause.replace("got is", "it is")
        if explain and not cause and verdict.verdict == "bug" and not dtype and got.dtype is f32:
            found = (x for x in (f16, bf16) if verdict_in(x).ok)
            cause = next((f"it is no more precise than {x} would be" for x in found), "")
        return Judgement(verdict.verdict, ours, verdict, cause)

    def _is_last_rounding(self, ours: Tensor, got: Tensor) -> bool:
        if not got.dtype.is_float:
            return np.array_equal(ours.values(), got.values())
        dtype = narrowest(ours.dtype, got.dtype)
        a, b = (self.context.apply("cast", x, dtype).values() for x in (got, ours))
        differs = (a != b) & ((a == a) | (b == b))
        if (np.isfinite(ours.values()) & ~np.isfinite(b)).any():
            return False
        a, b = a[differs].astype(np.float64), b[differs].astype(np.float64)
        binade = np.ldexp(0.5, np.frexp(np.maximum(np.abs(b), dtype.smallest_normal))[1])
        outward = (a - b) / (binade * dtype.eps) * np.where(b < 0, -1, 1)
        return bool((np.abs(outward) <= 1).all() and abs(outward.sum()) <= _MOST_LEAN * got.size)

    def _mask(self, value: Value, ours: Tensor, got: Tensor) -> HostArray | None:
        """Where the two mask with different numbers, if that changes no bit of any output."""
        want, a, b = self.want, ours.values(), got.values()
        mask = masked(a, b) & (a != b)
        if not (got.dtype.is_float and mask.any()) or value in want.graph.outputs:
            return None
        where = want.runtime.upload(mask, bool_)
        swapped = self.context.apply("where", where, want.typed(value, got), want.tensors[value])
        after = want.rerun({value: swapped})
        pairs = ((after[x].values(), want.tensors[x].values()) for x in want.graph.outputs)
        return mask if all(np.array_equal(x, y, equal_nan=True) for x, y in pairs) else None

    def _without(self, mask: HostArray, x: Tensor) -> Tensor:
        result: Tensor = self.context.apply("where", self.want.runtime.upload(mask, bool_), 0, x)
        return result

    def _narrower(self, stretch: Graph, ends: Sequence[Tensor]) -> DType | None:
        """The dtype that `got` may compute the stretch in, if it is narrower than want's."""
        weights = (x for x in stretch.inputs if x.dtype.is_float and x not in self.want.points)
        unseen = len(self.want.inside(stretch)) > 1 or any(weights)
        dtypes = [*(x.dtype for x in ends), *[self.precision] * unseen]
        dtype = narrowest(*(x for x in dtypes if x in COMPUTED))
        stated = (x.dtype for found in stretch.results.values() for x in found.values())
        return dtype if any(x.is_float and x.eps < dtype.eps for x in stated) else None

    def _as_got_may_compute(
        self,
        stretch: Graph,
        inputs: Mapping[Value, Tensor],
        dtype: DType | None,
        mask: HostArray | None,
    ) -> Graph:
        tracer = Tracer(self.want.runtime)
        with self.context.using(tracer):
            operands = {x: self.want.typed(x, self._just_rounded(x, y)) for x, y in inputs.items()}
            (result,) = stretch.run(_Kernels(tracer, dtype, self.pinned), operands)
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


class _Kernels(Interpreter):
    """Ops as a runtime's kernels may compute them: in its own dtype, but for pinned nodes."""

    def __init__(self, tracer: Tracer, dtype: DType | None, pinned: set[str]) -> None:
        self.tracer, self.pinned = tracer, pinned
        self.casting: Interpreter = tracer
        if dtype:
            wider = [x for x in COMPUTED if x.eps < dtype.eps]
            retyping = Retyping(f32 if f32 in wider else f64, dtype, frozenset())
            self.casting = Casting(tracer, tracer.runtime, retyping, Constants(), wider)

    def apply(self, op: AnyOp, arguments: Sequence[Any], site: Site = NOWHERE) -> Any:
        keeps = op.selects or op.bound_to_dtype or site.name in self.pinned
        return (self.tracer if keeps else self.casting).apply(op, arguments, site)
