"""Defines a failing case together with the intermediate tensors of both models."""

from dataclasses import dataclass
from functools import cached_property

from goldrun.analysis.localization.distance import cast_like, compute_relative_error, is_real_valued
from goldrun.graph.graph import Graph, Node
from goldrun.graph.operator_spec import Function
from goldrun.runtimes.probe import Probe, TensorsByName
from goldrun.tensors.values import Tensor, Value

MAX_ROUNDING_ERROR = 1e-5  # correct float32 runtimes stay below this at any single node


@dataclass
class TracedCase:
    target: Probe
    reference: Probe | None  # None if only its recorded intermediate tensors are available
    target_inputs: dict[str, Value]
    expected: dict[str, Value]  # the reference's tensors, including its inputs
    actual: dict[str, Value]  # the target's tensors, from a run that exposes all of them
    failing_outputs: list[str]  # outputs, as the reference names them
    target_failing_outputs: list[str]
    output_error: float
    require_equal_shapes: bool  # False if a tensor may have a different layout in the target

    @cached_property
    def errors(self) -> dict[str, float]:
        """Return the error of each tensor that both models have, in graph order."""
        return {
            name: compute_relative_error(self.expected[name], value)
            for name, value in self.actual.items()
            if name in self.expected and self._is_comparable(self.expected[name], value)
        }

    @cached_property
    def correct_values(self) -> dict[str, Value]:
        """Return the reference's values, converted to the target's dtypes."""
        values = {name: cast_like(self.expected[name], self.actual[name]) for name in self.errors}
        return values | self.target_inputs

    @property
    def threshold(self) -> float:
        """Return the error above which a single node counts as incorrect."""
        return min(MAX_ROUNDING_ERROR, self.output_error / 20)

    def get_error_curve(self) -> list[tuple[str, float]]:
        """Return `errors` without the correctly computed shape and index tensors."""
        return [
            (name, error)
            for name, error in self.errors.items()
            if error or is_real_valued(self.actual[name])
        ]

    def measure_error(self, name: str, inputs: TensorsByName) -> tuple[float, Value]:
        """Compute tensor `name` on the target from `inputs`, and return its error and value."""
        value = self.target.run(inputs, [name])[name]
        return compute_relative_error(self.expected[name], value), value

    def find_responsible_node(self, name: str) -> tuple[Node, str]:
        """Return the node to report for tensor `name`, and a note if the models differ there.

        The candidates are the nodes between `name` and the nearest tensors that both models have.
        """
        target_nodes, _ = self.target.graph.find_nodes_between(self.correct_values, [name])
        if self.reference:
            reference_nodes, _ = self.reference.graph.find_nodes_between(
                self.correct_values, [name]
            )
            added = _find_unmatched_nodes(target_nodes, reference_nodes, self.target.graph)
            removed = _find_unmatched_nodes(reference_nodes, target_nodes, self.reference.graph)
            if removed:
                kinds = ", ".join(dict.fromkeys(node.op for node in added))
                if added:
                    return removed[0], f"The target replaces it with {kinds}."
                return removed[0], "The target lacks it."
            if added:
                node = next(filter(self._has_real_input, added), added[0])
                return node, "The reference has no such node."
        return self.target.graph.producers[name], ""

    def _has_real_input(self, node: Node) -> bool:
        """Return whether `node` processes real-valued data, and not only sizes or constants."""
        values = {**self.target_inputs, **self.actual}
        inputs = (values[name] for name in node.list_consumed_tensors() if name in values)
        return not node.matches(Function.SHAPE) and any(map(is_real_valued, inputs))

    def _is_comparable(self, expected: Value, actual: Value) -> bool:
        """Return False if a converter kept the name and changed the layout, which is valid."""
        if self.require_equal_shapes or not (
            isinstance(expected, Tensor) and isinstance(actual, Tensor)
        ):
            return True
        return expected.shape == actual.shape or expected.size != actual.size


def find_downstream_tensors(graph: Graph, name: str) -> set[str]:
    """Return `name` and the names of all tensors that are computed from it."""
    dependents = {name}
    for node in graph.nodes:
        if not dependents.isdisjoint(node.list_consumed_tensors()):
            dependents.update(node.outputs)
    return dependents


def _find_unmatched_nodes(nodes: list[Node], others: list[Node], graph: Graph) -> list[Node]:
    """Return the non-constant `nodes` that `others` lacks, matching by name or first output."""
    other_keys = {(node.name, node.op) for node in others}
    other_keys |= {(node.outputs[0], node.op) for node in others}
    return [
        node
        for node in nodes
        if other_keys.isdisjoint({(node.name, node.op), (node.outputs[0], node.op)})
        and any(name in graph.varying_tensors for name in node.outputs)
    ]
