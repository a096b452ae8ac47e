"""Determines whether a case can distinguish an incorrect runtime from a correct one."""

from goldrun.analysis.noise.evaluator import NoiseEvaluator
from goldrun.analysis.noise.simulator import NoiseSimulator, SimulationError, flatten_values
from goldrun.analysis.noise.tables import INDEPENDENT_SAMPLE_COUNT
from goldrun.comparison.outputs import NO_DETAILS, compare_value
from goldrun.comparison.tolerance import Tolerance
from goldrun.tensors.values import Value

CONTINUOUS_SAMPLE_COUNT = 2  # for a model without discontinuities


def find_inconclusive_reason(
    simulator: NoiseSimulator, inputs: list[Value], outputs: list[Value]
) -> str:
    """Return why noise makes the case inconclusive; "" if it does not or cannot be simulated."""
    try:
        samples = simulator.run_unperturbed(inputs)
        sample_count = (
            2 * INDEPENDENT_SAMPLE_COUNT
            if samples.model.has_discontinuity
            else CONTINUOUS_SAMPLE_COUNT
        )
        simulator.add_samples(samples, inputs, sample_count)
    except SimulationError:
        return ""
    evaluator = NoiseEvaluator(
        samples.unperturbed, samples.unperturbed, samples, simulator.precision
    )
    for label in filter(samples.unperturbed.__contains__, flatten_values(outputs)):
        expected, perturbed = (
            samples.unperturbed[label],
            (sample.get(label) for sample in samples.perturbed),
        )
        verdicts = [
            compare_value(label, expected, item, Tolerance(), NO_DETAILS) for item in perturbed
        ]
        if any(verdict.misplaced for verdict in verdicts):
            return f"inconclusive: rounding noise changes where output '{label}' is NaN or infinite"
        has_failure = any(verdict.status == "fail" for verdict in verdicts)
        if has_failure and evaluator.evaluate_tensor(label).inconclusive:
            return f"inconclusive: rounding noise could mask an error in output '{label}'"
    return ""
