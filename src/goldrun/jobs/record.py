"""The record job, which runs a shard on the reference and commits its goldens atomically."""

import functools
from pathlib import Path

from msgspec.structs import replace

from goldrun.base.errors import GoldrunError, describe_error
from goldrun.pipeline.record.confirmation import confirm_goldens
from goldrun.pipeline.record.recorder import Recorder
from goldrun.pipeline.record.reference import Reference
from goldrun.pipeline.record.tasks import RecordedCase, RecordShard
from goldrun.pipeline.results.directories import RunDirectory, load_record, save_record
from goldrun.runtimes.worker import WorkerCache
from goldrun.storage.factory import open_store
from goldrun.storage.manifest import EdgeCaseList
from goldrun.storage.store import DISK_FULL_ERRNOS, Transaction

REASON = "there was no golden"


def main(run: RunDirectory, job: str, output_path: Path) -> None:
    """Record the shard of `job`, and save the outcome of each case to `output_path`."""
    shard = load_record(run.get_shard_path(job), RecordShard)
    try:
        cases = record_shard(shard, run)
    except GoldrunError as error:
        cases = [
            case for task in shard.tasks for case in task.fail_cases(str(error), could_not_run=True)
        ]
    save_record(output_path, cases)


def record_shard(shard: RecordShard, run: RunDirectory) -> list[RecordedCase]:
    """Record the cases of `shard` in one transaction, and return the outcome of each."""
    store = open_store(shard.options.goldens)
    destination = store if shard.in_place else open_store(run.scratch_store)
    cases, edge_lists = [], {}
    with (
        WorkerCache(run.timeouts) as workers,
        run.progress.open("ab", buffering=0) as progress_file,
        destination.begin_change("record", REASON) as transaction,
    ):
        report_progress = functools.partial(progress_file.write, b".")
        for task in shard.tasks:
            reference = Reference(task, workers, run.root)
            try:
                if task.only_confirms:
                    cases += confirm_goldens(reference, store, report_progress)
                    continue
                recorder = Recorder(reference, transaction, store, shard.in_place)
                model_cases, edge_list = recorder.record_cases(report_progress)
                cases += model_cases
                if edge_list:
                    edge_lists[task.model.name] = edge_list
            except Exception as error:  # one model's failure must not abort the other models
                if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
                    raise
                cases += task.fail_cases(describe_error(error))
        return _commit_cases(transaction, cases, edge_lists)


def _commit_cases(
    transaction: Transaction, cases: list[RecordedCase], edge_lists: dict[str, EdgeCaseList]
) -> list[RecordedCase]:
    """Commit the edits of `cases`, and return the cases without them. A rejection is an error."""
    rejections = transaction.commit([case.edit for case in cases if case.edit], edge_lists)
    return [
        RecordedCase(case.model, case.name, "error", rejections[case.model, case.name])
        if (case.model, case.name) in rejections
        else replace(case, edit=None)
        for case in cases
    ]
