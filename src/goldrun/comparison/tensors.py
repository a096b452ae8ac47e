"""Comparison of one pair of tensors: dtype, shape, quantization, then values."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace

from goldrun.base.text import format_number, format_shape
from goldrun.comparison import rows, scan
from goldrun.comparison.accumulator import NO_PEAK, WORST_ELEMENT_COUNT, ErrorAccumulator
from goldrun.comparison.causes import find_likely_cause
from goldrun.comparison.details import compute_details, get_element
from goldrun.comparison.formatting import format_element_values
from goldrun.comparison.regions import find_worst_region
from goldrun.comparison.scale import scale_limits
from goldrun.comparison.tolerance import LOWER_BOUND_CRITERIA, Limits, Tolerance, resolve_limits
from goldrun.comparison.verdict import Details, Verdict
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.ports import Quantization
from goldrun.tensors.values import Tensor

NEAR_ZERO_REL_L2 = 0.25


@dataclass(frozen=True)
class DetailLevel:
    """Selects the verdicts that get `Details`, which never affect the status."""

    for_passes: bool = True
    for_failures: bool = True
    process_count: int = 1


def compare_tensors(
    name: str, golden: Tensor, candidate: Tensor, tolerance: Tolerance, detail_level: DetailLevel
) -> Verdict:
    """Return the verdict on dtype, shape and quantization, then on values if those match."""
    golden, candidate = complete_metadata(golden, candidate), complete_metadata(candidate, golden)
    limits = resolve_limits(tolerance, golden.dtype, golden.quantization is not None)
    differs_in: Literal["type", "shape"] = "type"
    details = None
    if golden.dtype != candidate.dtype:
        message = f"dtype differs: golden {golden.dtype}, candidate {candidate.dtype}"
    elif golden.shape != candidate.shape:
        message = (
            f"shape differs: golden {format_shape(golden.shape)}, "
            f"candidate {format_shape(candidate.shape)}"
        )
        differs_in = "shape"
        if detail_level.for_failures and (cause := find_likely_cause(golden, candidate, limits)):
            details = Details(cause=cause)
    elif golden.quantization != candidate.quantization:
        message = _format_quantization_mismatch(golden.quantization, candidate.quantization)
    else:
        return compare_elements(name, golden, candidate, limits, detail_level)[0]
    verdict = Verdict(name, "fail", golden.dtype, golden.shape, golden.size, message)
    return replace(verdict, differs_in=differs_in, details=details)


def compare_elements(
    name: str, golden: Tensor, candidate: Tensor, limits: Limits, detail_level: DetailLevel
) -> tuple[Verdict, list[str]]:
    """Compare two tensors of one dtype and shape.

    Returns:
        The verdict, and a message for each violated criterion. A NaN or infinity message is first.
    """
    identical = Verdict(
        name, "identical", golden.dtype, golden.shape, golden.size, mismatches=0, tolerance_used=0.0
    )
    if golden.dtype != "string":
        return _compare_numbers(identical, golden, candidate, limits, detail_level)
    verdict = _compare_strings(identical, golden, candidate)
    return verdict, [verdict.message] if verdict.status == "fail" else []


def complete_metadata(tensor: Tensor, other: Tensor) -> Tensor:
    """Fill in the dtype or quantization from `other`, as ONE's files store no bool or scale."""
    if not tensor.bare:
        return tensor
    if other.dtype == "bool" and tensor.dtype in ("uint8", "int8"):
        array = tensor.array
        if ((array == 0) | (array == 1)).all():
            return Tensor(array.astype(bool), tensor.name)
    return Tensor(tensor.data, tensor.name, tensor.quantization or other.quantization, bare=True)


def _format_quantization_mismatch(
    golden: Quantization | None, candidate: Quantization | None
) -> str:
    """Describe both quantizations, or the first differing channel if they print alike."""
    if golden and candidate and str(golden) == str(candidate):
        pairs = (zip(side.scale, side.zero_point, strict=False) for side in (golden, candidate))
        for channel, (left, right) in enumerate(zip(*pairs, strict=False)):
            if left != right:
                return (
                    f"quantization differs at channel {channel}: (scale, zero point) is "
                    f"{left} in the golden and {right} in the candidate"
                )
    return f"quantization differs: golden {golden or 'none'}; candidate {candidate or 'none'}"


