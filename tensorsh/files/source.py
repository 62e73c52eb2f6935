"""A file that tensors are read from, which notices when another program changes it.

Nothing is memory-mapped: a mapped file that shrinks kills the process, and one that is rewritten
changes tensors that were already taken.
"""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import did_you_mean

HEADER_BYTES = 1 << 27
TENSORS = 1 << 20

_KEPT_OPEN = 200
_DOWNLOAD_AGAIN = "if it was downloaded or copied, that may not have finished"


class Source:
    """A file that is kept open, so that it stays readable after a save replaces its path."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.referred: set[str] = set()  # The paths of the other files that it names.
        self._descriptor: int | None = None
        with os_errors("read", path):
            # Without O_NONBLOCK, opening a pipe would wait for a writer.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            self._absolute = os.path.abspath(path)
            status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise TensorshError(f"cannot read {path}: it is not a regular file")
        self.size = status.st_size
        self._modified = status.st_mtime_ns

    def release(self, close: Callable[[int], None] = os.close) -> None:
        """Give up the descriptor. From now on, each read opens the path again.

        `close` is bound early, because `__del__` may run at exit, after the globals are cleared.
        """
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            close(descriptor)

    __del__ = release

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptor": None, "referred": set()}

    def read_into(self, buffer: Any, offset: int) -> None:
        view = memoryview(buffer)
        with os_errors("read", self.path), self._opened() as descriptor:
            while view and (count := os.preadv(descriptor, [view[: 1 << 30]], offset)):
                view, offset = view[count:], offset + count
            now = os.fstat(descriptor)
        if view or (now.st_size, now.st_mtime_ns) != (self.size, self._modified):
            raise TensorshError(
                f"{self.path} has changed since it was loaded",
                "load it again; tensors that were already taken keep their values",
            )

    def read(self, offset: int, count: int, what: str = "its header") -> bytes:
        self.require(offset + count, what)
        buffer = bytearray(count)
        self.read_into(buffer, offset)
        return bytes(buffer)

    def require(self, end: int, what: str) -> None:
        if end > self.size:
            raise TensorshError(
                f"{self.path} is truncated, or its header is wrong: {what} would end at byte "
                f"{end:,}, but the file has {self.size:,}",
                _DOWNLOAD_AGAIN,
            )

    def damaged(self, reason: str) -> TensorshError:
        return TensorshError(f"{self.path} is damaged: {reason}")

    def truncated(self, reason: str) -> TensorshError:
        return TensorshError(f"{self.path} is truncated or damaged: {reason}", _DOWNLOAD_AGAIN)

    def check_limit(self, count: int, limit: int, what: str) -> None:
        if count > limit:
            raise TensorshError(f"{self.path} is past the limit of {limit:,} {what}")

    def stream(self, offset: int = 0) -> BinaryIO:
        """A file object with a position of its own."""
        return io.BufferedReader(_Stream(self, offset))

    def beside(self, name: object) -> str:
        """The path of a file that this one refers to. It may not lead out of its folder."""
        if not isinstance(name, str) or name[:1] == "/" or ".." in name.split("/") or "\0" in name:
            raise TensorshError(f"{self.path} refers to {name!r:.100}, which is outside its folder")
        path = os.path.join(os.path.dirname(self.path), name)
        self.referred.add(path)
        return path

    @contextmanager
    def _opened(self) -> Iterator[int]:
        if self._descriptor is not None:
            yield self._descriptor
            return
        with open(self._absolute, "rb", buffering=0) as file:
            yield file.fileno()


class Nested(Source):
    """A file that is stored inside another."""

    def __init__(self, outer: Source, name: str, start: int, size: int) -> None:
        self.path, self.size, self._descriptor = f"{outer.path}/{name}", size, None
        self.outer, self.start = outer, start

    def read_into(self, buffer: Any, offset: int) -> None:
        self.outer.read_into(buffer, self.start + offset)


class Sources:
    """The files of one collection. Only some stay open: a process may often open just 1,024."""

    def __init__(self) -> None:
        self._by_path: dict[str, Source] = {}

    def open(self, path: str) -> Source:
        if path not in self._by_path:
            self._by_path[path] = Source(path)
            if len(self._by_path) > _KEPT_OPEN:
                self._by_path[path].release()
        return self._by_path[path]


class _Stream(io.RawIOBase):
    def __init__(self, source: Source, position: int) -> None:
        self.source, self.position = source, position

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.source.size)[whence]
        if position < 0:
            raise OSError("a position before the start of the file")
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(0, self.source.size - self.position)]
        self.source.read_into(view, self.position)
        self.position += len(view)
        return len(view)


def expanded(path: str) -> str:
    if "\0" in path:
        raise TensorshError(f"the path {path} has a NUL character")
    return os.path.expanduser(path)


@contextmanager
def os_errors(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError:
        raise TensorshError(f"cannot {verb} {path}: a name is not valid Unicode") from None
    except OSError as error:
        hint = _similar_file(path) if isinstance(error, FileNotFoundError) else None
        raise TensorshError(f"cannot {verb} {path}: {error.strerror or error}", hint) from None


def _similar_file(path: str) -> str | None:
    folder, name = os.path.split(path)
    with suppress(OSError):
        return did_you_mean(name, os.listdir(folder or ".")[:2000])
    return f"there is no folder {folder}"
