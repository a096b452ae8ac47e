"""The conversion of comparison results to the statuses that users see."""

from collections.abc import Container, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from goldrun.base.text import format_list
from goldrun.comparison.verdict import Verdict
from goldrun.config.project import Xfail
from goldrun.pipeline.results.collect import PairResults
from goldrun.pipeline.results.failures import BaselineEntry, Failure
from goldrun.pipeline.results.messages import mask_numbers_and_paths
from goldrun.pipeline.results.records import Pair
from goldrun.pipeline.results.stages import CaseError, CaseResult, Severity, get_verdict_severity
from goldrun.report.runs import EntryKey
from goldrun.storage.edge_case_spec import EDGE_CASE_PREFIX

STATUSES = ("error", "fail", "stale", "missing", "xfail", "pass", "identical")  # worst first
RANK = {status: rank for rank, status in enumerate(STATUSES)}
PASSING = ("pass", "identical")
ACCEPTED_STATUSES = ("xfail", *PASSING)  # the statuses that do not fail a check
STATUS_BY_ERROR_KIND = {"missing": "missing", "vanished": "missing", "stale": "stale"}
UNKNOWN_OFFLOAD_MESSAGE = (
    "min_offloaded cannot be checked, because the runtime reports no provider or delegate for "
    "this model. Add one to the target, or remove min_offloaded"
)
INCONCLUSIVE_ADVICE = (
    "Every seed and named case is inconclusive. Add real inputs under `cases`, or set a `tolerance`"
)


class StatusRow(NamedTuple):
    """The status of one output of one case, or of a whole case if `verdict` is None."""

    result: CaseResult
    verdict: Verdict | None
    status: str
    message: str
    failure: Failure | None = None  # set only if neither `verdict` nor `result` describes it
    baseline_entry: BaselineEntry | None = None  # the baseline entry that covers the failure

    @property
    def is_inconclusive(self) -> bool:
        """Return whether the row has a comparison that is marked as inconclusive."""
        return bool(self.verdict and self.verdict.inconclusive)

    @property
    def has_mismatch(self) -> bool:
        """Return whether the output was compared and failed the comparison."""
        return bool(self.verdict and self.verdict.fault)

    def get_severity(self) -> tuple[int, Severity]:
        """Return a sort key that is largest for the worst row."""
        return -RANK[self.status], get_verdict_severity(self.verdict) if self.verdict else (
            False,
            0,
            0,
        )


class Match(NamedTuple):
    """How a failure compares with one that the user expects, by `xfail` or in the baseline."""

    is_covered: bool
    note: str
    entry: BaselineEntry | None = None


def build_status_rows(
    pair_results: PairResults, resolved_entries: Container[EntryKey] = ()
) -> list[StatusRow]:
    """Return the status rows of one model on one target, with `xfail` and the baseline applied.

    `resolved_entries` are baseline entries whose case has since passed, so they no longer apply.
    """
    pair = pair_results.pair
    rows = [row for result in pair_results.results for row in _build_rows(result, pair_results)]
    is_inconclusive = _is_model_inconclusive(pair_results.results)
    if not (is_inconclusive or pair.xfail or pair.baseline):  # then the observed statuses are final
        return rows
    is_unexpected_pass = all(
        row.status in PASSING and not row.is_inconclusive for row in rows if _get_xfail(row, pair)
    )
    return [
        _decide_status(row, pair, resolved_entries, is_inconclusive, is_unexpected_pass)
        for row in rows
    ]


def _decide_status(
    row: StatusRow,
    pair: Pair,
    resolved_entries: Container[EntryKey],
    is_model_inconclusive: bool,
    is_unexpected_pass: bool,
) -> StatusRow:
    """Return `row` with its final status and message instead of the observed ones.

    Args:
        is_model_inconclusive: Whether every seed and named case of the pair is inconclusive.
        is_unexpected_pass: Whether every row that the pair's `xfail` applies to passes.
    """
    status, message, xfail = row.status, row.message, _get_xfail(row, pair)
    if xfail and is_unexpected_pass:
        message = f"it passes, but is marked xfail ({xfail.reason}). Remove that from the config"
        return row._replace(status="fail", message=message)
    if is_model_inconclusive and row.is_inconclusive:
        status, message = "error", f"{message}. {INCONCLUSIVE_ADVICE}"
    for match in _match_expected_failures(row, pair, xfail, resolved_entries):
        message += f" ({match.note})"
        if match.is_covered:
            return row._replace(status="xfail", message=message, baseline_entry=match.entry)
    return row._replace(status=status, message=message)


