"""Converts between dtype names, numpy arrays and raw bytes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.tensors.dtypes import DTYPES, get_item_size

Array = np.ndarray[Any, np.dtype[Any]]


@functools.cache
def get_numpy_dtype(name: str) -> np.dtype[Any]:
    """Return the numpy dtype for dtype `name`, using ml_dtypes for those numpy lacks."""
    if DTYPES[name].native:
        return np.dtype(object if name == "string" else name)
    try:
        import ml_dtypes
    except ImportError:
        # A target's environment may have only numpy, and needs only an opaque type of this size.
        return np.dtype([(name, get_bits_dtype(name))])
    extension_dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return extension_dtype


def get_bits_dtype(name: str) -> np.dtype[Any]:
    """Return the unsigned integer dtype with the same item size as dtype `name`."""
    return np.dtype(f"u{get_item_size(name)}")


@functools.cache
def get_dtype_name(dtype: np.dtype[Any]) -> str:
    """Return goldrun's name for the numpy `dtype`, or raise GoldrunError if it has none."""
    if dtype.kind in "OUST":
        return "string"
    name = dtype.names[0] if dtype.names and len(dtype.names) == 1 else dtype.name
    if name not in DTYPES:
        raise GoldrunError(f"the element type {dtype} is not one that a model can take or give")
    return name


def normalize_array(data: Any) -> Array:
    """Return `data` as a C-contiguous array with native byte order and `str` strings.

    Runtimes silently misread any other array.
    """
    array = np.asarray(data)
    if get_dtype_name(array.dtype) == "string":
        if array.dtype.kind in "UT" or set(map(type, array.flat)) <= {str}:
            return array.astype(object, order="C", copy=False)
        return np.fromiter(map(_decode_string, array.flat), object, array.size).reshape(array.shape)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return np.asarray(array, order="C")


def _decode_string(item: object) -> str:
    """Return a bytes or str `item` as str, keeping invalid UTF-8 as surrogate escapes."""
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape")
    if isinstance(item, str):
        return str(item)
    raise GoldrunError(f"a tensor holds numbers or strings, not {type(item).__name__} objects")


def view_bytes(array: Array) -> memoryview:
    """Return the memory of a contiguous `array`, without copying it."""
    return array.reshape(-1).view(np.uint8).data


def compute_packed_size(dtype: str, element_count: int) -> int:
    """Return the byte count of `element_count` elements after `pack_array`."""
    return -(-element_count * DTYPES[dtype].bits // 8)


def pack_array(array: Array) -> bytes:
    """Serialize `array` as runtimes store it: sub-byte elements share a byte, lowest bits first."""
    bit_width = DTYPES[get_dtype_name(array.dtype)].bits
    if bit_width >= 8:
        return array.tobytes()
    bit_array = np.unpackbits(
        array.reshape(-1, 1).view(np.uint8), axis=1, count=bit_width, bitorder="little"
    )
    return np.packbits(bit_array, bitorder="little").tobytes()


def unpack_array(data: bytes | bytearray, dtype: str, shape: Sequence[int]) -> Array:
    """Deserialize bytes in the layout of `pack_array`."""
    bit_width = DTYPES[dtype].bits
    octets = np.frombuffer(data, np.uint8)
    if bit_width < 8:
        bit_array = np.unpackbits(octets, count=math.prod(shape) * bit_width, bitorder="little")
        octets = np.packbits(bit_array.reshape(-1, bit_width), axis=1, bitorder="little").ravel()
    return octets.view(get_numpy_dtype(dtype)).reshape(shape)
