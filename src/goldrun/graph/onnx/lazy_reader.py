"""Read an ONNX file without the data of its large weights, which is loaded on demand.

Protobuf cannot skip a field while parsing, and weights are nearly all of a file. This module
therefore removes them at the wire-format level. It imports neither onnx nor numpy.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from goldrun.base.errors import GoldrunError
from goldrun.base.files import OpenFile

MAX_EAGER_BYTES = 1 << 16  # larger than any constant whose values the analyses read
# Field numbers in onnx.proto
GRAPH_FIELD, INITIALIZER_FIELD, TENSOR_DATA_FIELDS = 7, 5, (4, 5, 7, 9, 10, 11)
# Protobuf wire types
VARINT, LENGTH_DELIMITED = 0, 2
FIXED_WIDTHS = {1: 8, 5: 4}
MAX_HEADER_BYTES = 20  # a key and a length


class Field(NamedTuple):
    number: int  # 0 unless the field is length-delimited
    span: range  # including the header
    payload: range = range(0)


class LazyOnnxReader:
    def __init__(self, path: Path) -> None:
        self._file, self._initializer_count = OpenFile(path), 0
        self._initial_stat = self._get_size_and_mtime()
        self.deferred_spans: dict[int, range] = {}  # by index among the main graph's initializers
        span = range(self._initial_stat[0])
        if len(span) > MAX_EAGER_BYTES:
            self.content = self._rewrite_fields(span, GRAPH_FIELD, self._strip_graph)
        else:
            self.content = self._file.read(span)

    def read_initializer(self, index: int) -> bytes:
        """Return the complete serialized initializer `index`, whose data `content` omits."""
        content = self._file.read(self.deferred_spans[index])
        if self._get_size_and_mtime() != self._initial_stat:
            raise GoldrunError(f"{self._file.path} changed after this run began. Run again")
        return content

    def _get_size_and_mtime(self) -> tuple[int, int]:
        """Return the open file's size in bytes and modification time in nanoseconds."""
        stat = os.fstat(self._file.descriptor)
        return stat.st_size, stat.st_mtime_ns

    def _strip_graph(self, span: range) -> bytes:
        """Return the graph message at `span` without the data of its large initializers."""
        return self._rewrite_fields(span, INITIALIZER_FIELD, self._strip_initializer)

    def _strip_initializer(self, span: range) -> bytes:
        """Return the tensor message at `span`, deferring its data if that is large."""
        index = self._initializer_count
        self._initializer_count += 1
        if len(span) <= MAX_EAGER_BYTES:
            return self._file.read(span)
        chunks = []
        for field in self._iterate_fields(span):
            if field.number in TENSOR_DATA_FIELDS and len(field.payload) > MAX_EAGER_BYTES:
                self.deferred_spans[index] = span
            else:
                chunks.append(self._file.read(field.span))
        return b"".join(chunks)

    def _rewrite_fields(self, span: range, number: int, rewrite: Callable[[range], bytes]) -> bytes:
        """Return the message at `span`, with `rewrite` applied to each field `number`."""
        chunks, offset = [], span.start
        key = _encode_varint(number << 3 | LENGTH_DELIMITED)
        for field in self._iterate_fields(span):
            if field.number == number:
                payload = rewrite(field.payload)
                chunks.append(self._file.read(range(offset, field.span.start)))
                chunks += [key, _encode_varint(len(payload)), payload]
                offset = field.span.stop
        return b"".join([*chunks, self._file.read(range(offset, span.stop))])

    def _iterate_fields(self, span: range) -> Iterator[Field]:
        """Yield the fields in `span`. A corrupt remainder is one field, for protobuf to reject."""
        start = span.start
        while start < span.stop:
            field = _parse_field(start, os.pread(self._file.descriptor, MAX_HEADER_BYTES, start))
            if field is None or field.span.stop > span.stop:
                field = Field(0, range(start, span.stop))
            yield field
            start = field.span.stop


def _parse_field(start: int, header: bytes) -> Field | None:
    """Return the field that begins with `header` at file offset `start`, or None if invalid."""
    try:
        key, offset = _decode_varint(header, 0)
        wire_type = key & 7
        if wire_type in FIXED_WIDTHS:
            return Field(0, range(start, start + offset + FIXED_WIDTHS[wire_type]))
        value, offset = _decode_varint(header, offset)
    except IndexError:
        return None
    if wire_type == LENGTH_DELIMITED:
        stop = start + offset + value
        return Field(key >> 3, range(start, stop), range(start + offset, stop))
    return Field(0, range(start, start + offset)) if wire_type == VARINT else None


def _decode_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the varint at `offset`, and the offset that follows it."""
    value = shift = 0
    while data[offset] & 0x80:
        value |= (data[offset] & 0x7F) << shift
        shift += 7
        offset += 1
    return value | data[offset] << shift, offset + 1


def _encode_varint(value: int) -> bytes:
    """Encode the non-negative `value` as a protobuf base-128 integer."""
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)
