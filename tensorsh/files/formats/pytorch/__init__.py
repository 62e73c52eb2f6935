"""PyTorch's files, read without PyTorch and with nothing in them run."""

from __future__ import annotations

from tensorsh.files.collection import Collection
from tensorsh.files.formats.pytorch import exported, saved
from tensorsh.files.request import Request
from tensorsh.files.source import Source

OPTIONS = ()


def read(source: Source, request: Request) -> Collection:
    if source.read(0, 2) != b"PK":
        return saved.read_legacy(source)
    members = saved.members_of(source)
    return (exported.read if exported.is_exported(members) else saved.read_zipped)(source, members)
