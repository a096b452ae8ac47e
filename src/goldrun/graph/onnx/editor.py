"""Implement GraphEditor for ONNX. A tensor's ID is its name."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import (
    external_data_helper,
    helper,
    inliner,
    numpy_helper,
    shape_inference,
    version_converter,
)

from goldrun.graph.editors import EditableBody, EditableNode, ElementwiseOp
from goldrun.graph.onnx import traversal
from goldrun.graph.onnx.lazy_reader import LazyOnnxReader
from goldrun.graph.onnx.operators import get_operator_spec
from goldrun.tensors.dtypes import DTYPE_NAMES_BY_ONNX_TYPE, DTYPES

MIN_OPSET = 11  # has every operator that `add_tiling` uses
SCALAR_DTYPES = ("float16", "bfloat16", "float32", "float64")
SEEDED_OPS = (
    "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial",
)  # fmt: skip
RESIZE_OPS = ("Resize", "Upsample")
TYPE_CHANGING_OPS = (
    "Shape", "Size", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression", "Equal", "Less", "Greater",
    "LessOrEqual", "GreaterOrEqual", "IsNaN", "IsInf", "QuantizeLinear", "DynamicQuantizeLinear",
    "If", "Loop", "Scan", "SequenceConstruct", "SplitToSequence", "Optional", "ZipMap",
)  # fmt: skip
# The operand whose dtype the result has, where that is not the first.
DTYPE_OPERAND_INDICES = {
    "Where": 1,
    "DequantizeLinear": 1,
    "CastLike": 1,
    "EmbedLayerNormalization": 2,
}


class OnnxEditor:
    def __init__(self, source: Path, destination: Path) -> None:
        self._model, self._destination = _load_editable_model(source, destination), destination
        self._graph = self._model.graph
        self.dtypes: dict[str, str] = {}
        self.constants: dict[str, float | None] = {}
        self.quantized: set[str] = set()  # in ONNX, scales are operands
        for graph in traversal.list_graphs(shape_inference.infer_shapes(self._model)):
            self._record_dtypes_and_constants(graph)
        self.inputs = [port.name for port in self._graph.input if port.name not in self.constants]
        self.outputs = {port.name: port.name for port in self._graph.output}
        self._names = (f"goldrun.{number}" for number in itertools.count(1))
        self._replacements: dict[str, str] = {}
        self._integers: dict[int, str] = {}
        self._nodes: list[onnx.NodeProto] = []  # of the graph or body that is being rebuilt
        self._last_copied: EditableNode | None = None
        self._sizes: dict[str, tuple[str, str]] = {}  # valid at the current insertion point

    def iterate_nodes(self) -> Iterator[EditableNode]:
        for proto in self._graph.node:
            yield from self._visit_node(proto)
        self._graph.ClearField("node")

    def add_input(self, name: str, dtype: str, shape: list[int]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, DTYPES[dtype].onnx, shape))
        return name

    def add_output(self, tensor: str, name: str, default_dtype: str) -> None:
        self.rename_result(tensor, name)
        dtype = DTYPES[self.dtypes.get(tensor) or default_dtype]
        self._graph.output.append(helper.make_tensor_value_info(name, dtype.onnx, None))

    def add_node(self, op: ElementwiseOp, *operands: str, dtype: str = "", output: str = "") -> str:
        attributes = {"to": DTYPES[dtype].onnx} if op == "Cast" else {}
        return self._append_node(op, *operands, output=output, **attributes)

    def add_scalar(self, value: float, dtype: str) -> str:
        tensor = numpy_helper.from_array(np.array(value, np.float32))
        return self.add_node("Cast", self._append_node("Constant", value=tensor), dtype=dtype)

    def add_tiling(self, vector: str, length: int, offset: int, template: str) -> str:
        append, integer = self._append_node, self._add_integer
        shape, size = self._add_shape_and_size(template)
        repeats = append("Add", append("Div", size, integer(length)), integer(2))
        stop = append("Add", integer(offset), size)
        elements = append("Slice", append("Tile", vector, repeats), integer(offset), stop)
        return append("Reshape", elements, shape)

    def add_size_ratio_root(self, numerator: str, denominator: str, dtype: str) -> str:
        append = self._append_node
        ratio = append("Div", append("Size", numerator), self._add_shape_and_size(denominator)[1])
        scalar_ratio = append("ReduceProd", ratio, keepdims=0)
        return append("Sqrt", self.add_node("Cast", scalar_ratio, dtype=dtype))

    def replace_uses(self, old_tensor: str, new_tensor: str) -> None:
        self._replacements[old_tensor] = new_tensor

    def detach_output(self, node: EditableNode, index: int) -> str:
        self._copy_node(node)
        node.handle.output[index] = name = next(self._names)
        return name

    def rename_result(self, result: str, output: str) -> None:
        """Define `output` with an Identity node that reads `result`."""
        self._append_node("Identity", result, output=output)

    def supports_arithmetic(self, tensor: str) -> bool:
        """Return True, since added ONNX nodes accept every float tensor."""
        return True

    def get_arithmetic_dtype(self, tensor: str) -> str:
        """Return the dtype of `tensor` itself, in which added nodes compute."""
        return self.dtypes[tensor]

    def get_scale(self, tensor: str) -> float | None:
        """Return None, since ONNX stores scales as operands and not on tensors."""
        return None

    def write_model(self) -> None:
        self._graph.node.extend(self._nodes)
        for value, name in self._integers.items():
            tensor = numpy_helper.from_array(np.array([value], np.int64), name)
            self._graph.initializer.append(tensor)
        self._destination.write_bytes(self._model.SerializeToString())

    def _visit_node(self, proto: onnx.NodeProto) -> Iterator[EditableNode]:
        """Yield `proto` to the caller, then append it to the rebuilt graph."""
        self._infer_output_dtypes(proto)
        inputs = list(proto.input)
        data_count = 1 if proto.op_type in RESIZE_OPS else len(inputs)  # the scales must stay exact
        data = [self._replacements.get(name, name) for name in inputs[:data_count]]
        node = EditableNode(
            get_operator_spec(proto.op_type),
            inputs,
            list(proto.output),
            operands=data + inputs[data_count:],
            handle=proto,
            bodies=list(map(self._open_body, traversal.iterate_subgraphs(proto))),
            only_copies=_is_copy_only(proto),
            axis=_get_attribute(proto, "axis", -1),
        )
        self._sizes.clear()
        yield node
        self._copy_node(node)

    def _open_body(self, body: onnx.GraphProto) -> EditableBody:
        """Return a view of `body` whose node iterator rebuilds the body as it advances."""

        def iterate_body_nodes() -> Iterator[EditableNode]:
            """Yield each node of `body`, then replace its nodes with the edited ones."""
            outer_nodes, self._nodes = self._nodes, []
            for proto in body.node:
                yield from self._visit_node(proto)
            body.ClearField("node")
            body.node.extend(self._nodes)
            self._nodes = outer_nodes
            self._sizes.clear()

        inputs = [info.name for info in body.input]
        outputs = [info.name for info in body.output]
        return EditableBody(inputs, outputs, iterate_body_nodes())

    def _copy_node(self, node: EditableNode) -> None:
        """Append the source `node` with its current operands to the rebuilt graph, once."""
        if node is not self._last_copied:
            node.handle.input[:] = node.operands
            self._nodes.append(node.handle)
            self._last_copied = node

    def _append_node(self, op: str, *operands: str, output: str = "", **attributes: Any) -> str:
        """Add an `op` node and return its output name, generated if `output` is empty."""
        output = output or next(self._names)
        self._nodes.append(helper.make_node(op, operands, [output], **attributes))
        return output

    def _add_integer(self, value: int) -> str:
        """Return the name of an int64 constant `[value]`, which `write_model` creates."""
        return self._integers.setdefault(value, f"goldrun.integer.{value}")

    def _add_shape_and_size(self, tensor: str) -> tuple[str, str]:
        """Add nodes for the shape of `tensor`, with 1 for an empty axis, and for its product."""
        if tensor not in self._sizes:
            append, one = self._append_node, self._add_integer(1)
            shape = append("Shape", tensor)
            # Reshape has another meaning for 0, and an axis of 1 broadcasts to an empty one.
            shape = append("Where", append("Equal", shape, self._add_integer(0)), one, shape)
            self._sizes[tensor] = shape, append("ReduceProd", append("Concat", shape, one, axis=0))
        return self._sizes[tensor]

    def _record_dtypes_and_constants(self, graph: onnx.GraphProto) -> None:
        """Add the tensors of `graph` to `dtypes`, and its constants to `constants`."""
        for info in (*graph.input, *graph.value_info, *graph.output):
            if dtype := DTYPE_NAMES_BY_ONNX_TYPE.get(info.type.tensor_type.elem_type):
                self.dtypes[info.name] = dtype
            elif info.type.WhichOneof("value") not in (None, "tensor_type"):
                self.dtypes[info.name] = ""
        constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                constants[node.output[0]] = node.attribute[0].t
        for name, tensor in constants.items():
            self.dtypes[name] = dtype = DTYPE_NAMES_BY_ONNX_TYPE.get(tensor.data_type, "")
            self.constants[name] = None
            if math.prod(tensor.dims) == 1 and dtype in SCALAR_DTYPES:
                self.constants[name] = float(numpy_helper.to_array(tensor).item())

    def _infer_output_dtypes(self, node: onnx.NodeProto) -> None:
        """Record the output dtypes that ONNX's inference omits after another domain's operator."""
        first_output = next(iter(node.output), "")
        if not first_output or node.op_type in TYPE_CHANGING_OPS:
            return
        if node.op_type == "Cast":
            dtype = DTYPE_NAMES_BY_ONNX_TYPE.get(_get_attribute(node, "to", 0), "")
            self.dtypes.setdefault(first_output, dtype)
            return
        index = DTYPE_OPERAND_INDICES.get(node.op_type, 0)
        if len(node.input) > index and node.input[index] in self.dtypes:
            applies_to_all = node.op_type in ("Split", "SkipSimplifiedLayerNormalization")
            for name in filter(None, node.output if applies_to_all else [first_output]):
                self.dtypes.setdefault(name, self.dtypes[node.input[index]])


def _load_editable_model(source: Path, destination: Path) -> onnx.ModelProto:
    """Return the model with fixed seeds, inlined functions and an opset of at least MIN_OPSET."""
    model = _externalize_weights(source, destination)
    # onnxruntime seeds a random operator with its node index, which inserted nodes would change.
    for index, node in enumerate(node for node in model.graph.node if node.op_type != "Constant"):
        if node.op_type in SEEDED_OPS and _get_attribute(node, "seed", None) is None:
            node.attribute.append(helper.make_attribute("seed", float(index)))
    if model.functions:
        model = inliner.inline_local_functions(model)
    versions = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    if not versions:
        model.opset_import.add(domain="", version=MIN_OPSET)
    elif versions[0] < MIN_OPSET:
        model = version_converter.convert_version(model, MIN_OPSET)
    model.ir_version = max(model.ir_version, 4)
    return model


def _externalize_weights(source: Path, path: Path) -> onnx.ModelProto:
    """Write the weights of `source` to files beside `path`, and return the model without them."""
    reader = LazyOnnxReader(source)
    model = onnx.load_from_string(reader.content)
    onnx.load_external_data_for_model(model, str(source.parent))
    for index in reader.deferred_spans:  # one at a time, so that the model is never in memory
        tensor = onnx.load_tensor_from_string(reader.read_initializer(index))
        if tensor.HasField("raw_data"):
            external_data_helper.set_external_data(tensor, "large-weights")
            external_data_helper.save_external_data(tensor, str(path.parent))
            tensor.ClearField("raw_data")
        model.graph.initializer[index].CopyFrom(tensor)
    onnx.save(model, path, save_as_external_data=True, location="weights", convert_attribute=True)
    return onnx.load(path, load_external_data=False)


def _get_attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    """Return the decoded value of the attribute `name` of `node`, or `default`."""
    matches = (attribute for attribute in node.attribute if attribute.name == name)
    return next(map(helper.get_attribute_value, matches), default)


def _is_copy_only(node: onnx.NodeProto) -> bool:
    """Return whether `node` is a nearest-neighbor resize or a scatter without arithmetic."""
    if node.op_type.startswith("Scatter"):
        return _get_attribute(node, "reduction", b"none") not in (b"add", b"mul")
    default_mode = b"nearest" if node.op_type in RESIZE_OPS else b""
    return bool(_get_attribute(node, "mode", default_mode) == b"nearest")
