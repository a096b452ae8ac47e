"""Reads and writes the raw tensor files of ONE's tools. The model supplies dtypes and shapes."""

import math
import re
import struct
from collections.abc import Iterable
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.lfs import reject_lfs_pointer
from goldrun.base.text import format_shape
from goldrun.tensors.arrays import compute_packed_size, pack_array, unpack_array
from goldrun.tensors.ports import Port
from goldrun.tensors.values import Tensor, Value


def to_raw(value: Value) -> bytes:
    """Return the packed elements of a numeric tensor; raise GoldrunError for other values."""
    if not isinstance(value, Tensor) or value.dtype == "string":
        raise GoldrunError(f"'{value.name}' is not a tensor of numbers, so it has no raw form")
    return pack_array(value.array)


def from_raw(data: bytes, port: Port, source: object) -> Tensor:
    """Decode `data` as the tensor of `port`, inferring one dynamic dimension from the length."""
    reject_lfs_pointer(data, source)
    shape = _require_shape(port)
    static_bytes = _compute_byte_count(port)
    dynamic_dims = [dim for dim in shape if isinstance(dim, str)]
    if len(dynamic_dims) > 1:
        raise GoldrunError(
            f"{source}: raw bytes cannot tell the shape of '{port.name}', {format_shape(shape)}. "
            "Use a format that stores shapes"
        )
    dynamic_size = len(data) // max(1, static_bytes)
    sizes = [dim if isinstance(dim, int) else dynamic_size for dim in shape]
    if len(data) != compute_packed_size(port.dtype, math.prod(sizes)):
        qualifier = "a multiple of " if dynamic_dims else ""
        raise GoldrunError(
            f"{source} has {len(data):,} bytes, but '{port.name}' is {port.dtype} "
            f"{format_shape(shape)}: {qualifier}{static_bytes:,} bytes"
        )
    return Tensor(unpack_array(data, port.dtype, sizes), port.name, port.quantization)


def write_numbered_files(prefix: str, values: Iterable[Value]) -> None:
    """Write each value to the file `{prefix}{index}`.

    The prefix ends with a dot for onert_run, but not for circle-interpreter.
    """
    for index, value in enumerate(values):
        Path(f"{prefix}{index}").write_bytes(to_raw(value))


def read_numbered_files(prefix: str, ports: list[Port]) -> list[Value]:
    """Read the file `{prefix}{index}` for each port. Reject missing and surplus files."""
    paths = [Path(f"{prefix}{index}") for index in range(len(ports) + 1)]
    for path, port in zip(paths, ports, strict=False):
        if not path.is_file():
            raise GoldrunError(f"{path} is missing; it should hold '{port.name}'")
    name_pattern = re.compile(re.escape(paths[0].name[:-1]) + "([0-9]+)")
    for sibling in paths[0].parent.iterdir():
        if (match := name_pattern.fullmatch(sibling.name)) and int(match[1]) >= len(ports):
            raise GoldrunError(f"{sibling} is left over: the model has {len(ports)} such tensors")
    return [
        from_raw(path.read_bytes(), port, path) for path, port in zip(paths, ports, strict=False)
    ]


def concatenate_values(values: Iterable[Value]) -> bytes:
    """Return the raw bytes of all `values`, joined without headers or separators."""
    return b"".join(map(to_raw, values))


def split_values(data: bytes, ports: list[Port], source: object) -> list[Value]:
    """Decode `data` as the concatenated tensors of `ports`. `source` is named in errors."""
    reject_lfs_pointer(data, source)
    if len(ports) == 1:
        return [from_raw(data, ports[0], source)]
    sizes = [_compute_byte_count(port) for port in ports]
    if sum(sizes) != len(data):
        raise GoldrunError(
            f"{source} has {len(data):,} bytes, but the model's tensors take {sum(sizes):,}"
        )
    values: list[Value] = []
    offset = 0
    for port, size in zip(ports, sizes, strict=True):
        values.append(from_raw(data[offset : offset + size], port, source))
        offset += size
    return values


def encode_dump(inputs: list[Value], outputs: list[Value]) -> bytes:
    """Encode a tflite_run dump: the tensor count, an ID per tensor, the inputs and the outputs."""
    ids = [*range(len(inputs)), *range(len(outputs))]
    return struct.pack(f"=I{len(ids)}i", len(ids), *ids) + concatenate_values([*inputs, *outputs])


def decode_dump(
    data: bytes, inputs: list[Port], outputs: list[Port], source: object
) -> tuple[list[Value] | None, list[Value]]:
    """Decode a dump in any of tflite_run's three formats into inputs and outputs.

    The oldest format has no header and no inputs, which are then returned as None.
    """
    reject_lfs_pointer(data, source)
    ports = [*inputs, *outputs]
    header_size = 4 + 4 * len(ports)
    starts_with_count = data[:4] == struct.pack("=I", len(ports))
    if starts_with_count and len(data) == header_size + sum(map(_compute_byte_count, ports)):
        values = split_values(data[header_size:], ports, source)
        return values[: len(inputs)], values[len(inputs) :]
    return None, split_values(data, outputs, source)


def _require_shape(port: Port) -> tuple[int | str, ...]:
    """Return the shape of `port`, or raise GoldrunError if it has no raw representation."""
    if port.shape is None or port.containers or port.dtype in ("", "string"):
        raise GoldrunError(f"'{port.name}' has no fixed type and rank, so it has no raw form")
    return port.shape


def _compute_byte_count(port: Port) -> int:
    """Return the byte count with each dynamic dimension at 1, the size that ONE's tools use."""
    sizes = [dim if isinstance(dim, int) else 1 for dim in _require_shape(port)]
    return compute_packed_size(port.dtype, math.prod(sizes))
