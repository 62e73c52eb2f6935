"""The plain values of a file, beside its tensors."""

from __future__ import annotations

from collections.abc import Mapping

Value = bool | int | float | str | tuple["Value", ...] | None
Metadata = Mapping[str, Value]

_ITEMS_SHOWN = 16


def summary(value: Value) -> str:
    """A value as text. A long list, such as a vocabulary, gives its length and a digest."""
    if not isinstance(value, tuple):
        return str(value)
    if len(value) > _ITEMS_SHOWN:
        return f"[{len(value):,} values, {digest(repr(value).encode())}]"
    return f"[{', '.join(summary(x) if isinstance(x, tuple) else repr(x) for x in value)}]"


def digest(data: bytes) -> str:
    from hashlib import sha256

    return f"sha256 {sha256(data).hexdigest()[:16]}"
