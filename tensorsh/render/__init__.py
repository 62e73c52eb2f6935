"""Values and reports to a neutral layout, and that to text or HTML."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorsh.render.layout import Display

if TYPE_CHECKING:
    from tensorsh.render.html import Png


def to_text(value: Any, display: Display | None = None) -> str:
    from tensorsh.render import terminal, values

    display = display or Display()
    return "\n".join(terminal.paint(values.layout(value, display), display))


def to_html(value: Any, display: Display | None = None) -> str:
    from tensorsh.render import html, values

    return html.page(values.layout(value, display or Display()))


def to_text_and_sections(value: Any, display: Display) -> tuple[str, list[str | Png]]:
    """Text, and HTML split at its pictures. A large tensor is scanned once for both."""
    from tensorsh.render import html, terminal, values

    layout = values.layout(value, display)
    return "\n".join(terminal.paint(layout, display)), html.sections(layout)
