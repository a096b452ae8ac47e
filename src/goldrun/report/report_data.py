"""The data of a report, computed once for the page, the files and the terminal."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import pandas as pd

from goldrun.pipeline.results.collect import PairResults
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.pipeline.results.records import CheckPlan, Pair, to_recording
from goldrun.report.causes import build_causes, format_cause_count
from goldrun.report.history import History
from goldrun.report.history_entries import build_run_record, get_failure_key
from goldrun.report.operators import OperatorTable
from goldrun.report.statuses import PASSING
from goldrun.report.summaries import PairSummary, Totals
from goldrun.report.table_builder import TableBuilder
from goldrun.report.tables import build_cause_table
from goldrun.storage.provenance import Difference, compare_recordings

NEAR_TOLERANCE_RATIO = 0.5
TARGET_INDEPENDENT_KEYS = ("model", "reference build")  # differences that affect every target


class ReportData:
    def __init__(self, plan: CheckPlan, pair_results: Iterable[PairResults]) -> None:
        self.plan, self.directory = plan, ResultsDirectory(plan.options.results)
        self.history = History(plan.options, plan.id)
        old_statuses, previous_run = self.history.latest_statuses, self.history.read_previous_run()
        tables = TableBuilder(pair_results, self.directory, old_statuses)
        self.results, self._summary, self.pairs = tables.results, tables.summary, tables.pairs
        self.pairs_by_severity = sorted(
            self.pairs, key=lambda summary: summary.worst_row.get_severity(), reverse=True
        )
        executed_count = tables.case_counts[self.directory.get_run("check", plan.id).root.name]
        reused_count = tables.case_counts.total() - executed_count
        self.totals = Totals.from_tables(self.results, self._summary, executed_count, reused_count)
        self.run, self.changes = build_run_record(
            plan, self.pairs, self.totals, old_statuses, previous_run
        )
        self._statuses = old_statuses.apply_run(self.run)
        cause_table, run_id = build_cause_table(self.results), plan.id if previous_run else None
        self.causes = build_causes(
            cause_table, self.pairs, tables.nonpassing_rows, self._statuses, run_id
        )
        self.unexpected_causes = [cause for cause in self.causes if not cause.expected]
        self.cause_count_text = format_cause_count(self.unexpected_causes)

    @cached_property
    def unselected_failures(self) -> list[tuple[str, str]]:
        """Return the (target, model) pairs outside the selection that failed when last checked."""
        selected_keys = {entry.key for entry in self.run.pairs}
        return [key for key in self._statuses.list_failed_pairs() if key not in selected_keys]

    @property
    def result_label(self) -> str:
        """Return FAIL, PASS, or PARTIAL if the check passed but unselected pairs still fail."""
        if not self.totals.passed:
            return "FAIL"
        return "PARTIAL" if self.unselected_failures else "PASS"

    @property
    def has_status_changes(self) -> bool:
        """Return whether a pair's status changed, or the project began or ceased to fail."""
        had_failures = bool(self.history.latest_statuses.list_failed_pairs())
        return self.changes.has_changes or had_failures != bool(self._statuses.list_failed_pairs())

    def order_rows_by_cause(self, pair_indices: pd.Series) -> pd.Index:
        """Return the row labels of `pair_indices` sorted by cause, with each pair's contiguous."""
        ranks = {cause.title: rank for rank, cause in reversed(list(enumerate(self.causes)))}
        return pair_indices.map(self._summary["cause"].map(ranks)).sort_values(kind="stable").index

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Return the summary table, with each pair's metadata as additional columns."""
        metadata = pd.DataFrame(map(self._collect_metadata, self.pairs))
        return pd.concat([self._summary, metadata], axis=1)

    def _collect_metadata(self, summary: PairSummary) -> dict[str, object]:
        """Return the pair's summary table columns for runtime, host, coverage and cause."""
        pair, info, explanation = summary.pair, summary.info, summary.explanation
        changed_keys = dict.fromkeys(key for key, *_ in self.recording_differences.get(summary, []))
        since = self._statuses.get_status(*summary.key).since.get(
            get_failure_key(summary.worst_row)
        )
        return {
            "prepare_seconds": info.prepare_seconds if info else math.nan,
            "runtime": pair.runtime_config.runtime,
            "version": info.runtime_metadata.get("version", "") if info else "",
            "host": info.host if info else "",
            "cpu": info.cpu.model if info else "",
            "changed_since_recording": ", ".join(changed_keys),
            "weak": ", ".join(
                f"{output} {reason}" for output, reason in pair.input_independent_outputs.items()
            ),
            "unreached": ", ".join(pair.uncovered),
            "node": (explanation.node or "") if explanation else "",
            "op": (explanation.op or "") if explanation else "",
            "since": since.timestamp if since else "",
        }

    @cached_property
    def operators(self) -> OperatorTable:
        """Return the support matrix of model outcomes by operator, dtype and target."""
        return OperatorTable(self.pairs, self.directory.operators)

    @cached_property
    def rows_near_tolerance(self) -> list[Any]:
        """Return each output's worst passing row that exceeds `NEAR_TOLERANCE_RATIO`."""
        return self._select_worst_passes(self.results["tolerance_used"] > NEAR_TOLERANCE_RATIO)

    @cached_property
    def passing_rows_with_message(self) -> list[Any]:
        """Return, for each output, the worst of its passing rows that have a message."""
        return self._select_worst_passes(self.results["message"] != "")

    def _select_worst_passes(self, mask: pd.Series) -> list[Any]:
        """Return, for each output, the passing row in `mask` that is closest to its tolerance."""
        columns = ["target", "model", "output", "case", "message", "tolerance_used"]
        rows = self.results.loc[mask & self.results["status"].isin(PASSING), columns]
        rows = rows.sort_values("tolerance_used", ascending=False, kind="stable")
        return list(rows.drop_duplicates(["target", "model", "output"]).itertuples())

    @cached_property
    def recording_differences(self) -> dict[PairSummary, list[Difference]]:
        """Return how each pair's environment differs from the one that recorded its goldens."""
        by_pair = {}
        for summary in self.pairs:
            pair = summary.pair
            if pair.runnable and pair.original and pair.recordings:
                current = to_recording(pair, summary.info)
                changes = [
                    item for old in pair.recordings for item in compare_recordings(old, current)
                ]
                by_pair[summary] = list(dict.fromkeys(changes + _find_reference_changes(pair)))
        return by_pair

    @cached_property
    def grouped_differences(self) -> list[tuple[str, Difference, list[str]]]:
        """Return (target, difference, models). Those of every target have "" and come first."""
        groups: dict[tuple[str, Difference], dict[str, None]] = defaultdict(dict)
        for summary, changes in self.recording_differences.items():
            for difference in changes:
                target = "" if difference[0] in TARGET_INDEPENDENT_KEYS else summary.pair.target
                if difference[:2] == ("variant", "none"):  # merge all variants into one row
                    difference = ("variant", "the model itself", "its variant")
                groups[target, difference][summary.pair.model] = None
        rows = ((*key, list(models)) for key, models in groups.items())
        return sorted(rows, key=lambda row: bool(row[0]))

    @cached_property
    def changed_models(self) -> list[str]:
        """Return the models with a target-independent change since they were recorded."""
        groups = (models for target, _, models in self.grouped_differences if not target)
        return list(dict.fromkeys(model for models in groups for model in models))


def _find_reference_changes(pair: Pair) -> list[Difference]:
    """Return changes to the reference's fingerprinted files, on which the goldens also depend."""
    current = pair.reference_build
    builds = (recording.build for recording in pair.recordings if not recording.target)
    return [
        ("reference build", build[:12], current[:12])
        for build in builds
        if build and current and build != current
    ]
