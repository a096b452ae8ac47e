"""Run models with LiteRT, formerly TensorFlow Lite."""

from collections import Counter
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert.interpreter import InterpreterWithCustomOps, OpResolverType

from goldrun.base.errors import GoldrunError
from goldrun.runtimes.litert.delegates import (
    compute_offload,
    load_delegates,
    load_op_registerer,
    swap_subgraph_to_front,
)
from goldrun.runtimes.litert.plugin import RESOLVER_TYPES
from goldrun.runtimes.offload import Offload
from goldrun.runtimes.protocol import Load, bind
from goldrun.tensors.ports import Port, Quantization, resolve_output_names
from goldrun.tensors.values import Tensor, Value, to_python

Details = dict[str, Any]
NamedDetails = list[tuple[str, Details]]


class LiteRt:
    def __init__(self, load: Load) -> None:
        self._kernels = load.settings.get("kernels", "xnnpack")
        self._load, self._delegate = load, load.settings.get("delegate", "")
        self._offload = self._compute_signature_offload() if self._delegate else None
        delegates = load_delegates(load.settings)
        self._interpreter = self._create_interpreter(delegates, model_path=load.path)
        if self._delegate and not load.piece:
            # Count before `allocate_tensors`, which delegates the remaining nodes to XNNPACK.
            self._offload = self._offload or compute_offload(self._interpreter, self._delegate)
            if not self._offload.taken:
                raise GoldrunError(
                    f"the delegate {self._delegate} took no node of this model, which would run on "
                    "the CPU instead. Leave the model out of this target"
                )
        self._runner, self._subgraph_index = None, 0
        if load.signature:
            runner = self._runner = self._interpreter.get_signature_runner(load.signature)
            self._subgraph_index = runner._subgraph_index
            self._inputs = dict(_sort_by_ports(runner.get_input_details(), load.inputs))
            self._outputs = _sort_by_ports(runner.get_output_details(), load.outputs)
        else:
            self._inputs, self._outputs = self._list_main_ports()
            self._interpreter.allocate_tensors()

    def describe(self) -> dict[str, str]:
        """Return LiteRT's version and the selected `kernels`."""
        # Read the module's version, since the nightly wheel has another distribution name.
        return {"version": ai_edge_litert.__version__, "kernels": self._kernels}

    def run(self, inputs: list[Value]) -> list[Value]:
        bound_inputs = bind(inputs, list(self._inputs))
        arrays = {name: to_python(value) for name, value in bound_inputs.items()}
        if self._runner:
            self._invoke_signature(arrays)
        else:
            self._invoke_main(arrays)
        return [self._read_output(name, details) for name, details in self._outputs]

    def offload(self) -> Offload | None:
        """Return how many nodes the delegate, or else XNNPACK, runs, or None if unknown."""
        if self._delegate or self._kernels != "xnnpack" or self._subgraph_index:
            return self._offload
        return compute_offload(self._interpreter, "XNNPACK")

    def _create_interpreter(self, delegates: list[Any], **model: str | bytes) -> Any:
        """Return an interpreter of `model` with the configured kernels and custom ops."""
        return InterpreterWithCustomOps(
            list(map(load_op_registerer, self._load.settings.get("custom_ops", []))),
            num_threads=self._load.threads,
            experimental_op_resolver_type=getattr(OpResolverType, RESOLVER_TYPES[self._kernels]),
            experimental_delegates=delegates,
            **model,
        )

    def _compute_signature_offload(self) -> Offload | None:
        """Count the delegated nodes of the signature's subgraph, unless that is the first."""
        load = self._load
        if not load.signature:
            return None
        interpreter = self._create_interpreter([], model_path=load.path)
        subgraph_index = interpreter.get_signature_runner(load.signature)._subgraph_index
        if subgraph_index == 0:
            return None
        content = swap_subgraph_to_front(load.path, subgraph_index)
        swapped = self._create_interpreter(load_delegates(load.settings), model_content=content)
        return compute_offload(swapped, self._delegate)

    def _list_main_ports(self) -> tuple[dict[str, Details], NamedDetails]:
        """Return the first subgraph's inputs and outputs in order, named as in its signature."""
        interpreter, aliases, signature_outputs = self._interpreter, {}, []
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        tensor_names = {details["index"]: details["name"] for details in (*inputs, *outputs)}
        for key in interpreter.get_signature_list():
            runner = interpreter.get_signature_runner(key)
            output_ports = runner.get_output_details().items()
            ports = [*runner.get_input_details().items(), *output_ports]
            if all(tensor_names.get(details["index"]) == details["name"] for _, details in ports):
                aliases = {details["index"]: name for name, details in ports}
                signature_outputs = [(name, details["index"]) for name, details in output_ports]
                break
        names = tensor_names | aliases
        counts = Counter([*names.values(), ""])
        names |= {index: f"{name}#{index}" for index, name in names.items() if counts[name] > 1}
        output_indices = [details["index"] for details in outputs]
        output_names = resolve_output_names(output_indices, names, signature_outputs)
        named_inputs = {names[details["index"]]: details for details in inputs}
        return named_inputs, list(zip(output_names, outputs, strict=True))

    def _invoke_main(self, arrays: dict[str, Any]) -> None:
        """Run the first subgraph on `arrays`, resizing inputs whose shapes changed."""
        interpreter, is_resized = self._interpreter, False
        for name, details in self._inputs.items():
            shape = arrays[name].shape
            if tuple(details["shape"]) != shape:
                try:
                    interpreter.resize_tensor_input(details["index"], shape, strict=True)
                except (RuntimeError, ValueError) as error:
                    raise GoldrunError(f"'{name}' cannot be {shape}: {error}") from error
                details["shape"], is_resized = shape, True
        if is_resized:
            interpreter.allocate_tensors()
        for name, details in self._inputs.items():
            interpreter.set_tensor(details["index"], arrays[name])
        interpreter.invoke()

    def _invoke_signature(self, arrays: dict[str, Any]) -> None:
        """Invoke the signature without its runner, which fails to fetch an empty output."""
        native, subgraph_index = self._interpreter._interpreter, self._subgraph_index
        for name, details in self._inputs.items():
            shape = np.array(arrays[name].shape, np.int32)
            native.ResizeInputTensor(details["index"], shape, False, subgraph_index)
        native.AllocateTensors(subgraph_index)
        for name, details in self._inputs.items():
            native.SetTensor(details["index"], arrays[name], subgraph_index)
        native.Invoke(subgraph_index)

    def _read_output(self, name: str, details: Details) -> Tensor:
        """Return the output that `details` describes as the tensor `name`, even if empty."""
        try:
            array = self._interpreter.get_tensor(details["index"], self._subgraph_index)
        except ValueError:
            # An empty tensor has no buffer, which LiteRT reports as an error.
            current = (self._runner or self._interpreter).get_output_details()
            outputs = current.values() if self._runner else current
            shape = next(port["shape"] for port in outputs if port["index"] == details["index"])
            if 0 not in shape:
                raise
            array = np.empty(shape, details["dtype"])
        return Tensor(array, name, _get_quantization(details, array))


def _sort_by_ports(details_by_name: dict[str, Details], ports: list[Port]) -> NamedDetails:
    """Sort a signature's tensors, which LiteRT lists alphabetically, in the order of `ports`."""
    indices = {port.name: index for index, port in enumerate(ports)}
    return sorted(details_by_name.items(), key=lambda item: indices.get(item[0], len(ports)))


def _get_quantization(details: Details, array: Any) -> Quantization | None:
    """Return the quantization in `details`, or None unless `array` is scaled integers."""
    parameters = details["quantization_parameters"]
    if not len(parameters["scales"]) or array.dtype.kind not in "iu":
        return None
    return Quantization(
        tuple(parameters["scales"].tolist()),
        tuple(parameters["zero_points"].tolist()),
        int(parameters["quantized_dimension"]) if len(parameters["scales"]) > 1 else None,
    )
