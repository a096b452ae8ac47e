"""Adjustments to verdicts that the report makes. None of them changes a verdict's status."""

import re
from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from goldrun.comparison.signature import estimate_distance
from goldrun.comparison.tolerance import Policy, Tolerance, round_up
from goldrun.comparison.verdict import Verdict
from goldrun.pipeline.results.stages import CaseResult, EvaluatedCase, RunInfo

# Another kernel rounds some activations to the adjacent step, and later layers propagate that.
MAX_ERROR_FRACTION = 1.25  # of the error's L2 norm; an independent error lies at 1.41
MAX_GOLDEN_FRACTION = 0.05  # of the golden's L2 norm
LINEAR_OPERATOR_PATTERN = re.compile("conv|matmul|gemm|fully_connected", re.IGNORECASE)

Criteria = dict[str, int | float]


def allow_quantization_noise(result: CaseResult, info: RunInfo) -> CaseResult:
    """Return `result` with a larger `rounding_norm` if the file that ran quantizes activations.

    Simulating the float original does not show that rounding error.
    """
    if result.failed and any(_is_quantized(*operator) for operator in info.operators):
        return _map_failed_case(result, _raise_rounding_norm)
    return result


def _is_quantized(operator: str, dtype: str) -> bool:
    """Return whether `operator` is a linear operator on int8, uint8 or int16 values."""
    return dtype in ("int8", "uint8", "int16") and bool(LINEAR_OPERATOR_PATTERN.search(operator))


def _raise_rounding_norm(verdict: Verdict) -> Verdict:
    """Return `verdict` with `rounding_norm` increased to cover quantization noise."""
    if not (diagnosis := verdict.diagnosis):
        return verdict
    golden_norm = diagnosis.golden_norm
    error_norm = (verdict.rel_l2 or 0) * golden_norm or estimate_distance(diagnosis.signature)
    noise_norm = min(MAX_GOLDEN_FRACTION * golden_norm, MAX_ERROR_FRACTION * error_norm)
    rounding_norm = max(diagnosis.rounding_norm, noise_norm)
    return replace(verdict, diagnosis=replace(diagnosis, rounding_norm=rounding_norm))


def widen_proposals(results: list[CaseResult], policy: Policy) -> list[CaseResult]:
    """Return `results` with each `would_pass` widened to pass all of a model's cases.

    A tolerance that the user pastes also replaces that of the cases and outputs that pass.
    """
    if not any(result.failed for result in results):
        return results

    @cache
    def compute_criteria(tolerance: Tolerance) -> Criteria:
        """Return criteria that pass every differing output that uses `tolerance`."""
        verdicts = (verdict for result in results for verdict in result.verdicts)
        differing = (verdict for verdict in verdicts if verdict.status != "identical")
        return _merge_criteria(
            [verdict for verdict in differing if policy.get_tolerance(verdict.output) == tolerance]
        )

    def widen_proposal(verdict: Verdict) -> Verdict:
        """Return `verdict` with any `would_pass` replaced by the model-wide criteria."""
        if not (verdict.details and verdict.details.would_pass):
            return verdict
        criteria = compute_criteria(policy.get_tolerance(verdict.output))
        return replace(verdict, details=replace(verdict.details, would_pass=criteria))

    return [_map_failed_case(result, widen_proposal) for result in results]


def _map_failed_case(result: CaseResult, adjust: Callable[[Verdict], Verdict]) -> CaseResult:
    """Return `result` with `adjust` applied to each verdict, if any of them fails."""
    if isinstance(result, EvaluatedCase) and result.failed:
        return replace(result, verdicts=tuple(map(adjust, result.verdicts)))
    return result


def _merge_criteria(verdicts: list[Verdict]) -> Criteria:
    """Return criteria under which all `verdicts` would pass, or {} if there are none."""
    proposals = [verdict.details.would_pass if verdict.details else {} for verdict in verdicts]
    proposed = {name: value for criteria in proposals for name, value in criteria.items()}
    required: Criteria = {"rtol": proposed["rtol"]} if "rtol" in proposed else {}
    for verdict, criteria in zip(verdicts, proposals, strict=True):
        if verdict.max_abs is None or verdict.misplaced or (verdict.details and not criteria):
            if verdict.status == "fail" or verdict.ties:
                return {}
            continue
        if "int" in verdict.dtype or verdict.dtype == "bool":
            if verdict.dtype in ("bool", "int32", "int64", "uint32", "uint64") and not criteria:
                return {}
            bounds: Criteria = {"steps": verdict.max_abs}
        else:
            bounds = {"atol": criteria.get("atol", round_up(verdict.max_abs))}
            bounds["rel_l2"] = round_up(verdict.rel_l2 or 0)
            bounds["cosine"] = 1 - round_up(1 - (verdict.cosine or 0))
            bounds = {name: bounds[name] for name in bounds.keys() & proposed or ["atol"]}
        for name, value in bounds.items():
            required[name] = (min if name == "cosine" else max)(value, required.get(name, value))
    usable = {name: value for name, value in required.items() if 0 <= value < float("inf")}
    return {name: usable[name] for name in dict.fromkeys([*proposed, *usable]) if name in usable}
