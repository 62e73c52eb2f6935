"""A tile of a kernel's space: where its buffers lie, and the work on it between the stages."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from typing import NamedTuple

from tensorsh.kernels.cpu.assembly import Assembly, Value, word
from tensorsh.kernels.cpu.stages import Buffer, LibraryCall, Staging

SQUARE_SIDE = 16
_SCRATCH, _CALL_ARGUMENTS = Value("ptr", 1, "%scratch"), Value("ptr", 1, "%call")
_LOOKUPS_PER_ROUND = 8
_PREFETCH_ROWS = 32


class Cursor(NamedTuple):
    """A place in a buffer, and the bytes to step along each axis that it varies along."""

    pointer: Value
    strides: dict[int, Value]


def moved(code: Assembly, cursor: Cursor, by: dict[int, Value]) -> Cursor:
    pointer = cursor.pointer
    for axis in sorted(cursor.strides.keys() & by.keys()):
        pointer = code.offset(pointer, code.binary("mul", by[axis], cursor.strides[axis]))
    return Cursor(pointer, cursor.strides)


class Tile(NamedTuple):
    code: Assembly
    staging: Staging
    corner: Sequence[Value]
    extents: Sequence[Value]
    streams: Sequence[Cursor]
    slot_bytes: Value

    def cursor(self, buffer: Buffer) -> Cursor:
        if not buffer.in_scratch:
            return self.streams[buffer.number]
        code, strides, stride = self.code, {}, word(buffer.dtype.itemsize)
        for axis in sorted(buffer.axes, reverse=True):
            strides[axis], stride = stride, code.binary("mul", stride, self.extents[axis])
        start = code.binary("mul", self.slot_bytes, self.staging.slots[buffer.number])
        return Cursor(code.offset(_SCRATCH, start), strides)

    def elements(self, axes: Collection[int], unit: int = 1) -> Value:
        """The tile's size over these axes, times `unit`."""
        extents = (self.extents[axis] for axis in sorted(axes))
        return reduce(partial(self.code.binary, "mul"), extents, word(unit))

    def transpose(self, source: Buffer, target: Buffer) -> None:
        """Copy an operand that lies across the innermost loop, by transposes in registers."""
        code, inner = self.code, self.staging.kernel.rank - 1
        across = self.staging.kernel.operands[source.number].across
        side = min(SQUARE_SIDE, 64 // source.dtype.itemsize)
        rows, columns = self.extents[inner], self.extents[across]
        whole_rows, whole_columns = (code.binary("and", x, -side) for x in (rows, columns))
        regions = [
            (word(0), whole_rows, word(0), whole_columns, side),
            (word(0), whole_rows, whole_columns, columns, 1),
            (whole_rows, rows, word(0), columns, 1),
        ]
        cursors = self.cursor(source), self.cursor(target)
        with ExitStack() as loops:
            place = {
                axis: loops.enter_context(code.loop(word(0), self.extents[axis], word(1)))
                for axis in sorted(source.axes - {inner, across})
            }
            for top, bottom, left, right, step in regions:
                with (
                    code.loop(top, bottom, word(step)) as row,
                    code.loop(left, right, word(step)) as column,
                ):
                    read, written = (
                        moved(code, x, {**place, inner: row, across: column}) for x in cursors
                    )
                    square = self._square(read, inner, f"i{8 * source.dtype.itemsize}", step)
                    for at, vector in enumerate(code.transposed(square)):
                        code.store(vector, moved(code, written, {across: word(at)}).pointer)

    def _square(self, corner: Cursor, down: int, element: str, side: int) -> list[Value]:
        code, rows = self.code, []
        ahead = code.binary("mul", corner.strides[down], _PREFETCH_ROWS)
        pointer = corner.pointer
        for _ in range(side):
            if side > 1:
                code.prefetch(code.offset(pointer, ahead))
            rows.append(code.load(element, side, pointer))
            pointer = code.offset(pointer, corner.strides[down])
        return rows

    def call(self, call: LibraryCall) -> None:
        count = self.elements(call.result.axes)
        (self._look_up if call.step.op == "lookup" else self._call_numpy)(call, count)

    def _look_up(self, call: LibraryCall, count: Value) -> None:
        code, table = self.code, self.streams[call.step.position].pointer
        (keys, key), (results, entry) = (
            (self.cursor(buffer).pointer, f"i{8 * buffer.dtype.itemsize}")
            for buffer in (*call.arguments, call.result)
        )
        # The last round may run into the padding of the slots, where any bits are a valid key.
        with code.loop(word(0), count, word(_LOOKUPS_PER_ROUND)) as start:
            places = [code.binary("add nsw", start, at) for at in range(_LOOKUPS_PER_ROUND)]
            for at in places:
                index = code.cast("zext", code.load(key, 1, code.offset(keys, at, key)), "i64")
                found = code.load(entry, 1, code.offset(table, index, entry))
                code.store(found, code.offset(results, at, entry))

    def _call_numpy(self, call: LibraryCall, count: Value) -> None:
        """Run NumPy's own inner loop on the tile: `loop(pointers, &count, strides, data)`."""
        code, buffers = self.code, [*call.arguments, call.result]
        fields = [self.cursor(buffer).pointer for buffer in buffers]
        fields += [count, *(word(buffer.dtype.itemsize) for buffer in buffers)]
        places = [code.offset(_CALL_ARGUMENTS, word(at), "i64") for at in range(len(fields))]
        for value, place in zip(fields, places, strict=True):
            code.store(value, place)
        kernel = self.staging.kernel
        first = 1 + kernel.rank * (1 + len(self.streams))
        first += 2 * self.staging.library_steps.index(call.step)
        function, data = (code.field("%plan", first + at, "ptr") for at in range(2))
        pointers, sizes, strides = places[0], places[len(buffers)], places[len(buffers) + 1]
        code.lines.append(f"call void {function.name}({pointers}, {sizes}, {strides}, {data})")
