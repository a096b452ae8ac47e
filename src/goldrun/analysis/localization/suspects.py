"""Distinguishes the nodes that introduce an error from those that only propagate it."""

import math
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress

from goldrun.analysis.localization.distance import (
    INCOMPARABLE_ERROR,
    cast_like,
    compute_relative_error,
)
from goldrun.analysis.localization.explanation import Suspect
from goldrun.analysis.localization.traced import TracedCase, find_downstream_tensors
from goldrun.base.errors import GoldrunError
from goldrun.tensors.values import Value

ISOLATION_TIMEOUT_SECONDS = 8
EFFECT_TIMEOUT_SECONDS = 10
MAX_EFFECT_MEASUREMENTS = 24
BATCH_SIZE = 64
MIN_ERROR_GROWTH = 10  # ratio of a node's output error to its input error
SUFFICIENT_FRACTION = 0.95  # of the output error; other nodes then add under a third
NEGLIGIBLE_FRACTION = 0.01  # of the output error
DOMINANCE_RATIO = 3  # ratio of the largest effect to the second largest


class SuspectSearch:
    """Reruns each differing node on the reference's values, largest error growth first."""

    def __init__(self, traced: TracedCase, failing_ops: Container[str]) -> None:
        """Examine the likeliest nodes. `failing_ops` are operators that fail in other models."""
        self._traced, self._failing_ops = traced, failing_ops
        self._suspects: list[Suspect] = []
        graph, errors, threshold = traced.target.graph, traced.errors, traced.threshold
        growth = {}
        for name, error in errors.items():
            if error > threshold / 10:
                _, input_names = graph.find_nodes_between(traced.correct_values, [name])
                input_error = max((errors.get(source, 0.0) for source in input_names), default=0.0)
                growth[name] = error / max(input_error, 1e-9)
        names = sorted(growth, key=lambda name: -growth[name])
        likely = {
            name for name in names if growth[name] > MIN_ERROR_GROWTH and errors[name] > threshold
        }
        self._remaining_names = [name for name in names if name not in likely]
        self._examine_nodes([name for name in names if name in likely])

    def rank_suspects(self) -> list[Suspect]:
        """Return the suspects by descending effect on the failing outputs, unmeasured ones last."""
        return sorted(self._suspects, key=lambda suspect: -(suspect.effect or -1))

    def is_sufficient(self) -> bool:
        """Return whether the top suspect accounts for enough of the output error.

        A smaller fraction suffices if its operator also fails in other models.
        """
        if not self._suspects:
            return False
        top, required_fraction = self.rank_suspects()[0], SUFFICIENT_FRACTION
        if top.op in self._failing_ops:
            node_count = sum(node.op == top.op for node in self._traced.target.graph.nodes)
            required_fraction = 1 / (DOMINANCE_RATIO * math.sqrt(node_count or 1))
        return (top.effect or 0) >= required_fraction * self._traced.output_error

    def examine_remaining_nodes(self) -> None:
        """Search for more suspects among the less likely nodes that `__init__` skipped."""
        self._examine_nodes(_screen_in_batches(self._traced, self._remaining_names))

    def _examine_nodes(self, names: Iterable[str]) -> None:
        """Add the producers of `names` that fail in isolation, and measure their effects."""
        results = _run_in_isolation(self._traced, names)
        results.sort(key=lambda item: -item[0].own_error)
        self._suspects += [suspect for suspect, _ in results]
        deadline = time.monotonic() + EFFECT_TIMEOUT_SECONDS
        for index, (suspect, value) in enumerate(results[:MAX_EFFECT_MEASUREMENTS]):
            if index > 2 and (time.monotonic() > deadline or self._is_failing_op_confirmed()):
                break
            suspect.effect = _measure_effect(self._traced, suspect.tensor, value)

    def _is_failing_op_confirmed(self) -> bool:
        """Return whether all suspects share one known failing operator that affects the outputs.

        Further measurements could then only reorder its nodes.
        """
        top = self.rank_suspects()[0]
        if top.op not in self._failing_ops or any(other.op != top.op for other in self._suspects):
            return False
        return (top.effect or 0) > NEGLIGIBLE_FRACTION * self._traced.output_error


def _screen_in_batches(traced: TracedCase, names: list[str]) -> Iterator[str]:
    """Yield the `names` that a batched run does not show to be correct.

    Most nodes are correct, and one subgraph verifies many of them with a single model load.
    """
    deadline = time.monotonic() + ISOLATION_TIMEOUT_SECONDS
    for start in range(0, len(names), BATCH_SIZE):
        if time.monotonic() > deadline:
            return
        batch = names[start : start + BATCH_SIZE]
        errors: dict[str, float] = {}
        for group in _group_independent_tensors(traced, batch):
            with suppress(GoldrunError):  # each tensor of the group is then yielded
                values = traced.target.run(traced.correct_values, group)
                errors |= {
                    name: compute_relative_error(traced.expected[name], values[name])
                    for name in group
                }
        yield from (
            name for name in batch if errors.get(name, INCOMPARABLE_ERROR) > traced.threshold
        )


def _group_independent_tensors(traced: TracedCase, names: list[str]) -> list[list[str]]:
    """Partition `names` into groups in which no tensor is computed from another."""
    groups: list[tuple[list[str], set[str], set[str]]] = []
    for name in names:
        nodes, inputs = traced.target.graph.find_nodes_between(traced.correct_values, [name])
        outputs = {output for node in nodes for output in node.outputs}
        for members, group_outputs, group_inputs in groups:
            if group_outputs.isdisjoint(inputs) and group_inputs.isdisjoint(outputs):
                members.append(name)
                group_outputs.update(outputs)
                group_inputs.update(inputs)
                break
        else:
            groups.append(([name], outputs, set(inputs)))
    return [members for members, _, _ in groups]


def _run_in_isolation(traced: TracedCase, names: Iterable[str]) -> list[tuple[Suspect, Value]]:
    """Return each node that fails on the reference's inputs, with its incorrect output."""
    results, deadline = [], time.monotonic() + ISOLATION_TIMEOUT_SECONDS
    for index, name in enumerate(names):
        if index > 10 and time.monotonic() > deadline:
            break
        try:
            local_error, value = traced.measure_error(name, traced.correct_values)
        except GoldrunError:
            continue  # some nodes cannot run in isolation
        if local_error > traced.threshold:
            node, _ = traced.find_responsible_node(name)
            results.append((Suspect(node.name, node.op, name, local_error), value))
    return results


def _measure_effect(traced: TracedCase, name: str, incorrect_value: Value) -> float:
    """Return the output error caused by replacing only tensor `name` with `incorrect_value`."""
    probe, values, outputs = traced.target, traced.correct_values, traced.target_failing_outputs
    if traced.reference:
        probe, values, outputs = traced.reference, traced.expected, traced.failing_outputs
    direct_error = compute_relative_error(values[name], incorrect_value) if name in outputs else 0.0
    dependents = find_downstream_tensors(probe.graph, name) - {name}
    if not (outputs := [output for output in outputs if output in dependents]):
        return direct_error
    inputs = {key: value for key, value in values.items() if key not in dependents}
    try:
        perturbed_inputs = inputs | {name: cast_like(incorrect_value, values[name])}
        expected, actual = probe.run_cases([inputs, perturbed_inputs], outputs)
    except GoldrunError:
        return INCOMPARABLE_ERROR
    return max(
        direct_error,
        *(compute_relative_error(expected[output], actual[output]) for output in outputs),
    )
