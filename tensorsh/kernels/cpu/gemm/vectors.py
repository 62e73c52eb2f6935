"""Vector code for arrays of any dtype, length and stride, which the product's kernels share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tensorsh.core.dtypes import DType, bool_, unsigned
from tensorsh.kernels.cpu import jit
from tensorsh.kernels.cpu.assembly import Assembly, Value, constant, element_of, word
from tensorsh.kernels.cpu.instructions import program_code
from tensorsh.kernels.legalize import legalize
from tensorsh.kernels.node import Node
from tensorsh.kernels.program import Program


class Registers(NamedTuple):
    lanes: int  # The 32-bit lanes of one vector register.
    number: int

    @staticmethod
    def of(target: jit.Target) -> Registers:
        if "+avx512f" in target.features:
            return Registers(16, 32)
        return Registers(8, 16) if target.triple.startswith("x86") else Registers(4, 32)


class Line(NamedTuple):
    """Elements in memory. There may be fewer than a vector holds, or none."""

    dtype: DType
    pointer: Value
    stride: Value | None  # None if one element stands for all.
    length: Value | None  # None if it is known to be dense and long enough.


class Vectors(Assembly):
    def __init__(self, target: jit.Target) -> None:
        super().__init__()
        self.target, self.lanes = target, Registers.of(target).lanes
        self.add, self.sub, self.mul = (partial(self.binary, op) for op in ("add", "sub", "mul"))
        self._spare = self.emit("ptr", 1, f"alloca [{self.lanes} x i64], align 64")

    def in_vectors(
        self,
        lines: Sequence[Line],
        count: Value,
        lanes: int,
        across: int = 1,
        carried: list[Value] | None = None,
    ) -> Iterator[tuple[Value, list[Line]]]:
        """Two loops that count by vectors, and the rest of each line from there. A lane has
        `across` elements. The first loop takes the whole, dense vectors, so it tests nothing."""
        whole = count
        for line in lines:
            if line.stride and line.length:
                dense = self.select(self._is_dense(line), line.length, word(0))
                whole = self.intrinsic("smin", whole, self.binary("sdiv", dense, across))
        whole = self.binary("and", self.intrinsic("smax", whole, word(0)), -lanes)
        unchecked = [
            x._replace(stride=x.stride and word(x.dtype.itemsize), length=None) for x in lines
        ]
        for start, stop, each in (word(0), whole, unchecked), (whole, count, lines):
            with self.loop(start, stop, word(lanes), carried) as at:
                yield at, [self._rest(line, self.mul(at, across)) for line in each]

    def read(self, line: Line, lanes: int) -> Value:
        """A line's first elements as they are stored, and zeros past its end."""
        element, source = _stored(line.dtype), line.pointer

        def collected() -> Value:
            self.store(constant(0, element, lanes), self._spare)
            self._copy(line, self._spare_line(line.dtype, lanes))
            return self._spare

        if line.stride and line.length:
            source = self.rarely(self._is_irregular(line, lanes), source, collected)
        x = self.load(element, lanes if line.stride else 1, source)
        return self.binary("icmp ne", x, 0) if line.dtype is bool_ else x

    def with_reader(
        self, dtype: DType, offsets: Value, body: Callable[[Callable[[Value], Value]], None]
    ) -> None:
        """Give `body` a function that reads the elements at these offsets from a pointer.

        If they form one or two dense runs, it blends two loads, both of which lie between the first
        element and the last. Otherwise it gathers them.
        """
        element, lanes = _stored(dtype), offsets.lanes
        ramp = self.ramp(word(dtype.itemsize), lanes)
        starts = self.sub(offsets, ramp)  # Where a load would start, to put each lane in place.
        head, tail = (self.shuffle(starts, [lane]) for lane in (0, lanes - 1))
        in_head, in_tail = (
            self.binary("icmp eq", starts, self.splat(x, lanes)) for x in (head, tail)
        )
        covered = self.reinterpreted(self.binary("or", in_head, in_tail), f"i{lanes}", 1)
        in_runs = self.binary(
            "and", self.binary("icmp eq", covered, -1), self.binary("icmp sle", head, tail)
        )

        def blended(pointer: Value) -> Value:
            runs = (self.load(element, lanes, self.offset(pointer, x)) for x in (head, tail))
            return self.select(in_head, *runs)

        def gathered(pointer: Value) -> Value:
            x = Value(element, lanes, "poison")
            for lane in range(lanes):  # This is faster than x86's gather.
                one = self.load(element, 1, self.offset(pointer, self.shuffle(offsets, [lane])))
                x = self.emit(element, lanes, f"insertelement {x}, {one}, i32 {lane}")
            return x

        self.either(in_runs, lambda: body(blended), lambda: body(gathered))

    def write(self, line: Line, x: Value) -> None:
        """As many lanes as the line has room for."""
        stored = self.cast("zext", x, _stored(line.dtype))
        self.store(stored, self._spare if line.length else line.pointer)
        if line.length:
            self._copy(self._spare_line(line.dtype, x.lanes), line)

    def only_if(self, condition: Value, body: Callable[[], object]) -> None:
        self.rarely(condition, word(0), lambda: (body(), word(0))[1])

    def formula(
        self, formula: Callable[..., list[Node]], dtypes: Sequence[DType], *inputs: Value
    ) -> list[Value]:
        """The code of a function from nodes to nodes. A scalar input stands in every lane."""
        nodes = [Node("input", (), dtype) for dtype in dtypes]
        program = legalize(Program.of(formula(*nodes), nodes), self.target.native_dtypes)
        return program_code(self, program, inputs)

    def sum_of_lanes(self, x: Value) -> Value:
        while x.lanes > 1:
            half = x.lanes // 2
            x = self.binary("fadd", *(self.shuffle(x, range(at, at + half)) for at in (0, half)))
        return x

    def reinterpreted(self, x: Value, element: str, lanes: int) -> Value:
        return self.emit(element, lanes, f"bitcast {x} to {Value(element, lanes, '').type}")

    def bf16_dot(self, x: Value, y: Value, total: Value) -> Value:
        """x86's sum of two products in each lane. It flushes subnormals."""
        factors = [self.reinterpreted(z, "bfloat", 2 * z.lanes) for z in (y, x)]
        call = self._declared(total.type, "llvm.x86.avx512bf16.dpbf16ps.512", [total, *factors])
        return self.emit(total.element, total.lanes, call)

    def _rest(self, line: Line, start: Value) -> Line:
        pointer = self.offset(line.pointer, self.mul(start, line.stride or 0))
        return line._replace(pointer=pointer, length=line.length and self.sub(line.length, start))

    def _spare_line(self, dtype: DType, lanes: int) -> Line:
        return Line(dtype, self._spare, word(dtype.itemsize), word(lanes))

    def _is_dense(self, line: Line) -> Value:
        assert line.stride
        return self.binary("icmp eq", line.stride, line.dtype.itemsize)

    def _is_irregular(self, line: Line, lanes: int) -> Value:
        assert line.length
        return self.binary(
            "icmp slt", self.select(self._is_dense(line), line.length, word(0)), lanes
        )

    def _copy(self, source: Line, target: Line) -> None:
        assert source.length and target.length
        with self.loop(
            word(0), self.intrinsic("smin", source.length, target.length), word(1)
        ) as at:
            x = self.load(_stored(source.dtype), 1, self._rest(source, at).pointer)
            self.store(x, self._rest(target, at).pointer)


def _stored(dtype: DType) -> str:
    return "i8" if dtype is bool_ else element_of(unsigned(dtype) if dtype.is_narrow else dtype)
