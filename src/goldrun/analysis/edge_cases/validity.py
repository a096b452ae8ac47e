"""Detect inputs that a runtime may accept although the specification defines no result."""

import numpy as np

from goldrun.analysis.edge_cases.candidate import is_small_graph
from goldrun.analysis.inputs.infer import InputAnalysis
from goldrun.analysis.inputs.roles import get_scatter_axis
from goldrun.analysis.inputs.uses import resolve_weight_shape
from goldrun.graph.graph import Graph, Node, Shape, contains_operator
from goldrun.graph.operator_spec import Function, OperandRole, Trait
from goldrun.tensors.values import Tensor, Value


def describe_undefined_shapes(graph: Graph, inputs: dict[str, tuple[int, ...]]) -> str:
    """Return the reason why the shapes `inputs` have no defined result, or "" if none is known."""
    if not is_small_graph(graph) and not contains_operator(graph.nodes, Trait.WINDOWED):
        return ""  # shape inference is slow for a large graph, and its edge cases are moderate
    shapes = {**graph.infer_result_shapes(inputs), **inputs}
    has_empty_input = is_small_graph(graph) and any(0 in shape for shape in inputs.values())
    for node in graph.all_nodes:
        shape = shapes.get(node.get_input(0))
        is_static = shape is not None and all(isinstance(size, int) for size in shape)
        is_empty = 0 in (shape or ()) if is_static else has_empty_input
        if is_empty and node.matches(Trait.UNDEFINED_ON_EMPTY):
            return f"{node} defines no result for an empty tensor"
        if shape and node.matches(Trait.WINDOWED) and not _is_window_valid(graph, node, shape):
            return f"the window of {node} is larger than its input"
        if shape and node.matches(Function.PAD) and not _is_padding_valid(graph, node, shape):
            return f"{node} pads from more elements than there are"
    return ""


def _is_window_valid(graph: Graph, node: Node, shape: Shape) -> bool:
    """Return False if the dilated kernel of `node` exceeds its padded input `shape`."""
    attributes, spatial_dims = node.attributes, shape[2:]
    if not graph.has_window_attributes or attributes.get("auto_pad", b"").startswith(b"SAME"):
        return True
    weight_dims = resolve_weight_shape(graph, node.get_input(1)) or ()
    kernel = attributes.get("kernel_shape") or weight_dims[2:]
    pads = attributes.get("pads", [0] * 2 * len(spatial_dims))
    dilations = attributes.get("dilations")
    for axis, (dim, size) in enumerate(zip(spatial_dims, kernel, strict=False)):
        if isinstance(dim, int) and isinstance(size, int):
            span = (size - 1) * (dilations[axis] if dilations else 1) + 1
            if dim + pads[axis] + pads[axis + len(spatial_dims)] < span:
                return False
    return True


def _is_padding_valid(graph: Graph, node: Node, shape: Shape) -> bool:
    """Return False if the Pad `node` would copy more elements than `shape` provides."""
    mode, pads = node.attributes.get("mode", b"constant"), graph.get_constant(node.get_input(1))
    if mode != b"constant" and 0 in shape:
        return False
    if mode != b"reflect" or pads is None or pads.size != 2 * len(shape):
        return True
    max_pads = pads.reshape(2, -1).max(axis=0)
    return all(isinstance(s, str) or pad < s for s, pad in zip(shape, max_pads, strict=True))


def describe_undefined_values(analysis: InputAnalysis, inputs: list[Value]) -> str:
    """Return the reason why `inputs` have no defined result (repeated scatter indices), or ""."""
    for value in inputs:
        for use in analysis.uses[value.name]:
            axis = get_scatter_axis(use)
            if axis is None or not isinstance(value, Tensor) or not use.same_layout:
                continue
            if use.operand.role is OperandRole.SCATTER_TUPLES:
                rows = value.array.reshape(-1, value.shape[-1])
                has_duplicates = len(np.unique(rows, axis=0)) < len(rows)
            else:
                has_duplicates = not np.diff(np.sort(value.array, axis), axis=axis).all()
            if has_duplicates:
                return f"{use.node} defines no result for an index that is repeated"
    return ""
