"""Run any program over a kernel's space, or over some of its rows, on any device."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tensorsh.core.dtypes import DType, i64
from tensorsh.kernels.device import Array, Device, Options
from tensorsh.kernels.node import Node, Shape, topological
from tensorsh.kernels.primitives import REDUCTIONS, Reduction
from tensorsh.kernels.program import Kernel, Program, Ramp, Step, row_shape

Block = tuple[slice, ...]
_Schedule = tuple[list[tuple[Kernel, list[int]]], list[int]]

_SHALLOW = 64  # Additions. A tighter bound than this is not worth asking the device for.
_RAMP = Program((Step("index", i64, (), 0),), (0,))


def operand(position: int, dtype: DType) -> Node:
    return Node("input", (), dtype, (), position)


def fold(op: Reduction, term: Node) -> Node:
    """A reduction along the rows of whichever space the program runs over."""
    return Node(op, (term,), term.dtype)


def scan(term: Node) -> Node:
    """The running sum along the rows, of which a program can have `Space.most_scans`."""
    return Node("scan", (term,), term.dtype)


class Space(NamedTuple):
    """Operands that broadcast to `shape`. A row is what a reduction over `axes` folds."""

    device: Device
    options: Options
    shape: Shape
    axes: Shape
    operands: tuple[Any, ...]

    @property
    def length(self) -> int:
        return math.prod([self.shape[axis] for axis in self.axes])

    @property
    def row_shape(self) -> Shape:
        return row_shape(self.shape, self.axes)

    @property
    def most_scans(self) -> float:
        return self.device.most_scans(self.shape, self.axes)

    def given(self, *more: Any) -> Space:
        """The same space with further operands."""
        return Space(*self[:-1], (*self.operands, *more))

    def run(self, program: Program, whole: tuple[bool, ...]) -> list[Array]:
        """The outputs, each with the space's shape if `whole` says so, and else with a row's."""
        passes, outputs = self._schedule(program, whole)
        values = list(self.operands)
        for kernel, reads in passes:
            values += self.device.launch(kernel, [values[at] for at in reads], self.options)
        return [values[at] for at in outputs]

    def run_with_depth(
        self, program: Program, whole: tuple[bool, ...], last: Callable[[int], Sequence[Any]]
    ) -> list[Array]:
        """`run` with the further scalars `last(depth)`, where no term of a `sum` so far has gone
        through more than `depth` additions. That depends on where the arrays lie."""
        device, length = self.device, self.length
        depth = min(length, _SHALLOW)
        space = self.given(*last(depth))
        passes, outputs = space._schedule(program, whole)
        values = list(space.operands)
        for kernel, reads in passes:
            if kernel.axes and depth < length:
                own = device.sum_depth(kernel, [values[at] for at in reads], self.options)
                depth = min(length, max(depth, own))
                values[len(self.operands) : len(space.operands)] = last(depth)
            values += device.launch(kernel, [values[at] for at in reads], self.options)
        return [values[at] for at in outputs]

    def map(self, program: Program, operands: Sequence[Any]) -> list[Array]:
        """Run an elementwise program on other operands, the first of which has the full shape."""
        space = Space(self.device, self.options, operands[0].shape, (), tuple(operands))
        return space.run(program, (True,) * len(program.outputs))

    def blocks(self, axes: Sequence[int], most: int) -> Iterator[Block]:
        """Cut along `axes` until those span `most` elements at most. The last changes fastest."""
        cuts: dict[int, list[slice]] = {}
        for axis in reversed(axes):
            side = min(self.shape[axis], most)
            cuts[axis] = [slice(at, at + side) for at in range(0, self.shape[axis], side)]
            most //= side
        for parts in product(*(cuts[axis] for axis in axes)):
            chosen = dict(zip(axes, parts, strict=True))
            yield tuple(chosen.get(axis, slice(None)) for axis in range(len(self.shape)))

    def cut(self, block: Block) -> Space:
        shape = tuple(len(range(n)[part]) for n, part in zip(self.shape, block, strict=True))
        if shape == self.shape:
            return self

        def part_of(x: Array) -> Array:
            return x[tuple(s if n > 1 else slice(1) for s, n in zip(block, x.shape, strict=True))]

        operands = (part_of(x) if x.shape else x for x in self._arrays())
        return self._replace(shape=shape, operands=tuple(operands))

    def coordinates(self, rows: Array) -> tuple[Array, ...]:
        """Where rows that are numbered in C order lie, along each axis of `_rows_first`."""
        sizes = [size for axis, size in enumerate(self.shape) if axis not in self.axes] or [1]
        return tuple(map(self.device.upload, _unravelled(self.device.download(rows), sizes)))

    def gather(self, places: Sequence[Array]) -> Space:
        """Some rows, as a space whose first axis numbers them."""
        first = self.device.upload(np.zeros(1, np.int64))

        def rows_of(x: Array) -> Array:
            x = self._rows_first(x)
            indices = [at if size > 1 else first for at, size in zip(places, x.shape, strict=False)]
            return self.device.pick(x, indices)

        shape = (places[0].size, *(self.shape[axis] for axis in self.axes))
        operands = tuple(rows_of(x) if x.shape else x for x in self._arrays())
        return self._replace(shape=shape, axes=tuple(range(1, len(shape))), operands=operands)

    def scatter(self, output: Array, places: Sequence[Array], values: Array) -> None:
        """Write the result for gathered rows into that for all."""
        self.device.assign(self._rows_first(output), tuple(places), values)

    def _schedule(self, program: Program, whole: tuple[bool, ...]) -> _Schedule:
        ramps = tuple([type(x) is Ramp for x in self.operands])
        fuses = bool(self.axes) and self.device.fuses_rows(self.shape, self.axes)
        return _schedule(program, whole, ramps, self.shape, self.axes, fuses)

    def _rows_first(self, x: Array) -> Array:
        """A view with the kept axes first, of which there is always one."""
        kept = [axis for axis in range(len(self.shape)) if axis not in self.axes]
        return x.transpose((*kept, *self.axes)) if kept else x[None]

    def _arrays(self) -> Iterator[Any]:
        """The operands as scalars, or as arrays of the space's rank."""
        for x in self.operands:
            if type(x) is Ramp:
                (x,) = self.map(_RAMP, [x])
            yield x[(None,) * (len(self.shape) - x.ndim)] if x.shape else x


