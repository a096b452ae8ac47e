"""Measures the error between two values, whose dtypes may differ in precision."""

from typing import TypeGuard

import numpy as np

from goldrun.comparison.outputs import NO_DETAILS, compare_value
from goldrun.comparison.tolerance import Tolerance
from goldrun.tensors.arrays import get_numpy_dtype
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.quantize import dequantize, quantize
from goldrun.tensors.values import Tensor, Value

INCOMPARABLE_ERROR = 1e9  # the error of two values that cannot be compared
MIN_MASK_MAGNITUDE = 1e4


def compute_relative_error(reference: Value, actual: Value) -> float:
    """Return the relative L2 error of `actual`, after dequantization."""
    if is_real_valued(reference) and is_real_valued(actual):
        reference, actual = dequantize(reference), dequantize(actual)
        if reference.dtype != actual.dtype:
            reference = Tensor(reference.array.astype(np.float64))
            actual = Tensor(actual.array.astype(np.float64))
        if reference.shape == actual.shape and reference.size:
            is_masked = np.abs(reference.array) >= MIN_MASK_MAGNITUDE
            if is_masked.any() and not is_masked.all():
                # A mask's large values would dominate the norm and hide errors in the others.
                unmasked = (Tensor(tensor.array[~is_masked]) for tensor in (reference, actual))
                return max(_compute_rel_l2(*unmasked), _compute_rel_l2(reference, actual))
    return _compute_rel_l2(reference, actual)


def _compute_rel_l2(reference: Value, actual: Value) -> float:
    """Return the relative L2 error, or INCOMPARABLE_ERROR if a mismatch has none."""
    verdict = compare_value("", reference, actual, Tolerance(rel_l2=INCOMPARABLE_ERROR), NO_DETAILS)
    if verdict.rel_l2 is None or verdict.misplaced:
        return INCOMPARABLE_ERROR if verdict.status == "fail" else 0.0
    return min(verdict.rel_l2, INCOMPARABLE_ERROR)


def cast_like(value: Value, template: Value) -> Value:
    """Convert a float or quantized `value` to the dtype and quantization of `template`."""
    if not (is_real_valued(value) and is_real_valued(template)):
        return value
    if (value.dtype, value.quantization) == (template.dtype, template.quantization):
        return value
    if template.quantization:
        return quantize(dequantize(value), template.dtype, template.quantization)
    with np.errstate(over="ignore"):
        return Tensor(dequantize(value).array.astype(get_numpy_dtype(template.dtype)), value.name)


def is_real_valued(value: Value) -> TypeGuard[Tensor]:
    """Return whether `value` is a float or quantized tensor."""
    if not isinstance(value, Tensor):
        return False
    return DTYPES[value.dtype].kind == "float" or value.quantization is not None
