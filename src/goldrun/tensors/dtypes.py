"""Describes the element types by name. Does not import numpy, so that planning starts quickly."""

from typing import Literal, NamedTuple

Kind = Literal["float", "int", "bool", "complex", "string"]


class DType(NamedTuple):
    kind: Kind
    bits: int
    onnx: int  # its number in TensorProto.DataType
    mantissa_bits: int = 0
    native: bool = True  # False: numpy has it only through ml_dtypes


DTYPES: dict[str, DType] = {
    "float32": DType("float", 32, 1, 23),
    "uint8": DType("int", 8, 2),
    "int8": DType("int", 8, 3),
    "uint16": DType("int", 16, 4),
    "int16": DType("int", 16, 5),
    "int32": DType("int", 32, 6),
    "int64": DType("int", 64, 7),
    "string": DType("string", 64, 8),
    "bool": DType("bool", 8, 9),
    "float16": DType("float", 16, 10, 10),
    "float64": DType("float", 64, 11, 52),
    "uint32": DType("int", 32, 12),
    "uint64": DType("int", 64, 13),
    "complex64": DType("complex", 64, 14, 23),
    "complex128": DType("complex", 128, 15, 52),
    "bfloat16": DType("float", 16, 16, 7, native=False),
    "float8_e4m3fn": DType("float", 8, 17, 3, native=False),
    "float8_e4m3fnuz": DType("float", 8, 18, 3, native=False),
    "float8_e5m2": DType("float", 8, 19, 2, native=False),
    "float8_e5m2fnuz": DType("float", 8, 20, 2, native=False),
    "uint4": DType("int", 4, 21, native=False),
    "int4": DType("int", 4, 22, native=False),
    "float4_e2m1fn": DType("float", 4, 23, 1, native=False),
    "float8_e8m0fnu": DType("float", 8, 24, 0, native=False),
    "uint2": DType("int", 2, 25, native=False),
    "int2": DType("int", 2, 26, native=False),
    "float6_e2m3fn": DType("float", 6, 27, 3, native=False),
    "float6_e3m2fn": DType("float", 6, 28, 2, native=False),
}
DTYPE_NAMES_BY_ONNX_TYPE = {dtype.onnx: name for name, dtype in DTYPES.items()}


def get_item_size(name: str) -> int:
    """Return the byte count of one unpacked element of dtype `name`."""
    return max(1, DTYPES[name].bits // 8)


def get_integer_range(name: str) -> tuple[int, int]:
    """Return the inclusive minimum and maximum of an integer or bool dtype."""
    if name == "bool":
        return 0, 1
    value_count = 1 << DTYPES[name].bits
    minimum = 0 if name.startswith("u") else -value_count // 2
    return minimum, minimum + value_count - 1
