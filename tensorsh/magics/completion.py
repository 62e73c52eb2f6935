"""Tab, in a `%%tensor` cell and after `%tensor`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from IPython.core.completer import (
    CompletionContext,
    SimpleCompletion,
    SimpleMatcherResult,
    context_matcher,
)

from tensorsh.magics.namespaces import Namespaces
from tensorsh.magics.options import FLAGS, leading_options

_CELL = re.compile(r"\s*%%tensor(?=\s)([^\n]*)(\n?)")
_LINE = re.compile(r"(?:[^#\"'%]*=)?\s*%tensor\s")


class Matcher:
    """One of IPython's context matchers, which see the whole cell."""

    def __init__(self, namespaces: Namespaces) -> None:
        self.namespaces = namespaces

    # It goes first, since the first matcher to find something silences the others.
    @context_matcher(priority=100)  # type: ignore[untyped-decorator]
    def tensorsh(self, context: CompletionContext) -> SimpleMatcherResult:
        line = context.text_until_cursor
        before = "\n".join([*context.full_text.split("\n")[: context.cursor_line], line])
        after = context.full_text[len(before) :]
        if cell := _CELL.match(before):
            return self._code(before[cell.end() :], after) if cell[2] else self._option(line)
        if magic := _LINE.match(line):
            if re.search(r"--(device|mode)[=\s]+\S*$|%tensor\s+--\w*$", line):
                return self._option(line)
            code = line[magic.end() :]
            code = code[len(code.rstrip()) - len(leading_options(code).rest) :].lstrip()
            return self._code(code, after.partition("\n")[0])
        return {"completions": []}

    def _code(self, before: str, after: str) -> SimpleMatcherResult:
        from tensorsh.language.completion import complete

        session, outside = self.namespaces.session, self.namespaces.readable()
        found = complete(session, before + after, len(before), outside)
        # IPython replaces one fragment, whichever completion is chosen.
        start = min((each.start for each in found), default=len(before))
        return _result(
            before[start:], ((before[start : each.start] + each.text, each.kind) for each in found)
        )

    def _option(self, line: str) -> SimpleMatcherResult:
        *words, fragment = re.split(r"[\s,=]+", line)
        flag = next((word for word in reversed(words) if word.startswith("-")), None)
        choices: Iterable[str] = FLAGS
        if words[-1] == "--device":
            choices = ("cpu", "gpu")
        elif words[-1] == "--mode":
            choices = ("graph", "pynative")
        elif flag == "-o" and not fragment.startswith("-"):
            choices = sorted(self.namespaces.session.variables.values.keys() - {"_"})
        return _result(fragment, ((x, "param") for x in choices if x.startswith(fragment)))


def _result(fragment: str, matches: Iterable[tuple[str, str]]) -> SimpleMatcherResult:
    completions = [SimpleCompletion(text, type=kind) for text, kind in matches]
    return {
        # With none, IPython would offer Python's names. The fragment itself changes nothing.
        "completions": completions or [SimpleCompletion(fragment)],
        "matched_fragment": fragment,
        "suppress": True,
        "ordered": True,
    }
