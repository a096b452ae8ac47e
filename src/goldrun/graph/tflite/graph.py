"""Implement Graph for TFLite and for circle, whose schema extends TFLite's."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any

import tflite

from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.graph.graph import MAX_CONSTANT_ELEMENTS, Graph, Node, translate_parse_errors
from goldrun.graph.tflite.operators import get_operator_spec
from goldrun.tensors.arrays import Array, unpack_array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.ports import Port, Quantization, resolve_output_names

TYPE_NAMES = {
    number: name.lower()
    for name, number in vars(tflite.TensorType).items()
    if name.lower() in DTYPES
}
STATE_OPS = {"VAR_HANDLE", "ASSIGN_VARIABLE", "HASHTABLE", "CUSTOM"}
# A larger length indicates a corrupt file, and iterating over it would take minutes.
MAX_RANK, MAX_OPERANDS, MAX_NAME_BYTES, MAX_TABLES = 64, 1 << 14, 1 << 20, 1 << 22

type SignatureEntries = list[tuple[str, int]]  # names with their tensor indices


class TfliteGraph(Graph):
    format = "tflite"
    channel_axis = -1
    has_tensor_quantization = True
    has_window_attributes = False

    def __init__(self, path: Path, signature: str = "") -> None:
        self.path, self.content = path, path.read_bytes()
        if self.content[4:8] not in (b"TFL3", b"CIR0"):
            raise GoldrunError(f"{path} is not a TFLite or circle model")
        with translate_parse_errors(path):
            self._read_graph(tflite.Model.GetRootAs(self.content, 0), signature)

    def _read_graph(self, model: Any, signature: str) -> None:
        """Set the tensors, nodes and ports from the subgraph that `signature` selects."""
        self._model = model
        self.subgraph_index, inputs, outputs = _find_signature(model, signature, self.path)
        if self.subgraph_index >= model.SubgraphsLength():
            raise ValueError(f"it has no subgraph {self.subgraph_index}")
        graph = model.Subgraphs(self.subgraph_index)
        aliases = {index: name for name, index in (*inputs, *outputs)}
        tensors, raw_names, has_data = [], [], []
        for index, tensor in enumerate(_iterate(graph.Tensors, graph.TensorsLength(), MAX_TABLES)):
            tensors.append(tensor)
            raw_names.append(aliases.get(index) or _decode_name(tensor.Name()))
            has_data.append(bool(self.get_buffer(tensor.Buffer())))
        name_counts = Counter(raw_names)
        self.tensor_names = [
            name if name and name_counts[name] == 1 else f"{name}#{index}"
            for index, name in enumerate(raw_names)
        ]
        self.weights = set(compress(self.tensor_names, has_data))
        operators = _iterate(graph.Operators, graph.OperatorsLength(), MAX_TABLES)
        self.nodes = [self._read_node(operator, index) for index, operator in enumerate(operators)]
        output_indices = list(_iterate(graph.Outputs, graph.OutputsLength()))
        output_names = resolve_output_names(
            output_indices, dict(enumerate(self.tensor_names)), outputs
        )
        self.tensor_indices = {name: index for index, name in enumerate(self.tensor_names)}
        for name, index in zip(output_names, output_indices, strict=True):
            if name not in self.tensor_indices:  # an alias of another output
                self.tensor_indices[name] = index
                if producer := self.producers.get(self.tensor_names[index]):
                    producer.outputs.append(name)
                    self.producers[name] = producer
        self._tensors = {name: tensors[index] for name, index in self.tensor_indices.items()}
        self.inputs = list(map(self.get_port, self._read_names(graph.Inputs, graph.InputsLength())))
        self.outputs = list(map(self.get_port, output_names))

    def get_buffer(self, index: int) -> memoryview:
        """Return the data of buffer `index`, which a large model stores after the flatbuffer."""
        if index and index >= self._model.BuffersLength():
            raise ValueError(f"it has no buffer {index}")
        buffer = self._model.Buffers(index) if self._model.BuffersLength() else None
        if buffer and (offset := buffer.Offset()) > 1:
            if offset + buffer.Size() > len(self.content):
                raise ValueError("weights lie past its end")
            return memoryview(self.content)[offset : offset + buffer.Size()]
        return memoryview(buffer.DataAsNumpy() if buffer and buffer.DataLength() else b"")

    def _read_names(self, get_index: Callable[[int], int], length: int) -> list[str]:
        """Return the names for a vector of tensor indices, with "" for an omitted tensor."""
        indices = _iterate(get_index, length)
        return [self.tensor_names[index] if index >= 0 else "" for index in indices]

    def _read_node(self, operator: Any, index: int) -> Node:
        """Convert `operator` to a Node, named after its first output or else `index`."""
        code = self._model.OperatorCodes(operator.OpcodeIndex())
        op = _get_op_name(code)
        inputs = self._read_names(operator.Inputs, operator.InputsLength())
        outputs = self._read_names(operator.Outputs, operator.OutputsLength())
        attributes = {}
        if op == "GATHER" and (table := operator.BuiltinOptions()):
            options = tflite.GatherOptions()
            options.Init(table.Bytes, table.Pos)
            attributes["axis"] = options.Axis()
        # The converter names a tensor after all the operators that it fused, the last one first.
        name = outputs[0].partition(";")[0] if outputs else f"operator {index}"
        custom_op = _decode_name(code.CustomCode()) if op == "CUSTOM" else ""
        spec = get_operator_spec(op, custom_op)
        return Node(op, name, inputs, outputs, attributes, spec=spec, custom_op=custom_op)

    def get_constant(self, name: str) -> Array | None:
        """Return the value of `name` if it is a small, dense, unquantized numeric weight."""
        if name not in self.weights:
            return None
        port = self.get_port(name)
        sizes = [dim for dim in port.shape or () if isinstance(dim, int)]
        if (
            math.prod(sizes) > MAX_CONSTANT_ELEMENTS
            or port.dtype in ("", "string")
            or port.quantization
        ):
            return None
        data = self.get_buffer(self._tensors[name].Buffer()).tobytes()
        try:
            return unpack_array(data, port.dtype, sizes)
        except ValueError:  # a sparse tensor
            return None

    def get_port(self, name: str) -> Port:
        if (tensor := self._tensors.get(name)) is None:
            return Port(name)
        with translate_parse_errors(self.path):
            dims = list(_iterate(tensor.ShapeSignature, tensor.ShapeSignatureLength(), MAX_RANK))
            dims = dims or list(_iterate(tensor.Shape, tensor.ShapeLength(), MAX_RANK))
            dtype = TYPE_NAMES.get(tensor.Type(), "")
            quantization = _read_quantization(tensor.Quantization()) if "int" in dtype else None
        return Port(name, dtype, tuple(dim if dim >= 0 else "" for dim in dims), quantization)

    def is_stateful(self) -> bool:
        """Return whether it has random, resource or custom ops, variables or subgraphs."""
        with translate_parse_errors(self.path):
            may_hold_state = self._model.SubgraphsLength() > 1 or self._has_any_op(STATE_OPS)
        return super().is_stateful() or may_hold_state or self.has_variables()

    def has_variables(self) -> bool:
        """Return whether a tensor is a variable, or the model lists ASSIGN_VARIABLE."""
        with translate_parse_errors(self.path):
            has_variable_tensor = any(tensor.IsVariable() for tensor in self._tensors.values())
            return has_variable_tensor or self._has_any_op({"ASSIGN_VARIABLE"})

    def _has_any_op(self, op_names: set[str]) -> bool:
        """Return whether the model's opcode table lists any of `op_names`."""
        codes = _iterate(self._model.OperatorCodes, self._model.OperatorCodesLength())
        return not op_names.isdisjoint(map(_get_op_name, codes))


