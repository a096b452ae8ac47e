"""Pass messages between a job and its worker: a JSON header, then the tensors' bytes.

Pickle is unsuitable, since the two processes may have different versions of Python and numpy.
"""

import json
import socket
import struct
from typing import Any

import numpy as np

from goldrun.tensors.arrays import get_numpy_dtype, view_bytes
from goldrun.tensors.ports import Port, Quantization
from goldrun.tensors.values import Tensor, Value, get_structure, iterate_tensors, rebuild_value

HEADER_LENGTH = struct.Struct("<Q")
COALESCE_LIMIT_BYTES = 1 << 16  # fewer bytes are sent with the header, in one system call

Message = dict[str, Any]


def send_message(connection: socket.socket, message: Message, values: list[Value]) -> None:
    """Send `message` in a length-prefixed JSON header, then the bytes of `values`."""
    tensors = [tensor for value in values for _, tensor in iterate_tensors(value, "")]
    descriptors = [
        (
            tensor.dtype,
            tensor.shape,
            vars(tensor.quantization) if tensor.quantization else None,
            tensor.bare,
            tensor.array.reshape(-1).tolist() if tensor.dtype == "string" else None,
        )
        for tensor in tensors
    ]
    header = json.dumps([message, list(map(get_structure, values)), descriptors]).encode()
    framed_header = HEADER_LENGTH.pack(len(header)) + header
    buffers = [view_bytes(tensor.array) for tensor in tensors if tensor.dtype != "string"]
    if sum(map(len, buffers)) < COALESCE_LIMIT_BYTES:
        connection.sendall(b"".join([framed_header, *buffers]))
        return
    connection.sendall(framed_header)
    for buffer in buffers:
        connection.sendall(buffer)


def receive_message(connection: socket.socket) -> tuple[Message, list[Value]]:
    """Read one message and its values, or raise EOFError if the peer has disconnected."""
    (length,) = HEADER_LENGTH.unpack(
        _receive_into(connection, memoryview(bytearray(HEADER_LENGTH.size)))
    )
    header = _receive_into(connection, memoryview(bytearray(length)))
    message, structure, descriptors = json.loads(bytes(header))
    tensors = []
    for dtype, shape, quantization, bare, strings in descriptors:
        if strings is None:
            array = np.empty(shape, get_numpy_dtype(dtype))
            _receive_into(connection, view_bytes(array))
        else:
            array = np.array(strings, object).reshape(shape)
        tensors.append(Tensor(array, "", _decode_quantization(quantization), bare=bare))
    remaining = iter(tensors)
    return message, [rebuild_value(part, remaining) for part in structure]


def decode_port(fields: dict[str, Any]) -> Port:
    """Rebuild a Port from its JSON `fields`, converting lists to tuples."""
    return Port(
        fields["name"],
        fields["dtype"],
        None if fields["shape"] is None else tuple(fields["shape"]),
        _decode_quantization(fields["quantization"]),
        tuple(fields["containers"]),
    )


def _decode_quantization(fields: dict[str, Any] | None) -> Quantization | None:
    """Rebuild a Quantization from its JSON `fields`, or return None if there are none."""
    if not fields:
        return None
    return Quantization(tuple(fields["scale"]), tuple(fields["zero_point"]), fields["axis"])


def _receive_into(connection: socket.socket, buffer: memoryview) -> memoryview:
    """Fill and return `buffer`, or raise EOFError if the peer disconnects first."""
    offset = 0
    while offset < len(buffer):
        byte_count = connection.recv_into(buffer[offset:])
        if not byte_count:
            raise EOFError
        offset += byte_count
    return buffer