def _compare_strings(identical: Verdict, golden: Tensor, candidate: Tensor) -> Verdict:
    """Return `identical`, or a failed copy of it if any string differs."""
    indices = np.flatnonzero(golden.array != candidate.array)
    if not indices.size:
        return identical
    worst = [get_element(golden, candidate, int(index)) for index in indices[:WORST_ELEMENT_COUNT]]
    message = (
        f"{indices.size:,} of {golden.size:,} strings differ, first at {list(worst[0].index)}: "
        f"golden '{str(worst[0].golden)[:80]}', candidate '{str(worst[0].candidate)[:80]}'"
    )
    verdict = replace(identical, status="fail", message=message, mismatches=indices.size)
    return replace(verdict, tolerance_used=math.inf, details=Details(worst=worst))


def _compare_numbers(
    identical: Verdict, golden: Tensor, candidate: Tensor, limits: Limits, detail_level: DetailLevel
) -> tuple[Verdict, list[str]]:
    """Return a copy of `identical` with the statistics, and the messages of violated criteria."""
    is_float = DTYPES[golden.dtype].kind in ("float", "complex")
    if (counts := scan.count_nonfinite_if_identical(golden, candidate, is_float)) is not None:
        verdict = replace(identical, max_abs=0, mean_abs=0.0, mse=0.0, rel_l2=0.0, cosine=1.0)
        return _add_nonfinite_counts(verdict, counts, counts), []
    detailed, limits = detail_level.for_passes, scale_limits(limits, golden)
    totals = scan.measure_errors(golden, candidate, limits, detailed, detail_level.process_count)
    verdict = replace(
        identical,
        mismatches=totals.mismatches + totals.nonfinite_mismatch_count,
        misplaced=totals.nonfinite_mismatch_count,
        max_abs=totals.max_abs[0],
        mean_abs=float(totals.sum_abs / identical.elements),
        mse=float(totals.sum_dd / identical.elements),
        rel_l2=totals.compute_rel_l2(),
        cosine=totals.compute_cosine(),
    )
    verdict = _add_nonfinite_counts(
        verdict,
        (totals.golden_nan, totals.golden_inf),
        (totals.candidate_nan, totals.candidate_inf),
    )
    verdict, violations = _apply_limits(verdict, golden, candidate, limits, totals)
    if violations and detail_level.for_failures and not detailed:
        totals = scan.measure_errors(golden, candidate, limits, True, detail_level.process_count)
        detailed = True
    if detailed:
        details = compute_details(golden, candidate, limits, totals)
        cause = find_likely_cause(golden, candidate, limits) if violations else ""
        verdict = replace(verdict, details=replace(details, cause=cause))
    if totals.nonfinite_mismatch_count and totals.nonfinite_count == verdict.elements:
        verdict = _drop_statistics(verdict)
    return verdict, violations


def _add_nonfinite_counts(
    verdict: Verdict, golden: tuple[int, int], candidate: tuple[int, int]
) -> Verdict:
    """Return `verdict` with each side's numbers of NaN and of infinite elements."""
    verdict = replace(verdict, golden_nan=golden[0], golden_inf=golden[1])
    return replace(verdict, candidate_nan=candidate[0], candidate_inf=candidate[1])


def _drop_statistics(verdict: Verdict) -> Verdict:
    """Return `verdict` without the statistics that need an element finite on both sides."""
    details = verdict.details and replace(verdict.details, snr_db=None, max_ulp=None)
    return replace(
        verdict, max_abs=None, mean_abs=None, mse=None, rel_l2=None, cosine=None, details=details
    )


def _apply_limits(
    verdict: Verdict, golden: Tensor, candidate: Tensor, limits: Limits, totals: ErrorAccumulator
) -> tuple[Verdict, list[str]]:
    """Return `verdict` with its status under `limits`, and the messages of violated criteria."""
    assert verdict.rel_l2 is not None and verdict.cosine is not None
    violations, usages = [], [_compute_element_usage(limits, totals, verdict.elements)]
    if count := totals.nonfinite_mismatch_count:
        usages.append(math.inf)
        violations.append(f"NaN or infinity differs at {count:,} of {verdict.elements:,} elements")
    if totals.mismatches / verdict.elements > limits.max_mismatch_share:
        violations.append(_format_element_mismatches(golden, candidate, limits, totals))
    else:
        region_usage, region_message = find_worst_region(totals.gross_error_counts, golden.shape)
        if region_usage > 1:
            usages.append(region_usage)
            violations.append(region_message)
    is_near_zero = _are_near_zero_probabilities(golden, candidate, limits, totals)
    if limits.rel_l2 is not None and not is_near_zero:
        usages.append(_compute_ratio(verdict.rel_l2, limits.rel_l2))
        if not verdict.rel_l2 <= limits.rel_l2 or (totals.sum_dd and not limits.rel_l2):
            violations.append(f"relative L2 error {verdict.rel_l2:.3g} is over {limits.rel_l2:g}")
    if limits.cosine is not None:
        usages.append(_compute_ratio(1 - verdict.cosine, 1 - limits.cosine))
        if not verdict.cosine >= limits.cosine:
            violations.append(f"cosine {verdict.cosine:.9g} is under {limits.cosine:g}")
    if limits.top_k is not None:
        if limits.top_k >= rows.get_row_width(golden):
            violations.append(f"top_k {limits.top_k} covers entire rows, so it would pass anything")
        else:
            differing, total = rows.count_top_k_mismatches(golden, candidate, limits.top_k)
            if differing:
                usages.append(math.inf)
                violations.append(
                    f"the top {limits.top_k} differ in {differing:,} of {total:,} rows"
                )
    if limits.row_criteria:
        violations += _check_row_criteria(golden, candidate, limits, usages)
    status, message = "fail" if violations else "pass", "; ".join(violations)
    verdict = replace(
        verdict, status=status, message=message, tolerance_used=max(usages), near_zero=is_near_zero
    )
    return verdict, violations


