"""Read real inputs from files, and validate them against the model's inputs."""

import re
from pathlib import Path

import numpy as np

from goldrun.analysis.inputs.infer import MAX_CASE_BYTES
from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.base.text import format_count, format_list, format_shape, get_natural_sort_key
from goldrun.tensors import raw
from goldrun.tensors.arrays import Array, get_numpy_dtype
from goldrun.tensors.dtypes import DTYPES, get_item_size
from goldrun.tensors.files import TENSOR_SUFFIXES, read_tensor_file
from goldrun.tensors.hdf5 import HDF5_SUFFIXES
from goldrun.tensors.ports import Port
from goldrun.tensors.values import Tensor, Value, rename_value

RAW_SUFFIX = re.compile(r"(\.(bin|raw|dat|input|in|)[0-9]*)?")


def read_case(
    files: dict[str, str], ports: list[Port], record: int = 0, whole: bool = True
) -> list[Value]:
    """Read a case's inputs, which may be incomplete unless `whole` is true.

    `files` maps an input name to its file, or "" to one file or directory with all inputs.
    """
    conform = conform_inputs if whole else conform_partial_inputs
    if "" in files:
        return conform(_read_path(Path(files[""]), ports, record), ports, files[""])
    by_name = {port.name: port for port in ports}
    values = []
    for name, path in files.items():
        if name not in by_name:
            raise GoldrunError(f"the model has no input '{name}'. {suggest_name(name, by_name)}")
        file_values = _read_path(Path(path), [by_name[name]], 0)
        values += conform_inputs(
            [rename_value(value, "") for value in file_values], [by_name[name]], path
        )
    return conform(values, ports, format_list(files.values()))


def _read_path(path: Path, ports: list[Port], record: int) -> list[Value]:
    """Read the values in a .pb directory, a tensor file or a raw file at `path`."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return read_pb_directory(path, "input", ports)
    if suffix not in HDF5_SUFFIXES and path.stat().st_size > MAX_CASE_BYTES:
        raise GoldrunError(f"{path} exceeds the limit of {MAX_CASE_BYTES >> 30} GiB for a case")
    if suffix in TENSOR_SUFFIXES:
        return read_tensor_file(path, ports[0] if ports else None, record, MAX_CASE_BYTES)
    if not RAW_SUFFIX.fullmatch(suffix):
        # With a dynamic dimension, the bytes of a text or image file would be accepted as a tensor.
        raise GoldrunError(
            f"{path} is not a tensor file. Save it as .npz, .npy, .h5 or .pb; raw bytes go in a "
            ".bin, .raw, .dat or .input file"
        )
    return raw.split_values(path.read_bytes(), ports, path)


def read_pb_directory(directory: Path, stem: str, ports: list[Port]) -> list[Value]:
    """Read `{stem}_0.pb`, `{stem}_1.pb`, ..., keeping their names only if all are in `ports`."""
    from goldrun.tensors.onnx_pb import read_pb

    paths = sorted(directory.glob(f"{stem}_*.pb"), key=lambda path: get_natural_sort_key(path.name))
    values = [read_pb(path, ports[i] if i < len(ports) else None) for i, path in enumerate(paths)]
    if {value.name for value in values} <= {port.name for port in ports}:
        return values
    return [rename_value(value, "") for value in values]


def match_to_ports(
    values: list[Value], ports: list[Port], source: object, direction: str
) -> list[Value]:
    """Order and name `values` like `ports`, matching by name if they have names, else by index."""
    names = [port.name for port in ports]
    by_name = {value.name: value for value in values}
    if all(by_name) and set(by_name) == set(names):
        return [by_name[name] for name in names]
    if len(values) == len(ports) and (len(ports) == 1 or not any(by_name)):
        return [rename_value(value, name) for value, name in zip(values, names, strict=True)]
    contents = (
        format_list(by_name) if all(by_name) and by_name else format_count(len(values), "tensor")
    )
    raise GoldrunError(
        f"{source} holds {contents}, but the model's {direction}s are {format_list(names, 20)}"
    )


def conform_inputs(values: list[Value], ports: list[Port], source: object) -> list[Value]:
    """Return `values` in the order and dtypes of `ports`, or raise GoldrunError on a mismatch."""
    return [
        _conform_tensor(value, port, source)
        if isinstance(value, Tensor) and not port.containers
        else value
        for value, port in zip(match_to_ports(values, ports, source, "input"), ports, strict=True)
    ]


def conform_partial_inputs(values: list[Value], ports: list[Port], source: object) -> list[Value]:
    """Apply `conform_inputs`, but allow `values` that have port names to omit some of `ports`."""
    names = {value.name for value in values}
    named_ports = [port for port in ports if port.name in names]
    return conform_inputs(
        values, named_ports if values and len(named_ports) == len(values) else ports, source
    )


def _conform_tensor(tensor: Tensor, port: Port, source: object) -> Tensor:
    """Validate the size and shape of `tensor`, and convert it to the dtype of `port`."""
    if tensor.size * get_item_size(tensor.dtype) > MAX_CASE_BYTES:
        raise GoldrunError(f"{source} exceeds the limit of {MAX_CASE_BYTES >> 30} GiB for a case")
    declared = tensor.shape if port.shape is None else port.shape
    if tensor.dtype == "uint8" and len(tensor.shape) == 1 and tensor.bare:
        matches_port = port.dtype in ("uint8", "bool") and len(declared) == 1
        if not matches_port:  # the tensor's bytes, as in ONE's raw input sets
            return raw.from_raw(tensor.array.tobytes(), port, source)
    if len(declared) != len(tensor.shape) or any(
        isinstance(dim, int) and dim != size
        for dim, size in zip(declared, tensor.shape, strict=True)
    ):
        raise GoldrunError(
            f"{source}: '{port.name}' has the shape {format_shape(tensor.shape)}, "
            f"but the model takes {format_shape(dim or '?' for dim in declared)}"
        )
    array = tensor.array
    if port.dtype and tensor.dtype != port.dtype:
        array = _convert_dtype(tensor, port, source)
    return Tensor(array, port.name, port.quantization)


def _convert_dtype(tensor: Tensor, port: Port, source: object) -> Array:
    """Cast within a dtype kind, as NumPy saves 64 bits by default. Reject a cast that overflows."""
    actual, expected = DTYPES[tensor.dtype].kind, DTYPES[port.dtype].kind
    if actual == expected == "float" or {actual, expected} <= {"int", "bool"}:
        with np.errstate(over="ignore"):
            array = tensor.array.astype(get_numpy_dtype(port.dtype))
        if actual == "float" and np.array_equal(np.isfinite(array), np.isfinite(tensor.array)):
            return array
        if actual != "float" and np.array_equal(array, tensor.array):
            return array
    raise GoldrunError(
        f"{source}: '{port.name}' is {tensor.dtype}, and the model takes {port.dtype}. "
        "Save it in that type"
    )
