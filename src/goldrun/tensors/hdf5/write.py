"""Writes HDF5 tensor files deterministically: equal values produce equal bytes."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np
from h5py import h5a, h5d, h5f, h5g, h5p, h5s, h5t

from goldrun.base.text import CONTROL_CHARACTERS, escape_control_characters
from goldrun.tensors.arrays import view_bytes
from goldrun.tensors.hdf5.encoding import (
    FORMAT_VERSION,
    MAX_CACHED_TEMPLATES,
    METADATA_DATASET,
    FileMetadata,
    FileTemplate,
    TensorMetadata,
    get_storage_dtype,
    to_storage_dtype,
)
from goldrun.tensors.values import Tensor, Value, get_structure, iterate_tensors

BUFFER_BYTES = 1 << 16  # a small file takes one system call
STRING_DTYPE = h5py.string_dtype()

FileLayout = tuple[FileTemplate, list[int | None]]  # None: a string or empty tensor
_layout_cache: dict[object, FileLayout] = {}


def write_values(path: Path | str, values: Iterable[Value]) -> str:
    """Write the file, and return its SHA-256."""
    hasher = hashlib.sha256()
    with open(path, "wb", buffering=BUFFER_BYTES) as file:  # noqa: PTH123 - called for each case
        for chunk in _serialize_values(list(values)):
            file.write(chunk)
            hasher.update(chunk)
    return hasher.hexdigest()


def _serialize_values(values: list[Value]) -> Iterator[bytes | memoryview]:
    """Yield the file's content in order: template segments interleaved with tensor data."""
    labelled_tensors = [leaf for value in values for leaf in iterate_tensors(value, value.name)]
    template, offsets = _get_layout(values, labelled_tensors)
    parts: list[tuple[int, bytes | Tensor]] = [
        (offset, tensor)
        for offset, (_, tensor) in zip(offsets, labelled_tensors, strict=True)
        if offset is not None
    ]
    for _, part in sorted([*parts, *template.segments], key=lambda entry: entry[0]):
        if isinstance(part, bytes):
            yield part
            continue
        for block in part.blocks():
            yield view_bytes(to_storage_dtype(block, part.dtype))


def _get_layout(values: list[Value], labelled_tensors: list[tuple[str, Tensor]]) -> FileLayout:
    """Return the file template and the tensors' offsets, cached unless there are strings."""
    tensor_metadata = [
        TensorMetadata(tensor.dtype, tensor.quantization, _needs_escaping(tensor), tensor.bare)
        for _, tensor in labelled_tensors
    ]
    metadata = FileMetadata(FORMAT_VERSION, list(map(get_structure, values)), tensor_metadata)
    metadata_json = msgspec.json.encode(metadata)
    if any(tensor.dtype == "string" for _, tensor in labelled_tensors):
        return _create_layout(labelled_tensors, metadata_json)
    key = (metadata_json, *(tensor.shape for _, tensor in labelled_tensors))
    if (cached := _layout_cache.get(key)) is None:
        if len(_layout_cache) >= MAX_CACHED_TEMPLATES:
            _layout_cache.clear()
        cached = _layout_cache[key] = _create_layout(labelled_tensors, metadata_json)
    return cached


def _needs_escaping(tensor: Tensor) -> bool:
    """Return whether `tensor` has strings with control characters, to be stored as JSON."""
    return tensor.dtype == "string" and bool(CONTROL_CHARACTERS.search("".join(tensor.array.flat)))


def _create_layout(labelled_tensors: list[tuple[str, Tensor]], metadata_json: bytes) -> FileLayout:
    """Write a sparse HDF5 file with space for the elements, and extract its template."""
    with tempfile.NamedTemporaryFile(prefix="goldrun-") as temporary_file:
        access_properties = h5p.create(h5p.FILE_ACCESS)
        access_properties.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_V18)
        access_properties.set_fclose_degree(h5f.CLOSE_STRONG)
        create_properties = _create_properties(h5p.FILE_CREATE)
        path = os.fsencode(temporary_file.name)
        file = h5f.create(path, h5f.ACC_TRUNC, create_properties, access_properties)
        try:
            extents = _create_datasets(file, labelled_tensors, metadata_json)
        finally:
            file.close()
        template = FileTemplate.from_extents(
            filter(None, extents),
            os.fstat(temporary_file.fileno()).st_size,
            lambda offset, length: os.pread(temporary_file.fileno(), length, offset),
        )
    return template, [extent[0] if extent else None for extent in extents]


def _create_datasets(
    file: Any, labelled_tensors: list[tuple[str, Tensor]], metadata_json: bytes
) -> list[tuple[int, int] | None]:
    """Create the datasets, and return the extent reserved for each nonempty numeric tensor."""
    group_properties = _create_properties(h5p.GROUP_CREATE)
    default_properties = _create_properties(h5p.DATASET_CREATE)
    no_fill_properties = _create_properties(h5p.DATASET_CREATE)
    no_fill_properties.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    no_fill_properties.set_fill_time(h5d.FILL_TIME_NEVER)
    data_group = h5g.create(file, b"value", gcpl=group_properties)
    name_group = h5g.create(file, b"name", gcpl=group_properties)
    scalar, text_type = h5s.create(h5s.SCALAR), h5t.py_create(STRING_DTYPE, logical=True)

    metadata_array = np.array(metadata_json)
    metadata_type = h5t.py_create(metadata_array.dtype)
    dataset = h5d.create(file, METADATA_DATASET.encode(), metadata_type, scalar, default_properties)
    dataset.write(h5s.ALL, h5s.ALL, metadata_array)
    extents: list[tuple[int, int] | None] = []
    for index, (label, tensor) in enumerate(labelled_tensors):
        key, space = str(index).encode(), h5s.create_simple(tensor.shape)
        if label:
            attribute = h5a.create(name_group, key, text_type, scalar)
            attribute.write(np.array(escape_control_characters(label), STRING_DTYPE))
        if tensor.dtype == "string":
            strings = tensor.array.reshape(-1).tolist()
            strings = list(map(json.dumps, strings)) if _needs_escaping(tensor) else strings
            dataset = h5d.create(data_group, key, text_type, space, default_properties)
            dataset.write(h5s.ALL, h5s.ALL, np.array(strings, STRING_DTYPE).reshape(tensor.shape))
            extents.append(None)
            continue
        dtype = get_storage_dtype(tensor.dtype)
        dataset = h5d.create(data_group, key, h5t.py_create(dtype), space, no_fill_properties)
        size = tensor.size * dtype.itemsize
        extents.append((dataset.get_offset(), size) if size else None)
    return extents


def _create_properties(property_class: Any) -> Any:
    """Create a property list that disables timestamps, for deterministic output."""
    properties = h5p.create(property_class)
    properties.set_obj_track_times(False)
    return properties
