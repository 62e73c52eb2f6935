"""Compiled kernels, kept on disk from one run to the next.

Processes share the folder without a lock, since an entry appears whole, by a rename. It starts
with a digest, as a loader would trust damaged code. Any failure only means compiling again.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MOST_BYTES = 1 << 28
_SHARDS = 256  # Each is trimmed by itself, so that a write never lists the whole cache.


def folder() -> Path:
    return Path(os.environ.get("TENSORSH_CACHE") or user_cache_path("tensorsh")) / "kernels"


def cached(inputs: object, compile: Callable[[], bytes]) -> bytes:
    """The result of `compile`, which must depend only on what the `repr` of `inputs` shows."""
    key = hashlib.sha256(repr(inputs).encode()).digest()
    path = folder() / f"{key[0] % _SHARDS:02x}" / key.hex()
    with suppress(OSError):
        entry = path.read_bytes()
        binary = entry[len(key) :]
        if entry == _entry(key, binary):
            with suppress(OSError):
                path.touch()
            return binary
    binary = compile()
    with suppress(OSError):
        _write(path, _entry(key, binary))
        _trim(path.parent)
    return binary


def _entry(key: bytes, binary: bytes) -> bytes:
    return hashlib.sha256(key + binary).digest() + binary


def _write(path: Path, entry: bytes) -> None:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # Nobody else may put code there.
    path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder()) as private:
        draft = Path(private, path.name)
        draft.write_bytes(entry)
        draft.replace(path)


def _trim(shard: Path) -> None:
    """Keep the entries that were used last, and always the newest."""
    files = sorted(((x.stat(), x) for x in shard.iterdir()), key=lambda x: -x[0].st_mtime_ns)
    total = files[0][0].st_size if files else 0
    for status, path in files[1:]:
        total += status.st_size
        if total > MOST_BYTES // _SHARDS:
            path.unlink(missing_ok=True)
