"""A staged kernel as one LLVM function, which runs a task: `kernel(task, plan, bases, scratch)`.

task   the task's size along each axis, then each stream's offset in bytes
plan   the bytes of a scratch slot, the tile's size along each axis, each stream's strides, and
       then the two addresses of each of NumPy's loops, which differ from one process to the next
bases  each stream's address: the operands, and then the outputs

The function goes through the task tile by tile, and through each tile once for each stage.
"""

from __future__ import annotations

from contextlib import ExitStack
from functools import reduce

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bool_, i64, u16
from tensorsh.kernels.cpu.assembly import Assembly, Value, constant, element_of, word
from tensorsh.kernels.cpu.instructions import bounded, from_key, instruction, slow_path, to_key
from tensorsh.kernels.cpu.loop_order import LANES
from tensorsh.kernels.cpu.stages import Buffer, Stage, Staging, Stream
from tensorsh.kernels.cpu.tiles import Cursor, Tile, moved
from tensorsh.kernels.primitives import REDUCTIONS
from tensorsh.kernels.program import identity

TERMS_IN_REGISTERS = 8
# Hardware stops prefetching at a page's end, and while later stages work on a tile.
_PREFETCH_BYTES = 4096
_PREFETCH_COLUMN_BYTES = 1024  # For each of the rows that are read side by side.

# Without the two widths, LLVM keeps to 256-bit registers on many CPUs that have 512.
_MODULE = """
define void @kernel(ptr %task, ptr %plan, ptr %bases, ptr %scratch) nounwind
    "prefer-vector-width"="512" "min-legal-vector-width"="512" {{
entry:
%call = alloca [8 x i64]
{body}
fence seq_cst
ret void
}}
{declarations}
!0 = !{{i32 1}}
"""


def generate(staging: Staging) -> str:
    code = Assembly()
    kernel = staging.kernel
    rank, streams = kernel.rank, kernel.operands + kernel.outputs
    sizes = [code.field("%task", axis) for axis in range(rank)]
    slot_bytes, *tile = (code.field("%plan", at) for at in range(1 + rank))
    cursors = [
        Cursor(
            code.offset(code.field("%bases", number, "ptr"), code.field("%task", rank + number)),
            {
                axis: code.field("%plan", 1 + rank * (1 + number) + axis)
                for axis in sorted(stream.axes)
            },
        )
        for number, stream in enumerate(streams)
    ]
    with ExitStack() as loops:
        corner = [loops.enter_context(code.loop(word(0), sizes[k], tile[k])) for k in range(rank)]
        extents = [
            code.intrinsic("smin", tile[k], code.binary("sub", sizes[k], corner[k]))
            for k in range(rank)
        ]
        at_corner = [moved(code, cursor, dict(enumerate(corner))) for cursor in cursors]
        this = Tile(code, staging, corner, extents, at_corner, slot_bytes)
        for source, target in staging.transposes:
            this.transpose(source, target)
        for stage in staging.stages:
            _Nest(this, stage).emit()
            for call in stage.calls:
                this.call(call)
    return module(code)


def module(code: Assembly) -> str:
    return _MODULE.format(body="\n".join(code.lines), declarations="\n".join(code.declarations))


def _alignment(buffer: Buffer) -> int:
    """What a streaming store of a vector needs."""
    return min(64, LANES * buffer.dtype.itemsize)


