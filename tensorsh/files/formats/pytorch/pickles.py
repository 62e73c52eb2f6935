"""Read a pickle as data, with nothing imported and nothing called.

A restricted `pickle.Unpickler` would still allocate whatever a length or a memo index asks for,
and hash keys nested deeply enough to crash. Here an object is only a record of its constructor
call, and a dict is a list of pairs.
"""

from __future__ import annotations

import pickletools
import re
import warnings
from typing import Any, BinaryIO, NamedTuple

from tensorsh.files.source import Source

_MOST_STEPS = 1 << 23
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    op.name
    for op in pickletools.opcodes
    if op.arg and any(word in op.name for word in ("INT", "FLOAT", "STRING", "UNICODE", "BYTE"))
} | {"LONG", "LONG1", "LONG4"}

_TYPE_TAGS = re.compile(r"torch\.jit\._pickle\.(build_[a-z]+list|restore_type_tag)")


class Global(NamedTuple):
    """A class or a function, by name alone."""

    name: str


class Built:
    """An object that is never built: its constructor, arguments, state and items."""

    __slots__ = ("arguments", "items", "maker", "pairs", "state")

    def __init__(self, maker: str, arguments: tuple[Any, ...] = ()) -> None:
        self.maker = maker
        self.arguments = arguments
        self.state: Any = None
        self.items: list[Any] = []
        self.pairs: list[tuple[Any, Any]] = []


class Unpickler:
    """Reads the pickles of one file, and records the globals and calls that they ask for."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.names: dict[str, None] = {}  # The classes and functions, in order.
        self.calls: dict[str, Built] = {}  # The first of each function.
        self.persistent: list[Built] = []  # References to data outside the pickle.
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.encoded: dict[str, bytes] = {}

    def load(self, stream: BinaryIO) -> Any:
        """The next pickle of a stream."""
        self.stack, self.marks, self.memo = [], [], {}
        try:
            with warnings.catch_warnings(action="ignore"):  # Bad escapes in protocol 0 strings.
                for count, (op, argument, _) in enumerate(pickletools.genops(stream)):
                    if count > _MOST_STEPS:
                        self.source.check_limit(count, _MOST_STEPS, "steps in its pickle")
                    self._step(op.name, argument)
            return self.stack.pop()
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise self.source.truncated(f"its pickle cannot be read ({error!s:.100})") from None

    def _step(self, op: str, argument: Any) -> None:
        stack = self.stack
        if op in _LITERALS:
            stack.append(bytes(argument) if op == "BYTEARRAY8" else argument)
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
                return self._global(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return self._global(*self._take(2))
            case "DUP":
                return self.stack[-1]
            case "BINPERSID":
                return self._persistent(*self._take(1))
            case "REDUCE":
                return self._call(*self._take(2))
            case "INST":
                return self._call(self._global(*argument.split(" ", 1)), self._take(None))
            case "OBJ":
                taken = self._take(None)
                return self._call(taken[0], taken[1:])
            case "NEWOBJ" | "NEWOBJ_EX":  # It allocates, and calls no constructor.
                maker, arguments, *keywords = self._take(2 + (op == "NEWOBJ_EX"))
                return _built(maker, arguments + tuple(keywords))
        raise ValueError(f"PyTorch does not write the opcode {op}")

    def _global(self, *parts: str) -> Global:
        name = ".".join(part[:200] for part in parts)
        self.names[name] = None
        return Global(name)

    def _persistent(self, reference: Any) -> Any:
        match reference:
            case ["module", Global() as kind, *_]:  # The old format gives each class's source too.
                return kind
        self.persistent.append(Built("persistent", (reference,)))
        return self.persistent[-1]

    def _call(self, function: Any, arguments: Any) -> Any:
        """Some calls only encode a value that the protocol has no opcode for."""
        call = _built(function, arguments)
        match call.maker.replace("__builtin__.", "builtins."), call.arguments:
            case "builtins.getattr", [Global(owner), str(attribute)]:
                return self._global(owner, attribute)
            case "_codecs.encode", [str(text), "latin1"]:
                if text not in self.encoded:
                    self.encoded[text] = text.encode("latin-1")
                return self.encoded[text]
            case "builtins.bytes" | "builtins.bytearray", [] | [bytes()]:
                return b"".join(arguments)
            case "builtins.set", [Built(maker="list") as members]:
                members.maker = "set"
                return members
            case maker, [held, *_] if _TYPE_TAGS.fullmatch(maker):
                return held
        self.calls.setdefault(call.maker, call)
        return call

    def _take(self, count: int | None) -> tuple[Any, ...]:
        """Pop this many values, or all since the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("its stack is empty")
        taken = tuple(self.stack[start:])
        del self.stack[start:]
        return taken


def _built(maker: Any, arguments: Any) -> Built:
    if type(arguments) is not tuple:
        raise TypeError("a call has no arguments")
    if type(maker) is Global:
        return Built(maker.name, arguments)
    return Built("a computed function", (maker, arguments))
