"""Evaluation of a case's tensors against simulated rounding noise."""

import math
from dataclasses import dataclass

import numpy as np

from goldrun.analysis.noise.envelope import NoiseEnvelope, widen_array
from goldrun.analysis.noise.simulator import Sample, SampleSet
from goldrun.analysis.noise.ties import (
    MAX_TIE_FRACTION,
    MIN_ELEMENTS_FOR_TIE_LIMIT,
    AlignedOutput,
    align_outputs,
)
from goldrun.comparison.scale import scale_limits
from goldrun.comparison.tolerance import Limits, Tolerance, resolve_limits
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor

# Noise above this fraction of the signal can mask a defect. Reduced precision allows more.
MAX_NOISE_FRACTION = 0.02
MAX_COARSE_NOISE_FRACTION = 0.25


@dataclass(frozen=True)
class NoiseEvaluation:
    error_ratio: float = math.inf  # the error divided by the error that rounding explains
    noise: float = 0.0  # as a fraction of the signal
    tie_count: int = 0
    inconclusive: bool = False

    @property
    def is_explained(self) -> bool:
        """Return whether the error is within what the simulated rounding noise causes."""
        return self.error_ratio <= 1


class NoiseEvaluator:
    def __init__(
        self, golden: Sample, candidate: Sample, samples: SampleSet, precision: str
    ) -> None:
        self._golden, self._candidate, self._samples = golden, candidate, samples
        self._precision = precision
        with np.errstate(all="ignore"):
            self._aligned = align_outputs(golden, candidate, samples)

    def evaluate_tensor(self, label: str) -> NoiseEvaluation:
        """Evaluate the tensor `label`. A tie must explain every tensor that it selects from."""
        aligned = self._aligned.get(label)
        group = aligned.group if aligned and aligned.tie_count else ()
        if all(self._evaluate_single(other).is_explained for other in group if other != label):
            return self._evaluate_single(label)
        return NoiseEvaluation()

    def _evaluate_single(self, label: str) -> NoiseEvaluation:
        """Evaluate tensor `label` against the noise, ignoring the others in its tie group."""
        golden, candidate = self._golden.get(label), self._candidate.get(label)
        if not golden or not candidate or golden.dtype != candidate.dtype:
            return NoiseEvaluation()
        if not (aligned := self._aligned.get(label) or self._align_by_shape(label, candidate)):
            return NoiseEvaluation()
        if not candidate.size:
            return NoiseEvaluation(0.0, tie_count=aligned.tie_count)
        kind, bits, *_ = DTYPES[golden.dtype]
        is_selected = bool(self._samples.model.choices_by_output.get(label))
        with np.errstate(all="ignore"):
            if kind in ("float", "complex") or (kind == "int" and bits <= 16 and not is_selected):
                return self._evaluate_numbers(label, aligned, candidate)
            return _evaluate_labels(
                aligned, candidate.array, ordered=kind == "int" and not is_selected
            )

    def _align_by_shape(self, label: str, candidate: Tensor) -> AlignedOutput | None:
        """Align with the runs of the candidate's shape, since a threshold may decide the shape."""
        golden, runs = self._golden[label], (self._samples.unperturbed, *self._samples.perturbed)
        same_shape = [
            run[label] for run in runs if label in run and run[label].shape == candidate.shape
        ]
        if not same_shape or same_shape[0].dtype != candidate.dtype:
            return None
        unperturbed, *perturbed = (tensor.array for tensor in same_shape)
        if golden.shape == candidate.shape:
            return AlignedOutput(golden.array, unperturbed, perturbed)
        return AlignedOutput(unperturbed, unperturbed, perturbed, tie_count=1)

    def _evaluate_numbers(
        self, label: str, aligned: AlignedOutput, candidate: Tensor
    ) -> NoiseEvaluation:
        """Evaluate the error of numeric tensor `label` against its noise envelope."""
        golden, values = widen_array(aligned.golden), widen_array(candidate.array)
        is_nonfinite = ~(np.isfinite(golden) & np.isfinite(values))
        if not np.array_equal(golden[is_nonfinite], values[is_nonfinite], equal_nan=True):
            return NoiseEvaluation()
        model = self._samples.model
        envelope = NoiseEnvelope(
            aligned.unperturbed,
            aligned.perturbed,
            affects_all_elements=label in model.integer_kernel_outputs,
        )
        noise = envelope.compute_relative_noise(model.has_discontinuity)
        is_coarse = (
            self._precision or envelope.affects_all_elements or DTYPES[candidate.dtype].bits <= 16
        )
        inconclusive = noise > (MAX_COARSE_NOISE_FRACTION if is_coarse else MAX_NOISE_FRACTION)
        error_ratio = envelope.compute_error_ratio(golden, values, self._get_default_limits(label))
        return NoiseEvaluation(
            error_ratio, noise, aligned.tie_count, inconclusive or aligned.is_inconclusive
        )

    def _get_default_limits(self, label: str) -> Limits:
        """Return the simulated precision's default limits, scaled to the golden of `label`."""
        golden = self._golden[label]
        tolerance = Tolerance(self._precision or "default")
        return scale_limits(resolve_limits(tolerance, golden.dtype, False), golden)


def _evaluate_labels(aligned: AlignedOutput, candidate: Array, ordered: bool) -> NoiseEvaluation:
    """Accept a label only if a run produced it at that index, or, if `ordered`, runs bracket it."""
    runs = np.array([aligned.golden, aligned.unperturbed, *aligned.perturbed])
    if ordered:
        is_observed = (runs.min(axis=0) <= candidate) & (candidate <= runs.max(axis=0))
    else:
        is_observed = (runs == candidate).any(axis=0)
    is_unstable = (runs[2:] != runs[1]).any(axis=0)
    if not np.all(np.where(is_unstable, is_observed, candidate == aligned.golden)):
        return NoiseEvaluation()
    tie_count = aligned.tie_count + int(np.count_nonzero(candidate != aligned.golden))
    inconclusive = candidate.size >= MIN_ELEMENTS_FOR_TIE_LIMIT and bool(
        np.mean(is_unstable) > MAX_TIE_FRACTION
    )
    return NoiseEvaluation(
        0.0, tie_count=tie_count, inconclusive=inconclusive or aligned.is_inconclusive
    )
