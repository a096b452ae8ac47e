"""Localizes a failure that occurs only when the runtime can fuse nodes."""

from goldrun.analysis.localization.traced import TracedCase
from goldrun.base.errors import GoldrunError
from goldrun.graph.graph import Node
from goldrun.runtimes.probe import TensorsByName

MAX_PRUNED_NODES = 64


def find_first_failing_tensor(traced: TracedCase) -> tuple[str, float] | None:
    """Bisect for the earliest tensor that differs, and return its name and error.

    Each run exposes only one tensor, so the nodes before it are optimized as in the full model.
    """
    graph = traced.target.graph

    def find_upstream_tensors(name: str) -> set[str]:
        """Return the outputs of all nodes needed to compute tensor `name`, inclusive."""
        return {
            output for node in graph.find_nodes_between((), [name])[0] for output in node.outputs
        }

    # Above the rounding error that accumulates over many nodes, and below the output's error.
    threshold = min(traced.threshold * 2, traced.output_error / 10)
    for name in traced.target_failing_outputs:
        if (error := _measure_error(traced, name, traced.target_inputs)) > threshold:
            break
    else:
        return None
    earliest = name, error
    remaining_names = find_upstream_tensors(name) - {name}
    while candidates := [name for name in traced.errors if name in remaining_names]:
        name = candidates[len(candidates) // 2]
        if (error := _measure_error(traced, name, traced.target_inputs)) > threshold:
            earliest = name, error
            remaining_names &= find_upstream_tensors(name) - {name}
        else:
            remaining_names -= find_upstream_tensors(name)
    return earliest


def minimize_failing_subgraph(traced: TracedCase, name: str, error: float) -> TensorsByName:
    """Return the boundary tensors of a minimal subgraph that still computes `name` incorrectly."""
    graph = traced.target.graph

    def get_boundary(subgraph: list[Node]) -> TensorsByName:
        """Return the correct values of all tensors that `subgraph` does not produce."""
        produced = {output for node in subgraph for output in node.outputs}
        return {key: value for key, value in traced.correct_values.items() if key not in produced}

    threshold = max(error / 10, traced.threshold)

    def is_failing(subgraph: list[Node]) -> bool:
        """Return whether `subgraph` still computes `name` wrongly from correct inputs."""
        return _measure_error(traced, name, get_boundary(subgraph)) > threshold

    ancestors = [graph.producers[name]]
    for node in ancestors:
        for input_name in node.list_consumed_tensors():
            producer = graph.producers.get(input_name)
            if producer and input_name in graph.varying_tensors and producer not in ancestors:
                ancestors.append(producer)
    node_count = 1
    while node_count < len(ancestors) and not is_failing(ancestors[:node_count]):
        node_count *= 2
    subgraph = ancestors[:node_count]
    for node in reversed(subgraph[1:MAX_PRUNED_NODES]):
        if is_failing(reduced := [other for other in subgraph if other is not node]):
            subgraph = reduced
    return get_boundary(subgraph)


def _measure_error(traced: TracedCase, name: str, inputs: TensorsByName) -> float:
    """Return the error of tensor `name` computed from `inputs`, or 0 if it cannot be measured."""
    try:
        return traced.measure_error(name, inputs)[0] if name in traced.errors else 0.0
    except GoldrunError:
        return 0.0
