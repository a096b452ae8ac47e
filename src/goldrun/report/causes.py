"""The grouping of failures by root cause."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from goldrun.analysis.localization.explanation import Explanation, Reproducer
from goldrun.base.text import escape_control_characters, format_count, get_natural_sort_key
from goldrun.pipeline.results.collect import PairResults
from goldrun.pipeline.results.messages import mask_names
from goldrun.report.history_entries import get_failure_key
from goldrun.report.latest_statuses import FirstOccurrence, LatestStatuses
from goldrun.report.statuses import PASSING, StatusRow, get_blocker, get_failure_kind
from goldrun.report.summaries import PairSummary

TITLE_BY_KIND = {
    "missing": "there is no golden yet",
    "vanished": "a golden's model or case no longer exists",
    "stale": "the golden is stale",
    "unfinished": "the job did not finish",
    "abandoned": "not run, because the target had stopped responding",
    "inconclusive": "inconclusive: the model's rounding noise is large enough to hide an error",
    "values": "values differ, cause not identified",
    "nan": "NaN or infinity differs, cause not identified",
    "shape": "a shape differs, cause not identified",
    "type": "an output has a different type",
    "outputs": "an output is missing or extra",
    "offloaded": "the fraction of offloaded nodes is below min_offloaded",
}


class AffectedPair(NamedTuple):
    """One model on one target that fails with a given cause."""

    summary: PairSummary
    row: StatusRow  # the worst row with this cause
    case_count: int
    since: FirstOccurrence
    explanation: Explanation | None

    @property
    def reproducer(self) -> Reproducer | None:
        """Return the reproducer from the pair's explanation, or None if there is none."""
        return self.explanation.reproducer if self.explanation else None


@dataclass(eq=False)
class Cause:
    """A root cause, with the pairs that it affects."""

    title: str
    expected: bool  # covered by `xfail` or the baseline
    pairs: list[AffectedPair]  # the smallest reproducer first
    status: str
    case_count: int
    since: str
    new: bool

    @property
    def short_title(self) -> str:
        """Return the title without its middle if long, since an error often ends in its cause."""
        title = self.title
        return title if len(title) <= 160 else f"{title[:50]} … {title[-107:]}"

    @property
    def example(self) -> AffectedPair:
        """Return the pair that represents the cause: the one with the smallest reproducer."""
        return self.pairs[0]

    @property
    def models(self) -> list[str]:
        """Return the distinct names of the affected models, in natural sort order."""
        return sorted(
            {affected.summary.pair.model for affected in self.pairs}, key=get_natural_sort_key
        )

    @property
    def targets(self) -> list[str]:
        """Return the distinct names of the affected targets, in the order of `pairs`."""
        return list(dict.fromkeys(affected.summary.pair.target for affected in self.pairs))

    def format_counts(self) -> str:
        """Return the affected model and case counts, such as `2 models, 5 cases`."""
        return f"{format_count(len(self.models), 'model')}, {format_count(self.case_count, 'case')}"


def get_cause_titles(
    pair_results: PairResults, rows: list[StatusRow], explanation: Explanation | None
) -> list[str]:
    """Return the title of each row's cause, or "" for a row that passes.

    `explanation` applies only to the kinds of mismatch that occur in the explained case.
    """
    pair = pair_results.pair
    explained_title = (
        _format_cause_title(explanation, pair.runtime_config.runtime) if explanation else ""
    )
    explained_case = pair_results.find_worst_failure() if explained_title else None
    verdicts = explained_case.verdicts if explained_case else ()
    explained_kinds = {verdict.differs_in for verdict in verdicts if verdict.fault}
    recorded_hashes = {recording.model_sha256 for recording in pair.recordings}
    has_model_changed = (
        pair.original is not None
        and any(recorded_hashes)
        and pair.original.file.sha256 not in recorded_hashes
    )

    def get_title(row: StatusRow) -> str:
        """Return the title of the cause under which the nonpassing `row` is grouped."""
        if row.verdict and row.verdict.unsteady:
            return "nondeterministic: repeated runs of a case give different outputs"
        if row.verdict and row.verdict.fault:
            if row.verdict.differs_in in explained_kinds:
                return explained_title
            if has_model_changed:
                return "the model has changed since its golden was recorded"
        if title := TITLE_BY_KIND.get(get_blocker(row) or get_failure_kind(row)):
            return title
        error = row.result.error
        return escape_control_characters(
            mask_names(error.message if error else row.message, pair.model)
        )

    return ["" if row.status in PASSING else get_title(row) for row in rows]


def _format_cause_title(explanation: Explanation, runtime: str) -> str:
    """Return a title for the cause that `explanation` identifies, or "" if it identifies none."""
    if explanation.optimizer:
        return f"{runtime}'s pass {explanation.optimizer} changes the result"
    if explanation.finding == "module":
        return "the export differs from its source model"
    if explanation.op is None:
        return ""
    if explanation.several_ops:
        return "small errors of several operators accumulate"
    dtype = f" ({explanation.dtype})" if explanation.dtype else ""
    condition = " once it is optimized" if explanation.finding == "optimized" else ""
    return f"{explanation.op}{dtype} is wrong{condition}"


def build_causes(
    cause_table: pd.DataFrame,
    summaries: list[PairSummary],
    rows: dict[int, StatusRow],
    latest_statuses: LatestStatuses,
    run_id: str | None,
) -> list[Cause]:
    """Return the causes in `cause_table`, the new ones first and the expected ones last.

    `run_id` is None in the first run, in which no cause counts as new.
    """
    causes = []
    for (title, expected), group in cause_table.groupby(["cause", "expected"], sort=False):
        pairs = []
        records = group[["pair", "worst", "cases"]].to_numpy().tolist()
        for pair_index, row_index, case_count in records:
            summary, row = summaries[pair_index], rows[row_index]
            since = latest_statuses.get_status(*summary.key).since[get_failure_key(row)]
            explanation = summary.explanation if row.has_mismatch else None
            pairs.append(AffectedPair(summary, row, case_count, since, explanation))
        earliest = min(affected.since for affected in pairs)
        cause = Cause(
            title,
            bool(expected),
            sorted(pairs, key=_rank_reproducer),
            status=pairs[0].row.status,
            case_count=int(group["cases"].sum()),
            since=earliest.timestamp,
            new=not expected and earliest.run_id == run_id,
        )
        causes.append(cause)
    return sorted(causes, key=_rank_cause)


def _rank_cause(cause: Cause) -> tuple[bool, bool, bool, int]:
    """Return a sort key: unexpected first, then new, then tested, then by most pairs."""
    return cause.expected, not cause.new, bool(get_blocker(cause.example.row)), -len(cause.pairs)


def _rank_reproducer(affected: AffectedPair) -> tuple[bool, float]:
    """Return a sort key that puts shareable reproducers first, and small ones before large ones."""
    reproducer = affected.reproducer
    return (reproducer.private, reproducer.bytes) if reproducer else (True, math.inf)


def format_cause_count(causes: list[Cause]) -> str:
    """Return a text such as "3 problems, 1 of them new", or "" if there are no `causes`."""
    if not causes:
        return ""
    text, new_count = format_count(len(causes), "problem"), sum(cause.new for cause in causes)
    if new_count:
        text += f", {new_count:,} of them new" if len(causes) > 1 else ", which is new"
    return text
