"""Collection of the results of a check's jobs, including jobs that did not finish."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from goldrun.base.errors import GoldrunError
from goldrun.pipeline.results.adjustments import allow_quantization_noise, widen_proposals
from goldrun.pipeline.results.batch_files import (
    AnyBatch,
    index_batches,
    load_batch,
    load_run_result,
)
from goldrun.pipeline.results.directories import ResultsDirectory, RunDirectory, load_record
from goldrun.pipeline.results.records import CheckPlan, Pair, ReferenceRerun
from goldrun.pipeline.results.stages import (
    Batch,
    BlockedCase,
    Case,
    CaseResult,
    EvaluatedCase,
    JobSpec,
    PlannedCase,
    RunInfo,
)
from goldrun.runtimes.offload import Offload
from goldrun.runtimes.precision import get_precision_preset
from goldrun.storage.edge_case_spec import EDGE_CASE_PREFIX

UNFINISHED_MESSAGE = (
    "its job did not finish: the run was interrupted, or the job failed on every try"
)
LARGE_CASE_BYTES = 500_000
MAX_SIMILAR_ERROR_RATIO = 2


@dataclass(frozen=True)
class PairResults:
    """Holds every planned case of a pair, in order. Each has verdicts or an error."""

    pair: Pair
    results: list[CaseResult]
    info: dict[str, RunInfo]  # by case

    def get_latest_info(self) -> RunInfo | None:
        """Return the metadata of the latest run that loaded the model."""
        infos = (info for info in self.info.values() if info.runtime_metadata)
        return max(infos, key=lambda info: info.timestamp, default=None)

    def count_runs(self) -> Counter[str]:
        """Return how many cases with a dump or a runtime error each run has executed, by name."""
        return Counter(
            self.info[result.case.name].run_name
            for result in self.results
            if result.dump or (result.error and result.error.kind == "run")
        )

    def get_min_offload(self) -> Offload | None:
        """Return the smallest offload that any of the pair's jobs reported."""
        offloads = (info.offload for info in self.info.values() if info.offload)
        return min(offloads, key=lambda offload: offload.share, default=None)

    def find_worst_failure(self) -> EvaluatedCase | None:
        """Return the failed case with the highest severity, or None if there is none."""
        return max(self._list_failures(), key=EvaluatedCase.get_severity, default=None)

    def select_failure_to_explain(self) -> EvaluatedCase | None:
        """Return the worst failure, or a smaller similar one, as a search loads all tensors."""
        worst = self.find_worst_failure()
        if worst is None or worst.case.size < LARGE_CASE_BYTES:
            return worst
        # An edge case's zeros and single elements would mask a node's error.
        regular_cases = (
            result
            for result in self._list_failures()
            if not result.case.name.startswith(EDGE_CASE_PREFIX)
        )
        similar_cases = (result for result in regular_cases if _have_similar_errors(result, worst))
        return min([worst, *similar_cases], key=lambda result: result.case.size)

    def _list_failures(self) -> list[EvaluatedCase]:
        """Return the failed cases that the baseline does not cover, or else all failed cases."""
        failed = [
            result for result in self.results if isinstance(result, EvaluatedCase) and result.failed
        ]
        if not self.pair.baseline:
            return failed
        return list(filter(self.pair.has_new_failure, failed)) or failed


def _get_output_errors(case: EvaluatedCase) -> dict[str, float]:
    """Map each failed output to its relative L2 error, or 0 for a nonfinite mismatch."""
    failed = (verdict for verdict in case.verdicts if verdict.status == "fail")
    return {verdict.output: 0 if verdict.misplaced else verdict.rel_l2 or 0 for verdict in failed}


def _have_similar_errors(result: EvaluatedCase, other: EvaluatedCase) -> bool:
    """Return whether both cases fail in the same outputs, with errors of similar magnitude."""
    errors, other_errors = _get_output_errors(result), _get_output_errors(other)
    return errors.keys() == other_errors.keys() and all(
        other_errors[name] / MAX_SIMILAR_ERROR_RATIO
        < error
        < other_errors[name] * MAX_SIMILAR_ERROR_RATIO
        for name, error in errors.items()
    )


