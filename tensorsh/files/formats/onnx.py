"""ONNX: a tensor by itself, or a model's initializers and constants.

Weights are nearly always raw bytes, which are found here and streamed. Only a tensor that is
kept as a list of numbers goes through the onnx package.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorsh.core import dtypes, limits
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.extras import extra
from tensorsh.files.collection import Collection
from tensorsh.files.entry import (
    Dense,
    Embedded,
    Entry,
    Packed,
    Shape,
    Unsupported,
    checked_shape,
    numbered,
    raw_bytes,
)
from tensorsh.files.formats.protobuf import Span, Wire
from tensorsh.files.request import Request, stem
from tensorsh.files.source import Source, Sources

if TYPE_CHECKING:
    from tensorsh.kernels.narrow import HostArray

OPTIONS = ()

# In the order of TensorProto.DataType.
TYPES = (
    "undefined f32 u8 i8 u16 i16 i32 i64 string bool f16 f64 u32 u64 c64 c128 bf16 "
    "f8e4m3 f8e4m3fnuz f8e5m2 f8e5m2fnuz uint4 int4 f4e2m1 f8e8m0 uint2 int2 f6e2m3 f6e3m2"
).split()
# What these are read as, and the bits that each element takes in the file.
WIDENED = {
    "uint4": (dtypes.u8, 4),
    "int4": (dtypes.i8, 4),
    "uint2": (dtypes.u8, 2),
    "int2": (dtypes.i8, 2),
}

# The numbers of fields, from onnx.proto: of a model, a graph or a function, a node, an attribute
# and a tensor.
_MODEL_TEXTS = {2: "producer_name", 3: "producer_version", 4: "domain", 6: "doc_string"}
_GRAPH, _OPSET, _PROPERTY, _TRAINING, _FUNCTION = 7, 8, 14, 20, 25
_NODE, _INITIALIZER, _SPARSE_INITIALIZER, _FUNCTION_NODE, _FUNCTION_DEFAULT = 1, 5, 15, 7, 11
_INPUT, _OUTPUT, _OP_TYPE, _ATTRIBUTE, _DOMAIN = 1, 2, 4, 5, 7
_TENSORS, _SUBGRAPHS, _SPARSE_TENSORS = (5, 10), (6, 11), (22, 23)
_FLOAT, _INT, _STRING, _FLOATS, _INTS, _STRINGS = 2, 3, 4, 7, 8, 9
_DIMS, _DATA_TYPE, _NAME, _RAW_DATA, _EXTERNAL_DATA = 1, 2, 8, 9, 13
_LISTS = (4, 5, 6, 7, 10, 11)

_BIAS_INPUTS = {"QGemm": 6, "QLinearConv": 8}
# The nodes whose weights have a scale for each output channel.
_BY_OUTPUT = r"(QLinear|DynamicQuantize)?(MatMul|Conv)(Integer(ToFloat)?)?|Q(Gemm|Attention)"


class Listed(Entry):
    """A tensor whose values are in one of the message's lists of numbers."""

    def __init__(self, name: str, dtype: DType, shape: Shape, source: Source, span: Span) -> None:
        super().__init__(name, dtype, shape)
        self.source, self.span = source, span

    def read(self) -> HostArray:
        onnx = extra("onnx", "onnx", "an ONNX tensor that is not stored as raw bytes")
        message = self.source.read(self.span.start, self.span.size)
        try:
            array = onnx.numpy_helper.to_array(onnx.TensorProto.FromString(message))
            if self.stored_as in WIDENED:
                array = array.astype(self.dtype.storage)
            stored: HostArray = array.view(self.dtype.storage).reshape(self.shape)
        except Exception as error:  # Protobuf, onnx and NumPy raise different types.
            raise self.source.truncated(
                f"`{self.name}` cannot be decoded ({error!s:.60})"
            ) from None
        return stored


def read(source: Source, request: Request) -> Collection:
    reader, whole = Reader(source), Span(0, source.size)
    metadata: dict[str, Any] = {}
    graphs = []
    for number, value in reader.wire.fields(whole):
        if number == _DATA_TYPE and isinstance(value, int):  # A model has a string there.
            return Collection(source.path, [reader.tensor(whole, stem(source.path))], bare=True)
        if number == _GRAPH and isinstance(value, Span):
            graphs.append(value)
    if not graphs:
        raise TensorshError(f"{source.path} holds neither an ONNX tensor nor an ONNX model")
    for number, value in reader.wire.fields(whole):
        if isinstance(value, Span):
            metadata |= reader.metadata(number, value)
    entries = [entry for graph in graphs for entry in reader.graph(graph, "", 0)]
    entries += reader.beyond_the_graph(whole)
    return Collection(source.path, numbered(entries), metadata, omitted=["the graph"])


class Channels(NamedTuple):
    """How a node applies a tensor's scales along an axis: per channel or per block."""

    axis: int
    block: int  # 0 for none.
    factors: tuple[str, ...] = ()  # A bias has no scales of its own, but the product of these.


