"""A model's folder, or a folder of dumps."""

from __future__ import annotations

import os
import re
from collections import Counter
from glob import glob
from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry
from tensorsh.files.formats.safetensors import natural
from tensorsh.files.opening import read_source
from tensorsh.files.request import Request, stem
from tensorsh.files.source import Source, Sources, os_errors

# A model is often there in several formats. The first of these that matches is the one to read.
_MODELS = (
    r"(diffusion_pytorch_)?model\.safetensors\.index\.json",
    r"(diffusion_pytorch_|adapter_)?model\.safetensors",
    r".*\.safetensors\.index.*\.json",
    r"pytorch_model\.bin\.index\.json",
    r"(diffusion_pytorch|pytorch|adapter)_model\.bin",
    r"model\.onnx",
)
_DUMPS = (".safetensors", ".npy", ".npz", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".pb")
_SHARD = re.compile(r"(.*)-(\d{1,6})-of-(\d{1,6})(\.\w+)")


def read_folder(path: str, request: Request) -> Collection:
    with os_errors("read", path):
        names = sorted((x for x in os.listdir(path) if not x.startswith(".")), key=natural)
    for pattern in _MODELS:
        found = [name for name in names if re.fullmatch(pattern, name)]
        if len(found) > 1:
            raise TensorshError(f"{path} holds several models: {', '.join(found)}", "name one")
        if found:
            return read_source(Source(os.path.join(path, found[0])), request)
    files = [name for name in names if name.lower().endswith(_DUMPS)]
    files = [name for name in files if not os.path.isdir(os.path.join(path, name))]
    if not files:
        # Hugging Face's cache keeps a model's files two levels down.
        inner = glob("snapshots/*", root_dir=path) + sorted(glob("*/", root_dir=path))
        raise TensorshError(
            f"the folder {path} has no tensor files",
            f"name a file, or a folder inside it, such as {inner[0]}" if inner else "name a file",
        )
    return _merged(path, files, request)


def _merged(path: str, files: list[str], request: Request) -> Collection:
    """One file, or the shards of one, keep their tensors' names. Others add their own."""
    _check_shards(path, files)
    files = [x for x in files if not x.endswith(".gguf") or _number(x) == 1]  # It brings the rest.
    alone = len({_SHARD.sub(r"\1\4", name) for name in files}) == 1
    stems = Counter(map(stem, files))
    entries: list[Entry] = []
    metadata: dict[str, Any] = {}
    sources = Sources()
    for name in files:
        source = sources.open(os.path.join(path, name))
        part = read_source(source, request)
        label = stem(name) if stems[stem(name)] == 1 else name
        prefix = "" if alone else f"{label}."
        entries += (x.named(label if part.bare else prefix + x.name) for x in part)
        metadata |= {prefix + key: value for key, value in part.metadata.items()}
    return Collection(path, entries, metadata)


def _number(name: str) -> int:
    return int(shard[2]) if (shard := _SHARD.fullmatch(name)) else 1


def _check_shards(path: str, files: list[str]) -> None:
    groups = Counter(shard.group(1, 3, 4) for shard in map(_SHARD.fullmatch, files) if shard)
    for (name, total, _), count in groups.items():
        if count < int(total):
            raise TensorshError(
                f"{path} has only {count} of the {int(total)} shards of {name}",
                "finish the download, or name one shard",
            )