def _iterate(getter: Callable[[int], Any], length: int, limit: int = MAX_OPERANDS) -> Iterator[Any]:
    """Iterate over a flatbuffer vector, raising ValueError if `length` exceeds `limit`."""
    if length > limit:
        raise ValueError(f"a list claims {length:,} entries")
    return map(getter, range(length))


def _decode_name(data: bytes | None) -> str:
    """Decode `data` as UTF-8, and raise ValueError if it exceeds MAX_NAME_BYTES."""
    if data and len(data) > MAX_NAME_BYTES:
        raise ValueError(f"a name claims {len(data):,} bytes")
    return (data or b"").decode()


def _read_quantization(table: Any) -> Quantization | None:
    """Convert a flatbuffer `table` to a Quantization, or None if it has no scales."""
    if not table or not (scale_count := table.ScaleLength()):
        return None
    if scale_count > MAX_TABLES or table.ZeroPointLength() > MAX_TABLES:
        raise ValueError("a tensor claims millions of scales")
    return Quantization(
        tuple(table.ScaleAsNumpy().tolist()),
        tuple(table.ZeroPointAsNumpy().tolist()) if table.ZeroPointLength() else (0,),
        table.QuantizedDimension() if scale_count > 1 else None,
    )


def _get_op_name(code: Any) -> str:
    """Return the builtin name of the opcode `code`, or `OPERATOR_<n>` if unknown."""
    number = code.BuiltinCode()
    return str(tflite.utils.BUILTIN_OPCODE2NAME.get(number, f"OPERATOR_{number}"))


def _find_signature(
    model: Any, key: str, path: Path
) -> tuple[int, SignatureEntries, SignatureEntries]:
    """Return the subgraph index, inputs and outputs of signature `key`, or of the main graph.

    Unlike tensor names, a signature's names are stable when a model is reconverted.
    """
    keys = []
    for signature in _iterate(model.SignatureDefs, model.SignatureDefsLength()):
        keys.append(_decode_name(signature.SignatureKey()))
        if keys[-1] == key or (not key and signature.SubgraphIndex() == 0):
            inputs = _read_entries(signature.Inputs, signature.InputsLength())
            outputs = _read_entries(signature.Outputs, signature.OutputsLength())
            return signature.SubgraphIndex(), inputs, outputs
    if key:
        raise GoldrunError(f"{path} has no signature '{key}'. {suggest_name(key, keys)}")
    return 0, [], []


def _read_entries(get_entry: Callable[[int], Any], length: int) -> SignatureEntries:
    """Return the name and tensor index of each input or output of a signature."""
    return [
        (_decode_name(entry.Name()), entry.TensorIndex()) for entry in _iterate(get_entry, length)
    ]
