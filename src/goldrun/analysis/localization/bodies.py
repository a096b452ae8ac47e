"""Continues localization inside the failing node, if it is a branch, a loop or a function call."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from goldrun.analysis.localization.distance import cast_like, compute_relative_error
from goldrun.analysis.localization.traced import TracedCase
from goldrun.base.errors import GoldrunError
from goldrun.graph.formats import FORMATS
from goldrun.graph.graph import Node
from goldrun.graph.model_format import BodyIterations, Values
from goldrun.graph.subgraph import extract_subgraph
from goldrun.runtimes.probe import Probe
from goldrun.tensors.values import Tensor, Value

MAX_ITERATION_COUNT = 64


def trace_failing_body(
    traced: TracedCase, tensor: str, directory: Path
) -> tuple[TracedCase, str] | None:
    """Trace the worst iteration of the body of the node that produces `tensor`.

    Return it as a separate case with a description of its location, or None if no body fails.
    """
    if traced.reference is None or tensor not in traced.reference.graph.producers:
        return None
    target = _open_body(traced.target, traced.correct_values, tensor)
    reference = _open_body(traced.reference, traced.expected, tensor)
    if not (target and reference and target.node.op == reference.node.op):
        return None
    target_probe = target.open_probe(directory / "target")
    reference_probe = reference.open_probe(directory / "reference")
    target_outputs = [port.name for port in target_probe.graph.outputs]
    reference_outputs = [port.name for port in reference_probe.graph.outputs]
    iterations = []
    reference_runs = reference.run_iterations(reference_probe)
    for index, (arguments, results) in enumerate(islice(reference_runs, MAX_ITERATION_COUNT)):
        actual = target_probe.run(target.bind_inputs(target_probe, arguments), target_outputs)
        errors = list(map(compute_relative_error, results, actual.values(), strict=False))
        iterations.append((index, errors, arguments))
    if not iterations:
        return None
    worst_index, errors, arguments = max(iterations, key=lambda iteration: max(iteration[1]))
    if (max_error := max(errors)) <= traced.threshold:
        return None  # the body is correct, so the enclosing node causes the failure
    target_inputs = target.bind_inputs(target_probe, arguments)
    reference_inputs = reference.bind_inputs(reference_probe, arguments)
    failing_indices = [index for index, error in enumerate(errors) if error > max_error / 10]
    reference_names = [*reference_probe.list_intermediate_names(), *reference_outputs]
    body_case = TracedCase(
        target_probe,
        reference_probe,
        target_inputs,
        reference_inputs | reference_probe.run(reference_inputs, reference_names),
        target_probe.run(target_inputs, [*target_probe.list_intermediate_names(), *target_outputs]),
        [reference_outputs[index] for index in failing_indices],
        [target_outputs[index] for index in failing_indices],
        max_error,
        traced.require_equal_shapes,
    )
    return body_case, target.iterations.describe_iteration(worst_index)


@dataclass
class BodyRunner:
    """Runs the body of `node` in the target's or the reference's model."""

    probe: Probe
    node: Node
    values: dict[str, Value]  # of the enclosing graph
    iterations: BodyIterations

    def open_probe(self, directory: Path) -> Probe:
        """Write the body as a model in `directory`, and return a probe for it."""
        outputs = list(filter(None, self.node.outputs))
        path = self.iterations.write_model(
            lambda: extract_subgraph(self.probe.graph, self.values, outputs, directory)[0]
        )
        return self.probe.create_subgraph_probe(path, directory / "pieces")

    def bind_inputs(self, body: Probe, arguments: list[Tensor]) -> dict[str, Value]:
        """Return the inputs of `body`: the captured values, and `arguments` in its own dtypes."""
        names = [port.name for port in body.graph.inputs]
        templates = self.iterations.get_arguments(0, self.iterations.get_initial_state())
        inputs = {name: self.values[name] for name in names[len(arguments) :]}
        for name, argument, template in zip(names, arguments, templates, strict=False):
            inputs[name] = cast_like(argument, template)
        return inputs

    def run_iterations(self, body: Probe) -> Iterator[tuple[list[Tensor], list[Value]]]:
        """Yield the arguments and the results of each iteration."""
        state = self.iterations.get_initial_state()
        names = [port.name for port in body.graph.outputs]
        for index in count():
            if not self.iterations.has_iteration(index, state):
                return
            arguments = self.iterations.get_arguments(index, state)
            results = body.run(self.bind_inputs(body, arguments), names)
            yield arguments, list(results.values())
            state = [_require_tensor(results[name]) for name in names[: len(state)]]


def _open_body(probe: Probe, outer_values: Values, tensor: str) -> BodyRunner | None:
    """Return a runner for the body of the node that produces `tensor`, if it has one."""
    graph, values = probe.graph, dict(outer_values)

    def get_tensor(name: str) -> Tensor:
        """Return tensor `name` of the enclosing graph, computing it on first use."""
        if name not in values:
            values.update(probe.run(values, [name]))
        return _require_tensor(values[name])

    node = graph.producers.get(tensor)
    if node and (iterations := FORMATS[graph.format].open_body(graph, node, get_tensor)):
        return BodyRunner(probe, node, values, iterations)
    return None


def _require_tensor(value: Value) -> Tensor:
    """Return `value`, or raise GoldrunError if it is not a tensor."""
    if not isinstance(value, Tensor):
        raise GoldrunError("the body uses a value that is not a tensor")
    return value
