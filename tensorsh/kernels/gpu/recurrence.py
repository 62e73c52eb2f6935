"""`Device.recur` as CUDA source, with one thread for each sum."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorsh.kernels.device import Array
from tensorsh.kernels.gpu.expressions import constant, expression, for_card
from tensorsh.kernels.gpu.source import ENTRY
from tensorsh.kernels.program import Program

BLOCK = 128

_SOURCE = """#include "prelude.cuh"
constexpr int RANK = {rank}, ARRAYS = {arrays};

// The states are the first array. The last size is the number of steps, and an array's last two
// strides are along the steps and along the terms of a step.
struct Arguments {{
  char* base[ARRAYS];
  i64 stride[ARRAYS][RANK + 2], size[RANK + 1], sums;
}};

extern "C" __global__ void __launch_bounds__({block}) {entry}(const Arguments a) {{
  i64 rest = (i64)blockIdx.x * {block} + threadIdx.x;
  if (rest >= a.sums) return;
  char* at[ARRAYS];
  for (int k = 0; k < ARRAYS; ++k) at[k] = a.base[k];
  for (int axis = RANK - 1; axis >= 0; rest /= a.size[axis--])
    for (int k = 0; k < ARRAYS; ++k) at[k] += rest % a.size[axis] * a.stride[k][axis];
  {state} state = read((const {state}*)at[0]);
  const i64 steps = a.size[RANK];
  for (i64 step = 0; step < steps; ++step) {{
    {body}
    for (int k = 0; k < ARRAYS; ++k) at[k] += a.stride[k][RANK];
    if (a.stride[0][RANK] || step == steps - 1) write(({state}*)at[0], state);
  }}
}}
"""


def generate(program: Program, rank: int, arrays: int, width: int, architecture: int) -> str:
    program = for_card(program, architecture)
    steps, (output,) = program.steps, program.outputs
    lines = []
    for at, step in enumerate(steps):
        if step.op == "literal":
            value = constant(step.value, step.dtype)
        elif step.op != "input":
            value = expression(step, [f"v{arg}" for arg in step.args])
        elif step.position:
            array, term = divmod(step.position + width - 1, width)
            place = f"at[{array}] + {term} * a.stride[{array}][RANK + 1]"
            value = f"read((const {step.dtype}*)({place}))"
        else:
            value = "state"
        lines.append(f"const {step.dtype} v{at} = {value};")
    body = "\n    ".join([*lines, f"state = v{output};"])
    state = steps[output].dtype
    return _SOURCE.format(
        rank=rank, arrays=arrays, block=BLOCK, entry=ENTRY, state=state, body=body
    )


def arguments(arrays: Sequence[Array]) -> np.ndarray[tuple[int], np.dtype[np.void]]:
    """The kernel's `Arguments`. The arrays have one shape, apart from their last two axes."""
    *space, steps, _ = arrays[1].shape
    strides = [stride for x in arrays for stride in x.strides]
    fields = np.array([*(x.data.ptr for x in arrays), *strides, *space, steps, math.prod(space)])
    return np.frombuffer(fields.tobytes(), np.dtype((np.void, fields.nbytes)))
