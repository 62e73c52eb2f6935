"""Decide which primitives share a kernel.

The walk goes back from the outputs. A node joins the groups that read it and is then never stored;
if it cannot, it is stored, by the last group that reads it or by a new one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from tensorsh.kernels.node import Node, Shape, topological
from tensorsh.kernels.primitives import ELEMENTWISE, FUSIBLE, LEAVES, LIBRARY, REDUCTIONS, VIEWS
from tensorsh.kernels.program import row_shape

Space = tuple[Shape, Shape]  # A shape, and the axes of it that are reduced.

_MOST_STEPS = 320
_STEPS_OF_A_FUNCTION = 12  # It may be inlined, and long kernels compile slowly.
_MOST_OPERANDS = 48
_MOST_COPIES = 4  # Computing a value again is cheaper than storing it, up to a point.
_MOST_REPEATS = 8  # A value that is broadcast further is small, so it is stored.


class Group:
    """The nodes of one kernel. Its `depth` is more than that of anything that reads its outputs."""

    def __init__(self, space: Space, depth: int) -> None:
        self.shape, self.axes = space
        self.depth = depth
        self.nodes: set[Node] = set()
        self.steps = 0
        self.operands: set[Node] = set()
        self.outputs: list[Node] = []

    def add(self, node: Node, space: Space) -> None:
        if space[1] and space[0] == self.shape:
            self.axes = self.axes or space[1]
        self.nodes.add(node)
        self.steps += _STEPS_OF_A_FUNCTION if node.op in LIBRARY else 1
        self.operands.discard(node)
        self.operands.update(arg for arg in node.args if arg.op != "literal")

    def has_room(self, node: Node) -> bool:
        operands = len(self.operands) + len(node.args)
        return self.steps < _MOST_STEPS and operands <= _MOST_OPERANDS

    def suits(self, space: Space) -> bool:
        return space[0] == self.shape and self.axes in ((), space[1])


def fuse(outputs: Sequence[Node], fuses_rows: Callable[[Shape, Shape], bool]) -> dict[Node, Group]:
    """The group that stores each fusible node that has to be stored."""
    order = topological(outputs)
    spaces = _spaces(order, fuses_rows)
    readers: defaultdict[Node, dict[Group, None]] = defaultdict(dict)
    # For a node that is needed in memory anyway: the greatest depth of what needs it there.
    needed = dict.fromkeys(outputs, 0)
    siblings: dict[tuple[Space, int], Group] = {}
    stored: dict[Node, Group] = {}

    def accepts(group: Group, node: Node) -> bool:
        shape, axes = space = spaces[node]
        if not group.has_room(node):
            return False
        if node.op in REDUCTIONS:
            return group.suits(space) and fuses_rows(shape, axes)
        if node.shape == group.shape or (axes and group.suits(space)):
            return True
        widens = node.op == "convert" and node.dtype.itemsize >= node.args[0].dtype.itemsize
        return widens or node.size * _MOST_REPEATS >= math.prod(group.shape)

    for node in reversed(order):
        groups = sorted(readers.pop(node, ()), key=lambda group: -group.depth)
        depths = [group.depth for group in groups] + ([needed[node]] if node in needed else [])
        if node.op in LEAVES:
            continue
        if node.op not in FUSIBLE:
            depth = max(depths) + (node.op not in VIEWS)
            for arg in node.args:
                needed[arg] = max(needed.get(arg, 0), depth)
            continue
        most_copies = 1 if node.op in REDUCTIONS else _MOST_COPIES
        if node in needed or len(groups) > most_copies or not all(accepts(g, node) for g in groups):
            last = groups[0] if groups and depths.count(groups[0].depth) == 1 else None
            if not (last and last.depth == max(depths) and _can_store(last, node, accepts)):
                last = _new_group(node, spaces[node], max(depths) + 1, siblings)
            last.outputs.append(node)
            stored[node] = last
            groups = [last]
        for group in groups:
            group.add(node, spaces[node] if node.shape != group.shape else (group.shape, ()))
            for arg in node.args:
                readers[arg][group] = None
    return stored


def _can_store(group: Group, node: Node, accepts: Callable[[Group, Node], bool]) -> bool:
    whole = node.shape == group.shape and node.op not in REDUCTIONS
    return (whole or node.op in REDUCTIONS) and accepts(group, node)


def _new_group(
    node: Node, space: Space, depth: int, siblings: dict[tuple[Space, int], Group]
) -> Group:
    """Reductions of one space at one depth cannot depend on each other, so they share a pass."""
    if node.shape == space[0]:
        return Group((node.shape, ()), depth)
    if (space, depth) not in siblings or not siblings[space, depth].has_room(node):
        siblings[space, depth] = Group(space, depth)
    return siblings[space, depth]


def _spaces(order: list[Node], fuses_rows: Callable[[Shape, Shape], bool]) -> dict[Node, Space]:
    """A reduction's space, also for the row-shaped work that can follow it; else a node's own."""
    spaces: dict[Node, Space] = {}
    for node in order:
        spaces[node] = (
            (node.args[0].shape, node.axes) if node.op in REDUCTIONS else (node.shape, ())
        )
        for arg in node.args if node.op in ELEMENTWISE else ():
            shape, axes = spaces[arg]
            if axes and node.shape == row_shape(shape, axes) and fuses_rows(shape, axes):
                spaces[node] = spaces[arg]
    return spaces
