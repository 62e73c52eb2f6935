"""Branches, loops, and the sequences and optionals that they pass around.

A condition is read as it is met, so a trace holds the path that was taken. A sequence is a list.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np

from tensorsh.bridges.models.execution import Execution, Operation
from tensorsh.bridges.onnx_import.converter import (
    NodeInfo,
    Number,
    dtype_for,
    imports,
    number_of,
    sizes_of,
    sliced,
)
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor


class Body(NamedTuple):
    nodes: tuple[Operation, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    outer: tuple[str, ...]  # The values that it captures from enclosing graphs.
    types: tuple[Any, ...]  # The declared types of its outputs.


class Bound(NamedTuple):
    """A body, with the values that it reads from outside."""

    execution: Execution
    body: Body
    outer: dict[str, Any]

    def __call__(self, *inputs: Any) -> list[Any]:
        values = self.outer | dict(zip(self.body.inputs, inputs, strict=True))
        return self.execution.run(self.body.nodes, values, self.body.outputs)

    def stacked(self, rows: Sequence[Sequence[Any]], output: int, axis: int = 0) -> Any:
        """One output of every iteration."""
        if rows:
            return ops.stack([self.execution.tensor(row[output]) for row in rows], axis)
        stated = self.body.types[output]
        empty = ops.zeros([x.dim_value for x in stated.shape.dim], dtype_for(stated.elem_type))
        return sliced(ops.expand_dims(empty, axis), axis, 0, 0)


@imports("If")
def _if(condition: Number, *, then_branch: Bound, else_branch: Bound) -> Any:
    return tuple(then_branch() if condition else else_branch())


@imports("Loop")
def _loop(most: Number = None, condition: Any = None, *initial: Any, body: Bound) -> Any:
    """Without a condition at the start, the body's own is ignored."""
    goes_on = np.array(True) if condition is None else condition
    carried, rows = list(initial), []
    for iteration in count() if most is None else range(most):
        if condition is not None and not number_of(goes_on):
            break
        goes_on, *results = body(np.array(iteration), goes_on, *carried)
        carried = results[: len(initial)]
        rows.append([None] * (1 + len(initial)) + results[len(initial) :])
    scanned = range(1 + len(initial), len(body.body.outputs))
    return *carried, *(body.stacked(rows, output) for output in scanned)


@imports("Scan")
def _scan(
    *inputs: Tensor,
    body: Bound,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    call: NodeInfo,
) -> Any:
    if call.opset < 9:
        raise TensorshError("tensorsh runs it from opset 9 on")
    states, rows = len(inputs) - num_scan_inputs, []
    carried, columns = list(inputs[:states]), []
    for k, x in enumerate(inputs[states:]):
        axis = _item(scan_input_axes, k) % x.ndim
        steps = range(x.shape[axis])[:: -1 if _item(scan_input_directions, k) else 1]
        columns.append([x[(*[slice(None)] * axis, step)] for step in steps])
    for slices in zip(*columns, strict=True):
        results = body(*carried, *slices)
        carried = results[:states]
        rows.append([None] * states + results[states:])
    for k in range(len(body.body.outputs) - states):
        ordered = rows[::-1] if _item(scan_output_directions, k) else rows
        carried.append(body.stacked(ordered, states + k, _item(scan_output_axes, k)))
    return tuple(carried)


def _item(items: Sequence[int], position: int) -> int:
    return items[position] if items else 0


@imports("Identity OptionalGetElement")
def _identity(x: Any) -> Any:
    return x


@imports("Optional")
def _optional(x: Any = None, *, type: Any = None) -> Any:
    return x


@imports("OptionalHasElement")
def _has_element(x: Any = None) -> Any:
    return np.array(x is not None)


@imports("SequenceConstruct SequenceEmpty")
def _sequence(*items: Any, dtype: int = 0) -> Any:
    return list(items)


@imports("SequenceAt")
def _at(items: Any, position: Number) -> Any:
    return items[position]


@imports("SequenceInsert")
def _insert(items: Any, item: Any, position: Number = None) -> Any:
    position = len(items) if position is None else position
    return [*items[:position], item, *items[position:]]


@imports("SequenceErase")
def _erase(items: Any, position: Number = -1) -> Any:
    rest = list(items)
    del rest[position]
    return rest


@imports("SequenceLength")
def _length(items: Any) -> Any:
    return np.array(len(items))


@imports("SequenceMap")
def _map(items: Any, *others: Any, body: Bound) -> Any:
    rows = [
        body(item, *(x[k] if isinstance(x, list) else x for x in others))
        for k, item in enumerate(items)
    ]
    return tuple([row[k] for row in rows] for k in range(len(body.body.outputs)))


@imports("ConcatFromSequence")
def _concatenate(items: Any, *, axis: int, new_axis: int = 0, call: NodeInfo) -> Any:
    join = ops.stack if new_axis else ops.concatenate
    return join([call.execution.tensor(x) for x in items], axis)


@imports("SplitToSequence")
def _split(x: Tensor, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    if split is not None and split.shape:
        return list(ops.split(x, list(accumulate(sizes_of(split)))[:-1], axis))
    step = 1 if split is None else number_of(split)
    parts = [sliced(x, axis, at, at + step) for at in range(0, x.shape[axis], step)]
    return parts if keepdims or split is not None else [ops.squeeze(x, axis) for x in parts]
