"""The part of an op that one graph of primitives cannot hold: a loop over tiles, a step whose size
depends on the data, or a library's own routine."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tensorsh.core.dtypes import DType
from tensorsh.ir.lowering import Lowering, lower
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.node import Node, Shape


class Launcher(NamedTuple):
    device: Device
    options: Options

    def compute(self, function: Lowering, *arguments: Any) -> Any:
        """Run a function of nodes on tensors, fused."""
        lowered, tensors = lower(function, arguments, self.device)
        arrays = lowered.run([x.value for x in tensors], self.options)
        results = zip(arrays, lowered.outputs, strict=True)
        return lowered.pack([Tensor.of(array, x.dtype, self.device) for array, x in results])


def routine(
    body: Callable[..., Array],
    operands: Sequence[Node],
    dtype: DType,
    shape: Shape,
    *settings: Hashable,
) -> Node:
    """The node that `body(launcher, *tensors, *settings)` computes, as a new C-ordered array."""
    return Node("routine", tuple(operands), dtype, shape, _Routine(body, settings))


class _Routine(NamedTuple):
    body: Callable[..., Array]
    settings: tuple[Hashable, ...]

    def __call__(self, device: Device, options: Options, node: Node, arrays: list[Array]) -> Array:
        pairs = zip(arrays, node.args, strict=True)
        tensors = [Tensor.of(array, x.dtype, device) for array, x in pairs]
        return self.body(Launcher(device, options), *tensors, *self.settings)
