"""Inject one fault at one node of an ONNX model."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

ACTIVATION_OPERATORS = ("Relu", "LeakyRelu", "Erf", "Tanh", "Sigmoid")
LAYER_OPERATORS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
ZEROED_ROW_FRACTION = 0.1


@dataclass(frozen=True)
class Fault:
    kind: str
    node: str
    relative_error: float = 0.01  # applies only to a fault that scales weights


def choose_faults(path, fault_count, rng):
    """Return `fault_count` faults at random nodes, taking the kinds in round-robin order."""
    sites = _find_injection_sites(onnx.load(path).graph)
    for names in sites.values():
        rng.shuffle(names)
    ranked = [
        (round_index, kind, name)
        for kind, names in sites.items()
        for round_index, name in enumerate(names)
    ]
    return [Fault(kind, name) for _, kind, name in sorted(ranked)[:fault_count]]


def find_middle_layer(path):
    layers = _find_injection_sites(onnx.load(path).graph)["weights off by 1%"]
    return layers[len(layers) // 2]


def _find_injection_sites(graph):
    """Return, for each kind of fault, the names of the nodes at which it can be injected."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    consumer_counts = Counter(name for node in graph.node for name in node.input)
    outputs = {port.name for port in graph.output}
    # For each tensor, the graph inputs whose values, and not only shapes, it depends on.
    sources = defaultdict(set, {port.name: {port.name} for port in graph.input})
    sites = defaultdict(list)
    for node in graph.node:
        if node.op_type != "Shape":
            for name in node.output:
                sources[name] = set().union(*(sources[operand] for operand in node.input))
        if not sources[node.output[0]] - weights.keys():
            continue
        unshared_weights = [
            weights[name] for name in node.input if name in weights and consumer_counts[name] == 1
        ]
        float_weights = [
            tensor for tensor in unshared_weights if tensor.data_type == onnx.TensorProto.FLOAT
        ]
        if (
            node.op_type == "Gather"
            and unshared_weights
            and unshared_weights[0].name == node.input[0]
        ):
            sites["zeroed table rows"].append(node.name)
        elif float_weights and _is_layer_weight(node, float_weights[0]):
            sites["weights off by 1%"].append(node.name)
        elif node.op_type in ACTIVATION_OPERATORS and node.output[0] not in outputs:
            sites["dropped activation"].append(node.name)
        elif node.op_type in ("Add", "Mul") and node.output[0] not in outputs:
            data, mask = (sources[name] for name in node.input)
            if mask in ({"attention_mask"}, {"input_lengths"}) and data - mask:
                sites["ignored mask"].append(node.name)
        elif node.op_type in ("Sub", "Div"):
            sites["swapped operands"].append(node.name)
    return sites


def _is_layer_weight(node, weight):
    is_quantization_scale = node.op_type == "Mul" and weight.name.endswith("_scale")
    return is_quantization_scale or (node.op_type in LAYER_OPERATORS and len(weight.dims) > 1)


def inject_fault(path, fault, destination, rng):
    """Write a copy of the model at `path` with `fault` to `destination`."""
    model = onnx.load(path)
    graph = model.graph
    (node,) = (node for node in graph.node if node.name == fault.node)
    if fault.kind == "swapped operands":
        node.input[:] = node.input[::-1]
    elif fault.kind in ("dropped activation", "ignored mask"):
        for consumer in graph.node:
            consumer.input[:] = [
                node.input[0] if name == node.output[0] else name for name in consumer.input
            ]
        graph.node.remove(node)
    else:
        weights = {tensor.name: tensor for tensor in graph.initializer}
        tensor = next(weights[name] for name in node.input if name in weights)
        array = numpy_helper.to_array(tensor).copy()
        if fault.kind == "zeroed table rows":
            row_count = max(1, int(len(array) * ZEROED_ROW_FRACTION))
            array[rng.choice(len(array), row_count, replace=False)] = 0
        else:
            array *= np.float32(1 + fault.relative_error)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    onnx.save(model, destination)
