"""Comparison of a case's outputs, with noise simulation where a default tolerance fails."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from goldrun.analysis.noise.bounds import (
    GROSS_ERROR_FACTOR,
    NoiseBoundsCache,
    compute_noise_bounds,
    is_gross_error,
)
from goldrun.analysis.noise.evaluator import NoiseEvaluation, NoiseEvaluator
from goldrun.analysis.noise.precision import detect_variant_precision
from goldrun.analysis.noise.simulator import NoiseSimulator, Sample, SimulationError, flatten_values
from goldrun.analysis.noise.tables import INDEPENDENT_SAMPLE_COUNT
from goldrun.base.text import format_count, format_single_line
from goldrun.comparison.outputs import NO_DETAILS, compare_outputs, pair_outputs, reorder_rows
from goldrun.comparison.tensors import DetailLevel
from goldrun.comparison.tolerance import PRECISIONS, Policy
from goldrun.comparison.verdict import Verdict
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.precision import get_precision_preset
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.worker import WorkerCache
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Value, iterate_tensors, rename_value

MIN_SAMPLES, MAX_SAMPLES = 2, 4 * INDEPENDENT_SAMPLE_COUNT
MIN_CACHED_MODEL_BYTES = 1 << 22  # a smaller model is fast enough to simulate again
UNSTABLE_MESSAGE = (
    "rounding moves the reference's own result too far to distinguish a defect from noise. "
    "Add real inputs under `cases`, or set a `tolerance`"
)


class CaseSource(Protocol):
    """Provides the inputs and metadata of a model's goldens, by case name."""

    def read_inputs(self, case: str) -> list[Value]:
        """Return the input values from which the golden of `case` was recorded."""

    def get_input_sha256(self, case: str) -> str:
        """Return a hash that identifies the inputs of `case`, for use in cache keys."""

    def get_model_sha256(self, case: str) -> str:
        """Return the SHA-256 of the model file with which `case` was recorded."""

    def is_extreme(self, case: str) -> bool:
        """Return whether `case` is an edge case with values too extreme for low precision."""


@dataclass(frozen=True)
class PendingOutput:
    """Holds an output whose verdict the simulated noise may change."""

    index: int  # in the verdicts of its case
    verdict: Verdict
    golden: Value

    def evaluate(self, evaluate_tensor: Callable[[str], NoiseEvaluation]) -> NoiseEvaluation:
        """Combine the evaluations of all tensors in this output."""
        parts = [
            evaluate_tensor(label) for label, _ in iterate_tensors(self.golden, self.golden.name)
        ]
        worst = max(parts, key=lambda part: part.error_ratio, default=NoiseEvaluation())
        tie_count = sum(part.tie_count for part in parts)
        inconclusive = any(part.inconclusive for part in parts)
        return NoiseEvaluation(worst.error_ratio, worst.noise, tie_count, inconclusive)


