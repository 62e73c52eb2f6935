"""The conditions on dynamic sizes. A program was traced under them, and is wrong without them."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorsh.bridges.models.execution import Execution
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor


class Linear(NamedTuple):
    """`scale * symbol + offset`, which is all that PyTorch allows for an input's size."""

    symbol: str
    scale: int = 1
    offset: int = 0

    def __str__(self) -> str:
        return (
            f"{self.scale}*" * (self.scale != 1)
            + self.symbol
            + f"{self.offset:+}" * bool(self.offset)
        )


def parsed(formula: str) -> Linear | None:
    """From SymPy's form, as in "Mul(Integer(2), Symbol('s0'))"."""

    def read(node: Any) -> Linear:
        kind, arguments = node.func.id, node.args
        if kind == "Symbol":
            return Linear(str(ast.literal_eval(arguments[0])))
        if kind == "Integer":
            return Linear("", 0, int(ast.literal_eval(arguments[0])))
        terms = [*map(read, arguments)]
        ((symbol, scale, offset),) = [x for x in terms if x.symbol]
        numbers = [x.offset for x in terms if not x.symbol]
        if kind == "Mul":
            return Linear(symbol, scale * math.prod(numbers), offset * math.prod(numbers))
        if kind != "Add":
            raise ValueError(kind)
        return Linear(symbol, scale, offset + sum(numbers))

    try:
        size = read(ast.parse(formula, mode="eval").body)
    except (SyntaxError, ValueError, AttributeError):
        return None
    return size if size.scale > 0 else None


@dataclass
class SizeCheck:
    """The body of a node that checks the inputs' sizes. It has no outputs."""

    inputs: Sequence[tuple[str, Sequence[Linear | None]]]
    ranges: Mapping[str, tuple[int | None, int | None]]

    def __call__(self, execution: Execution, *tensors: Tensor) -> tuple[()]:
        found: dict[str, int] = {}
        for (name, sizes), x in zip(self.inputs, tensors, strict=True):
            for axis, (size, given) in enumerate(zip(sizes, x.shape, strict=True)):
                if size and type(given) is int and (wanted := self._unmet(size, given, found)):
                    raise TensorshError(
                        f"axis {axis} of `{name}` has size {given}, but was exported {wanted}"
                    )
        return ()

    def _unmet(self, size: Linear, given: int, found: dict[str, int]) -> str | None:
        value, rest = divmod(given - size.offset, size.scale)
        low, high = self.ranges.get(size.symbol, (None, None))
        if rest:
            return f"as {size}"
        if found.setdefault(size.symbol, value) != value:
            return f"as {size}, where {size.symbol} is {found[size.symbol]}"
        if high is not None and value > high:
            return f"for at most {size.scale * high + size.offset}"
        if low is not None and value < low and low > 2:  # PyTorch writes 2 for no bound.
            return f"for at least {size.scale * low + size.offset}"
        return None
