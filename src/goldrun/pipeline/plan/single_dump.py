"""Planning of a single dump that was requested by its path."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.base.hashes import compute_digest, hash_file
from goldrun.config.project import Project
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.pipeline.plan.run_plan import Job
from goldrun.pipeline.plan.shards import Workload, estimate_resources
from goldrun.pipeline.plan.store_scan import StoreScanner
from goldrun.pipeline.results.batch_files import load_batch
from goldrun.pipeline.results.collect import group_batches_by_pair
from goldrun.pipeline.results.dependencies import DependencySnapshots
from goldrun.pipeline.results.directories import (
    ResultsDirectory,
    RunDirectory,
    load_record,
    save_record,
)
from goldrun.pipeline.results.stages import Batch, BlockedCase, JobResult, JobSpec, Task
from goldrun.storage.factory import open_store
from goldrun.storage.manifest import INPUT

JOB_NAME = "dump"


@dataclass(frozen=True)
class DumpPlan:
    directory: RunDirectory
    path: Path
    job: Job
    shard: JobSpec

    def is_up_to_date(self) -> bool:
        """Return whether the existing dump was produced by an identical task."""
        with suppress(OSError, msgspec.DecodeError):
            (previous_batch,) = load_record(
                self.directory.get_dump_list_path(JOB_NAME), JobResult
            ).batches
            (previous_task,) = load_record(self.directory.get_shard_path(JOB_NAME), JobSpec).tasks
            (task,) = self.shard.tasks
            snapshots = DependencySnapshots(ResultsDirectory(self.shard.options.results))
            is_same_case = (
                previous_task.batch.results[0].case.input == task.batch.results[0].case.input
            )
            if is_same_case and snapshots.can_reuse(previous_batch, task.batch.run_key):
                dump = previous_batch.results[0].get_dump()
                return dump is not None and dump.sha256 == hash_file(self.path)
        return False

    def write(self) -> None:
        """Save the job, and also its shard unless the existing dump is up to date."""
        if not self.is_up_to_date():
            self.directory.get_dump_list_path(JOB_NAME).unlink(missing_ok=True)
            save_record(self.directory.get_shard_path(JOB_NAME), self.shard)
        save_record(self.directory.jobs, {JOB_NAME: self.job})


def plan_dump(
    project: Project, fingerprints: Fingerprints, names: tuple[str, str, str]
) -> DumpPlan:
    """Return the plan to dump one case. `names` is (target, model, case)."""
    target_name, model_name, case_name = names
    target = project.select_targets((target_name,))[0]
    model = project.select_models((model_name,))[0]
    if (runtime_config := model.get_runtime_config(target)) is None:
        raise GoldrunError(f"the target '{target.name}' does not run {model.name}")
    store = open_store(project.options.goldens)
    scanner = StoreScanner(project, fingerprints, store)
    stages = {stage.case.name: stage for stage in scanner.scan_model(model).results}
    if (result := stages.get(case_name)) is None:
        raise GoldrunError(
            f"{model.name} has no case '{case_name}'. {suggest_name(case_name, stages)}"
        )
    if isinstance(result, BlockedCase):
        raise GoldrunError(f"{model.name} {case_name}: {result.error.message}")
    build = fingerprints.resolve_build(runtime_config, target)
    runnable = fingerprints.get_runnable(model, target)
    run_key = fingerprints.compute_run_key(
        fingerprints.compute_setup_key(model, target), runtime_config, build.key
    )
    batch = Batch(target.name, model.name, run_key, "", [result])
    task = Task(batch, runnable, runtime_config, project.build_policy(model, target))
    workload = Workload(task, model, target, 1, runnable.file.size, tensor_bytes=result.case.size)
    stored_inputs = store.list_rule_inputs([(model.name, case_name)], INPUT)
    resources = estimate_resources([(workload, slice(0, 1))])
    results = ResultsDirectory(project.options.results)
    return DumpPlan(
        get_dump_run_directory(results, names),
        Path(results.get_dump_path(*names)),
        Job("run", resources, target.conda, [runnable.file.path], stored_inputs),
        JobSpec(project.options, [task], [build]),
    )


def get_dump_run_directory(results: ResultsDirectory, names: tuple[str, str, str]) -> RunDirectory:
    """Return the private run directory for the dump of `names` (target, model, case)."""
    return RunDirectory(results.private / "dumps" / compute_digest(names))


def iter_known_dumps(results: ResultsDirectory) -> Iterator[str]:
    """Yield the dump paths of the last check and of individually requested dumps."""
    batches: list[Batch] = []
    for directory in (results.private / "dumps").glob("*"):
        with suppress(msgspec.DecodeError):  # of another version
            batches += (
                task.batch
                for task in load_record(
                    RunDirectory(directory).get_shard_path(JOB_NAME), JobSpec
                ).tasks
            )
    with suppress(msgspec.DecodeError):  # of another version
        pair_batches = (
            group_batches_by_pair(run).values() if (run := results.find_last_check()) else ()
        )
        batches += (load_batch(entry) for entries in pair_batches for entry in entries)
    for batch in batches:
        yield from (
            results.get_dump_path(batch.target, batch.model, stage.case.name)
            for stage in batch.results
        )
