"""Reads and writes ONNX test data files, which hold one protobuf message each."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from goldrun.base.errors import GoldrunError
from goldrun.base.lfs import reject_lfs_pointer_file
from goldrun.tensors.arrays import pack_array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.ports import Port
from goldrun.tensors.values import Absent, Map, Sequence, Tensor, Value, rename_value

MESSAGE_TYPES: dict[str, Any] = {
    "tensor": onnx.TensorProto,
    "sequence": onnx.SequenceProto,
    "map": onnx.MapProto,
    "optional": onnx.OptionalProto,
}


def read_pb(path: Path, port: Port | None = None) -> Value:
    """Read one value. `port` selects the message type, which the file does not record."""
    reject_lfs_pointer_file(path)
    message = MESSAGE_TYPES[port.containers[0] if port and port.containers else "tensor"]()
    try:
        message.ParseFromString(path.read_bytes())
        return rename_value(_from_message(message), message.name)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise GoldrunError(f"cannot read {path} as ONNX test data: {error}") from error


def write_pb(path: Path, value: Value, port: Port | None) -> None:
    """Write `value` as one protobuf message, wrapped in an optional if `port` declares one."""
    message = _to_message(value)
    if port and port.containers[:1] == ("optional",) and not isinstance(value, Absent):
        kind = type(value).__name__.lower()
        message = onnx.OptionalProto(**{"elem_type": kind.upper(), f"{kind}_value": message})
    message.name = value.name
    path.write_bytes(message.SerializeToString())


def _from_message(message: Any) -> Value:
    """Convert an ONNX tensor, sequence, map or optional message to an unnamed Value."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("it keeps its data in another file")
        return Tensor(numpy_helper.to_array(message))
    if isinstance(message, onnx.SequenceProto):
        items = [*message.tensor_values, *message.sequence_values, *message.map_values]
        return Sequence([_from_message(item) for item in [*items, *message.optional_values]])
    if isinstance(message, onnx.MapProto):
        keys = np.array(list(message.string_keys or message.keys))
        values = np.array([numpy_helper.to_array(item) for item in message.values.tensor_values])
        order = keys.argsort()
        return Map(Tensor(keys[order]), Tensor(values[order]))
    for field in ("tensor_value", "sequence_value", "map_value", "optional_value"):
        if message.HasField(field):
            return _from_message(getattr(message, field))
    return Absent()


def _to_message(value: Value) -> Any:
    """Convert `value` to an unnamed ONNX tensor, sequence, map or optional message."""
    if isinstance(value, Tensor):
        tensor = onnx.TensorProto(dims=value.shape, data_type=DTYPES[value.dtype].onnx)
        if value.dtype == "string":
            strings = value.array.flat
            tensor.string_data.extend(text.encode(errors="surrogateescape") for text in strings)
        else:
            tensor.raw_data = pack_array(value.array)
        return tensor
    if isinstance(value, Sequence):
        kind = type(value.items[0]).__name__.lower() if value.items else "tensor"
        fields: dict[str, Any] = {f"{kind}_values": [_to_message(item) for item in value.items]}
        return onnx.SequenceProto(elem_type=getattr(onnx.SequenceProto, kind.upper()), **fields)
    if isinstance(value, Map):
        keys = value.keys.array.tolist()
        items = Sequence([Tensor(item) for item in value.values.array])
        key_type = DTYPES[value.keys.dtype].onnx
        map_message = onnx.MapProto(key_type=key_type, values=_to_message(items))
        if value.keys.dtype == "string":
            map_message.string_keys.extend(key.encode() for key in keys)
        else:
            map_message.keys.extend(keys)
        return map_message
    return onnx.OptionalProto()
