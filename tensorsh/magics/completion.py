"""Tab completion in a `%%tensor` cell and after `%tensor`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from IPython.core.completer import (
    CompletionContext,
    SimpleCompletion,
    SimpleMatcherResult,
    context_matcher,
)

from tensorsh.core.arithmetic import NAMES
from tensorsh.magics.namespaces import Namespaces
from tensorsh.magics.options import FLAGS
from tensorsh.magics.source import cursor_in


class Matcher:
    """One of IPython's context matchers, which see the whole cell."""

    def __init__(self, namespaces: Namespaces) -> None:
        self.namespaces = namespaces

    # It goes first, since the first matcher to find something silences the others.
    @context_matcher(priority=100)  # type: ignore[untyped-decorator]
    def tensorsh(self, context: CompletionContext) -> SimpleMatcherResult:
        line = context.text_until_cursor
        before = "\n".join([*context.full_text.split("\n")[: context.cursor_line], line])
        cursor = cursor_in(context.full_text, len(before))
        if cursor is None:
            return {"completions": []}
        return self._option(line) if cursor.in_options else self._code(cursor.before, cursor.after)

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
        elif words[-1] == "--arithmetic":
            choices = NAMES
        elif flag == "-o" and not fragment.startswith("-"):
            choices = sorted(self.namespaces.session.variables.values.keys() - {"_"})
        return _result(fragment, ((x, "param") for x in choices if x.startswith(fragment)))


class _NoMatches(list[SimpleCompletion]):
    """Empty, but with a length: IPython offers Python's names after a matcher that has none."""

    def __len__(self) -> int:
        return 1


def _result(fragment: str, matches: Iterable[tuple[str, str]]) -> SimpleMatcherResult:
    completions = [SimpleCompletion(text, type=kind) for text, kind in matches]
    return {
        "completions": completions or _NoMatches(),
        "matched_fragment": fragment,
        "suppress": True,
        "ordered": True,
    }
