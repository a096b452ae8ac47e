"""The functions that the rules call: which jobs exist, and each job's files and resources."""

import functools
import math
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from goldrun.base.errors import GoldrunError
from goldrun.jobs.workflow.adapter import WorkflowAdapter
from goldrun.pipeline.plan import single_dump
from goldrun.pipeline.plan.run_plan import MAX_DECLARED_FILES, Job, RunPlan
from goldrun.pipeline.results.directories import (
    ResultsDirectory,
    RunDirectory,
    RunKind,
    load_record,
)

ESTIMATED_RESOURCES = ("mem_mb", "runtime")  # doubled with each retry
MEMORY_PER_CPU = "mem_mb_per_cpu"  # on Slurm it overrides mem_mb
# Substitutes for a dump job until the outer workflow has built its model.
PLACEHOLDER_JOB = Job("run", {"estimated_mem_mb": 1, "estimated_runtime": 1})


class RuleInputs:
    """Provides rule inputs from the coordinator, or on a cluster node from the stored plan."""

    python = sys.executable  # that runs the jobs

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        self._workflow = WorkflowAdapter(workflow)
        self._is_main, self.in_module = self._workflow.is_main, self._workflow.in_module
        self.models_exist = False
        self._results, self.results_pattern = ResultsDirectory("results"), ".+"
        self._dumps_before_check: list[single_dump.DumpPlan] = []
        if self._is_main:
            from goldrun.jobs.workflow.coordinator import Coordinator

            self._coordinator = Coordinator(self._workflow, config)
            self._results = self._coordinator.results
            self.results_pattern = re.escape(str(self._results.root))
        self.report_files = list(map(str, self._results.report_files))
        self.gate_output = str(self._results.pass_marker)
        self.models_built_marker = str(self._results.private / "models-built")
        self.log_directory = str(self._results.private / "logs")

    # The whole run

    def start_run(self, kind: RunKind) -> list[str]:
        """Start a run of `kind` before an outer workflow builds anything, and return no input."""
        with self._coordinator.abort_on_error():
            self._coordinator.start_run(kind)
        return []

    def install_signal_handlers(self) -> None:
        """Restore the coordinator's handlers, which Snakemake's scheduler replaces."""
        if self._is_main:
            self._coordinator.install_signal_handlers()

    def get_run_directory(self, kind: RunKind) -> str:
        """Return the path of the current run's working directory for `kind`."""
        return str(self._results.get_run(kind, self._coordinator.run_id).root)

    def get_source_files(self, _: Any) -> list[str]:
        """Return the files that an outer workflow may have to build before planning."""
        if not self._is_main:
            return []
        with self._coordinator.abort_on_error():
            return self._coordinator.source.list_literal_paths()

    def get_plan_file(self, kind: RunKind) -> list[str]:
        """Return the plan's file. It is newer than the last report, so that is written again."""
        return self._omit_unwritten(self._get_plan(kind).directory.plan)

    def get_all_comparisons(self, _: Any) -> list[str]:
        """Return the path of every comparison result file, or [] outside the main process."""
        if not self._is_main:
            return []
        plan = self._get_plan("check")
        return [
            str(plan.directory.get_verdicts_path(name))
            for name in plan.list_job_names("run", "compare")
        ]

    def get_all_explanations(self, _: Any) -> list[str]:
        """Return the path of the completion marker of each explain job in the check."""
        plan = self._get_plan("check")
        return [
            str(plan.directory.get_explain_marker_path(name))
            for name in plan.list_job_names("explain")
        ]

    def get_all_golden_lists(self, _: Any) -> list[str]:
        """Return the path of the output file of each job in the record plan."""
        plan = self._get_plan("record")
        return [str(plan.directory.get_golden_list_path(name)) for name in plan.jobs]

    # One job

    def get_specification(self, wildcards: Any) -> list[str]:
        """Return the file that describes the job's work: its shard, or the plan to explain."""
        job, (run, name) = self._get_job(wildcards), _locate_job(wildcards)
        return self._omit_unwritten(run.plan if job.rule == "explain" else run.get_shard_path(name))

    def get_models(self, wildcards: Any) -> list[str]:
        """Return the model files that the job declares as Snakemake inputs."""
        return self._select_declared_inputs(self._get_job(wildcards).models)

    def get_stored_inputs(self, wildcards: Any) -> list[str]:
        """Return the stored case input files that the job declares as Snakemake inputs."""
        return self._select_declared_inputs(self._get_job(wildcards).inputs)

    def get_goldens(self, wildcards: Any) -> list[str]:
        """Return the expected output files that the job declares as Snakemake inputs."""
        return self._select_declared_inputs(self._get_job(wildcards).goldens)

    def get_dump_list(self, wildcards: Any) -> list[str]:
        """Return the run job's output, or nothing if an earlier run's dumps are reused."""
        run, name = _locate_job(wildcards)
        return (
            []
            if self._get_job(wildcards).rule == "compare"
            else [str(run.get_dump_list_path(name))]
        )

    def get_conda_file(self, wildcards: Any) -> str | None:
        """Return the environment file of the job's target, if it has one."""
        file = self._get_job(wildcards).conda if wildcards.get("target") else ""
        return str(Path(file).absolute()) if file else None

    def get_thread_count(self, wildcards: Any) -> int:
        """Return the job's `threads` resource, which defaults to 1."""
        return int(self._get_job(wildcards).resources.get("threads", 1))

    def get_resources(self, on_target: bool = True) -> dict[str, Callable[..., Any]]:
        """Return a function for each resource. Configured values apply only if `on_target`."""
        names = list(ESTIMATED_RESOURCES)
        if self._is_main and on_target:
            with suppress(GoldrunError):  # reported when the run starts
                names += self._coordinator.source.list_resource_names()
        if self._workflow.get_default_resource(MEMORY_PER_CPU):
            names.append(MEMORY_PER_CPU)
        return {name: self._create_resource_function(name, on_target) for name in names}

    # A dump that is requested by its path. A check in the same run writes the same file, so
    # whichever of the two is planned later depends on the other.

    def get_check_before_dump(self, wildcards: Any) -> list[str]:
        """Return a report file if a check was planned first; else order the dump before it."""
        if not self._is_main:
            return []
        dump = self._get_dump_plan(wildcards)
        if dump not in self._dumps_before_check:
            if self._coordinator.plan and self._coordinator.kind == "check":
                return self.report_files[:1]
            self._dumps_before_check.append(dump)
        return []

    def get_dumps_before_check(self, _: Any) -> list[str]:
        """Return the paths of the requested dumps that must finish before the check starts."""
        return [str(dump.path) for dump in self._dumps_before_check]

    def _get_plan(self, kind: RunKind) -> RunPlan:
        """Return the coordinator's plan for `kind`, and abort the run if planning fails."""
        with self._coordinator.abort_on_error():
            return self._coordinator.get_plan(kind)

    def _get_dump_plan(self, wildcards: Any) -> single_dump.DumpPlan:
        """Return the plan of the dump that `wildcards` names, or abort the run on an error."""
        with self._coordinator.abort_on_error():
            names = wildcards.target, wildcards.model, wildcards.case
            return self._coordinator.get_dump_plan(names)

    def _get_job(self, wildcards: Any) -> Job:
        """Return the job that `wildcards` names, from the current plan or the stored jobs."""
        if not self._is_main:
            run, name = _locate_job(wildcards)
            return _load_jobs(run.jobs)[name]
        if wildcards.get("case"):
            return self._get_dump_plan(wildcards).job if self.models_exist else PLACEHOLDER_JOB
        with self._coordinator.abort_on_error():
            plan = self._coordinator.plan
            if plan is None or str(plan.directory.root) != wildcards.run:
                raise GoldrunError(f"{wildcards.run} belongs to another run")
            return plan.jobs[f"{wildcards.target}/{wildcards.shard}"]

    def _omit_unwritten(self, path: Path) -> list[str]:
        """Return `path` as an input, unless it is part of a plan that a dry run did not write."""
        return [] if self._workflow.is_read_only and not path.exists() else [str(path)]

    def _select_declared_inputs(self, paths: list[str]) -> list[str]:
        """Return the `paths` to declare as inputs. Snakemake would parse braces as wildcards."""
        if len(paths) > MAX_DECLARED_FILES and not self._workflow.is_read_only:
            return []
        if self._workflow.is_inspection:  # the last check's files may have been deleted since
            paths = [path for path in paths if Path(path).exists()]
        return [path for path in paths if "{" not in path and "}" not in path]

    def _create_resource_function(self, name: str, on_target: bool) -> Callable[..., Any]:
        """Return the function that gives a job's value of the resource `name`."""

        def get_value(wildcards: Any, attempt: int, input: Any, threads: int, rulename: str) -> Any:
            """Return the job's configured, estimated or default value of resource `name`."""
            resources = self._get_job(wildcards).resources
            configured = resources if on_target else {}
            if name in configured:
                return configured[name]

            def estimate_resource(resource: str) -> int:
                """Return the planned estimate of `resource`, doubled for each retry."""
                compare_estimate = None if on_target else resources.get(f"compare_{resource}")
                return int(compare_estimate or resources[f"estimated_{resource}"]) << (attempt - 1)

            if name in ESTIMATED_RESOURCES:
                return estimate_resource(name)
            evaluate = self._workflow.get_default_resource(name)
            default = evaluate and evaluate(
                wildcards, input=input, attempt=attempt, threads=threads, rulename=rulename
            )
            if name != MEMORY_PER_CPU:
                return default
            if "mem_mb" in configured:
                return math.ceil(configured["mem_mb"] / threads)
            return max(default or 0, math.ceil(estimate_resource("mem_mb") / threads))

        return get_value


def _locate_job(wildcards: Any) -> tuple[RunDirectory, str]:
    """Return the run directory and the name of the job that has `wildcards`."""
    if wildcards.get("case"):
        names = wildcards.target, wildcards.model, wildcards.case
        return single_dump.get_dump_run_directory(
            ResultsDirectory(wildcards.results), names
        ), single_dump.JOB_NAME
    return RunDirectory(wildcards.run), f"{wildcards.target}/{wildcards.shard}"


@functools.cache
def _load_jobs(path: Path) -> dict[str, Job]:
    """Return the jobs stored at `path` by name, reading the file once per process."""
    return load_record(path, dict[str, Job])
