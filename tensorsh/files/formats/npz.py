"""NumPy's .npz: a zip archive of .npy files."""

from __future__ import annotations

import zipfile

from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry, opaque_file
from tensorsh.files.formats import npy
from tensorsh.files.formats.archive import Archive, Member
from tensorsh.files.formats.output import Output
from tensorsh.files.request import Request
from tensorsh.files.source import Source

OPTIONS = ("dtype",)


def read(source: Source, request: Request) -> Collection:
    entries = [_entry(source, member, request) for member in Archive(source).members()]
    if request.dtype and all(entry.dtype is not request.dtype for entry in entries):
        raise TensorshError(
            f"no array of {source.path} is {request.dtype}",
            f"`dtype` names arrays whose dtype NumPy did not record; to convert, "
            f"use `cast(m, {request.dtype})`",
        )
    return Collection(source.path, entries)


def _entry(source: Source, member: Member, request: Request) -> Entry:
    name = member.name.removesuffix(".npy")
    if name == member.name:
        return opaque_file(name, member, member.size)
    entry, end = npy.parse(source, member, 0, member.size, name, request)
    if end != member.size:
        raise source.damaged(f"the header of `{name}` accounts for only some of its bytes")
    return entry


def write(output: Output, collection: Collection) -> None:
    for entry in collection:
        npy.check_dtype(entry)
        if "\0" in entry.name or len(entry.name.encode()) > 60_000:
            raise TensorshError(f"a zip archive cannot hold the name `{entry.name[:100]}`")
    with zipfile.ZipFile(output.file, "w") as archive:
        for entry in collection:
            with archive.open(f"{entry.name}.npy", "w", force_zip64=True) as member:
                npy.write_array(output, member, entry)
