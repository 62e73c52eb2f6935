"""Replace a costly function of 16 bits or fewer, however long, with a table look-up.

The bits are those of one narrow value, or of two 8-bit ones. The interpreter fills the table, so it
holds exactly what pynative mode gives.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorsh.core.dtypes import DType, bf16, bool_, f16, f64, u16
from tensorsh.kernels.cpu.interpreter import Interpreter
from tensorsh.kernels.narrow import HostArray
from tensorsh.kernels.node import Node, topological
from tensorsh.kernels.primitives import ELEMENTWISE, LIBRARY, REDUCTIONS
from tensorsh.kernels.program import Program

Key = tuple[Node, ...]

# Costs, in vector instructions.
_LOOKUP = 32
_CONVERSION = {f16: 1, bf16: 2}
_SMALL_CONVERSION = 8


class Table(NamedTuple):
    program: Program  # Its inputs are the parts of the key, and then the numbers.
    key: tuple[DType, ...]
    numbers: tuple[int, ...]  # Their positions among the kernel's operands.

    def fill(self, operands: Sequence[Any]) -> HostArray:
        numbers = (operands[at] for at in self.numbers)
        return _filled(self, tuple((x.dtype, x.tobytes()) for x in numbers))


@lru_cache(maxsize=64)
def _filled(table: Table, numbers: tuple[tuple[np.dtype[Any], bytes], ...]) -> HostArray:
    grids = np.indices([256**dtype.itemsize for dtype in table.key])
    parts = [
        grid.ravel().astype(dtype.storage) for grid, dtype in zip(grids, table.key, strict=True)
    ]
    scalars = [np.frombuffer(data, dtype)[0] for dtype, data in numbers]
    return np.ascontiguousarray(Interpreter(table.program)([*parts, *scalars])[0])


def tabulate(
    program: Program, numbers: Collection[int], operand_count: int
) -> tuple[Program, list[Table]]:
    """The program with `lookup` steps, whose tables follow the operands."""
    outputs = program.graph()
    order = topological(outputs)
    keys, costs = _functions(order, numbers)
    needed, tabled = set(outputs), set[Node]()
    for node in reversed(order):
        if node in needed and costs.get(node, 0) > _LOOKUP and not _only_widens(node):
            tabled.add(node)
        if node in needed:
            needed.update(keys[node] if node in tabled else node.args)

    tables: list[Table] = []
    rebuilt: dict[Node, Node] = {}
    left: dict[Node, int] = {}  # The cost of each function, given the tables before it.
    for node in order:
        rebuilt[node] = node.with_args(tuple(rebuilt[arg] for arg in node.args))
        if costs.get(node):
            left[node] = _cost(node) + sum(left.get(arg, 0) for arg in set(node.args))
        if node in tabled and left[node] > _LOOKUP:
            key, left[node] = keys[node], 0
            used = [x for x in topological([node], key) if x.op == "input" and x not in key]
            words = [rebuilt[part].bits for part in key]
            index = (
                words[0] if len(key) == 1 else (words[0].convert(u16) << 8) | words[1].convert(u16)
            )
            rebuilt[node] = Node("lookup", (index,), node.dtype, (), operand_count + len(tables))
            function = Program.of([node], [*key, *used])
            tables.append(
                Table(function, tuple(x.dtype for x in key), tuple(x.position for x in used))
            )
    return Program.of([rebuilt[node] for node in outputs]), tables


def _functions(
    order: list[Node], numbers: Collection[int]
) -> tuple[dict[Node, Key], dict[Node, int]]:
    """For each node that depends on few enough bits, the earliest such key and the cost from it."""
    keys: dict[Node, Key] = {}
    costs: dict[Node, int] = {}
    per_row: set[Node] = set()  # Computed too seldom to be worth a table.
    for node in order:
        varying = [arg for arg in node.args if keys.get(arg) != ()]
        if node.op in REDUCTIONS or (varying and per_row.issuperset(varying)):
            per_row.add(node)
            continue
        # NumPy refuses the negative powers of integers that a table would have to hold.
        pure = node.op in ELEMENTWISE and not (node.op == "power" and node.dtype.is_integer)
        if node.op == "literal" or (node.op == "input" and node.position in numbers):
            keys[node] = ()
            continue
        if pure and all(arg in keys for arg in node.args):
            key = tuple(dict.fromkeys(part for arg in node.args for part in keys[arg]))
            if sum(part.dtype.itemsize for part in key) <= 2:
                keys[node] = key
                before = sum(costs.get(arg, 0) for arg in set(node.args))
                costs[node] = min(before + _cost(node), 2 * _LOOKUP) if key else 0
                continue
        if node.dtype.itemsize <= 2 and node.dtype is not bool_:
            keys[node] = (node,)
    return keys, costs


def _cost(node: Node) -> int:
    if node.op in LIBRARY or node.op in ("quot", "rem"):
        return 2 * _LOOKUP
    if node.op in ("div", "sqrt") and node.dtype is f64:
        return _LOOKUP // 2
    narrow = [x.dtype for x in (node, *node.args) if x.dtype.is_narrow and node.op == "convert"]
    return _CONVERSION.get(narrow[0], _SMALL_CONVERSION) if narrow else 1


def _only_widens(node: Node) -> bool:
    """Widening is left until after the look-up, which keeps the table small and shared."""
    return node.op == "convert" and node.dtype.itemsize > node.args[0].dtype.itemsize
