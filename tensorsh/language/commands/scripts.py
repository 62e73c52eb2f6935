"""Commands that run a script, and that write what has been run as one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import counted
from tensorsh.core.source import Span
from tensorsh.files.source import os_errors
from tensorsh.language.commands import command
from tensorsh.language.evaluator.scopes import UNSET, built_in
from tensorsh.language.syntax import tree
from tensorsh.language.syntax.lexer import scan
from tensorsh.language.syntax.scripts import read_script
from tensorsh.render.layout import comment
from tensorsh.render.values import Page

if TYPE_CHECKING:
    from tensorsh.language.session import Session

_SETTING_COMMANDS = ("device", "mode", "arithmetic", "threads", "set")
# These change nothing. What `:run` ran is in the history itself.
_UNSAVED_COMMANDS = ("help", "vars", "devices", "run", "save")
_PATH = re.compile(r"""(?:"([^"]+)"|'([^']+)'|([^"'\s].*?))(\s+--force)?(?:\s+#.*)?\s*""")
_TRAILING_COMMENT = re.compile(r"[ \t]*#.*")

_running: ContextVar[tuple[str, ...]] = ContextVar("running", default=())


@command("FILE")
def run(session: Session, argument: Span) -> None:
    """Run a script in this session. If it fails, no variable changes."""
    path, force = _path(argument)
    if force:
        raise TensorshError("`:run` takes FILE")
    with os_errors("read", path):
        text, running = read_script(path), _running.get()
    if os.path.realpath(path) in running:
        raise TensorshError(f"{path} runs itself", span=argument)
    before = _running.set((*running, os.path.realpath(path)))
    try:
        session.run(text, path)
    except TensorshError as error:
        error.calls += [argument] * (error.span is not None)
        raise
    finally:
        _running.reset(before)


@command("FILE [--force]")
def save(session: Session, argument: Span) -> Page:
    """Write the statements that succeeded as a script that replays."""
    from tensorsh.files.saving import replacing

    path, force = _path(argument)
    if session.history is None:
        raise TensorshError("this session keeps no history", "set `session.history = []` first")
    statements = _replayed(session.history)
    if not statements:
        raise TensorshError("there is nothing to save yet")
    text = "".join(f"{_text_of(statement)}\n" for statement in statements)
    script = text.encode(errors="backslashreplace")
    with os_errors("write", path):
        if not force and _would_lose(path, script):
            hint = f"choose another name, or write `:save {argument.text.strip()} --force`"
            raise TensorshError(f"{path} exists, and holds something else", hint, argument)
        with replacing(path) as file:
            file.write(script)
    notes = [f"saved {counted(len(statements), 'statement')} to {path}"]
    if outside := _undefined(statements):
        notes.append(f"it reads, and does not define, {', '.join(outside)}")
    return Page(*map(comment, notes))


def _path(argument: Span) -> tuple[str, bool]:
    """A file's name, quoted or not, and whether `--force` is given."""
    text = argument.text.removeprefix("--force ").lstrip()
    match = _PATH.fullmatch(text)
    if not match or text.strip() == "--force":
        raise TensorshError("expected the name of a file", span=argument)
    force = bool(match[4]) or argument.text.startswith("--force ")
    return os.path.expanduser(match[1] or match[2] or match[3]), force


def _would_lose(path: str, script: bytes) -> bool:
    """An earlier save of the same work may be replaced, as the new one begins with it."""
    if not os.path.isfile(path):
        return os.path.lexists(path)
    with open(path, "rb") as file:
        return not script.startswith(file.read(len(script) + 1))


def _replayed(history: Sequence[tree.Statement]) -> list[tree.Statement]:
    kept: list[tree.Statement] = []
    for statement in history:
        name = statement.name if isinstance(statement, tree.Command) else None
        if name == "reset":
            kept = [s for s in kept if isinstance(s, tree.Command) and s.name in _SETTING_COMMANDS]
        elif name not in _UNSAVED_COMMANDS:
            kept.append(statement)
    return kept


def _text_of(statement: tree.Statement) -> str:
    """A statement as it was typed, moved to the left edge if it was pasted with a margin."""
    source, start, end = statement.span
    remark = _TRAILING_COMMENT.match(source.text, end)
    text = source.text[start : remark.end() if remark else end].rstrip()
    if "\n" not in text:
        return text
    tokens, margin = list(scan(text)), statement.span.column - 1
    parts = [token.text for token in tokens]
    for at, token in enumerate(tokens[1:], 1):
        if token.kind == "space" and parts[at - 1] == "\n" and "\n" not in token.text:
            parts[at] = token.text[margin:] if len(token.text) >= margin else token.text
    return "".join(parts)


def _undefined(statements: Sequence[tree.Statement]) -> list[str]:
    """Names that came from outside, such as a notebook's arrays."""
    read, defined = dict[str, None](), {"_", "args"}
    for node in _nodes(statements):
        if isinstance(node, tree.Name):
            read[node.name] = None
        elif isinstance(node, tree.Define | tree.Parameter):
            defined.add(node.name)
        elif isinstance(node, tree.Annotation):
            defined.update(map(str, node.sizes))
        elif isinstance(node, tree.Attribute):
            defined.add(node.name.name)
        elif isinstance(node, tree.Assign | tree.For):
            targets = node.targets if isinstance(node, tree.Assign) else node.target
            defined.update(x.name for x in _nodes(targets) if isinstance(x, tree.Name))
    return [name for name in read if name not in defined and built_in(name) is UNSET]


def _nodes(root: Any) -> Iterator[Any]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, tuple | list) and not isinstance(node, Span):
            waiting += reversed(node)
