"""Write LLVM's assembly text: values, loops and memory, for one lane or a vector of them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from tensorsh.core.dtypes import DType, bool_, f32


class Value(NamedTuple):
    element: str  # LLVM's type of one lane.
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return vector_of(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def element_of(dtype: DType) -> str:
    if dtype.is_float:
        return "float" if dtype is f32 else "double"
    return "i1" if dtype is bool_ else f"i{dtype.bits}"


def constant(value: float, element: str, lanes: int = 1) -> Value:
    if element in ("float", "double"):
        # Both are written as the bits of a double.
        rounded = struct.unpack("f", struct.pack("f", value))[0] if element == "float" else value
        text = f"0x{struct.pack('>d', rounded).hex()}"
    else:
        text = str(int(value))
    return Value(element, lanes, text if lanes == 1 else f"splat ({element} {text})")


def word(value: int) -> Value:
    return constant(value, "i64")


class Assembly:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._numbers = count()
        self._block = "entry"

    def emit(self, element: str, lanes: int, instruction: str) -> Value:
        value = Value(element, lanes, f"%v{next(self._numbers)}")
        self.lines.append(f"{value.name} = {instruction}")
        return value

    def binary(self, opcode: str, a: Value, b: Value | float) -> Value:
        right = b if isinstance(b, Value) else constant(b, a.element, a.lanes)
        element = "i1" if "cmp" in opcode else a.element
        return self.emit(element, a.lanes, f"{opcode} {a}, {right.name}")

    def cast(self, opcode: str, x: Value, element: str) -> Value:
        if element == x.element:
            return x
        return self.emit(element, x.lanes, f"{opcode} {x} to {vector_of(element, x.lanes)}")

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return self.emit(then.element, then.lanes, f"select {condition}, {then}, {otherwise}")

    def intrinsic(self, name: str, *arguments: Value, like: Value | None = None) -> Value:
        """The result has the type of `like`, which defaults to the first argument."""
        like = like or arguments[0]
        call = self._declared(like.type, f"llvm.{name}.{_suffix(like)}", arguments)
        return self.emit(like.element, like.lanes, call)

    def call(self, name: str, *arguments: Value) -> None:
        self.lines.append(self._declared("void", name, arguments))

    def _declared(self, result: str, name: str, arguments: Sequence[Value]) -> str:
        types = ", ".join(x.type for x in arguments)
        self.declarations[f"declare {result} @{name}({types})"] = None
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def splat(self, x: Value, lanes: int) -> Value:
        if lanes == x.lanes:
            return x
        if not x.name.startswith("%"):  # A constant must stay one, for instructions to take it in.
            return Value(x.element, lanes, f"splat ({x})")
        vector = vector_of(x.element, lanes)
        first = self.emit(x.element, lanes, f"insertelement {vector} poison, {x}, i32 0")
        return self.shuffle(first, [0] * lanes)

    def shuffle(self, x: Value, picks: Sequence[int], more: Value | None = None) -> Value:
        """Pick lanes from the concatenation of `x` and `more`."""
        if len(picks) == 1:
            return self.emit(x.element, 1, f"extractelement {x}, i32 {picks[0]}")
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        second = more or x._replace(name="poison")
        return self.emit(x.element, len(picks), f"shufflevector {x}, {second}, {mask}")

    def interleaved(self, x: Value, y: Value, lanes: range) -> Value:
        return self.shuffle(x, [lane + x.lanes * side for lane in lanes for side in (0, 1)], y)

    def transposed(self, rows: list[Value]) -> list[Value]:
        """Each perfect shuffle moves one bit from an element's row number to its lane number."""
        half = len(rows) // 2
        for _ in range(half.bit_length()):
            rows = [
                self.interleaved(x, y, range(at, at + half))
                for x, y in zip(rows[:half], rows[half:], strict=True)
                for at in (0, half)
            ]
        return rows

    def ramp(self, step: Value, lanes: int) -> Value:
        """0, step, 2 * step and so on."""
        counts = Value("i64", lanes, f"<{', '.join(f'i64 {lane}' for lane in range(lanes))}>")
        return word(0) if lanes == 1 else self.binary("mul", self.splat(step, lanes), counts)

    def offset(self, pointer: Value, by: Value, element: str = "i8") -> Value:
        return self.emit("ptr", by.lanes, f"getelementptr {element}, {pointer}, {by}")

    def load(self, element: str, lanes: int, pointer: Value) -> Value:
        """From consecutive memory or, given a vector of pointers, from each."""
        if pointer.lanes == 1:
            return self.emit(
                element, lanes, f"load {vector_of(element, lanes)}, {pointer}, align 1"
            )
        fallback = Value(element, lanes, "poison")
        name = f"llvm.masked.gather.{_suffix(fallback)}.v{lanes}p0"
        arguments = pointer, constant(1, "i32"), constant(1, "i1", lanes), fallback
        return self.emit(element, lanes, self._declared(fallback.type, name, arguments))

    def field(self, table: str, at: Value | int, element: str = "i64") -> Value:
        """An entry of a table of 64-bit words, which is named as the function's parameter is."""
        index = at if isinstance(at, Value) else word(at)
        return self.load(element, 1, self.offset(Value("ptr", 1, table), index, "i64"))

    def prefetch(self, pointer: Value, level: int = 2) -> None:
        """For reading, into this level of the cache."""
        self.call("llvm.prefetch.p0", pointer, *(constant(x, "i32") for x in (0, 4 - level, 1)))

    def load_pairs(self, lanes: int, pointer: Value) -> Value:
        """16-bit words, those at even places first. They widen with half the instructions."""
        pairs = self.load("i32", lanes // 2, pointer)
        halves = self.binary("and", pairs, 0xFFFF), self.binary("lshr", pairs, 16)
        return self.cast("trunc", self.shuffle(halves[0], range(lanes), halves[1]), "i16")

    def pairs(self, words: Value) -> Value:
        """The memory that `load_pairs` would read these from."""
        wide, half = self.cast("zext", words, "i32"), words.lanes // 2
        even, odd = (self.shuffle(wide, range(start, start + half)) for start in (0, half))
        return self.binary("or", even, self.binary("shl", odd, 16))

    def store(self, x: Value, pointer: Value, how: str = "align 1") -> None:
        if pointer.lanes == 1:
            self.lines.append(f"store {x}, {pointer}, {how}")
        else:
            name = f"llvm.masked.scatter.{_suffix(x)}.v{x.lanes}p0"
            self.call(name, x, pointer, constant(1, "i32"), constant(1, "i1", x.lanes))

    def stream(self, x: Value, pointer: Value, alignment: int) -> None:
        """A store that bypasses the cache."""
        self.store(x, pointer, f"align {alignment}, !nontemporal !0")

    @contextmanager
    def loop(
        self, start: Value, stop: Value, step: Value, carried: list[Value] | None = None
    ) -> Iterator[Value]:
        """Count from `start` up to `stop`.

        `carried` holds the initial values. Within the loop it holds the current ones, for the body
        to replace with the next, and afterwards the final ones.
        """
        carried = [] if carried is None else carried
        name, before = f"loop{next(self._numbers)}", self._block
        self.lines.append(f"br label %{name}")
        self._label(name)
        index, *current = (
            self.emit(
                x.element,
                x.lanes,
                f"phi {x.type} [{x.name}, %{before}], [%{name}.{k}, %{name}.next]",
            )
            for k, x in enumerate([start, *carried])
        )
        more = self.binary("icmp slt", index, stop)
        self.lines.append(f"br {more}, label %{name}.body, label %{name}.end")
        self._label(f"{name}.body")
        carried[:] = current
        yield index
        self.lines.append(f"br label %{name}.next")
        self._label(f"{name}.next")
        for k, x in enumerate([self.binary("add nsw", index, step), *carried]):
            self.lines.append(f"%{name}.{k} = bitcast {x} to {x.type}")
        self.lines.append(f"br label %{name}")
        self._label(f"{name}.end")
        carried[:] = current

    def either(self, condition: Value, then: Callable[[], None], other: Callable[[], None]) -> None:
        name = f"either{next(self._numbers)}"
        self.lines.append(f"br {condition}, label %{name}.0, label %{name}.1")
        for arm, body in enumerate((then, other)):
            self._label(f"{name}.{arm}")
            body()
            self.lines.append(f"br label %{name}.end")
        self._label(f"{name}.end")

    def rarely(self, condition: Value, usual: Value, body: Callable[[], Value]) -> Value:
        """`usual`, or the value of a cold branch if the condition holds."""
        name, before = f"rare{next(self._numbers)}", self._block
        weights = '!prof !{!"branch_weights", i32 1, i32 2000}'
        self.lines.append(f"br {condition}, label %{name}, label %{name}.end, {weights}")
        self._label(name)
        rare = body()
        phi = f"phi {usual.type} [{usual.name}, %{before}], [{rare.name}, %{self._block}]"
        self.lines.append(f"br label %{name}.end")
        self._label(f"{name}.end")
        return self.emit(usual.element, usual.lanes, phi)

    def _label(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self._block = block


def _suffix(like: Value) -> str:
    lane = {"float": "f32", "double": "f64"}.get(like.element, like.element)
    return lane if like.lanes == 1 else f"v{like.lanes}{lane}"
