"""Implement GraphEditor for one subgraph of a TFLite model. A tensor's ID is its index."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from goldrun.graph.editors import EditableNode, ElementwiseOp
from goldrun.graph.operator_spec import Function, OperatorSpec
from goldrun.graph.tflite.graph import TfliteGraph
from goldrun.graph.tflite.operators import get_operator_spec
from goldrun.graph.tflite.weights import SCHEMA_TYPE_NAMES

OPERATOR_NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items()}
MAX_DEPRECATED_CODE = 127
OPTIONS_TYPES = {
    "ADD": "AddOptions",
    "MUL": "MulOptions",
    "SHAPE": "ShapeOptions",
    "REDUCE_PROD": "ReducerOptions",
}


class TfliteEditor:
    def __init__(self, source: TfliteGraph, destination: Path) -> None:
        self._destination, self._source_size = destination, len(source.content)
        self._model = model = schema.ModelT.InitFromPackedBuf(bytearray(source.content), 0)
        for index, buffer in enumerate(model.buffers):
            if buffer.offset > 1:  # the data follows the flatbuffer, whose size will change
                buffer.data = np.frombuffer(source.get_buffer(index), np.uint8)
                buffer.offset = buffer.size = 0
        self._graph = graph = model.subgraphs[source.subgraph_index]
        graph.inputs, graph.outputs = list(graph.inputs), list(graph.outputs)
        self._source_operators, graph.operators = graph.operators or [], []
        self._signatures = [
            signature
            for signature in model.signatureDefs or ()
            if signature.subgraphIndex == source.subgraph_index
        ]
        self._opcode_indices: dict[str, int] = {}
        self._replacements: dict[str, str] = {}
        self._last_copied: EditableNode | None = None
        self.inputs = list(map(str, graph.inputs))
        self.outputs = {
            port.name: str(source.tensor_indices.get(port.name)) for port in source.outputs
        }
        self.dtypes: dict[str, str] = {}
        self.constants: dict[str, float | None] = {}
        self.quantized: set[str] = set()
        for index, tensor in enumerate(graph.tensors):
            name, data = str(index), model.buffers[tensor.buffer].data
            self.dtypes[name] = dtype = SCHEMA_TYPE_NAMES[tensor.type]
            if _get_scales(tensor) and dtype in ("int4", "int8", "uint8", "int16"):
                self.quantized.add(name)
            if data is not None and len(data):
                is_scalar = dtype == "float32" and len(data) == 4
                self.constants[name] = data.view("<f4").item() if is_scalar else None

    def iterate_nodes(self) -> Iterator[EditableNode]:
        """Yield every operator except those that unpack a weight, whose results are constants."""
        for operator in self._source_operators:
            spec = self._get_operator_spec(operator)
            inputs, outputs = list(map(str, operator.inputs)), list(map(str, operator.outputs))
            operator.outputs = list(map(int, outputs))
            operands = [self._replacements.get(name, name) for name in inputs]
            node = EditableNode(spec, inputs, outputs, operands, operator)
            if spec.matches(Function.DEQUANTIZE, Function.DENSIFY) and inputs[0] in self.constants:
                self.constants[outputs[0]] = None
            else:
                yield node
            self._copy_node(node)

    def add_input(self, name: str, dtype: str, shape: list[int]) -> str:
        tensor = self._add_tensor(dtype, shape)
        self._add_port("inputs", tensor, name)
        return tensor

    def add_output(self, tensor: str, name: str, default_dtype: str) -> None:
        copy = self._clone_tensor(tensor)
        self._append_node("RESHAPE", copy, tensor, self._add_shape(tensor))
        self._add_port("outputs", copy, name)

    def add_node(self, op: ElementwiseOp, *operands: str, dtype: str = "", output: str = "") -> str:
        output = output or self._clone_tensor(operands[0], dtype or "float32")
        return self._append_node(op.upper(), output, *operands)

    def add_scalar(self, value: float, dtype: str) -> str:
        return self._add_constant(value, dtype)

    def add_tiling(self, vector: str, length: int, offset: int, template: str) -> str:
        append, new_tensor, constant = self._append_node, self._add_tensor, self._add_constant
        shape, static_shape = self._add_shape(template), self._get_static_shape(template)
        element_count = math.prod(static_shape or ())
        repeat_count = element_count // length + 2
        tiled = new_tensor("float32", [repeat_count * length])
        elements = new_tensor("float32", [element_count])
        if static_shape is None:
            size, quotient, repeats = (new_tensor("int32", [1]) for _ in range(3))
            append("REDUCE_PROD", size, shape, constant([0]), keepDims=True)
            append("FLOOR_DIV", quotient, size, constant([length]))
            append("ADD", repeats, quotient, constant([2]))
            for tensor in (tiled, elements):
                self._get_tensor(tensor).shapeSignature = [-1]
        else:
            size, repeats = constant([element_count]), constant([repeat_count])
        append("TILE", tiled, vector, repeats)
        append("SLICE", elements, tiled, constant([offset]), size)
        return append("RESHAPE", self._clone_tensor(template, "float32"), elements, shape)

    def add_size_ratio_root(self, numerator: str, denominator: str, dtype: str) -> str:
        """Add the root as a constant, computed from the declared shapes."""
        sizes = [math.prod(self._get_declared_shape(name)) for name in (numerator, denominator)]
        return self.add_scalar(math.sqrt(sizes[0] / max(1, sizes[1])), dtype)

    def replace_uses(self, old_tensor: str, new_tensor: str) -> None:
        self._replacements[old_tensor] = new_tensor

    def detach_output(self, node: EditableNode, index: int) -> str:
        self._copy_node(node)
        tensor = self._clone_tensor(node.outputs[index])
        node.handle.outputs[index] = int(tensor)
        return tensor

    def rename_result(self, result: str, output: str) -> None:
        """Make the last added operator write to `output` instead of `result`."""
        self._graph.operators[-1].outputs = [int(output)]

    def supports_arithmetic(self, tensor: str) -> bool:
        """Return whether `tensor` is float32 and is not a variable."""
        definition = self._get_tensor(tensor)
        return definition.type == schema.TensorType.FLOAT32 and not definition.isVariable

    def get_arithmetic_dtype(self, tensor: str) -> str:
        """Return `float32`, in which added nodes compute whatever the dtype of `tensor`."""
        return "float32"

    def get_scale(self, tensor: str) -> float | None:
        scales = _get_scales(self._get_tensor(tensor))
        return scales[0] if len(scales) == 1 else None

    def write_model(self) -> None:
        builder = flatbuffers.Builder(self._source_size * 2)
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        self._destination.write_bytes(builder.Output())

    def _copy_node(self, node: EditableNode) -> None:
        """Append the source `node` with its current operands to the rebuilt graph, once."""
        if node is not self._last_copied:
            node.handle.inputs = list(map(int, node.operands))
            self._graph.operators.append(node.handle)
            self._last_copied = node

    def _append_node(self, op: str, output: str, *operands: str, **options: Any) -> str:
        """Add the builtin `op`, registering its opcode if needed, and return `output`."""
        if op not in self._opcode_indices:
            number = getattr(schema.BuiltinOperator, op)
            self._opcode_indices[op] = len(self._model.operatorCodes)
            code = schema.OperatorCodeT(min(number, MAX_DEPRECATED_CODE), builtinCode=number)
            self._model.operatorCodes.append(code)
        inputs = list(map(int, operands))
        operator = schema.OperatorT(self._opcode_indices[op], inputs, [int(output)])
        if op in OPTIONS_TYPES:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, OPTIONS_TYPES[op])
            operator.builtinOptions = getattr(schema, f"{OPTIONS_TYPES[op]}T")(**options)
        self._graph.operators.append(operator)
        return output

    def _get_operator_spec(self, operator: Any) -> OperatorSpec:
        """Look up the OperatorSpec of `operator` by its builtin or custom opcode."""
        code = self._model.operatorCodes[operator.opcodeIndex]
        builtin = OPERATOR_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "")
        return get_operator_spec(builtin, code.customCode.decode() if builtin == "CUSTOM" else "")

    def _add_port(self, direction: str, tensor: str, name: str) -> None:
        """Append `tensor` to the "inputs" or "outputs" of the graph and of its signatures."""
        self._get_tensor(tensor).name = name
        getattr(self._graph, direction).append(int(tensor))
        for signature in self._signatures:
            entry = schema.TensorMapT(name, int(tensor))
            setattr(signature, direction, [*(getattr(signature, direction) or ()), entry])

    def _get_tensor(self, tensor: str) -> Any:
        """Return the mutable schema object for the tensor ID `tensor`."""
        return self._graph.tensors[int(tensor)]

    def _get_declared_shape(self, tensor: str) -> list[int]:
        """Return the stored shape of `tensor`, ignoring which dimensions are dynamic."""
        shape = self._get_tensor(tensor).shape
        return [] if shape is None else list(map(int, shape))

    def _get_static_shape(self, tensor: str) -> list[int] | None:
        """Return the shape of `tensor`, or None if any dimension is dynamic."""
        signature = self._get_tensor(tensor).shapeSignature
        is_dynamic = signature is not None and -1 in signature
        return None if is_dynamic else self._get_declared_shape(tensor)

    def _add_shape(self, tensor: str) -> str:
        """Return the shape, as a constant if possible: XNNPACK rejects a computed shape."""
        if (static_shape := self._get_static_shape(tensor)) is not None:
            return self._add_constant(static_shape)
        shape = self._add_tensor("int32", [len(self._get_declared_shape(tensor))])
        return self._append_node("SHAPE", shape, tensor, outType=schema.TensorType.INT32)

    def _add_tensor(self, dtype: str, shape: list[int], **fields: Any) -> str:
        """Append a tensor with a generated name and schema `fields`, and return its ID."""
        index, number = len(self._graph.tensors), getattr(schema.TensorType, dtype.upper())
        self._graph.tensors.append(schema.TensorT(shape, number, name=f"goldrun.{index}", **fields))
        return str(index)

    def _clone_tensor(self, template: str, dtype: str = "") -> str:
        """Add a tensor shaped like `template`, with its type and scales unless `dtype` is set."""
        definition = self._get_tensor(template)
        return self._add_tensor(
            dtype or SCHEMA_TYPE_NAMES[definition.type],
            definition.shape,
            shapeSignature=definition.shapeSignature,
            quantization=None if dtype else definition.quantization,
        )

    def _add_constant(self, value: float | list[int], dtype: str = "int32") -> str:
        """Store `value` in a new buffer, and return the ID of a new tensor that uses it."""
        array, buffers = np.array(value, dtype), self._model.buffers
        buffers.append(schema.BufferT(array.reshape(-1).view(np.uint8)))
        return self._add_tensor(dtype, list(array.shape), buffer=len(buffers) - 1)


def _get_scales(tensor: Any) -> list[float]:
    """Return the quantization scales of `tensor`, or [] if it has none."""
    scales = tensor.quantization.scale if tensor.quantization else None
    return [] if scales is None else list(scales)
