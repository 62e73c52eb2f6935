"""Redo single results of an exact product by Ogita, Rump and Oishi's compensated dot product.

The function is `kernel(places, plan, _, _)`. It writes each result, and clears the first word of
its place if that is certain.

places  for each result, the address of its row, its column, itself and any addend
plan    the number of places, the terms, and the strides of a row and a column
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from tensorsh.core.dtypes import DType, f32, f64
from tensorsh.kernels.cpu import jit, memory, threads
from tensorsh.kernels.cpu.assembly import Value, constant, word
from tensorsh.kernels.cpu.codegen import module
from tensorsh.kernels.cpu.gemm.vectors import Line, Vectors
from tensorsh.kernels.matmul import formulas
from tensorsh.kernels.matmul.runner import Typed
from tensorsh.kernels.narrow import HostArray

_TASK_TERMS = 1 << 18


def redo(arrays: Sequence[Typed], places: HostArray, thread_count: int | None) -> HostArray:
    """Recompute these flat places of the result, and return those that are still in doubt.

    `arrays` are `a`, `b`, the result and any addend.
    """
    a, b, result = (x.array for x in arrays[:3])
    terms, dtypes = a.shape[-1], tuple(x.dtype for x in arrays)
    strides = np.array([x.array.strides for x in arrays]) * [
        [size > 1 for size in x.array.shape] for x in arrays
    ]
    strides[0, -1] = strides[1, -2] = 0
    table = np.array(np.unravel_index(places, result.shape)).T @ strides.T
    table += [memory.address(x.array) for x in arrays]
    code, step = compiled(dtypes, jit.host()), max(1, _TASK_TERMS // terms)

    def work(tasks: Iterator[int]) -> None:
        held = arrays  # The code must never outlive its memory, even after Ctrl-C.
        for task in tasks:
            part = table[task * step : (task + 1) * step]
            plan = np.array([len(part), terms, a.strides[-1], b.strides[-2]], np.int64)
            code.function(memory.address(part), memory.address(plan), None, None)
        del held

    threads.share(work, -(-len(table) // step), thread_count)
    return np.extract(table[:, 0], places)


@lru_cache(maxsize=64)
def compiled(dtypes: tuple[DType, ...], target: jit.Target) -> jit.Compiled:
    code, (left, right, dtype, *addend) = Vectors(target), dtypes
    count, terms, *strides = (code.field("%plan", at) for at in range(4))
    lanes, one = code.lanes // 2, constant(1, "double")

    def step(sums: list[Value], types: Sequence[DType], *factors: Value) -> list[Value]:
        return code.formula(formulas.compensated, [f64] * 3 + list(types), *sums, *factors)

    with code.loop(word(0), code.mul(count, len(dtypes)), word(len(dtypes))) as at:
        row, column, result, *start = (
            code.field("%task", code.add(at, k), "ptr") for k in range(len(dtypes))
        )
        sums = [constant(0, "double", lanes)] * 3
        lines = Line(left, row, strides[0], terms), Line(right, column, strides[1], terms)
        for _, parts in code.in_vectors(lines, terms, lanes, carried=sums):
            sums[:] = step(sums, (left, right), *(code.read(part, lanes) for part in parts))
        totals = [constant(0, "double"), *map(code.sum_of_lanes, sums[1:])]
        for lane in range(lanes):
            totals = step(totals, (f64, f64), code.shuffle(sums[0], [lane]), one)
        if addend:
            totals = step(totals, (f32, f64), code.load("float", 1, start[0]), one)
        roundings = code.cast("sitofp", code.add(terms, 2 * lanes), "double")
        finish = partial(formulas.rounded_compensated, dtype)
        value, doubtful = code.formula(finish, [f64] * 4, *totals, roundings)
        code.store(value, result)
        code.store(
            code.cast("zext", doubtful, "i64"), code.offset(Value("ptr", 1, "%task"), at, "i64")
        )
    return jit.Compiled(module(code), target)
