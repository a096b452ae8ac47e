"""Conversion of accumulated error statistics to the `Details` of a verdict."""

import math
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from goldrun.comparison.accumulator import ErrorAccumulator
from goldrun.comparison.scan import iter_block_pairs
from goldrun.comparison.tolerance import Limits, round_up
from goldrun.comparison.verdict import Details, Element
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor


def compute_details(
    golden: Tensor, candidate: Tensor, limits: Limits, totals: ErrorAccumulator
) -> Details:
    """Derive a verdict's worst elements, histogram and other statistics from `totals`."""
    max_error, rel_l2 = totals.max_abs[0], totals.compute_rel_l2()
    largest_abs = get_element(golden, candidate, -totals.max_abs[1]) if max_error else None
    largest_rel = None
    if totals.max_rel[0]:
        element = get_element(golden, candidate, -totals.max_rel[1])
        largest_rel = replace(element, error=totals.max_rel[0])
    has_range = totals.golden_min <= totals.golden_max
    return Details(
        largest_abs=largest_abs,
        largest_rel=largest_rel,
        worst=[get_element(golden, candidate, -index) for _, index in totals.worst],
        mape=100 * totals.sum_rel / totals.nonzero_count if totals.nonzero_count else None,
        mpeir=max_error / ((totals.golden_max - totals.golden_min) or 1) if has_range else None,
        snr_db=-20 * math.log10(rel_l2) if rel_l2 else math.inf,
        top1=_compute_top_k_agreement(totals, 1) if has_range else None,
        top5=_compute_top_k_agreement(totals, 5) if has_range else None,
        max_ulp=totals.max_ulp if DTYPES[golden.dtype].kind == "float" else None,
        max_abs_real=_compute_max_real_error(golden, candidate, max_error),
        histogram=[
            count - next_count
            for count, next_count in pairwise([golden.size, *totals.counts_above_edges, 0])
        ],
        histogram_unit=_get_histogram_unit(limits),
        would_pass=_propose_tolerance(golden, limits, totals),
    )


def get_element(golden: Tensor, candidate: Tensor, flat_index: int) -> Element:
    """Return the coordinates, both values and the error of the element at `flat_index`."""
    index = tuple(int(part) for part in np.unravel_index(flat_index, golden.shape))
    expected, actual = (
        tensor.block(flat_index, flat_index + 1).item() for tensor in (golden, candidate)
    )
    if isinstance(expected, str):
        return Element(
            index,
            ascii(expected) if not expected.isprintable() else expected,
            repr(actual)[1:-1],
            1,
        )
    if isinstance(expected, complex):
        return Element(
            index,
            str(expected),
            str(actual),
            math.hypot(actual.real - expected.real, actual.imag - expected.imag),
        )
    # Adding 0 converts a bool to an int.
    return Element(index, expected + 0, actual + 0, abs(actual - expected))


def _get_histogram_unit(limits: Limits) -> str:
    """Return the label of the unit in which the histogram measures errors."""
    if limits.rule == "steps" and not limits.steps:
        return "one step"
    return "the default tolerance" if limits.rule in ("none", "exact") else "the tolerance"


def _compute_top_k_agreement(totals: ErrorAccumulator, k: int) -> float | None:
    """Return the fraction of top-`k` indices in common, or None with under `k` elements."""
    if len(totals.top_golden) < k:
        return None
    golden, candidate = (
        {flat_index for _, flat_index in top[:k]}
        for top in (totals.top_golden, totals.top_candidate)
    )
    return len(golden & candidate) / k


def _propose_tolerance(
    golden: Tensor, limits: Limits, totals: ErrorAccumulator
) -> dict[str, int | float]:
    """Return the tightest criteria that would pass, or {} if no tolerance would."""
    max_error = totals.max_abs[0]
    if totals.nonfinite_mismatch_count or math.isinf(max_error):
        return {}
    if limits.rule == "steps":
        kind, bits, *_ = DTYPES[golden.dtype]
        has_steps = kind == "int" and (bits <= 16 or golden.quantization)
        return {"steps": max_error} if has_steps else {}
    criteria: dict[str, int | float] = {}
    if limits.rule == "linear":
        # The margin covers float32's rounding of error minus allowance.
        criteria = {"atol": round_up(totals.required_atol + max_error * 1e-6), "rtol": limits.rtol}
    elif limits.rule != "none":
        criteria = {"atol": round_up(max_error)}
    if limits.cosine is not None and (cosine := 1 - round_up(1 - totals.compute_cosine())) > 0:
        criteria["cosine"] = cosine
    if (limits.rel_l2 is not None or not criteria) and math.isfinite(totals.compute_rel_l2()):
        criteria["rel_l2"] = round_up(totals.compute_rel_l2())
    return criteria or {"atol": round_up(max_error)}


def _compute_max_real_error(golden: Tensor, candidate: Tensor, steps: float) -> float | None:
    """Return the largest dequantized error, or None if `golden` is not quantized."""
    if not golden.quantization:
        return None
    scales = np.array(golden.quantization.scale)
    if scales.size == 1:
        return float(steps * scales[0])
    channel_stride = math.prod(
        golden.shape[(golden.quantization.axis or 0) % len(golden.shape) + 1 :]
    )
    max_error = 0.0
    for start, expected, actual in iter_block_pairs(golden, candidate):
        channels = np.arange(start, start + expected.size) // channel_stride % scales.size
        error = np.abs(actual.astype(np.float64) - expected.astype(np.float64)) * scales[channels]
        max_error = max(max_error, float(error.max()))
    return max_error
