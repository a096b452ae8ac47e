"""Run models with OpenVINO, in float32 unless the settings request another precision."""

import importlib
import sys
from typing import Any

import numpy as np

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.openvino.plugin import ACCURACY_MODE, EXECUTION_MODE, PLUGIN, PRECISION_HINT
from goldrun.runtimes.precision import PRECISION_KEY, REDUCED_PRESETS, REQUESTED_PRECISION_KEY
from goldrun.runtimes.protocol import Load, bind
from goldrun.tensors.arrays import get_numpy_dtype
from goldrun.tensors.values import Tensor, Value

# Importing openvino imports its converter, which sends a usage event. It works without these.
for _module in ("openvino.tools.ovc", "openvino_telemetry"):
    sys.modules[_module] = None  # type: ignore[assignment]
ov: Any = importlib.import_module("openvino")


class OpenVino:
    def __init__(self, load: Load) -> None:
        self._device = load.settings.get("device", "CPU")
        self._requested_precision = PLUGIN.get_requested_precision(load.settings)
        options: dict[str, Any] = {PRECISION_HINT: self._requested_precision}
        if self._requested_precision == "f32":
            options |= ACCURACY_MODE
        core = ov.Core()
        if self._device == "CPU":
            options |= {"INFERENCE_NUM_THREADS": load.threads, "ENABLE_CPU_PINNING": False}
        elif self._device.startswith("AUTO"):
            # Otherwise the CPU runs the first cases, while the selected device compiles.
            options |= {"ENABLE_STARTUP_FALLBACK": False, "ENABLE_RUNTIME_FALLBACK": False}
        options |= load.settings.get("options", {})
        self._model = core.compile_model(core.read_model(load.path), self._device, options)
        self._precision = _get_precision(self._model)
        if self._precision == "f32" and EXECUTION_MODE not in options:
            # The device substituted f32, so the float32 tolerance applies and needs this mode.
            del self._model
            options |= ACCURACY_MODE
            self._model = core.compile_model(core.read_model(load.path), self._device, options)
            self._precision = _get_precision(self._model)
        self._load = load
        self._request = self._model.create_infer_request()

    def describe(self) -> dict[str, str]:
        """Return the version, device and actual precision, and the requested if different."""
        metadata = {"version": ov.get_version(), "device": self._device}
        if self._precision:
            metadata[PRECISION_KEY] = self._precision
        if self._precision != self._requested_precision:
            metadata[REQUESTED_PRECISION_KEY] = self._requested_precision
        if PRECISION_HINT not in self._model.get_property("SUPPORTED_PROPERTIES"):
            # A virtual device, such as AUTO, delegates the model to other devices.
            metadata["ran on"] = ", ".join(self._model.get_property("EXECUTION_DEVICES"))
        return metadata

    def run(self, inputs: list[Value]) -> list[Value]:
        provided_names = {value.name for value in inputs}
        input_names = [_select_name(port, provided_names) for port in self._model.inputs]
        output_names = list(map(_get_output_name, self._model.outputs))
        # Removing a node, such as Dropout, moves its name to an input, but preserves the order.
        if len(input_names) == len(self._load.inputs):
            input_names = [port.name for port in self._load.inputs]
        if len(output_names) == len(self._load.outputs):
            output_names = [port.name for port in self._load.outputs]
        self._request.reset_state()
        for port, value in zip(self._model.inputs, bind(inputs, input_names).values(), strict=True):
            self._request.set_tensor(port, _to_openvino(value, port))
        self._request.infer()
        return [
            Tensor(_from_openvino(self._request.get_tensor(port)), name)
            for port, name in zip(self._model.outputs, output_names, strict=True)
        ]


def _get_precision(compiled_model: Any) -> str:
    """Return the precision that `compiled_model` computes in, or "" if it reports none.

    The requested precision is a hint: a device that lacks the type substitutes another. If several
    devices run the model, the result is the lowest of their precisions.
    """
    supported = compiled_model.get_property("SUPPORTED_PROPERTIES")
    if PRECISION_HINT not in supported and "DEVICE_PROPERTIES" in supported:
        devices = compiled_model.get_property("DEVICE_PROPERTIES").values()  # AUTO, HETERO, MULTI
        element_types = [properties.get(PRECISION_HINT) for properties in devices]
    else:
        try:
            element_types = [compiled_model.get_property(PRECISION_HINT)]
        except RuntimeError:  # BATCH forwards the property without listing it; others may lack it
            element_types = []
    names = [dtype.get_type_name() for dtype in element_types if dtype is not None]
    return next((name for name in (*REDUCED_PRESETS, *names) if name in names), "")


def _select_name(port: Any, preferred_names: set[str]) -> str:
    """Return one of the names that `port` had in the source model, a preferred one if possible."""
    names = port.get_names()
    return str(min(names & preferred_names or names, default=""))


def _get_output_name(port: Any) -> str:
    """Return a tensor name of `port`, preferring the one that matches its node's name."""
    return _select_name(port, {port.get_node().get_friendly_name().removesuffix("/sink_port_0")})


def _to_openvino(value: Value, port: Any) -> Any:
    """Copy `value` into an OpenVINO tensor, or raise GoldrunError for a non-tensor."""
    if not isinstance(value, Tensor):
        raise GoldrunError(f"OpenVINO takes tensors only, and '{value.name}' is not one")
    if value.dtype == "bfloat16":
        return ov.Tensor(np.array(value.array.view(np.uint16)), list(value.shape), ov.Type.bf16)
    return ov.Tensor(value.array.astype(str) if value.dtype == "string" else np.array(value.array))


def _from_openvino(tensor: Any) -> Any:
    """Convert an OpenVINO `tensor` to a numpy array, rejecting dtypes under 8 bits."""
    element_type = tensor.element_type
    if element_type == ov.Type.string:
        return tensor.str_data
    special_dtypes = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}
    if name := special_dtypes.get(element_type.get_type_name()):
        return np.array(tensor.data).view(get_numpy_dtype(name))
    if element_type.bitwidth < 8:
        raise GoldrunError(f"goldrun cannot read OpenVINO's {element_type.get_type_name()} outputs")
    return np.array(tensor.data)
