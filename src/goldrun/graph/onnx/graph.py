"""Implement Graph for ONNX. Large and external weights are read on demand."""

import graphlib
import math
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto, helper, numpy_helper, shape_inference

from goldrun.base.errors import GoldrunError
from goldrun.graph.graph import MAX_CONSTANT_ELEMENTS, Graph, Node, Shape, translate_parse_errors
from goldrun.graph.onnx import traversal
from goldrun.graph.onnx.lazy_reader import LazyOnnxReader
from goldrun.graph.onnx.operators import get_operator_spec
from goldrun.graph.operator_spec import Trait
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPE_NAMES_BY_ONNX_TYPE
from goldrun.tensors.ports import Port, Quantization

# The operand index of the result's scale, which the zero point follows.
OUTPUT_SCALE_INDICES = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QLinearAdd": 6}
INPUT_SCALE_OPS = ("DequantizeLinear", "QLinearConv", "QLinearMatMul")
CONTAINER_FIELDS = ("sequence_type", "optional_type", "map_type")
INFERENCE_ERRORS = (
    shape_inference.InferenceError,
    onnx.checker.ValidationError,
    RuntimeError,
    ValueError,
)

type Scope = dict[str, str]  # maps a name in a subgraph to a name that is unique in the model


class OnnxGraph(Graph):
    format = "onnx"

    def __init__(self, path: Path) -> None:
        self.path, self._reader = path, LazyOnnxReader(path)
        try:
            self.model = onnx.ModelProto.FromString(self._reader.content)
        except DecodeError as error:
            raise GoldrunError(f"{path} is not a valid ONNX model: {error}") from error
        if not self.model.graph.output:
            raise GoldrunError(f"{path} is not a valid ONNX model: it has no outputs")
        with translate_parse_errors(path):
            self._read_main_graph(self.model.graph)

    def _read_main_graph(self, graph: onnx.GraphProto) -> None:
        """Set the nodes, weights, functions, inputs and outputs from `graph`."""
        self.tensors: dict[str, TensorProto] = {}  # `load_weight` also loads deferred data
        self._deferred_indices = {
            graph.initializer[index].name: index for index in self._reader.deferred_spans
        }
        self.protos: dict[Node, onnx.NodeProto] = {}
        self.functions = {
            (function.domain, function.name, function.overload): function
            for function in self.model.functions
        }
        self._top_level_names = _get_defined_names(graph)
        self._definition_counts = Counter(self._top_level_names)
        self.nodes = _sort_topologically(self._read_nodes(graph, {}), self.path)
        self.weights = {*self.tensors, *(sparse.values.name for sparse in graph.sparse_initializer)}
        inputs = (info for info in graph.input if info.name not in self.weights)
        self.inputs = list(map(self._build_port, inputs))
        self.outputs = [self._build_port(info) for info in graph.output]
        _require_utf8([port.name for port in (*self.inputs, *self.outputs)])

    def _read_nodes(self, graph: onnx.GraphProto, scope: Scope) -> list[Node]:
        """Return the nodes of `graph`, adding its initializers and Constants to `tensors`."""
        self.tensors |= {scope.get(entry.name, entry.name): entry for entry in graph.initializer}
        nodes = []
        for proto in graph.node:
            node = self._read_node(proto, scope)
            if node.op == "Constant" and (tensor := _get_constant_value(node)) is not None:
                self.tensors[node.outputs[0]] = tensor
            else:
                self.protos[node] = proto
                nodes.append(node)
        return nodes

    def _read_subgraph(self, parent: Node, graph: onnx.GraphProto, outer_scope: Scope) -> None:
        """Nest the nodes of `graph` in `parent`, renaming tensors that another graph defines too.

        The branches of a merged decoder, for example, reuse each other's names.
        """
        local_scope = {}
        for name in _get_defined_names(graph) - {""}:
            self._definition_counts[name] += 1
            count = self._definition_counts[name]
            local_scope[name] = name if count == 1 else f"{name}#{count}"
        scope, local_names = outer_scope | local_scope, set(local_scope.values())
        results = [scope.get(info.name, info.name) for info in graph.output]
        yield_node = Node("Yield", parent.name, results, [], spec=get_operator_spec("Yield"))
        for child in (*self._read_nodes(graph, scope), yield_node):
            parent.nested_nodes += [*child.nested_nodes, child]
            parent.captured_tensors += [
                name for name in child.list_consumed_tensors() if name not in local_names
            ]

    def _read_node(self, proto: onnx.NodeProto, scope: Scope) -> Node:
        """Convert `proto` and its subgraphs to a Node, renaming tensors by `scope`."""
        inputs = [scope.get(name, name) for name in proto.input]
        outputs = [scope.get(name, name) for name in proto.output]
        node = Node(proto.op_type, proto.name or "".join(proto.output[:1]), inputs, outputs)
        _require_utf8([node.op, node.name, *inputs, *outputs])
        node.spec = get_operator_spec(node.op)
        for attribute in proto.attribute:
            if attribute.type == AttributeProto.GRAPH:
                self._read_subgraph(node, attribute.g, scope)
            elif attribute.type and not attribute.ref_attr_name:
                node.attributes[attribute.name] = helper.get_attribute_value(attribute)
        if traversal.get_function_key(proto) in self.functions:
            node.calls_random = any(
                get_operator_spec(child.op_type).matches(Trait.RANDOM)
                or (child.op_type == "Dropout" and any(child.input[2:]))
                for function in traversal.find_called_functions([proto], self.functions)
                for child in traversal.walk_nodes(function.node)
            )
        return node

    def get_constant(self, name: str) -> Array | None:
        tensor = self.tensors.get(name)
        if tensor is None or not is_small_tensor(tensor):
            return None
        try:
            return np.asarray(numpy_helper.to_array(tensor))
        except ValueError, TypeError, KeyError:
            return None

    def load_weight(self, name: str) -> TensorProto:
        """Return the constant `name`, reading its data from the model file if it was deferred."""
        if name not in self._deferred_indices:
            return self.tensors[name]
        tensor = TensorProto()
        try:
            tensor.ParseFromString(self._reader.read_initializer(self._deferred_indices[name]))
        except DecodeError as error:
            raise GoldrunError(f"{self.path} is not a valid ONNX model: {error}") from error
        return tensor

    def get_shape(self, name: str) -> Shape | None:
        """Return a constant's dimensions, or else the declared or inferred shape, if any."""
        return tuple(self.tensors[name].dims) if name in self.tensors else self.get_port(name).shape

    def get_dtype(self, name: str) -> str:
        tensor = self.tensors.get(name)
        return (
            DTYPE_NAMES_BY_ONNX_TYPE.get(tensor.data_type, "")
            if tensor
            else self.get_port(name).dtype
        )

    def get_port(self, name: str) -> Port:
        for port in self.inputs:
            if port.name == name:
                return port
        with translate_parse_errors(self.path):
            return self._build_port(self._value_infos.get(name, onnx.ValueInfoProto(name=name)))

    def accepts_shapes(self, shapes: dict[str, tuple[int, ...]]) -> bool:
        return self._infer_shapes(shapes) is not None

    def infer_result_shapes(self, shapes: dict[str, tuple[int, ...]]) -> dict[str, Shape | None]:
        inferred = self._infer_shapes(shapes)
        infos = inferred.value_info if inferred else ()
        return {info.name: self._build_port(info).shape for info in infos}

    def _infer_shapes(self, shapes: dict[str, tuple[int, ...]]) -> onnx.GraphProto | None:
        """Return the graph with shapes inferred from the input `shapes`, or None on a conflict."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model_without_weights)
        for info in model.graph.input:
            if info.name in shapes and info.type.HasField("tensor_type"):
                element_type = info.type.tensor_type.elem_type
                info.type.CopyFrom(helper.make_tensor_type_proto(element_type, shapes[info.name]))
        try:
            return shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph
        except INFERENCE_ERRORS:
            return None

    def list_external_files(self) -> list[str]:
        tensors = traversal.list_tensors(self.model)
        entries = (entry for tensor in tensors for entry in tensor.external_data)
        locations = [entry.value for entry in entries if entry.key == "location"]
        with translate_parse_errors(self.path):
            _require_utf8(locations)
        return sorted(set(locations))

    @cached_property
    def top_level_weights(self) -> set[str]:
        """Return the names of the constants that are defined outside any subgraph."""
        return self._top_level_names & self.tensors.keys()

    @cached_property
    def _model_without_weights(self) -> onnx.ModelProto:
        """Return a copy with large weights declared as inputs, for fast shape inference."""
        model = onnx.ModelProto(
            ir_version=max(self.model.ir_version, 4),
            opset_import=self.model.opset_import,
            functions=self.model.functions,
        )
        graph = model.graph
        graph.node.extend(self.protos[node] for node in self.nodes)
        graph.input.extend(info for info in self.model.graph.input if info.name not in self.tensors)
        for name in dict.fromkeys(
            name for node in self.nodes for name in node.list_consumed_tensors()
        ):
            if name not in self.top_level_weights:
                continue
            if is_small_tensor(tensor := self.tensors[name]):
                graph.initializer.append(tensor)
                graph.initializer[-1].name = name
            else:
                graph.input.append(
                    helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
                )
        return model

    @cached_property
    def _value_infos(self) -> dict[str, onnx.ValueInfoProto]:
        """Map intermediate tensor names to their inferred, or else declared, types."""
        try:
            inferred = shape_inference.infer_shapes(
                self._model_without_weights, data_prop=True
            ).graph
        except INFERENCE_ERRORS:
            inferred = onnx.GraphProto()
        return {info.name: info for info in (*self.model.graph.value_info, *inferred.value_info)}

    def _build_port(self, info: onnx.ValueInfoProto) -> Port:
        """Convert `info` to a Port, unwrapping sequence, optional and map types."""
        type_proto, containers, key_dtype = info.type, [], ""
        while (field := type_proto.WhichOneof("value")) in CONTAINER_FIELDS:
            containers.append(str(field).removesuffix("_type"))
            if field == "map_type":
                key_dtype = DTYPE_NAMES_BY_ONNX_TYPE[type_proto.map_type.key_type]
                type_proto = type_proto.map_type.value_type
            else:
                type_proto = getattr(type_proto, str(field)).elem_type
        tensor, shape = type_proto.tensor_type, None
        if tensor.HasField("shape"):
            shape = tuple(
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else dim.dim_param.strip("?")
                for dim in tensor.shape.dim
            )
        dtype = DTYPE_NAMES_BY_ONNX_TYPE.get(tensor.elem_type, "")
        quantization = self._find_quantization(info.name) if "int" in dtype else None
        return Port(info.name, dtype, shape, quantization, tuple(containers), key_dtype)

    def _find_quantization(self, name: str) -> Quantization | None:
        """Return the constant scales that the producer or a consumer of `name` applies to it."""
        node, scale_index = self.producers.get(name), None
        if node is not None:
            scale_index = OUTPUT_SCALE_INDICES.get(node.op)
        else:
            for consumer, index in self.consumers.get(name, []):
                if index == 0 and consumer.op in INPUT_SCALE_OPS:
                    node, scale_index = consumer, 1
        if node is None or scale_index is None or node.attributes.get("block_size"):
            return None
        scale = self.get_constant(node.get_input(scale_index))
        zero_point = self.get_constant(node.get_input(scale_index + 1))
        if scale is None or (zero_point is None and node.get_input(scale_index + 1)):
            return None
        return Quantization(
            tuple(map(float, scale.flat)),
            (0,) * scale.size if zero_point is None else tuple(map(int, zero_point.flat)),
            node.attributes.get("axis", 1) if scale.size > 1 else None,
        )


def is_small_tensor(tensor: TensorProto) -> bool:
    """Return whether `tensor` is inline and has at most MAX_CONSTANT_ELEMENTS elements."""
    return 0 <= math.prod(tensor.dims) <= MAX_CONSTANT_ELEMENTS and not tensor.external_data


def _get_constant_value(node: Node) -> TensorProto | None:
    """Return a Constant node's value as a tensor, or None for a sparse or string form."""
    for name, value in node.attributes.items():
        if name == "value" and isinstance(value, TensorProto):
            return value
        if name.startswith(("value_int", "value_float")):
            return numpy_helper.from_array(np.array(value, "i8" if "int" in name else "f4"))
    return None


def _sort_topologically(nodes: list[Node], path: Path) -> list[Node]:
    """Sort `nodes`: ONNX requires it, but some converters do not, and onnxruntime accepts that."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.outputs}
    predecessors = {
        index: [producers[name] for name in node.list_consumed_tensors() if name in producers]
        for index, node in enumerate(nodes)
    }
    if all(max(indices, default=-1) < index for index, indices in predecessors.items()):
        return nodes
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(predecessors).static_order()]
    except graphlib.CycleError as error:
        raise GoldrunError(f"{path} is not a valid ONNX model: its graph has a cycle") from error


def _get_defined_names(graph: onnx.GraphProto) -> set[str]:
    """Return the names of the inputs, initializers and node outputs of `graph` itself."""
    return {
        *(entry.name for entry in (*graph.input, *graph.initializer)),
        *(sparse.values.name for sparse in graph.sparse_initializer),
        *(name for node in graph.node for name in node.output),
    }


def _require_utf8(names: list[str]) -> None:
    """Raise ValueError if a name is bytes, which protobuf returns for invalid UTF-8."""
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a name is not UTF-8")
