"""What the configuration files beside a checkpoint say of its quantisation."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from tensorsh.core.errors import TensorshError
from tensorsh.files.entry import Shape
from tensorsh.files.formats.config import flattened, json_object
from tensorsh.files.metadata import Value
from tensorsh.files.quantized.weight import UnknownLayout, require
from tensorsh.files.source import Source
from tensorsh.ops.schemes import block_counts

# Each file, and the keys in it that are about weights.
_FILES = {
    "config.json": r"model_type|(.*\.)?(quantization|compression)_config\.(?!meta\.|.*_activ).*",
    "quantize_config.json": r"(?!meta\.).*",  # AutoGPTQ and GPTQModel.
    "quant_config.json": r".*",  # AutoAWQ.
    "hf_quant_config.json": r"quantization\..*",  # ModelOpt.
}


def _fields(path: str) -> list[tuple[str, Value]]:
    try:
        source = Source(path)
        return list(flattened(source, json_object(source, 0, source.size, "its text")))
    except TensorshError as error:
        raise UnknownLayout(error.cause) from None


class Settings:
    def __init__(self, folder: str | None) -> None:
        self._values: dict[str, set[Value]] = {}
        for name, pattern in _FILES.items():
            if folder and os.path.isfile(path := os.path.join(folder, name)):
                for key, value in _fields(path):
                    if re.fullmatch(pattern, key) and value is not None:
                        value = value.lower() if isinstance(value, str) else value
                        self._values.setdefault(key.rpartition(".")[2], set()).add(value)

    def stated(self, *keys: str) -> set[Value]:
        """Their values at any depth. There are several where layers differ."""
        return set().union(*(self._values.get(key, ()) for key in keys))

    def block(self, shape: Shape, counts: Shape) -> Shape:
        """The block that gives so many scales along each axis."""
        if all(count in (1, size) for size, count in zip(shape, counts, strict=True)):
            return tuple(size // count for size, count in zip(shape, counts, strict=True))
        stated = {(1,) * (len(shape) - len(x)) + x for x in self._blocks() if len(x) <= len(shape)}
        fitting = {block for block in stated if block_counts(shape, block) == counts}
        question = f"{list(counts)} scales for {list(shape)} values"
        if stated:
            require(len(fitting) == 1, f"its configuration gives no one block with {question}")
            return fitting.pop()
        # Producers either divide an axis evenly or use a power of two. Here the two agree.
        block = tuple(size // count for size, count in zip(shape, counts, strict=True))
        for size, count, side in zip(shape, counts, block, strict=True):
            if count * side != size or (count > 1 and side & (side - 1)):
                raise UnknownLayout(f"no config.json beside it gives the block, with {question}")
        return block

    def _blocks(self) -> Iterable[Shape]:
        for value in self.stated(
            "weight_block_size", "block_structure", "group_size", "q_group_size"
        ):
            sides = value if isinstance(value, tuple) else (value,)
            if sides and all(type(side) is int and side > 0 for side in sides):
                yield tuple(side for side in sides if type(side) is int)
