"""Detection of a row, column or channel of small values with gross relative errors."""

import math

import numpy as np

from goldrun.tensors.arrays import Array

MIN_REGION_SIZE = 4  # elements
MAX_AXIS_LENGTH = 1 << 16
MIN_GROSS_ERROR_COUNT, MIN_GROSS_ERROR_FRACTION = 8, 0.25
ENTIRE_TENSOR = -1  # used as an axis key

GrossErrorCounts = dict[int, Array]  # for each axis, the count in each of its slices


def list_region_axes(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return the axes to reduce over, for each axis whose slices are large enough."""
    size, axes = math.prod(shape), range(len(shape))
    region_axes = [
        axis for axis in axes if shape[axis] > 1 and size >= MIN_REGION_SIZE * shape[axis]
    ]
    return [tuple(other for other in axes if other != axis) for axis in region_axes]


def count_gross_errors(
    counts: GrossErrorCounts, shape: tuple[int, ...], flat_indices: Array
) -> None:
    """Add the elements at `flat_indices` to the count of each slice that contains them."""
    new_counts = {ENTIRE_TENSOR: np.array([flat_indices.size])}
    for axis, length in enumerate(shape):
        if 1 < length <= min(MAX_AXIS_LENGTH, math.prod(shape) // MIN_REGION_SIZE):
            slices = flat_indices // math.prod(shape[axis + 1 :]) % length
            new_counts[axis] = np.bincount(slices, minlength=length)
    add_counts(counts, new_counts)


def add_counts(counts: GrossErrorCounts, new_counts: GrossErrorCounts) -> None:
    """Add the per-slice gross error counts in `new_counts` to `counts`, in place."""
    for axis, slice_counts in new_counts.items():
        counts[axis] = counts.get(axis, 0) + slice_counts


def find_worst_region(counts: GrossErrorCounts, shape: tuple[int, ...]) -> tuple[float, str]:
    """Return the worst region's ratio of gross errors to its failure threshold, and a message."""
    worst = 0.0, ""
    for axis, slice_counts in counts.items():
        size, index = math.prod(shape) // slice_counts.size, int(slice_counts.argmax())
        threshold = min(
            max(size, MIN_REGION_SIZE), max(MIN_GROSS_ERROR_COUNT, MIN_GROSS_ERROR_FRACTION * size)
        )
        location = "" if axis == ENTIRE_TENSOR else f" at index {index} of axis {axis}"
        text = (
            f"{slice_counts[index]:,} of the {size:,} values{location} have a gross relative error"
        )
        worst = max(worst, (int(slice_counts[index]) / (math.ceil(threshold) - 0.5), text))
    return worst
