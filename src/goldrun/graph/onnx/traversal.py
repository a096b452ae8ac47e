"""Traverse the nodes, subgraphs, tensors and functions of an ONNX model."""

from collections.abc import Iterable, Iterator

import onnx
from onnx import AttributeProto

type FunctionKey = tuple[str, str, str]  # domain, name, overload


def iterate_subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """Yield the graphs in the attributes of `node`, without recursing into them."""
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.g
        yield from attribute.graphs


def walk_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield each of `nodes`, followed by the nodes of its subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in iterate_subgraphs(node):
            yield from walk_nodes(graph.node)


def walk_model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Yield every node of the main graph and of the functions, at any depth."""
    for owner in (model.graph, *model.functions):
        yield from walk_nodes(owner.node)


def list_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """Return the main graph and every nested subgraph, including those in functions."""
    return [
        model.graph,
        *(graph for node in walk_model_nodes(model) for graph in iterate_subgraphs(node)),
    ]


def list_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Return all initializers and tensor attributes, a sparse one as its values and indices."""
    dense: list[onnx.TensorProto] = []
    sparse: list[onnx.SparseTensorProto] = []
    for graph in list_graphs(model):
        dense += graph.initializer
        sparse += graph.sparse_initializer
    attributes = [attribute for node in walk_model_nodes(model) for attribute in node.attribute]
    attributes += [default for function in model.functions for default in function.attribute_proto]
    for attribute in attributes:
        dense += [attribute.t] if attribute.HasField("t") else attribute.tensors
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
        sparse += attribute.sparse_tensors
    return [*dense, *(part for tensor in sparse for part in (tensor.values, tensor.indices))]


def get_function_key(call: onnx.NodeProto) -> FunctionKey:
    """Return the (domain, name, overload) of the function that `call` would invoke."""
    return call.domain, call.op_type, call.overload


def find_called_functions(
    nodes: Iterable[onnx.NodeProto], functions: dict[FunctionKey, onnx.FunctionProto]
) -> list[onnx.FunctionProto]:
    """Return the `functions` that `nodes` call directly or transitively, in the model's order."""
    pending, called_keys = list(nodes), set()
    while pending:
        for node in walk_nodes([pending.pop()]):
            key = get_function_key(node)
            if key in functions and key not in called_keys:
                called_keys.add(key)
                pending += functions[key].node
    return [function for key, function in functions.items() if key in called_keys]
