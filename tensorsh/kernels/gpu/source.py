"""Write a program, in one of its variants, as CUDA source.

A kernel goes through phases: each ends with the reductions and scans that the next one reads, so
only a resident kernel has element work in more than one. A value that is the same all along a row
is computed once, outside the loops.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensorsh.kernels.gpu.expressions import arithmetic, constant, expression, for_card, stored_type
from tensorsh.kernels.gpu.layout import Access, Variant
from tensorsh.kernels.primitives import REDUCTIONS
from tensorsh.kernels.program import Program, identity

ENTRY = "fused"


def generate(program: Program, variant: Variant, architecture: int) -> str:
    """A kernel of one argument: 8 bytes for each number and array, then `Layout.arguments`."""
    return _Writer(program, variant, architecture).text()


class _Writer:
    def __init__(self, program: Program, variant: Variant, architecture: int) -> None:
        self.variant = variant
        self.ramps = {step.position for step in program.steps if step.op == "index"}
        program = for_card(program, architecture)
        self.steps, self.outputs = program.steps, program.outputs
        self.columns = variant.form == "columns"
        self.lines: list[str] = []
        self.depth = 0
        self.phase: list[int] = []  # The first in which each step's value is known.
        self.varies: list[bool] = []  # Whether it differs between one thread's elements.
        for step in self.steps:
            reduces, scans = step.op in REDUCTIONS, step.op == "scan"
            before = max((self.phase[arg] for arg in step.args), default=0)
            self.phase.append(before + (reduces or scans))
            if step.op in ("input", "index"):
                self.varies.append(self._moves(variant.operands[step.position]))
            else:
                self.varies.append(
                    scans or (not reduces and any(self.varies[k] for k in step.args))
                )
        self.scans = {at for at, step in enumerate(self.steps) if step.op == "scan"}
        self.kept = self.scans | {  # Element values that a later phase reads.
            arg
            for at, step in enumerate(self.steps)
            for arg in step.args
            if self.varies[arg] and self.phase[arg] < self.phase[at] - self._ends_phase(at)
        }

    def text(self) -> str:
        variant, bits = self.variant, 64 if self.variant.wide else 32
        self._emit('#include "prelude.cuh"', f"typedef u{bits} Index;", f"typedef i{bits} Offset;")
        sizes = f"LANES = {variant.lanes}, UNROLL = {variant.unroll}, TEAM = {variant.team}"
        self._emit(f"constexpr int {sizes};")
        with self._block("struct Arguments", "};"):
            self._arguments()
        head = f'extern "C" __global__ void __launch_bounds__({variant.block})'
        with self._block(f"{head} {ENTRY}(const Arguments a)"):
            self._place()
            for phase in range(max(self.phase) + 1):
                self._phase(phase)
            self._store_rows()
        return "\n".join(self.lines) + "\n"

    def _arguments(self) -> None:
        variant = self.variant
        types = {
            step.position: stored_type(step.dtype) for step in self.steps if step.op == "input"
        }
        for position, access in enumerate(variant.operands):
            kind = types.get(position, "u8")  # An operand may turn out not to be needed.
            if position not in self.ramps:
                self._emit(
                    f"const {kind}* in{position};" if access else f"alignas(8) {kind} in{position};"
                )
        for position, at in enumerate(self.outputs):
            self._emit(f"{stored_type(self.steps[at].dtype)}* out{position};")
        self._emit("Extent extent;", f"i64 size[{variant.rank}];")
        for number, walk in enumerate(variant.walks):
            self._emit(
                *(f"i64 stride{number}_{k};" for k, known in enumerate(walk) if known is None)
            )

    def _place(self) -> None:
        variant = self.variant
        self._emit(f"const Index thread = (Index)blockIdx.x * {variant.block} + threadIdx.x;")
        self._emit("const Index chunks = (Index)a.extent.chunks;")
        if variant.form == "map":
            self._emit("const Index step = TEAM;")
            self._emit("const Index first = (thread - threadIdx.x) * UNROLL + threadIdx.x;")
        else:
            self._emit("const Place<TEAM, Index> place(a.extent, thread);")
            self._emit("const Index first = place.first, step = place.step;")
            self._coordinates("place.row", range(variant.outer))
        for number in range(len(variant.walks)):
            self._emit(f"const Offset row{number} = {self._offset(number, range(variant.outer))};")

    def _coordinates(self, flat: str, axes: range) -> None:
        if axes:
            self._emit(f"Index rest = {flat};")
        for k in reversed(axes):
            size, scale = f"(Index)a.size[{k}]", " * LANES" * (k == self.variant.lane_axis)
            if k == axes[0]:
                self._emit(f"const Offset c{k} = (Offset)rest{scale};")
            else:
                self._emit(
                    f"const Offset c{k} = (Offset)(rest % {size}){scale};", f"rest /= {size};"
                )

    def _offset(self, walk: int, axes: range) -> str:
        known = self.variant.walks[walk]
        terms = [f"c{k} * {self._stride(walk, k)}" for k in axes if known[k] != 0]
        return " + ".join(term.removesuffix(" * 1") for term in terms) or "0"

    def _stride(self, walk: int, axis: int) -> str:
        known = self.variant.walks[walk][axis]
        return f"(Offset)a.stride{walk}_{axis}" if known is None else str(known)

    def _phase(self, phase: int) -> None:
        here = [at for at, when in enumerate(self.phase) if when == phase]
        ending = [at for at, when in enumerate(self.phase) if when == phase + 1 and self._folds(at)]
        scans = sorted(at for at in self.scans if self.phase[at] == phase + 1)
        stores = [
            position
            for position, at in enumerate(self.outputs)
            if self.phase[at] == phase and self._is_whole(position)
        ]
        for at in here:
            if not self.varies[at] and not self._folds(at):
                self._define(at)
        for at in ending:
            dtype = self.steps[at].dtype
            start = constant(identity(self.steps[at].op, dtype), dtype)
            starts = ", ".join([start] * self.variant.lanes)
            self._emit(
                f"{dtype} v{at}[] = {{{starts}}};" if self.columns else f"{dtype} v{at} = {start};"
            )
        elements = [at for at in here if self.varies[at] and at not in self.scans]
        self._emit(*(f"f64 v{at}[UNROLL][LANES] = {{}};" for at in scans))
        self._emit(
            *(f"{self.steps[at].dtype} v{at}[UNROLL][LANES];" for at in elements if at in self.kept)
        )
        if self.variant.form in ("rows", "columns"):
            if not phase:
                with self._block("for (Index from = first; from < chunks; from += UNROLL * step)"):
                    self._load("from")
                    self._sweep(elements, ending, stores)
        else:
            if not phase:
                self._load("first")
            if elements or ending or stores or scans:
                self._sweep(elements + scans, ending, stores)
        self._emit(*(f"scan_team<TEAM>(v{at});" for at in scans))
        for at in () if self.columns else ending:
            dtype = self.steps[at].dtype
            combine = f"[]({dtype} x, {dtype} y) {{ return {self._combined(at, 'x', 'y')}; }}"
            self._emit(f"v{at} = fold_team<TEAM>(v{at}, {combine});")

    def _load(self, start: str) -> None:
        """Start all of a thread's loads before any is waited for."""
        variant = self.variant
        inputs = [
            step for at, step in enumerate(self.steps) if step.op == "input" and self.varies[at]
        ]
        self._emit("bool live[UNROLL];", f"Offset at[{len(variant.walks)}][UNROLL];")
        self._emit(
            *(f"Chunk<{stored_type(x.dtype)}, LANES> x{x.position}[UNROLL];" for x in inputs)
        )
        with self._unrolled("u", "UNROLL"):
            self._emit(f"live[u] = {start} + u * step < chunks;")
            inner = range(variant.outer, variant.rank)
            self._coordinates(f"live[u] ? {start} + u * step : 0", inner)
            for number in range(len(variant.walks)):
                self._emit(f"at[{number}][u] = row{number} + {self._offset(number, inner)};")
            for step in inputs:
                access = self._access(step.position)
                address = f"a.in{step.position} + at[{access.walk}][u]"
                self._emit(f"x{step.position}[u] = load<LANES>({address}{self._spacing(access)});")

    def _sweep(self, elements: list[int], reductions: list[int], stores: list[int]) -> None:
        with self._unrolled("u", "UNROLL", "if (live[u])"):
            for position in stores:
                kind = stored_type(self.steps[self.outputs[position]].dtype)
                self._emit(f"Chunk<{kind}, LANES> y{position};")
            with self._unrolled("k", "LANES"):
                for at in elements:
                    self._define(at)
                for at in reductions:
                    total, term = self._name(at), self._name(self.steps[at].args[0])
                    self._emit(f"{total} = {self._combined(at, total, term)};")
                self._emit(*(f"y{p}.lane[k] = {self._name(self.outputs[p])};" for p in stores))
            for position in stores:
                access = self.variant.outputs[position]
                address = f"a.out{position} + at[{access.walk}][u]"
                self._emit(f"store({address}, y{position}{self._spacing(access)});")

    def _store_rows(self) -> None:
        """Store one result for each row. Partial results have the layout (parts, rows)."""
        for position, at in enumerate(self.outputs):
            if self._is_whole(position):
                continue
            access, kind = self.variant.outputs[position], stored_type(self.steps[at].dtype)
            part = "place.part * (Index)a.extent.rows" + " * LANES" * self.columns
            address = f"a.out{position} + {part} + row{access.walk}"
            with self._block("if (place.leads)"):
                if self.columns:
                    lanes = ", ".join(f"v{at}[{k}]" for k in range(self.variant.lanes))
                    chunk = f"Chunk<{kind}, LANES>{{{{{lanes}}}}}"
                    self._emit(f"store({address}, {chunk}{self._spacing(access)});")
                else:
                    self._emit(f"write({address}, ({kind})v{at});")

    def _define(self, at: int) -> None:
        declared = self._name(at) if at in self.kept else f"const {self.steps[at].dtype} v{at}"
        self._emit(f"{declared} = {self._value(at)};")

    def _value(self, at: int) -> str:
        step = self.steps[at]
        if step.op == "literal":
            return constant(step.value, step.dtype)
        if step.op == "scan":  # It starts as its terms.
            return self._name(step.args[0])
        if step.args:
            return expression(step, [self._name(arg) for arg in step.args])
        if self.variant.operands[step.position] is None:
            return f"a.in{step.position}"
        walk = self._access(step.position).walk
        if not self.varies[at]:
            return f"row{walk}" if step.op == "index" else f"read(a.in{step.position} + row{walk})"
        if step.op == "index":
            return f"at[{walk}][u] + k * {self._stride(walk, self.variant.lane_axis)}"
        return f"x{step.position}[u].lane[k]"

    def _name(self, at: int) -> str:
        lane = "[k]" * (self.columns and self._folds(at))
        return f"v{at}[u][k]" if at in self.kept else f"v{at}{lane}"

    def _combined(self, at: int, a: str, b: str) -> str:
        return arithmetic(REDUCTIONS[self.steps[at].op], self.steps[at].dtype, (a, b))

    def _folds(self, at: int) -> bool:
        return self.steps[at].op in REDUCTIONS

    def _ends_phase(self, at: int) -> bool:
        return self._folds(at) or at in self.scans

    def _access(self, position: int) -> Access:
        access = self.variant.operands[position]
        assert access
        return access

    def _moves(self, access: Access | None) -> bool:
        first = self.variant.outer - self.columns
        return access is not None and any(x != 0 for x in self.variant.walks[access.walk][first:])

    def _is_whole(self, output: int) -> bool:
        return self.variant.walks[self.variant.outputs[output].walk][-1] != 0

    def _spacing(self, access: Access) -> str:
        return "" if access.packed else f", {self._stride(access.walk, self.variant.lane_axis)}"

    def _emit(self, *lines: str) -> None:
        self.lines += ("  " * self.depth + line for line in lines)

    @contextmanager
    def _block(self, head: str, end: str = "}") -> Iterator[None]:
        self._emit(f"{head} {{")
        self.depth += 1
        yield
        self.depth -= 1
        self._emit(end)

    @contextmanager
    def _unrolled(self, counter: str, count: str, guard: str = "") -> Iterator[None]:
        self._emit("#pragma unroll")
        with self._block(
            f"for (int {counter} = 0; {counter} < {count}; ++{counter}) {guard}".strip()
        ):
            yield
