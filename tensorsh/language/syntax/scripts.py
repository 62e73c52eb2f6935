"""Script files as text."""

from __future__ import annotations

from tensorsh.core import limits
from tensorsh.core.errors import TensorshError


def read_script(path: str) -> str:
    """A script's text. OSError is left to the caller, for whom it may be a matter of usage."""
    with open(path, "rb") as file:
        return decode_script(file.read(limits.SCRIPT_BYTES + 1), path)


def decode_script(data: bytes, name: str) -> str:
    if len(data) > limits.SCRIPT_BYTES:
        raise TensorshError(
            f"{name} is past the limit of {limits.SCRIPT_BYTES >> 20} MiB for a script",
            "data belongs in a file of its own: see `:help load`",
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        hint = "save a script as UTF-8; look at a tensor file with `tensorsh ls`"
        raise TensorshError(f"{name} is not UTF-8 text, at line {line}", hint) from None
