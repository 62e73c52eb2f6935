"""A model's folder, or a folder of dumps."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from glob import glob

from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import abridged
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry, opaque_file
from tensorsh.files.formats.safetensors import natural
from tensorsh.files.metadata import Value
from tensorsh.files.reading import read_source
from tensorsh.files.request import Request, stem
from tensorsh.files.source import Sources, os_errors

# A model is often there in several formats. The first of these that matches is the one to read:
# transformers takes a whole file before an index, and diffusers an index before a whole file.
_MODELS = (
    r"model\.safetensors",
    r"(diffusion_pytorch_)?model\.safetensors\.index\.json",
    r"(diffusion_pytorch|adapter)_model\.safetensors",
    r".*\.safetensors\.index.*\.json",
    r"pytorch_model\.bin",
    r"pytorch_model\.bin\.index\.json",
    r"(diffusion_pytorch|adapter)_model\.bin",
    r"model\.onnx",
)
_DUMPS = (".safetensors", ".npy", ".npz", ".pt", ".pth", ".pt2", ".ckpt", ".gguf", ".onnx", ".pb")
_UNDESCRIBED = (".bin", ".raw", ".csv", ".tsv", ".txt")  # They may hold tensors too.
_SHARD = re.compile(r"(.*)-(\d{1,6})-of-(\d{1,6})(\.\w+)")


def read_folder(path: str, request: Request) -> Collection:
    tree = _Tree(path, request)
    folder = _Folder(tree, "")
    if not folder.chosen:
        # Hugging Face's cache keeps a model's files two levels down.
        inner = glob("snapshots/*", root_dir=path) + sorted(glob("*/", root_dir=path))
        raise TensorshError(
            f"the folder {path} has no tensor files",
            f"name a file, or a folder inside it, such as {inner[0]}" if inner else "name a file",
        )
    tree.omitted += [*folder.files, *folder.folders]
    if others := [x for x in folder.files if x.lower().endswith(_DUMPS)]:
        tree.notes.append(f"{path}: read {folder.chosen[0]}, not {abridged(others)}")
    return tree.collection()


def read_folders(paths: Sequence[str], requests: Sequence[Request]) -> list[Collection]:
    """Two folders to compare: what each would give alone, and whatever else both of them have."""
    trees = list(map(_Tree, paths, requests))
    _read_side_by_side(trees, "")
    return [tree.collection() for tree in trees]


def _read_side_by_side(trees: list[_Tree], place: str) -> None:
    folders = [_Folder(tree, place) for tree in trees]
    names = [{*folder.files, *folder.folders} for folder in folders]
    shared = set.intersection(*names)
    for tree, folder in zip(trees, folders, strict=True):
        for name in folder.files:
            if name in shared:
                tree.add_other(place + name)
            else:
                tree.omitted.append(place + name)
        for name in folder.folders:
            # Beside a model, a folder that the other side lacks is often another format of it.
            if tree.is_loop(place + name) or (name not in shared and folder.is_model):
                tree.omitted.append(place + name)
            elif name not in shared:
                _read_side_by_side([tree], place + name)
    for name in folders[0].folders:
        if name in shared and not any(tree.is_loop(place + name) for tree in trees):
            _read_side_by_side(trees, place + name)


class _Tree:
    """What has been read from a folder and from those inside it."""

    def __init__(self, path: str, request: Request) -> None:
        self.path, self.request, self.sources = path, request, Sources()
        self.entries: list[Entry] = []
        self.metadata: dict[str, Value] = {}
        self.notes: list[str] = []
        self.omitted: list[str] = []
        self.order: list[str] = []

    def add(self, name: str, prefix: str, bare_name: str) -> set[str]:
        """Read a file. It gives the paths of the others that it took data from."""
        source = self.sources.open(os.path.join(self.path, name))
        part = read_source(source, self.request)
        self.entries += (x.named(bare_name if part.bare else prefix + x.name) for x in part)
        self.order += (bare_name if part.bare else prefix + x for x in part.in_file_order())
        self.metadata |= {prefix + key: value for key, value in part.metadata.items()}
        self.notes += part.notes
        self.omitted += (f"{what} of {name}" for what in part.omitted)
        return source.referred

    def add_other(self, name: str) -> None:
        """A file's tensors if it says what they are, and else its bytes or their digest."""
        path = os.path.join(self.path, name)
        if not os.path.isfile(path):
            self.omitted.append(name)
        elif not name.lower().endswith(_DUMPS + _UNDESCRIBED):
            with os_errors("read", path), open(path, "rb") as file:
                self.metadata[name] = hashlib.file_digest(file, "sha256").hexdigest()
        else:
            try:
                self.add(name, f"{name}/", name)
            except TensorshError:
                source = self.sources.open(path)
                self.entries.append(opaque_file(name, source, source.size))

    def is_loop(self, place: str) -> bool:
        """Whether a folder is a link to one that it is in."""
        path = os.path.join(self.path, place)
        parents = (path.rsplit("/", up)[0] for up in range(2, place.count("/") + 2))
        return any(os.path.samefile(path, parent) for parent in parents)

    def collection(self) -> Collection:
        return Collection(
            self.path,
            self.entries,
            self.metadata,
            notes=self.notes,
            omitted=self.omitted,
            order=self.order,
        )


