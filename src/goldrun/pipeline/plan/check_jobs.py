"""Creation of a check's jobs from its pending workloads."""

from msgspec.structs import replace

from goldrun.base.hashes import compute_digest
from goldrun.config.project import Model, Project, Target
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.pipeline.plan.run_plan import (
    ESTIMATED_EXPLAIN_SECONDS,
    ESTIMATED_SEARCH_COUNT,
    MAX_DECLARED_FILES,
    Job,
    Rule,
    RunPlan,
)
from goldrun.pipeline.plan.shards import (
    Capacity,
    Workload,
    WorkloadSlice,
    estimate_resources,
    split_into_shards,
)
from goldrun.pipeline.results.records import Pair
from goldrun.pipeline.results.stages import Batch, JobSpec, Task
from goldrun.storage.edge_case_spec import EDGE_CASE_PREFIX
from goldrun.storage.manifest import EXPECTED, INPUT
from goldrun.storage.store import GoldenStore

EXPLAIN_MODEL_COPIES = 4


class CheckJobBuilder:
    def __init__(self, project: Project, fingerprints: Fingerprints, store: GoldenStore) -> None:
        self._project, self._fingerprints = project, fingerprints
        self._options, self._store = project.options, store
        self.to_run: list[Workload[Task]] = []
        self.to_compare: list[Workload[Task]] = []
        self.failing_targets: set[str] = set()  # according to cached results

    def add_jobs(
        self, plan: RunPlan, capacity: Capacity, targets: list[Target], pairs: list[Pair]
    ) -> None:
        """Shard the pending workloads, and add the run, compare and explain jobs to `plan`."""
        plan.cases_to_run = sum(workload.case_count for workload in self.to_run)
        for shard in split_into_shards(self.to_run, capacity):
            self._add_shard(plan, "run", shard)
        for shard in split_into_shards(self.to_compare, capacity):
            self._add_shard(plan, "compare", shard)
        self._add_explain_jobs(plan, targets, pairs)

    def _add_shard(self, plan: RunPlan, rule: Rule, shard: list[WorkloadSlice[Task]]) -> None:
        """Add to `plan` one `rule` job for the cases in `shard`, with its `JobSpec`."""
        tasks, builds, fingerprints = [], {}, self._fingerprints
        for workload, case_slice in shard:
            task, target = workload.task, workload.target
            task = replace(task, batch=replace(task.batch, results=task.batch.results[case_slice]))
            if fingerprints.is_remote:
                placement_key = fingerprints.get_placement_key(workload.model, target)
                setup_key = compute_digest(
                    fingerprints.compute_setup_key(workload.model, target), placement_key
                )
                task = replace(task, setup_key=setup_key, fingerprint=target.fingerprint)
            elif rule == "run":
                build = fingerprints.resolve_build(task.runtime_config, target)
                builds[id(build)] = build
            tasks.append(task)
        target = shard[0][0].target
        job = Job(
            rule,
            estimate_resources(shard),
            target.conda,
            list(dict.fromkeys(task.runnable.file.path for task in tasks)),
            self._list_golden_files(tasks, INPUT),
            self._list_golden_files(tasks, EXPECTED),
        )
        spec = JobSpec(self._options, tasks, list(builds.values()), fingerprints.is_remote)
        plan.add_job(target.name, job, spec)

    def _list_golden_files(self, tasks: list[Task], file_name: str) -> list[str]:
        """Return each case's `file_name`, or each model's directory if there are too many."""
        batches = [
            task.batch for task in tasks if any(stage.case.input for stage in task.batch.results)
        ]
        if sum(len(batch.results) for batch in batches) > MAX_DECLARED_FILES:
            return self._store.list_model_rule_inputs(batch.model for batch in batches)
        cases = ((batch.model, stage.case.name) for batch in batches for stage in batch.results)
        return self._store.list_rule_inputs(cases, file_name)

    def _add_explain_jobs(self, plan: RunPlan, targets: list[Target], pairs: list[Pair]) -> None:
        """Add an explain job for each target that has a failure or has pending cases."""
        candidate_targets = {workload.target.name for workload in (*self.to_run, *self.to_compare)}
        candidate_targets |= self.failing_targets
        models = {model.name: model for model in self._project.models}
        search_count = max(self._options.explain or 0, ESTIMATED_SEARCH_COUNT)
        tensor_bytes = max((workload.tensor_bytes for workload in self.to_run), default=0)
        for target in targets:
            target_pairs = (pair for pair in pairs if pair.target == target.name)
            sizes = [
                (pair.runnable.file.size, pair.model) for pair in target_pairs if pair.runnable
            ]
            if self._options.explain != 0 and sizes and target.name in candidate_targets:
                size, name = max(sizes)
                workload = Workload(
                    None, models[name], target, search_count, EXPLAIN_MODEL_COPIES * size
                )
                workload.case_seconds, workload.tensor_bytes = (
                    ESTIMATED_EXPLAIN_SECONDS,
                    tensor_bytes,
                )
                resources = estimate_resources([(workload, slice(0, search_count))])
                plan.add_job(
                    target.name, Job("explain", resources, target.conda, target=target.name)
                )


def create_workload(pair: Pair, model: Model, target: Target, batch: Batch) -> Workload[Task]:
    """Return the task that runs `batch`, with the sizes that sharding needs."""
    assert pair.runnable is not None
    recordings = (
        recording
        for recording in pair.recordings
        if recording.model_sha256 == pair.runnable.file.sha256
    )
    operators = next((recording.parse_operators() for recording in recordings), ())
    task = Task(
        batch,
        pair.runnable,
        pair.runtime_config,
        pair.policy,
        pair.original,
        pair.reference,
        operators,
    )
    max_case_bytes = max(result.case.size for result in batch.results)
    workload = Workload(task, model, target, len(batch.results), pair.runnable.file.size)
    workload.tensor_bytes = max_case_bytes
    # Shape changes show only within a session, so one seed and the edge cases share a job.
    edge_case_count = sum(result.case.name.startswith(EDGE_CASE_PREFIX) for result in batch.results)
    workload.tail_case_count = edge_case_count + 1
    workload.noise_bytes = pair.original.file.size if pair.original else 0
    workload.noise_seconds = max(
        (recording.seconds or 0 for recording in pair.recordings), default=0
    )
    return workload
