"""Convert a golden's inputs for a variant, and the variant's outputs back for comparison."""

from typing import TypeGuard

import numpy as np

from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.runtimes.protocol import bind
from goldrun.runtimes.runnable import PortChange, Variant
from goldrun.tensors.arrays import get_numpy_dtype
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.ports import Port, Quantization
from goldrun.tensors.quantize import dequantize, quantize
from goldrun.tensors.values import Tensor, Value, rename_value

UNCHANGED = PortChange()


def convert_inputs(inputs: list[Value], variant: Variant) -> list[Value]:
    """Drop, transpose and rename the original model's `inputs` as `variant` specifies."""
    _validate_port_names("inputs", variant.inputs, [value.name for value in inputs])
    converted = []
    for value in inputs:
        change = variant.inputs.get(value.name, UNCHANGED)
        if change.drop:
            continue
        name = "" if variant.pair_by == "position" else change.name or value.name
        converted.append(rename_value(_permute_axes(value, change), name))
    return converted


def convert_input_dtypes(inputs: list[Value], ports: list[Port], variant: Variant) -> list[Value]:
    """Quantize or cast float `inputs` to the dtypes of `ports`, as `variant` specifies."""
    converted = []
    bound_inputs = bind(inputs, [port.name for port in ports])
    for port, value in zip(ports, bound_inputs.values(), strict=True):
        if variant.quantize and port.quantization and _is_float(value):
            value = quantize(value, port.dtype, port.quantization)
        converted.append(_cast_float(value, port.dtype) if variant.cast else value)
    return converted


def suggest_dtype_setting(inputs: list[Value], ports: list[Port]) -> str:
    """Return the variant setting to suggest if a float input's port has another dtype, or ""."""
    if len(inputs) != len(ports):
        return ""
    for value, port in zip(inputs, ports, strict=True):
        if _is_float(value) and port.dtype not in ("", value.dtype):
            key = "quantize" if port.quantization else "cast"
            return (
                f"\n'{port.name}' takes {port.dtype}, and the golden's input is {value.dtype}. "
                f"List this file as a variant with `{key}: true`"
            )
    return ""


def _is_float(value: Value) -> TypeGuard[Tensor]:
    """Return whether `value` is a tensor with a floating-point dtype."""
    return isinstance(value, Tensor) and DTYPES[value.dtype].kind == "float"


def _cast_float(value: Value, dtype: str) -> Value:
    """Cast `value` to `dtype` if both are floating-point, or else return it unchanged."""
    if not _is_float(value) or "float" not in dtype:
        return value
    with np.errstate(over="ignore"):
        return Tensor(value.array.astype(get_numpy_dtype(dtype)), value.name)


def apply_port_metadata(value: Value, port: Port | None) -> Value:
    """Apply the bool dtype or the quantization of `port`, which a runtime or file may omit."""
    if port is None or not isinstance(value, Tensor) or value.quantization:
        return value
    if value.bare and port.dtype == "bool" and value.dtype in ("uint8", "int8"):
        return Tensor(value.array != 0, value.name)
    return Tensor(value.data, value.name, port.quantization if port.dtype == value.dtype else None)


def convert_outputs(outputs: list[Value], variant: Variant, ports: list[Port]) -> list[Value]:
    """Rename, dequantize, cast and transpose `outputs` to match the original `ports`."""
    names = [port.name for port in ports]
    _validate_port_names("outputs", variant.outputs, names)
    original_names = {change.name: name for name, change in variant.outputs.items() if change.name}
    dtypes = {port.name: port.dtype for port in ports}
    converted = []
    for index, value in enumerate(outputs):
        is_by_position = variant.pair_by == "position" and index < len(names)
        name = names[index] if is_by_position else original_names.get(value.name, value.name)
        if variant.quantize and isinstance(value, Tensor) and "float" in dtypes.get(name, ""):
            value = dequantize(value, dtypes[name])
        if variant.cast:
            value = _cast_float(value, dtypes.get(name, ""))
        converted.append(
            _permute_axes(rename_value(value, name), variant.outputs.get(name, UNCHANGED))
        )
    return converted


def _permute_axes(value: Value, change: PortChange) -> Value:
    """Transpose `value` and its quantization axis by `change.permute`, if that is set."""
    if change.permute is None:
        return value
    if not isinstance(value, Tensor) or len(value.shape) != len(change.permute):
        subject = "a container"
        if isinstance(value, Tensor):
            subject = f"'{value.name}' of {len(value.shape)} axes"
        raise GoldrunError(f"variants: permute {list(change.permute)} does not fit {subject}")
    quantization = value.quantization
    if quantization and quantization.axis is not None:
        axis = change.permute.index(quantization.axis % len(change.permute))
        quantization = Quantization(quantization.scale, quantization.zero_point, axis)
    return Tensor(value.array.transpose(change.permute), value.name, quantization, bare=value.bare)


def _validate_port_names(side: str, changes: dict[str, PortChange], names: list[str]) -> None:
    """Raise GoldrunError if a key of `changes` is not among the original's port `names`."""
    for name in changes:
        if name not in names:
            raise GoldrunError(
                f"variants: {side}: the original model has no '{name}'. {suggest_name(name, names)}"
            )
