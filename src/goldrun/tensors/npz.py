"""Reads and writes NumPy's .npy and .npz files, without ever unpickling."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.base.lfs import reject_lfs_pointer_file
from goldrun.tensors.arrays import get_bits_dtype, get_numpy_dtype
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.hdf5.encoding import FORMAT_VERSION, FileMetadata, TensorMetadata
from goldrun.tensors.values import Tensor, Value, get_structure, iterate_tensors, rebuild_value

METADATA_KEY = "__goldrun__"  # written only if plain arrays would lose a dtype or a container


def read_numpy(path: Path, max_bytes: int | None = None) -> list[Value]:
    """Read a .npy or .npz file, whose arrays may declare at most `max_bytes` in total."""
    reject_lfs_pointer_file(path)
    try:
        _check_declared_sizes(path, max_bytes)
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return [Tensor(loaded, bare=True)]
        with loaded:
            arrays = {name: loaded[name] for name in loaded.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        is_pickled = "pickle" in str(error).lower()
        cause = "it is not plain arrays, and goldrun never unpickles" if is_pickled else error
        raise GoldrunError(f"cannot read {path}: {cause}") from error
    if METADATA_KEY not in arrays:
        is_unnamed = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
        return [
            Tensor(array, "" if is_unnamed else name, bare=True) for name, array in arrays.items()
        ]
    metadata = msgspec.json.decode(arrays.pop(METADATA_KEY).item(), type=FileMetadata)
    tensors = (
        Tensor(
            array if DTYPES[leaf.dtype].native else array.view(get_numpy_dtype(leaf.dtype)),
            quantization=leaf.quantization,
        )
        for array, leaf in zip(arrays.values(), metadata.tensors, strict=True)
    )
    return [rebuild_value(structure, tensors) for structure in metadata.structure]


def _check_declared_sizes(path: Path, max_bytes: int | None) -> None:
    """Validate the array headers, since NumPy allocates what they declare before it reads."""
    total_bytes = 0
    for stream, stream_bytes in _open_array_streams(path):
        if stream.read(len(np.lib.format.MAGIC_PREFIX)) != np.lib.format.MAGIC_PREFIX:
            raise ValueError("it is not in NumPy's array format, and may be pickled")
        if stream.read(2) == b"\x01\x00":
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
        declared_bytes = math.prod(shape) * dtype.itemsize
        total_bytes += declared_bytes
        if max_bytes is not None and total_bytes > max_bytes:
            raise GoldrunError(
                f"{path} declares {total_bytes:,} bytes, past the limit of {max_bytes >> 30} GiB"
            )
        stored_bytes = stream_bytes - stream.tell()
        if declared_bytes > stored_bytes and not dtype.hasobject:
            raise ValueError(
                f"an array declares {declared_bytes:,} bytes, but only {stored_bytes:,} are stored"
            )


def _open_array_streams(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    """Yield a .npy file, or each member of a .npz file, with its uncompressed size."""
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        if not is_archive:
            yield file, path.stat().st_size
            return
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                with archive.open(member) as stream:
                    yield stream, member.file_size


def write_npz(path: Path, values: list[Value]) -> None:
    """Write one array per tensor, plus metadata if a dtype or container needs it."""
    arrays, tensor_metadata = {}, []
    for index, value in enumerate(values):
        for label, tensor in iterate_tensors(value, value.name or f"arr_{index}"):
            array = tensor.array
            if tensor.dtype == "string":
                array = array.astype(str)
            elif not DTYPES[tensor.dtype].native:
                array = array.view(get_bits_dtype(tensor.dtype))
            arrays[label] = array
            tensor_metadata.append(TensorMetadata(tensor.dtype, tensor.quantization))
    if not all(isinstance(value, Tensor) and DTYPES[value.dtype].native for value in values):
        structure = [get_structure(value) for value in values]
        metadata = FileMetadata(FORMAT_VERSION, structure, tensor_metadata)
        arrays[METADATA_KEY] = np.array(msgspec.json.encode(metadata))
    # Not np.savez: its keywords would clash with a tensor named "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
