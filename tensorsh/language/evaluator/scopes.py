"""Where variables live."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tensorsh.core import dtypes
from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.language.builtins import table

UNSET: Any = object()
CONSTANTS: dict[str, Any] = {"nan": math.nan, "inf": math.inf, "pi": math.pi, **dtypes.BY_NAME}

_MODULES = {"np", "numpy", "torch", "jnp", "jax", "cp", "cupy", "math", "F", "tf", "ms", "ops"}
_NAME_HINTS = {
    "true": "write `True`",
    "false": "write `False`",
    "null": "write `None`",
    "e": "write `exp(1)`",
    "ln": "write `log`",
    "half": "write `f16`",
    "double": "write `f64`",
    "newaxis": "write `None`",
    "shape": "write `x.shape`",
    "size": "write `x.shape[k]`, or `x.size` for the number of elements",
    "numel": "write `x.size`",
    "contiguous": "leave it out: a tensor's layout never shows",
    "empty": "write `zeros`",
    "percentile": "write `quantile(x, q / 100)`",
    "array_equal": "write `all(a == b)`, or `compare(a, b).equal` for the same bits",
    "masked_fill": "write `where(mask, value, x)`",
    "gather": "write `take_along_axis(x, index, axis)`",
    "scatter_add": 'write `scatter(x, axis, index, src, reduce="add")`',
    "expand": "write `broadcast_to(x, shape)`",
    "chunk": "write `split(x, count, axis)`",
    "unflatten": "write `reshape`",
    "keys": "write `for name in m:`, or `ls(m).names`",
    "append": "tuples join: `found += (x,)`",
    "view": "use `reshape` for a shape, or `bitcast` for a dtype",
    "to": "use `astype` for a dtype, or `:device` for a device",
    "_": "it is the last value shown, and nothing has been shown yet",
}


class Scope:
    """A function call's variables."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent
        self.values: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        return self.parent.get(name) if self.parent else UNSET

    def set(self, name: str, value: Any) -> None:
        self.values[name] = value

    def names(self) -> list[str]:
        return [*self.values, *(self.parent.names() if self.parent else ())]

    def holds_alone(self, name: str, path: Sequence[Any] = ()) -> bool:
        """Whether nothing but this variable can see its list, so that it may change in place.

        With a `path` of positions in nested lists, the question is about that item.
        """
        alone = 2  # The holder's reference, and `getrefcount`'s own.
        holder: Any = self.values
        for key in (name, *path):
            listed = type(holder) is list and type(key) is int and -len(holder) <= key < len(holder)
            found = listed or (holder is self.values and key in holder)
            if not found or sys.getrefcount(holder[key]) != alone:
                return False
            holder = holder[key]
        return True


class Globals(Scope):
    """A session's variables, which remember what the current statement has replaced."""

    def __init__(self) -> None:
        super().__init__()
        # Gives a borrowed value or UNSET, for a name and whether it is being called.
        self.outside: Callable[[str, bool], Any] | None = None
        self._replaced: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        return self.values.get(name, UNSET)

    def set(self, name: str, value: Any) -> None:
        self._replaced.setdefault(name, self.values.get(name, UNSET))
        self.values[name] = value

    def clear(self) -> None:
        self._replaced = {**self.values, **self._replaced}
        self.values.clear()

    def holds_alone(self, name: str, path: Sequence[Any] = ()) -> bool:
        return name in self._replaced and super().holds_alone(name, path)

    def commit(self) -> None:
        self._replaced = {}

    def roll_back(self) -> None:
        for name, value in self._replaced.items():
            if value is UNSET:
                self.values.pop(name, None)
            else:
                self.values[name] = value
        self.commit()


def built_in(name: str) -> Any:
    if name in CONSTANTS:
        return CONSTANTS[name]
    function = table.find(name)
    return function if function and function.definition.listed else UNSET


def unknown_name(name: str, scope: Scope, what: str = "name") -> TensorshError:
    if name in _MODULES:
        hint: str | None = f"functions need no prefix: write `exp(x)`, not `{name}.exp(x)`"
    else:
        known = [*scope.names(), *CONSTANTS, *table.everything()]
        hint = _NAME_HINTS.get(name) or did_you_mean(name, known)
    return TensorshError(f"unknown {what} `{name}`", hint)
