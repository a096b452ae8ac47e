"""Projecting the errors of an output onto the fixed random vectors of a signature."""

import functools
import hashlib
import math
import zlib

import numpy as np

from goldrun.comparison.scale import scale_limits
from goldrun.comparison.signature import PROJECTION_COUNT
from goldrun.comparison.tolerance import Limits, Tolerance, resolve_limits
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor

BLOCK_SIZE = 1 << 15  # elements; stored signatures depend on it
MAX_MAGNITUDE = 1e140  # values are clipped to it, so that sums of squares stay finite


class ErrorSketch:
    """Accumulates the projections of one output's errors over its tensors.

    Attributes:
        numeric: Projections of the finite errors, each reduced by its dtype's rounding error.
        discrete: Projections of the mismatches that have no magnitude: NaN, labels and strings.
        rounding_norm: The L2 norm by which rounding may change the elements in `numeric`.
        golden_norm: The L2 norm of the golden's finite elements.
    """

    def __init__(self) -> None:
        self.numeric, self.discrete = np.zeros(PROJECTION_COUNT), np.zeros(PROJECTION_COUNT)
        self.rounding_norm = self.golden_norm = 0.0
        self._block_count = 0

    def add_tensors(self, golden: Tensor, candidate: Tensor, limits: Limits) -> None:
        """Add the errors of two tensors of one dtype and shape."""
        kind, bits, *_ = DTYPES[golden.dtype]
        has_steps = kind == "int" and (bits <= 16 or golden.quantization is not None)
        # The signature uses the dtype's default, so that a new `tolerance` does not change it.
        default_limits = scale_limits(resolve_limits(Tolerance(), golden.dtype, has_steps), golden)
        limits = scale_limits(limits, golden)
        for start in range(0, golden.size, BLOCK_SIZE):
            stop = min(start + BLOCK_SIZE, golden.size)
            expected, actual = golden.block(start, stop), candidate.block(start, stop)
            self._block_count += 1
            if has_steps or kind in ("float", "complex"):
                self._add_numbers(expected, actual, default_limits, limits)
            else:
                self.discrete += self._project(_hash_labels(actual) * (expected != actual))

    def add_unmatched(self, candidate: Tensor, tolerance: Tolerance) -> None:
        """Add elements that have no golden, as errors against zero."""
        limits = resolve_limits(tolerance, candidate.dtype, candidate.quantization is not None)
        kind, bits, *_ = DTYPES[candidate.dtype]
        for start in range(0, candidate.size, BLOCK_SIZE):
            actual = candidate.block(start, min(start + BLOCK_SIZE, candidate.size))
            self._block_count += 1
            if kind in ("float", "complex") or (kind == "int" and bits <= 16):
                values = _widen_values(actual)
                self.discrete += self._project(~np.isfinite(values))
                values = np.where(np.isfinite(values), values, 0)
                self.numeric += self._project(values.real + values.imag)
                self._add_rounding(_compute_rounding(np.abs(values), limits))
            else:
                self.discrete += self._project(_hash_labels(actual))

    def _add_numbers(
        self, expected: Array, actual: Array, default_limits: Limits, limits: Limits
    ) -> None:
        """Project a block's errors in excess of rounding, and its non-finite mismatches."""
        expected, actual = _widen_values(expected), _widen_values(actual)
        is_finite = np.isfinite(expected) & np.isfinite(actual)
        if not is_finite.all():
            is_equal = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
            self.discrete += self._project(~is_finite & ~is_equal)
            expected, actual = np.where(is_finite, expected, 0), np.where(is_finite, actual, 0)
        magnitudes, errors = np.abs(expected), actual - expected
        rounding = _compute_rounding(magnitudes, default_limits)
        excess = np.sign(errors) * np.maximum(np.abs(errors) - rounding, 0)
        self.numeric += self._project(excess.real + excess.imag)
        self.golden_norm = math.hypot(self.golden_norm, np.linalg.norm(magnitudes))
        self._add_rounding(np.maximum(rounding, _compute_rounding(magnitudes, limits))[excess != 0])

    def _add_rounding(self, rounding: Array) -> None:
        """Add the per-element allowances in `rounding` to the L2 norm `rounding_norm`."""
        self.rounding_norm = math.hypot(self.rounding_norm, np.linalg.norm(rounding))

    def _project(self, values: Array) -> Array:
        """Return the dot products of `values` with the current block's random sign vectors."""
        block_signs = _generate_signs(f"block {self._block_count}", PROJECTION_COUNT)
        return np.asarray(values @ _get_sign_matrix()[: values.size] * block_signs)


def _compute_rounding(magnitudes: Array, limits: Limits) -> Array:
    """Return how far rounding may move each element under `limits`."""
    if limits.rule == "steps":
        return np.full(magnitudes.size, 1.0 if limits.row_criteria else max(1.0, limits.steps))
    per_element = limits.atol + limits.rtol * magnitudes
    if limits.gross_rtol and limits.rel_l2:  # a default, whose limit on the norm is the tighter one
        return per_element * (limits.rel_l2 / limits.rtol)
    if limits.rule not in ("none", "exact"):
        return per_element
    return magnitudes * (limits.rel_l2 or math.sqrt(2 - 2 * (limits.cosine or 1)))


def _widen_values(values: Array) -> Array:
    """Return `values` in double precision, with finite ones clipped to MAX_MAGNITUDE."""
    wide = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
    parts = wide.view(np.float64)
    np.clip(parts, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=parts, where=np.isfinite(parts))
    return wide


def _hash_labels(labels: Array) -> Array:
    """Map each label to a weight from 1 to 2 with a sign, so that another label is a change."""
    if labels.dtype.kind in "biu":
        hashes = labels.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    else:
        hashes = np.array([zlib.crc32(ascii(label).encode()) for label in labels.tolist()])
    fractions = hashes / 2.0**31 - 1
    return np.asarray(fractions + np.copysign(1, fractions))


@functools.cache
def _get_sign_matrix() -> Array:
    """Return the fixed random matrix of 1 and -1, with one column per projection."""
    return _generate_signs("elements", BLOCK_SIZE * PROJECTION_COUNT).reshape(BLOCK_SIZE, -1)


def _generate_signs(seed: str, sign_count: int) -> Array:
    """Return values of 1 and -1 from SHAKE-128, since NumPy's streams vary between versions."""
    stream = hashlib.shake_128(seed.encode()).digest(sign_count // 8)
    return np.unpackbits(np.frombuffer(stream, np.uint8)) * 2.0 - 1
