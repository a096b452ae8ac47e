"""Reads the HDF5 tensor files of goldrun and of ONE's tools."""

import hashlib
import io
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.base.files import OpenFile
from goldrun.base.hashes import hash_file
from goldrun.base.lfs import reject_lfs_pointer, reject_lfs_pointer_file
from goldrun.tensors.arrays import Array, normalize_array
from goldrun.tensors.hdf5 import inspect
from goldrun.tensors.hdf5.encoding import MAX_CACHED_TEMPLATES, FileTemplate, from_storage_dtype
from goldrun.tensors.hdf5.inspect import DatasetInfo
from goldrun.tensors.hdf5.lazy_arrays import ChunkedArray, ContiguousArray
from goldrun.tensors.values import StoredArray, Structure, Tensor, Value, rebuild_value

MAX_EAGER_FILE_BYTES = 4 << 20
MAX_EAGER_DATASET_BYTES = 1 << 16
CHUNK_CACHE_BYTES = 64 << 20

# By file size.
_template_cache: dict[int, tuple[FileTemplate, list[Structure], list[DatasetInfo]]] = {}


class TensorFile:
    """Reads a small file into memory at once, and a large file's tensors lazily."""

    def __init__(self, path: Path | str) -> None:
        self._path = path
        try:
            descriptor = os.open(path, os.O_RDONLY)  # runs per case; file objects are slower
            try:
                size = os.fstat(descriptor).st_size
                self._content = (
                    os.read(descriptor, size + 1) if size <= MAX_EAGER_FILE_BYTES else None
                )
                if self._content is not None and len(self._content) != size:  # e.g. a pipe
                    self._content += io.FileIO(descriptor, closefd=False).readall()
            finally:
                os.close(descriptor)
        except OSError as error:
            raise GoldrunError(f"cannot read {path}: {error.strerror}") from error

    @property
    def path(self) -> Path:
        """Return the file's path as a `Path`, even if it was passed as a string."""
        return Path(self._path)

    def compute_sha256(self) -> str:
        """Return the file's hex SHA-256, from memory if its content is already loaded."""
        if self._content is None:
            return hash_file(self.path)
        return hashlib.sha256(self._content).hexdigest()

    def read_values(self) -> list[Value]:
        """Return all values in the file, bypassing HDF5 if a cached template matches it."""
        content = self._content
        if content is not None and (cached := _template_cache.get(len(content))):
            template, structure, infos = cached
            if template.matches(content):
                arrays = [_decode_contiguous(content, info) for info in infos]
                return _assemble_values(structure, infos, arrays)
        with _wrap_read_errors(self.path):
            return self._parse_file()

    def _parse_file(self) -> list[Value]:
        """Read the values through HDF5, and cache the file's template if it is reusable."""
        file = _open_file(self.path, self._content)
        datasets = inspect.open_numbered_members(inspect.open_value_group(file))
        if metadata := inspect.read_metadata(file, len(datasets)):
            structure = metadata.structure
            infos = list(map(inspect.inspect_dataset, datasets, metadata.tensors))
        else:
            structure = [["tensor", name, []] for name in inspect.read_names(file, len(datasets))]
            infos = [inspect.inspect_dataset(dataset, None) for dataset in datasets]
        source = OpenFile(self.path) if self._content is None else self._content
        arrays = [
            _load_array(self.path, source, dataset, info)
            for dataset, info in zip(datasets, infos, strict=True)
        ]
        values = _assemble_values(structure, infos, arrays)
        if isinstance(source, bytes) and all(info.offset is not None for info in infos):
            _cache_template(source, structure, infos)
        return values


def read_values(path: Path) -> list[Value]:
    """Return all values in the HDF5 file at `path`; large tensors are read on demand."""
    return TensorFile(path).read_values()


def count_records(path: Path) -> int:
    """Return the record count of one of ONE's input sets, or 1 for any other tensor file."""
    with _wrap_read_errors(path):
        return len(_open_records(_open_file(path, None))) or 1


def read_record(path: Path, index: int) -> list[Value]:
    """Read the record at `index` of an input set, or all values of any other tensor file."""
    with _wrap_read_errors(path):
        file = _open_file(path, None)
        if records := _open_records(file):
            return [
                Tensor(_read_dataset(dataset, inspect.inspect_dataset(dataset, None)), bare=True)
                for dataset in inspect.open_numbered_members(records[index])
            ]
    return read_values(path)


