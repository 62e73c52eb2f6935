"""Share the notebook's variables with the session. A Python variable takes precedence.

Every input (a cell or a line) reads Python's variables again, and an assignment to one expires
when the input ends. So no value can be stale, however Python has changed it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.core.shown import Shown
from tensorsh.language.evaluator.scopes import UNSET, built_in
from tensorsh.language.session import Session
from tensorsh.runtime.interop import evaluated
from tensorsh.runtime.values import Function

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

# Their functions do not take our tensors, so `from math import exp` does not hide the built-in.
_LIBRARIES = {"builtins", "math", "numpy", "scipy", "torch", "jax", "jaxlib", "cupy"}


class Namespaces:
    def __init__(self, session: Session, shell: InteractiveShell) -> None:
        self.session, self.shell = session, shell
        self._expired: dict[str, str] = {}  # The cell of each expired assignment.

    def readable(self, local: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The data and functions of the notebook and of a calling function, without IPython's."""
        own = self.shell.user_ns_hidden
        return {
            name: value
            for name, value in {**self.shell.user_ns, **(local or {})}.items()
            if name != "_" and not (name in own and own[name] is value)
            if _is_readable(name, value)
        }

    @contextmanager
    def joined(self, local: Mapping[str, Any], outputs: Sequence[str], cell: str) -> Iterator[None]:
        """Lend Python's values to the session for one input, then assign `outputs` in Python."""
        local = {} if local is self.shell.user_ns else local
        python = _ReadLog(self.readable(local))
        # As in Python, a function's own variables hide global ones only while it runs.
        hidden = {name: value for name, value in self._take(python).items() if name in local}
        try:
            with self.session.borrowing(python):
                yield
            exported = {name: self._output(name, python) for name in outputs}
        finally:
            assigned = self._take(python).keys() - local.keys()
            self.session.variables.values.update(hidden)
            self._note_expired(python.read - assigned - local.keys())
            self._expired |= dict.fromkeys(assigned, cell)
        self.shell.user_ns.update(exported)
        self._take({name: x for name, x in self.readable().items() if name in outputs})
        for name in outputs:
            self._expired.pop(name, None)

    def _take(self, python: Mapping[str, Any]) -> dict[str, Any]:
        """Remove the session's variables that Python has too. Data does not replace a function."""
        variables = self.session.variables.values
        return {
            name: variables.pop(name)
            for name in variables.keys() & python.keys()
            if callable(python.get(name)) or not isinstance(variables[name], Function)
        }

    def _output(self, name: str, python: Mapping[str, Any]) -> Any:
        if name in self.session:
            return evaluated(self.session[name])
        if name in python:
            return python[name]
        raise TensorshError(
            f"`-o` names `{name}`, which tensorsh has not assigned",
            did_you_mean(name, self.session.variables.values),
        )

    def _note_expired(self, read: set[str]) -> None:
        """Print a note, once, when a cell reads a name whose assignment has expired."""
        for name in sorted(read & self._expired.keys()):
            print(
                f"note: `{name}` is Python's here, not what tensorsh assigned in "
                f"{self._expired.pop(name)}; to keep that, use `-o {name}` or another name",
                file=sys.stderr,
            )


class _ReadLog(dict[str, Any]):
    """Variables that record which of them were read."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)


def _is_readable(name: str, value: Any) -> bool:
    if not callable(value) or isinstance(value, DType | Shown):
        return _is_data(value)
    library = str(getattr(value, "__module__", type(value).__module__)).partition(".")[0]
    return library not in _LIBRARIES or built_in(name) is UNSET


def _is_data(value: Any) -> bool:
    kind = type(value)  # `isinstance` on the value could run a lazy object's code.
    if issubclass(kind, list | tuple):
        return not value or issubclass(type(value[0]), list | tuple) or _is_data(value[0])
    known = issubclass(
        kind, int | float | complex | str | dict | os.PathLike | DType | Shown | None
    )
    return known or (hasattr(kind, "dtype") and hasattr(kind, "shape"))
