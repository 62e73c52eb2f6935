"""Split a program into the passes that run, one after another, on each tile.

A pass has to end where a value is needed whole: as the argument of one of NumPy's loops, or as the
result of a reduction. Values cross from pass to pass in scratch memory, which stays in cache.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tensorsh.core.dtypes import DType
from tensorsh.kernels.primitives import LIBRARY, REDUCTIONS
from tensorsh.kernels.program import Program, Step

Axes = frozenset[int]
_CALLS = LIBRARY | {"lookup"}  # A plain loop over a tile looks up faster than vector gathers do.
_STEPS_WORTH_SAVING = 4  # A value of fewer steps, such as a widened bf16, is recomputed.


class Stream(NamedTuple):
    """An operand or an output, as far as the code depends on it."""

    axes: Axes  # The axes that it varies along.
    access: Literal["contiguous", "strided", "streaming", "transposed"]  # Along the innermost loop.
    spacing: int = 0  # The elements that a strided one steps by, if that is only a few.
    across: int = 0  # The axis along which a transposed one is contiguous.


class Specialisation(NamedTuple):
    """All that native code is generated from. It has no sizes."""

    program: Program
    rank: int
    reduced: Axes
    operands: tuple[Stream, ...]
    outputs: tuple[Stream, ...]
    whole_rows: bool


class Buffer(NamedTuple):
    """Where values are: one of the kernel's streams, or else scratch memory of the tile's shape."""

    number: int
    in_scratch: bool
    dtype: DType
    axes: Axes


class LibraryCall(NamedTuple):
    step: Step
    arguments: list[Buffer]
    result: Buffer


class Stage(NamedTuple):
    """One nest of loops, and then the calls whose arguments it has written."""

    loads: dict[int, Buffer]  # By step.
    computes: list[int]
    stores: list[tuple[int, Buffer]]
    folds: list[tuple[int, Buffer]]  # Reductions, and their accumulators.
    scans: dict[int, Buffer]  # The scans among `computes`, and their last values.
    calls: list[LibraryCall]

    def buffers(self) -> list[Buffer]:
        written = [buffer for _, buffer in (*self.stores, *self.folds, *self.scans.items())]
        return list(dict.fromkeys([*self.loads.values(), *written]))


class Staging:
    def __init__(self, kernel: Specialisation) -> None:
        self.kernel = kernel
        self.steps = kernel.program.steps
        self.library_steps = [step for step in self.steps if step.op in LIBRARY]
        self.axes: list[Axes] = []  # For each step, those that its value varies along.
        self.stages: list[Stage] = []
        self.transposes: list[tuple[Buffer, Buffer]] = []  # Operands, and their copies in scratch.
        self._ready: list[int] = []  # For each step, the first stage that can have its value.
        self._cost: list[int] = []
        self._saved: dict[int, Buffer] = {}
        self._scratch_count = 0
        self._row_axes = frozenset(range(kernel.rank)) - kernel.reduced
        for step in self.steps:
            self._measure(step)
        self._place_results()
        computed_by: dict[int, Stage] = {}
        for stage in self.stages:
            self._fill(stage, computed_by)
        self.slots = _share_slots(self.stages, [copy for _, copy in self.transposes])

    def slot_elements(self, tile: Sequence[int]) -> int:
        """The most elements that any scratch buffer holds."""
        buffers = (b for stage in self.stages for b in stage.buffers() if b.in_scratch)
        return max((math.prod(tile[axis] for axis in b.axes) for b in buffers), default=0)

    def _measure(self, step: Step) -> None:
        kernel = self.kernel
        axes = frozenset[int]().union(*(self.axes[arg] for arg in step.args))
        if step.op in ("input", "index"):
            axes = kernel.operands[step.position].axes
        elif step.op in REDUCTIONS:
            axes = self._row_axes
        elif step.op == "scan":
            axes = frozenset(range(kernel.rank))
        ends_stage = step.op in _CALLS or step.op in REDUCTIONS
        self.axes.append(axes)
        self._ready.append(max((self._ready[arg] for arg in step.args), default=0) + ends_stage)
        own_cost = _STEPS_WORTH_SAVING if step.op in ("div", "sqrt") else bool(step.args)
        self._cost.append(0 if ends_stage else own_cost + sum(self._cost[arg] for arg in step.args))

    def _stage(self, number: int) -> Stage:
        while len(self.stages) <= number:
            self.stages.append(Stage({}, [], [], [], {}, []))
        return self.stages[number]

    def _scratch(self, at: int, axes: Axes | None = None) -> Buffer:
        self._scratch_count += 1
        return Buffer(
            self._scratch_count, True, self.steps[at].dtype, self.axes[at] if axes is None else axes
        )

    def _place_results(self) -> None:
        """Put calls, reductions and outputs in the first stage that can have them."""
        kernel = self.kernel
        for at, step in enumerate(self.steps):
            if step.op == "input":
                self._saved[at] = Buffer(step.position, False, step.dtype, self.axes[at])
                if kernel.operands[step.position].access == "transposed":
                    self.transposes.append((self._saved[at], self._scratch(at)))
                    self._saved[at] = self.transposes[-1][1]
            elif step.op in _CALLS:
                stage = self._stage(self._ready[at] - 1)
                arguments = [self._scratch(arg, self.axes[at]) for arg in step.args]
                stage.stores.extend(zip(step.args, arguments, strict=True))
                self._saved[at] = self._scratch(at)
                stage.calls.append(LibraryCall(step, arguments, self._saved[at]))
            elif step.op in REDUCTIONS and kernel.whole_rows:
                self._saved[at] = self._scratch(at)
                self._stage(self._ready[at] - 1).folds.append((at, self._saved[at]))
        for number, at in enumerate(kernel.program.outputs):
            output = Buffer(
                len(kernel.operands) + number,
                False,
                self.steps[at].dtype,
                kernel.outputs[number].axes,
            )
            if self.steps[at].op in REDUCTIONS and not kernel.whole_rows:
                self._stage(self._ready[at] - 1).folds.append((at, output))
            else:
                self._stage(self._ready[at]).stores.append((at, output))

    def _fill(self, stage: Stage, computed_by: dict[int, Stage]) -> None:
        """Give a stage the steps that its results need, which earlier ones may save for it."""
        wanted = [at for at, _ in stage.stores] + [self.steps[at].args[0] for at, _ in stage.folds]
        computes: set[int] = set()
        while wanted:
            at = wanted.pop()
            worth_saving = self._cost[at] >= _STEPS_WORTH_SAVING
            if at not in self._saved and at in computed_by and worth_saving:
                self._saved[at] = self._scratch(at)
                computed_by[at].stores.append((at, self._saved[at]))
            if at in self._saved:
                stage.loads[at] = self._saved[at]
            elif at not in computes:
                computes.add(at)
                wanted += self.steps[at].args
        stage.computes.extend(sorted(computes))
        for at in stage.computes:
            if self.steps[at].op == "scan":
                stage.scans[at] = self._scratch(at, self._row_axes)
        computed_by.update(dict.fromkeys(computes, stage))


def _share_slots(stages: Sequence[Stage], filled_first: list[Buffer]) -> dict[int, int]:
    """A slot of scratch memory for each scratch buffer. Those that are not live together share."""
    uses = [
        [
            b.number
            for b in (*stage.buffers(), *(call.result for call in stage.calls))
            if b.in_scratch
        ]
        for stage in stages
    ]
    uses[0] += [buffer.number for buffer in filled_first]
    last_use = {number: at for at, numbers in enumerate(uses) for number in numbers}
    slots: dict[int, int] = {}
    free: list[int] = []
    for at, numbers in enumerate(uses):
        for number in numbers:
            if number not in slots:
                slots[number] = free.pop() if free else max(slots.values(), default=-1) + 1
        free += [slots[number] for number in dict.fromkeys(numbers) if last_use[number] == at]
    return slots
