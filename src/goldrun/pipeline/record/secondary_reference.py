"""A cross-check of edge cases, on which the reference is as likely to be wrong as a target.

The secondary reference is the implementation closest to the specification. It has bugs too, so it
counts only if it agrees with the reference on a seed, and only where its results are finite.
"""

from contextlib import suppress

from goldrun.analysis.edge_cases.candidate import is_small_graph
from goldrun.base.errors import GoldrunError
from goldrun.graph.graph import contains_only_operators
from goldrun.graph.operator_spec import Trait
from goldrun.pipeline.record.edge_case_quality import Trial, find_nonfinite_kinds, list_arrays
from goldrun.pipeline.record.quality import describe_mismatch
from goldrun.pipeline.record.reference import Reference
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.session import Session

MAX_ELEMENTS = 20_000  # ONNX's evaluator loops in Python
TIMEOUT_SECONDS = 10
SEED_KEY = ""


def find_disagreements(
    reference: Reference, seed_trial: Trial, trials: dict[str, Trial]
) -> dict[str, str]:
    """Return, by edge case, how the secondary reference's result differs from the reference's."""
    small_trials = {
        name: trial
        for name, trial in {SEED_KEY: seed_trial, **trials}.items()
        if sum(array.size for array in list_arrays(trial.inputs)) <= MAX_ELEMENTS
    }
    secondary = _select_secondary_reference(reference)
    if not secondary or small_trials.keys() <= {SEED_KEY}:
        return {}
    runtime_config, title = secondary
    task, policy = reference.task, reference.task.policy.with_default_tolerance()
    session = Session(
        reference.workers.get_worker(runtime_config), task.runnable, reference.inputs.graph
    )
    mismatches = {}
    for name, trial in small_trials.items():
        with suppress(GoldrunError):
            outputs = reference.spill_large_outputs(
                session.try_inputs(trial.inputs, TIMEOUT_SECONDS)
            )
            pairs = zip(outputs, trial.outputs, strict=False)
            if all(find_nonfinite_kinds(a) <= find_nonfinite_kinds(b) for a, b in pairs):
                mismatches[name] = describe_mismatch(trial.outputs, outputs, policy)
        if mismatches.get(SEED_KEY):
            break
    reference.workers.get_worker(task.runtime_config)  # the two references may share a process
    if mismatches.get(SEED_KEY) or all(mismatches.values()):
        return {}
    prefix = f"the reference and {title} disagree on"
    return {name: f"{prefix} {mismatch}" for name, mismatch in mismatches.items() if mismatch}


def _select_secondary_reference(reference: Reference) -> tuple[RuntimeConfig, str] | None:
    """Return its config and title, if the graph is small and deterministic with a rare operator."""
    graph, runtime_config = reference.inputs.graph, reference.task.runtime_config
    if (
        contains_only_operators(graph.all_nodes, Trait.COMMON)
        or not is_small_graph(graph)
        or graph.random_nodes
    ):
        return None
    return runtime_config.plugin.get_secondary_reference(runtime_config, graph.format)
