"""Extract ONNX nodes as a model that contains no other part of the source model."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx.external_data_helper import ExternalDataInfo

from goldrun.base.errors import GoldrunError
from goldrun.base.files import replace_atomically
from goldrun.base.hashes import compute_digest
from goldrun.graph.graph import Node
from goldrun.graph.onnx import traversal
from goldrun.graph.onnx.graph import OnnxGraph
from goldrun.tensors.arrays import compute_packed_size
from goldrun.tensors.dtypes import DTYPE_NAMES_BY_ONNX_TYPE, DTYPES
from goldrun.tensors.values import Tensor, Value

MAX_INLINED_BYTES = 1 << 30
CHUNK_BYTES = 1 << 24


def extract_subgraph(
    source: OnnxGraph,
    nodes: list[Node],
    inputs: list[Value],
    outputs: list[str],
    results: Mapping[str, Value],
    directory: Path,
) -> bytes:
    """Return a serialized model of `nodes`, as ModelFormat.extract_subgraph specifies."""
    protos = [source.protos[node] for node in nodes]
    model = onnx.ModelProto(
        ir_version=max(source.model.ir_version, 4),
        producer_name="goldrun",
        opset_import=source.model.opset_import,
        functions=traversal.find_called_functions(protos, source.functions),
    )
    graph = model.graph
    graph.name = "piece"
    graph.node.extend(protos)
    # The source model's inputs keep their dynamic dimensions, on which fusions can depend.
    declared_inputs = {info.name: info for info in source.model.graph.input}
    graph.input.extend(
        declared_inputs.get(value.name) or build_value_info(value.name, value) for value in inputs
    )
    graph.output.extend(build_value_info(name, results.get(name)) for name in outputs)
    sparse = {tensor.values.name: tensor for tensor in source.model.graph.sparse_initializer}
    for name in dict.fromkeys(name for node in nodes for name in node.list_consumed_tensors()):
        if name in source.top_level_weights:
            graph.initializer.append(source.load_weight(name))
            graph.initializer[-1].name = name
        elif name in sparse:
            graph.sparse_initializer.append(sparse[name])
    _strip_metadata(model)
    external = [tensor for tensor in traversal.list_tensors(model) if tensor.external_data]
    _relocate_weights(external, source.path.parent, directory)
    return bytes(model.SerializeToString())


def build_value_info(name: str, value: Value | None) -> onnx.ValueInfoProto:
    """Declare `name` with the dtype and shape of `value`, or untyped if that is not a tensor."""
    if not isinstance(value, Tensor):
        return onnx.ValueInfoProto(name=name)
    return onnx.helper.make_tensor_value_info(name, DTYPES[value.dtype].onnx, value.shape)


def _strip_metadata(model: onnx.ModelProto) -> None:
    """Clear all doc strings and metadata, in which exporters store source lines and paths."""
    messages: list[Any] = [*model.functions, *traversal.list_tensors(model)]
    messages += [info for function in model.functions for info in function.value_info]
    for graph in traversal.list_graphs(model):
        messages += [graph, *graph.input, *graph.output, *graph.value_info]
    for node in traversal.walk_model_nodes(model):
        messages.append(node)
        for attribute in node.attribute:
            attribute.ClearField("doc_string")
    for message in messages:
        message.ClearField("doc_string")
        message.ClearField("metadata_props")


def _relocate_weights(
    tensors: list[onnx.TensorProto], source_directory: Path, directory: Path
) -> None:
    """Inline external `tensors` or copy them to `directory`: runtimes reject files outside it."""
    sizes = [
        compute_packed_size(DTYPE_NAMES_BY_ONNX_TYPE[tensor.data_type], math.prod(tensor.dims))
        for tensor in tensors
    ]
    should_inline = sum(sizes) <= MAX_INLINED_BYTES
    for tensor, size in zip(tensors, sizes, strict=True):
        info = ExternalDataInfo(tensor)
        chunks = _read_chunks(source_directory / info.location, info.offset or 0, size)
        tensor.ClearField("external_data")
        if should_inline:
            tensor.raw_data = b"".join(chunks)
            tensor.ClearField("data_location")
            continue
        # One file per tensor, so that later subgraphs in `directory` reuse it.
        copy_path = directory / f"weights-{compute_digest(info.location, info.offset, size)}"
        if not copy_path.exists():
            with replace_atomically(copy_path) as temporary_path, temporary_path.open("wb") as file:
                file.writelines(chunks)
        tensor.external_data.add(key="location", value=copy_path.name)


def _read_chunks(path: Path, offset: int, size: int) -> Iterator[bytes]:
    """Yield `size` bytes of `path` from `offset`, and raise if the file is too short."""
    with path.open("rb") as file:
        file.seek(offset)
        while size > 0:
            if not (chunk := file.read(min(size, CHUNK_BYTES))):
                raise GoldrunError(f"{path} is cut short. Copy or export it again")
            size -= len(chunk)
            yield chunk
