"""Walk the fields of a protobuf message in a file, without reading their data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tensorsh.files.source import HEADER_BYTES, Source

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_MOST_FIELDS = 1 << 23


class Span(NamedTuple):
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


class Wire:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.stream = source.stream()
        self.fields_seen = 0

    def fields(self, message: Span) -> Iterator[tuple[int, int | Span]]:
        """Each field's number, with its value if that is an integer, and else its span."""
        position = message.start
        while position < message.end:
            self.fields_seen += 1
            if self.fields_seen > _MOST_FIELDS:
                self.source.check_limit(self.fields_seen, _MOST_FIELDS, "protobuf fields")
            tag, position = self._varint(position)
            number, kind = divmod(tag, 8)
            if not number or kind not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
                raise self.source.damaged("it is not a protobuf message, as an ONNX file is")
            value: int | Span
            if kind in _FIXED_BYTES:
                value = _FIXED_BYTES[kind]
            else:
                value, position = self._varint(position)
            if kind != _VARINT:
                value = Span(position, position + value)
                position = value.end
            if position > message.end:
                self.source.require(position, "one of its fields")
                raise self.source.damaged("one of its fields is longer than what holds it")
            yield number, value

    def integers(self, value: int | Span, most: int) -> list[int]:
        """The first `most` values of a repeated field, which may be packed."""
        if isinstance(value, int):
            return [value]
        found: list[int] = []
        position = value.start
        while position < value.end and len(found) < most:
            number, position = self._varint(position)
            found.append(number)
        return found

    def data(self, span: Span) -> bytes:
        self.source.check_limit(span.size, HEADER_BYTES, "bytes in a name or an attribute")
        self.stream.seek(span.start)
        return self.stream.read(span.size)

    def text(self, span: Span) -> str:
        return self.data(span).decode(errors="backslashreplace")

    def texts(self, message: Span) -> dict[int, str]:
        return {n: self.text(value) for n, value in self.fields(message) if type(value) is Span}

    def _varint(self, position: int) -> tuple[int, int]:
        self.stream.seek(position)
        value = 0
        for count, byte in enumerate(self.stream.read(10)):
            value |= (byte & 127) << 7 * count
            if byte < 128:
                return value, position + count + 1
        raise self.source.truncated("one of its numbers does not end")
