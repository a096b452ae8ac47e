"""The compare job, which compares each dump of a shard with its golden."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from goldrun.analysis.noise.comparator import Comparator
from goldrun.base.errors import GoldrunError, describe_error
from goldrun.comparison.diagnosis import diagnose_failures
from goldrun.comparison.outputs import compare_outputs
from goldrun.comparison.tensors import DetailLevel
from goldrun.jobs.repeats import mark_nondeterministic
from goldrun.pipeline.results.batch_files import load_run_result
from goldrun.pipeline.results.directories import (
    ResultsDirectory,
    RunDirectory,
    load_record,
    save_record,
)
from goldrun.pipeline.results.ownership import remove_dumps
from goldrun.pipeline.results.stages import (
    Batch,
    CaseErrorKind,
    CaseStage,
    EvaluatedCase,
    ExecutedCase,
    JobResult,
    JobSpec,
    Task,
)
from goldrun.runtimes.worker import WorkerCache
from goldrun.storage.factory import open_store
from goldrun.storage.manifest import EXPECTED, INPUT
from goldrun.storage.reading import StoredCases
from goldrun.tensors.hdf5.read import TensorFile
from goldrun.tensors.values import Value

FAILURE_DETAILS = DetailLevel(for_passes=False)


def main(run: RunDirectory, job: str, output_path: Path) -> None:
    """Evaluate the dumps of `job`, write the result to `output_path`, and delete unneeded dumps."""
    shard = load_record(run.get_shard_path(job), JobSpec)
    with WorkerCache() as workers:
        evaluator = ShardEvaluator(shard, run, workers)
        save_record(output_path, evaluator.evaluate_cases(load_run_result(run, job, shard)))
    # Dumps are deleted last, so that the retry of a killed job still finds them.
    remove_dumps(evaluator.unneeded_dumps)


class ShardEvaluator:
    """Evaluates the executed cases of a shard against their goldens."""

    def __init__(self, shard: JobSpec, run: RunDirectory, workers: WorkerCache) -> None:
        self._tasks, self._run, self._workers = shard.tasks, run, workers
        self._store = open_store(shard.options.goldens)
        self._results = ResultsDirectory(shard.options.results)
        self._keep_passing = shard.options.keep_dumps == "all"
        self.unneeded_dumps: list[str] = []

    def evaluate_cases(self, run_result: JobResult) -> JobResult:
        """Return `run_result` with each executed case evaluated or blocked."""
        batches = map(self._evaluate_batch, self._tasks, run_result.batches, strict=True)
        return JobResult(list(batches))

    def _evaluate_batch(self, task: Task, batch: Batch) -> Batch:
        """Return `batch` with its dumps compared, and details added to its worst failure."""
        # Unless the run job replaced the task's cached dumps, their cached verdicts are valid too.
        is_reused = batch.info is not None and batch.info == task.batch.info
        with self._create_comparator(task, batch) as comparator:
            results = [
                self._evaluate_case(task, stage, comparator, is_reused)
                if isinstance(stage, (ExecutedCase, EvaluatedCase))
                else stage
                for stage in (task.batch if is_reused else batch).results
            ]
        # Expensive statistics are computed only for the case that the report shows.
        failed_cases = (
            stage for stage in results if isinstance(stage, EvaluatedCase) and stage.failed
        )
        if worst_case := max(failed_cases, key=EvaluatedCase.get_severity, default=None):
            with suppress(GoldrunError, OSError):  # the verdict is valid without them
                results[results.index(worst_case)] = self._add_details(task, worst_case, comparator)
        compare_key = "" if comparator.simulation_failed else batch.compare_key
        return replace(batch, compare_key=compare_key, results=results)

    def _create_comparator(self, task: Task, batch: Batch) -> Comparator:
        """Create a comparator with the metadata of the possibly cached run that wrote `batch`."""
        assert task.original is not None
        cases = StoredCases(self._store, task.batch.model)
        return Comparator(
            task.policy,
            task.runnable,
            task.original,
            task.reference,
            cases,
            self._run.noisy_models,
            self._results.noise,
            self._workers,
            runtime_metadata=batch.info.runtime_metadata if batch.info else None,
        )

    def _add_details(
        self, task: Task, result: EvaluatedCase, comparator: Comparator
    ) -> EvaluatedCase:
        """Return `result` with the details of each failed output."""
        case, dump, model = result.case, result.dump, task.batch.model
        golden = self._store.open_tensor_file(
            model, case.name, EXPECTED, case.expected
        ).read_values()
        candidate = _read_verified_dump(
            self._results.get_dump_path(task.batch.target, model, case.name), dump.sha256
        )
        detailed_verdicts = compare_outputs(golden, candidate, comparator.policy, FAILURE_DETAILS)
        verdicts = tuple(
            replace(verdict, details=detailed_verdict.details if verdict.status == "fail" else None)
            for verdict, detailed_verdict in zip(result.verdicts, detailed_verdicts, strict=True)
        )
        return replace(result, verdicts=verdicts)

    def _evaluate_case(
        self,
        task: Task,
        result: ExecutedCase | EvaluatedCase,
        comparator: Comparator,
        is_reused: bool,
    ) -> CaseStage:
        """Verify the golden of `result`, and compare its dump unless it has verdicts."""
        case, dump, model = result.case, result.dump, task.batch.model
        path = self._results.get_dump_path(task.batch.target, model, case.name)
        step: CaseErrorKind = "golden"
        try:
            if is_reused:  # a run job verifies each input that it reads
                self._store.open_tensor_file(model, case.name, INPUT, case.input)
            file = self._store.open_tensor_file(model, case.name, EXPECTED, case.expected)
            if isinstance(result, ExecutedCase):
                golden, step = file.read_values(), "setup"
                candidate = (
                    golden
                    if dump.sha256 == case.expected
                    else _read_verified_dump(path, dump.sha256)
                )
                verdicts = comparator.compare_case(case.name, golden, candidate)
                verdicts = [
                    mark_nondeterministic(verdict, dump, task.policy) for verdict in verdicts
                ]
                if any(verdict.fault for verdict in verdicts):
                    verdicts = diagnose_failures(verdicts, golden, candidate, comparator.policy)
                result = EvaluatedCase(case, dump, tuple(verdicts))
        except Exception as error:  # an error in one case must not abort the others
            return result.with_error(step, describe_error(error))
        if self._keep_passing or result.failed:
            return result
        self.unneeded_dumps.append(path)
        return replace(result, dump=replace(dump, kept=False))


def _read_verified_dump(path: str, sha256: str) -> list[Value]:
    """Return the values in the dump at `path`, or raise GoldrunError if its hash differs."""
    file = TensorFile(path)
    if file.compute_sha256() != sha256:
        raise GoldrunError(f"the dump {path} changed after it was written. Run again")
    return file.read_values()
