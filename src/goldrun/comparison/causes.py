"""Detection of common mistakes. A cause is reported only if it explains the entire error."""

import itertools
import math

import numpy as np

from goldrun.base.text import format_shape
from goldrun.comparison.tolerance import Limits
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor

MAX_ELEMENTS = 1 << 22  # these tests hold whole tensors in memory
MAX_PERMUTED_RANK = 5
MAX_RESIDUAL_FRACTION = 1e-3  # of the error, which may remain after the mistake is corrected
LAYOUT_LABELS: dict[tuple[int, ...], str] = {
    (0, 2, 3, 1): " (NHWC for NCHW)",
    (0, 3, 1, 2): " (NCHW for NHWC)",
}


def find_likely_cause(golden: Tensor, candidate: Tensor, limits: Limits) -> str:
    """Return a description of the mistake that explains the mismatch, or "" if none does."""
    if (
        golden.size != candidate.size
        or not 0 < golden.size <= MAX_ELEMENTS
        or DTYPES[golden.dtype].kind not in ("float", "int", "bool")
    ):
        return ""
    with np.errstate(all="ignore"):
        expected, actual = golden.array.astype(np.float64), candidate.array.astype(np.float64)
        if expected.shape != actual.shape:
            return _detect_transposition(expected, actual, 1e-3 * _compute_norm(expected))
        if np.isnan(actual).all():
            return "the candidate is all NaN"
        if not actual.any():
            return "the candidate is all zeros"
        error = _compute_norm(actual - expected)
        if not error:
            return ""
        return (
            _detect_scale_or_offset(expected, actual, MAX_RESIDUAL_FRACTION * error)
            or _detect_transposition(expected, actual, MAX_RESIDUAL_FRACTION * error)
            or _detect_slice_or_border(expected, actual, limits)
        )


def _compute_norm(values: Array) -> float:
    """Return the L2 norm of the finite elements."""
    return float(np.linalg.norm(values[np.isfinite(values)]))


def _detect_scale_or_offset(expected: Array, actual: Array, max_residual: float) -> str:
    """Describe a constant factor or offset that explains the error, if there is one."""
    is_finite = np.isfinite(expected) & np.isfinite(actual)
    if is_finite.sum() < 3 or not np.array_equal(
        expected[~is_finite], actual[~is_finite], equal_nan=True
    ):
        return ""
    expected, actual = expected[is_finite], actual[is_finite]
    if expected.min() == expected.max():
        return ""
    factor = np.dot(expected, actual) / np.dot(expected, expected)
    offset = np.mean(actual - expected)
    if _compute_norm(actual - factor * expected) <= max_residual and np.isfinite(factor):
        return f"a constant factor: the candidate is the golden times {factor:.6g}"
    if _compute_norm(actual - expected - offset) <= max_residual and np.isfinite(offset):
        return f"a constant offset: the candidate is the golden plus {offset:.6g}"
    return ""


def _detect_transposition(expected: Array, actual: Array, max_residual: float) -> str:
    """Describe a reshape or axis permutation that explains the error, if there is one."""
    flat, prefix = actual.reshape(-1), slice(0, 256)
    is_reshaped = expected.shape != actual.shape
    if is_reshaped and np.linalg.norm(expected.reshape(-1) - flat) <= max_residual:
        return "the same values in the same order, in another shape"
    if not 2 <= expected.ndim <= MAX_PERMUTED_RANK:
        return ""
    orders = list(itertools.permutations(range(expected.ndim)))[1:]
    for order in sorted(orders, key=lambda order: order not in LAYOUT_LABELS):
        transposed = expected.transpose(order)
        if transposed.shape != actual.shape and is_reshaped:
            continue
        if (
            np.linalg.norm(transposed.flat[prefix] - flat[prefix]) <= max_residual
            and np.linalg.norm(transposed.reshape(-1) - flat) <= max_residual
        ):
            axes = format_shape(order) + LAYOUT_LABELS.get(order, "")
            return (
                f"transposed layout: the candidate is the golden with its axes in the order {axes}"
            )
    return ""


def _detect_slice_or_border(expected: Array, actual: Array, limits: Limits) -> str:
    """Describe the one slice or the border that holds all mismatches, if there is one."""
    allowed_errors = limits.atol + limits.rtol * np.abs(expected) + limits.steps
    mismatches = np.abs(actual - expected) > allowed_errors
    if mismatches.ndim < 2 or mismatches.sum() < 2:
        return ""
    for axis, length in enumerate(mismatches.shape):
        indices = np.flatnonzero(mismatches.any(axis=tuple(set(range(mismatches.ndim)) - {axis})))
        if length > 2 and indices.size == 1 and mismatches.sum() * 2 >= mismatches.size / length:
            return f"only index {indices[0]} of axis {axis} is wrong: one channel, row or column"
    if mismatches.sum() < math.sqrt(mismatches.size) / 2:
        return ""
    for axis in range(mismatches.ndim - 1):
        if min(mismatches.shape[axis : axis + 2]) < 6:
            continue
        for width in (1, 2):
            inner = (slice(None),) * axis + (slice(width, -width),) * 2
            if not mismatches[inner].any():
                return f"only the border of axes {axis} and {axis + 1} is wrong: check the padding"
    return ""
