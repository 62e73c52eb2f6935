"""Variables and settings: what the shell, the notebook and the script runner share."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import lru_cache
from typing import Any, Literal

from tensorsh.core.arithmetic import EXACT, NAMES, Arithmetic
from tensorsh.core.errors import TensorshError, UnknownKey
from tensorsh.core.source import Source, Span
from tensorsh.core.tracebacks import entry_point
from tensorsh.ir import ambient
from tensorsh.kernels import open_device
from tensorsh.language import recursion
from tensorsh.language.builtins import table
from tensorsh.language.evaluator.scopes import UNSET, Globals, built_in
from tensorsh.language.evaluator.statements import Evaluator
from tensorsh.language.syntax import tree
from tensorsh.language.syntax.lexer import KEYWORDS
from tensorsh.language.syntax.parser import parse, parse_expression
from tensorsh.render import to_text
from tensorsh.render.layout import Display
from tensorsh.render.terminal import display_for
from tensorsh.runtime.context import Context
from tensorsh.runtime.interop import evaluated, from_python, to_python
from tensorsh.runtime.lazy import changed
from tensorsh.runtime.libraries import Loan
from tensorsh.runtime.runtime import Runtime
from tensorsh.runtime.values import describe

_CACHED_SOURCE_LENGTH = 10_000


class Session:
    """One workspace. `output` gets each value that is shown; by default, its text is printed."""

    def __init__(
        self,
        device: str = "cpu",
        mode: str = "pynative",
        *,
        threads: int | None = None,
        arithmetic: Arithmetic | str = EXACT,
        output: Callable[[Any], None] | None = None,
    ) -> None:
        runtime = Runtime(open_device(str(device)))
        self.context = Context(runtime, lambda value: self.output(value), table.find)
        self.mode, self.threads = mode, threads
        self.display = Display()
        self.output = output or self._print
        self.variables = Globals()
        self.evaluator = Evaluator(self.context, self.variables, self._run_command)
        self.history: list[tree.Statement] | None = None  # If set, collects successful statements.
        self._running = False
        self.arithmetic = arithmetic

    @property
    def runtime(self) -> Runtime:
        return self.context.runtime

    @property
    def device(self) -> str:
        return self.runtime.device.name

    @device.setter
    def device(self, name: str) -> None:
        self.context.switch(changed(self.runtime, device=open_device(name)))

    @property
    def mode(self) -> str:
        return self.runtime.mode

    @mode.setter
    def mode(self, name: str) -> None:
        self.context.switch(changed(self.runtime, mode=str(name)))

    @property
    def threads(self) -> int | None:
        """How many CPU threads a kernel may use. None is as many as the process has CPUs."""
        return self.runtime.threads

    @threads.setter
    def threads(self, count: int | None) -> None:
        self.context.switch(changed(self.runtime, threads=count))

    @property
    def arithmetic(self) -> Arithmetic:
        """How sums and products add up. It may be set to a name, or to an expression's text."""
        return self.runtime.arithmetic

    @arithmetic.setter
    def arithmetic(self, wanted: Arithmetic | str) -> None:
        self.context.switch(changed(self.runtime, arithmetic=self._evaluated(wanted)))

    def _evaluated(self, arithmetic: Arithmetic | str | None) -> Arithmetic | str | None:
        if not isinstance(arithmetic, str) or "(" not in arithmetic:
            return arithmetic
        with _Transaction(self):
            return self.arithmetic_of(Span(Source(arithmetic, "<arithmetic>"), 0, len(arithmetic)))

    def arithmetic_of(self, span: Span) -> Arithmetic:
        """The arithmetic that a name or an expression gives. A built-in name hides a variable."""
        word = span.text.partition("#")[0].strip()
        named = word in NAMES or (word not in self and re.fullmatch(r"[\w-]+", word))
        value = word if named else self.value_of(span)
        if not isinstance(value, Arithmetic | str):
            raise TensorshError(f"expected an arithmetic, found {describe(value)}", span=span)
        return Arithmetic(value) if isinstance(value, str) else value

    @entry_point
    def eval(self, source: str, name: str = "<input>") -> Any:
        """Run source text and give the last statement's value. Only `print` shows anything."""
        value = None
        for statement in _parsed(source, name):
            value = None  # A variable that is about to be replaced should not be kept alive here.
            value = self._run_statement(statement, show=False)
        self.runtime.device.synchronize()
        return evaluated(value)

    @entry_point
    def run(self, source: str, name: str = "<input>") -> None:
        """Run source text as a script does, showing the value of each top-level expression."""
        for statement in _parsed(source, name):
            self._run_statement(statement, show=True)

    def value_of(self, span: Span) -> Any:
        """The value of an expression that is a command's argument."""
        return self.evaluator.evaluate(parse_expression(span), self.variables)

    @entry_point
    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise UnknownKey(f"there is no variable `{name}`")
        with _Transaction(self):
            return to_python(self.evaluator.lookup(name, self.variables))

    @entry_point
    def __setitem__(self, name: str, value: Any) -> None:
        if not (isinstance(name, str) and name.isidentifier()) or name in KEYWORDS:
            raise TensorshError(f"{name!r} cannot be the name of a variable")
        with _Transaction(self):
            self.variables.set(name, from_python(value, self.runtime.device))

    def __contains__(self, name: str) -> bool:
        return name in self.variables.values

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.variables.values))

    def using(
        self,
        device: str | None = None,
        mode: str | None = None,
        *,
        arithmetic: Arithmetic | str | None = None,
    ) -> AbstractContextManager[None]:
        """Switch the device, the mode or the arithmetic for a while."""
        arithmetic = self._evaluated(arithmetic)
        return self.context.switched(device=device, mode=mode, arithmetic=arithmetic)

    @contextmanager
    def borrowing(self, values: dict[str, Any]) -> Iterator[None]:
        """Let names that the session lacks be read from `values`, without a copy, for a while.

        Whatever outlives that and shares their memory is copied at the end.
        """
        borrowed: dict[str, Any] = {}
        loan = Loan()

        def borrow(name: str, called: bool) -> Any:
            if called and not callable(values.get(name)):
                return UNSET
            if name not in borrowed and name in values:
                try:
                    borrowed[name] = from_python(values[name], self.runtime.device, loan)
                except TensorshError:
                    if built_in(name) is UNSET:
                        raise
            return borrowed.get(name, UNSET)

        self.variables.outside = borrow
        try:
            yield
        finally:
            self.variables.outside = None
            borrowed.clear()
            loan.end()

    def _run_statement(self, statement: tree.Statement, show: bool) -> Any:
        transaction = _Transaction(self, statement.span)
        try:  # Unlike `with`, this leaves no gap in which Ctrl-C could skip the reset.
            self._running = True
            # In a copy of the context, so that the session never stays the current one either.
            return copy_context().run(self._run_within, transaction, statement, show)
        finally:
            self._running = transaction.nested

    def _run_within(self, transaction: _Transaction, statement: tree.Statement, show: bool) -> Any:
        with transaction:
            value, shown = None, False
            if isinstance(statement, tree.Evaluate):
                value = self.evaluator.value(statement.value, self.variables)
                self.runtime.flush()
                shown = not self._prints(statement.value)
                if value is not None:
                    self.variables.set("_", value)
            elif isinstance(statement, tree.Command):
                value, shown = self._run_command(statement), True
            else:
                self.evaluator.run_block((statement,), self.variables)
            if show and shown and value is not None:
                self.output(value)
        if self.history is not None:
            if not isinstance(statement, tree.Command):  # A loop would `:run` its files again.
                del self.history[transaction.history_length :]
            self.history.append(statement)
        return value

    def _prints(self, expression: tree.Expression) -> bool:
        if not isinstance(expression, tree.Call):
            return False
        callee = expression.callee
        name = callee.name if isinstance(callee, tree.Attribute) else callee
        if not (isinstance(name, tree.Name) and name.name == "print"):
            return False
        return self.evaluator.callee(expression, self.variables) is built_in("print")

    def _run_command(self, command: tree.Command) -> Any:
        from tensorsh.language.commands import run_command

        return run_command(self, command)

    def _print(self, value: Any) -> None:
        print(to_text(value, display_for(sys.stdout, self.display)))


