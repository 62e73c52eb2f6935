"""How the session's variables and the notebook's meet: the later assignment to a name wins."""

from __future__ import annotations

import ast
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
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
        # For each of the session's variables that hides one of the notebook's, the hidden value.
        self.hidden: dict[str, Callable[[], Any]] = {}

    def readable(self, local: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The notebook's data, and a calling function's. Modules and IPython's history are not."""
        own = self.shell.user_ns_hidden
        return {
            name: value
            for name, value in {**self.shell.user_ns, **(local or {})}.items()
            if name != "_" and not (name in own and own[name] is value) and _is_data(value)
        }

    @contextmanager
    def joined(self, local: Mapping[str, Any]) -> Iterator[None]:
        """Lend the notebook's values to the session for one input."""
        variables, notebook = self.session.variables.values, self.readable()
        for name in self._contested(notebook):
            if name not in self.hidden or self.hidden[name]() is not notebook[name]:
                del variables[name]
        local = {} if local is self.shell.user_ns else local
        outside = self.readable(local)
        # As in Python, a function's own variables hide global ones only while it runs.
        aside = {name: variables.pop(name) for name in self._contested(outside) if name in local}
        try:
            with self.session.borrowing(outside):
                yield
        finally:
            variables.update(aside)
            self.hidden = {name: _reference(notebook[name]) for name in self._contested(notebook)}

    def hand_back(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.session:
                raise TensorshError(
                    f"`-o` names `{name}`, which tensorsh has not assigned",
                    did_you_mean(name, self.session.variables.values),
                )
        for name in names:
            value = self.shell.user_ns[name] = for_python(self.session[name])
            self.hidden[name] = _reference(value)

    def _contested(self, outside: Mapping[str, Any]) -> list[str]:
        """A borrowed name is never called, so a function stays whatever the notebook assigns."""
        return [
            name
            for name, value in self.session.variables.values.items()
            if name in outside and not isinstance(value, Function)
        ]


class AssignmentWatcher(ast.NodeTransformer):
    """Notices the assignments that identity cannot: `x += 1`, `x[0] = 1`, or `n = 3` run again.

    It leaves a Python cell as it is, unless that assigns a name which the session hides.
    """

    _HOOK = "_tensorsh_assigned"

    def __init__(self, namespaces: Namespaces) -> None:
        self.namespaces = namespaces

    def visit_Assign(self, node: ast.Assign | ast.AugAssign | ast.AnnAssign) -> ast.AST:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = tuple(name for name in _changed(targets) if name in self.namespaces.hidden)
        if names and node.value:
            shell = self.namespaces.shell
            shell.user_ns[self._HOOK] = shell.user_ns_hidden[self._HOOK] = self._assigned
            hook = ast.Name(self._HOOK, ast.Load())
            call = ast.Call(hook, [node.value, *map(ast.Constant, names)], [])
            node.value = ast.copy_location(call, node.value)
        return node

    def _leave(self, node: ast.AST) -> ast.AST:
        return node

    visit_AugAssign = visit_AnnAssign = visit_Assign
    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _leave

    def _assigned(self, value: Any, *names: str) -> Any:
        for name in names:
            self.namespaces.hidden.pop(name, None)
        return value


def _changed(targets: Sequence[ast.expr]) -> Iterator[str]:
    for target in targets:
        if isinstance(target, ast.Name):
            yield target.id
        elif isinstance(target, ast.Subscript | ast.Starred):
            yield from _changed([target.value])
        elif isinstance(target, ast.Tuple | ast.List):
            yield from _changed(target.elts)


def for_python(value: Any) -> Any:
    """A value as `Session.eval` gives it: a list of numbers becomes a tensor."""
    tensor = as_tensor(value) if type(value) is list else None
    return value if tensor is None else tensor


def _is_data(value: Any) -> bool:
    kind = type(value)  # Asking the value itself could run a lazy object's code.
    if issubclass(kind, list | tuple):
        return not value or issubclass(type(value[0]), list | tuple) or _is_data(value[0])
    known = issubclass(kind, int | float | str | DType | Shown | None)
    return known or (hasattr(kind, "dtype") and hasattr(kind, "shape"))


def _reference(value: Any) -> Callable[[], Any]:
    """A weak one where that can be had, so that `del x` still frees an array."""
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value