def group_batches_by_pair(run: RunDirectory) -> dict[tuple[str, str], list[AnyBatch]]:
    """Return all result batches of `run`, keyed by (target, model)."""
    batches: dict[tuple[str, str], list[AnyBatch]] = defaultdict(list)
    for batch in _iter_batches(run):
        batches[batch.target, batch.model].append(batch)
    return batches


def _iter_batches(run: RunDirectory) -> Iterator[AnyBatch]:
    """Yield the batches that needed no job, then each job's, even if it is unfinished."""
    yield from index_batches(run.finished_batches)
    for job in run.list_shard_names():
        if run.get_verdicts_path(job).exists():
            yield from index_batches(run.get_verdicts_path(job))
        else:
            yield from load_run_result(
                run, job, load_record(run.get_shard_path(job), JobSpec)
            ).batches


def collect_results(
    run: RunDirectory, plan: CheckPlan, target: str | None = None
) -> Iterator[PairResults]:
    """Yield the results of each pair in `plan`, limited to `target` if it is given."""
    batches = group_batches_by_pair(run)

    def take_batches(pair: Pair) -> list[Batch]:
        """Remove the batches of `pair` from `batches`, and return them decoded."""
        return list(map(load_batch, batches.pop((pair.target, pair.model), ())))

    stale_messages = {
        rerun.pair.model: _find_stale_cases(rerun, take_batches(rerun.pair))
        for rerun in plan.reference_reruns
    }
    for pair in plan.pairs:
        if target in (None, pair.target):
            yield _assemble_results(pair, take_batches(pair), stale_messages.get(pair.model, {}))


def _find_stale_cases(rerun: ReferenceRerun, batches: list[Batch]) -> dict[str, str]:
    """Return a message for each case whose golden the changed reference did not reproduce."""
    messages = {}
    for result in _assemble_results(rerun.pair, batches, {}).results:
        message = rerun.stale_messages[result.case.name]
        if result.error:
            reason = result.error.message
            messages[result.case.name] = f"{message}. The reference could not be rerun: {reason}"
        elif result.failed or any(verdict.inconclusive for verdict in result.verdicts):
            messages[result.case.name] = message
    return messages


def _assemble_results(
    pair: Pair, batches: list[Batch], stale_messages: dict[str, str]
) -> PairResults:
    """Return a result for each planned case, with errors for stale or unfinished ones."""
    by_name = {result.case.name: result for batch in batches for result in batch.results}
    info = {
        result.case.name: batch.info for batch in batches if batch.info for result in batch.results
    }
    is_variant = bool(pair.runnable and pair.runnable.variant)
    results: list[CaseResult] = []
    for name in pair.cases:
        stage = by_name.get(name) or PlannedCase(Case(name))
        if name in stale_messages:
            results.append(stage.with_error("stale", stale_messages[name]))
        elif not isinstance(stage, (EvaluatedCase, BlockedCase)):
            results.append(stage.with_error("unfinished", UNFINISHED_MESSAGE))
        elif is_variant and name in info:
            results.append(allow_quantization_noise(stage, info[name]))
        else:
            results.append(stage)
    # The explanation and the report use the tolerance that the compare job used.
    latest_info = PairResults(pair, results, info).get_latest_info()
    preset = get_precision_preset(latest_info.runtime_metadata if latest_info else {})
    build = pair.build or (latest_info.build if latest_info else None)
    pair = msgspec.structs.replace(pair, policy=pair.policy.with_precision(preset), build=build)
    return PairResults(pair, widen_proposals(results, pair.policy), info)


def load_last_check(results: ResultsDirectory) -> tuple[CheckPlan, list[PairResults]]:
    """Return the last check's plan and results, or raise GoldrunError if unavailable."""
    with suppress(OSError, msgspec.DecodeError):
        if run := results.find_last_check():
            plan = load_record(run.plan, CheckPlan)
            return plan, list(collect_results(run, plan))
    raise GoldrunError(f"{results.root} holds no check. Run `goldrun check` first")
