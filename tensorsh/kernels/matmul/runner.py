"""Run a formula, which is a function from nodes to nodes, as one fused kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import NamedTuple

from tensorsh.core.dtypes import DType
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.node import Node, Shape, broadcast_shapes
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
        arrays = [x.array for x in arguments if type(x) is Typed]
        signature = tuple(_Input(x.dtype) if type(x) is Typed else x for x in arguments)
        shape = broadcast_shapes(*(x.shape for x in arrays))
        return self.device.launch(_kernel(formula, signature, shape, axis), arrays, self.options)

    def in_same_layout(self, formula: Formula, matrices: Typed, *constants: Hashable) -> Array:
        """An elementwise result whose memory runs the way that the operand's does."""
        x = matrices.array
        if min(x.shape[-2:]) > 1 and abs(x.strides[-2]) < abs(x.strides[-1]):
            transposed = Typed(x.swapaxes(-1, -2), matrices.dtype)
            return self(formula, transposed, *constants)[0].swapaxes(-1, -2)
        return self(formula, matrices, *constants)[0]


@lru_cache(maxsize=1024)
def _kernel(
    formula: Formula, signature: tuple[Hashable, ...], shape: Shape, axis: int | None
) -> Kernel:
    program = _program(formula, signature)
    axes = () if axis is None else (len(shape) + axis,)
    return Kernel(program, shape, axes, [row_shape(shape, axes)] * len(program.outputs))


@lru_cache(maxsize=256)
def _program(formula: Formula, signature: tuple[Hashable, ...]) -> Program:
    arguments = [Node("input", (), x.dtype) if type(x) is _Input else x for x in signature]
    return Program.of(formula(*arguments), [x for x in arguments if isinstance(x, Node)])
