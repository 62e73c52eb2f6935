"""The magics themselves."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.language.session import Session
from tensorsh.magics.namespaces import Namespaces
from tensorsh.magics.options import Options, cell_options, leading_options
from tensorsh.magics.output import Output
from tensorsh.magics.source import Location, running_magic
from tensorsh.render.values import Printed
from tensorsh.runtime.interop import evaluated

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


@magics_class
class TensorMagics(Magics):
    shell: InteractiveShell

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.session = Session()
        self.session.history = []  # For `:save`.
        self.namespaces = Namespaces(self.session, shell)
        self.output = Output(self.session, shell)

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def tensor(self, line: str, cell: str | None = None, local_ns: Any = None) -> Any:
        """Run tensorsh code. Cells share their variables, and read the notebook's by name.

        `y = %tensor [OPTION...] CODE` gives the value of one line.

        `%%tensor [-o NAME,...] [OPTION...]` runs a cell, and shows the value of each
        expression in it. `-o` then assigns those variables in the notebook too.

        The options are `--device` (cpu, gpu, gpu:N), `--mode` (pynative, graph) and `--arithmetic`
        (exact, native, h100, ...). They apply to that cell or line only. So does an assignment to
        a Python variable, unless `-o` names it.
        `%tensor :help` lists the functions and the commands.
        """
        start = running_magic(self.shell, line)
        local = local_ns or {}
        try:
            if cell is None:
                return self._line(leading_options(line), start, local)
            options = cell_options(line, start.cell, start.line)
            self._run(f"\n{cell}", start, options, local, self.output.show)
        except (TensorshError, KeyboardInterrupt) as error:
            raise self.output.shortened(error) from None
        return None

    def _line(self, options: Options, start: Location, local: Mapping[str, Any]) -> Any:
        """Show what a script would, except the last value, which is returned to Python."""
        if not options.rest:
            hint = "try `%tensor f16(0.1)` or `%tensor :help`; `%%tensor` takes a whole cell"
            raise TensorshError("`%tensor` needs code on its line", hint)
        last: list[Any] = []

        def hold(value: Any) -> None:
            if last:
                self.output.show(last.pop())
            if isinstance(value, Printed):
                self.output.show(value)
            else:
                last.append(value)

        try:
            self._run(options.rest, start, options, local, hold)
        except TensorshError:
            if last:
                self.output.show(last.pop())
            raise
        self.output.result = evaluated(last.pop()) if last else None
        return self.output.result

    def _run(
        self,
        code: str,
        start: Location,
        options: Options,
        local: Mapping[str, Any],
        output: Callable[[Any], None],
    ) -> None:
        self.session.output = output
        try:
            with (
                self.session.using(options.device, options.mode, arithmetic=options.arithmetic),
                self.namespaces.joined(local, options.outputs, start.cell),
            ):
                self.session.run(start.padded(code), start.cell)
                self.session.runtime.device.synchronize()  # So that `%time` includes GPU work.
        except TensorshError as error:
            if error.span and error.cause.startswith(("unknown name", "unknown function")):
                error.hint = self._hint(error.span.text, local) or error.hint
            raise

    def _hint(self, name: str, local: Mapping[str, Any]) -> str | None:
        """A hint for a name that the session lacks but the notebook has."""
        python, readable = {**self.shell.user_ns, **local}, self.namespaces.readable(local)
        if name in readable:
            return f"the notebook's `{name}` is data, which cannot be called"
        if name == "help":
            return "write `:help`, or `:help NAME`"
        if name not in python or name in self.shell.user_ns_hidden:
            return did_you_mean(name, [*readable, *self.session.variables.values])
        if isinstance(python[name], ModuleType):
            return None
        return (
            f"the notebook's `{name}` is a Python {type(python[name]).__name__}; "
            "tensorsh reads arrays, numbers, strings, paths, functions, and lists or dicts of those"
        )
