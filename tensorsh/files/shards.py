"""A sharded checkpoint: a JSON index that says which file beside it holds each tensor."""

from __future__ import annotations

from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.formats.safetensors import json_object, natural
from tensorsh.files.opening import read_source
from tensorsh.files.request import Request
from tensorsh.files.source import Source, Sources, beside

OPTIONS = ()


def read(source: Source, request: Request) -> Collection:
    places = json_object(source, 0, source.size).get("weight_map")
    if not isinstance(places, dict):
        raise TensorshError(
            f"{source.path} is not the index of a sharded checkpoint: it has no `weight_map`",
            "load the model's folder",
        )
    paths = {name: beside(source, shard) for name, shard in places.items()}
    if any(path.lower().endswith(".json") for path in paths.values()):
        raise source.damaged("it names an index as a shard")
    files = Sources()
    shards = {x: read_source(files.open(x), request) for x in sorted(set(paths.values()))}
    for name, path in paths.items():
        if name not in shards[path].entries:
            raise TensorshError(f"{source.path} places `{name}` in {path}, which does not have it")
    # A tensor that the index leaves out is kept; of two copies, the one that it names is.
    entries = [
        x for path, shard in shards.items() for x in shard if paths.get(x.name, path) == path
    ]
    metadata = {key: value for shard in shards.values() for key, value in shard.metadata.items()}
    return Collection(source.path, sorted(entries, key=lambda x: natural(x.name)), metadata)
