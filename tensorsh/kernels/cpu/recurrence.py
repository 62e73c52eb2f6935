"""`Device.recur` as native code, with vectors and threads across sums that are independent.

The function is `kernel(sizes, strides, bases, _)`. It goes through rows, then steps, then lanes. So
it reads the operands in order, and no step waits for the one before it.

sizes    the rows, the steps and the lanes
strides  for the states and for each operand: along rows, steps, lanes and the terms of a step
bases    their addresses
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Literal

import numpy as np

from tensorsh.kernels.cpu import jit, memory, threads
from tensorsh.kernels.cpu.assembly import Assembly, Value, constant, element_of, word
from tensorsh.kernels.cpu.codegen import module
from tensorsh.kernels.cpu.instructions import instruction
from tensorsh.kernels.legalize import legalize
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.program import Program

Access = Literal["same", "contiguous", "strided"]  # How an array lies along the lanes.

LANES = 16
VECTORISED_TERMS = 1 << 18  # With fewer terms, code for one layout is not worth compiling.
TASK_TERMS = 1 << 22  # Ctrl-C is handled between tasks.
_TASK_LANES = 256


def run(
    program: Program, states: HostArray, operands: Sequence[HostArray], thread_count: int | None
) -> None:
    space, (steps, width) = states.shape[:-1], operands[0].shape[-2:]
    arrays = [states[..., None], *(np.broadcast_to(x, (*space, steps, width)) for x in operands)]
    arrays = [x[None, None] for x in arrays]  # There is always an axis for rows and one for lanes.
    space = arrays[0].shape[:-2]

    def merit(axis: int) -> tuple[int, int, int]:
        gathered = sum(_access(x, axis) == "strided" for x in arrays)
        return min(space[axis], LANES), -gathered, axis

    along = max(range(len(space)), key=merit)
    order = sorted(range(len(space)), key=lambda axis: (axis == along, space[axis]))
    arrays = [x.transpose(*order, -2, -1) for x in arrays]
    vectorised = math.prod(space) * steps * width >= VECTORISED_TERMS
    cut = space[along] & -LANES if vectorised else 0
    for lanes, part in ((LANES, slice(cut)), (1, slice(cut, None))):
        parts = [x[..., part, :, :] for x in arrays]
        if parts[0].size:
            accesses = tuple(_access(x, -3) if lanes > 1 else "strided" for x in parts)
            _run_tasks(_compiled(program, width, accesses, lanes, jit.host()), parts, thread_count)


def _access(x: HostArray, axis: int) -> Access:
    stride = x.strides[axis]
    return "same" if not stride else "contiguous" if stride == x.itemsize else "strided"


def _run_tasks(code: jit.Compiled, arrays: list[HostArray], thread_count: int | None) -> None:
    """Each array's last axes are the rows, the lanes, the steps, and the terms of a step."""
    *others, rows, lanes, steps, width = arrays[1].shape
    task_lanes = min(lanes, _TASK_LANES)
    task_steps = min(steps, max(1, TASK_TERMS // (task_lanes * width)))
    task_rows = max(1, TASK_TERMS // (task_lanes * width * task_steps))
    corners = list(
        product(*map(range, others), range(0, rows, task_rows), range(0, lanes, task_lanes))
    )
    all_strides = np.array([x.strides for x in arrays], np.int64)
    strides = np.ascontiguousarray(all_strides[:, [-4, -2, -3, -1]])
    starts = np.array([memory.address(x) for x in arrays], np.int64)
    for first in range(0, steps, task_steps):

        def work(tasks: Iterator[int], first: int = first) -> None:
            held = arrays  # The code must never outlive its memory, even after Ctrl-C.
            for task in tasks:
                *_, row, lane = corner = corners[task]
                left = (rows - row, steps - first, lanes - lane)
                sizes = np.minimum((task_rows, task_steps, task_lanes), left)
                bases = starts + all_strides[:, :-1] @ (*corner, first)
                code.function(*map(memory.address, (sizes, strides, bases)), None)
            del held

        threads.share(work, len(corners), thread_count)


@lru_cache(maxsize=256)
def _compiled(
    program: Program, width: int, accesses: tuple[Access, ...], lanes: int, target: jit.Target
) -> jit.Compiled:
    code, program = Assembly(), legalize(program, target.native_dtypes)
    steps, (output,) = program.steps, program.outputs

    sizes = [code.field("%task", axis) for axis in range(3)]
    strides = [
        [code.field("%plan", 4 * k + axis) for axis in range(4)] for k in range(len(accesses))
    ]
    bases = [code.field("%bases", k, "ptr") for k in range(len(accesses))]

    def moved(pointers: list[Value], axis: int, by: Value) -> list[Value]:
        offsets = (code.binary("mul", along[axis], by) for along in strides)
        return [code.offset(*pair) for pair in zip(pointers, offsets, strict=True)]

    def spread(pointer: Value, array: int) -> Value:
        gathered = accesses[array] == "strided" and lanes > 1
        return code.offset(pointer, code.ramp(strides[array][2], lanes)) if gathered else pointer

    values: dict[int, Value] = {}

    def evaluate(pointers: list[Value], in_lanes: bool) -> None:
        """Outside the loop over lanes, only the steps that are the same in all of them."""
        for at, step in enumerate(steps):
            op, dtype, args = step.op, step.dtype, step.args
            if at in values or not all(arg in values for arg in args):
                continue
            if op == "literal":
                values[at] = constant(step.value, element_of(dtype))
            elif op != "input":
                count = max(values[arg].lanes for arg in args)
                operands = [code.splat(values[arg], count) for arg in args]
                values[at] = instruction(code, op, dtype, steps[args[-1]].dtype, operands)
            else:
                array, term = divmod(step.position + width - 1, width) if step.position else (0, 0)
                if in_lanes or accesses[array] == "same":
                    place = code.offset(
                        pointers[array], code.binary("mul", strides[array][3], term)
                    )
                    count = lanes if in_lanes else 1
                    values[at] = code.load(element_of(dtype), count, spread(place, array))

    with (
        code.loop(word(0), sizes[0], word(1)) as row,
        code.loop(word(0), sizes[1], word(1)) as k,
    ):
        pointers = moved(moved(bases, 0, row), 1, k)
        evaluate(pointers, in_lanes=False)
        with code.loop(word(0), sizes[2], word(lanes)) as lane:
            pointers = moved(pointers, 2, lane)
            evaluate(pointers, in_lanes=True)
            code.store(values[output], spread(code.offset(pointers[0], strides[0][1]), 0))
    return jit.Compiled(module(code), target)
