"""The support matrix: for each operator, dtype and target, how many models pass or fail."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_list, get_natural_sort_key
from goldrun.pipeline.split.index import SplitIndex, read_index
from goldrun.pipeline.split.inventory import read_operator_inventory
from goldrun.report.statuses import PASSING, get_failure
from goldrun.report.summaries import PairSummary

OUTCOMES = ("green", "fail", "no_load", "undecided")
OPERATOR_COLUMNS = ["target", "op", "dtype", "models", *OUTCOMES, "affects"]

Operator = tuple[str, str]  # name and dtype


@dataclass
class Cell:
    counts: Counter[str] = field(default_factory=Counter)  # of models, by outcome
    affected_models: set[str] = field(default_factory=set)  # source models with a failing use

    @property
    def has_failures(self) -> bool:
        """Return whether any model in the cell has the outcome `fail` or `no_load`."""
        return bool(self.counts["fail"] or self.counts["no_load"])


class OperatorTable:
    def __init__(self, summaries: list[PairSummary], cache_directory: Path) -> None:
        self.split_index, self._cache_directory = SplitIndex(0), cache_directory
        with suppress(GoldrunError, OSError):  # a file with the index's name may be the user's
            self.split_index = read_index(Path()) or self.split_index
        self._cells: dict[Operator, dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
        # The operators that fail to load, by source model and target.
        self._unsupported: dict[tuple[str, str], set[Operator]] = defaultdict(set)
        pass_counts = Counter[tuple[str, tuple[Operator, ...]]]()
        for summary in summaries:
            if summary.status in PASSING:
                pass_counts[summary.pair.target, self._get_operators(summary)] += 1
            else:
                self._add_nonpassing_pair(summary)
        for (target, operators), model_count in pass_counts.items():
            for operator in operators:
                self._cells[operator][target].counts["green"] += model_count

    def list_rows(self) -> list[tuple[Operator, dict[str, Cell]]]:
        """Return each operator with its cells by target, the failing operators first."""
        return sorted(
            ((operator, dict(cells)) for operator, cells in self._cells.items()),
            key=lambda row: (not any(cell.has_failures for cell in row[1].values()), row[0]),
        )

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row per operator, dtype and target, with its model counts by outcome."""
        records = []
        for operator, cells in self.list_rows():
            for target, cell in cells.items():
                counts = [cell.counts[outcome] for outcome in OUTCOMES]
                models = ", ".join(sorted(cell.affected_models, key=get_natural_sort_key))
                records.append((target, *operator, cell.counts.total(), *counts, models))
        return pd.DataFrame(records, columns=OPERATOR_COLUMNS)

    def list_unsupported(self) -> list[tuple[str, str, str]]:
        """Return (source model, target, the model's operators that the target fails to load)."""
        items = sorted(self._unsupported.items())
        return [(*key, _format_operators(operators, 50)) for key, operators in items]

    def format_unsupported_by_target(self) -> list[tuple[str, str]]:
        """Return each target with a text that lists the operators that it fails to load."""
        by_target: dict[str, set[Operator]] = defaultdict(set)
        for (_, target), operators in self._unsupported.items():
            by_target[target] |= operators
        return [(target, _format_operators(items, 8)) for target, items in by_target.items()]

    def _get_operators(self, summary: PairSummary) -> tuple[Operator, ...]:
        """Return the model's operators even if it did not run, so that they do not seem to pass."""
        pair = summary.pair
        if subgraph := self.split_index.operators.get(pair.model):
            return ((subgraph.op, subgraph.dtype),)
        if summary.operators or summary.status in PASSING or pair.runnable is None:
            return summary.operators
        sha256 = pair.runnable.file.sha256
        recording = next((item for item in pair.recordings if item.model_sha256 == sha256), None)
        recorded_operators = recording.parse_operators() if recording else ()
        return recorded_operators or read_operator_inventory(pair.runnable, self._cache_directory)

    def _add_nonpassing_pair(self, summary: PairSummary) -> None:
        """Count the pair under each of its operators, as undecided unless it is the cause."""
        target, operators = summary.pair.target, self._get_operators(summary)
        outcomes = dict.fromkeys(operators, "undecided")
        if len(operators) == 1:
            outcomes[operators[0]] = _get_model_outcome(summary)
        elif faulty_operator := _find_faulty_operator(summary, operators):
            outcomes[faulty_operator] = "fail"
        subgraph = self.split_index.operators.get(summary.pair.model)
        for operator, outcome in outcomes.items():
            cell = self._cells[operator][target]
            cell.counts[outcome] += 1
            if outcome != "undecided":
                cell.affected_models.update(subgraph.origins if subgraph else [summary.pair.model])
            if subgraph and outcome == "no_load":
                for model in subgraph.origins:
                    self._unsupported[model, target].add(operator)


def _get_model_outcome(summary: PairSummary) -> str:
    """Return "no_load" or "fail", or "undecided" if the target was not tested."""
    errors = [row.result.error for row in summary.nonpassing_rows]
    if any(error and error.at_load for error in errors):
        return "no_load"
    return "fail" if any(map(get_failure, summary.nonpassing_rows)) else "undecided"


def _find_faulty_operator(summary: PairSummary, operators: tuple[Operator, ...]) -> Operator | None:
    """Return the operator that the pair's explanation identifies as the only cause, if any."""
    explanation = summary.explanation
    if explanation is None or explanation.op is None:
        return None
    if explanation.several_ops or explanation.finding == "module":
        return None
    # An explanation has the dtype of the node's output, which can differ from that of its data.
    matches = [operator for operator in operators if operator[0] == explanation.op]
    return matches[0] if len(matches) == 1 else (explanation.op, explanation.dtype or "")


def _format_operators(operators: set[Operator], limit: int) -> str:
    """Return a sorted list of up to `limit` operators with their dtypes, as text."""
    return format_list((f"{op} {dtype}".strip() for op, dtype in sorted(operators)), limit)
