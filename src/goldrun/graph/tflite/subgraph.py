"""Extract TFLite operators as a model that contains no other part of the source model."""

from collections.abc import Iterable
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from goldrun.base.errors import GoldrunError
from goldrun.graph.graph import Node
from goldrun.graph.tflite.graph import TfliteGraph
from goldrun.tensors.values import Tensor, Value

# The suffixes of the option fields that hold one subgraph index or a list of them.
SUBGRAPH_FIELDS = ("subgraph", "SubgraphIndex", "SubgraphIndices", "calledComputations")
TENSOR_FIELDS = ("scales", "zeroPoints")  # tensor indices in a blockwise quantization


def extract_subgraph(
    source: TfliteGraph, nodes: list[Node], inputs: list[Value], outputs: list[str]
) -> bytes:
    """Return a serialized model of `nodes`, with the input shapes of `inputs`."""
    copier, selected_nodes = ModelCopier(source), set(nodes)
    subgraph = copier.copy_subgraph(
        source.subgraph_index,
        [index for index, node in enumerate(source.nodes) if node in selected_nodes],
        [source.tensor_indices[value.name] for value in inputs],
        [source.tensor_indices[name] for name in outputs],
        source.tensor_names,
    )
    for value, index in zip(inputs, subgraph.inputs, strict=True):
        if isinstance(value, Tensor):
            subgraph.tensors[index].shape = list(value.shape)
    copier.model.subgraphs[0] = subgraph
    return serialize_flatbuffer(copier.model, source.content[4:8])


def serialize_flatbuffer(model: Any, identifier: bytes) -> bytes:
    """Pack `model` with the file `identifier`, and raise GoldrunError above 2 GB."""
    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), file_identifier=identifier)
    except flatbuffers.builder.BuilderSizeError as error:
        raise GoldrunError("the subgraph's weights exceed the flatbuffer limit of 2 GB") from error
    return bytes(builder.Output())


class ModelCopier:
    """Copy subgraphs and everything that they reference into `model`, with new indices."""

    def __init__(self, source: TfliteGraph) -> None:
        self._source, self._source_model = source, schema.Model.GetRootAs(source.content, 0)
        model = self.model = schema.ModelT()
        model.version, model.operatorCodes = self._source_model.Version(), []
        model.subgraphs, model.buffers = [None], [schema.BufferT()]  # index 0 of each is reserved
        # Each maps a source index to the index in `model`.
        self._opcode_map: dict[int, int] = {}
        self._subgraph_map: dict[int, int] = {}
        self._buffer_map: dict[int, int] = {}

    def copy_subgraph(
        self,
        subgraph_index: int,
        operator_indices: Iterable[int],
        inputs: Iterable[int],
        outputs: Iterable[int],
        tensor_names: list[str] | None = None,
    ) -> Any:
        """Return a copy of the selected operators, with only the tensors that they use."""
        source_graph, graph = self._source_model.Subgraphs(subgraph_index), schema.SubGraphT()
        graph.tensors, graph.operators = [], []
        tensor_map: dict[int, int] = {}

        def remap_tensor(index: int) -> int:
            """Return the new index of the source tensor `index`, copying it on first use."""
            if index >= 0 and index not in tensor_map:
                tensor_map[index] = len(graph.tensors)
                tensor = self._copy_tensor(source_graph.Tensors(index))
                graph.tensors.append(tensor)
                if tensor_names:
                    tensor.name = tensor_names[index]
                details = tensor.quantization.details if tensor.quantization else None
                for field in TENSOR_FIELDS:
                    if hasattr(details, field):
                        setattr(details, field, remap_tensor(getattr(details, field)))
            return tensor_map.get(index, index)

        graph.inputs = list(map(remap_tensor, inputs))
        for operator_index in operator_indices:
            operator = self._copy_operator(source_graph.Operators(operator_index))
            graph.operators.append(operator)
            for field in ("inputs", "outputs", "intermediates"):
                if (indices := getattr(operator, field)) is not None:
                    setattr(operator, field, [remap_tensor(int(index)) for index in indices])
        graph.outputs = list(map(remap_tensor, outputs))
        return graph

    def _copy_tensor(self, source_tensor: Any) -> Any:
        """Return a copy of `source_tensor`, adding its buffer to `model` on first use."""
        tensor = schema.TensorT.InitFromObj(source_tensor)
        if getattr(tensor, "externalBuffer", 0):
            raise GoldrunError("cannot extract a subgraph of a TFLite model with external weights")
        data = self._source.get_buffer(tensor.buffer)
        if data and tensor.buffer not in self._buffer_map:
            self._buffer_map[tensor.buffer] = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
        tensor.buffer = self._buffer_map.get(tensor.buffer, 0)
        return tensor

    def _copy_operator(self, source_operator: Any) -> Any:
        """Copy an operator with its opcode and callees, leaving its tensor indices unchanged."""
        operator = schema.OperatorT.InitFromObj(source_operator)
        if operator.opcodeIndex not in self._opcode_map:
            self._opcode_map[operator.opcodeIndex] = len(self.model.operatorCodes)
            code = self._source_model.OperatorCodes(operator.opcodeIndex)
            self.model.operatorCodes.append(schema.OperatorCodeT.InitFromObj(code))
        operator.opcodeIndex = self._opcode_map[operator.opcodeIndex]
        operator.debugMetadataIndex = -1
        if (offset := operator.largeCustomOptionsOffset) > 1:
            size = operator.largeCustomOptionsSize
            operator.customOptions = np.frombuffer(self._source.content, np.uint8, size, offset)
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
        for options in filter(None, (operator.builtinOptions, operator.builtinOptions2)):
            for field, value in vars(options).items():
                if field.endswith(SUBGRAPH_FIELDS) and value is not None:
                    indices = [self._remap_subgraph(int(index)) for index in np.atleast_1d(value)]
                    setattr(options, field, indices if np.ndim(value) else indices[0])
        return operator

    def _remap_subgraph(self, index: int) -> int:
        """Return the new index of the source subgraph `index`, copying it on first use."""
        if index not in self._subgraph_map:
            new_index = self._subgraph_map[index] = len(self.model.subgraphs)
            self.model.subgraphs.append(None)
            graph = self._source_model.Subgraphs(index)
            inputs = map(graph.Inputs, range(graph.InputsLength()))
            outputs = map(graph.Outputs, range(graph.OutputsLength()))
            operators = range(graph.OperatorsLength())
            self.model.subgraphs[new_index] = self.copy_subgraph(index, operators, inputs, outputs)
        return self._subgraph_map[index]
