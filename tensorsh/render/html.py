"""A layout as HTML that needs no script and no network, and suits a light or a dark page.

Jupyter sanitises the HTML of an untrusted notebook, and nbconvert that of an export. Between them
they leave `div`, `pre`, `code`, `span` and `b`, with no style. So text is lined up with spaces, and
styles are inline and add only colour and spacing.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import groupby
from typing import NamedTuple

from tensorsh.render.layout import Ink, Layout, Line, Piece, Rich, Stack, Style, lines_of

MOST_BYTES = 190_000  # For one value's markup, so that a notebook stays quick to open and diff.

_LINE_LENGTH = 2000


def _tinted(color: str) -> str:
    """Mixed with the page's text colour, it is dark on a light page and light on a dark one."""
    return f"color:color-mix(in srgb,currentColor 42%,{color})"


_CSS: dict[Style | Ink, str] = {
    "comment": "opacity:.7",
    "dtype": _tinted("#0891b2"),
    "bar": _tinted("#0891b2"),
    "subnormal": "text-decoration:underline dotted",
    "nan": _tinted("#ff1744"),
    "bad": _tinted("#ff1744"),
    "inf": _tinted("#c026ff"),
    "good": _tinted("#16a34a"),
    "warning": _tinted("#d97706"),
}
_BOLD = {"heading", "name", "nan", "inf", "bad"}

# These undo what notebooks do to a `pre` and to `code`.
_PRE = "margin:0;padding:2px 0;border:0;background:none;color:inherit;line-height:1.45"
_CODE = "padding:0;background:none;color:inherit;white-space:inherit"
_UNWRAPPED = f"{_PRE};white-space:pre;overflow-x:auto"
_WRAPPED = f"{_PRE};white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere"
_ABREAST = "display:inline-block;vertical-align:top;max-width:calc(100% - 24px);margin-right:24px"

_IMAGE = re.compile(r'<img src="data:image/png;base64,([^"]*)" width="(\d+)"[^>]*>')


class Png(NamedTuple):
    base64: str
    width: int  # In CSS pixels.


def page(layout: Layout) -> str:
    return _enclosed(markup(layout))


def sections(layout: Layout) -> list[str | Png]:
    """The page, split into its pictures and the HTML between them."""
    first, *rest = _IMAGE.split(markup(layout))
    parts: list[str | Png] = [first]
    for data, width, following in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        parts += [Png(data, int(width)), following]
    kept = [part for part in parts if part] or [""]
    return [part if isinstance(part, Png) else _enclosed(part) for part in kept]


def _enclosed(body: str) -> str:
    # Or MathJax would typeset whatever stands between two dollar signs.
    return f'<div class="tensorsh tex2jax_ignore mathjax_ignore">{body}</div>'


def markup(layout: Layout) -> str:
    writer = _Writer()
    body = "".join(writer.blocks(layout))
    if writer.left_out:
        note = f"… {writer.left_out:,} more lines; `print(str(x))` shows them all"
        body += paragraph(Line(Piece(note, "comment")))
    return body


def image(png: bytes, description: str, width: int) -> str:
    """A picture. It may stand inside no other element, since `sections` splits the page there."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return (
        f'<img src="{source}" width="{width}" alt="{escape(description)}" style="max-width:100%"/>'
    )


def preformatted(lines: Iterable[str]) -> str:
    """Lines of markup whose columns line up. They scroll if they are too wide."""
    return _code("".join(f"{line}\n" for line in lines), _UNWRAPPED)


def paragraph(line: Line) -> str:
    """A line that wraps, so that all of it is in sight in a narrow window."""
    return _code(inline(line), _WRAPPED)


def _code(text: str, style: str) -> str:
    """nbconvert gives a `pre` the page's proportional font, but leaves that of `code` fixed."""
    return f'<pre style="{style}"><code style="{_CODE}">{text}</code></pre>'


def side_by_side(blocks: Iterable[str]) -> str:
    """As many in a row as fit. Those with pictures go one below the other."""
    blocks = list(blocks)
    if any(map(_IMAGE.search, blocks)):
        return "".join(blocks)
    row = "".join(f'<div style="{_ABREAST}">{block}</div>' for block in blocks)
    return f"<div>{row}</div>"


def inline(*parts: str | Piece | Line) -> str:
    """Styled text. Whatever a user or a file wrote is escaped here."""
    spans, room = [], _LINE_LENGTH
    for style, run in groupby(Line(*parts).pieces, lambda piece: piece.style):
        text = "".join(piece.text for piece in run)
        shown = escape(text if len(text) <= room else f"{text[:room]}…", quote=False)
        if style in _CSS:
            shown = f'<span style="{_CSS[style]}">{shown}</span>'
        spans.append(f"<b>{shown}</b>" if style in _BOLD else shown)
        room -= len(text)
        if room < 0:
            break
    return "".join(spans)


class _Writer:
    """Writes until the page is full, and from there on only counts lines."""

    def __init__(self) -> None:
        self.room = MOST_BYTES
        self.left_out = 0

    def blocks(self, layout: Layout) -> Iterator[str]:
        for plain, run in groupby(_flat(layout), _is_plain):
            if plain:
                yield self._lines(lines_of(Stack(list(run))))
                continue
            for item in run:
                html = "" if self.left_out else _own_block(item)
                yield html if html and self._fits(html) else self._lines(lines_of(item))

    def _lines(self, lines: Sequence[Line]) -> str:
        kept: list[str] = []
        for line in lines if not self.left_out and self._fits(preformatted([])) else ():
            html = inline(line).rstrip(" ")
            if not self._fits(f"{html}\n"):
                break
            kept.append(html)
        self.left_out += len(lines) - len(kept)
        return preformatted(kept) if kept else ""

    def _fits(self, html: str) -> bool:
        size = len(html.encode())
        self.room -= size * (fits := size <= self.room)
        return fits


def _is_plain(item: Layout) -> bool:
    """A comment is prose, which may wrap."""
    is_comment = isinstance(item, Line) and item.text.startswith("# ")
    return not (is_comment or isinstance(item, Rich))


def _own_block(item: Layout) -> str:
    return item.html() if isinstance(item, Rich) else paragraph(*lines_of(item))


def _flat(layout: Layout) -> Iterator[Layout]:
    if isinstance(layout, Stack):
        for item in layout.items:
            yield from _flat(item)
    else:
        yield layout
