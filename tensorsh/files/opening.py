"""Find out what a path holds, and hand it to the reader of that format."""

from __future__ import annotations

import os
import re
from importlib import import_module

from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.request import Request
from tensorsh.files.source import Source, expanded

FORMATS = ("safetensors", "npy", "npz", "pytorch", "gguf", "onnx", "text", "raw")

_BY_SUFFIX = {
    ".safetensors": "safetensors",
    ".json": "shards",
    ".npy": "npy",
    ".npz": "npz",
    ".pt": "pytorch",
    ".pth": "pytorch",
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
    rb'.{4}\0{4}\{\s*["}]': "safetensors",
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


def open_path(path: str, request: Request | None = None) -> Collection:
    """The tensors of a file or a folder. Of a binary file, only the headers are read."""
    request = request or Request()
    request.check(FORMATS)
    path = expanded(path)
    if os.path.isdir(path):
        from tensorsh.files.folders import read_folder

        return read_folder(path, request)
    return read_source(Source(path), request)


def open_plain(path: str, request: Request) -> Collection | None:
    """The tensors of a path that describes itself, and so has no use for the request."""
    if os.path.isdir(expanded(path)):
        return open_path(path)
    source = Source(expanded(path))
    if _format_of(source, request) in ("raw", "text"):
        return None
    plain = read_source(source, Request())
    lacks_dtype = len(plain.readable()) < len(plain) and request._replace(dtype=None) == Request()
    return None if lacks_dtype else plain


def read_source(source: Source, request: Request) -> Collection:
    name = request.format or _format_of(source, request)
    reader = import_module(f"tensorsh.files.{'formats.' * (name != 'shards')}{name}")
    request.refuse_all_but(reader.OPTIONS, source.path)
    collection: Collection = reader.read(source, request)
    return collection


def _format_of(source: Source, request: Request) -> str:
    """By its first bytes if they are unmistakable, since files are often misnamed."""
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
