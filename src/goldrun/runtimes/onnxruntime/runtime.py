"""Run models with onnxruntime."""

import ctypes
import math
import os
import re
from typing import Any

import numpy as np
import onnxruntime as ort

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.offload import Offload
from goldrun.runtimes.onnxruntime.options import set_options
from goldrun.runtimes.onnxruntime.providers import (
    CPU,
    ORT_VERSION,
    AssignmentCheck,
    configure_providers,
    load_libraries,
)
from goldrun.runtimes.onnxruntime.tf32 import (
    NVIDIA_PROVIDERS,
    TF32_OVERRIDE_VARIABLE,
    build_tf32_config,
)
from goldrun.runtimes.precision import TF32_KEY
from goldrun.runtimes.protocol import Load, bind
from goldrun.tensors.arrays import compute_packed_size, pack_array, unpack_array
from goldrun.tensors.dtypes import DTYPE_NAMES_BY_ONNX_TYPE, DTYPES
from goldrun.tensors.values import Absent, Tensor, Value, from_python, to_python

OPTIMIZATION_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
# numpy lacks these types. `run` rejects them, or returns their bytes as uint8 without a warning.
SPECIAL_TYPE = re.compile(r"\((bfloat16|float[468]\w+|u?int[24])\)")
LOG_SEVERITY_ERROR = 3


class OnnxRuntime:
    def __init__(self, load: Load) -> None:
        settings = load.settings
        providers = settings.get("providers", [CPU])
        tf32 = build_tf32_config(providers, settings.get("provider_options", {}), ORT_VERSION)
        os.environ.update(tf32.environment)  # a worker serves only one set of provider options
        libraries = load_libraries(settings, providers)
        ort.set_seed(0)  # makes random operators deterministic in a new session
        options = _build_session_options(load, providers, libraries)
        self._assignment_check = _create_assignment_check(load, providers, options)
        provider_configs = configure_providers(
            options, providers, settings | {"provider_options": tf32.provider_options}
        )
        self._session = ort.InferenceSession(
            load.path,
            options,
            providers=provider_configs,
            enable_fallback=0,
            disabled_optimizers=settings.get("disabled_optimizers"),
        )
        self._session.disable_fallback()
        if missing := [name for name in providers if name not in self._session.get_providers()]:
            raise GoldrunError(f"the provider {missing[0]} could not be started")
        if self._assignment_check:
            self._assignment_check.check_after_load(self._session)
        self._load = load
        self._input_names = [port.name for port in self._session.get_inputs()]
        self._outputs = [(port.name, port.type) for port in self._session.get_outputs()]
        self._has_special_dtype = any(SPECIAL_TYPE.search(dtype) for _, dtype in self._outputs)

    def describe(self) -> dict[str, str]:
        """Return the version, active providers, optimization level and any TF32 state."""
        providers = self._session.get_providers()
        metadata = {
            "version": ort.__version__,
            "providers": ", ".join(providers),
            "optimization": self._load.settings.get("optimization", "all"),
        }
        if not NVIDIA_PROVIDERS.isdisjoint(providers):
            metadata[TF32_KEY] = "off" if os.environ.get(TF32_OVERRIDE_VARIABLE) == "0" else "on"
        return metadata

    def run(self, inputs: list[Value]) -> list[Value]:
        values = bind(inputs, self._input_names)
        if self._has_special_dtype:
            ort_inputs = {name: _to_ort(value, as_ort_value=True) for name, value in values.items()}
            results = list(map(_from_ort, self._session.run_with_ort_values(None, ort_inputs)))
        else:
            ort_inputs = {name: _to_ort(value) for name, value in values.items()}
            results = self._session.run(None, ort_inputs)
        if self._assignment_check:
            self._assignment_check.check_after_run(self._session)
        return [
            from_python(result, name, _parse_element_dtype(type_name))
            for (name, type_name), result in zip(self._outputs, results, strict=True)
        ]

    def offload(self) -> Offload | None:
        return self._assignment_check.offload if self._assignment_check else None

    def close(self) -> None:
        """Delete the temporary profile of the provider assignment check, if any."""
        if self._assignment_check:
            self._assignment_check.close()


def _create_assignment_check(
    load: Load, providers: list[str], options: Any
) -> AssignmentCheck | None:
    """Return a check of the first accelerator, which is under test. Later ones are fallbacks."""
    provider = next((name for name in providers if name != CPU), None)
    if provider is None or load.piece:
        return None
    return AssignmentCheck(provider, options, load.path)


def _build_session_options(load: Load, providers: list[str], libraries: list[str]) -> Any:
    """Return SessionOptions for `load`, without CPU fallback unless CPU is a provider."""
    options = ort.SessionOptions()
    options.graph_optimization_level = OPTIMIZATION_LEVELS[load.settings.get("optimization", "all")]
    options.intra_op_num_threads, options.inter_op_num_threads = load.threads, 1
    options.log_severity_level = LOG_SEVERITY_ERROR
    for library in load.settings.get("custom_ops", []):
        options.register_custom_ops_library(library)
    if CPU not in providers:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    all_libraries = [*libraries, *load.settings.get("custom_ops", [])]
    set_options(options, load.settings.get("session_options", {}), all_libraries)
    return options


def _parse_element_dtype(type_name: str) -> str:
    """Return the element dtype of an onnxruntime type, such as "map(int64,tensor(float))"."""
    element = type_name.rpartition("(")[2].rstrip(")")
    return {"float": "float32", "double": "float64"}.get(element, element)


def _to_ort(value: Value, as_ort_value: bool = False) -> Any:
    """Convert `value` to a session input, as an OrtValue if requested or required."""
    if not isinstance(value, Tensor):
        if as_ort_value and not isinstance(value, Absent):
            raise GoldrunError(
                "onnxruntime cannot take a container and give a type that numpy lacks"
            )
        return to_python(value)
    if DTYPES[value.dtype].native:
        return ort.OrtValue.ortvalue_from_numpy(value.array) if as_ort_value else value.array
    tensor = ort.OrtValue.ortvalue_from_shape_and_type(list(value.shape), DTYPES[value.dtype].onnx)
    if content := pack_array(value.array):
        ctypes.memmove(tensor.data_ptr(), content, len(content))
    return tensor


def _from_ort(result: Any) -> Any:
    """Convert the OrtValue `result` to a numpy array, or to None if it has no value."""
    if not result.has_value():
        return None
    if not result.is_tensor():
        raise GoldrunError("onnxruntime cannot give a container beside a type that numpy lacks")
    dtype = DTYPE_NAMES_BY_ONNX_TYPE[result.element_type()]
    if DTYPES[dtype].native:
        return np.array(result.numpy())
    size = compute_packed_size(dtype, math.prod(result.shape()))
    return unpack_array(
        ctypes.string_at(result.data_ptr(), size) if size else b"", dtype, result.shape()
    )
