"""Reads and writes a tensor as comma-separated numbers, the format of tflite-micro's tests."""

import math
from pathlib import Path

import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.base.lfs import reject_lfs_pointer_file
from goldrun.base.text import format_shape
from goldrun.tensors import raw
from goldrun.tensors.arrays import get_numpy_dtype, pack_array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.ports import Port
from goldrun.tensors.values import Tensor, Value


def read_numbers(path: Path, port: Port) -> Tensor:
    """Read elements in C order, ignoring line breaks. `port` supplies the dtype and the shape."""
    reject_lfs_pointer_file(path)
    tokens = path.read_text(encoding="utf-8-sig", errors="replace").replace(",", " ").split()
    kind = DTYPES[port.dtype].kind if port.dtype else ""
    if kind not in ("int", "bool", "float"):
        raise GoldrunError(f"'{port.name}' does not hold plain numbers, so it has no CSV form")
    try:
        numbers = list(map(float if kind == "float" else int, tokens))
        array = np.array(numbers, get_numpy_dtype(port.dtype))
    except (ValueError, OverflowError) as error:
        raise GoldrunError(f"{path} should hold {port.dtype} between commas: {error}") from error
    static_size = math.prod(dim for dim in port.shape or () if isinstance(dim, int))
    if port.shape and all(isinstance(dim, int) for dim in port.shape) and array.size != static_size:
        raise GoldrunError(
            f"{path} has {array.size:,} numbers, but '{port.name}' is {format_shape(port.shape)}"
        )
    return raw.from_raw(pack_array(array), port, path)


def write_numbers(path: Path, value: Value) -> None:
    """Write the elements of `value` to `path` in C order, as one comma-separated line."""
    if not isinstance(value, Tensor) or DTYPES[value.dtype].kind not in ("int", "bool", "float"):
        raise GoldrunError(f"'{value.name}' does not hold plain numbers, so it has no CSV form")
    python_type = float if DTYPES[value.dtype].kind == "float" else int
    path.write_text(",".join(repr(python_type(number)) for number in value.array.flat) + "\n")
