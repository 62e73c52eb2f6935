"""Run a kernel with NumPy, one primitive at a time, on blocks that stay in cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tensorsh.core.dtypes import DType
from tensorsh.kernels import maths
from tensorsh.kernels.cpu import blocks, threads, ufuncs
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Shape
from tensorsh.kernels.primitives import REDUCTIONS
from tensorsh.kernels.program import Kernel, Program, Ramp, Step

BLOCK_ELEMENTS = 1 << 16
_LONG_PROGRAM = 20  # Steps. A longer one has many values alive at once, so its blocks are smaller.


class Interpreter:
    def __init__(self, program: Program) -> None:
        program = maths.expand(program)
        self.outputs = program.outputs
        self.fresh = _fresh_outputs(program)
        self.initial: list[Any] = [None] * len(program.steps)
        self.operands: list[tuple[int, int]] = []
        self.code: list[tuple[int, Callable[..., Any], tuple[int, ...], bool, list[int]]] = []
        last_use = {arg: at for at, step in enumerate(program.steps) for arg in step.args}
        for at, step in enumerate(program.steps):
            if step.op == "literal":
                self.initial[at] = np.array(step.value, step.dtype.storage)  # Faster than a scalar.
            elif not step.args:
                self.operands.append((at, step.position))
            else:
                function = _implementation(step, program.steps[step.args[0]].dtype)
                spent = [
                    arg for arg in step.args if last_use[arg] == at and arg not in self.outputs
                ]
                along_rows = step.op in REDUCTIONS or step.op == "scan"
                self.code.append((at, function, step.args, along_rows, spent))

    @property
    def block_elements(self) -> int:
        return BLOCK_ELEMENTS // 4 if len(self.code) > _LONG_PROGRAM else BLOCK_ELEMENTS

    @np.errstate(all="ignore")
    def __call__(self, operands: Sequence[Any], shape: Shape = (), axes: Shape = ()) -> list[Any]:
        values = self.initial.copy()
        for at, position in self.operands:
            values[at] = operands[position]
        for at, function, args, along_rows, spent in self.code:
            if along_rows:
                x = values[args[0]]
                values[at] = function(x if x.shape == shape else np.broadcast_to(x, shape), axes)
            elif len(args) == 2:
                values[at] = function(values[args[0]], values[args[1]])
            else:
                values[at] = function(*[values[arg] for arg in args])
            for arg in spent:
                values[arg] = None
        return [values[output] for output in self.outputs]


def _fresh_outputs(program: Program) -> list[bool]:
    """Whether each output has memory of its own, and is not a view of a leaf or of another."""
    bases = []
    for at in program.outputs:
        while program.steps[at].op == "bitcast":
            (at,) = program.steps[at].args
        bases.append(at)
    return [
        program.steps[at].op not in ("input", "literal") and at not in bases[:k]
        for k, at in enumerate(bases)
    ]


interpreter_for = lru_cache(maxsize=1024)(Interpreter)


def _implementation(step: Step, source: DType) -> Callable[..., Any]:
    if step.op == "slow_path":
        return partial(_slow_path, step.program)
    return ufuncs.implementation(step, source)


def _slow_path(program: Program, needed: Any, usual: Any, *operands: Any) -> Any:
    if not needed.any():
        return usual
    needed, usual, *spread = np.broadcast_arrays(needed, usual, *operands)
    result = usual.copy()
    (result[needed],) = interpreter_for(program)([x[needed] for x in spread])
    return result


def _interpreter_of(kernel: Kernel) -> Interpreter:
    interpret: Interpreter | None = kernel.prepared.get(Interpreter)
    if interpret is None:
        interpret = kernel.prepared[Interpreter] = interpreter_for(kernel.program)
    return interpret


def launch(kernel: Kernel, operands: Sequence[Any], thread_count: int | None) -> list[HostArray]:
    interpret = _interpreter_of(kernel)
    if kernel.size > interpret.block_elements:
        return _launch_in_blocks(kernel, interpret, operands, thread_count)
    whole = [_ramp(x, [slice(0, n) for n in x.shape]) if type(x) is Ramp else x for x in operands]
    values = interpret(whole, kernel.shape, kernel.axes)
    return [
        np.asarray(value, order="C")
        if fresh and value.shape == shape
        else np.broadcast_to(value, shape).copy()
        for value, fresh, (_, shape) in zip(values, interpret.fresh, kernel.outputs, strict=True)
    ]


def step_count(kernel: Kernel) -> int:
    return len(_interpreter_of(kernel).code)


def sum_depth(kernel: Kernel, operands: Sequence[Any]) -> int:
    """NumPy promises no order within a block."""
    if kernel.size <= _interpreter_of(kernel).block_elements:
        return math.prod([kernel.shape[axis] for axis in kernel.axes])
    block = _block(kernel)
    sides = (block, blocks.grid(kernel.shape, block))
    return sum(math.prod(counts[axis] for axis in kernel.axes) for counts in sides)


def _block(kernel: Kernel) -> Shape:
    elements = _interpreter_of(kernel).block_elements
    return blocks.extents(kernel.shape, kernel.axes, elements, kernel.needs_whole_rows)


def _launch_in_blocks(
    kernel: Kernel, interpret: Interpreter, operands: Sequence[Any], thread_count: int | None
) -> list[HostArray]:
    block = _block(kernel)
    grid = blocks.grid(kernel.shape, block)
    cuts = math.prod(grid[axis] for axis in kernel.axes)
    outputs = blocks.allocate_outputs(kernel, cuts)
    readers = [_reader(operand, len(grid)) for operand in operands]

    def work(tasks: Iterator[int]) -> None:
        for task in tasks:
            place = _unravel(task, grid)
            part = tuple(
                slice(at * side, min((at + 1) * side, size))
                for at, side, size in zip(place, block, kernel.shape, strict=True)
            )
            shape = tuple(side.stop - side.start for side in part)
            values = interpret([read(part) for read in readers], shape, kernel.axes)
            cut, row = 0, list(part)
            for axis in kernel.axes:
                cut, row[axis] = cut * grid[axis] + place[axis], slice(None)
            for output, value in zip(outputs, values, strict=True):
                if output.shape == kernel.shape:
                    output[part] = value
                else:
                    (output[cut, ...] if cuts > 1 else output)[tuple(row)] = value

    threads.share(work, math.prod(grid), thread_count)
    return blocks.fold_partials(kernel, outputs, cuts)


def _unravel(task: int, grid: Shape) -> list[int]:
    place = []
    for count in reversed(grid):
        task, at = divmod(task, count)
        place.append(at)
    return place[::-1]


def _reader(operand: Any, rank: int) -> Callable[[Sequence[slice]], Any]:
    """How to take a block of an operand without expanding the axes that it broadcasts along."""
    if not operand.shape and type(operand) is not Ramp:
        return lambda part: operand
    take = partial(_ramp, operand) if type(operand) is Ramp else operand.__getitem__
    first = rank - len(operand.shape)
    return lambda part: take(
        tuple(part[k] if size != 1 else slice(0, 1) for k, size in enumerate(operand.shape, first))
    )


def _ramp(ramp: Ramp, part: Sequence[slice]) -> HostArray:
    offsets = np.zeros((1,) * len(part), np.int64)
    for axis, (side, stride) in enumerate(zip(part, ramp.strides, strict=True)):
        if stride:
            along = np.arange(side.start * stride, side.stop * stride, stride, dtype=np.int64)
            offsets = offsets + along.reshape(-1, *(1,) * (len(part) - axis - 1))
    return offsets
