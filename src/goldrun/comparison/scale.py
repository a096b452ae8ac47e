"""Scaling of the default limits to the magnitude of a tensor's values."""

import math
from dataclasses import replace

import numpy as np

from goldrun.comparison.regions import list_region_axes
from goldrun.comparison.tolerance import Limits
from goldrun.tensors.arrays import Array
from goldrun.tensors.values import Tensor

SAMPLE_COUNT, SAMPLE_LENGTH = 16, 256
MAX_DISTINCT_COLUMNS = 32  # each may be a separate quantity, regardless of the row count
MAX_SLICED_ELEMENTS = 1 << 22  # slicing loads the entire tensor into memory
MASK_THRESHOLD = -9e3  # exporters mask with -1e4 and less, and add the scores to that
# A typical magnitude of 1 multiplies atol by the first. Below 1 / the second, atol shrinks.
ATOL_FACTOR, SMALL_VALUE_FACTOR = 5, 30


def scale_limits(limits: Limits, golden: Tensor) -> Limits:
    """Return default `limits` with atol scaled to the values of `golden`, and others unchanged."""
    if not limits.gross_rtol or not golden.size:
        return limits
    typical = compute_typical_magnitude(golden)
    if typical > 1 and golden.size <= MAX_SLICED_ELEMENTS:
        typical = min(typical, max(1.0, _find_min_slice_peak(golden.array)))
    factor = max(ATOL_FACTOR * typical, min(1.0, SMALL_VALUE_FACTOR * typical))
    return replace(limits, atol=max(limits.floor, limits.atol * factor))


def compute_typical_magnitude(tensor: Tensor) -> float:
    """Return the lower quartile of the distinct magnitudes, ignoring fill values and outliers."""
    values = _sample_elements(tensor)
    if values.dtype != np.float32:
        with np.errstate(all="ignore"):
            values = np.abs(values) if values.dtype.kind == "c" else values.astype(np.float64)
    magnitudes = np.abs(values[values > MASK_THRESHOLD])
    magnitudes.sort()
    magnitudes = magnitudes[magnitudes.searchsorted(0, "right") : magnitudes.searchsorted(np.inf)]
    if not magnitudes.size:
        return 1 / ATOL_FACTOR
    # Each index ends a run of equal magnitudes. np.unique would cost more than the comparison.
    run_ends = (magnitudes[1:] != magnitudes[:-1]).nonzero()[0]
    return float(magnitudes[run_ends[run_ends.size // 4] if run_ends.size else 0])


def _find_min_slice_peak(array: Array) -> float:
    """Return the smallest peak of any column or channel, so that boxes do not loosen scores."""
    magnitudes, min_peak = np.abs(array), math.inf
    axes = range(array.ndim)
    column_reductions = [
        tuple(other for other in axes if other != axis)
        for axis in axes
        if array.shape[axis] <= MAX_DISTINCT_COLUMNS
    ]
    for reduced_axes in {*column_reductions, *list_region_axes(array.shape)}:
        peaks = np.fmax.reduce(magnitudes, reduced_axes).astype(np.float64)
        min_peak = float(peaks.min(where=peaks > 0, initial=min_peak))
    return min_peak


def _sample_elements(tensor: Tensor) -> Array:
    """Return evenly spaced blocks of `tensor` as one flat array, or all of a small one."""
    size = tensor.size
    if size <= SAMPLE_COUNT * SAMPLE_LENGTH:
        return tensor.block(0, size)
    starts = range(0, size, -(-size // SAMPLE_COUNT))
    return np.concatenate(
        [tensor.block(start, min(start + SAMPLE_LENGTH, size)) for start in starts]
    )