class _Folder:
    """Adds a folder's model, or else its dumps, to the tree. `files` and `folders` are the rest."""

    def __init__(self, tree: _Tree, place: str) -> None:
        path = os.path.join(tree.path, place) if place else tree.path
        with os_errors("read", path):
            names = sorted((x for x in os.listdir(path) if not x.startswith(".")), key=natural)
        files = [name for name in names if not os.path.isdir(os.path.join(path, name))]
        self.folders = [f"{name}/" for name in sorted({*names} - {*files}, key=natural)]
        model = _model(path, files)
        self.is_model = bool(model)
        self.chosen = model or _dumps(path, files)
        # One file, or the shards of one, keep their tensors' names. Others add their own.
        alone = len({_SHARD.sub(r"\1\4", name) for name in self.chosen}) == 1
        stems = Counter(map(stem, self.chosen))
        used = {os.path.join(path, name) for name in self.chosen}
        for name in self.chosen:
            label = place + (stem(name) if stems[stem(name)] == 1 else name)
            used |= tree.add(place + name, place if alone else f"{label}.", label)
        self.files = [name for name in files if os.path.join(path, name) not in used]


def _model(path: str, files: list[str]) -> list[str]:
    for pattern in _MODELS:
        found = [name for name in files if re.fullmatch(pattern, name)]
        if len(found) > 1:
            raise TensorshError(f"{path} holds several models: {', '.join(found)}", "name one")
        if found:
            return found
    return []


def _dumps(path: str, files: list[str]) -> list[str]:
    files = [name for name in files if name.lower().endswith(_DUMPS)]
    numbers = defaultdict(set)
    for shard in filter(None, map(_SHARD.fullmatch, files)):
        numbers[shard.group(1, 3, 4)].add(int(shard[2]))
    for (name, total, suffix), found in numbers.items():
        # Counting from 0, some writers end with the total and some before it. Only an index tells.
        if missing := set(range(1, int(total) + 1)) - found:
            unsure = 0 in found and missing == {int(total)}
            raise TensorshError(
                f"{path} lacks the shard {name}-{min(missing):0{len(total)}}-of-{total}{suffix}",
                "finish the download, or name one shard"
                + "; if none is missing, number them from 1" * unsure,
            )
    # The first part of a GGUF file brings the rest.
    later = {
        x for x in files if x.endswith(".gguf") and (n := _SHARD.fullmatch(x)) and int(n[2]) > 1
    }
    return [name for name in files if name not in later]