def _match_expected_failures(
    row: StatusRow, pair: Pair, xfail: Xfail | None, resolved_entries: Container[EntryKey]
) -> Iterator[Match]:
    """Yield how the failure of `row` compares with `xfail`, and then with the baseline."""
    if xfail and (kind := get_failure_kind(row)):
        diagnosis = row.verdict.diagnosis if row.verdict else None
        kinds = [kind, *(diagnosis.other_failures if diagnosis else ())]
        if uncovered_kinds := [f"'{kind}'" for kind in kinds if kind not in xfail.covers]:
            yield Match(False, f"its xfail does not cover {format_list(uncovered_kinds)}")
        else:
            yield Match(True, f"expected: {xfail.reason}")
    failure = get_failure(row) if pair.baseline else None
    if failure and (entry := pair.find_baseline_entry(failure)):
        if entry.key in resolved_entries:
            yield Match(False, "its baseline entry no longer applies, as the case has since passed")
        elif difference := failure.describe_regression(entry.failure):
            yield Match(False, difference)
        else:
            yield Match(True, f"in the baseline: {entry.reason}", entry)


def _get_xfail(row: StatusRow, pair: Pair) -> Xfail | None:
    """Return the pair's `xfail` if it applies to the case of `row`."""
    if not pair.xfail:
        return None
    case, patterns = row.result.case.name, pair.xfail.cases or ("*",)
    return pair.xfail if any(fnmatchcase(case, pattern) for pattern in patterns) else None


def get_error_status(error: CaseError) -> str:
    """Return the status that users see for the kind of `error`, by default `error`."""
    return STATUS_BY_ERROR_KIND.get(error.kind, "error")


def _build_rows(result: CaseResult, pair_results: PairResults) -> list[StatusRow]:
    """Return a row per output of a case, and one more if it does not meet `min_offloaded`."""
    if error := result.error:
        return [StatusRow(result, None, get_error_status(error), error.message)]
    rows = [
        StatusRow(result, verdict, verdict.status, _format_message(verdict))
        for verdict in result.verdicts
    ]
    minimum = pair_results.pair.min_offloaded
    if minimum is None:
        return rows
    info = pair_results.info.get(result.case.name)
    offload = info.offload if info else None
    if offload is None:
        rows.append(StatusRow(result, None, "error", UNKNOWN_OFFLOAD_MESSAGE))
    elif offload.share < minimum:
        message = f"offloaded {offload.share:.4g}, below min_offloaded {minimum:g}: {offload}"
        failure = Failure(case=result.case.name, kind="offloaded", offloaded=offload.share)
        rows.append(StatusRow(result, None, "fail", message, failure))
    return rows


def _format_message(verdict: Verdict) -> str:
    """Return the verdict's message, with the failures that a structural difference would mask."""
    if verdict.differs_in and verdict.diagnosis:
        return "; ".join([verdict.message, *verdict.diagnosis.other_failures.values()])
    return verdict.message


def _is_model_inconclusive(results: list[CaseResult]) -> bool:
    """Return whether every case other than the edge cases has an inconclusive output.

    An edge case tests too little to validate a model, so it counts only if there is no other case.
    """
    regular = [
        result for result in results if not result.case.name.startswith(EDGE_CASE_PREFIX)
    ] or results
    return all(any(verdict.inconclusive for verdict in result.verdicts) for result in regular)


def find_resolved_entries(pair: Pair, rows: list[StatusRow]) -> list[BaselineEntry]:
    """Return the baseline entries whose output was compared conclusively and did not fail."""
    if not pair.baseline:
        return []
    compared_cases = dict.fromkeys(row.result.case.name for row in rows if row.verdict)
    unresolved = {(failure.case, failure.output) for failure in map(get_failure, rows) if failure}
    for row in rows:
        if row.verdict and row.verdict.inconclusive:
            unresolved.add((row.result.case.name, row.verdict.output))
    return [
        entry
        for case in compared_cases
        for entry in pair.baseline.get(case, ())
        if (entry.failure.case, entry.failure.output) not in unresolved
    ]


def get_blocker(row: StatusRow) -> str:
    """Return what prevented testing the target on the row's case, such as "stale", or ""."""
    if row.status == "error" and row.is_inconclusive:
        return "inconclusive"
    error = row.result.error
    return error.kind if error and error.kind != "run" else ""


def get_failure(row: StatusRow) -> Failure | None:
    """Return the target's failure in `row`, or None if it passes or the cause lies elsewhere."""
    case, error = row.result.case, row.result.error
    if row.verdict:
        return Failure.from_verdict(case.name, row.verdict) if row.verdict.fault else None
    if error and error.kind == "run":
        return Failure(case=case.name, kind="error", cause=mask_numbers_and_paths(error.message))
    return row.failure


def get_failure_kind(row: StatusRow) -> str:
    """Return the kind of the target's failure as `xfail` spells it, or "" if there is none."""
    if row.is_inconclusive:
        return "values"
    failure = get_failure(row)
    return failure.kind if failure else ""
