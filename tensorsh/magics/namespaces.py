"""How the session's variables and the notebook's meet: a name that Python has is Python's.

Every input reads such a name afresh, and an assignment to it ends with the input. So no value can
be stale, however Python has changed it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError, did_you_mean
from tensorsh.core.shown import Shown
from tensorsh.language.session import Session
from tensorsh.render.values import as_tensor
from tensorsh.runtime.values import Function

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


class Namespaces:
    def __init__(self, session: Session, shell: InteractiveShell) -> None:
        self.session, self.shell = session, shell
        self._expired: dict[str, str] = {}  # The cell of each assignment that ended with its input.

    def readable(self, local: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The notebook's data, and a calling function's. Modules and IPython's history are not."""
        own = self.shell.user_ns_hidden
        return {
            name: value
            for name, value in {**self.shell.user_ns, **(local or {})}.items()
            if name != "_" and not (name in own and own[name] is value) and _is_data(value)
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
        self._take(self.readable().keys() & outputs)
        for name in outputs:
            self._expired.pop(name, None)

    def _take(self, names: Collection[str]) -> dict[str, Any]:
        """Remove the session's variables of these names. Python has no function to replace one."""
        variables = self.session.variables.values
        shared = [name for name in variables if name in names]
        return {n: variables.pop(n) for n in shared if not isinstance(variables[n], Function)}

    def _output(self, name: str, python: Mapping[str, Any]) -> Any:
        if name in self.session:
            return for_python(self.session[name])
        if name in python:
            return python[name]
        raise TensorshError(
            f"`-o` names `{name}`, which tensorsh has not assigned",
            did_you_mean(name, self.session.variables.values),
        )

    def _note_expired(self, read: set[str]) -> None:
        """Tell, once, a reader who may have expected the value that tensorsh assigned."""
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


def for_python(value: Any) -> Any:
    """A value as `Session.eval` gives it: a list of numbers becomes a tensor."""
    tensor = as_tensor(value) if type(value) is list else None
    return value if tensor is None else tensor


def _is_data(value: Any) -> bool:
    kind = type(value)  # Asking the value itself could run a lazy object's code.
    if issubclass(kind, list | tuple):
        return not value or issubclass(type(value[0]), list | tuple) or _is_data(value[0])
    known = issubclass(kind, int | float | str | os.PathLike | DType | Shown | None)
    return known or (hasattr(kind, "dtype") and hasattr(kind, "shape"))