def channels_in(path: str) -> dict[str, set[Channels]]:
    """The channels of each input of the nodes that take quantised weights, by its name."""
    source, found = Source(path), defaultdict(set)
    for name, channels in Reader(source).channels(Span(0, source.size), (_GRAPH,), 0):
        found[name].add(channels)
    return found


class Reader:
    def __init__(self, source: Source) -> None:
        self.source, self.wire = source, Wire(source)
        self.others = Sources()

    def metadata(self, number: int, span: Span) -> dict[str, Any]:
        if number in _MODEL_TEXTS and span.end > span.start:
            return {_MODEL_TEXTS[number]: self.wire.text(span)}
        if number == _PROPERTY:
            texts = self.wire.texts(span)
            return {texts.get(1, ""): texts.get(2, "")}
        if number == _OPSET:
            versions = [value for _, value in self.wire.fields(span) if isinstance(value, int)]
            return {f"opset {self.wire.texts(span).get(1, '')}".strip(): max(versions, default=0)}
        return {}

    def graph(self, graph: Span, prefix: str, depth: int) -> Iterator[Entry]:
        """A graph's tensors. Names in a branch or a loop get its prefix, as they may repeat."""
        self.source.check_limit(depth, limits.NESTING, "levels of nesting")
        nodes = count()
        for number, span in self._messages(graph, _NODE, _INITIALIZER, _SPARSE_INITIALIZER):
            if number == _NODE:
                yield from self._node(span, prefix, next(nodes), depth)
            else:
                entry = self.tensor(span, "") if number == _INITIALIZER else self._sparse(span)
                yield entry.named(prefix + entry.name)

    def beyond_the_graph(self, model: Span) -> Iterator[Entry]:
        for _, training in self._messages(model, _TRAINING):
            for _, graph in self._messages(training, 1, 2):
                yield from self.graph(graph, "training.", 0)
        for _, function in self._messages(model, _FUNCTION):
            prefix = f"{self._text(function, 1):.100}."
            for number, (_, node) in enumerate(self._messages(function, _FUNCTION_NODE)):
                yield from self._node(node, prefix, number, 0)
            for _, default in self._messages(function, _FUNCTION_DEFAULT):
                yield from self._attribute(default, prefix + self._text(default, 1), False, 0)

    def channels(
        self, holder: Span, fields: tuple[int, ...], depth: int
    ) -> Iterator[tuple[str, Channels]]:
        """The channels in the graphs in these fields of a model or an attribute."""
        self.source.check_limit(depth, limits.NESTING, "levels of nesting")
        graphs = self._messages(holder, *fields)
        for node in (node for _, graph in graphs for _, node in self._messages(graph, _NODE)):
            kind, given = self._text(node, _OP_TYPE), {}
            for _, attribute in self._messages(node, _ATTRIBUTE):
                yield from self.channels(attribute, _SUBGRAPHS, depth + 1)
                word = dict(self.wire.fields(attribute)).get(_INT, 0)
                if isinstance(word, int):
                    given[self._text(attribute, 1)] = (word + 2**63) % 2**64 - 2**63
            if kind == "DequantizeLinear":
                use = Channels(given.get("axis", 1), max(0, given.get("block_size", 0)))
            elif re.fullmatch(_BY_OUTPUT, kind):
                use = Channels(0 if "Conv" in kind or given.get("transB") else -1, 0)
            else:
                continue
            inputs = [self.wire.text(span) for _, span in self._messages(node, _INPUT)]
            for at, name in enumerate(inputs):
                is_bias = at == _BIAS_INPUTS.get(kind)
                yield name, Channels(-1, 0, (inputs[1], inputs[4])) if is_bias else use

    def _node(self, node: Span, prefix: str, number: int, depth: int) -> Iterator[Entry]:
        """A constant has its output's name. Classical models keep their weights in plain lists."""
        fields = list(self._messages(node, _OUTPUT, _OP_TYPE, _ATTRIBUTE, _DOMAIN))
        attributes = [span for field, span in fields if field == _ATTRIBUTE]
        texts = {n: self.wire.text(span) for n, span in fields if attributes and n != _ATTRIBUTE}
        constant = texts.get(_OP_TYPE) == "Constant" and _OUTPUT in texts
        lists = constant or texts.get(_DOMAIN) == "ai.onnx.ml"
        for attribute in attributes:
            name = texts[_OUTPUT] if constant else f"node{number}.{self._text(attribute, 1):.100}"
            yield from self._attribute(attribute, prefix + name, lists, depth)

    def _attribute(self, attribute: Span, name: str, lists: bool, depth: int) -> Iterator[Entry]:
        held = self._messages(attribute, *_TENSORS, *_SUBGRAPHS, *_SPARSE_TENSORS)
        for position, (number, span) in enumerate(held):
            label = f"{name}{position or ''}"
            if number in _SUBGRAPHS:
                yield from self.graph(span, f"{label}.", depth + 1)
            else:
                entry = self.tensor(span, label) if number in _TENSORS else self._sparse(span)
                yield entry.named(label)
        if lists:
            yield from self._plain(attribute, name)

    def _plain(self, attribute: Span, name: str) -> Iterator[Entry]:
        """An attribute's numbers or strings, as the tensor that a constant makes of them."""
        found = defaultdict[int, list[bytes]](list)
        for number, value in self.wire.fields(attribute):
            if number in (_INT, _INTS):
                words = self.wire.integers(value, self.source.size)
                found[number] += [(word % 2**64).to_bytes(8, "little") for word in words]
            elif number in (_FLOAT, _FLOATS, _STRING, _STRINGS) and isinstance(value, Span):
                found[number].append(self.wire.data(value))
        for number, items in found.items():
            data, scalar = b"".join(items), number in (_FLOAT, _INT, _STRING)
            if number in (_STRING, _STRINGS):
                raw, lengths = raw_bytes(name, Embedded(data), 0, len(data)), [*map(len, items)]
                yield Unsupported(name, "string", (len(items),)[scalar:], [raw], str(lengths))
            else:
                dtype = dtypes.i64 if number in (_INT, _INTS) else dtypes.f32
                yield Dense(name, dtype, (len(data) // dtype.itemsize,)[scalar:], Embedded(data), 0)

    def tensor(self, message: Span, name: str) -> Entry:
        sizes: list[int] = []
        code, data, listed, external = 0, None, None, {}
        for number, value in self.wire.fields(message):
            if number == _DIMS:
                sizes += self.wire.integers(value, limits.RANK + 1)
            elif isinstance(value, int):
                code = value if number == _DATA_TYPE else code
            elif number == _NAME:
                name = self.wire.text(value) or name
            elif number == _RAW_DATA:
                data = value
            elif number in _LISTS:
                listed = Span((listed or value).start, value.end)
            elif number == _EXTERNAL_DATA:
                texts = self.wire.texts(value)
                external[texts.get(1)] = texts.get(2, "")
        shape = checked_shape(self.source, name, sizes)
        label = TYPES[code] if code < len(TYPES) else f"ONNX type {code}"
        file, data = self._outside(name, external) if external else (self.source, data)
        if label in ("c64", "c128"):  # A list of floats has the same bytes as raw data.
            data = data or listed
        size = math.prod(shape)
        if label not in dtypes.BY_NAME and label not in WIDENED:
            held = data or listed
            parts = [raw_bytes(name, file, held.start, held.size)] if held else None if size else []
            return Unsupported(name, label, shape, parts)
        dtype, bits = WIDENED.get(label) or (dtypes.named(label), dtypes.named(label).bits)
        bits = 8 if dtype is dtypes.bool_ else bits
        needed = -(-size * bits // 8)
        entry: Entry
        if data is None:
            self.source.require(message.start + min(size, needed), f"the data of `{name}`")
            entry = Listed(name, dtype, shape, self.source, message)
        elif data.size < needed or (data.size > needed and (not external or "length" in external)):
            raise file.truncated(
                f"`{name}` has {data.size:,} bytes, but its shape needs {needed:,}"
            )
        elif bits < 8:
            entry = Packed(raw_bytes(name, file, data.start, needed), shape, dtype, bits)
        else:
            entry = Dense(name, dtype, shape, file, data.start)
        entry.stored_as, entry.nbytes = label, needed
        return entry

    def _outside(self, name: str, external: dict[str | None, str]) -> tuple[Source, Span]:
        file = self.others.open(self.source.beside(external.get("location")))
        offset, length = external.get("offset", "0"), external.get("length", "0")
        if not all(text.isdecimal() and len(text) < 20 for text in (offset, length)):
            raise self.source.damaged(f"the offset or the length of `{name}` is not a number")
        file.require(int(offset) + int(length), f"the data of `{name}`")
        return file, Span(
            int(offset), int(offset) + int(length) if "length" in external else file.size
        )

    def _sparse(self, message: Span) -> Entry:
        parts = [self.tensor(span, "") for _, span in self._messages(message, 1, 2)]
        dims = [value for number, value in self.wire.fields(message) if number == 3]
        sizes = [size for value in dims for size in self.wire.integers(value, limits.RANK + 1)]
        name = parts[0].name if parts else ""
        return Unsupported(name, "sparse", checked_shape(self.source, name, sizes), parts)

    def _text(self, message: Span, number: int) -> str:
        return "".join(self.wire.text(span) for _, span in self._messages(message, number))

    def _messages(self, message: Span, *numbers: int) -> Iterator[tuple[int, Span]]:
        fields = self.wire.fields(message)
        return ((n, value) for n, value in fields if n in numbers and isinstance(value, Span))