def _are_near_zero_probabilities(
    golden: Tensor, candidate: Tensor, limits: Limits, totals: ErrorAccumulator
) -> bool:
    """Return whether the error is only the absolute error of a fast Sigmoid kernel near zero."""
    if not limits.rel_l2 or totals.max_abs[0] > limits.floor:
        return False
    return limits.rel_l2 < totals.compute_rel_l2() <= NEAR_ZERO_REL_L2 and all(
        block.dtype.kind != "c" and block.min() >= -limits.floor
        for _, *pair in scan.iter_block_pairs(golden, candidate)
        for block in pair
    )


def _check_row_criteria(
    golden: Tensor, candidate: Tensor, limits: Limits, usages: list[float]
) -> list[str]:
    """Return a message for each violated row criterion, and append each ratio to `usages`."""
    if rows.get_row_width(golden) == 1:
        return [
            f"{limits.row_criteria[0][0]} needs rows of scores, so it would pass any single value"
        ]
    metrics, violations = rows.compute_row_metrics(golden, candidate), []
    for name, limit in limits.row_criteria:
        value, is_lower_bound = getattr(metrics, name), name in LOWER_BOUND_CRITERIA
        usage = (
            _compute_ratio(1 - value, 1 - limit) if is_lower_bound else _compute_ratio(value, limit)
        )
        usages.append(math.inf if math.isnan(usage) else usage)
        if not (value >= limit if is_lower_bound else value <= limit):
            violations.append(
                f"{name} {value:.4g} is {'under' if is_lower_bound else 'over'} {limit:g}"
            )
    return violations


def _compute_element_usage(limits: Limits, totals: ErrorAccumulator, element_count: int) -> float:
    """Return the fraction of the elementwise tolerance that is used; above 1 fails."""
    if limits.max_mismatch_share:
        return totals.mismatches / element_count / limits.max_mismatch_share
    if limits.rule in ("steps", "exact"):
        return _compute_ratio(totals.max_abs[0], limits.steps)
    return 0.0 if limits.rule == "none" else totals.max_ratio


def _compute_ratio(amount: float, limit: float) -> float:
    """Return `amount / limit`, where 0 / 0 is 0 and any other division by 0 is inf."""
    if not amount:
        return 0.0
    return amount / limit if limit else math.inf


def _format_element_mismatches(
    golden: Tensor, candidate: Tensor, limits: Limits, totals: ErrorAccumulator
) -> str:
    """Return a message with the count of out-of-tolerance elements and the worst one."""
    # Where limits grow with the values, the largest error may be one that passes.
    has_relative_limit = totals.worst_mismatch != NO_PEAK
    worst = get_element(
        golden, candidate, -(totals.worst_mismatch if has_relative_limit else totals.max_abs)[1]
    )
    counts = f"{totals.mismatches:,} of {golden.size:,} elements"
    error = format_number(worst.error)
    if golden.quantization:
        scale, axis = golden.quantization.scale, golden.quantization.axis or 0
        real_error = worst.error * scale[worst.index[axis] if len(scale) > 1 else 0]
        unit = "step" if worst.error == 1 else "steps"
        error += f" {unit} ({real_error:.3g} in real units)"
    is_exact = limits.rule in ("steps", "exact") and not limits.steps
    predicate = "differ" if is_exact else "are out of tolerance"
    qualifier = "the worst by" if has_relative_limit else "by up to"
    values = "golden {}, candidate {}".format(*format_element_values(worst))
    return f"{counts} {predicate}, {qualifier} {error} at {list(worst.index)} ({values})"
