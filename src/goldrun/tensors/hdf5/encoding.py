"""Defines how tensors and their metadata are encoded in an HDF5 file.

For a small tensor, HDF5 calls cost more than inference. The seeds of one model share a file
template, so HDF5 computes it once, and the other files are written and read by copying bytes.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from goldrun.tensors.arrays import Array, get_bits_dtype, get_numpy_dtype
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.ports import Quantization

FORMAT_VERSION = 1
METADATA_DATASET = "goldrun"  # stores what ONE's layout cannot represent
MAX_CACHED_TEMPLATES = 256

Extent = tuple[int, int]  # offset and length


class TensorMetadata(msgspec.Struct, frozen=True, omit_defaults=True):
    dtype: str
    quantization: Quantization | None = None
    escaped: bool = False  # each string is JSON, since HDF5 strings cannot hold a NUL
    bare: bool = False


class FileMetadata(msgspec.Struct):
    format: int
    structure: list[Any]
    tensors: list[TensorMetadata]


@functools.cache
def get_storage_dtype(name: str) -> np.dtype[Any]:
    """Return the on-disk dtype for dtype `name`."""
    if name == "float32":
        return np.dtype(">f4")
    if name == "bool" or not DTYPES[name].native:
        return get_bits_dtype(name).newbyteorder("<")
    return get_numpy_dtype(name).newbyteorder("<")


def to_storage_dtype(array: Array, name: str) -> Array:
    """Convert `array`, of dtype `name`, to the dtype and byte order stored in HDF5."""
    if name == "bool":
        return array.astype(np.uint8)
    if not DTYPES[name].native:
        array = array.view(get_bits_dtype(name))
    return array.astype(get_storage_dtype(name), copy=False)


def from_storage_dtype(array: Array, name: str) -> Array:
    """Convert `array`, as stored in HDF5, to the in-memory numpy dtype for `name`."""
    if DTYPES[name].native:
        return array.astype(get_numpy_dtype(name), copy=False)
    return array.astype(get_bits_dtype(name), copy=False).view(get_numpy_dtype(name))


@dataclass(frozen=True)
class FileTemplate:
    """Holds a file's size and, by offset, all its bytes except the tensors' elements."""

    size: int
    segments: list[tuple[int, bytes]]

    @classmethod
    def from_extents(
        cls, extents: Iterable[Extent], size: int, read: Callable[[int, int], bytes]
    ) -> "FileTemplate":
        """Build the template of a file of `size` bytes whose tensors occupy `extents`."""
        segments, position = [], 0
        for offset, length in [*sorted(extents), (size, 0)]:
            if offset > position:
                segments.append((position, read(position, offset - position)))
            position = max(position, offset + length)
        return cls(size, segments)

    def matches(self, content: bytes) -> bool:
        """Return whether `content` differs from the template only in the tensors' elements."""
        return len(content) == self.size and all(
            content.startswith(segment, offset) for offset, segment in self.segments
        )
