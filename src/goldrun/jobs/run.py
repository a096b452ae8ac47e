"""The run job, which runs each case's stored input on a target and dumps the outputs."""

import platform
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.hashes import compute_digest
from goldrun.base.host import get_cpu_info, get_timestamp
from goldrun.jobs.identity import JobIdentity
from goldrun.jobs.repeats import Repeater, select_cases_to_repeat
from goldrun.pipeline.results.directories import (
    ResultsDirectory,
    RunDirectory,
    load_record,
    save_record,
)
from goldrun.pipeline.results.ownership import clear_dump_path, get_dump_stat_key
from goldrun.pipeline.results.stages import (
    Batch,
    BlockedCase,
    CaseError,
    CaseErrorKind,
    CaseStage,
    Dump,
    ExecutedCase,
    JobResult,
    JobSpec,
    RunInfo,
    Task,
)
from goldrun.pipeline.split.inventory import read_operator_inventory
from goldrun.runtimes.precision import get_precision_preset
from goldrun.runtimes.retries import TargetSkippedError
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import Worker, WorkerCache
from goldrun.storage.factory import open_store
from goldrun.storage.manifest import EXPECTED, INPUT
from goldrun.storage.store import GoldenStore
from goldrun.tensors.hdf5.write import write_values


def main(run: RunDirectory, job: str, output_path: Path) -> None:
    """Execute the cases in the shard of `job`, and save the results to `output_path`."""
    save_record(output_path, execute_cases(load_record(run.get_shard_path(job), JobSpec), run))


def execute_cases(shard: JobSpec, run: RunDirectory) -> JobResult:
    """Run each task of `shard` on its target, and return its cases as executed or blocked."""
    batches = []
    store, results = open_store(shard.options.goldens), ResultsDirectory(shard.options.results)
    timeout_directory = run.timeouts / compute_digest(shard.tasks[0].batch.target)[:16]
    identity = JobIdentity(shard, results)
    with (
        WorkerCache(timeout_directory) as workers,
        run.progress.open("ab", buffering=0) as progress_file,
    ):
        for task in shard.tasks:
            if not run.jobs.exists():
                raise GoldrunError("a later run has superseded this one")
            if batch := _resolve_without_running(task, identity):
                batches.append(batch)
                continue
            executor = TaskExecutor(task, workers.get_worker(task.runtime_config), store, results)
            batches.append(executor.execute_all(lambda: progress_file.write(b"."), run.root.name))
            identity.add_dependencies(task, executor.session)
    return JobResult(identity.add_keys(shard.tasks, batches))


def _resolve_without_running(task: Task, identity: JobIdentity) -> Batch | None:
    """Return the outcome of a task that this host cannot run, or whose cached dumps are valid."""
    try:
        is_reusable = identity.can_reuse(task)
    except GoldrunError as error:
        return replace(task.batch, run_key="", results=_block_cases(task, str(error)), info=None)
    return task.batch.drop_verdicts() if is_reusable else None


def _block_cases(task: Task, message: str) -> list[CaseStage]:
    """Return every case of `task` as blocked by a setup error, without a dump."""
    return [BlockedCase(stage.case, CaseError("setup", message)) for stage in task.batch.results]


class TaskExecutor:
    """Executes the cases of one task, and writes their outputs as dumps."""

    def __init__(
        self, task: Task, worker: Worker, store: GoldenStore, results: ResultsDirectory
    ) -> None:
        self._task, self._store, self._results = task, store, results
        self.session = Session(worker, task.runnable)
        self._has_directory, self._cases_to_repeat = False, select_cases_to_repeat(task)

    def execute_all(self, report_progress: Callable[[], object], run_name: str) -> Batch:
        """Execute every case of the task, and call `report_progress` after each."""
        task, session = self._task, self.session
        results = []
        for stage in task.batch.results:
            results.append(self._execute_case(stage))
            report_progress()
        try:
            task.runnable.file.check_unchanged()
        except (GoldrunError, OSError) as error:
            results = _block_cases(task, describe_error(error))
        info = RunInfo(
            session.runtime_metadata,
            platform.node(),
            get_cpu_info(),
            get_timestamp(),
            session.prepare_seconds,
            session.offload,
            task.operators or read_operator_inventory(task.runnable, self._results.operators),
            run_name,
        )
        return replace(task.batch, results=results, info=info)

    def _execute_case(self, stage: CaseStage) -> CaseStage:
        """Return `stage` as executed or blocked. A case with no golden only loads the model."""
        case, earlier_retries = stage.case, self.session.retries
        batch, session = self._task.batch, self.session
        path = self._results.get_dump_path(batch.target, batch.model, case.name)
        step: CaseErrorKind = "setup"
        try:
            clear_dump_path(path)
            if not case.input:
                step = "run"
                session.load()
                return stage
            step = "golden"
            inputs = self._store.open_tensor_file(
                batch.model, case.name, INPUT, case.input
            ).read_values()
            step = "run"
            outputs = session.run(inputs)
            dump = Dump("", session.run_seconds, device=session.device)
            if case.name in self._cases_to_repeat:
                step = "golden"
                file = self._store.open_tensor_file(batch.model, case.name, EXPECTED, case.expected)
                policy = self._task.policy.with_precision(
                    get_precision_preset(session.runtime_metadata)
                )
                repeater = Repeater(file.read_values(), outputs, policy)
                step = "run"
                repeater.repeat_inference(session, inputs)
                outputs = repeater.worst_outputs
                dump = replace(
                    dump,
                    repeats=repeater.repeat_count,
                    nondeterministic_outputs=repeater.nondeterministic_outputs,
                )
            step = "setup"
            if not self._has_directory:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                self._has_directory = True
            sha256, retries = write_values(path, outputs), session.retries - earlier_retries
            dump = replace(dump, sha256=sha256, stat_key=get_dump_stat_key(path), retries=retries)
            return ExecutedCase(case, dump)
        except TargetSkippedError as error:
            case_error = CaseError("abandoned", str(error))
        except Exception as error:  # an error in one model must not abort the others
            at_load = step == "run" and not session.has_loaded
            case_error = CaseError(step, describe_error(error), at_load=at_load)
        return BlockedCase(case, replace(case_error, retries=session.retries - earlier_retries))
