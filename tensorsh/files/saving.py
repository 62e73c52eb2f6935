"""Write a file whole or not at all."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import BinaryIO

from tensorsh.core.errors import TensorshError
from tensorsh.core.progress import progress
from tensorsh.files.collection import Collection
from tensorsh.files.formats.output import Output
from tensorsh.files.source import expanded, os_errors

_WRITERS = {
    ".safetensors": "safetensors",
    ".npy": "npy",
    ".npz": "npz",
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
    ".bin": "raw",
    ".raw": "raw",
}


def save(path: str, collection: Collection) -> None:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in _WRITERS:
        raise TensorshError(
            f"cannot write {path}: its ending names no format that tensorsh writes tensors in",
            f"those are {' '.join(_WRITERS)}; .png and .svg are for a picture, such as `heat(x)`",
        )
    writer = import_module(f"tensorsh.files.formats.{_WRITERS[suffix]}")
    path = expanded(path)
    total = sum(entry.size * entry.dtype.itemsize for entry in collection)
    with os_errors("write", path), replacing(path) as file, progress(total, "B", path) as advance:
        writer.write(Output(path, file, advance), collection)


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A new file, which takes the place of the old one only once all of it is on the disk."""
    target = os.path.realpath(path)
    mode = _mode_to_keep(path, target)
    partial = os.path.join(os.path.dirname(target), f".tensorsh-{os.urandom(6).hex()}.partial")
    try:
        unnamed = _unnamed_file(os.path.dirname(target))
        with unnamed or open(partial, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed:  # The directory is ignored, but makes Python call linkat, which follows.
                os.link(f"/proc/self/fd/{file.fileno()}", partial, src_dir_fd=file.fileno())
        os.replace(partial, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def _unnamed_file(folder: str) -> BinaryIO | None:
    """A temporary file that vanishes even if the process is killed. Only on Linux, without NFS."""
    with suppress(AttributeError, OSError):
        os.stat("/proc/self/fd")
        return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _mode_to_keep(path: str, target: str) -> int | None:
    try:
        mode = os.stat(target).st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise TensorshError(f"cannot write {path}: it is not a regular file")
    # Renaming over a file asks only for the right to its folder.
    if not os.access(target, os.W_OK):
        raise TensorshError(f"cannot write {path}: it is read-only")
    return stat.S_IMODE(mode)
