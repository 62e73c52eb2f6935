"""A blocked matrix product as one LLVM function: `kernel(task, plan, bases, scratch)`.

task   its matrices, rows and columns, then each array's offset in bytes
plan   the terms, the most roundings of one, a `Layout`, and each array's strides
bases  the address of `a`, `b`, each further input, each output and any tables of offsets, and then
       a flag, which the kernel sets if x86's bf16 dot product may have flushed a subnormal

For each run of terms, it packs a block of `a`, and then `b` strip by strip. Packing converts and
transposes, so one micro-kernel serves every dtype and layout. Each run is added up in registers,
and then added to the block's sums in scratch. Last, a formula makes the outputs from those sums.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from tensorsh.core.dtypes import DType, bf16, f32, f64, i64
from tensorsh.kernels.cpu import jit, memory
from tensorsh.kernels.cpu.assembly import Value, constant, element_of, word
from tensorsh.kernels.cpu.codegen import module
from tensorsh.kernels.cpu.gemm.vectors import Line, Registers, Vectors
from tensorsh.kernels.matmul import formulas
from tensorsh.kernels.matmul.runner import Formula
from tensorsh.kernels.node import Node

Pair = tuple[Value, Value]

RUN = 128  # Packed elements. A strip of this length stays in the L1 cache.
_ONE_ROW_RUN, _DOT_RUN = 8, 4096
_ONE_ROW_STRIPS_AHEAD = 4  # The prefetch distance. With more rows, one strip is enough.
_ELEMENTS_AHEAD = 128  # The prefetch distance in an implicit product.
PADDING = 16  # Keeps rows off each other's cache sets.
_WHOLE_BIAS = 1.5 * 2.0**52  # Whatever is added to it is rounded to a whole number.
# Products of bf16 values from 2**-56 up are multiples of 2**-126, so no sum of them is subnormal.
_LEAST_PAIRED = (bf16.bias - 56) << bf16.fraction_bits


class Method(NamedTuple):
    """How a product is accumulated, and the epilogue that is applied to its sums."""

    total: DType  # The accumulators' dtype, f32 or f64.
    finish: tuple[Formula, *tuple[Hashable, ...]]  # It gets the sums, any norms, and the inputs.
    norms: bool = False  # Whether `finish` gets the row and column norms, and the `slack`.
    places: int = 1  # With more, these are the sums of digits in the unit of the first input.
    radix: float = 0
    paired: bool = False  # Whether it uses x86's bf16 dot product, which may flush subnormals.

    def formula(self, *nodes: Node) -> list[Node]:
        return self.finish[0](*self.finish[1:], *nodes)


class Specialisation(NamedTuple):
    method: Method
    dtypes: tuple[DType, ...]  # For `a`, `b` and the other inputs.
    outputs: tuple[DType, ...]
    along_terms: tuple[bool, bool]  # Whether the memory of `a`, and of `b`, runs that way.
    by_column: tuple[bool, ...]  # Whether each further input varies along a row.
    one_row: bool
    implicit: bool = False  # Whether tables give the offsets of the rows and columns of `b`.

    @property
    def by_dots(self) -> bool:
        """Whether the lanes hold terms, so that `b` is read as it lies, and never packed."""
        return self.one_row and self.along_terms[1]

    @property
    def run(self) -> int:
        return _DOT_RUN if self.by_dots else _ONE_ROW_RUN if self.one_row else RUN

    @property
    def pitch(self) -> int:
        """The stride between the packed rows of `a`."""
        return self.run + PADDING

    def micro_tile(self, registers: Registers) -> tuple[int, int]:
        """The rows, and the vectors across, whose sums fill three quarters of the registers."""
        width = self.method.total.itemsize // 4 * self.method.places
        vectors = max(1, registers.number // 8 // width)
        return 1 if self.one_row else max(
            1, registers.number * 3 // 4 // (vectors * width)
        ), vectors


class Layout(NamedTuple):
    """The scratch memory, in elements: a row pitch, and the offsets of the parts after `a`."""

    sums_pitch: Value
    band: Value
    b: Value
    sums: Value
    row_squares: Value
    column_squares: Value


def generate(specialisation: Specialisation, target: jit.Target) -> str:
    code = Vectors(target)
    with code.loop(word(0), code.field("%task", 0), word(1)) as matrix:
        _Block(code, specialisation, matrix).emit()
    return module(code)


class _Matrix(NamedTuple):
    dtype: DType
    pointer: Value
    strides: Pair
    shape: Pair

    def transposed(self) -> _Matrix:
        return self._replace(strides=self.strides[::-1], shape=self.shape[::-1])


class _Block:
    def __init__(self, code: Vectors, spec: Specialisation, matrix: Value) -> None:
        self.code, self.spec, self.method, self.lanes = code, spec, spec.method, code.lanes
        self.element = element_of(spec.method.total)
        self.zero = constant(0, self.element, self.lanes)
        self.rows, self.columns = code.field("%task", 1), code.field("%task", 2)
        self.terms, self.roundings, *rest = (code.field("%plan", at) for at in range(8))
        self.layout = Layout(*rest)
        self.height, self.vectors = spec.micro_tile(Registers.of(code.target))
        self.width = self.vectors * self.lanes
        self.pair = 2 if self.method.paired else 1  # The terms in one packed element.
        self.surveys = self.method.norms or self.method.paired
        shapes = {0: (self.rows, self.terms), 1: (self.terms, self.columns)}
        self.arrays = []
        for k, dtype in enumerate(spec.dtypes + spec.outputs + (i64, i64) * spec.implicit):
            apart, down, across = (code.field("%plan", 8 + 3 * k + axis) for axis in range(3))
            offset = code.add(code.field("%task", 3 + k), code.mul(apart, matrix))
            pointer = code.offset(code.field("%bases", k, "ptr"), offset)
            shape = shapes.get(k, (self.rows, self.columns))
            self.arrays.append(_Matrix(dtype, pointer, (down, across), shape))

    def emit(self) -> None:
        code, (a, b, *_) = self.code, self.arrays
        run = word(self.spec.run * self.pair)
        with code.loop(word(0), self.terms, run) as start:
            # 0 in the first run, which has no earlier sums to keep, and 1 afterwards.
            self.kept, self.first_term = code.intrinsic("smin", start, word(1)), start
            terms = code.intrinsic("smin", run, code.sub(self.terms, start))
            self.depth = code.binary("udiv", code.add(terms, self.pair - 1), self.pair)
            a = self._part(a, word(0), start)._replace(shape=(self.rows, terms))
            b = self._part(b, start, word(0))._replace(shape=(terms, self.columns))
            self._pack_rows(a)
            (self._dots if self.spec.by_dots else self._strips)(b)
        self._finish()

    # Packing

    def _pack_rows(self, a: _Matrix) -> None:
        code, pitch = self.code, self.spec.pitch
        shape = code.add(self.rows, self.height - 1), self.depth
        self._pack(a, 1, self.spec.along_terms[0], shape, word(0), pitch)
        if self.surveys:
            with code.loop(word(0), self.rows, word(1)) as row:
                with self._summing(self.depth, self.lanes, [self.zero]) as (k, found):
                    found[0] = self._survey(found[0], self._load(code.mul(row, pitch), k))
                self._record(found[0], self.layout.row_squares, row, across_lanes=True)

    def _pack_columns(self, b: _Matrix, column: Value) -> None:
        strip, shape = self._part(b, word(0), column), (self.depth, word(self.width))
        if self.spec.implicit:
            with self.code.loop(word(0), word(self.width), word(self.lanes)) as left:
                self._pack_by_tables(
                    b, self.code.add(column, left), self.code.add(self.layout.b, left)
                )
        else:
            self._pack(strip, 0, not self.spec.along_terms[1], shape, self.layout.b, self.width)
        if self.surveys:
            with self._summing(self.depth, 1, [self.zero] * self.vectors) as (k, found):
                found[:] = map(self._survey, found, self._packed_columns(k))
            for v, x in enumerate(found):
                self._record(x, self.layout.column_squares, self.code.add(column, v * self.lanes))

    def _pack(
        self, x: _Matrix, axis: int, by_rows: bool, shape: Pair, start: Value, pitch: int
    ) -> None:
        """Copy to C order in scratch, with zeros past the edges. The terms lie along `axis`.

        Memory that runs down the columns is read a band of them at a time, and then transposed.
        """
        code, lanes, (rows, columns) = self.code, self.lanes, shape
        strips = _ONE_ROW_STRIPS_AHEAD if self.spec.one_row else 1
        ahead = code.mul(x.strides[1], self.spec.run * self.pair if axis else self.width * strips)

        def store(vector: Value, row: Value, column: Value) -> None:
            place = self._scratch(start, code.mul(row, pitch), column)
            code.store(code.cast("fpext", vector, self.element), place)

        if by_rows:
            with code.loop(word(0), rows, word(1)) as row:
                for at, vector in self._factors(x, axis, row, columns, ahead):
                    store(vector, row, at)
            return
        element = "double" if x.dtype is f64 else "float"

        def in_band(line: Value, at: Value) -> Value:
            index = code.add(code.mul(at, lanes), code.mul(line, lanes))
            return code.offset(self._scratch(self.layout.band), index, element)

        with code.loop(word(0), columns, word(lanes)) as left:
            with code.loop(word(0), word(lanes), word(1)) as line:
                column = code.add(left, line)
                for at, vector in self._factors(x.transposed(), 1 - axis, column, rows, ahead):
                    code.store(vector, in_band(line, at))
            with code.loop(word(0), rows, word(lanes)) as top:
                square = [code.load(element, lanes, in_band(word(k), top)) for k in range(lanes)]
                for k, vector in enumerate(code.transposed(square)):
                    store(vector, code.add(top, k), left)

    def _pack_by_tables(self, b: _Matrix, column: Value, start: Value) -> None:
        """Pack one vector of columns, for every term of the run."""
        code, (terms, columns) = self.code, (x.pointer for x in self.arrays[-2:])
        terms, last = code.offset(terms, self.first_term, "i64"), code.sub(b.shape[0], 1)
        offsets = code.load("i64", self.lanes, code.offset(columns, column, "i64"))
        ahead = code.add(code.shuffle(offsets, [0]), _ELEMENTS_AHEAD * b.dtype.itemsize)

        def words(read: Callable[[Value], Value], term: Value) -> Value:
            entry = code.offset(terms, code.intrinsic("smin", term, last), "i64")
            row = code.offset(b.pointer, code.load("i64", 1, entry))
            code.prefetch(code.offset(row, ahead), 1)
            x = read(row)
            if not self.method.paired:
                return x
            zero = constant(0, x.element, x.lanes)  # The last pair may lack its second term.
            return code.select(code.binary("icmp sgt", term, last), zero, x)

        def pack(read: Callable[[Value], Value]) -> None:
            with code.loop(word(0), self.depth, word(1)) as k:
                parts = [words(read, code.add(code.mul(k, self.pair), n)) for n in range(self.pair)]
                vector = code.cast("fpext", self._decoded(b.dtype, *parts), self.element)
                code.store(vector, self._scratch(start, code.mul(k, self.width)))

        code.with_reader(b.dtype, offsets, pack)

    def _factors(
        self, x: _Matrix, axis: int, row: Value, count: Value, ahead: Value
    ) -> Iterator[Pair]:
        """Loop over the vectors of a row, with their places. All three count packed elements."""
        code, (down, across) = self.code, (1, self.pair) if axis else (self.pair, 1)
        lines = [self._line(x, code.add(code.mul(row, down), k), word(0)) for k in range(down)]
        for at, parts in code.in_vectors(lines, count, self.lanes, across):
            yield at, self._factor(parts, ahead)

    def _factor(self, lines: list[Line], ahead: Value) -> Value:
        code = self.code
        for line in lines:
            code.prefetch(code.offset(line.pointer, ahead))
        parts = (code.read(line, self.pair * self.lanes // len(lines)) for line in lines)
        return self._decoded(lines[0].dtype, *parts)

    def _decoded(self, dtype: DType, words: Value, *odd: Value) -> Value:
        """In f32, unless it is f64. A pair of terms lies in one vector, or else in two."""
        code = self.code
        if not self.method.paired:
            decode = partial(formulas.converted, dtype=f64 if dtype is f64 else f32)
            return code.formula(decode, [dtype], words)[0]
        words = code.interleaved(words, odd[0], range(self.lanes)) if odd else words
        return code.reinterpreted(words, "float", self.lanes)

    def _survey(self, found: Value, x: Value) -> Value:
        """Add the squares of more factors or, for pairs, keep the least that is not zero."""
        code = self.code
        if not self.method.paired:
            return code.intrinsic("fmuladd", x, x, found)
        words, so_far = (code.reinterpreted(z, "i16", 2 * self.lanes) for z in (x, found))
        # Doubling drops the sign. Negating keeps zero, and makes the least magnitude the largest.
        negated = code.mul(words, -2)
        return code.reinterpreted(code.intrinsic("umax", so_far, negated), "float", self.lanes)

    def _record(self, found: Value, *place: Value, across_lanes: bool = False) -> None:
        code = self.code
        if not self.method.paired:
            self._accumulate(code.sum_of_lanes(found) if across_lanes else found, *place)
            return
        words = code.reinterpreted(found, "i16", 2 * self.lanes)
        tiny = code.reinterpreted(code.binary("icmp ugt", words, -2 * _LEAST_PAIRED), "i32", 1)
        flag = code.offset(Value("ptr", 1, "%bases"), word(len(self.arrays)), "i64")
        code.only_if(code.binary("icmp ne", tiny, 0), lambda: code.store(word(1), flag))

    def _packed_columns(self, k: Value) -> list[Value]:
        row = self.code.mul(k, self.width)
        return [self._load(self.layout.b, row, word(v * self.lanes)) for v in range(self.vectors)]

    # Multiplying

    def _strips(self, b: _Matrix) -> None:
        with self.code.loop(word(0), self.columns, word(self.width)) as column:
            self._pack_columns(b, column)
            with self.code.loop(word(0), self.rows, word(self.height)) as row:
                self._micro_kernel(row, column)

    def _micro_kernel(self, top: Value, left: Value) -> None:
        code, places = self.code, self.method.places
        rows = [code.add(top, k) for k in range(self.height)]
        cells = [(i, code.add(left, v * self.lanes)) for i in rows for v in range(self.vectors)]
        starts = [self._start(*cell) for cell in cells] * places
        packed = [self._scratch(code.mul(row, self.spec.pitch)) for row in rows]
        for row in rows:  # Their sums so far are needed as soon as the run ends.
            for at in range(0, self.width, memory.ALIGNMENT // self.method.total.itemsize):
                code.prefetch(self._scratch(self._sums(row, 0), left, word(at)), 1)
        with self._summing(self.depth, 1, starts) as (k, sums):
            columns = self._packed_columns(k)
            scalars = (code.load(self.element, 1, code.offset(x, k, self.element)) for x in packed)
            factors = ((code.splat(x, self.lanes), y) for x in scalars for y in columns)
            sums[:] = self._step(factors, sums)
        for at, (total, start) in enumerate(zip(sums, starts, strict=True)):
            place, cell = divmod(at, len(cells))
            row, column = cells[cell]
            self._accumulate(code.binary("fsub", total, start), self._sums(row, place), column)

    def _start(self, row: Value, column: Value) -> Value:
        if self.method.places == 1:
            return self.zero
        unit = self.code.read(self._line(self.arrays[2], row, column), self.lanes)
        return self.code.binary("fmul", unit, _WHOLE_BIAS)

    def _step(self, factors: Iterable[Pair], sums: list[Value]) -> list[Value]:
        """One more product for each cell. The sums are those of all cells, place by place."""
        code, cells, results = self.code, len(sums) // self.method.places, []
        radix = constant(self.method.radix, self.element, self.lanes)
        while len(sums) > cells:  # Each place takes what its unit allows, and passes on the rest.
            rests = []
            for (x, y), total in zip(factors, sums[:cells], strict=True):
                results.append(code.intrinsic("fma", x, y, total))
                rests.append(code.intrinsic("fma", x, y, code.binary("fsub", total, results[-1])))
            factors, sums = [(x, radix) for x in rests], sums[cells:]
        add = code.bf16_dot if self.method.paired else partial(code.intrinsic, "fmuladd")
        return results + [add(x, y, total) for (x, y), total in zip(factors, sums, strict=True)]

    def _dots(self, b: _Matrix) -> None:
        code, count = self.code, Registers.of(self.code.target).number // 8
        last = code.sub(self.columns, 1)  # The spare sums of the last group repeat it.
        with code.loop(word(0), self.columns, word(count)) as left:
            columns = [code.add(left, k) for k in range(count)]
            lines = [
                self._line(b.transposed(), code.intrinsic("smin", column, last), word(0))
                for column in columns
            ]
            ahead, sums = code.mul(b.strides[1], count), [self.zero] * 2 * count
            for k, parts in code.in_vectors(lines, self.depth, self.lanes, self.pair, sums):
                x = self._load(k)
                for at, part in enumerate(parts):
                    y = code.cast("fpext", self._factor([part], ahead), self.element)
                    (sums[at],) = self._step([(x, y)], [sums[at]])
                    if self.surveys:
                        sums[count + at] = self._survey(sums[count + at], y)
            for column, total, found in zip(columns, sums, sums[count:], strict=False):
                self._accumulate(code.sum_of_lanes(total), self.layout.sums, column)
                if self.surveys:
                    self._record(found, self.layout.column_squares, column, across_lanes=True)

    def _finish(self) -> None:
        code, method, layout, inputs = (
            self.code,
            self.method,
            self.layout,
            len(self.spec.dtypes) - 2,
        )
        norms = (layout.row_squares, self.rows), (layout.column_squares, self.columns)
        if method.norms:
            roundings = code.cast("sitofp", self.roundings, "double")
            (slack,) = code.formula(lambda count: [formulas.slack(count)], [f64], roundings)
            for start, size in norms:
                with code.loop(word(0), size, word(self.lanes)) as at:
                    norm = code.intrinsic("sqrt", self._load(start, at))
                    code.store(norm, self._scratch(start, at))
        with code.loop(word(0), self.rows, word(1)) as row:
            arrays = self.arrays[2 : len(self.spec.dtypes + self.spec.outputs)]
            lines = [self._line(x, row, word(0)) for x in arrays]
            for k, varies in enumerate(self.spec.by_column):
                lines[k] = lines[k] if varies else lines[k]._replace(stride=None)
            for column, parts in code.in_vectors(lines, self.columns, self.lanes):
                values = [self._load(self._sums(row, at), column) for at in range(method.places)]
                if method.norms:
                    values.append(code.load("double", 1, self._scratch(layout.row_squares, row)))
                    values += self._load(layout.column_squares, column), slack
                dtypes = [method.total] * len(values) + list(self.spec.dtypes[2:])
                values += (code.read(part, self.lanes) for part in parts[:inputs])
                results = code.formula(method.formula, dtypes, *values)
                for part, result in zip(parts[inputs:], results, strict=True):
                    code.write(part, result)

    # Memory

    def _part(self, x: _Matrix, *corner: Value) -> _Matrix:
        code = self.code
        down, across = map(code.mul, corner, x.strides)
        rows, columns = map(code.sub, x.shape, corner)
        return x._replace(
            pointer=code.offset(x.pointer, code.add(down, across)), shape=(rows, columns)
        )

    def _line(self, x: _Matrix, row: Value, column: Value) -> Line:
        _, pointer, strides, (rows, columns) = self._part(x, row, column)
        count = self.code.select(self.code.binary("icmp sgt", rows, 0), columns, word(0))
        return Line(x.dtype, pointer, strides[1], count)

    def _scratch(self, *offsets: Value) -> Value:
        pointer = Value("ptr", 1, "%scratch")
        for offset in offsets:
            pointer = self.code.offset(pointer, offset, self.element)
        return pointer

    def _load(self, *offsets: Value) -> Value:
        return self.code.load(self.element, self.lanes, self._scratch(*offsets))

    def _sums(self, row: Value, place: int) -> Value:
        line = self.code.add(self.code.mul(row, self.method.places), place)
        return self.code.add(self.layout.sums, self.code.mul(line, self.layout.sums_pitch))

    def _accumulate(self, x: Value, *offsets: Value) -> None:
        code, place = self.code, self._scratch(*offsets)
        bits = code.load(f"i{self.method.total.bits}", x.lanes, place)
        mask = code.splat(code.cast("trunc", code.mul(self.kept, -1), bits.element), x.lanes)
        before = code.cast("bitcast", code.binary("and", bits, mask), x.element)
        code.store(code.binary("fadd", before, x), place)

    @contextmanager
    def _summing(
        self, stop: Value, step: int, starts: list[Value]
    ) -> Iterator[tuple[Value, list[Value]]]:
        sums = list(starts)
        with self.code.loop(word(0), stop, word(step), sums) as index:
            yield index, sums
