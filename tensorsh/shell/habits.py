"""What people type or paste from habit, having come from Python or IPython."""

from __future__ import annotations

import re
from collections.abc import Container

from tensorsh.shell.printed import translated

_LEAVING = re.compile(r"(exit|quit)(?:\(0?\))?|:(?:exit|quit|q)")
_HELP = re.compile(r"""help(?: +(:?\w[\w ]*)| *\( *["']?(:?\w*)["']? *\))?""")
_QUESTION = re.compile(r"\?+ *(:?\w*)|(?:\w+\.)*(:?\w+)\?+")
_MAGIC = re.compile(r"%[a-z]")


def meant(variables: Container[str], text: str) -> str:
    """The input in tensorsh's own words. `exit` raises EOFError, as Ctrl-D does."""
    bare = text.strip()
    if (leaving := _LEAVING.fullmatch(bare)) and leaving[1] not in variables:
        raise EOFError
    asking = _QUESTION.fullmatch(bare) or ("help" not in variables and _HELP.fullmatch(bare))
    if asking:
        return f":help {''.join(asking.groups(''))}"
    return translated(variables, f":{bare[1:]}" if _MAGIC.match(bare) else text)
