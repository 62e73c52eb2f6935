"""What a built-in function can reach: the runtime, the output, and other functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import Span, TensorshError
from tensorsh.core.shown import Container, Report, Shown
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.runtime import Runtime

NUMBER_TYPES = (bool, int, float)


class Function(Shown):
    """A built-in function or one of the user's."""

    name: str

    @property
    def signature(self) -> str:
        raise NotImplementedError

    def call(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.signature


class Applied(NamedTuple):
    """One named op as the user wrote it, before any lowering."""

    name: str
    arguments: dict[str, Any]  # By parameter. An operand with no dtype is WeakScalars.
    result: Any
    span: Span | None
    calls: tuple[Span, ...]  # The calls of user functions that it is inside, outermost first.


class Context:
    def __init__(
        self, runtime: Runtime, emit: Callable[[Any], None], find: Callable[[str], Function | None]
    ) -> None:
        self.runtime = runtime
        self.emit = emit  # Shows a value, at once.
        self.random_state: Any = None  # Never changed in place, so that it can be restored.
        self.span: Span | None = None  # The expression being applied.
        self.calls: list[Span] = []
        self.trace: list[Applied] | None = None  # If set, it gets every op that is applied.
        # If set, it hears of what is no op (a host function, a function of numbers, a condition)
        # as its name, arguments and result, and gives the result to go on with.
        self.watch: Callable[[str, Sequence[Any], Any], Any] | None = None
        self.rehearsing = False  # If set, host functions are refused, as they may have effects.
        self._find = find

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Call a function or a dtype as the language would."""
        if isinstance(function, DType):
            if len(arguments) != 1 or keywords:
                raise TensorshError(
                    f"{function} takes one value", f"several go in a list: `{function}([1, 2])`"
                )
            return self.apply("cast", arguments[0], function)
        if not isinstance(function, Function):
            raise TensorshError(f"{describe(function)} cannot be called")
        return function.call(self, arguments, keywords)

    def apply(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Call the built-in function of this name."""
        function = self._find(name)
        assert function is not None, name
        return function.call(self, arguments, keywords)

    def tensor(self, value: Any) -> Tensor:
        """A tensor as it is; a number or a list in its default dtype."""
        tensor: Tensor = value if type(value) is Tensor else self.apply("array", value)
        return tensor


def describe(value: Any) -> str:
    """What kind of value this is, for an error message."""
    if isinstance(value, Tensor):
        return f"a tensor of dtype {value.dtype} and shape {value.shape}"
    if isinstance(value, DType):
        return f"the dtype {value}"
    if isinstance(value, Function):
        return f"the function `{value.name}`"
    if value is None or value is ... or isinstance(value, bool):
        return "`...`" if value is ... else str(value)
    if isinstance(value, int | float):
        return f"the number {value}" if abs(value) < 1e30 or type(value) is float else "a number"
    kinds = {str: "string", tuple: "tuple", Report: "report", Container: "collection"}
    known = (name for kind, name in kinds.items() if isinstance(value, kind))
    return f"a {next(known, type(value).__name__)}"
