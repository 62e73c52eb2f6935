"""Values and errors, as IPython shows them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from IPython.display import display

from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Shown
from tensorsh.ir.tensor import Tensor
from tensorsh.language.session import Session
from tensorsh.render import to_text, to_text_and_sections
from tensorsh.render.terminal import error_text
from tensorsh.render.values import Printed

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


Bundle = tuple[dict[str, str], dict[str, Any]]  # An output's data and metadata, by MIME type.


class Output:
    def __init__(self, session: Session, shell: InteractiveShell) -> None:
        self.session, self.shell = session, shell
        self.result: Any = None  # What `%tensor` last gave to Python in this cell.

    def install(self) -> None:
        """Have IPython show tensorsh's values as a `%%tensor` cell does.

        Its formatters dispatch on type, and cannot tell a float or a tuple of ours from Python's.
        """
        formatter: Any = self.shell.display_formatter
        by_type = formatter.format

        def format_(value: Any, include: Any = None, exclude: Any = None) -> Any:
            if include or exclude or not self._is_ours(value):
                return by_type(value, include, exclude)
            *leading, last = self._bundles(value)
            _publish(leading)
            return last

        formatter.format = format_
        self.shell.events.register("post_run_cell", lambda _: setattr(self, "result", None))

    def show(self, value: Any) -> None:
        if isinstance(value, Printed) and not any(map(_is_report, value.values)):
            # Printed lines go to one stream, or a loop would make an output for each.
            print(to_text(value, self.session.display))
        else:
            _publish(self._bundles(value))

    def _is_ours(self, value: Any) -> bool:
        items = value if isinstance(value, list | tuple) and value else [value]
        is_result = value is self.result and value is not None
        return is_result or all(isinstance(item, Shown) for item in items)

    def _bundles(self, value: Any) -> list[Bundle]:
        """A value under the session's `:set`. The last of its outputs has all of its plain text.

        A picture is an output of its own, since Jupyter's sanitisers remove one from HTML.
        """
        if self._in_terminal:
            return [({"text/plain": to_text(value, self.session.display)}, {})]
        from tensorsh.render.html import Png

        text, sections = to_text_and_sections(value, self.session.display)
        bundles: list[Bundle] = [
            ({"text/plain": "", "image/png": part.base64}, {"image/png": {"width": part.width}})
            if isinstance(part, Png)
            else ({"text/plain": "", "text/html": part}, {})
            for part in sections
        ]
        bundles[-1][0]["text/plain"] = text
        return bundles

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


def _publish(bundles: list[Bundle]) -> None:
    for data, metadata in bundles:
        display(data, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]


def _is_report(value: Any) -> bool:
    return isinstance(value, Shown) and not isinstance(value, Tensor)
