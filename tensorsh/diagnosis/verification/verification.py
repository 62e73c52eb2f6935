"""Judge results against the graph of their formula."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tensorsh.core.arithmetic import EXACT, Arithmetic
from tensorsh.core.dtypes import bf16, f16, f32, f64, tf32
from tensorsh.core.errors import TensorshError
from tensorsh.core.progress import progress
from tensorsh.core.tensor_cores import CARDS
from tensorsh.diagnosis.comparison.comparison import compare
from tensorsh.diagnosis.verification.judging import Spread
from tensorsh.diagnosis.verification.sampling import Sampler
from tensorsh.diagnosis.verification.textbook import in_textbook_steps
from tensorsh.diagnosis.verification.verdict import Verdict, excess_of, judged
from tensorsh.ir.graph import Graph
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import topological
from tensorsh.runtime.context import Context
from tensorsh.runtime.lazy import changed
from tensorsh.runtime.runtime import Runtime

SAMPLES = 16  # For each element's standard deviation.
CALIBRATIONS = 8  # For the limits.
MOST_EMULATED_TERMS = 1 << 26  # Past so many multiply-adds, no emulated arithmetic is tried.

_SERIAL = Arithmetic()
_SOUND = (_SERIAL, Arithmetic(fma=False), Arithmetic(order="pairwise"), *map(Arithmetic, CARDS))
_NARROW = [replace(_SERIAL, accumulate=x, fma=fma) for x in (f16, bf16) for fma in (True, False)]
_NARROW += [Arithmetic(card, accumulate=f16) for card in CARDS]


@np.errstate(all="ignore")
def verify(
    context: Context, graph: Graph, results: Sequence[Tensor], explain: bool = True
) -> list[Verdict]:
    """A verdict on the result for each output. `explain` looks for causes and arithmetics."""
    _check_modelled(graph)
    runtime = changed(context.runtime, "graph", arithmetic=EXACT)
    steps = in_textbook_steps(context, graph)
    with progress(SAMPLES + CALIBRATIONS, "runs", "verify") as advance:
        sampler = Sampler(runtime, steps)
        spreads = []
        for truth, stated, got in zip(sampler.run(), graph.outputs, results, strict=True):
            narrower = stated.dtype.is_float and got.dtype.is_float
            narrower = narrower and got.dtype.eps > stated.dtype.eps
            dtype = got.dtype if narrower else stated.dtype
            spreads.append(Spread(truth, dtype, sampler.rounds or narrower))
        for seed in range(SAMPLES + CALIBRATIONS if sampler.rounds else 0):
            for spread, sample in zip(spreads, sampler.run(seed), strict=True):
                (spread.learn if seed < SAMPLES else spread.calibrate)(sample)
            advance(1)
        if sampler.terms:  # Adding like terms one by one makes like errors, as chance does not.
            wide = any(step.terms and f64 in step.results for step in sampler.steps)
            serial = _run(runtime, steps, Arithmetic(accumulate=f64 if wide else f32))
            for spread, sample in zip(spreads, serial, strict=True):
                spread.calibrate(sample)
    values, written = [x.values() for x in results], _run(runtime, graph, EXACT)
    verdicts = [
        judged(*parts)
        for parts in zip(spreads, values, [x.dtype for x in results], written, strict=True)
    ]
    if explain:
        _name_arithmetics(runtime, graph, sampler, verdicts, values, written)
        for at, verdict in enumerate(verdicts):
            if verdict.verdict == "bug":
                causes = _causes(context, sampler, at, spreads[at], results[at])
                verdict.cause = next(filter(None, causes), "")
    return verdicts


def _run(runtime: Runtime, graph: Graph, arithmetic: Arithmetic) -> list[HostArray]:
    return [x.values() for x in graph.run(changed(runtime, arithmetic=arithmetic))]


def _name_arithmetics(
    runtime: Runtime,
    graph: Graph,
    sampler: Sampler,
    verdicts: Sequence[Verdict],
    values: Sequence[HostArray],
    exact: Sequence[HostArray],
) -> None:
    """Where exact arithmetic gives the same bits, that others do too says nothing."""
    names: list[list[str]] = [
        ["exact"] * np.array_equal(x, y, equal_nan=True) for x, y in zip(values, exact, strict=True)
    ]
    open_ = [at for at, found in enumerate(names) if not found]
    affordable = sampler.terms <= MOST_EMULATED_TERMS
    wrong = any(verdict.verdict == "bug" for verdict in verdicts)
    for arithmetic in (*_SOUND, *_NARROW * wrong) if open_ and sampler.terms and affordable else ():
        with suppress(TensorshError):  # The card has no such dtype.
            outputs = _run(runtime, graph, arithmetic)
            for at in open_:
                names[at] += [repr(arithmetic)] * np.array_equal(values[at], outputs[at], True)
    for verdict, found in zip(verdicts, names, strict=True):
        verdict.arithmetic = tuple(found) if found or affordable else None


def _causes(
    context: Context, sampler: Sampler, at: int, spread: Spread, got: Tensor
) -> Iterator[str]:
    """The first that is not empty is proven."""
    runtime, values = context.runtime, got.values()
    if got.dtype.is_float and spread.dtype.is_float:
        truth = runtime.upload(spread.truth.astype(np.float64), f64)
        yield compare(runtime, got, truth).cause.replace("want", "the true value")
    inputs = [x for x in sampler.graph.inputs if x.dtype is f32]
    for dtype, rounding in ((tf32, "even"), (tf32, "zero"), (bf16, "even"), (f16, "even")):
        if inputs and spread.dtype is f32:
            narrowed = {
                x: context.apply("cast", Tensor.holding(x), dtype, rounding=rounding)
                for x in inputs
            }
            rest = values - sampler.run(inputs=narrowed)[at] + spread.truth
            if excess_of(spread, spread.scores(rest)) <= 1:
                verb = "rounded" if rounding == "even" else "truncated"
                yield f"got is right for inputs that are {verb} to {dtype}"


def _check_modelled(graph: Graph) -> None:
    """Any verdict would be a guess where it is not known how a sound kernel rounds."""
    for apply in graph.applies:
        is_complex = any(x.dtype.is_complex for x in topological(apply.lowered.outputs))
        if is_complex or apply.op.by_library:
            what = f"`{apply.op.name}`" if apply.op.by_library else "complex arithmetic"
            raise TensorshError(
                f"there is no model of the rounding errors of {what}",
                "give that step's result as an input, or use `compare` or `assert_close`",
            )