class Comparator(ExitStack):
    """Compares the cases of one model on one target, and keeps its simulators open until closed.

    `scratch_directory` holds the perturbed model, and `cache_directory` results for later runs.
    `runtime_metadata` is the target's `describe()`, whose precision selects the default tolerance.
    """

    def __init__(
        self,
        policy: Policy,
        runnable: Runnable,
        original: Runnable,
        reference: RuntimeConfig | None,
        cases: CaseSource,
        scratch_directory: Path | None = None,
        cache_directory: Path | None = None,
        workers: WorkerCache | None = None,
        runtime_metadata: dict[str, str] | None = None,
    ) -> None:
        super().__init__()
        self._runtime_policy = policy.with_precision(get_precision_preset(runtime_metadata or {}))
        self._configured_policy, self._runnable, self._original = policy, runnable, original
        self._reference, self.cases, self._scratch_directory = reference, cases, scratch_directory
        is_large = original.file.size > MIN_CACHED_MODEL_BYTES
        self._cache_directory = cache_directory if is_large else None
        self._workers = workers
        self._simulators: dict[str, NoiseSimulator] = {}
        self.simulation_failed = False  # set on a transient error, so a retry may succeed

    def compare_case(
        self,
        case: str,
        golden: list[Value],
        candidate: list[Value],
        detail_level: DetailLevel = NO_DETAILS,
    ) -> list[Verdict]:
        """Return a verdict per output, accepting errors that simulated rounding explains."""
        policy = self._runtime_policy
        verdicts = compare_outputs(golden, candidate, policy, detail_level)
        if not any(
            _needs_simulation(verdict, policy) or verdict.fault == "nan" for verdict in verdicts
        ):
            return verdicts
        if (policy := self.policy) != self._runtime_policy:
            verdicts = compare_outputs(golden, candidate, policy, detail_level)
        if policy != self._configured_policy and self.cases.is_extreme(case):
            return [_excuse_extreme_values(verdict, policy) for verdict in verdicts]
        default_outputs = {verdict.output for verdict in verdicts if _allows_noise(verdict, policy)}
        pairs = reorder_rows(pair_outputs(golden, candidate), policy)
        goldens = {
            name: rename_value(expected, name)
            for name, expected, _ in pairs
            if expected and name in default_outputs
        }
        flat_outputs = (
            flatten_values(list(goldens.values())),
            flatten_values([rename_value(actual, name) for name, _, actual in pairs if actual]),
        )
        by_precision: dict[str, list[PendingOutput]] = {}
        for index, verdict in enumerate(verdicts):
            if _needs_simulation(verdict, policy):
                preset = policy.get_tolerance(verdict.output).preset
                precision = preset if PRECISIONS.get(preset, "float32") != "float32" else ""
                output = PendingOutput(index, verdict, goldens[verdict.output])
                by_precision.setdefault(precision, []).append(output)
        for precision, pending in by_precision.items():
            try:
                revised = self._apply_noise(case, precision, pending, *flat_outputs)
            except SimulationError as error:
                self.simulation_failed |= error.is_transient
                note = f"rounding noise cannot be simulated: {format_single_line(str(error), 200)}"
                revised = [_append_note(output.verdict, note) for output in pending]
            for output, verdict in zip(pending, revised, strict=True):
                verdicts[output.index] = verdict
        return verdicts

    @cached_property
    def policy(self) -> Policy:
        """Return the policy with the variant's precision, which requires reading its file."""
        return self._runtime_policy.with_precision(detect_variant_precision(self._runnable))

    def _apply_noise(
        self,
        case: str,
        precision: str,
        pending: list[PendingOutput],
        golden: Sample,
        candidate: Sample,
    ) -> list[Verdict]:
        """Return the verdicts of `pending`, revised by the noise simulated in `precision`."""
        model = self._original
        # With a source model as the reference, any export of it is valid for the simulation.
        is_exported = self._reference is not None and self._reference.plugin.runs_source_model
        if not is_exported and self.cases.get_model_sha256(case) != model.file.sha256:
            note = "rounding noise was not considered: the model is not the recorded one"
            return [_append_note(output.verdict, note) for output in pending]
        cache_key = model.file.sha256, model.signature, self._reference, precision
        bounds_cache = NoiseBoundsCache(
            self._cache_directory, cache_key, self.cases.get_input_sha256(case)
        )
        if rejected := _reject_gross(pending, bounds_cache.read()):
            return rejected
        simulator, inputs = self._get_simulator(precision), self.cases.read_inputs(case)
        samples = simulator.run_unperturbed(inputs)
        # Many samples are needed to find every threshold or competing choice that noise can
        # flip. So fewer samples may explain an error, but not reject it.
        count_to_reject = MAX_SAMPLES if samples.model.has_discontinuity else MIN_SAMPLES
        sample_counts = (
            (MAX_SAMPLES,)
            if samples.model.choices
            else (MIN_SAMPLES, INDEPENDENT_SAMPLE_COUNT, MAX_SAMPLES)
        )
        for sample_count in sample_counts:
            simulator.add_samples(samples, inputs, sample_count)
            if sample_count == count_to_reject:
                noise_bounds = compute_noise_bounds(samples)
                bounds_cache.write(noise_bounds)
                if rejected := _reject_gross(pending, noise_bounds):
                    return rejected
            if sample_count < INDEPENDENT_SAMPLE_COUNT:
                continue
            target_evaluator = NoiseEvaluator(golden, candidate, samples, precision)
            golden_evaluator = NoiseEvaluator(samples.unperturbed, golden, samples, precision)
            evaluations = [
                (
                    output.evaluate(target_evaluator.evaluate_tensor),
                    output.evaluate(golden_evaluator.evaluate_tensor),
                )
                for output in pending
            ]
            if all(evaluation.is_explained for pair in evaluations for evaluation in pair):
                break
        return [
            _apply_evaluation(output.verdict, evaluation, golden_evaluation, precision)
            for output, (evaluation, golden_evaluation) in zip(pending, evaluations, strict=True)
        ]

    def _get_simulator(self, precision: str) -> NoiseSimulator:
        """Return the noise simulator for `precision`, creating it on first use."""
        if precision not in self._simulators:
            simulator = NoiseSimulator(
                self._original, self._reference, precision, self._scratch_directory, self._workers
            )
            self._simulators[precision] = self.enter_context(simulator)
        return self._simulators[precision]


