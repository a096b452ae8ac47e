"""Count and replace the weights of a TFLite model."""

import math
from collections import Counter

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from goldrun.graph.model_format import WeightMapper
from goldrun.graph.tflite.graph import TYPE_NAMES, TfliteGraph
from goldrun.graph.tflite.subgraph import serialize_flatbuffer
from goldrun.graph.weights import MAX_ATTRIBUTE_BYTES, OpaqueWeightsError, is_index_list
from goldrun.tensors.arrays import pack_array, unpack_array

# Unlike TYPE_NAMES, this includes the types that have no dtype, such as "resource".
SCHEMA_TYPE_NAMES = {number: name.lower() for name, number in vars(schema.TensorType).items()}


def count_weights(source: TfliteGraph) -> Counter[str]:
    """Return the number of constant elements of each type, over all subgraphs."""
    model, counts = schema.Model.GetRootAs(source.content, 0), Counter[str]()
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for tensor in map(graph.Tensors, range(graph.TensorsLength())):
            if source.get_buffer(tensor.Buffer()):
                shape = map(tensor.Shape, range(tensor.ShapeLength()))
                counts[SCHEMA_TYPE_NAMES[tensor.Type()]] += math.prod(shape)
    return counts


def replace_weights(content: bytes, map_weight: WeightMapper) -> bytes:
    """Replace every buffer except scalars and short index lists. Keep quantization parameters."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for graph in model.subgraphs:
        for operator in graph.operators or ():
            options = operator.customOptions
            if options is not None and len(options) > MAX_ATTRIBUTE_BYTES:
                raise OpaqueWeightsError("a custom operator's options may hold weights")
    tensors = {tensor.buffer: tensor for graph in model.subgraphs for tensor in graph.tensors or ()}
    for buffer_index, tensor in tensors.items():
        buffer = model.buffers[buffer_index]
        shape = [] if tensor.shape is None else list(map(int, tensor.shape))
        if buffer.data is None or math.prod(shape) <= 1:
            continue
        dtype = TYPE_NAMES.get(tensor.type, "string")
        if tensor.sparsity or dtype == "string":
            raise OpaqueWeightsError(f"tensor {tensor.name!r} is not a dense numeric tensor")
        array = unpack_array(bytes(buffer.data), dtype, shape)
        is_quantized = tensor.quantization and tensor.quantization.scale is not None
        if is_quantized or not is_index_list(array):
            buffer.data = np.frombuffer(pack_array(map_weight(array)), np.uint8)
    return serialize_flatbuffer(model, content[4:8])
