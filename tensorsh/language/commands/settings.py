"""Commands that choose where and how ops run, and how values are shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from tensorsh.core.arithmetic import NAMES
from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean
from tensorsh.core.source import Span
from tensorsh.kernels.cpu.threads import available
from tensorsh.language.commands import command, words
from tensorsh.language.commands.prose import Prose
from tensorsh.render.layout import Display, Line, Piece, Table
from tensorsh.render.values import Page

if TYPE_CHECKING:
    from tensorsh.language.session import Session


class Setting(NamedTuple):
    """A field of `Display` that the user may change."""

    help: str
    words: tuple[str, ...] = ()
    numbers: range = range(0)

    @property
    def values(self) -> str:
        numbers = [f"{self.numbers[0]} to {self.numbers[-1]:,}"] if self.numbers else []
        return ", ".join([*numbers, *self.words])


SETTINGS = {
    "floats": Setting("How a float is written.", ("shortest", "exact", "hex")),
    "digits": Setting("The most significant digits of a shortest float.", ("auto",), range(1, 18)),
    "elements": Setting("A tensor with more is abridged.", numbers=range(1_000_001)),
    "edge": Setting("The rows at each end of an abridged slice.", numbers=range(1, 101)),
    "width": Setting("The columns of output that goes to no terminal.", numbers=range(20, 10_001)),
    "keys": Setting("The key bindings of the shell.", ("emacs", "vi")),
}


@command("[cpu | gpu | gpu:N]")
def device(session: Session, argument: Span) -> Page | None:
    """Show the device, or switch to another. Variables follow."""
    if not words(argument):
        return Page(Line(session.device))
    session.device = " ".join(words(argument))
    return None


@command("[pynative | graph]")
def mode(session: Session, argument: Span) -> Page | None:
    """Show the mode, or choose between running op by op and as fused graphs."""
    if not words(argument):
        return Page(Line(session.mode))
    session.mode = " ".join(words(argument))
    return None


@command("[NAME | EXPR]", lambda typed: {} if typed else dict.fromkeys(NAMES, ""))
def arithmetic(session: Session, argument: Span) -> Page | None:
    """Show or choose how sums and products add up: exact, native, as a card such as h100 does, or
    as `arithmetic(...)` says."""
    if not words(argument):
        return Page(Line(repr(session.arithmetic)))
    session.arithmetic = session.arithmetic_of(argument)
    return None


@command("[N | auto]")
def threads(session: Session, argument: Span) -> int | None:
    """Show or set how many CPU threads a kernel uses. No exact result depends on it."""
    count = " ".join(words(argument))
    if not count:
        return session.threads or available()
    if count != "auto" and not (count.isascii() and count.isdigit() and len(count) < 9):
        raise TensorshError(f"expected a number of threads or `auto`, found `{count}`")
    session.threads = None if count == "auto" else int(count)
    return None


def _setting_choices(typed: list[str]) -> dict[str, str]:
    if not typed:
        return {name: setting.help for name, setting in SETTINGS.items()}
    known = len(typed) == 1 and typed[0] in SETTINGS
    return dict.fromkeys((*SETTINGS[typed[0]].words, "default") if known else (), "")


@command("[NAME [VALUE]]", _setting_choices)
def set_(session: Session, argument: Span) -> Page | None:
    """Show or change how values are shown, as in `:set floats hex`."""
    name, _, value = " ".join(" ".join(words(argument)).replace("=", " ").split()).partition(" ")
    if name and name not in SETTINGS:
        raise TensorshError(f"there is no setting `{name}`", _setting_hint(name))
    if value:
        session.display = session.display._replace(**{name: _setting_value(name, value)})
        return None
    rows = []
    for shown in [name] if name else SETTINGS:
        now, setting = getattr(session.display, shown), SETTINGS[shown]
        note = Piece(f"{setting.help} ({setting.values})", "comment")
        rows.append([Piece(shown, "name"), Piece("auto" if now is None else str(now)), note])
    return Prose(Table(rows))


def _setting_value(name: str, word: str) -> Any:
    setting, digits = SETTINGS[name], word.replace("_", "").replace(",", "")
    if word == "default":
        return getattr(Display(), name)
    if word in setting.words:
        return None if word == "auto" else word
    if digits.isdecimal() and len(digits) < 9 and int(digits) in setting.numbers:
        return int(digits)
    raise TensorshError(f"`{name}` cannot be `{word}`", f"it takes {setting.values} or default")


def _setting_hint(name: str) -> str:
    if name in ("device", "mode", "arithmetic", "threads"):
        return f"that is a command of its own: `:{name}`"
    if name == "precision":
        return "write `:set digits N`"
    for owner, setting in SETTINGS.items():
        if name in setting.words:
            return f"write `:set {owner} {name}`"
    return did_you_mean(name, SETTINGS) or f"the settings are {', '.join(SETTINGS)}"
