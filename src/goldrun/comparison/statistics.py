"""Per-block statistics that appear in a verdict's details but do not affect its status."""

import functools
import math
from typing import Any

import numpy as np

from goldrun.comparison.accumulator import (
    TOP_ELEMENT_COUNT,
    WORST_ELEMENT_COUNT,
    ErrorAccumulator,
    Peak,
    select_largest,
)
from goldrun.comparison.verdict import HISTOGRAM_EDGES
from goldrun.tensors.arrays import Array, get_bits_dtype
from goldrun.tensors.dtypes import DTYPES


def compute_sum(values: Array) -> float:
    """Return the sum of `values` as a dot product, which is four times faster than `sum`."""
    return float(np.dot(values, _get_ones(values.size, values.dtype)))


@functools.lru_cache(maxsize=4)
def _get_ones(size: int, dtype: np.dtype[Any]) -> Array:
    """Return a cached vector of `size` ones, which callers must not modify."""
    return np.ones(size, dtype)


def add_errors(
    totals: ErrorAccumulator,
    start: int,
    magnitudes: Array,
    errors: Array,
    ratios: Array,
    max_ratio: float,
    rtol: float,
) -> None:
    """Update the histogram, worst elements and relative errors. `magnitudes` is |golden|."""
    for bin_index, edge in enumerate(HISTOGRAM_EDGES):
        if max_ratio > edge:
            totals.counts_above_edges[bin_index] += int(np.count_nonzero(ratios > edge))
    if max_ratio > 0:
        totals.worst = _merge_largest(
            totals.worst, start, ratios, max_ratio, WORST_ELEMENT_COUNT, above=0.0
        )
    if totals.max_abs[0] > totals.required_atol and float(errors.max()) > totals.required_atol:
        totals.required_atol = max(totals.required_atol, float((errors - rtol * magnitudes).max()))

    relative = errors / magnitudes
    index = int(relative.argmax())
    nonzero_count = magnitudes.size
    if not relative[index] < 1e30:
        relative = errors.astype(np.float64) / magnitudes
        relative[magnitudes == 0] = 0
        index, nonzero_count = int(relative.argmax()), int(np.count_nonzero(magnitudes))
    totals.max_rel = max(totals.max_rel, (float(relative[index]), -start - index))
    totals.sum_rel += compute_sum(relative)
    totals.nonzero_count += nonzero_count


def add_nonfinite_mismatches(totals: ErrorAccumulator, start: int, indices: Array) -> None:
    """Record the elements at `indices` as infinite errors in `worst` and the histogram."""
    new_peaks = [(math.inf, -start - int(index)) for index in indices[:WORST_ELEMENT_COUNT]]
    totals.worst = select_largest(totals.worst + new_peaks, WORST_ELEMENT_COUNT)
    totals.counts_above_edges = [count + indices.size for count in totals.counts_above_edges]


def add_extremes(
    totals: ErrorAccumulator, start: int, expected: Array, actual: Array, finite_mask: Array | None
) -> None:
    """Update the golden's range and both sides' largest elements, using finite elements only."""
    if finite_mask is None:
        minimum = expected.min()
    else:
        minimum = expected.min(where=finite_mask, initial=math.inf)
        expected = np.where(finite_mask, expected, -math.inf)
        actual = np.where(finite_mask, actual, -math.inf)
    maximum = float(expected.max())
    totals.golden_min, totals.golden_max = (
        min(totals.golden_min, float(minimum)),
        max(totals.golden_max, maximum),
    )
    totals.top_golden = _merge_largest(
        totals.top_golden, start, expected, maximum, TOP_ELEMENT_COUNT
    )
    totals.top_candidate = _merge_largest(
        totals.top_candidate, start, actual, float(actual.max()), TOP_ELEMENT_COUNT
    )


def _merge_largest(
    peaks: list[Peak], start: int, values: Array, peak: float, count: int, above: float = -math.inf
) -> list[Peak]:
    """Return the `count` largest of `peaks` and `values`. Ties go to the lower index."""
    threshold = peaks[-1][0] if len(peaks) == count else above
    if peak <= threshold:
        return peaks
    indices = np.flatnonzero(values > threshold)
    if indices.size > count:
        selected = values[indices]
        cutoff = np.partition(selected, -count)[-count]
        indices = np.concatenate([indices[selected > cutoff], indices[selected == cutoff][:count]])
    new_peaks = zip(values[indices].tolist(), (-start - indices).tolist(), strict=True)
    return select_largest([*peaks, *new_peaks], count)


def add_ulp_distance(totals: ErrorAccumulator, dtype: str, golden: Array, candidate: Array) -> None:
    """Update `totals.max_ulp` with the largest distance in units in the last place."""
    if not golden.size:
        return
    expected, actual = golden.view(get_bits_dtype(dtype)), candidate.view(get_bits_dtype(dtype))
    distances = np.maximum(expected, actual)
    distances -= np.minimum(expected, actual)
    sign_bit = 1 << (DTYPES[dtype].bits - 1)
    if dtype != "float8_e8m0fnu" and (differing_bits := expected ^ actual).max() >= sign_bit:
        crossing = np.flatnonzero(differing_bits >= sign_bit)
        distances[crossing] = (expected[crossing] & (sign_bit - 1)) + (
            actual[crossing] & (sign_bit - 1)
        )
    totals.max_ulp = max(totals.max_ulp, int(distances.max()))
