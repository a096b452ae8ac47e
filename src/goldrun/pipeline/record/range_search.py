"""The search for an input range in which empty, saturated or constant outputs vary."""

import math

import numpy as np
from msgspec.structs import replace

from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.infer import InputAnalysis
from goldrun.analysis.inputs.uses import find_downstream_nodes
from goldrun.pipeline.record.reference import Reference
from goldrun.runtimes.worker import RunError
from goldrun.storage.input_spec import InputSpec
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor

RANGES = [(0, 1), (0, 255), (-10, 10), (-0.05, 0.05), (-100, 100), (-0.001, 0.001), (-3000, 3000)]
SEED_COUNT = 4
MIN_RELATIVE_SPREAD = 1e-6


def search_input_range(reference: Reference, input_analysis: InputAnalysis) -> InputSpec:
    """Return the input spec whose float range leaves the fewest outputs constant or empty."""
    best_spec, graph = input_analysis.input_spec, input_analysis.graph
    float_inputs = [
        spec.name
        for spec in input_analysis.tensor_specs
        if input_analysis.is_unconstrained(spec) and DTYPES[spec.dtype].kind == "float"
    ]
    dependents = {
        name for node in find_downstream_nodes(graph, float_inputs) for name in node.outputs
    }
    output_names = {
        port.name
        for port in graph.outputs
        if port.name in dependents and not port.containers and port.dtype != "string"
        if not reference.task.policy.get_rule(port.name).ignore
    }
    constant = initially_constant = _find_constant_outputs(reference, best_spec, output_names)
    for low, high in RANGES:
        if not constant:
            break
        reason = f"brings '{min(initially_constant)}' to life"  # part of the stored hash
        tensor_specs = [
            replace(spec, kind="uniform", why=reason, low=low, high=high)
            if spec.name in float_inputs
            else spec
            for spec in input_analysis.input_spec.inputs
        ]
        input_spec = InputSpec(tensor_specs, best_spec.dims)
        still_constant = _find_constant_outputs(reference, input_spec, output_names)
        if still_constant < constant:
            best_spec, constant = input_spec, still_constant
    return best_spec


def _find_constant_outputs(
    reference: Reference, input_spec: InputSpec, names: set[str]
) -> set[str]:
    """Return the `names` that are constant or empty over the first seeds; all if a run fails."""
    constant, bounds = set(names), dict.fromkeys(names, (math.inf, -math.inf))
    for seed in range(SEED_COUNT):
        if not constant:
            break
        try:
            outputs = reference.run(generate_inputs(input_spec, seed))
        except RunError:
            return names
        for value in outputs:
            if value.name in constant and isinstance(value, Tensor) and value.size:
                low, high = bounds[value.name]
                extrema = np.array([(b.real.min(), b.real.max()) for b in value.blocks()])
                low, high = min(float(extrema.min()), low), max(float(extrema.max()), high)
                bounds[value.name] = low, high
                if high - low > MIN_RELATIVE_SPREAD * min(max(1, abs(high)), 1e30):
                    constant.remove(value.name)
    return constant
