"""Dtype rules: one widening on the way into an op, and one rounding on the way out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.promotion import Operand, enter, float_dtype, result_dtype
from tensorsh.core.dtypes import DType, bool_, f32, f64, i8, widest
from tensorsh.core.errors import TensorshError
from tensorsh.kernels.node import Node, broadcast_shapes, rewrite
from tensorsh.kernels.primitives import LIBRARY


class Rule(NamedTuple):
    result: Callable[..., DType]
    through_f64: bool = False  # Whether it computes in f64, so that only the result is rounded.
    rounds: bool = True

    def around(self, function: Callable[..., Node]) -> Callable[..., Node]:
        def lowering(*arguments: Any) -> Node:
            operands = [x for x in arguments if isinstance(x, Node | WeakScalars)]
            dtype = self.result(*operands)
            nodes = self.enter(dtype, *operands)
            entered = iter(nodes)
            result = function(
                *[next(entered) if isinstance(x, Node | WeakScalars) else x for x in arguments]
            )
            return self.leave(result, dtype, *nodes)

        return lowering

    def enter(self, dtype: DType, *operands: Operand) -> list[Node]:
        nodes = enter(dtype, *operands)
        if not self.through_f64:
            return nodes
        # A tensor is not rounded on the way, as an integer one would be by f32.
        return [
            cast(x if isinstance(x, Node) else node, widest(dtype))
            for x, node in zip(operands, nodes, strict=True)
        ]

    def leave(self, result: Node, dtype: DType, *entered: Node) -> Node:
        """`entered` are the nodes that `enter` gave: what lies behind them is another op's work."""
        if self.through_f64 and dtype.part is not f64:
            (result,) = rewrite([result], _with_f32_accuracy, entered)
        if not result.dtype.is_complex:  # Such as a magnitude.
            dtype = dtype.part
        return cast(result, dtype) if self.rounds else result


def _with_f32_accuracy(node: Node) -> Node:
    if node.op not in LIBRARY or node.accuracy:
        return node
    return Node(node.op, node.args, node.dtype, node.shape, f32)


def _broadcasting(result: Callable[..., DType]) -> Callable[..., DType]:
    def checked(*operands: Operand) -> DType:
        # Now, so that the error names them in order.
        broadcast_shapes(*(x.shape for x in operands))
        return result(*operands)

    return checked


def counting_dtype(*operands: Operand) -> DType:
    """As in NumPy, bools that are divided, raised or shifted are i8."""
    dtype = result_dtype(*operands)
    return i8 if dtype is bool_ else dtype


def _integral(result: Callable[..., DType]) -> Callable[..., DType]:
    def checked(*operands: Operand) -> DType:
        dtype = result(*operands)
        if dtype.is_float:
            raise TensorshError(
                f"bitwise ops need integers or bools, not {dtype}",
                "`&` and `|` bind tighter than `<`, so write `(a < b) & (c < d)`; "
                "`**` is a power; `bitcast` gives a float's bits",
            )
        return dtype

    return checked


PROMOTED = Rule(_broadcasting(result_dtype))
COUNTING = Rule(_broadcasting(counting_dtype))
BITWISE = Rule(_broadcasting(_integral(result_dtype)))
SHIFTING = Rule(_broadcasting(_integral(counting_dtype)))
FLOATING = Rule(_broadcasting(float_dtype))
PRECISE = Rule(_broadcasting(float_dtype), through_f64=True)
PREDICATE = Rule(_broadcasting(float_dtype), rounds=False)
