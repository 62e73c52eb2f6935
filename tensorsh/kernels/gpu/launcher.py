"""Launch kernels on the current card and stream."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorsh.core.errors import TensorshError
from tensorsh.kernels.device import Array
from tensorsh.kernels.gpu import recurrence
from tensorsh.kernels.gpu.compiler import Nvrtc, compile_cached
from tensorsh.kernels.gpu.layout import ACCESS_BYTES, Memory, lay_out
from tensorsh.kernels.gpu.source import ENTRY, generate
from tensorsh.kernels.primitives import REDUCTIONS
from tensorsh.kernels.program import Kernel, Program, Ramp, Step

_LOADED_KERNELS = 4096
_MOST_BLOCKS = (1 << 31) - 1


class _Launch(NamedTuple):
    """The cached launch configuration of a kernel, for operands with given strides."""

    function: Any
    grid: tuple[int]
    block: tuple[int]
    layout: bytes
    arguments: np.dtype[Any]  # CuPy passes an array of one element by value.
    reductions: list[int]  # The outputs that are reductions.
    fold: Kernel | None  # Combines their partial results, if rows are cut into parts.


class Launcher:
    def __init__(self, cupy: Any, compiler: Nvrtc, processors: int) -> None:
        self._cupy, self._compiler, self._processors = cupy, compiler, processors
        self._function = lru_cache(_LOADED_KERNELS)(self._load)

    def launch(self, kernel: Kernel, operands: Sequence[Any], outputs: Sequence[Array]) -> None:
        """Fill `outputs`, which are newly allocated."""
        if not kernel.size:
            return
        words: list[bytes] = []
        key: list[Any] = [self]
        for operand in operands:
            if isinstance(operand, np.generic):
                words.append(operand.tobytes().ljust(8, b"\0"))
                key.append(None)
            elif type(operand) is not Ramp:
                address = operand.data.ptr
                words.append(address.to_bytes(8, "little"))
                key.append((operand.strides, address % ACCESS_BYTES == 0))
        launch = kernel.prepared.get(tuple(key))
        if launch is None:
            launch = kernel.prepared[tuple(key)] = self._prepare(kernel, operands, len(words))
        targets = list(outputs)
        if launch.fold:
            for at in launch.reductions:
                targets[at] = self._cupy.ndarray(launch.fold.shape, outputs[at].dtype)
        words += [target.data.ptr.to_bytes(8, "little") for target in targets]
        arguments = np.frombuffer(b"".join(words) + launch.layout, launch.arguments)
        launch.function(launch.grid, launch.block, (arguments,))
        if launch.fold:
            partials = [targets[at] for at in launch.reductions]
            self.launch(launch.fold, partials, [outputs[at] for at in launch.reductions])

    def recur(self, program: Program, states: Array, operands: Sequence[Array]) -> None:
        space, steps = states.shape[:-1], operands[0].shape[-2:]
        arrays = [states[..., None], *(self._cupy.broadcast_to(x, space + steps) for x in operands)]
        function = self._function(recurrence.generate, program, len(space), len(arrays), steps[1])
        function(
            (-(-math.prod(space) // recurrence.BLOCK),),
            (recurrence.BLOCK,),
            (recurrence.arguments(arrays),),
        )

    def sum_depth(self, kernel: Kernel, operands: Sequence[Any]) -> int:
        memory = tuple(map(_memory, operands))
        if (self, memory) not in kernel.prepared:
            kernel.prepared[self, memory] = lay_out(kernel, memory, self._processors).sum_depth
        depth: int = kernel.prepared[self, memory]
        return depth

    def _prepare(self, kernel: Kernel, operands: Sequence[Any], slots: int) -> _Launch:
        layout = lay_out(kernel, [_memory(operand) for operand in operands], self._processors)
        if layout.blocks > _MOST_BLOCKS:
            raise TensorshError(f"shape {kernel.shape} has too many rows for one GPU kernel")
        steps = [kernel.program.steps[at] for at in kernel.program.outputs]
        reductions = [at for at, step in enumerate(steps) if step.op in REDUCTIONS]
        fold = None
        if layout.parts > 1:
            rows = math.prod(kernel.outputs[reductions[0]][1])
            fold = _fold([steps[at] for at in reductions], layout.parts, rows)
        size = 8 * (slots + len(kernel.outputs)) + len(layout.arguments)
        return _Launch(
            self._function(generate, kernel.program, layout.variant),
            (layout.blocks,),
            (layout.variant.block,),
            layout.arguments,
            np.dtype((np.void, size)),
            reductions,
            fold,
        )

    def _load(self, write: Callable[..., str], *description: Hashable) -> Any:
        source = write(*description, self._compiler.architecture)
        module = self._cupy.cuda.Module()
        module.load(compile_cached(self._compiler, source))
        return module.get_function(ENTRY)


def _memory(operand: Any) -> Memory | None:
    if isinstance(operand, np.generic):
        return None
    if type(operand) is Ramp:
        return Memory(operand.shape, operand.strides, 0)
    strides = tuple(stride // operand.itemsize for stride in operand.strides)
    return Memory(operand.shape, strides, operand.itemsize, operand.data.ptr % ACCESS_BYTES == 0)


def _fold(reductions: Sequence[Step], parts: int, rows: int) -> Kernel:
    """A second pass, unlike atomics, adds in the same order every time."""
    count = len(reductions)
    inputs = [Step("input", step.dtype, (), at) for at, step in enumerate(reductions)]
    folds = [step._replace(args=(at,)) for at, step in enumerate(reductions)]
    program = Program((*inputs, *folds), tuple(range(count, 2 * count)))
    return Kernel(program, (parts, rows), (0,), [(1, rows)] * count)
