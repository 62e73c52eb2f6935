"""Open a path, or two that are to be compared."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tensorsh.files.collection import Collection
from tensorsh.files.entry import Reshaped
from tensorsh.files.formats.npy import NAMELESS
from tensorsh.files.reading import FORMATS, format_of, read_source
from tensorsh.files.request import Request
from tensorsh.files.source import Source, expanded


def open_path(path: str, request: Request | None = None) -> Collection:
    """The tensors of a file or a folder. Of a binary file, only the headers are read."""
    request = request or Request()
    request.check(FORMATS)
    path = expanded(path)
    if os.path.isdir(path):
        from tensorsh.files.folders import read_folder

        return read_folder(path, request)
    return read_source(Source(path), request)


def open_pair(
    paths: Sequence[str], requests: Sequence[Request] = (Request(), Request())
) -> list[Collection]:
    """Often just one of two files is raw. It gets the options, and the other's shape if it fits."""
    paths = list(map(expanded, paths))
    if all(map(os.path.isdir, paths)):
        from tensorsh.files.folders import read_folders

        return read_folders(paths, requests)
    plain = list(map(_self_describing, paths, requests))
    if None not in plain and requests[0] != Request():
        plain = [None, None]  # Options that neither file needs are an error.
    sides = [
        open_path(path, request) if found is None else found
        for found, path, request in zip(plain, paths, requests, strict=True)
    ]
    for at, (side, other) in enumerate([sides, sides[::-1]]):
        if plain[at] is None and requests[at].shape is None and side.bare and len(other) == 1:
            (ours,), (theirs,) = side, other
            if ours.shape == (theirs.size,) != theirs.shape:
                sides[at] = side.of([Reshaped(ours, theirs.shape)])
    return sides


def _self_describing(path: str, request: Request) -> Collection | None:
    """The tensors of a path that has no use for the request."""
    if os.path.isdir(path):
        return open_path(path)
    source = Source(path)
    name = format_of(source, request)
    if name in ("raw", "text"):
        return None
    plain = read_source(source, Request())
    nameless = name in ("npy", "npz") and any(x.stored_as in NAMELESS for x in plain)
    return None if nameless and request._replace(dtype=None) == Request() else plain
