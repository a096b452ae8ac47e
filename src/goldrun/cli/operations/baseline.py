"""Acceptance of the last check's failures into the baseline."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from goldrun.config.project import Project
from goldrun.pipeline.results.baseline import (
    read_baseline,
    require_goldrun_baseline,
    write_baseline,
)
from goldrun.pipeline.results.collect import load_last_check
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.pipeline.results.failures import BaselineEntry, group_by_case
from goldrun.report.history import History
from goldrun.report.statuses import (
    ACCEPTED_STATUSES,
    StatusRow,
    build_status_rows,
    get_blocker,
    get_failure,
)


@dataclass
class BaselineUpdate:
    """Summarizes the changes that `accept_last_check` makes to the baseline at `path`."""

    path: Path
    added: list[tuple[str, str, BaselineEntry]] = field(
        default_factory=list
    )  # with target and model
    removed_count: int = 0
    unchanged_count: int = 0
    updated_count: int = 0  # entries that were given a signature
    rejected: list[tuple[str, str, StatusRow]] = field(default_factory=list)


def accept_last_check(
    project: Project, models: tuple[str, ...], targets: tuple[str, ...], reason: str, dry_run: bool
) -> BaselineUpdate:
    """Add the last check's failures to the baseline, and drop the entries that are resolved.

    An entry is added or dropped only if the check evaluated its case, or the config lacks it.
    """
    update = BaselineUpdate(Path(project.options.baseline))
    require_goldrun_baseline(update.path)
    baseline = read_baseline(update.path)
    plan, checked_pairs = load_last_check(ResultsDirectory(project.options.results))
    latest_statuses = History(project.options, plan.id).latest_statuses
    selected_models = {model.name for model in project.select_models(models)}
    selected_targets = {target.name for target in project.select_targets(targets)}
    entries_before = {(key, entry) for key, entries in baseline.items() for entry in entries}
    updated_entries: set[tuple[tuple[str, str], BaselineEntry]] = set()
    if not (plan.selection or models or targets):
        planned_pairs = {(pair.target, pair.model) for pair in plan.pairs}
        baseline = {
            (target, model): entries
            for (target, model), entries in baseline.items()
            if (target, model) in planned_pairs
            or (target in selected_targets and model in selected_models)
        }
    for pair_results in checked_pairs:
        key = target, model = pair_results.pair.target, pair_results.pair.model
        if target not in selected_targets or model not in selected_models:
            continue
        old_entries, resolved_entries = (
            baseline.get(key, []),
            set(latest_statuses.get_status(*key).healed),
        )
        pair = msgspec.structs.replace(pair_results.pair, baseline=group_by_case(old_entries))
        rows = build_status_rows(replace(pair_results, pair=pair), resolved_entries)
        unevaluated_cases = {row.result.case.name for row in rows if get_blocker(row)}
        entries = [entry for entry in old_entries if entry.failure.case in unevaluated_cases]
        for row in rows:
            if row.baseline_entry:
                entries.append(_add_signature(row.baseline_entry, row))
                if entries[-1] != row.baseline_entry:
                    updated_entries.add((key, row.baseline_entry))
            elif row.status in ACCEPTED_STATUSES:
                continue
            elif (failure := get_failure(row)) and row.result.case.input:  # it has a golden
                entries.append(BaselineEntry(failure, reason, plan.id))
                update.added.append((*key, entries[-1]))
            else:
                update.rejected.append((*key, row))
        baseline[key] = list(dict.fromkeys(entries))
    entries_after = {(key, entry) for key, entries in baseline.items() for entry in entries}
    update.removed_count = len(entries_before - entries_after - updated_entries)
    update.unchanged_count = len(entries_before & entries_after)
    update.updated_count = len(updated_entries)
    if entries_before != entries_after and not dry_run:
        write_baseline(update.path, baseline)
    return update


def _add_signature(entry: BaselineEntry, row: StatusRow) -> BaselineEntry:
    """Return `entry` with the signature of the failure that it covers, if it has none.

    An existing signature is never replaced, so that small changes cannot accumulate.
    """
    failure = get_failure(row)
    if entry.failure.signature or not (failure and failure.signature):
        return entry
    return msgspec.structs.replace(entry, failure=failure)
