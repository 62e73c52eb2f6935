"""ONNX: a tensor by itself, or a model's initializers.

Weights are nearly always raw bytes, which are found here and streamed. Only a tensor that is
kept as a list of numbers goes through the onnx package.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tensorsh.core import dtypes, limits
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Dense, Entry, Nibbles, Shape, Unsupported, checked_shape, raw_bytes
from tensorsh.files.formats.protobuf import Span, Wire
from tensorsh.files.request import Request, extra, stem
from tensorsh.files.source import Source, Sources, beside

if TYPE_CHECKING:
    from tensorsh.kernels.narrow import HostArray

OPTIONS = ()

# In the order of TensorProto.DataType.
_TYPES = (
    "undefined f32 u8 i8 u16 i16 i32 i64 string bool f16 f64 u32 u64 complex64 complex128 bf16 "
    "f8e4m3 f8e4m3fnuz f8e5m2 f8e5m2fnuz uint4 int4 f4e2m1 f8e8m0 uint2 int2"
)
# The numbers of fields, from onnx.proto.
_MODEL_TEXTS = {2: "producer_name", 3: "producer_version", 4: "domain", 6: "doc_string"}
_GRAPH, _OPSET, _PROPERTY = 7, 8, 14
_NODE, _INITIALIZER, _SPARSE_INITIALIZER = 1, 5, 15
_ATTRIBUTE, _SUBGRAPHS = 5, (6, 11)
_DIMS, _DATA_TYPE, _NAME, _RAW_DATA, _EXTERNAL_DATA = 1, 2, 8, 9, 13


class Listed(Entry):
    """A tensor whose values are in one of the message's lists of numbers."""

    def __init__(self, name: str, dtype: DType, shape: Shape, source: Source, span: Span) -> None:
        super().__init__(name, dtype, shape)
        self.source, self.span = source, span

    def read(self) -> HostArray:
        onnx = extra("onnx", "onnx", "an ONNX tensor that is not stored as raw bytes")
        message = self.source.read(self.span.start, self.span.end - self.span.start)
        try:
            array = onnx.numpy_helper.to_array(onnx.TensorProto.FromString(message))
            stored: HostArray = array.view(self.dtype.storage).reshape(self.shape)
        except Exception as error:  # Protobuf, onnx and NumPy each have their own.
            raise self.source.truncated(
                f"`{self.name}` cannot be decoded ({error!s:.60})"
            ) from None
        return stored


def read(source: Source, request: Request) -> Collection:
    reader, whole = _Reader(source), Span(0, source.size)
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
    entries = [entry for graph in graphs for entry in reader.initializers(graph, "", 0)]
    return Collection(source.path, entries, metadata)


class _Reader:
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

    def initializers(self, graph: Span, prefix: str, depth: int) -> Iterator[Entry]:
        """Those of a branch or a loop's body are named after its place, as they may repeat."""
        self.source.check_limit(depth, limits.NESTING, "levels of nesting")
        nodes = 0
        for number, span in self._messages(graph, _NODE, _INITIALIZER, _SPARSE_INITIALIZER):
            if number == _INITIALIZER:
                entry = self.tensor(span, "")
                yield entry.named(prefix + entry.name)
            elif number == _SPARSE_INITIALIZER:
                yield self._sparse(span, prefix)
            else:
                for label, inner in self._subgraphs(span):
                    yield from self.initializers(inner, f"{prefix}node{nodes}.{label}.", depth + 1)
                nodes += 1

    def tensor(self, message: Span, name: str) -> Entry:
        sizes: list[int] = []
        code, data, external = 0, None, {}
        for number, value in self.wire.fields(message):
            if number == _DIMS:
                sizes += self.wire.integers(value, limits.RANK + 1)
            elif isinstance(value, int):
                code = value if number == _DATA_TYPE else code
            elif number == _NAME:
                name = self.wire.text(value) or name
            elif number == _RAW_DATA:
                data = value
            elif number == _EXTERNAL_DATA:
                texts = self.wire.texts(value)
                external[texts.get(1)] = texts.get(2, "")
        shape = checked_shape(self.source, name, sizes)
        label = dict(enumerate(_TYPES.split())).get(code, f"ONNX type {code}")
        dtype = dtypes.BY_NAME.get(label)
        file, data = self._outside(name, external) if external else (self.source, data)
        raw = data and raw_bytes(name, file, data.start, data.end - data.start)
        if dtype is None:
            return Unsupported(name, label, shape, raw)
        entry = Listed(name, dtype, shape, self.source, message)
        needed = -(-entry.size * dtype.bits // 8)
        if raw is None:
            self.source.require(message.start + entry.size // 2, f"the data of `{name}`")
            return entry
        if raw.size < needed or (raw.size > needed and (not external or "length" in external)):
            raise file.truncated(f"`{name}` has {raw.size:,} bytes, but its shape needs {needed:,}")
        if dtype is dtypes.f4e2m1:
            return Nibbles(raw_bytes(name, file, raw.offset, needed), shape)
        return Dense(name, dtype, shape, file, raw.offset)

    def _outside(self, name: str, external: dict[str | None, str]) -> tuple[Source, Span]:
        file = self.others.open(beside(self.source, external.get("location")))
        offset, length = external.get("offset", "0"), external.get("length", "0")
        if not all(text.isdecimal() and len(text) < 20 for text in (offset, length)):
            raise self.source.damaged(f"the offset or the length of `{name}` is not a number")
        file.require(int(offset) + int(length), f"the data of `{name}`")
        return file, Span(
            int(offset), int(offset) + int(length) if "length" in external else file.size
        )

    def _sparse(self, message: Span, prefix: str) -> Entry:
        names = [self.tensor(values, "").name for _, values in self._messages(message, 1)]
        dims = [value for number, value in self.wire.fields(message) if number == 3]
        sizes = [size for value in dims for size in self.wire.integers(value, limits.RANK + 1)]
        name = prefix + "".join(names)
        return Unsupported(name, "sparse", checked_shape(self.source, name, sizes))

    def _subgraphs(self, node: Span) -> Iterator[tuple[str, Span]]:
        for _, attribute in self._messages(node, _ATTRIBUTE):
            for count, (_, graph) in enumerate(self._messages(attribute, *_SUBGRAPHS)):
                name = "".join(self.wire.text(span) for _, span in self._messages(attribute, 1))
                yield f"{name[:100]}{count or ''}", graph

    def _messages(self, message: Span, *numbers: int) -> Iterator[tuple[int, Span]]:
        fields = self.wire.fields(message)
        return ((n, value) for n, value in fields if n in numbers and isinstance(value, Span))
