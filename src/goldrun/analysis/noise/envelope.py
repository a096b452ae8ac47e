"""Computes the envelope of one tensor's noise samples, and tests an error against it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldrun.comparison.regions import MIN_REGION_SIZE, list_region_axes
from goldrun.comparison.tolerance import Limits
from goldrun.tensors.arrays import Array

MAX_DEVIATIONS = 3.0  # allowed error of one element, in standard deviations of the samples
PEAK_MARGIN = 1.5  # or as a multiple of its largest sampled error
# Few samples estimate one element poorly, so its neighbours may raise its noise by this factor.
MAX_POOLING_FACTOR = 16.0
REGION_FRACTION = 0.75  # of the element limits, allowed for an entire row or channel
MAX_UNSTABLE_FRACTION = 0.1  # of elements at a threshold; the others keep the case conclusive
SATURATION_NOISE = 1e-6  # smaller noise is negligible in a probability


def widen_array(array: Array) -> Array:
    """Return a copy of `array` as float64, or as complex128 if it is complex."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def compute_absolute_error(left: Array, right: Array) -> Array:
    """Return the elementwise error, with 0 for NaN and infinity, which are compared separately."""
    difference: Array = np.atleast_1d(np.abs(widen_array(left) - widen_array(right)))
    difference[~np.isfinite(difference)] = 0
    return difference


def compute_l2_norm(values: Array) -> float:
    """Return the Euclidean norm of all elements of `values`, regardless of its shape."""
    return float(np.linalg.norm(values.reshape(-1)))


@dataclass
class NoiseEnvelope:
    """Summarizes how far the perturbed samples of a tensor deviate from the unperturbed run."""

    unperturbed: Array
    perturbed: list[Array]
    affects_all_elements: bool  # any element can change, although each sample changes only some

    def __post_init__(self) -> None:
        self.peak_error = np.zeros(self.unperturbed.shape or (1,))
        self.variance = np.zeros_like(self.peak_error)
        self.max_l2_error = 0.0  # the largest L2 error of any sample
        for sample in self.perturbed:
            error = compute_absolute_error(sample, self.unperturbed)
            np.maximum(self.peak_error, error, out=self.peak_error)
            self.variance += error**2 / len(self.perturbed)
            self.max_l2_error = max(self.max_l2_error, compute_l2_norm(error))

    @cached_property
    def element_limits(self) -> Array:
        """Return each element's error limit, which is 0 if no sample changed the element."""
        variance = self.variance
        pooled = np.full(variance.shape, variance.mean())
        if self.affects_all_elements:
            pooled = np.maximum(pooled, self._find_min_nonzero_error() ** 2 / 4)
        else:
            for axes in list_region_axes(variance.shape):
                np.minimum(pooled, variance.mean(axes, keepdims=True), out=pooled)
            np.minimum(pooled, MAX_POOLING_FACTOR**2 * variance, out=pooled)
        deviation_limit = MAX_DEVIATIONS * np.sqrt(np.maximum(variance, pooled))
        return np.asarray(np.maximum(deviation_limit, PEAK_MARGIN * self.peak_error))

    def compute_error_ratio(self, golden: Array, candidate: Array, limits: Limits) -> float:
        """Return the largest ratio of the error to the noise or fixed limits. Above 1 fails."""
        error, magnitude = (
            compute_absolute_error(candidate, golden),
            compute_absolute_error(golden, np.zeros(())),
        )
        fixed_limits = limits.atol + limits.rtol * magnitude
        l2_limit = max(
            self.max_l2_error,
            (limits.rel_l2 or 0) * compute_l2_norm(magnitude),
            limits.smallest_normal,
        )
        ratios = [
            _compute_max_ratio(error, np.maximum(self.element_limits, fixed_limits)),
            _compute_max_ratio(compute_l2_norm(error), l2_limit),
        ]
        squared_error = error**2
        min_limit = limits.gross_rtol * magnitude + limits.floor
        squared_limit = np.maximum(REGION_FRACTION * self.element_limits, min_limit) ** 2
        for axes in list_region_axes(error.shape) if limits.gross_rtol else ():
            squared_ratio = _compute_max_ratio(squared_error.sum(axes), squared_limit.sum(axes))
            ratios.append(math.sqrt(squared_ratio))
        return max(ratios)

    def compute_relative_noise(self, has_discontinuity: bool) -> float:
        """Return the noise-to-signal ratio. An offset common to all values is not signal."""
        values = widen_array(self.unperturbed).reshape(-1)
        variance = self.variance.reshape(-1)[np.isfinite(values)]
        values = values[np.isfinite(values)]
        if not variance.any():
            return 0.0
        noise = math.sqrt(variance.mean())
        if noise < SATURATION_NOISE and values.real.min() >= 0 and values.real.max() <= 1:
            return noise
        if has_discontinuity and not self.affects_all_elements:
            stable = np.argsort(variance)[: math.ceil(variance.size * (1 - MAX_UNSTABLE_FRACTION))]
            noise, values = math.sqrt(variance[stable].mean()), values[stable]
        signal = float(values.std()) if values.size >= MIN_REGION_SIZE else 0.0
        return _compute_max_ratio(noise, signal or float(np.abs(values).max()))

    def _find_min_nonzero_error(self) -> float:
        """Return the smallest positive peak error of any element, or 0 if none changed."""
        return float(self.peak_error.min(where=self.peak_error > 0, initial=self.peak_error.max()))


def _compute_max_ratio(amount: Array | float, limit: Array | float) -> float:
    """Return the maximum of `amount / limit`, where an overflowed limit allows no error."""
    ratios = np.where(np.isfinite(limit), np.divide(amount, limit), math.inf)
    return float(np.where(amount == 0, 0, ratios).max())
