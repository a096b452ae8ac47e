"""The planner that decides which goldens to record, restore or regenerate."""

from collections import defaultdict
from contextlib import suppress

from msgspec.structs import replace

from goldrun.base.errors import GoldrunError
from goldrun.comparison.tolerance import Policy
from goldrun.config.project import REFERENCE, ConfigError, Model, Project, Target
from goldrun.config.request import Request
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.pipeline.plan.run_plan import Job, RunPlan
from goldrun.pipeline.plan.shards import Capacity, Workload, estimate_resources, split_into_shards
from goldrun.pipeline.record.tasks import RecordedCase, RecordPlan, RecordShard, RecordTask
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.storage.case_specs import (
    CALL_CASES,
    NEW_EDGE_CASES,
    CaseSpec,
    compute_settings_key,
    hash_reference_sources,
    list_case_specs,
    list_multi_call_cases,
)
from goldrun.storage.edge_case_spec import EDGE_CASE_PREFIX
from goldrun.storage.factory import open_store
from goldrun.storage.manifest import Manifest, NewerFormatError


class RecordPlanner:
    def __init__(
        self, project: Project, fingerprints: Fingerprints, capacity: Capacity, request: Request
    ) -> None:
        self._project, self._fingerprints, self._capacity = project, fingerprints, capacity
        self._request, self._store = request, open_store(project.options.goldens)
        self._workloads: list[Workload[RecordTask]] = []
        self._existing_case_count = 0
        self._stale_models: list[str] = []
        self._models_without_cases: list[str] = []

    def create_plan(self, run_id: str) -> RunPlan:
        """Return the record jobs for the selected models, and the errors of unplannable ones."""
        options, request, errors = self._project.options, self._request, []
        for model in self._project.select_models(request.models):
            try:
                self._plan_model(model)
            except NewerFormatError, ConfigError:
                raise
            except GoldrunError as error:
                errors.append(RecordedCase(model.name, "", "error", str(error)))
        plan = RunPlan(ResultsDirectory(options.results).get_run("record", run_id))
        in_place = not (request.replace or request.regenerate)
        for shard in split_into_shards(self._workloads, self._capacity):
            tasks = [replace(load.task, cases=load.task.cases[span]) for load, span in shard]
            target, paths = shard[0][0].target, [task.runnable.file.path for task in tasks]
            job = Job(
                "record_shard", estimate_resources(shard), target.conda, list(dict.fromkeys(paths))
            )
            plan.add_job(target.name, job, RecordShard(options, in_place, tasks))
        plan.cases_to_run = sum(workload.case_count for workload in self._workloads)
        plan.overview = RecordPlan(
            options,
            request,
            [*plan.jobs],
            errors,
            self._existing_case_count,
            self._stale_models,
            self._models_without_cases,
        )
        return plan

    def _plan_model(self, model: Model) -> None:
        """Add workloads for the cases of `model` that must be recorded or confirmed."""
        manifest = self._store.read_manifest(model.name)
        cases = list_case_specs(model, manifest, self._fingerprints.cache)
        due_cases = [case for case in cases if self._is_due(model, case)]
        unconfirmed = self._find_unconfirmed(cases, due_cases, manifest)
        if unconfirmed:
            self._add_workload(model, model.reference, unconfirmed, manifest, only_confirms=True)
        self._existing_case_count += len(cases) - len(due_cases) - len(unconfirmed)
        if sum(case.is_stale for case in cases) > len(unconfirmed):
            self._stale_models.append(model.name)
        if not cases:
            self._models_without_cases.append(model.name)
        if self._needs_edge_case_search(model, manifest, cases, due_cases):
            due_cases = [
                c
                for c in due_cases
                if not c.is_edge_case or (c.golden and not self._request.replace)
            ]
            due_cases.append(CaseSpec(NEW_EDGE_CASES, compute_settings_key(model)))
        trigger = self._select_multi_call_trigger(model, cases, due_cases)
        by_target = defaultdict(list)
        for case in due_cases:
            if self._request.replace:
                case = replace(case, golden=None)
            recording = manifest.recordings.get(case.golden.recording) if case.golden else None
            by_target[recording.target if recording else REFERENCE].append(case)
        for name, target_cases in by_target.items():
            # An approved golden came from a target, so that target regenerates it.
            targets = (
                t for t in self._project.targets if t.name == name and model.get_runtime_config(t)
            )
            target = next(targets, model.reference)
            self._add_workload(model, target, target_cases, manifest, trigger)

    def _find_unconfirmed(
        self, cases: list[CaseSpec], due_cases: list[CaseSpec], manifest: Manifest
    ) -> list[CaseSpec]:
        """Return the cases whose Python reference changed, and may still match their goldens."""
        if self._request.replace or self._request.regenerate:
            return []
        due_names = {case.name for case in due_cases}
        return [
            case
            for case in cases
            if case.changed_sources and case.name not in due_names
            if case.golden and case.golden.recording in manifest.recordings
        ]

    def _select_multi_call_trigger(
        self, model: Model, cases: list[CaseSpec], due_cases: list[CaseSpec]
    ) -> str:
        """Return the case whose job should also record the missing multi-call cases, or ""."""
        if self._request.regenerate or not list_multi_call_cases(model):
            return ""
        if any(case.name in CALL_CASES for case in cases):
            return ""
        new_names = (case.name for case in due_cases if self._request.replace or not case.golden)
        return next((name for name in new_names if name in (cases[0].name, NEW_EDGE_CASES)), "")

    def _needs_edge_case_search(
        self, model: Model, manifest: Manifest, cases: list[CaseSpec], due_cases: list[CaseSpec]
    ) -> bool:
        """Return whether the edge cases of `model` are missing, outdated or being replaced."""
        if model.edge_case_filter is None or self._request.regenerate:
            return False
        if self._request.replace:  # a replaced edge case must be validated again
            if manifest.edges is not None and any(case.seed is not None for case in due_cases):
                return True
            return any(case.is_edge_case for case in due_cases)
        if manifest.edges is None or any(case.is_edge_case and not case.golden for case in cases):
            return True
        is_outdated = manifest.edges.settings != compute_settings_key(model)
        return is_outdated and not any(case.is_stale for case in cases)

    def _is_due(self, model: Model, case: CaseSpec) -> bool:
        """Return whether the request requires running `case`."""
        golden, request = case.golden, self._request
        if request.regenerate:
            return bool(golden and not golden.imported)
        if request.replace:
            is_requested = bool(request.models) or request.replace.all
            return bool(golden and (case.is_stale or (is_requested and not golden.imported)))
        if golden is None or (
            model.stores_intermediate_tensors and case.lacks_intermediate_tensors
        ):
            return True
        return not self._store.has_files(model.name, case.name, golden.get_file_hashes())

    def _add_workload(
        self,
        model: Model,
        target: Target,
        cases: list[CaseSpec],
        manifest: Manifest,
        multi_call_trigger: str = "",
        only_confirms: bool = False,
    ) -> None:
        """Queue a task that records `cases` on `target`, or only confirms their goldens."""
        if (runtime_config := model.get_runtime_config(target)) is None:
            raise ConfigError(
                f"the reference cannot run {model.path}. Give that model its own `reference`"
            )
        runnable = self._fingerprints.get_runnable(model, target)
        task = RecordTask(
            model,
            runnable,
            runtime_config,
            self._fingerprints.resolve_build(runtime_config, target).key,
            Policy(model.tolerance or self._project.tolerance, model.outputs),
            cases,
            manifest.recipes,
            self._list_reserved_names(model, manifest),
            hash_reference_sources(model, self._fingerprints.cache),
            multi_call_trigger,
            only_confirms,
        )
        workload = Workload(task, model, target, len(cases), runnable.file.size)
        workload.case_seconds = next((r.seconds for r in manifest.recordings.values()), None)
        if self._capacity.remote:  # only a scheduler uses the estimate, and graphs are slow to read
            workload.tensor_bytes = _estimate_case_bytes(model)
        self._workloads.append(workload)

    def _list_reserved_names(self, model: Model, manifest: Manifest) -> list[str]:
        """Return the existing case names that a new edge case must not reuse."""
        replaces = self._request.replace
        retained = [name for name, case in manifest.cases.items() if not (replaces and case.edge)]
        return [name for name in (*retained, *model.cases) if name.startswith(EDGE_CASE_PREFIX)]


def _estimate_case_bytes(model: Model) -> int:
    """Return the size of the model's largest seed case, or 0 if it cannot be inferred."""
    from goldrun.analysis.inputs.sizes import estimate_max_case_bytes
    from goldrun.pipeline.record.case_inputs import CaseInputs

    with suppress(GoldrunError):  # the model's job reports the error
        inputs = CaseInputs(model)
        return estimate_max_case_bytes(inputs.graph, inputs.input_spec, model.seeds)
    return 0
