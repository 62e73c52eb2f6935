"""Find out what a file holds, and hand it to the reader of that format."""

from __future__ import annotations

import os
import re
from importlib import import_module

from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Origin
from tensorsh.files.formats.config import flattened, json_object
from tensorsh.files.formats.safetensors import natural
from tensorsh.files.request import Request
from tensorsh.files.source import Source, Sources

FORMATS = ("safetensors", "npy", "npz", "pytorch", "gguf", "onnx", "text", "raw")

_BY_SUFFIX = {
    ".safetensors": "safetensors",
    ".json": "json",
    ".npy": "npy",
    ".npz": "npz",
    ".pt": "pytorch",
    ".pth": "pytorch",
    ".pt2": "pytorch",
    ".ckpt": "pytorch",
    ".gguf": "gguf",
    ".onnx": "onnx",
    ".pb": "onnx",
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
    ".raw": "raw",
}
_SIGNATURES = {
    rb"\x93NUMPY": "npy",
    rb"GGUF[\0-\x09]\0\0[\0-\x09]": "gguf",
    rb"PK\x03\x04.{26}[^\0]*?/data\.pkl": "pytorch",
    rb"PK\x03\x04.{26}[^\0]*?\.npy": "npz",
    rb"\x80[\2-\5](\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": "pytorch",
    # A whole first key, since a small integer and then `{"` is how raw integers may start too.
    rb'.{4}\0{4}\{\s*("[^\0-\x1f]*"\s*:|"[^\0-\x1f]{900}|\}\s*\Z)': "safetensors",
}
# What is often found in place of a tensor file, and what to do about it.
_IMPOSTORS = {
    rb"version https://git-lfs": ("a Git LFS pointer, not the data", "fetch it: `git lfs pull`"),
    rb"(?i)\s*<(!doctype|html|\?xml)": ("a web page", "download the file's raw link instead"),
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": ("compressed", "unpack it first"),
    rb"\x89HDF\r\n": ("an HDF5 file", "export its arrays as .npz or .safetensors"),
    rb"PK\x03\x04.{26}(\[Content_Types|xl/|_rels/|docProps/)": ("a workbook", "export it as CSV"),
}
_TEXT = rb"[^\0-\x08\x0e-\x19]+\Z"


def read_source(source: Source, request: Request) -> Collection:
    name = request.format or format_of(source, request)
    if name == "json":
        request.refuse_all_but((), source.path)
        return _read_json(source)
    reader = import_module(f"tensorsh.files.formats.{name}")
    request.refuse_all_but(reader.OPTIONS, source.path)
    collection: Collection = reader.read(source, request)
    path = os.path.abspath(source.path)
    for entry in collection:
        entry.origin = Origin(path, name, entry.name)
    return collection


def _read_json(source: Source) -> Collection:
    """A configuration, or an index that says which file beside it holds each tensor."""
    fields = json_object(source, 0, source.size, "its text")
    places = fields.get("weight_map")
    if not isinstance(places, dict):
        return Collection(source.path, (), dict(flattened(source, fields)))
    paths = {name: source.beside(shard) for name, shard in places.items()}
    if any(path.lower().endswith(".json") for path in paths.values()):
        raise source.damaged("it names an index as a shard")
    files = Sources()
    shards = {x: read_source(files.open(x), Request()) for x in sorted(set(paths.values()))}
    for name, path in paths.items():
        if name not in shards[path].entries:
            raise TensorshError(f"{source.path} places `{name}` in {path}, which does not have it")
    entries, omitted = [], []
    for path, shard in shards.items():
        # A tensor that the index leaves out is kept; of two copies, the one that it names is.
        entries += [x for x in shard if paths.get(x.name, path) == path]
        copies = [f"the copy of `{x.name}`" for x in shard if paths.get(x.name, path) != path]
        omitted += [f"{what} in {os.path.basename(path)}" for what in (*copies, *shard.omitted)]
    return Collection(
        source.path,
        sorted(entries, key=lambda entry: natural(entry.name)),
        {key: value for shard in shards.values() for key, value in shard.metadata.items()},
        notes=[note for shard in shards.values() for note in shard.notes],
        omitted=omitted,
    )


def format_of(source: Source, request: Request) -> str:
    """A file's format. An unmistakable magic number wins, since files are often misnamed."""
    head = source.read(0, min(source.size, 1024))
    named = _BY_SUFFIX.get(os.path.splitext(source.path)[1].lower())
    for signature, name in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return name
    raw = request.dtype is not None and named in (None, "raw")
    for signature, (kind, hint) in _IMPOSTORS.items():
        if re.match(signature, head, re.DOTALL) and not (raw and kind == "compressed"):
            raise TensorshError(f"{source.path} is {kind}", hint)
    if not head and not raw:
        raise TensorshError(f"{source.path} is empty")
    if named:
        return named
    if not raw and re.match(rb"PK\x03\x04|\x80[\2-\5]", head):
        return "pytorch"
    if not re.match(_TEXT, head) or source.path.lower().endswith(".bin"):
        return "raw"
    if raw and re.fullmatch(rb"[-+\d.eE,;\s]*\d[-+\d.eE,;\s]*\n[-+\d.eE,;\s]*", head):
        raise TensorshError(
            f"{source.path} looks like numbers written as text, but its name does not say so",
            'say which it is, with `format="text"` or `format="raw"`',
        )
    return "raw" if raw else "text"
