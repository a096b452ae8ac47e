"""Read, count and replace the weights of an ONNX model."""

import math
from collections import Counter
from pathlib import Path

import onnx
from onnx import numpy_helper

from goldrun.graph.model_format import WeightMapper
from goldrun.graph.onnx import traversal
from goldrun.graph.onnx.graph import OnnxGraph
from goldrun.graph.onnx.lazy_reader import LazyOnnxReader
from goldrun.graph.weights import (
    MAX_ATTRIBUTE_BYTES,
    MAX_INDEX_COUNT,
    OpaqueWeightsError,
    is_index_list,
)
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPE_NAMES_BY_ONNX_TYPE


def read_weight(graph: OnnxGraph, name: str) -> Array | None:
    """Return the dense constant `name`, of any size, or None if there is none."""
    if name not in graph.tensors:
        return None
    tensor = onnx.TensorProto()
    tensor.CopyFrom(graph.load_weight(name))  # reading external data modifies the message
    return numpy_helper.to_array(tensor, str(graph.path.parent))


def count_weights(path: Path) -> Counter[str]:
    """Return the number of constant elements of each dtype in the model at `path`."""
    counts = Counter[str]()
    for tensor in traversal.list_tensors(onnx.load_from_string(LazyOnnxReader(path).content)):
        counts[DTYPE_NAMES_BY_ONNX_TYPE.get(tensor.data_type, "")] += math.prod(tensor.dims)
    return counts


def replace_weights(content: bytes, map_weight: WeightMapper) -> bytes:
    """Replace every constant except scalars, short index lists and Resize's factors."""
    model = onnx.ModelProto.FromString(content)
    if any(graph.sparse_initializer for graph in traversal.list_graphs(model)):
        raise OpaqueWeightsError("the model has sparse initializers")
    resize_factors, quantized_operands = set[str](), set[str]()
    for node in traversal.walk_model_nodes(model):
        if node.op_type in ("Resize", "Upsample"):
            resize_factors.update(filter(None, node.input[1:]))
        elif "Linear" in node.op_type or node.op_type == "QGemm":
            quantized_operands.update(node.input)
        for attribute in node.attribute:
            if (
                attribute.HasField("sparse_tensor")
                or len(attribute.floats) > 1
                or len(attribute.ints) > MAX_INDEX_COUNT
                or len(attribute.s) + sum(map(len, attribute.strings)) > MAX_ATTRIBUTE_BYTES
            ):
                raise OpaqueWeightsError(f"attribute '{attribute.name}' may hold weights")
    for tensor in traversal.list_tensors(model):
        if tensor.external_data:
            raise OpaqueWeightsError(f"tensor '{tensor.name}' is in an external file")
        if math.prod(tensor.dims) <= 1 or tensor.name in resize_factors:
            continue
        array = numpy_helper.to_array(tensor)
        if tensor.name in quantized_operands or not is_index_list(array):
            tensor.CopyFrom(numpy_helper.from_array(map_weight(array), tensor.name))
    return bytes(model.SerializeToString())
