"""Reads large datasets block by block, so that memory use is bounded."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.base.files import OpenFile
from goldrun.tensors.arrays import Array, get_numpy_dtype
from goldrun.tensors.hdf5.encoding import from_storage_dtype
from goldrun.tensors.values import StoredArray

MAX_SLAB_ELEMENTS = 1 << 22
MAX_READ_BYTES = 1 << 30  # one system call reads at most 2 GiB


class ContiguousArray(StoredArray):
    """Reads a contiguous dataset directly from the file, bypassing HDF5."""

    def __init__(
        self,
        file: OpenFile,
        offset: int,
        shape: tuple[int, ...],
        storage_dtype: np.dtype[Any],
        dtype: str,
    ) -> None:
        self.shape, self.dtype = shape, get_numpy_dtype(dtype)
        self._file, self._offset = file, offset
        self._storage_dtype, self._dtype_name = storage_dtype, dtype

    def read(self, start: int, stop: int) -> Array:
        """Read flat indices `start` to `stop` with `preadv`, and convert their dtype."""
        octets = np.empty((stop - start) * self._storage_dtype.itemsize, np.uint8)
        position = self._offset + start * self._storage_dtype.itemsize
        for offset in range(0, octets.size, MAX_READ_BYTES):
            buffer = octets[offset : offset + MAX_READ_BYTES]
            if os.preadv(self._file.descriptor, [buffer.data], position + offset) != buffer.size:
                raise GoldrunError(f"{self._file.path} is cut short")
        return from_storage_dtype(octets.view(self._storage_dtype), self._dtype_name)


class ChunkedArray(StoredArray):
    """Reads a dataset through HDF5, in slabs that are consecutive in C order."""

    def __init__(self, path: Path, dataset: Any, dtype: str) -> None:
        self.shape, self.dtype = dataset.shape, get_numpy_dtype(dtype)
        self._path, self._dataset, self._dtype_name = path, dataset, dtype
        self._slab_start, self._slab = 0, np.empty(0, self.dtype)

    def read(self, start: int, stop: int) -> Array:
        """Return flat indices `start` to `stop`, loading each slab that is not cached."""
        parts = []
        while start < stop:
            if not self._slab_start <= start < self._slab_start + self._slab.size:
                self._load_slab(start)
            parts.append(self._slab[start - self._slab_start : stop - self._slab_start])
            start += parts[-1].size
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _load_slab(self, flat_index: int) -> None:
        """Cache a slab that starts with the row containing `flat_index`."""
        axis = next(
            axis
            for axis in range(len(self.shape))
            if math.prod(self.shape[axis + 1 :]) <= MAX_SLAB_ELEMENTS
        )
        row_size = math.prod(self.shape[axis + 1 :])
        indices = np.unravel_index(flat_index // row_size, self.shape[: axis + 1])
        *outer_indices, first_row = map(int, indices)
        rows = slice(first_row, first_row + MAX_SLAB_ELEMENTS // row_size)
        try:
            slab = self._dataset[(*outer_indices, rows)]
        except OSError as error:
            raise GoldrunError(f"{self._path} is damaged: {error}") from error
        self._slab_start = flat_index // row_size * row_size
        self._slab = from_storage_dtype(slab.reshape(-1), self._dtype_name)
