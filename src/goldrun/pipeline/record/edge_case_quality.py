"""Checks that the reference's result for an edge case is one that every runtime must match."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldrun.analysis.edge_cases.candidate import EdgeCaseCandidate, is_small_graph
from goldrun.analysis.noise.conclusiveness import find_inconclusive_reason
from goldrun.analysis.noise.simulator import NoiseSimulator
from goldrun.comparison.tolerance import Policy
from goldrun.graph.graph import Graph, contains_only_operators, contains_operator
from goldrun.graph.operator_spec import EXACT_CATEGORIES, Category, Function, Trait
from goldrun.pipeline.record.quality import describe_mismatch
from goldrun.pipeline.record.reference import Reference
from goldrun.storage.edge_case_spec import EdgeCase
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor, Value, count_bytes, list_tensors


@dataclass
class Trial:
    """One run of an edge case on the reference."""

    edge_case: EdgeCase
    inputs: list[Value]
    outputs: list[Value]
    seconds: float

    @cached_property
    def byte_count(self) -> int:
        """Return the total size of the trial's inputs and outputs in bytes."""
        return count_bytes([*self.inputs, *self.outputs])


def list_arrays(values: list[Value]) -> list[Array]:
    """Return the array of every tensor in `values`, including those in containers."""
    return [tensor.array for tensor in list_tensors(values)]


def find_nonfinite_kinds(value: Value) -> set[str]:
    """Return which of "NaN" and "infinities" occur in `value`."""
    kinds = set()
    floats = (t for t in list_tensors([value]) if DTYPES[t.dtype].kind in ("float", "complex"))
    for block in (block for tensor in floats for block in tensor.blocks()):
        if not np.isfinite(block).all():
            if np.isnan(block).any():
                kinds.add("NaN")
            if np.isinf(block).any():
                kinds.add("infinities")
    return kinds


def describe_nonfinite_output(
    trial: Trial, seed_trial: Trial, candidate: EdgeCaseCandidate, policy: Policy
) -> str:
    """Name an output with NaN or disallowed infinities that `seed_trial` lacks, or return ""."""
    for value, seed_value in zip(trial.outputs, seed_trial.outputs, strict=False):
        kinds = find_nonfinite_kinds(value)
        if candidate.may_be_infinite:
            kinds.discard("infinities")
        if kinds and not policy.get_rule(value.name).ignore:
            kinds -= find_nonfinite_kinds(seed_value)
            if kinds:
                return f"the output '{value.name}' has {min(kinds)}"
    return ""


def has_oversized_window(trial: Trial, seed_trial: Trial, graph: Graph) -> bool:
    """Return whether a window larger than its input emptied an output. Runtimes differ on that."""
    if trial.edge_case.draws or not contains_operator(graph.all_nodes, Trait.WINDOWED):
        return False
    empty_count = sum(not tensor.size for tensor in list_tensors(trial.outputs))
    seed_empty_count = sum(not tensor.size for tensor in list_tensors(seed_trial.outputs))
    return empty_count > seed_empty_count and is_small_graph(graph)


def describe_amplified_noise(trial: Trial, reference: Reference) -> str:
    """Return why rounding noise makes an all-zero input inconclusive, or "" if it does not.

    Zeros have no last bit to perturb, and a deep network may normalize its own rounding error.
    """
    graph, task = reference.inputs.graph, reference.task
    normalizes = contains_operator(
        graph.all_nodes, Category.NORMALIZATION, Function.SQRT, Function.RSQRT
    )
    if is_small_graph(graph) or not normalizes or any(a.any() for a in list_arrays(trial.inputs)):
        return ""
    with NoiseSimulator(task.runnable, task.runtime_config) as simulator:
        return find_inconclusive_reason(simulator, trial.inputs, trial.outputs)


def describe_ill_conditioning(trial: Trial, reference: Reference) -> str:
    """Return the mismatch that a last-bit change of extreme inputs causes, or "" if none.

    Such a result also depends on a kernel's summation order.
    """
    if not trial.edge_case.extreme or contains_only_operators(
        reference.inputs.graph.all_nodes, *EXACT_CATEGORIES
    ):
        return ""
    perturbed_outputs = reference.run_trial(list(map(_perturb_last_bit, trial.inputs)))
    policy = reference.task.policy.with_default_tolerance()
    if mismatch := describe_mismatch(trial.outputs, perturbed_outputs, policy):
        return f"it is ill-conditioned. A change in the inputs' last bit changes {mismatch}"
    return ""


def _perturb_last_bit(value: Value) -> Value:
    """Move each finite, nonzero float by one ULP in a random direction."""
    if not isinstance(value, Tensor) or value.array.dtype.kind != "f":
        return value
    array = value.array
    factors = np.random.default_rng(0).integers(2, size=array.shape) * 2
    with np.errstate(all="ignore"):
        perturbed = np.nextafter(array, (array * factors).astype(array.dtype))
    return Tensor(np.where(np.isfinite(array), perturbed, array), value.name)
