"""The last job of a recording, which replaces or verifies goldens and sets the exit status."""

import functools

from goldrun.base.errors import EXIT_COULD_NOT_RUN, GoldrunError
from goldrun.base.files import write_atomically
from goldrun.config.request import Replacement
from goldrun.pipeline.record.scratch import ScratchStore
from goldrun.pipeline.record.tasks import RecordedCase, RecordPlan, RecordShard
from goldrun.pipeline.results.collect import UNFINISHED_MESSAGE
from goldrun.pipeline.results.directories import RunDirectory, load_record
from goldrun.pipeline.results.run_cleanup import remove_run_files
from goldrun.report import record_summary
from goldrun.storage.factory import open_store
from goldrun.storage.replacement import review_and_replace
from goldrun.storage.store import GoldenStore

NOT_STORED_MESSAGE = "its job succeeded, but the store does not list it. Run `goldrun record` again"


def main(run: RunDirectory) -> None:
    """Summarize the recording in `run`, apply a requested replacement, and store the status."""
    plan = load_record(run.plan, RecordPlan)
    request, store = plan.request, open_store(plan.options.goldens)
    scratch = ScratchStore(open_store(run.scratch_store), store)
    results = _collect_results(
        run, plan, scratch.scratch if request.replace or request.regenerate else store
    )
    errors = [result for result in results if result.status == "error"]
    status = max((EXIT_COULD_NOT_RUN if error.could_not_run else 1 for error in errors), default=0)
    if errors:
        write_atomically(run.errors, record_summary.format_all_errors(errors))
    error_lines = record_summary.format_error_summary(errors, run.errors)
    try:
        if request.regenerate:
            regenerated = list(scratch.compare_regenerated_cases())
            status = max(status, int(any(case.differing_files for case in regenerated)))
            lines = record_summary.format_regeneration_summary(regenerated, error_lines)
        elif request.replace and errors:
            lines = ["FAIL  Nothing was replaced", *error_lines]
        elif request.replace:
            lines = _replace_goldens(plan, request.replace, scratch)
        else:
            lines = record_summary.format_record_summary(store, plan, results, error_lines)
    except GoldrunError as error:
        lines, status = [f"goldrun: {error}"], EXIT_COULD_NOT_RUN
    remove_run_files(run, run.scratch_store)
    run.write_outcome("\n".join(lines), status)


def _replace_goldens(
    plan: RecordPlan, replacement: Replacement, scratch: ScratchStore
) -> list[str]:
    """Replace goldens with those in the `scratch` store, and return the summary lines."""
    if proposals := scratch.create_proposals(replacement.reason):
        return review_and_replace(
            scratch.project_store,
            plan.options,
            proposals,
            "replace",
            replacement.reason,
            replacement.dry_run,
            scratch.read_edge_case_lists(),
        )
    if plan.request.models or replacement.all:
        return ["There is no recorded golden to replace"]
    return ["No golden is stale. To replace others, give --model GLOB or --all"]


def _collect_results(run: RunDirectory, plan: RecordPlan, store: GoldenStore) -> list[RecordedCase]:
    """Return the outcome of each case. A recorded case that `store` lacks is an error."""
    results = list(plan.planning_errors)
    read_manifest = functools.lru_cache(1)(store.read_manifest)
    for job in plan.jobs:
        if not run.get_golden_list_path(job).exists():
            for task in load_record(run.get_shard_path(job), RecordShard).tasks:
                results += task.fail_cases(UNFINISHED_MESSAGE)
            continue
        for case in load_record(run.get_golden_list_path(job), list[RecordedCase]):
            if case.status == "error" or case.name in read_manifest(case.model).cases:
                results.append(case)
            else:
                results.append(RecordedCase(case.model, case.name, "error", NOT_STORED_MESSAGE))
    return results
