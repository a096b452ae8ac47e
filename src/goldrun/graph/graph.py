"""Define Graph and Node, the format-neutral view of a model."""

import struct
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from goldrun.base.errors import GoldrunError, describe_error
from goldrun.graph.operator_spec import UNKNOWN, OperandRole, OperatorSpec, Tag, Trait
from goldrun.tensors.arrays import Array
from goldrun.tensors.ports import Port

MAX_CONSTANT_ELEMENTS = 1024  # `Graph.get_constant` does not read larger constants

type Shape = tuple[int | str, ...]


@contextmanager
def translate_parse_errors(path: Path) -> Iterator[None]:
    """Convert the errors from missing or mistyped fields of a corrupt file to GoldrunError."""
    try:
        yield
    except (
        struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError
    ) as error:  # fmt: skip
        raise GoldrunError(
            f"{path} is damaged or cut short ({describe_error(error)}). Copy or export it again"
        ) from error


@dataclass(eq=False)
class Node:
    """Represent one call of an operator. Attributes have their ONNX names in every format."""

    op: str  # the format's own name for the operator
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    nested_nodes: list[Node] = field(default_factory=list)  # the nodes of its subgraphs
    spec: OperatorSpec = UNKNOWN
    captured_tensors: list[str] = field(
        default_factory=list
    )  # outer tensors that its subgraphs read
    calls_random: bool = False  # it calls a function that contains a random operator
    custom_op: str = ""  # the name of a TFLite custom operator

    def matches(self, *tags: Tag) -> bool:
        """Return whether the operator's spec has any of `tags`."""
        return self.spec.matches(*tags)

    def get_input(self, index: int) -> str:
        """Return the name of the input at `index`, or "" if it is omitted."""
        return self.inputs[index] if index < len(self.inputs) else ""

    def list_consumed_tensors(self) -> list[str]:
        """Return the names of its inputs and of the outer tensors that its subgraphs read."""
        return [name for name in (*self.inputs, *self.captured_tensors) if name]

    @property
    def is_random(self) -> bool:
        """Return whether the operator is random, or calls a function with a random one."""
        return self.matches(Trait.RANDOM) or self.calls_random

    def __str__(self) -> str:
        return f"'{self.name}' ({self.op})"


def contains_operator(nodes: Iterable[Node], *tags: Tag) -> bool:
    """Return whether at least one of `nodes` has one of `tags`."""
    return any(node.matches(*tags) for node in nodes)


def contains_only_operators(nodes: Iterable[Node], *tags: Tag) -> bool:
    """Return whether each of `nodes` has one of `tags`."""
    return all(node.matches(*tags) for node in nodes)


class Graph:
    nodes: list[Node]  # in execution order
    inputs: list[Port]  # without the weights that some exporters list as inputs
    outputs: list[Port]
    weights: Container[str]
    format: str
    path: Path
    channel_axis = 1  # of an image tensor, and of a convolution's weights; -1 is the last
    has_tensor_quantization = False  # scales are properties of tensors, and not operands
    has_window_attributes = True  # windowed nodes have `kernel_shape`, `pads` and `dilations`

    def get_constant(self, name: str) -> Array | None:
        """Return the value of `name`, or None unless it is a small constant."""
        raise NotImplementedError

    def get_shape(self, name: str) -> Shape | None:
        """Return the dimensions of the tensor `name`, or None if its rank is unknown."""
        return self.get_port(name).shape

    def get_port(self, name: str) -> Port:
        """Return the dtype, shape and quantization of the tensor `name`, where they are known."""
        raise NotImplementedError

    def get_dtype(self, name: str) -> str:
        """Return the dtype of the tensor `name`, or "" if it is unknown."""
        return self.get_port(name).dtype

    def accepts_shapes(self, shapes: dict[str, tuple[int, ...]]) -> bool:
        """Return False if shape inference proves the input `shapes` invalid."""
        return True

    def infer_result_shapes(self, shapes: dict[str, tuple[int, ...]]) -> dict[str, Shape | None]:
        """Return the shapes of intermediate tensors that follow statically from input `shapes`."""
        return {}

    def has_variables(self) -> bool:
        """Return whether any tensor keeps its value between calls."""
        return False

    def list_external_files(self) -> list[str]:
        """Return the paths of the external weight files, relative to the model's directory."""
        return []

    def is_stateful(self) -> bool:
        """Return whether a run can affect later runs, as a random operator does."""
        return bool(self.random_nodes)

    @cached_property
    def all_nodes(self) -> list[Node]:
        """Return the top-level nodes, each preceded by the nodes of its subgraphs."""
        return [member for node in self.nodes for member in (*node.nested_nodes, node)]

    @cached_property
    def producers(self) -> dict[str, Node]:
        """Map each tensor name to the node that outputs it, including nested nodes."""
        return {name: node for node in self.all_nodes for name in node.outputs if name}

    @cached_property
    def consumers(self) -> dict[str, list[tuple[Node, int]]]:
        """Map each tensor to the nodes that consume it, each with the operand index."""
        consumers = defaultdict(list)
        for node in self.all_nodes:
            for index, name in enumerate(node.inputs):
                consumers[name].append((node, index))
        return consumers

    @cached_property
    def varying_tensors(self) -> set[str]:
        """Return the tensors that depend on an input or on a random operator."""
        names = {port.name for port in self.inputs}
        for node in self.all_nodes:
            is_random = node.is_random or any(member.is_random for member in node.nested_nodes)
            if is_random or not names.isdisjoint(node.list_consumed_tensors()):
                names.update(filter(None, node.outputs))
        return names

    @cached_property
    def random_nodes(self) -> list[Node]:
        """Return the nodes, at any depth, that are random or may be in training mode."""
        return [node for node in self.all_nodes if node.is_random or self._can_train(node)]

    def _can_train(self, node: Node) -> bool:
        """Return whether `node` has a training-mode operand that is not the constant false."""
        for index, operand in node.spec.operands.items():
            if operand.role is OperandRole.TRAINING_MODE and node.get_input(index):
                training_mode = self.get_constant(node.get_input(index))
                return training_mode is None or bool(training_mode.any())
        return False

    def find_nodes_between(
        self, boundary: Container[str], outputs: Iterable[str]
    ) -> tuple[list[Node], list[str]]:
        """Return the nodes that compute `outputs` from `boundary`, and the part of it they read."""
        boundary_inputs: list[str] = []
        node_indices, pending, visited = set(), list(outputs), set(outputs)
        while pending:
            index = self._producer_indices.get(pending.pop())
            if index is None or index in node_indices:
                continue
            node_indices.add(index)
            for name in self.nodes[index].list_consumed_tensors():
                if name in visited:
                    continue
                visited.add(name)
                if name in boundary:
                    boundary_inputs.append(name)
                else:
                    pending.append(name)
        return [self.nodes[index] for index in sorted(node_indices)], boundary_inputs

    @cached_property
    def _producer_indices(self) -> dict[str, int]:
        """Map each output of a top-level node to that node's index in `nodes`."""
        return {name: i for i, node in enumerate(self.nodes) for name in node.outputs if name}
