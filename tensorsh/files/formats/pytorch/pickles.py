"""Read a pickle as data, with nothing imported and nothing called.

A restricted `pickle.Unpickler` would still allocate whatever a length or a memo index asks for,
and hash keys nested deeply enough to crash. Here an object is only a record of how it was to be
made, and a dict is a list of pairs.
"""

from __future__ import annotations

import pickletools
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from tensorsh.files.source import Source

_MOST_STEPS = 1 << 23
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    op.name
    for op in pickletools.opcodes
    if op.arg and any(word in op.name for word in ("INT", "FLOAT", "STRING", "UNICODE", "BYTE"))
} | {"LONG", "LONG1", "LONG4"}


class Global(NamedTuple):
    """A class or a function, by name alone."""

    name: str


class Built:
    """An object: who was to make it and from what, and what was then to be put in it."""

    __slots__ = ("arguments", "items", "maker", "pairs", "state")

    def __init__(self, maker: str, arguments: tuple[Any, ...] = ()) -> None:
        self.maker = maker
        self.arguments = arguments
        self.state: Any = None
        self.items: list[Any] = []
        self.pairs: list[tuple[Any, Any]] = []


def unpickle(
    source: Source, stream: BinaryIO, check_call: Callable[[str], None], persistent: list[Built]
) -> Any:
    """The next pickle of a stream.

    `check_call` hears of each function that it asks to call, and `persistent` gets each of its
    references to data outside it.
    """
    machine = _Machine(check_call, persistent)
    try:
        with warnings.catch_warnings(action="ignore"):  # Of escapes in protocol 0 strings.
            for count, (op, argument, _) in enumerate(pickletools.genops(stream)):
                if count > _MOST_STEPS:
                    source.check_limit(count, _MOST_STEPS, "steps in its pickle")
                machine.step(op.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise source.truncated(f"its pickle cannot be read ({str(error)[:100]})") from None


class _Machine:
    def __init__(self, check_call: Callable[[str], None], persistent: list[Built]) -> None:
        self.check_call = check_call
        self.persistent = persistent
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def step(self, op: str, argument: Any) -> None:
        stack = self.stack
        if op in _LITERALS:
            stack.append(argument)
        elif op.endswith("PUT") or op == "MEMOIZE":
            self.memo[len(self.memo) if argument is None else argument & 0xFFFFFFFF] = stack[-1]
        elif op.endswith("GET"):
            stack.append(self.memo[argument])
        elif op == "MARK":
            self.marks.append(len(stack))
        elif op in _CONSTANTS:
            stack.append(_CONSTANTS[op])
        elif op not in ("PROTO", "FRAME", "STOP") and not self._change(op):
            stack.append(self._make(op, argument))

    def _change(self, op: str) -> bool:
        match op:
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1 if op == "APPEND" else None)
                self.stack[-1].items += items
            case "SETITEM" | "SETITEMS":
                items = self._take(2 if op == "SETITEM" else None)
                self.stack[-1].pairs += zip(items[::2], items[1::2], strict=True)
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case "POP" | "POP_MARK":
                self._take(1 if op == "POP" else None)
            case _:
                return False
        return True

    def _make(self, op: str, argument: Any) -> Any:
        match op:
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" | "FROZENSET":
                return self._take(int(op[-1]) if op[-1].isdigit() else None)
            case "EMPTY_DICT" | "EMPTY_LIST" | "EMPTY_SET":
                return Built(op.removeprefix("EMPTY_").lower())
            case "LIST" | "DICT":
                items = self._take(None)
                self.stack += [Built(op.lower()), *items]
                self.marks.append(len(self.stack) - len(items))
                self._change("APPENDS" if op == "LIST" else "SETITEMS")
                return self.stack.pop()
            case "GLOBAL":
                return Global(argument.replace(" ", ".")[:200])
            case "STACK_GLOBAL":
                return Global(".".join(part[:100] for part in self._take(2)))
            case "DUP":
                return self.stack[-1]
            case "BINPERSID":
                self.persistent.append(Built("persistent", self._take(1)))
                return self.persistent[-1]
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                maker, arguments = self._take(2 + (op == "NEWOBJ_EX"))[:2]
                if op == "REDUCE":
                    self.check_call(maker.name if type(maker) is Global else "a computed function")
                if type(arguments) is not tuple:
                    raise TypeError("a call has no arguments")
                return Built(maker.name, arguments)
            case "INST":
                self.check_call(argument.replace(" ", ".")[:200])
        raise ValueError(f"PyTorch does not write the opcode {op}")

    def _take(self, count: int | None) -> tuple[Any, ...]:
        """So many values off the stack, or all since the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("its stack is empty")
        taken = tuple(self.stack[start:])
        del self.stack[start:]
        return taken
