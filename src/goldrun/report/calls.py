"""The per-call errors of a case that calls a stateful model several times."""

from goldrun.pipeline.results.stages import CaseResult
from goldrun.tensors.calls import split_call_suffix


def compute_call_errors(result: CaseResult) -> list[tuple[float, bool]]:
    """Return each call's largest relative error and whether it failed, or [] for a single call."""
    calls: dict[int, tuple[float, bool]] = {}
    for verdict in result.verdicts:
        call_index, failed = split_call_suffix(verdict.output)[1], verdict.status == "fail"
        error = float(failed) if verdict.rel_l2 is None else verdict.rel_l2
        max_error, any_failed = calls.get(call_index, (0.0, False))
        calls[call_index] = max(max_error, error), any_failed or failed
    return [calls[index] for index in sorted(calls)] if len(calls) > 1 else []


def format_divergence(result: CaseResult) -> str:
    """Return a sentence that names the first failed call of a multi-call case, or ""."""
    failed = [has_failed for _, has_failed in compute_call_errors(result)]
    return f"It diverges at call {failed.index(True) + 1} of {len(failed)}." if any(failed) else ""
