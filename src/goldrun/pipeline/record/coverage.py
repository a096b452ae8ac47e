"""Branch coverage of a model's seeds and edge cases."""

from contextlib import suppress

from goldrun.analysis.inputs.coverage import find_branching_nodes
from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.base.errors import GoldrunError
from goldrun.pipeline.record.edge_case_quality import list_arrays
from goldrun.pipeline.record.reference import Reference
from goldrun.storage.input_spec import InputSpec
from goldrun.tensors.values import Value

MAX_SEEDS = 16


def find_uncovered_branches(
    reference: Reference, input_spec: InputSpec, edge_case_inputs: list[list[Value]]
) -> list[str]:
    """Return a description of each branch that neither a seed nor an edge case executes."""
    if not (nodes := find_branching_nodes(reference.inputs.graph)):
        return []
    seed_inputs = [
        generate_inputs(input_spec, seed) for seed in reference.task.model.seeds[:MAX_SEEDS]
    ]
    cases = [{value.name: value for value in inputs} for inputs in seed_inputs + edge_case_inputs]
    intermediate_names = [node.get_input(0) for node in nodes if node.get_input(0) not in cases[0]]
    uncovered = []
    with suppress(GoldrunError), reference.open_probe() as probe:
        if intermediate_names:
            intermediates = probe.run_cases([*cases], intermediate_names)
            cases = [case | tensors for case, tensors in zip(cases, intermediates, strict=True)]
        for node in nodes:
            conditions = list_arrays([case[node.get_input(0)] for case in cases])
            outcomes = {bool(condition.any()) for condition in conditions}
            for branch, outcome in (("then", True), ("else", False)):
                if outcome not in outcomes:
                    uncovered.append(f"the {branch} branch of {node}")
    return uncovered
