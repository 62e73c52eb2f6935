"""Values and errors, as IPython shows them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from IPython.display import display

from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Shown
from tensorsh.ir.tensor import Tensor
from tensorsh.language.session import Session
from tensorsh.render import to_text, to_text_and_html
from tensorsh.render.terminal import error_text
from tensorsh.render.values import Printed

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


class Output:
    def __init__(self, session: Session, shell: InteractiveShell) -> None:
        self.session, self.shell = session, shell

    def show(self, value: Any) -> None:
        if isinstance(value, Printed) and not any(map(_is_report, value.values)):
            # A thousand lines from a loop belong in one stream, not in a thousand outputs.
            print(to_text(value, self.session.display))
        else:
            display(self.bundle(value), raw=True)  # type: ignore[no-untyped-call]

    def bundle(self, value: Any) -> dict[str, str]:
        """A value under the session's `:set`, in the formats that the front end can show."""
        if self._in_terminal:
            return {"text/plain": to_text(value, self.session.display)}
        text, html = to_text_and_html(value, self.session.display)
        return {"text/plain": text, "text/html": html}

    def shortened(self, error: TensorshError | KeyboardInterrupt) -> BaseException:
        """The error with its message in place of a traceback. Raising it stops "Run all"."""
        if isinstance(error, TensorshError):
            # Jupyter puts an error on red, where the terminal's red cannot be read.
            color = self._in_terminal and str(self.shell.colors).lower() != "nocolor"
            text = error_text(error, self.session.display._replace(color=color))
        else:
            text = "interrupted; the variables are as they were before that statement"
        vars(error)["_render_traceback_"] = lambda: [text]
        return error.with_traceback(None)  # IPython keeps it, and would keep its frames' arrays.

    @property
    def _in_terminal(self) -> bool:
        formatter = self.shell.display_formatter
        return not formatter or "text/html" not in formatter.active_types


def _is_report(value: Any) -> bool:
    return isinstance(value, Shown) and not isinstance(value, Tensor)
