"""The kinds of value that are not tensors, and how an error names one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorsh.core.dim import Dim
from tensorsh.core.dtypes import DType
from tensorsh.core.services import service
from tensorsh.core.shown import Container, Encoded, Report, Shown
from tensorsh.core.tracebacks import entry_point
from tensorsh.ir.tensor import Tensor

if TYPE_CHECKING:
    from tensorsh.runtime.context import Context

NUMBER_TYPES = (bool, int, float)


class Function(Shown):
    """A built-in function, or one of the user's in the language or in Python."""

    name: str

    @property
    def signature(self) -> str:
        raise NotImplementedError

    @property
    def positional(self) -> Sequence[str]:
        """The names of the parameters that can be given by position, where they are known."""
        return ()

    def call(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    @entry_point
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return service("call_from_python")(self, *arguments, **keywords)

    def __repr__(self) -> str:
        return self.signature


def describe(value: Any) -> str:
    """What kind of value this is, for an error message."""
    if isinstance(value, Tensor):
        return f"a tensor of dtype {value.dtype} and shape {value.shape}"
    if isinstance(value, DType):
        return f"the dtype {value}"
    if isinstance(value, Dim):
        return f"the dynamic {'size' if value.kind is int else 'number'} `{value}`"
    if isinstance(value, Function):
        return f"the function `{value.name}`"
    if value is None or value is ... or isinstance(value, bool):
        return "`...`" if value is ... else str(value)
    if isinstance(value, int | float):
        return f"the number {value}" if abs(value) < 1e30 or type(value) is float else "a number"
    if isinstance(value, complex):
        return f"the complex number {value}"
    if isinstance(value, Encoded):
        return "a quantised tensor"
    kinds = {str: "string", tuple: "tuple", Report: "report", Container: "collection"}
    known = (name for kind, name in kinds.items() if isinstance(value, kind))
    return f"a {next(known, type(value).__name__)}"
