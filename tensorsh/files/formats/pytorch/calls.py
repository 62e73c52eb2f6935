"""Notes and warnings about the calls in a pickle. None of the calls is ever made."""

from __future__ import annotations

import re

from tensorsh.core.phrases import abridged
from tensorsh.files.formats.pytorch.pickles import Built, Unpickler

_BUILTINS = r"(builtins|__builtin__)\."
# They only make data, and are read as that data.
_UNDERSTOOD = re.compile(
    rf"{_BUILTINS}(set|frozenset|complex|bytes|bytearray|slice|x?range|list|dict|tuple)"
    r"|collections\.(OrderedDict|defaultdict|Counter|deque)"
    r"|datetime\.(datetime|date|time|timedelta|timezone)"
    r"|pathlib\.(_local\.)?(Pure)?(Posix|Windows)Path"
    r"|numpy\.(dtype|_?core\.(multiarray\.(scalar|_reconstruct)|numeric\._frombuffer))"
    r"|torch\.(Size|device|serialization\._get_layout|torch_version\.TorchVersion)"
    r"|torch\._(utils|tensor)\._rebuild_\w+"
)
# No such list is complete, so it only decides which calls get a warning.
_DANGEROUS = re.compile(
    rf"{_BUILTINS}(eval|exec|execfile|compile|open|file|__import__|breakpoint|globals|setattr)"
    r"|(os|posix|nt|sys|subprocess|commands|pty|shutil|runpy|importlib|imp|ctypes|code|pdb|bdb"
    r"|_?pickle|marshal|dill|_?socket|requests|urllib\d?|http|httplib|webbrowser|pip|timeit)\..*"
    r"|_?io\.(open|FileIO)|types\.(Code|Function)Type|(torch|numpy)\.load|torch\.hub\..*"
    r"|torch\.serialization\.load|.*\.((os|sys|subprocess)\.|__(globals|builtins|subclasses)__).*"
)
_WARNINGS, _NAMES = 5, 50


def is_understood(maker: str) -> bool:
    return bool(_UNDERSTOOD.fullmatch(maker))


def notes(unpickler: Unpickler) -> list[str]:
    path, calls = unpickler.source.path, unpickler.calls
    # Naming one is enough, since `functools.partial` and the like would call it.
    dangerous = [name for name in unpickler.names if _DANGEROUS.fullmatch(name)]
    lines = [
        f"WARNING: {path} asks for `{_call_text(calls[name]) if name in calls else name}`, "
        "which can run code or reach files; it was not called, but `torch.load` may call it"
        for name in dangerous[:_WARNINGS]
    ]
    unknown = dangerous[_WARNINGS:]
    unknown += [
        name for name in calls if not is_understood(name) and not _DANGEROUS.fullmatch(name)
    ]
    if unknown:
        names = abridged(unknown, _NAMES)
        lines.append(f"{path}: calls that are not understood, and were not made: {names}")
    return lines


def _call_text(call: Built) -> str:
    texts = (repr(x[:100]) if type(x) in (str, bytes) else "…" for x in call.arguments[:4])
    return f"{call.maker}({', '.join(texts)})"
