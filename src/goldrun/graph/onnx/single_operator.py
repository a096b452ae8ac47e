"""Edit and describe a single ONNX operator."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from goldrun.base.hashes import compute_digest
from goldrun.graph.graph import Node
from goldrun.graph.onnx import traversal
from goldrun.graph.onnx.graph import OnnxGraph, is_small_tensor
from goldrun.graph.onnx.subgraph import build_value_info
from goldrun.tensors.arrays import Array
from goldrun.tensors.values import Tensor, Value

DATA_DEPENDENT_SHAPE_OPS = {
    "NonZero",
    "NonMaxSuppression",
    "Unique",
    "Compress",
    "StringNormalizer",
}


class OnnxOperatorEditor:
    def __init__(self, path: Path) -> None:
        self._model = onnx.load(path)

    @property
    def _graph(self) -> onnx.GraphProto:
        """Return the main graph of the model being edited."""
        return self._model.graph

    def read_weight(self, name: str) -> Array | None:
        """Return the initializer `name` as an array, or None if there is none."""
        matches = (tensor for tensor in self._graph.initializer if tensor.name == name)
        return next(map(numpy_helper.to_array, matches), None)

    def set_constant(self, name: str, value: Array) -> None:
        """Make `name` an initializer with `value`, and update `N` of its MatMulNBits."""
        self._remove_operand(name)
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        for node in self._graph.node:
            if node.op_type == "MatMulNBits" and node.input[1] == name:
                column_count = next(entry for entry in node.attribute if entry.name == "N")
                column_count.i = len(value)

    def set_input(self, name: str, value: Array) -> None:
        self._remove_operand(name)
        self._graph.input.append(build_value_info(name, Tensor(value)))

    def serialize_model(self, results: Mapping[str, Value], names: Mapping[str, str]) -> bytes:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph, nodes = model.graph, list(traversal.walk_model_nodes(model))
        for info in graph.output:
            info.CopyFrom(build_value_info(info.name, results.get(info.name)))
            if any(node.op_type in DATA_DEPENDENT_SHAPE_OPS for node in nodes):
                for dim in info.type.tensor_type.shape.dim:
                    dim.Clear()
        for entry in (*graph.input, *graph.output, *graph.initializer):
            entry.name = names.get(entry.name, entry.name)
        for sparse in graph.sparse_initializer:
            sparse.values.name = names.get(sparse.values.name, sparse.values.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        # A runtime may reject an unknown domain even if no node uses it.
        domains = {"", "ai.onnx", *(node.domain for node in nodes)}
        used_opsets = [opset for opset in self._model.opset_import if opset.domain in domains]
        model.ClearField("opset_import")
        model.opset_import.extend(used_opsets)
        return bytes(model.SerializeToString())

    def _remove_operand(self, name: str) -> None:
        """Delete `name` from the graph's inputs and initializers, but not from its nodes."""
        for entries in (self._graph.input, self._graph.initializer):
            for index in [index for index, entry in enumerate(entries) if entry.name == name]:
                del entries[index]


def describe_operator(graph: OnnxGraph, node: Node) -> object:
    """Return the attributes with their defaults, and the opset that last changed the operator."""
    proto, attributes = graph.protos[node], {}
    opsets = graph.model.opset_import
    version = next((opset.version for opset in opsets if opset.domain == proto.domain), 0)
    with suppress(onnx.defs.SchemaError):
        schema = onnx.defs.get_schema(proto.op_type, version, proto.domain)
        version = schema.since_version
        attributes = {name: spec.default_value for name, spec in schema.attributes.items()}
    attributes |= {attribute.name: attribute for attribute in proto.attribute}
    tensor_ids: dict[str, int] = {}
    _assign_ids(proto.input, tensor_ids)
    values = {
        name: _describe_attribute(attribute, tensor_ids)
        for name, attribute in sorted(attributes.items())
        if attribute.type
    }
    return proto.domain, proto.op_type, version, values


def _describe_attribute(attribute: onnx.AttributeProto, tensor_ids: dict[str, int]) -> object:
    """Return the value of `attribute` as built-in types that `digest` accepts."""
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto) and not value.external_data:
        return value.data_type, repr(numpy_helper.to_array(value).tolist())
    if isinstance(value, onnx.GraphProto):
        return _describe_body(value, tensor_ids)
    if isinstance(value, int | float | bytes) or attribute.ints or attribute.floats:
        return value
    return compute_digest(attribute.SerializeToString(deterministic=True))


def _describe_body(body: onnx.GraphProto, tensor_ids: dict[str, int]) -> object:
    """Return the structure of `body`, with IDs for tensor names, which differ between layers."""
    inputs = _assign_ids((info.name for info in body.input), tensor_ids)
    nodes = [
        (
            node.domain,
            node.op_type,
            _assign_ids((*node.input, *node.output), tensor_ids),
            {entry.name: _describe_attribute(entry, tensor_ids) for entry in node.attribute},
        )
        for node in body.node
    ]
    constants = {
        tensor_ids[tensor.name]: (tensor.data_type, list(tensor.dims), _format_argument(tensor))
        for tensor in body.initializer
        if tensor.name in tensor_ids
    }
    outputs = _assign_ids((info.name for info in body.output), tensor_ids)
    return inputs, nodes, sorted(constants.items()), outputs


def _format_argument(tensor: onnx.TensorProto) -> str:
    """Return the values of a scalar or a small int64 constant as text, and "" for weights."""
    is_argument = tensor.data_type == onnx.TensorProto.INT64 or math.prod(tensor.dims) == 1
    if is_argument and is_small_tensor(tensor):
        return repr(numpy_helper.to_array(tensor).tolist())
    return ""


def _assign_ids(names: Iterable[str], tensor_ids: dict[str, int]) -> list[int]:
    """Return the ID of each name, or -1 for an empty one, adding new names to `tensor_ids`."""
    return [tensor_ids.setdefault(name, len(tensor_ids)) if name else -1 for name in names]