def _open_records(file: Any) -> list[Any]:
    """Return the record groups of an input set, or an empty list for any other file."""
    members = inspect.open_numbered_members(inspect.open_value_group(file))
    return members if all(isinstance(member, h5py.h5g.GroupID) for member in members) else []


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any read or parse error to a GoldrunError that names `path`."""
    try:
        yield
    except GoldrunError as error:
        raise GoldrunError(f"cannot read {path}: {error}") from error
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, msgspec.DecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            cause = os.strerror(error.errno)
        elif "signature not found" in str(error) or not path.stat().st_size:
            cause = "it is not an HDF5 file"
        else:
            cause = f"it is damaged or cut short ({error})"
        raise GoldrunError(f"cannot read {path}: {cause}") from error


def _open_file(path: Path, content: bytes | None) -> Any:
    """Return an HDF5 file ID for `content` if it is loaded, or else for `path`."""
    if content:
        reject_lfs_pointer(content, "it")
        if b"\x89HDF" not in content:
            raise GoldrunError("it is not an HDF5 file")
        return h5py.h5f.open_file_image(content)
    reject_lfs_pointer_file(path, "it")
    file = h5py.File(path, "r", locking=False, rdcc_nbytes=CHUNK_CACHE_BYTES, rdcc_nslots=100_003)
    return file.id


def _load_array(
    path: Path, source: bytes | OpenFile, dataset: Any, info: DatasetInfo
) -> Array | StoredArray:
    """Return the array of `dataset`, or a lazy reader if it is large."""
    if info.offset is None:
        if info.metadata.dtype == "string" or info.byte_count <= MAX_EAGER_DATASET_BYTES:
            return _read_dataset(dataset, info)
        return ChunkedArray(path, h5py.Dataset(dataset), info.metadata.dtype)
    if isinstance(source, bytes):
        return _decode_contiguous(source, info)
    return ContiguousArray(source, info.offset, info.shape, info.storage_dtype, info.metadata.dtype)


def _decode_contiguous(content: bytes, info: DatasetInfo) -> Array:
    """Decode a contiguous dataset directly from the file's `content`, bypassing HDF5."""
    raw_array = np.frombuffer(content, info.storage_dtype, math.prod(info.shape), info.offset or 0)
    array = from_storage_dtype(raw_array, info.metadata.dtype).reshape(info.shape)
    return array if array.flags.aligned else array.copy()


def _read_dataset(dataset: Any, info: DatasetInfo) -> Array:
    """Read all of `dataset` through HDF5, and decode its storage dtype or strings."""
    raw_array = np.asarray(h5py.Dataset(dataset)[...])
    if info.metadata.dtype != "string":
        return from_storage_dtype(raw_array, info.metadata.dtype)
    strings = normalize_array(raw_array)
    if info.metadata.escaped:
        return np.array(list(map(json.loads, strings.flat)), object).reshape(info.shape)
    return strings


def _assemble_values(
    structure: list[Structure], infos: list[DatasetInfo], arrays: Sequence[Array | StoredArray]
) -> list[Value]:
    """Wrap `arrays` as tensors, and nest them in the containers that `structure` lists."""
    tensors = iter(
        [
            Tensor(array, "", info.metadata.quantization, bare=info.metadata.bare)
            for info, array in zip(infos, arrays, strict=True)
        ]
    )
    try:
        values = [rebuild_value(value_structure, tensors) for value_structure in structure]
    except StopIteration:
        raise GoldrunError("its description names more tensors than /value holds") from None
    if next(tensors, None) is not None:
        raise GoldrunError("/value holds more tensors than its description names")
    return values


def _cache_template(content: bytes, structure: list[Structure], infos: list[DatasetInfo]) -> None:
    """Cache the layout of `content`, so that files of that layout need no HDF5 parsing."""
    if len(_template_cache) >= MAX_CACHED_TEMPLATES:
        _template_cache.clear()
    template = FileTemplate.from_extents(
        [(info.offset or 0, info.byte_count) for info in infos],
        len(content),
        lambda offset, length: content[offset : offset + length],
    )
    _template_cache[len(content)] = (template, structure, infos)
