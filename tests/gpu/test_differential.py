"""Random expressions give the same bits, or the same error, on the GPU as on the CPU."""

import os

import numpy as np
import pytest
from gpu.arrays import on
from gpu.emulator import host_cupy
from oracle import assert_same, sample, wide

from tensorsh import TensorshError

FAMILIES = [
    ["f32", "bf16", "f16", "f64", "f8e4m3", "f8e5m2"],
    ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "bool"],
    ["u64", "u8", "u32"],
]
SHAPES = [(), (7,), (3, 5), (4, 1, 6), (5000,), (24, 256), (1400, 3), (5, 1031), (6, 12, 8, 16)]
ANY_DTYPE = [
    *["({} + {})", "({} - {})", "({} * {})", "({} / {})", "maximum({}, {})", "minimum({}, {})"],
    *["where({} < {}, {}, {})", "where({} == {}, {}, {})", "abs({})", "({} * 3)", "clip({}, 0, 5)"],
]
ON_FLOATS = [
    *["sqrt({})", "floor({})", "ceil({})", "round({})", "trunc({})", "(-{})", "({} + 0.1)"],
    *["({} // {})", "({} % {})", "fmax({}, {})"],
]
ON_INTEGERS = [
    *["({} & {})", "({} ^ {})", "(~{})", "({} << u8({}))", "({} >> u8({}))", "({} // 7)"],
    *["({} % 5)", "({} ** 3)"],
]
REDUCTIONS = ["max({})", "min({})", "argmax({})", "sum({})", "sum(i32({}))", "any({})"]


class Case:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.shape, self.family = self._pick(SHAPES), self._pick(FAMILIES[:1] + FAMILIES)
        self.values = {}
        self.source = self._expression(3)
        if self.shape and self.rng.random() < 0.3:
            self.source = self._reduced(self.source, keepdims=False)

    def _pick(self, options):
        return options[self.rng.integers(len(options))]

    def _expression(self, depth):
        if not depth:
            return self._operand()
        roll = self.rng.random()
        if roll < 0.12:
            dtype = self._pick(self._pick(FAMILIES))
            return f"{self._pick(self.family)}({dtype}({self._expression(depth - 1)}))"
        if roll < 0.25 and self.shape:
            return f"({self._operand()} - {self._reduced(self._expression(depth - 1), True)})"
        form = self._pick(ANY_DTYPE + (ON_FLOATS if self.family is FAMILIES[0] else ON_INTEGERS))
        depths = [depth - 1, *self.rng.integers(depth, size=form.count("{}") - 1)]
        return form.format(*map(self._expression, depths))

    def _reduced(self, operand, keepdims):
        form, axis = self._pick(REDUCTIONS), self._pick([-1, -1, 0, None, len(self.shape) // 2])
        head, _, tail = form.format(f"broadcast_to({operand}, {self.shape})").rpartition(")")
        return f"{head}, axis={axis}, keepdims={keepdims}){tail}"

    def _operand(self):
        """A new array, seen through a view that gives it the case's shape or a broadcast of it."""
        name, shape, view = f"x{len(self.values)}", self.shape, ""
        kind = self._pick(["plain"] * 3 + ["broadcast", "transposed", "shifted", "stepped"])
        if kind == "broadcast":
            shape = tuple(self._pick([1, size]) for size in shape)
        elif kind == "transposed":
            shape, view = shape[::-1], ".T"
        elif kind == "shifted" and shape:
            shape, view = (*shape[:-1], shape[-1] + 16), f"[..., {self._pick(['1:-15', '16:'])}]"
        elif kind == "stepped" and shape:
            shape, view = (2 * shape[0], *shape[1:]), "[::-2]"
        values = sample(self._pick(self.family), shape, self.rng)
        if self.rng.random() < 0.7:  # Or else nearly every row would reduce to NaN.
            values = np.where(np.isfinite(wide(values)), values, np.ones_like(values))
        self.values[name] = values
        return name + view

    def outcome(self, device, mode):
        try:
            return on(device, self.source, mode, **self.values)
        except TensorshError as error:
            return str(error)


@pytest.mark.parametrize(("mode", "emulated", "real"), [("graph", 20, 500), ("pynative", 2, 100)])
def test_random_expressions(card, mode, emulated, real):
    count = int(os.environ.get("TENSORSH_GPU_CASES", emulated if card.xp is host_cupy else real))
    refused = 0
    for seed in range(count):
        case = Case(seed)
        print(f"seed {seed}: {case.source}")  # The last of these is the one that failed.
        got, want = case.outcome("gpu", mode), case.outcome("cpu", "pynative")
        if isinstance(got, str) or isinstance(want, str):
            assert str(got) == str(want)
            refused += 1
        else:
            assert_same(got, want)
    assert refused <= count / 2