class _Transaction:
    """Undo a top-level statement that fails. A statement inside another is part of that one."""

    def __init__(self, session: Session, span: Span | None = None) -> None:
        self.session, self.span, self.nested = session, span, session._running

    def __enter__(self) -> _Transaction:
        session, context = self.session, self.session.context
        self.state = context.runtime, context.interpreter, context.random_state, session.display
        self.caller = ambient.CURRENT.set(context)
        recursion.deepen(self)
        session.context.span = self.span
        if not self.nested:
            session.variables.commit()  # Ctrl-C may have come just as the last one ended.
        self.history_length = len(session.history or ())
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: object
    ) -> Literal[False]:
        session, context = self.session, self.session.context
        recursion.release(self)
        ambient.CURRENT.reset(self.caller)
        if self.nested:
            return False
        if error is None:
            session.variables.commit()
            return False
        session.variables.roll_back()
        if session.history:
            del session.history[self.history_length :]
        context.runtime.discard()
        context.runtime, context.interpreter, context.random_state, session.display = self.state
        if isinstance(error, MemoryError):
            hint = "free a large variable with `x = None`, or work in parts; nothing was lost"
            raise TensorshError(f"out of memory on the {session.device}", hint, self.span) from None
        if isinstance(error, RecursionError):
            raise TensorshError("values or calls are nested too deeply", span=self.span) from None
        if isinstance(error, TensorshError) and self.span:
            error.at(self.span)
        return False


@entry_point
def evaluate(
    source: str,
    /,
    *,
    device: str = "cpu",
    mode: str = "pynative",
    arithmetic: Arithmetic | str = EXACT,
    **values: Any,
) -> Any:
    """The value of source text in a fresh session, with `values` borrowed as its variables."""
    session = Session(device, mode, arithmetic=arithmetic)
    with session.borrowing(values):
        result = session.eval(source)
        session.variables.values.clear()
    return result


def _parsed(source: str, name: str) -> tree.Block:
    if not isinstance(source, str):
        raise TensorshError(f"source must be a string, not {type(source).__name__}")
    return (_parse_cached if len(source) < _CACHED_SOURCE_LENGTH else _parse)(source, name)


def _parse(source: str, name: str) -> tree.Block:
    try:
        return parse(Source(source, name))
    except RecursionError:
        raise TensorshError(f"{name} is nested too deeply") from None


_parse_cached = lru_cache(maxsize=256)(_parse)
