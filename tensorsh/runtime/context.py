"""Where a call becomes an op: the interpreter in force, the place in the source, the output."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.source import Span
from tensorsh.ir import ambient
from tensorsh.ir.interpreter import Frame, Interpreter, Site
from tensorsh.ir.op import Definition
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime import indexing
from tensorsh.runtime.functions import builtin_of
from tensorsh.runtime.lazy import changed
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.values import Function, describe


class Context:
    def __init__(
        self, runtime: Runtime, emit: Callable[[Any], None], find: Callable[[str], Function | None]
    ) -> None:
        self.runtime = runtime  # Computes, on the device and in the mode that the user chose.
        self.interpreter: Interpreter = runtime  # Receives every op.
        self.emit = emit  # Shows a value, at once.
        self.find = find  # The built-in of a name.
        self.random_state: Any = None  # Never changed in place, so that it can be restored.
        self.span: Span | None = None  # The expression being applied.
        self.frames: tuple[Frame, ...] = ()  # The calls and loops that it is inside.
        self.node_name = ""  # While a model runs, the name of its current node.
        self.python_root: FrameType | None = None  # While a Python function runs, its caller.

    @property
    def site(self) -> Site:
        return Site(self.span, self.frames, self.node_name)

    @contextmanager
    def using(self, interpreter: Interpreter) -> Iterator[None]:
        """Send ops to another interpreter for a while, those of Python code too."""
        # The runtime may be switched meanwhile, and the old one must not come back.
        before = None if self.interpreter is self.runtime else self.interpreter
        self.interpreter = interpreter
        token = ambient.CURRENT.set(self)
        try:
            yield
        finally:
            self.interpreter = before or self.runtime
            ambient.CURRENT.reset(token)

    def switch(self, runtime: Runtime) -> None:
        """Flush the current runtime, and continue with another."""
        self.runtime.flush()
        if self.interpreter is self.runtime:
            self.interpreter = runtime
        self.runtime = runtime

    @contextmanager
    def switched(self, **settings: Any) -> Iterator[None]:
        """Change the runtime's settings for a while. One that is None stays as it is."""
        given = {name: value for name, value in settings.items() if value is not None}
        before = {name: getattr(self.runtime, name) for name in given}
        if given:
            self.switch(changed(self.runtime, **given))
        try:
            yield
        finally:
            if given:
                self.switch(changed(self.runtime, **before))

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Call a function, a record or a dtype as the language would."""
        if isinstance(function, Function):
            return function.call(self, arguments, keywords)
        if isinstance(function, Definition):
            return builtin_of(function).call(self, arguments, keywords)
        if not isinstance(function, DType):
            raise TensorshError(f"{describe(function)} cannot be called")
        if len(arguments) != 1 or keywords:
            raise TensorshError(
                f"{function} takes one value", f"several go in a list: `{function}([1, 2])`"
            )
        return self.apply("cast", arguments[0], function)

    def apply(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Call the built-in function of this name."""
        function = self.find(name)
        assert function is not None, name
        return function.call(self, arguments, keywords)

    def tensor(self, value: Any) -> Tensor:
        """A tensor as it is; a number or a list in its default dtype."""
        tensor: Tensor = value if type(value) is Tensor else self.apply("array", value)
        return tensor

    def index(self, x: Any, key: Any) -> Tensor:
        """`x[key]`."""
        result: Tensor = self.apply("index", *indexing.normalized(self, self.tensor(x), key))
        return result

    def updated(self, x: Any, key: Any, value: Any) -> Tensor:
        """`x` with `value` at `key`."""
        original = self.tensor(x)
        target, key = indexing.normalized(self, original, key)
        if not (type(value) is Tensor and value.dtype is target.dtype):
            value = self.apply("cast", value, target.dtype)
        result: Tensor = self.apply("index_put", target, key, value)
        return result if target is original else self.apply("reshape", result, original.shape)