def _unravelled(rows: Array, sizes: Sequence[int]) -> list[Array]:
    return [np.ascontiguousarray(along, np.int64) for along in np.unravel_index(rows, sizes)]


@lru_cache(maxsize=2048)
def _schedule(
    program: Program,
    whole: tuple[bool, ...],
    ramps: tuple[bool, ...],
    shape: Shape,
    axes: Shape,
    fuses: bool,
) -> _Schedule:
    """Kernels with the values that each reads, and the values that are the outputs. Values are
    numbered from the operands on, through each kernel's results."""
    outputs = program.graph()
    order = topological(outputs)
    numbers = {node: node.position for node in order if node.op in ("input", "index")}
    for node in numbers:
        node.op = "index" if ramps[node.position] else "input"
    passes: list[tuple[Kernel, list[int]]] = []

    def add_pass(results: list[tuple[Node, bool]], space: Shape) -> range:
        nodes = [node for node, _ in results]
        reads = [node for node in topological(nodes, numbers) if node in numbers]
        shapes = [space if is_whole else row_shape(space, axes) for _, is_whole in results]
        work = Program.of(nodes, reads)
        folds = any(step.op in REDUCTIONS or step.op == "scan" for step in work.steps)
        first = len(ramps) + sum(len(kernel.outputs) for kernel, _ in passes)
        kernel = Kernel(work, space, axes if folds else (), shapes)
        passes.append((kernel, [numbers[node] for node in reads]))
        return range(first, first + len(nodes))

    wanted = list(zip(outputs, whole, strict=True))
    if any(node.op == "scan" or (fuses and node.op in REDUCTIONS) for node in order):
        return passes, list(add_pass(wanted, shape))

    # A pass for each generation of reductions, and a last one over what is left of the rows.
    found: dict[tuple[Node, bool], int] = {}
    generation: dict[Node, int] = {}
    for node in order:
        before = max((generation[arg] for arg in node.args), default=0)
        generation[node] = before + (node.op in REDUCTIONS)
    for now in range(max(generation.values()) + 1):
        folds = [node for node in order if node.op in REDUCTIONS and generation[node] == now + 1]
        results = [(node, False) for node in folds]
        results += [(node, True) for node, full in wanted if full and generation[node] == now]
        if results:
            found.update(zip(results, add_pass(results, shape), strict=True))
            numbers.update((node, found[node, False]) for node in folds)
    if rest := [result for result in wanted if result not in found]:
        found.update(zip(rest, add_pass(rest, row_shape(shape, axes)), strict=True))
    return passes, [found[result] for result in wanted]
