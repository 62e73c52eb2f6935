"""Exact sums, written once in terms of the primitives that every device has.

A kernel with `exact_sum` steps first runs with an estimate and an error bound in the place of each
(estimate.py). The rows whose rounding that leaves in doubt run again, with each sum taken from a
fixed-point accumulator that is as long as the row needs (accumulator.py).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from tensorsh.core.dtypes import f64
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.node import Node, rewrite
from tensorsh.kernels.program import Kernel, Program
from tensorsh.kernels.summation import accumulator, estimate
from tensorsh.kernels.summation.space import Space, operand

_Method = Callable[[Space], list[Array]]

# Rows in doubt are gathered up to the larger of these limits. Past it, every row runs again.
_GATHERED_ELEMENTS = 1 << 16
_GATHERED_SHARE = 1 / 16


def launch(
    device: Device, kernel: Kernel, operands: Sequence[Any], options: Options
) -> list[Array]:
    """`Device.launch` for a kernel that may have exact sums."""
    if not kernel.has_exact_sums:
        return device.launch(kernel, operands, options)
    space = Space(device, _compiling(options), kernel.shape, kernel.axes, tuple(operands))
    whole = tuple([shape == kernel.shape for _, shape in kernel.outputs])
    exactly = partial(_run_exactly, kernel.program, whole)
    if not estimate.applies(kernel.program, space.length):
        return exactly(space)
    return _settled(space, partial(_run_estimates, kernel.program, whole), exactly)


def cumulative_sum(device: Device, node: Node, x: Array, options: Options) -> Array:
    """The primitive `exact_cumsum`."""
    space, dtype = Space(device, _compiling(options), node.shape, (node.axis,), (x,)), node.dtype

    def roughly(space: Space) -> list[Array]:
        return space.run(estimate.running_sums(dtype), (True, False))

    def exactly(space: Space) -> list[Array]:
        return [accumulator.running_sums(space, dtype)]

    if space.most_scans and estimate.running_sums_apply(dtype, space.length):
        return _settled(space, roughly, exactly)[0]
    return exactly(space)[0]


@lru_cache(maxsize=64)
def _compiling(options: Options) -> Options:
    """Even a lone sum is a long program, so it is worth compiling in either mode."""
    return options._replace(compile=True, any_order=True)


def _settled(space: Space, roughly: _Method, exactly: _Method) -> list[Array]:
    """The outputs of `roughly`, except in the rows that its extra output marks as in doubt."""
    *outputs, doubt = roughly(space)
    rows = space.device.flatnonzero(doubt)
    if not rows.size:
        return outputs
    if rows.size * space.length > max(_GATHERED_ELEMENTS, math.prod(space.shape) * _GATHERED_SHARE):
        del outputs, doubt, rows
        return exactly(space)
    places = space.coordinates(rows)
    for output, values in zip(outputs, exactly(space.gather(places)), strict=True):
        space.scatter(output, places, values)
    return outputs


def _run_estimates(program: Program, whole: tuple[bool, ...], space: Space) -> list[Array]:
    program, whole = estimate.with_estimates(program, len(space.operands)), (*whole, False)
    return space.run_with_depth(program, whole, partial(estimate.numbers, space.length))


def _run_exactly(program: Program, whole: tuple[bool, ...], space: Space) -> list[Array]:
    sums, rest = _cut_at_sums(program, len(space.operands))
    for terms, precision in sums:
        space = space.given(accumulator.row_sums(space, terms, precision))
    return space.run(rest, whole)


@lru_cache(maxsize=256)
def _cut_at_sums(program: Program, count: int) -> tuple[list[tuple[Program, int]], Program]:
    """For each exact sum, a program of its term and any divisor, with its precision; and then the
    program of the outputs. Each reads the sums before it as further operands."""
    sums: list[tuple[Program, int]] = []

    def cut(node: Node) -> Node:
        if node.op != "exact_sum":
            return node
        term, precision, *divisor = node.args
        sums.append((Program.of([term, *divisor]), int(precision.value)))
        return operand(count + len(sums) - 1, f64)

    return sums, Program.of(rewrite(program.graph(), cut))
