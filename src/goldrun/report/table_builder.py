"""The conversion of a check's results to tables in chunks, since they may not fit in memory."""

from collections import Counter
from collections.abc import Iterable, Iterator

import pandas as pd

from goldrun.analysis.localization.explanation import Explanation
from goldrun.base.hashes import compute_digest
from goldrun.pipeline.explain.files import compute_explanation_key, read_explanation
from goldrun.pipeline.results.collect import PairResults
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.report.causes import get_cause_titles
from goldrun.report.latest_statuses import LatestStatuses
from goldrun.report.statuses import PASSING, StatusRow, build_status_rows, find_resolved_entries
from goldrun.report.summaries import PairSummary
from goldrun.report.tables import build_results_table, build_summary_table

CHUNK_CASE_COUNT = 20_000


class TableBuilder:
    """The results and summary tables. Only nonpassing rows and each pair's worst stay objects."""

    def __init__(
        self,
        pairs: Iterable[PairResults],
        directory: ResultsDirectory,
        latest_statuses: LatestStatuses,
    ) -> None:
        self._directory, self._latest_statuses, self._row_count = directory, latest_statuses, 0
        self.pairs: list[PairSummary] = []
        self.case_counts: Counter[str] = Counter()  # by the name of the run that executed them
        self.nonpassing_rows: dict[int, StatusRow] = {}  # by index in `results`
        chunks, summaries = zip(*map(self._add_chunk, _iterate_chunks(pairs)), strict=True)
        # Move one column at a time, so that memory never holds both the chunks and the full table.
        columns = {
            name: pd.concat([chunk.pop(name) for chunk in chunks], ignore_index=True)
            for name in list(chunks[0].columns)
        }
        self.results = pd.DataFrame(columns, copy=False)
        self.summary = pd.concat(summaries)

    def _add_chunk(self, chunk: list[PairResults]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Add the pairs in `chunk`, and return their results table and summary table."""
        rows_by_pair, explanations, titles = [], [], []
        for pair_results in chunk:
            status = self._latest_statuses.get_status(
                pair_results.pair.target, pair_results.pair.model
            )
            rows_by_pair.append(build_status_rows(pair_results, set(status.healed)))
            explanations.append(self._load_explanation(pair_results))
            titles += get_cause_titles(pair_results, rows_by_pair[-1], explanations[-1])
        results = build_results_table(chunk, rows_by_pair, titles, self._directory)
        results["pair"] += len(self.pairs)
        summary = build_summary_table(results)
        all_rows = [row for rows in rows_by_pair for row in rows]
        for pair_results, rows, table_row, explanation in zip(
            chunk, rows_by_pair, summary.to_dict("records"), explanations, strict=True
        ):
            self.case_counts.update(pair_results.count_runs())
            pair_summary = PairSummary(
                pair=pair_results.pair,
                nonpassing_rows=[row for row in rows if row.status not in PASSING],
                worst_row=all_rows[table_row["worst"]],
                table_row=table_row,
                info=pair_results.get_latest_info(),
                offload=pair_results.get_min_offload(),
                goldens_digest=compute_digest(
                    [result.case.expected for result in pair_results.results]
                ),
                resolved_entries=find_resolved_entries(pair_results.pair, rows),
                explanation=explanation,
                operators=next((info.operators for info in pair_results.info.values()), ()),
            )
            self.pairs.append(pair_summary)
        for index, row in enumerate(all_rows, self._row_count):
            if row.status not in PASSING:
                self.nonpassing_rows[index] = row
        self._row_count += len(all_rows)
        return results, summary

    def _load_explanation(self, pair_results: PairResults) -> Explanation | None:
        """Return the stored explanation of the pair's failure, or None if none is current."""
        pair, result = pair_results.pair, pair_results.select_failure_to_explain()
        if result is None:
            return None
        directory = self._directory.get_explanation_directory(pair.target, pair.model)
        return read_explanation(directory, compute_explanation_key(pair, result))


def _iterate_chunks(pairs: Iterable[PairResults]) -> Iterator[list[PairResults]]:
    """Yield `pairs` in lists that end as soon as they reach `CHUNK_CASE_COUNT` cases."""
    chunk, case_count = [], 0
    for pair_results in pairs:
        chunk.append(pair_results)
        case_count += len(pair_results.results)
        if case_count >= CHUNK_CASE_COUNT:
            yield chunk
            chunk, case_count = [], 0
    if chunk:
        yield chunk
