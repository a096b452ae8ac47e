"""Locates the tensors in an HDF5 file, and rejects malformed or unsafe files."""

import math
from dataclasses import dataclass
from typing import Any

import h5py
import msgspec
import numpy as np
from h5py import h5d, h5g, h5l, h5o

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_list, get_natural_sort_key
from goldrun.tensors.arrays import get_dtype_name
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.hdf5.encoding import (
    FORMAT_VERSION,
    METADATA_DATASET,
    FileMetadata,
    TensorMetadata,
    get_storage_dtype,
)

MAX_TENSOR_BYTES = 256 << 30
MAX_TENSORS = 1_000_000
MAX_METADATA_BYTES = 256 << 20
# Deflate compresses by at most 1032:1. Above this ratio, a dataset is mostly unwritten fill.
MAX_EXPANSION_RATIO = 4096
EXPANSION_EXEMPT_BYTES = 64 << 20


@dataclass(frozen=True)
class DatasetInfo:
    """Describes the dataset of one tensor."""

    metadata: TensorMetadata
    shape: tuple[int, ...]
    storage_dtype: np.dtype[Any]
    offset: int | None  # None if chunked, compact, empty or text: only HDF5 can read those

    @property
    def byte_count(self) -> int:
        """Return the uncompressed size of the dataset's elements in their storage dtype."""
        return math.prod(self.shape) * self.storage_dtype.itemsize


def _open_member(group: Any, name: str) -> Any:
    """Open the member `name` of `group`, rejecting soft and external links."""
    if group.links.get_info(name.encode()).type != h5l.TYPE_HARD:
        raise GoldrunError(f"'{name}' is a link, which is not followed. Store the data in the file")
    return h5o.open(group, name.encode())


def open_value_group(file: Any) -> Any:
    """Open the group /value, which holds the tensors, or raise GoldrunError if absent."""
    group = _open_member(file, "value") if file.links.exists(b"value") else None
    if not isinstance(group, h5g.GroupID):
        raise GoldrunError("it has no group /value. Tensors belong in /value/0, /value/1, ...")
    return group


def open_numbered_members(group: Any) -> list[Any]:
    """Open the members of `group` in order, which must be named 0, 1, ... without gaps."""
    if len(group) > MAX_TENSORS:
        raise GoldrunError(f"it holds more than the limit of {MAX_TENSORS:,} tensors")
    encoded_names: list[bytes] = []
    group.links.iterate(encoded_names.append)
    names = {name.decode(errors="replace") for name in encoded_names}
    expected_names = [str(index) for index in range(len(names))]
    if names != set(expected_names):
        raise GoldrunError(
            f"/value must be numbered 0 to {len(names) - 1} without gaps, "
            f"and holds {format_list(sorted(names, key=get_natural_sort_key), 8)}"
        )
    return [_open_member(group, name) for name in expected_names]


def read_metadata(file: Any, tensor_count: int) -> FileMetadata | None:
    """Read goldrun's metadata, or return None for another tool's file."""
    if not file.links.exists(METADATA_DATASET.encode()):
        return None
    dataset = _open_member(file, METADATA_DATASET)
    if inspect_dataset(dataset, None).byte_count > MAX_METADATA_BYTES or dataset.shape != ():
        raise GoldrunError(f"/{METADATA_DATASET} is not goldrun's description of the tensors")
    text = np.empty((), dataset.dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, text)
    metadata = msgspec.json.decode(text.item(), type=FileMetadata)
    if metadata.format > FORMAT_VERSION:
        raise GoldrunError(
            f"it has format {metadata.format}, from a newer goldrun. Upgrade goldrun"
        )
    if len(metadata.tensors) != tensor_count:
        raise GoldrunError(
            f"/{METADATA_DATASET} describes {len(metadata.tensors)} tensors; "
            f"/value has {tensor_count}"
        )
    return metadata


def read_names(file: Any, tensor_count: int) -> list[str]:
    """Read the tensor names from the attributes of /name, empty where one is missing."""
    if not file.links.exists(b"name"):
        return [""] * tensor_count
    attributes = h5py.Group(_open_member(file, "name")).attrs
    names = [attributes.get(str(index), "") for index in range(tensor_count)]
    return [
        name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names
    ]


def _is_stored_as(dtype: str, storage_dtype: np.dtype[Any]) -> bool:
    """Return whether `storage_dtype` is the on-disk type of `dtype`, in any byte order."""
    return dtype in DTYPES and get_dtype_name(storage_dtype) == get_dtype_name(
        get_storage_dtype(dtype)
    )


def inspect_dataset(dataset: Any, metadata: TensorMetadata | None) -> DatasetInfo:
    """Validate `dataset` against `metadata` and the size limits, and return its description."""
    if not isinstance(dataset, h5d.DatasetID):
        raise GoldrunError(
            "/value holds groups, as a multi-record input set does. "
            "List such a file under a model's `cases`"
        )
    properties = dataset.get_create_plist()
    if properties.get_external_count() or properties.get_layout() == h5d.VIRTUAL:
        raise GoldrunError("a dataset keeps its data in another file. Store the data in the file")
    shape, storage_dtype = dataset.shape, dataset.dtype
    if shape is None or h5py.check_vlen_dtype(storage_dtype) not in (None, str, bytes):
        raise GoldrunError("a dataset has no shape, or rows of varying length")
    if metadata is None:
        metadata = TensorMetadata(get_dtype_name(storage_dtype), bare=True)
    elif not _is_stored_as(metadata.dtype, storage_dtype):
        raise GoldrunError(
            f"a dataset is stored as {storage_dtype} but described as {metadata.dtype}"
        )
    is_directly_readable = (
        metadata.dtype != "string"
        and properties.get_layout() == h5d.CONTIGUOUS
        and dataset.get_storage_size() > 0
        and dataset.get_type() == h5py.h5t.py_create(storage_dtype, logical=True)
    )
    offset = dataset.get_offset() if is_directly_readable else None
    info = DatasetInfo(metadata, shape, storage_dtype, offset)
    size = info.byte_count
    if size > MAX_TENSOR_BYTES:
        raise GoldrunError(
            f"a dataset declares {size >> 30:,} GiB; the limit is {MAX_TENSOR_BYTES >> 30}"
        )
    if size > max(EXPANSION_EXEMPT_BYTES, dataset.get_storage_size() * MAX_EXPANSION_RATIO):
        raise GoldrunError(f"a dataset declares {size:,} bytes that were never written")
    return info
