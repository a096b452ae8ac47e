"""Block-wise accumulation of the errors between two tensors.

Large float blocks are measured in float32, which is three times faster. A block that float32
cannot measure safely, and any element near its limit, is measured in float64.
"""

import math
from decimal import Decimal
from typing import Any

import numpy as np

from goldrun.comparison import regions, statistics
from goldrun.comparison.accumulator import ErrorAccumulator
from goldrun.comparison.tolerance import Limits
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPES

MIN_FLOAT32_BLOCK_SIZE = 4096  # elements; below this the calls cost more than the arithmetic
LIMIT_MARGIN = 1e-5


class Kernel:
    def __init__(self, dtype: str, shape: tuple[int, ...], limits: Limits, detailed: bool) -> None:
        self.totals, self._shape = ErrorAccumulator(), shape
        self._dtype, self._limits, self._detailed = dtype, limits, detailed
        self._kind = DTYPES[dtype].kind
        self._fits_float32 = DTYPES[dtype].mantissa_bits <= 23

    def add_block(self, start: int, golden: Array, candidate: Array) -> None:
        """Add to `totals` the errors of the block that begins at flat index `start`."""
        if self._kind in ("int", "bool"):
            self._add_integers(start, golden, candidate)
        elif not self._try_add_float32(start, golden, candidate):
            self._add_wide(start, golden, candidate)

    def _try_add_float32(self, start: int, golden: Array, candidate: Array) -> bool:
        """Add the block in float32. Return False, adding nothing, if that is unsafe or slower."""
        if golden.size < MIN_FLOAT32_BLOCK_SIZE or self._kind != "float" or not self._fits_float32:
            return False
        expected = golden.astype(np.float32, copy=False)
        actual = candidate.astype(np.float32, copy=False)
        errors = actual - expected
        np.abs(errors, out=errors)
        dd, gg, cc = (float(np.dot(values, values)) for values in (errors, expected, actual))
        # NaN and infinity fail these tests too.
        if not all(1e-24 < total < 1e30 for total in (gg, cc, dd if errors.any() else 1)):
            return False
        if self._limits.atol < 1e-30 or self._limits.rtol > 1e6:
            return False
        totals = self.totals
        totals.sum_dd += Decimal(dd)
        totals.sum_gg += Decimal(gg)
        totals.sum_cc += Decimal(cc)
        totals.sum_gc += Decimal(float(np.dot(expected, actual)))
        totals.sum_abs += Decimal(statistics.compute_sum(errors))
        index = int(errors.argmax())
        max_error = abs(float(actual[index]) - float(expected[index]))
        totals.max_abs = max(totals.max_abs, (max_error, -start - index))
        self._count_mismatches(start, expected, actual, errors)
        if self._detailed:
            statistics.add_ulp_distance(totals, self._dtype, golden, candidate)
        return True

    def _add_wide(self, start: int, golden: Array, candidate: Array) -> None:
        """Add a float or complex block in double precision, counting NaN and infinity apart."""
        wide_dtype = np.complex128 if self._kind == "complex" else np.float64
        expected, actual = golden.astype(wide_dtype), candidate.astype(wide_dtype)
        errors = np.abs(actual - expected)
        index, finite_mask = int(errors.argmax()), None
        if not math.isfinite(errors[index]):
            finite_mask = self._mask_nonfinite(start, expected, actual)
            errors = np.abs(actual - expected)
            index = int(errors.argmax())
        self.totals.max_abs = max(self.totals.max_abs, (float(errors[index]), -start - index))
        self._add_sums(expected.view(np.float64), actual.view(np.float64), errors)
        self._count_mismatches(start, expected, actual, errors, finite_mask)
        if self._detailed and self._kind == "float":
            selection = slice(None) if finite_mask is None else finite_mask
            statistics.add_ulp_distance(
                self.totals, self._dtype, golden[selection], candidate[selection]
            )

    def _mask_nonfinite(self, start: int, expected: Array, actual: Array) -> Array:
        """Count NaN and infinite elements, zero them in place, and return the mask of the rest."""
        totals = self.totals
        totals.golden_nan += int(np.isnan(expected).sum())
        totals.golden_inf += int(np.isinf(expected).sum())
        totals.candidate_nan += int(np.isnan(actual).sum())
        totals.candidate_inf += int(np.isinf(actual).sum())
        finite_mask: Array = np.isfinite(expected) & np.isfinite(actual)
        expected_parts, actual_parts = (
            values.view(np.float64).reshape(values.size, -1) for values in (expected, actual)
        )
        are_both_nan = np.isnan(expected_parts) & np.isnan(actual_parts)
        is_equal = ((expected_parts == actual_parts) | are_both_nan).all(axis=1)
        mismatch_indices = np.flatnonzero(~finite_mask & ~is_equal)
        totals.nonfinite_mismatch_count += mismatch_indices.size
        totals.nonfinite_count += int(np.count_nonzero(~finite_mask))
        if self._detailed:
            statistics.add_nonfinite_mismatches(totals, start, mismatch_indices)
        expected[~finite_mask] = actual[~finite_mask] = 0
        return finite_mask

    def _add_integers(self, start: int, golden: Array, candidate: Array) -> None:
        """Add an integer or boolean block, counting distances above `steps` as mismatches."""
        integer_dtype = np.uint64 if self._dtype == "uint64" else np.int64
        expected = golden.astype(integer_dtype, copy=False)
        actual = candidate.astype(integer_dtype, copy=False)
        # Larger minus smaller wraps to the true distance in uint64, whatever the signs.
        larger, smaller = np.maximum(expected, actual), np.minimum(expected, actual)
        distance = larger.view(np.uint64) - smaller.view(np.uint64)
        index = int(distance.argmax())
        totals, steps = self.totals, self._limits.steps
        totals.max_abs = max(totals.max_abs, (int(distance[index]), -start - index))
        totals.mismatches += int(np.count_nonzero(distance > steps))
        expected = expected.astype(np.float64)
        actual = actual.astype(np.float64)
        errors = distance.astype(np.float64)
        self._add_sums(expected, actual, errors)
        if self._detailed:
            ratios = errors / (steps or 1)
            max_ratio = float(ratios[index])
            statistics.add_errors(totals, start, np.abs(expected), errors, ratios, max_ratio, 0.0)
            statistics.add_extremes(totals, start, expected, actual, None)

    def _add_sums(self, expected: Array, actual: Array, errors: Array) -> None:
        """Add a block's dot products and its sum of absolute errors to `totals`."""
        totals = self.totals
        totals.sum_dd += _compute_dot(errors, errors)
        totals.sum_gg += _compute_dot(expected, expected)
        totals.sum_cc += _compute_dot(actual, actual)
        totals.sum_gc += _compute_dot(expected, actual)
        result = float(errors.sum())
        totals.sum_abs += (
            Decimal(result) if math.isfinite(result) else _compute_dot(errors, np.ones_like(errors))
        )

    def _count_mismatches(
        self,
        start: int,
        expected: Array,
        actual: Array,
        errors: Array,
        finite_mask: Array | None = None,
    ) -> None:
        """Add a block's out-of-tolerance elements, gross errors and details to `totals`."""
        totals, rule = self.totals, self._limits.rule
        magnitudes = np.abs(expected)
        ratios = self._compute_ratios(magnitudes, actual, errors)
        max_ratio = float(ratios.max())
        if errors.dtype == np.float32 and rule == "linear" and max_ratio > 1 - LIMIT_MARGIN:
            near_limit = np.flatnonzero((ratios > 1 - LIMIT_MARGIN) & (ratios < 1 + LIMIT_MARGIN))
            if near_limit.size:
                wide_expected = expected[near_limit].astype(np.float64)
                wide_actual = actual[near_limit].astype(np.float64)
                wide_errors = np.abs(wide_actual - wide_expected)
                is_mismatch = (
                    self._compute_ratios(np.abs(wide_expected), wide_actual, wide_errors) > 1
                )
                ratios[near_limit] = np.where(
                    is_mismatch, 1 + 2.0**-23, np.minimum(ratios[near_limit], 1)
                )
                max_ratio = float(ratios.max())
        totals.max_ratio = max(totals.max_ratio, max_ratio)
        if rule == "exact":
            totals.mismatches += int(np.count_nonzero(errors))
        elif rule != "none" and max_ratio > 1:
            totals.mismatches += int(np.count_nonzero(ratios > 1))
            if max_ratio > totals.worst_mismatch[0]:
                totals.worst_mismatch = (max_ratio, -start - int(ratios.argmax()))
        if (
            self._limits.gross_rtol
            and not totals.mismatches
            and totals.max_abs[0] > self._limits.floor
        ):
            is_gross = errors > magnitudes * self._limits.gross_rtol + self._limits.floor
            if is_gross.any():
                regions.count_gross_errors(
                    totals.gross_error_counts, self._shape, np.flatnonzero(is_gross) + start
                )
        if self._detailed:
            rtol = self._limits.rtol if rule == "linear" else 0.0
            statistics.add_errors(totals, start, magnitudes, errors, ratios, max_ratio, rtol)
            if self._kind == "float":
                statistics.add_extremes(totals, start, expected, actual, finite_mask)

    def _compute_ratios(self, magnitudes: Array, actual: Array, errors: Array) -> Array:
        """Return each element's error divided by its limit. A ratio above 1 is a mismatch."""
        limits = self._limits
        if limits.rule in ("i5diff", "nnfw"):
            # ONE's tools subtract and compare in float32.
            float_type: Any = np.float32 if self._fits_float32 else np.float64
            errors, threshold = errors.astype(float_type, copy=False), float_type(limits.atol)
            if limits.rule == "i5diff":
                return np.asarray(errors / np.nextafter(threshold, float_type(0)))
            larger = np.maximum(magnitudes, np.abs(actual)).astype(float_type, copy=False)
            return np.asarray(errors / np.maximum(threshold, larger * float_type(limits.rtol)))
        ratios = magnitudes * limits.rtol
        ratios += limits.atol
        np.divide(errors, ratios, out=ratios)
        if not limits.atol:
            ratios[errors == 0] = 0
        if limits.rtol > 1 and errors.dtype == np.float64:
            ratios[np.isnan(ratios)] = np.inf  # both the error and its limit overflowed
        return ratios


def _compute_dot(left: Array, right: Array) -> Decimal:
    """Return the dot product, rescaling the operands if float64 would overflow or underflow."""
    result = float(np.dot(left, right))
    if 1e-280 < abs(result) < 1e280:
        return Decimal(result)
    left_peak, right_peak = float(np.abs(left).max()), float(np.abs(right).max())
    if not (left_peak and right_peak):
        return Decimal(0)
    if math.isinf(left_peak):
        return Decimal("Infinity")
    scaled = float(np.dot(left / left_peak, right / right_peak))
    return Decimal(scaled) * Decimal(left_peak) * Decimal(right_peak)
