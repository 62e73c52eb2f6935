"""The line editor, put together from prompt_toolkit's parts."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.cursor_shapes import ModalCursorShapeConfig
from prompt_toolkit.document import Document
from prompt_toolkit.enums import EditingMode
from prompt_toolkit.filters import Always, is_done
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout.processors import (
    ConditionalProcessor,
    HighlightMatchingBracketProcessor,
    TabsProcessor,
)
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.output import ColorDepth, create_output
from prompt_toolkit.styles import Style

from tensorsh.core.text import printable
from tensorsh.language.commands.examples import CONTINUATION, PROMPT
from tensorsh.language.completion import complete
from tensorsh.language.syntax.highlight import TensorshLexer
from tensorsh.render.terminal import display_for
from tensorsh.shell.history import open_history
from tensorsh.shell.keys import bindings
from tensorsh.shell.pastes import LONGEST_SHOWN, unfolded
from tensorsh.shell.status import status

if TYPE_CHECKING:
    from tensorsh.language.session import Session

# Text takes the terminal's own palette, as the output does. The bar and the menu set both their
# colours. So all of it reads on dark and light themes.
_COLORS = {
    "prompt": "ansigreen bold",
    "prompt-continuation": "ansigreen",
    "pygments.keyword": "ansimagenta",
    "pygments.operator.word": "ansimagenta",
    "pygments.keyword.type": "ansicyan",
    "pygments.name.function": "bold",
    "pygments.name.decorator": "ansimagenta bold",
    "pygments.literal.string": "ansigreen",
    "pygments.comment": "#808080",
    "pygments.error": "ansired underline",
    "auto-suggestion": "#808080",
    "matching-bracket.cursor": "fg:default bg:default bold underline",
    "matching-bracket.other": "fg:default bg:default bold underline",
    "bottom-toolbar": "noreverse #d0d0d0 bg:#3a3a3a",
    "bottom-toolbar current": "#ffd75f bold underline",
    "bottom-toolbar help": "#a8a8a8",
    "completion-menu": "#eeeeee bg:#4e4e4e",
    "completion-menu.meta.completion": "#c6c6c6 bg:#3a3a3a",
    "completion-menu.completion.current": "reverse #87d7ff bg:#000000",
    "completion-menu.meta.completion.current": "#ffffff bg:#3a3a3a",
}
_NAMES = ("parameter", "variable", "function", "dtype", "constant", "keyword")
_MENU_ROWS = 6


class Editor:
    def __init__(self, session: Session, color: str) -> None:
        self._session = session
        self._seconds: float | None = None
        screen = sys.stdout if sys.stdout.isatty() else sys.stderr
        colored = display_for(screen, session.display, color).color
        self._prompt = PromptSession[str](
            [("class:prompt", PROMPT)],
            prompt_continuation=CONTINUATION,
            multiline=True,
            lexer=PygmentsLexer(TensorshLexer) if colored else None,
            style=Style.from_dict(_COLORS if colored else {"current": "underline"}),
            include_default_pygments_style=False,
            color_depth=ColorDepth.DEPTH_8_BIT if colored else ColorDepth.MONOCHROME,
            completer=_Completer(session),
            reserve_space_for_menu=_MENU_ROWS,
            history=open_history(),
            # Without colour, a suggestion could not be told from what is typed.
            auto_suggest=AutoSuggestFromHistory() if colored else None,
            key_bindings=bindings,
            enable_open_in_editor=True,
            enable_suspend=True,
            tempfile_suffix=".tsh",
            bottom_toolbar=self._status,
            input_processors=[
                ConditionalProcessor(HighlightMatchingBracketProcessor("()[]"), ~is_done),
                TabsProcessor(char1=" ", char2=" "),
            ],
            output=create_output(screen),
        )
        # Given to the constructor, this would keep the menu from opening as one types.
        self._prompt.default_buffer.enable_history_search = Always()
        self._prompt.app.ttimeoutlen = 0.05  # So that Escape leaves vi's insert mode at once.

    def read(self, seconds: float | None) -> str:
        """The next input. `seconds` is how long the last one took."""
        self._seconds = seconds
        vi = self._session.display.keys == "vi"
        self._prompt.cursor = ModalCursorShapeConfig() if vi else None
        typed = self._prompt.prompt(editing_mode=EditingMode.VI if vi else EditingMode.EMACS)
        return unfolded(typed)

    def _status(self) -> StyleAndTextTuples:
        typed = self._prompt.default_buffer.document.text_before_cursor
        width = self._prompt.output.get_size().columns
        typed = typed if len(typed) < LONGEST_SHOWN else ""
        return status(self._session, typed, self._seconds, width)


class _Completer(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        text, cursor = document.text, document.cursor_position
        unasked = not event.completion_requested
        if unasked and (cursor > LONGEST_SHOWN or not text[:cursor].strip()):
            return
        for found in complete(self._session, text, cursor):
            # Where any name could follow, a menu of them all would only be in the way.
            after_dot = text.endswith(".", 0, cursor)
            if unasked and found.start == cursor and found.kind in _NAMES and not after_dot:
                return
            repeats = found.kind == "function"  # A signature starts with the name.
            detail = printable(found.detail.removeprefix(found.text * repeats))
            yield Completion(found.text, found.start - cursor, printable(found.text), detail)