class _Nest:
    """The loops of one stage. What does not vary along the innermost is computed before it."""

    def __init__(self, tile: Tile, stage: Stage) -> None:
        self.tile, self.stage, self.code = tile, stage, tile.code
        self.kernel, self.steps, self.axes = (
            tile.staging.kernel,
            tile.staging.steps,
            tile.staging.axes,
        )
        self.inner = self.kernel.rank - 1
        self.cursors: dict[Buffer, Cursor] = {}
        self.first = constant(1, "i1")  # Whether nothing has been folded into this row yet.
        self.may_stream = constant(1, "i1")  # Whether no other vector overlaps this one.
        self.last: dict[int, Value] = {}  # Each innermost scan's last value, in every lane.
        along_rows = self.inner in self.kernel.reduced
        self.in_columns = bool(stage.folds) and not stage.scans and not along_rows
        self.in_pairs = self._only_moves_words()
        # Of several passes over whole rows, the longest fetches the next rows while it computes.
        passes = [x for x in tile.staging.stages if self._work(x)]
        self.revisits_rows = self.kernel.whole_rows and along_rows and len(passes) > 1
        is_longest = self.revisits_rows and stage is max(passes, key=self._work)
        self.ahead = self._distances_to_next_tile() if is_longest else {}

    def _work(self, stage: Stage) -> int:
        """The number of steps for each vector."""
        return len(stage.folds) + sum(self.inner in self.axes[at] for at in stage.computes)

    def _distances_to_next_tile(self) -> dict[Buffer, Value]:
        """In bytes, for each operand, if its rows follow one another."""
        return {
            buffer: self.tile.elements(buffer.axes, buffer.dtype.itemsize)
            for stage in self.tile.staging.stages
            for buffer in stage.loads.values()
            if not buffer.in_scratch
            and {self.inner} < buffer.axes
            and self._stream(buffer).access == "contiguous"
        }

    def _only_moves_words(self) -> bool:
        """Whether every vector in memory is of 16-bit words that shifts widen and narrow. The lanes
        may then be in any one order."""
        stage = self.stage
        return (
            not stage.scans
            and not any(self.steps[at].op in ("index", "pack", "unpack") for at in stage.computes)
            and all(
                buffer.dtype is u16 and self._stream(buffer).access != "strided"
                for buffer in stage.buffers()
                if self.inner in buffer.axes
            )
        )

    def emit(self) -> None:
        code, tile, stage = self.code, self.tile, self.stage
        buffers = stage.buffers() + list(self.ahead)
        for at in stage.computes:
            if self.steps[at].op == "index":
                buffers.append(Buffer(self.steps[at].position, False, i64, self.axes[at]))
        along_rows = bool(stage.folds or stage.scans)
        domain = (
            set(range(self.kernel.rank)) if along_rows else {k for b in buffers for k in b.axes}
        )
        starts = {buffer: tile.cursor(buffer) for buffer in buffers}
        unrolled = max(self.kernel.reduced) if self.in_columns else None
        with ExitStack() as loops:
            place = {}
            for axis in sorted(domain - {self.inner}):
                step = word(TERMS_IN_REGISTERS if axis == unrolled else 1)
                place[axis] = loops.enter_context(code.loop(word(0), tile.extents[axis], step))
            self.cursors = {buffer: moved(code, start, place) for buffer, start in starts.items()}
            if along_rows:
                reached = [
                    x for k in self.kernel.reduced for x in (tile.corner[k], place.get(k, word(0)))
                ]
                self.first = code.binary(
                    "icmp eq", reduce(lambda a, b: code.binary("or", a, b), reached), 0
                )
            if unrolled is not None:
                self._down_columns(unrolled, place[unrolled])
                return
            invariant = self._body({}, word(0), 1, varying=False)
            if self.inner in domain:
                (self._along_row if along_rows else self._elementwise)(invariant)

    def _vectors_then_rest(self) -> list[tuple[Value, Value, int]]:
        """The start, the stop and the lanes of the two innermost loops."""
        count = self.tile.extents[self.inner]
        vectors_end = self.code.binary("and", count, -LANES)
        return [(word(0), vectors_end, LANES), (vectors_end, count, 1)]

    def _down_columns(self, axis: int, first: Value) -> None:
        """Each lane has a row of its own, along `axis`. It folds a few terms before it stores."""
        code, folds, top = self.code, self.stage.folds, self.cursors
        left = code.binary("sub", self.tile.extents[axis], first)
        count = code.intrinsic("smin", left, word(TERMS_IN_REGISTERS))
        for start, stop, lanes in self._vectors_then_rest():
            with code.loop(start, stop, word(lanes)) as index:
                totals = [self._identity(at, lanes) for at, _ in folds]
                with code.loop(word(0), count, word(1), totals) as down:
                    self.cursors = {b: moved(code, x, {axis: down}) for b, x in top.items()}
                    invariant = self._body({}, word(0), 1, varying=False)
                    known = {at: code.splat(value, lanes) for at, value in invariant.items()}
                    values = self._body(known, index, lanes, varying=True)
                    for k, (at, _) in enumerate(folds):
                        term = self._term(at, values[self.steps[at].args[0]])
                        totals[k] = self._fold(at, totals[k], term)
                self.cursors = top
                for (at, buffer), total in zip(folds, totals, strict=True):
                    self._accumulate(at, buffer, total, index)

    def _elementwise(self, invariant: dict[int, Value]) -> None:
        """The work is idempotent, so vectors may overlap at the ends of a row, and those
        between are aligned for a streaming store. Only a short row goes one by one."""
        code, count = self.code, self.tile.extents[self.inner]
        last = code.binary("sub", count, LANES)
        is_short = code.binary("icmp slt", last, 0)
        start = code.select(is_short, count, self._aligned_start())
        is_even = code.binary(
            "icmp eq", code.binary("and", code.binary("or", start, count), LANES - 1), 0
        )
        interior = code.intrinsic("smax", code.binary("sub", last, 2 * LANES - 1), word(0))
        known = {at: code.splat(value, LANES) for at, value in invariant.items()}
        with code.loop(start, count, word(LANES)) as unclamped:
            index = code.intrinsic("smax", code.intrinsic("smin", unclamped, last), word(0))
            # A line that is written both through the cache and past it stalls for a microsecond.
            inside = code.binary("icmp ult", code.binary("sub", index, LANES), interior)
            self.may_stream = code.binary("or", inside, is_even)
            self._prefetch_next_tile(index)
            self._body(known, index, LANES, varying=True)
        with code.loop(code.select(is_short, word(0), count), count, word(1)) as index:
            self._body(invariant, index, 1, varying=True)

    def _aligned_start(self) -> Value:
        """The index, 0 or a little less, at which the first streaming output is aligned."""
        for _, buffer in self.stage.stores:
            if self._stream(buffer).access == "streaming":
                excess = self._misalignment(buffer, self.cursors[buffer].pointer)
                return self.code.binary("sdiv", excess, -buffer.dtype.itemsize)
        return word(0)

    def _misalignment(self, buffer: Buffer, pointer: Value) -> Value:
        address = self.code.cast("ptrtoint", pointer, "i64")
        return self.code.binary("and", address, _alignment(buffer) - 1)

    def _along_row(self, invariant: dict[int, Value]) -> None:
        code = self.code
        in_registers = self.inner in self.kernel.reduced
        folds = self.stage.folds if in_registers else []
        totals = [self._identity(at, LANES) for at, _ in folds]
        scans = list(self.stage.scans) if in_registers else []
        lasts = [constant(0, "double", LANES) for _ in scans]
        for start, stop, lanes in self._vectors_then_rest():
            known = {at: code.splat(value, lanes) for at, value in invariant.items()}
            carried = totals + lasts
            with code.loop(start, stop, word(lanes), carried) as index:
                self.last = dict(zip(scans, carried[len(folds) :], strict=True))
                if lanes > 1:
                    self._prefetch_next_tile(index)
                values = self._body(known, index, lanes, varying=True)
                for k, (at, buffer) in enumerate(self.stage.folds):
                    term = self._term(at, values[self.steps[at].args[0]])
                    if in_registers:
                        carried[k] = self._fold(at, carried[k], term)
                    else:
                        self._accumulate(at, buffer, term, index)
                carried[len(folds) :] = self.last.values()
            totals = [self._across_lanes(at, carried[k]) for k, (at, _) in enumerate(folds)]
            lasts = [code.shuffle(x, [0]) if lanes > 1 else x for x in carried[len(folds) :]]
        for (at, buffer), total in zip(folds, totals, strict=True):
            self._accumulate(at, buffer, total, word(0))

    def _body(
        self, known: dict[int, Value], index: Value, lanes: int, varying: bool
    ) -> dict[int, Value]:
        """The loads, steps and stores that vary along the innermost loop, or those that do not."""
        values = dict(known)
        for at in sorted([*self.stage.loads, *self.stage.computes]):
            if (self.inner in self.axes[at]) == varying:
                buffer = self.stage.loads.get(at)
                values[at] = (
                    self._load(buffer, index, lanes)
                    if buffer
                    else self._compute(at, values, index, lanes)
                )
        for at, buffer in self.stage.stores:
            if (self.inner in buffer.axes) == varying:
                self._store(buffer, values[at], index)
        return values

    def _compute(self, at: int, values: dict[int, Value], index: Value, lanes: int) -> Value:
        code, step = self.code, self.steps[at]
        op, dtype, args, _ = step
        if op == "literal":
            return constant(step.value, element_of(dtype))
        if op == "index":  # A stream based at zero, whose addresses are its values.
            address = self._address(Buffer(step.position, False, i64, self.axes[at]), index, lanes)
            return code.cast("ptrtoint", address, "i64")
        last, operands = self.steps[args[-1]], [values[arg] for arg in args]
        if op in ("maximum", "minimum") and dtype.is_float and last.op == "literal":
            return bounded(code, op, operands[0], last.value)
        if op == "scan":
            return self._scan(at, operands[0], index)
        if op == "slow_path":
            return slow_path(code, step.program, *operands)
        return instruction(code, op, dtype, last.dtype, operands)

    def _stream(self, buffer: Buffer) -> Stream:
        streams = self.kernel.operands + self.kernel.outputs
        return Stream(buffer.axes, "contiguous") if buffer.in_scratch else streams[buffer.number]

    def _address(self, buffer: Buffer, index: Value, lanes: int) -> Value:
        code, (pointer, strides) = self.code, self.cursors[buffer]
        if self.inner not in buffer.axes:
            return pointer
        if self._stream(buffer).access != "strided":
            return code.offset(pointer, index, f"i{8 * buffer.dtype.itemsize}")
        start = code.offset(pointer, code.binary("mul", index, strides[self.inner]))
        return code.offset(start, code.ramp(strides[self.inner], lanes))

    def _load(self, buffer: Buffer, index: Value, lanes: int) -> Value:
        code, spacing = self.code, self._stream(buffer).spacing
        element = "i8" if buffer.dtype is bool_ else element_of(buffer.dtype)
        if spacing and lanes > 1:
            places = [lane * spacing for lane in range(lanes)]
            start = code.offset(self._address(buffer, index, 1), word(min(places)), element)
            if spacing > 0:
                self._prefetch(
                    code.offset(start, word(_PREFETCH_BYTES)), spacing * buffer.dtype.itemsize
                )
            spanned = code.load(element, max(places) - min(places) + 1, start)
            value = code.shuffle(spanned, [place - min(places) for place in places])
        else:
            address = self._address(buffer, index, lanes)
            if (
                lanes > 1
                and address.lanes == 1
                and not buffer.in_scratch
                and not self.revisits_rows
            ):
                ahead = _PREFETCH_COLUMN_BYTES if self.in_columns else _PREFETCH_BYTES
                self._prefetch(code.offset(address, word(ahead)), buffer.dtype.itemsize)
            paired = lanes > 1 and self.in_pairs
            value = (
                code.load_pairs(lanes, address) if paired else code.load(element, lanes, address)
            )
        return code.binary("icmp ne", value, 0) if buffer.dtype is bool_ else value

    def _prefetch(self, address: Value, lane_bytes: int) -> None:
        for at in range(0, LANES * lane_bytes, 64):
            self.code.prefetch(self.code.offset(address, word(at)))

    def _prefetch_next_tile(self, index: Value) -> None:
        for buffer, distance in self.ahead.items():
            address = self.code.offset(self._address(buffer, index, LANES), distance)
            self._prefetch(address, buffer.dtype.itemsize)

    def _store(self, buffer: Buffer, value: Value, index: Value) -> None:
        stored = self.code.cast("zext", value, "i8") if buffer.dtype is bool_ else value
        if self.in_pairs and value.lanes > 1:
            stored = self.code.pairs(value)
        address = self._address(buffer, index, value.lanes)
        if self._stream(buffer).access == "streaming" and value.lanes > 1:
            aligned = self.code.binary("icmp eq", self._misalignment(buffer, address), 0)
            self.code.either(
                self.code.binary("and", aligned, self.may_stream),
                lambda: self.code.stream(stored, address, _alignment(buffer)),
                lambda: self.code.store(stored, address),
            )
        else:
            self.code.store(stored, address)

    def _scan(self, at: int, term: Value, index: Value) -> Value:
        code, lanes = self.code, term.lanes
        if at not in self.last:  # Each lane has a row of its own.
            buffer = self.stage.scans[at]
            before = self._load(buffer, index, lanes)
            before = code.select(self.first, constant(0, term.element, lanes), before)
            total = code.binary("fadd", before, term)
            self._store(buffer, total, index)
            return total
        # Sklansky's scan: the upper half of each block gains the last value of the lower half. The
        # lower half gains -0, which the compiler knows to be no addition.
        nothing = constant(-0.0, term.element, lanes)
        for half in (1 << k for k in range(lanes.bit_length() - 1)):
            picks = [(lane & -half) - 1 if lane & half else lanes + lane for lane in range(lanes)]
            term = code.binary("fadd", term, code.shuffle(term, picks, nothing))
        before = self.last[at]
        added = code.shuffle(term, [lanes - 1] * lanes) if lanes > 1 else term
        self.last[at] = code.binary("fadd", before, added)
        return code.binary("fadd", before, term)

    def _folded_dtype(self, at: int) -> DType:
        """The extremes of floats are folded as integer keys."""
        op, dtype = self.steps[at][:2]
        return dtypes.signed(dtype) if dtype.is_float and op in ("max", "min") else dtype

    def _term(self, at: int, value: Value) -> Value:
        op, dtype = self.steps[at][:2]
        return value if self._folded_dtype(at) is dtype else to_key(self.code, op, dtype, value)

    def _identity(self, at: int, lanes: int) -> Value:
        dtype = self._folded_dtype(at)
        return constant(identity(self.steps[at].op, dtype), element_of(dtype), lanes)

    def _fold(self, at: int, total: Value, term: Value) -> Value:
        dtype = self._folded_dtype(at)
        return instruction(self.code, REDUCTIONS[self.steps[at].op], dtype, dtype, [total, term])

    def _across_lanes(self, at: int, total: Value) -> Value:
        while total.lanes > 1:
            half = total.lanes // 2
            low, high = (
                self.code.shuffle(total, range(start, start + half)) for start in (0, half)
            )
            total = self._fold(at, low, high)
        return total

    def _accumulate(self, at: int, buffer: Buffer, term: Value, index: Value) -> None:
        op, dtype = self.steps[at][:2]
        before = self._term(at, self._load(buffer, index, term.lanes))
        before = self.code.select(self.first, self._identity(at, term.lanes), before)
        total = self._fold(at, before, term)
        if self._folded_dtype(at) is not dtype:
            total = from_key(self.code, op, dtype, total)
        self._store(buffer, total, index)
