"""Help for Shift+Tab in a `%%tensor` cell and after `%tensor`."""

from __future__ import annotations

import re
from typing import Any

from tensorsh.core.dtypes import DType
from tensorsh.language.completion.place import Place, command_at
from tensorsh.language.evaluator.scopes import built_in
from tensorsh.magics.namespaces import Namespaces
from tensorsh.magics.source import Cursor, cursor_in
from tensorsh.render import to_text
from tensorsh.runtime.values import Function


class Inspector:
    """Replaces a kernel's `do_inspect`. IPython's own hooks see a name, but not its cell."""

    def __init__(self, namespaces: Namespaces, kernel: Any) -> None:
        self.namespaces, self.python = namespaces, kernel.do_inspect

    def do_inspect(self, code: str, cursor_pos: int, *arguments: Any, **options: Any) -> Any:
        cursor = cursor_in(code, cursor_pos)
        if cursor is None:
            return self.python(code, cursor_pos, *arguments, **options)
        if cursor.in_options:
            return self.python("%tensor", len("%tensor"), *arguments, **options)
        for name in self._subjects(cursor):
            if self._is_pythons(name):
                return self.python(name, len(name), *arguments, **options)
            if text := self._help(name):
                return {"status": "ok", "found": True, "data": {"text/plain": text}, "metadata": {}}
        return {"status": "ok", "found": False, "data": {}, "metadata": {}}

    def _subjects(self, cursor: Cursor) -> list[str]:
        """A function under the cursor, the enclosing calls, a variable, and last a command."""
        session = self.namespaces.session
        text = cursor.before + re.split(r"\W", cursor.after, maxsplit=1)[0]
        place, command = Place(session, text, {}), command_at(text)
        word = text[place.start :] if place.in_word else ""
        opened = [each.at for each in reversed(place.brackets) if place.token(each.at).text == "("]
        names = [word, *(place.token(at - 1).text for at in opened)]
        return [
            *filter(self._is_callable, names),
            *[word] * (word in session),
            *([f":{command.name}"] if command else []),
        ]

    def _is_callable(self, name: str) -> bool:
        values = self.namespaces.session.variables.values.get(name), built_in(name)
        return self._is_pythons(name) or any(isinstance(x, Function | DType) for x in values)

    def _is_pythons(self, name: str) -> bool:
        return callable(self.namespaces.readable().get(name))

    def _help(self, name: str) -> str:
        from tensorsh.language.commands.help import pages_on
        from tensorsh.language.commands.prose import Prose

        session = self.namespaces.session
        pages = pages_on(session, name)
        return "\n\n".join(to_text(Prose(*page), session.display) for page in pages)
