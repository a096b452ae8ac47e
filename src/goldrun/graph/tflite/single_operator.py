"""Edit and describe a single TFLite operator."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from goldrun.graph.graph import Node
from goldrun.graph.tflite.graph import TYPE_NAMES, TfliteGraph
from goldrun.graph.tflite.subgraph import SUBGRAPH_FIELDS, serialize_flatbuffer
from goldrun.tensors.arrays import Array, pack_array, unpack_array
from goldrun.tensors.values import Tensor, Value


class TfliteOperatorEditor:
    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        self._model, self._identifier = schema.ModelT.InitFromPackedBuf(content), content[4:8]
        self._graph = self._model.subgraphs[0]
        self._graph.inputs = list(self._graph.inputs)
        self._tensor_indices = {
            tensor.name.decode(): index for index, tensor in enumerate(self._graph.tensors)
        }

    def read_weight(self, name: str) -> Array | None:
        tensor = self._graph.tensors[self._tensor_indices[name]]
        data, dtype = self._model.buffers[tensor.buffer].data, TYPE_NAMES.get(tensor.type, "")
        if data is None or tensor.sparsity or dtype in ("", "string"):
            return None
        return unpack_array(
            data.tobytes(), dtype, [] if tensor.shape is None else list(tensor.shape)
        )

    def set_constant(self, name: str, value: Array) -> None:
        tensor = self._reset_tensor(name, value)
        tensor.buffer = len(self._model.buffers)
        self._model.buffers.append(schema.BufferT(np.frombuffer(pack_array(value), np.uint8)))

    def set_input(self, name: str, value: Array) -> None:
        self._reset_tensor(name, value)
        self._graph.inputs.append(self._tensor_indices[name])

    def serialize_model(self, results: Mapping[str, Value], names: Mapping[str, str]) -> bytes:
        for name, index in self._tensor_indices.items():
            tensor = self._graph.tensors[index]
            tensor.name = names.get(name, name)
            if isinstance(result := results.get(name), Tensor):
                tensor.shape, tensor.shapeSignature = list(result.shape), None
        used_buffers = {
            tensor.buffer for graph in self._model.subgraphs for tensor in graph.tensors
        }
        for index, buffer in enumerate(self._model.buffers):
            buffer.data = buffer.data if index in used_buffers else None
        return serialize_flatbuffer(self._model, self._identifier)

    def _reset_tensor(self, name: str, value: Array) -> Any:
        """Return the tensor `name`, resized to `value` and no longer an input or a constant."""
        index = self._tensor_indices[name]
        self._graph.inputs = [other for other in self._graph.inputs if other != index]
        tensor = self._graph.tensors[index]
        tensor.buffer, tensor.shape, tensor.shapeSignature = 0, list(value.shape), None
        quantization = tensor.quantization
        if quantization and quantization.scale is not None and len(quantization.scale) > 1:
            channel_count = value.shape[quantization.quantizedDimension if value.ndim > 1 else 0]
            quantization.scale = quantization.scale[:channel_count]
            quantization.zeroPoint = quantization.zeroPoint[:channel_count]
        return tensor


def describe_operator(graph: TfliteGraph, node: Node) -> object:
    """Return the operator's name, version, options, callees' opcodes and output dtypes."""
    model = schema.Model.GetRootAs(graph.content, 0)
    table = model.Subgraphs(graph.subgraph_index).Operators(graph.nodes.index(node))
    operator = schema.OperatorT.InitFromObj(table)
    options = _drop_defaults(operator.builtinOptions) | _drop_defaults(operator.builtinOptions2)
    custom_options = b"" if operator.customOptions is None else bytes(operator.customOptions)
    bodies = [
        _list_opcodes(model, int(index))
        for field, value in options.items()
        if field.endswith(SUBGRAPH_FIELDS)
        for index in np.atleast_1d(value)
    ]
    version = model.OperatorCodes(operator.opcodeIndex).Version()
    output_dtypes = list(map(graph.get_dtype, node.outputs))
    return node.op, node.custom_op, version, options, custom_options, bodies, output_dtypes


def _drop_defaults(options: Any) -> dict[str, Any]:
    """Return the non-default `options`, so that a new schema field changes no golden's name."""
    if options is None:
        return {}
    defaults = type(options)()
    values = {field: np.asarray(value).tolist() for field, value in vars(options).items()}
    return {
        field: value
        for field, value in values.items()
        if value != np.asarray(getattr(defaults, field)).tolist()
    }


def _list_opcodes(model: Any, subgraph_index: int) -> list[int]:
    """Return the builtin code of each operator in subgraph `subgraph_index`, in order."""
    body = model.Subgraphs(subgraph_index)
    operators = map(body.Operators, range(body.OperatorsLength()))
    return [model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode() for operator in operators]
