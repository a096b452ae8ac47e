"""Aggregated results: the summary of one pair, and the totals of a check."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from goldrun.analysis.localization.explanation import Explanation
from goldrun.base.text import format_count
from goldrun.pipeline.results.failures import BaselineEntry
from goldrun.pipeline.results.records import Pair
from goldrun.pipeline.results.stages import RunInfo
from goldrun.report.statuses import ACCEPTED_STATUSES, STATUSES, StatusRow
from goldrun.runtimes.offload import Offload


@dataclass(frozen=True, eq=False)
class PairSummary:
    """The results of one model on one target."""

    pair: Pair
    nonpassing_rows: list[StatusRow]
    worst_row: StatusRow
    table_row: Any  # its row of the summary table, by column
    info: RunInfo | None
    offload: Offload | None
    goldens_digest: str
    resolved_entries: list[BaselineEntry]  # baseline entries that did not fail
    explanation: Explanation | None
    operators: tuple[tuple[str, str], ...]  # (operator, dtype); empty if the model did not run

    @property
    def key(self) -> tuple[str, str]:
        """Return the (target, model) that identifies the pair."""
        return self.pair.target, self.pair.model

    @property
    def status(self) -> str:
        """Return the status of the pair's worst row."""
        return self.worst_row.status

    def get_metric(self, column: str) -> float | None:
        """Return the value in `column` of the summary table, or None if it is NaN."""
        value: float = self.table_row[column]
        return None if math.isnan(value) else value

    def format_status_fraction(self) -> str:
        """Return how many cases have the pair's status, as in "2 of 5 cases"."""
        return f"{self.table_row[self.status]:,} of {format_count(self.table_row['cases'], 'case')}"


@dataclass(frozen=True)
class Totals:
    """The counts of a check. All but `output_count` count cases."""

    counts: Counter[str]  # by status
    compared_count: int
    output_count: int
    unfinished_count: int
    executed_count: int
    reused_count: int

    @classmethod
    def from_tables(
        cls, results: pd.DataFrame, summary: pd.DataFrame, executed_count: int, reused_count: int
    ) -> Self:
        """Return the totals summed from the per-output `results` and per-pair `summary`."""
        return cls(
            counts=+Counter({status: int(summary[status].sum()) for status in STATUSES}),
            compared_count=int(summary["compared"].sum()),
            output_count=int(results["compared"].sum()),
            unfinished_count=int(summary["unfinished"].sum()),
            executed_count=executed_count,
            reused_count=reused_count,
        )

    @property
    def planned_count(self) -> int:
        """Return the number of cases in the check, across all statuses."""
        return self.counts.total()

    @property
    def passed(self) -> bool:
        """Return whether the check passes. It fails if expected errors left nothing to compare."""
        return self.compared_count > 0 and set(self.counts) <= set(ACCEPTED_STATUSES)

    def format_headline(self) -> str:
        """Return the result of the check in one sentence."""
        cases = format_count(self.planned_count, "case")
        if self.passed:
            if xfail_count := self.counts["xfail"]:
                pass_count = self.planned_count - xfail_count
                return f"{pass_count:,} of {cases} passed, and the rest failed as expected"
            return f"All {cases} passed" if self.planned_count > 1 else "The case passed"
        failure_count = sum(
            self.counts[status] for status in self.counts if status not in ACCEPTED_STATUSES
        )
        if self.unfinished_count:
            text = f"The run did not finish: {self.unfinished_count:,} of {cases} left"
            if failure_count > self.unfinished_count:
                text += f", and {failure_count - self.unfinished_count:,} more failed"
            return text
        return f"{failure_count:,} of {cases} failed" if failure_count else "Nothing was compared"

    def describe_reuse(self) -> str:
        """Return a sentence with the numbers of executed cases and reused cached results."""
        verb = "was" if self.reused_count == 1 else "were"
        return (
            f"{format_count(self.executed_count, 'case')} ran, and {self.reused_count:,} {verb} "
            "reused"
        )

    def format_status_counts(self) -> str:
        """Return the nonzero case counts by status, as a comma-separated list."""
        statuses = (status for status in STATUSES if self.counts[status])
        return ", ".join(f"{self.counts[status]:,} {status}" for status in statuses)
