"""Pairing the elements of two tensors whose dtype, quantization or shape differs."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from goldrun.comparison.causes import MAX_PERMUTED_RANK
from goldrun.comparison.tolerance import Limits, Tolerance, resolve_limits
from goldrun.tensors.arrays import Array
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.quantize import dequantize
from goldrun.tensors.values import Tensor


@dataclass(frozen=True)
class Alignment:
    """Holds `golden` and `candidate` in one dtype and shape, and the limits that apply."""

    golden: Tensor
    candidate: Tensor
    limits: Limits
    unmatched: Tensor  # the candidate's elements that have no counterpart in the golden


def align_tensors(golden: Tensor, candidate: Tensor, tolerance: Tolerance) -> Alignment | None:
    """Return None if only one tensor holds strings, so that no element is comparable."""
    if (golden.dtype == "string") != (candidate.dtype == "string"):
        return None
    golden, candidate, limits = _unify_dtypes(golden, candidate, tolerance)
    unmatched = Tensor(np.zeros(0))
    if golden.shape == candidate.shape:
        return Alignment(golden, candidate, limits, unmatched)
    expected, actual = golden.array, candidate.array
    if golden.size == candidate.size:
        actual = _match_layout(expected, actual)
    else:
        if expected.ndim != actual.ndim:
            expected, actual = expected.squeeze(), actual.squeeze()
        if expected.ndim != actual.ndim:
            expected, actual = expected.reshape(-1), actual.reshape(-1)
        overlap = tuple(map(slice, map(min, expected.shape, actual.shape, strict=True)))
        is_unmatched = np.ones(actual.shape, bool)
        is_unmatched[overlap] = False
        unmatched = Tensor(actual[is_unmatched])
        expected, actual = expected[overlap], actual[overlap]
    return Alignment(Tensor(expected), Tensor(actual), limits, unmatched)


def _unify_dtypes(
    golden: Tensor, candidate: Tensor, tolerance: Tolerance
) -> tuple[Tensor, Tensor, Limits]:
    """Convert both tensors to one dtype. The limits are those of the less precise side."""
    tensors = golden, candidate
    quantizations = [tensor.quantization for tensor in tensors if tensor.quantization]
    if golden.dtype == candidate.dtype and len(set(map(repr, quantizations))) < 2:
        return golden, candidate, resolve_limits(tolerance, golden.dtype, bool(quantizations))
    kinds = {DTYPES[tensor.dtype].kind for tensor in tensors}
    if not quantizations and kinds <= {"int", "bool"}:
        golden_integers, candidate_integers = (
            Tensor(tensor.array.astype(np.int64)) for tensor in tensors
        )
        return golden_integers, candidate_integers, resolve_limits(tolerance, golden.dtype, False)
    float_dtypes = [tensor.dtype for tensor in tensors if DTYPES[tensor.dtype].mantissa_bits]
    coarsest = min(float_dtypes, key=lambda dtype: DTYPES[dtype].mantissa_bits, default="float32")
    limits = resolve_limits(tolerance, coarsest, False)
    if quantizations and tolerance.allows_noise(coarsest):
        step = max(max(quantization.scale) for quantization in quantizations)
        limits = Limits("linear", atol=step * (1 + (tolerance.steps or 0)))
    wide_dtype = np.complex128 if "complex" in kinds else np.float64
    golden, candidate = (
        Tensor(dequantize(tensor, "float64").array.astype(wide_dtype)) for tensor in tensors
    )
    return golden, candidate, limits


def _match_layout(expected: Array, actual: Array) -> Array:
    """Return `actual` in the shape of `expected`: reshaped or transposed, whichever is closer."""
    layouts = [actual.reshape(expected.shape)]
    if actual.ndim <= MAX_PERMUTED_RANK and expected.dtype.kind not in "OUT":
        transposed = map(actual.transpose, itertools.permutations(range(actual.ndim)))
        layouts += [layout for layout in transposed if layout.shape == expected.shape]

    def measure_error(layout: Array) -> float:
        """Return the sum of the finite absolute errors between `layout` and `expected`."""
        errors = np.abs(layout.astype(np.complex128) - expected.astype(np.complex128))
        return float(errors.sum(where=errors < math.inf))

    return min(layouts, key=measure_error) if len(layouts) > 1 else layouts[0]