def _needs_simulation(verdict: Verdict, policy: Policy) -> bool:
    """Return whether simulated rounding noise could change `verdict` under `policy`."""
    if verdict.status != "fail" and not verdict.near_zero:
        return False
    if verdict.fault == "shape" and verdict.dtype not in DTYPES:
        return False  # a container of another structure
    return verdict.fault in ("", "values", "shape") and _allows_noise(verdict, policy)


def _allows_noise(verdict: Verdict, policy: Policy) -> bool:
    """Return whether the output of `verdict` has a default tolerance, which noise widens."""
    return policy.get_tolerance(verdict.output).allows_noise(verdict.dtype)


def _excuse_extreme_values(verdict: Verdict, policy: Policy) -> Verdict:
    """Mark a failure on extreme values as inconclusive.

    The planner skips such cases only if the config shows the precision, as it reads no graph.
    """
    if verdict.fault not in ("values", "nan") or not _allows_noise(verdict, policy):
        return verdict
    message = f"inconclusive: its values are too extreme for {policy.tolerance.preset}"
    return replace(_mark_passed(verdict, message, 0.0), misplaced=0, inconclusive=True)


def _mark_passed(verdict: Verdict, message: str, tolerance_used: float) -> Verdict:
    """Return a passing copy of `verdict`, without the fields that describe its failure."""
    verdict = replace(verdict, differs_in="", details=None, mismatches=0)
    return replace(verdict, status="pass", message=message, tolerance_used=tolerance_used)


def _reject_gross(pending: list[PendingOutput], noise_bounds: dict[str, float]) -> list[Verdict]:
    """Return the final verdicts if any error is far beyond `noise_bounds`, or else []."""
    verdicts = [output.verdict for output in pending]
    if not any(is_gross_error(verdict, noise_bounds) for verdict in verdicts):
        return []
    note = "this model's rounding does not explain that"
    return [
        _append_note(verdict, note) if is_gross_error(verdict, noise_bounds) else verdict
        for verdict in verdicts
    ]


def _append_note(verdict: Verdict, note: str) -> Verdict:
    """Return `verdict` with `note` appended to its message, if its values differ."""
    if verdict.fault != "values":
        return verdict
    return replace(verdict, message=f"{verdict.message}; {note}")


def _apply_evaluation(
    verdict: Verdict,
    evaluation: NoiseEvaluation,
    golden_evaluation: NoiseEvaluation,
    precision: str,
) -> Verdict:
    """Return `verdict` revised by `evaluation`, if the reference reproduces the golden."""
    if not golden_evaluation.is_explained:
        note = "rounding noise was not considered: the reference does not reproduce this golden"
        return _append_note(verdict, UNSTABLE_MESSAGE if golden_evaluation.inconclusive else note)
    if verdict.fault == "shape" and not evaluation.is_explained:
        return verdict
    rounding = f"this model's rounding in {precision}" if precision else "this model's rounding"
    verdict = replace(verdict, noise=evaluation.noise, noise_used=evaluation.error_ratio)
    if not evaluation.is_explained:
        error = verdict.message or f"relative L2 error {verdict.rel_l2:.3g}"
        reason = f"that is {evaluation.error_ratio:.2g} times what {rounding} explains"
        reason = (
            reason
            if evaluation.error_ratio < GROSS_ERROR_FACTOR
            else f"{rounding} does not explain that"
        )
        usage = verdict.tolerance_used if verdict.mismatches else evaluation.error_ratio
        return replace(verdict, status="fail", message=f"{error}; {reason}", tolerance_used=usage)
    if evaluation.inconclusive:
        noise = evaluation.noise
        effect = f"changes it by {noise:.0%}" if 0.01 < noise < 1 else "decides it"
        message = f"inconclusive: {rounding} {effect}, which could mask a defect"
    elif evaluation.tie_count:
        message = f"{format_count(evaluation.tie_count, 'tie')}: {rounding} can flip what differs"
    else:
        message = (
            f"within {rounding}: the error is {evaluation.error_ratio:.0%} of what it explains"
        )
    verdict = _mark_passed(verdict, message, evaluation.error_ratio)
    return replace(verdict, ties=evaluation.tie_count, inconclusive=evaluation.inconclusive)
