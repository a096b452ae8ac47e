"""The conversion of a check's results to history entries, and to changes since earlier runs."""

import ast
from contextlib import suppress

import msgspec

from goldrun import __version__
from goldrun.base.hashes import compute_digest
from goldrun.pipeline.results.records import CheckPlan
from goldrun.report.latest_statuses import OTHER_SETTINGS_KEY, LatestStatuses, Transitions
from goldrun.report.runs import FORMAT_VERSION, Outcome, PairEntry, Run
from goldrun.report.statuses import ACCEPTED_STATUSES, StatusRow, get_blocker, get_failure
from goldrun.report.summaries import PairSummary, Totals
from goldrun.runtimes.redaction import redact_settings
from goldrun.storage.provenance import format_runtime


def build_run_record(
    plan: CheckPlan,
    summaries: list[PairSummary],
    totals: Totals,
    latest_statuses: LatestStatuses,
    previous_run: Run | None,
) -> tuple[Run, Transitions]:
    """Return the history record of this check, and its changes relative to `latest_statuses`."""
    run = Run(FORMAT_VERSION, plan.id, plan.started, totals.passed, totals.format_status_counts())
    run.includes_all_pairs = not plan.selection
    follows_aborted_run = previous_run is not None and not previous_run.pairs
    changes = Transitions(previous_run, has_other_changes=follows_aborted_run)
    for statuses in latest_statuses.targets.values():
        for status in statuses.values():
            if status.last_tested:
                _redact_stored_settings(status.last_tested)
    for summary in summaries:
        entry, status = _build_entry(summary), latest_statuses.get_status(*summary.key)
        if entry.outcome == "failing":
            ongoing = status.last_tested if status.is_failing else None
            entry.failing_since = ongoing.failing_since if ongoing else plan.started
        run.pairs.append(entry)
        changes.classify_entry(entry, status, summary.pair.cases)
    return run, changes


def get_failure_key(row: StatusRow) -> str:
    """Return the stored key that identifies the row's failure across runs, explained or not."""
    if blocker := get_blocker(row):
        return blocker
    failure = get_failure(row)
    key = failure.kind if failure else row.status
    if failure and key == "error":
        key += f" {compute_digest(failure.cause)[:8]}"
    return f"known {key}" if row.status in ACCEPTED_STATUSES else key


def _redact_stored_settings(entry: PairEntry) -> None:
    """Redact an entry from a history that holds secrets, which a report would quote as a change."""
    if b"options" not in bytes(entry.circumstances):
        return
    environment = msgspec.json.decode(entry.circumstances)
    with suppress(KeyError, SyntaxError, ValueError):
        settings = ast.literal_eval(environment.pop("settings"))
        environment["settings"] = str(redact_settings(settings))
    entry.circumstances = msgspec.Raw(msgspec.json.encode(environment))


def _build_entry(summary: PairSummary) -> PairEntry:
    """Return the pair's history entry, with its outcome, metrics and failure keys."""
    blockers = dict.fromkeys(filter(None, map(get_blocker, summary.nonpassing_rows)))
    failed_rows = [row for row in summary.nonpassing_rows if not get_blocker(row)]
    outcome: Outcome = "known" if failed_rows else "good"
    if any(row.status not in ACCEPTED_STATUSES for row in failed_rows):
        outcome = "failing"
    elif blockers:
        outcome = "unjudged"
    return PairEntry(
        *summary.key,
        summary.status,
        summary.get_metric("rel_l2"),
        summary.get_metric("tolerance_used"),
        summary.get_metric("run_seconds"),
        circumstances=_encode_environment(summary),
        offloaded=summary.get_metric("offloaded"),
        failure_keys=tuple(dict.fromkeys(map(get_failure_key, failed_rows))),
        failed_cases=tuple(dict.fromkeys(row.result.case.name for row in failed_rows)),
        blockers=tuple(blockers),
        resolved_entries=tuple(entry.key for entry in summary.resolved_entries),
        stored_outcome=outcome,
    )


def _encode_environment(summary: PairSummary) -> msgspec.Raw:
    """Return as JSON the versions, hashes and settings that can change the pair's result."""
    pair, info = summary.pair, summary.info
    config, model = pair.runtime_config, pair.runnable
    variant, timeout = (model.variant, model.timeout) if model else (None, None)
    other_settings = config.runtime, config.python, config.env, variant, timeout, pair.policy
    values = {
        "model": model.file.sha256[:12] if model else None,
        "runtime": format_runtime(config.runtime, info.runtime_metadata) if info else None,
        "runtime build": pair.build[:12] if pair.build else None,
        "loaded libraries": info.dependencies[:12] if info else None,
        "settings": str(redact_settings(config.settings) | {"threads": config.threads}),
        "tolerance": str(pair.policy.tolerance),
        OTHER_SETTINGS_KEY: compute_digest(other_settings, pair.min_offloaded, pair.xfail)[:12],
        "CPU": info.cpu.model if info else None,
        "goldens": summary.goldens_digest[:12],
        "goldrun": __version__,
    }
    return msgspec.Raw(msgspec.json.encode({key: value for key, value in values.items() if value}))
