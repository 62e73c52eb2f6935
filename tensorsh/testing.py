"""A script as a test: one run for each device and mode, under `tensorsh test` or pytest."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorsh import kernels
from tensorsh.core.errors import TensorshError
from tensorsh.core.source import Source
from tensorsh.language.session import Session
from tensorsh.language.syntax.lexer import scan
from tensorsh.language.syntax.scripts import read_script
from tensorsh.render import to_text
from tensorsh.runtime.lazy import MODES

_LINES_KEPT = 60


class Target(NamedTuple):
    """Where a test runs."""

    device: str
    mode: str
    absent: str | None = None  # Why the device cannot be used, if it cannot.


class Outcome(NamedTuple):
    error: TensorshError | None
    output: str  # The end of what the script showed.


def targets(devices: Sequence[str] = (), modes: Sequence[str] = ()) -> list[Target]:
    """Each of these devices in each of these modes; by default, all that there are.

    A device that is asked for must be there, or a broken driver would pass every test.
    """
    names = [kernels.open_device(name).name for name in devices] or kernels.available_devices()
    if not devices and names == ["cpu"]:
        names = ["cpu", "gpu"]
    chosen = [MODES[mode].mode for mode in modes or MODES]
    absences = {name: _why_absent(name) for name in names}
    return [
        Target(name, mode, why) for name, why in absences.items() for mode in dict.fromkeys(chosen)
    ]


def _why_absent(device: str) -> str | None:
    try:
        kernels.open_device(device)
    except TensorshError as error:
        return error.cause
    return None


def run_test(path: str, target: Target) -> Outcome:
    """Run a script in a fresh session. It passes if it reaches its end."""
    lines: deque[str] = deque(maxlen=_LINES_KEPT)
    count = 0

    def keep(value: Any) -> None:
        nonlocal count
        shown = to_text(value, session.display).split("\n")
        lines.extend(shown)
        count += len(shown)

    failure = None
    try:
        session = Session(target.device, target.mode, output=keep)
        session["args"] = ()
        session.run(_source(path), path)
        session.runtime.device.synchronize()
    except TensorshError as error:
        failure = error.with_traceback(None)  # Its frames would keep every variable alive.
    dropped = [f"… {count - len(lines):,} earlier lines"] * (count > len(lines))
    return Outcome(failure, "\n".join([*dropped, *lines]))


def _source(path: str) -> str:
    try:
        text = Source(read_script(path)).text
    except OSError as error:
        raise TensorshError(f"cannot read {path}: {error.strerror}") from None
    if all(token.kind in ("space", "newline", "comment") for token in scan(text)):
        raise TensorshError(f"{path} has no statements, so it tests nothing")
    return text
