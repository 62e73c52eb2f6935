"""Run a formula, which is a function from nodes to nodes, as one fused kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tensorsh.core.dtypes import DType
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.node import Node, Shape, broadcast_shapes
from tensorsh.kernels.primitives import REDUCTIONS
from tensorsh.kernels.program import Kernel, Program, row_shape

Formula = Callable[..., list[Node]]


class Typed(NamedTuple):
    """An array, and the dtype whose values it stores."""

    array: Array
    dtype: DType


class _Input(NamedTuple):
    dtype: DType


class Runner(NamedTuple):
    device: Device
    options: Options

    def __call__(
        self, formula: Formula, *arguments: Typed | Hashable, axis: int | None = None
    ) -> list[Array]:
        """The formula gets a node for each array. Its reductions fold `axis`, from the end."""
        return self.device.launch(*_prepared(formula, arguments, axis), self.options)

    def sum_depth(self, formula: Formula, *arguments: Typed) -> int:
        """The most additions that a term of a sum along the last axis goes through."""
        kernel, arrays = _prepared(formula, arguments, -1)
        return self.device.sum_depth(kernel, arrays, self.options) if kernel.axes else 1

    def recur(
        self, formula: Formula, constants: Sequence[Hashable], states: Typed, *operands: Typed
    ) -> None:
        """The formula gets the constants, the state, and one step's terms of each operand."""
        terms = (_Input(x.dtype) for x in operands for _ in range(x.array.shape[-1]))
        program = _program(formula, (*constants, _Input(states.dtype), *terms))
        self.device.recur(program, states.array, [x.array for x in operands], self.options)

    def in_same_layout(
        self, formula: Formula, matrices: Typed, *constants: Hashable, axis: int | None = None
    ) -> list[Array]:
        """Results whose memory runs the way that the operand's does."""
        x = matrices.array
        if min(x.shape[-2:]) == 1 or abs(x.strides[-2]) >= abs(x.strides[-1]):
            return self(formula, matrices, *constants, axis=axis)
        transposed = Typed(x.swapaxes(-1, -2), matrices.dtype)
        results = self(formula, transposed, *constants, axis=axis and -3 - axis)
        return [result.swapaxes(-1, -2) for result in results]


def _prepared(
    formula: Formula, arguments: Sequence[Typed | Hashable], axis: int | None
) -> tuple[Kernel, list[Array]]:
    arrays = [x.array for x in arguments if type(x) is Typed]
    signature = tuple(_Input(x.dtype) if type(x) is Typed else x for x in arguments)
    return _kernel(formula, signature, broadcast_shapes(*(x.shape for x in arrays)), axis), arrays


@lru_cache(maxsize=1024)
def _kernel(
    formula: Formula, signature: tuple[Hashable, ...], shape: Shape, axis: int | None
) -> Kernel:
    program = _program(formula, signature)
    axes = () if axis is None or shape[axis] == 1 else (len(shape) + axis,)
    if not axes:  # No device reduces an axis of size 1.
        program = Program.of([x.args[0] if x.op in REDUCTIONS else x for x in program.graph()])
    reduces = (program.steps[at].op in REDUCTIONS for at in program.outputs)
    return Kernel(program, shape, axes, [row_shape(shape, axes * folds) for folds in reduces])


@lru_cache(maxsize=256)
def _program(formula: Formula, signature: tuple[Hashable, ...]) -> Program:
    arguments = [Node("input", (), x.dtype) if type(x) is _Input else x for x in signature]
    return Program.of(formula(*arguments), [x for x in arguments if isinstance(x, Node)])
