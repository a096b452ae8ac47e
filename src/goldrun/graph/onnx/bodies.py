"""Write the body of an If, a Loop, a Scan or a function call as a standalone model."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper

from goldrun.graph.graph import Node
from goldrun.graph.model_format import ExtractedBody, Values
from goldrun.graph.onnx.graph import OnnxGraph
from goldrun.graph.onnx.subgraph import build_value_info
from goldrun.graph.onnx.traversal import walk_nodes
from goldrun.graph.onnx.weights import read_weight
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor, Value, rename_value


def inline_functions(path: Path) -> Path:
    """Inline the function calls of the model at `path` in place, and return `path`."""
    onnx.save(inliner.inline_local_functions(onnx.load(path, load_external_data=False)), path)
    return path


@dataclass
class OnnxBodyIterations:
    """Implement BodyIterations. A Loop's state starts with its condition."""

    graph: OnnxGraph
    node: Node
    get_tensor: Callable[[str], Tensor]

    def write_model(self, extract_node: Callable[[], Path]) -> Path:
        if not self.node.nested_nodes:
            return inline_functions(extract_node())
        arguments = self.get_arguments(0, self.get_initial_state())
        body_name = self._select_body_name()
        path = extract_node()
        model = onnx.load(path, load_external_data=False)
        graph = model.graph
        attributes = graph.node.pop().attribute
        body = next(attribute.g for attribute in attributes if attribute.name == body_name)
        parameters = [
            helper.make_tensor_value_info(
                info.name, DTYPES[argument.dtype].onnx, [None] * len(argument.shape)
            )
            for info, argument in zip(body.input, arguments, strict=False)
        ]
        shadowed = {info.name for info in parameters}
        captured = [info for info in graph.input if info.name not in shadowed]
        graph.ClearField("input")
        graph.input.extend([*parameters, *captured])
        graph.node.extend(body.node)
        graph.initializer.extend(body.initializer)
        graph.sparse_initializer.extend(body.sparse_initializer)
        graph.ClearField("output")
        for index, info in enumerate(body.output):  # a result may be an input, or be listed twice
            name = f"{self.node.name}/result {index}"
            graph.node.append(helper.make_node("Identity", [info.name], [name]))
            graph.output.add(name=name)
        onnx.save(model, path)
        return path

    def get_initial_state(self) -> list[Tensor]:
        node = self.node
        if node.op == "Loop":
            condition = self._get_operand(1) if node.get_input(1) else Tensor(np.array(True))
            return [condition, *map(self._get_operand, range(2, len(node.inputs)))]
        if node.op == "Scan":
            state_count = len(node.inputs) - node.attributes.get("num_scan_inputs", 0)
            return list(map(self._get_operand, range(state_count)))
        return []

    def has_iteration(self, index: int, state: list[Tensor]) -> bool:
        node = self.node
        if node.op == "Loop":
            is_in_range = not node.get_input(0) or index < self._get_operand(0).array.item()
            return is_in_range and (not node.get_input(1) or bool(state[0].array.all()))
        return index < min(map(len, self._get_scan_inputs()), default=1)

    def get_arguments(self, index: int, state: list[Tensor]) -> list[Tensor]:
        if self.node.op == "Loop":
            return [Tensor(np.array(index, np.int64)), *state]
        return [*state, *(Tensor(np.array(rows[index])) for rows in self._get_scan_inputs())]

    def describe_iteration(self, index: int) -> str:
        if self.node.op == "If":
            return f"the {self._select_body_name()} of {self.node}"
        if self.node.op in ("Loop", "Scan"):
            return f"iteration {index} of {self.node}"
        return str(self.node)

    def _select_body_name(self) -> str:
        """Return the attribute name of the subgraph that runs: an If's branch, or `body`."""
        if self.node.op != "If":
            return "body"
        return "then_branch" if self._get_operand(0).array.all() else "else_branch"

    def _get_scan_inputs(self) -> list[Array]:
        """Return a Scan's sequences, each indexed by iteration along its first axis."""
        node = self.node
        scan_count = node.attributes.get("num_scan_inputs", 0) if node.op == "Scan" else 0
        axes = node.attributes.get("scan_input_axes", [0] * scan_count)
        directions = node.attributes.get("scan_input_directions", [0] * scan_count)
        indices = range(len(node.inputs) - scan_count, len(node.inputs))
        return [
            np.moveaxis(self._get_operand(index).array, axis, 0)[:: -1 if is_reversed else 1]
            for index, axis, is_reversed in zip(indices, axes, directions, strict=True)
        ]

    def _get_operand(self, index: int) -> Tensor:
        """Return the node's input `index`, from the weights or else from `get_tensor`."""
        name = self.node.inputs[index]
        weight = read_weight(self.graph, name)
        return self.get_tensor(name) if weight is None else Tensor(weight)


def extract_bodies(
    path: Path, node: Node, values: Values, varying: Container[str]
) -> Iterator[ExtractedBody]:
    """Yield each body of `node`, with the captured `values` outside `varying` as constants."""
    subgraph = onnx.load(path, load_external_data=False)
    (proto,) = subgraph.graph.node
    weights = {
        tensor.name: Tensor(numpy_helper.to_array(tensor, str(path.parent)))
        for tensor in subgraph.graph.initializer
        if tensor.name in proto.input
    }
    operands = [values.get(name, weights.get(name)) for name in proto.input]
    for attribute in proto.attribute:
        if not attribute.HasField("g"):
            continue
        body, model = attribute.g, onnx.ModelProto()
        model.CopyFrom(subgraph)
        arguments = zip(body.input, _get_first_arguments(node, operands), strict=False)
        inputs = {info.name: rename_value(value, info.name) for info, value in arguments if value}
        used_names = {name for child in walk_nodes(body.node) for name in child.input}
        for name, value in values.items():
            if name not in used_names:
                continue
            if name in varying or not isinstance(value, Tensor):
                inputs[name] = value
            else:
                model.graph.initializer.append(numpy_helper.from_array(value.array, name))
        for field in ("node", "input", "output"):
            model.graph.ClearField(field)
        model.graph.node.extend(body.node)
        model.graph.initializer.extend(body.initializer)
        model.graph.input.extend(build_value_info(name, value) for name, value in inputs.items())
        model.graph.output.extend(body.output)
        onnx.save(model, path)
        yield ExtractedBody(OnnxGraph(path), inputs, _is_executed(attribute.name, operands))


def _get_first_arguments(node: Node, operands: list[Value | None]) -> list[Value | None]:
    """Return the body's arguments in the first iteration of a Loop or a Scan."""
    if node.op == "Loop":
        return [Tensor(np.int64(0)), Tensor(np.True_), *operands[2:]]
    if node.op != "Scan":
        return []
    scan_count = node.attributes["num_scan_inputs"]
    axes = node.attributes.get("scan_input_axes", [0] * scan_count)
    slices = [
        Tensor(value.array.take(0, axis)) if isinstance(value, Tensor) and value.size else None
        for value, axis in zip(operands[-scan_count:], axes, strict=True)
    ]
    return [*operands[:-scan_count], *slices]


def _is_executed(body_name: str, operands: list[Value | None]) -> bool:
    """Return False if `body_name` is the branch that the If's condition does not select."""
    if body_name not in ("then_branch", "else_branch") or not isinstance(operands[0], Tensor):
        return True
    return bool(operands[0].array.all()) == (body_name == "then_branch")
