"""Every use of Snakemake's `workflow` object, and of anything else that it does not document.

Each docstring explains why no public interface suffices.
tests/workflow or tests/slurm covers each use.
"""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from goldrun.pipeline.plan.shards import Capacity


class WorkflowAdapter:
    """Wraps the `workflow` object of a Snakefile."""

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._is_deleting = workflow, False
        self.in_module: bool = workflow.modifier.parent_modifier is not None
        # A job on a cluster parses the Snakefile again, and must neither plan nor read the config.
        self.is_main: bool = workflow.is_main_process
        self.is_verbose: bool = workflow.output_settings.verbose
        self.storage_settings = workflow.storage_settings

    # Reading the command line

    @property
    def is_read_only(self) -> bool:
        """Return whether no job will execute, in which case planning must write nothing."""
        return self._workflow.executor_plugin is None or bool(self._workflow.dryrun)

    @property
    def is_inspection(self) -> bool:
        """Return whether the command describes the workflow, as --report and --rulegraph do."""
        return self._workflow.executor_plugin is None and not self._is_deleting

    @property
    def is_touch(self) -> bool:
        """Return whether --touch was given."""
        return bool(self._workflow.touch)

    def get_config(self) -> tuple[list[Path], dict[str, Any]]:
        """Return the config files and the --config values unmerged, so errors can name a file."""
        settings = self._workflow.config_settings
        return list(settings.configfiles), dict(settings.config)

    def get_capacity(self) -> Capacity:
        """Return the number of cores or cluster jobs that the shards are sized for."""
        limits, is_remote = self._workflow.resource_settings, self._workflow.non_local_exec
        slot_count = limits.nodes if is_remote else limits.cores
        return Capacity(1 if slot_count is None else slot_count, is_remote)

    def is_inference_forced(self) -> bool:
        """Return whether --forceall or --forcerun forbids the planner to reuse results."""
        settings = self._workflow.dag_settings
        # A module's rules can be renamed, so they are identified by their outputs.
        return settings.forceall or any(
            {"dumps", "verdicts"} & set(rule.output.keys())
            for rule in self._workflow.rules
            if rule.name in settings.forcerun and "shard" in rule.wildcard_names
        )

    def get_default_resource(self, name: str) -> Callable[..., Any] | None:
        """Return a function that evaluates --default-resources for `name`, if that sets it.

        A rule that declares a resource hides its default, and `resource_settings` has no public
        attribute with the parsed expressions.
        """
        default = self._workflow.resource_settings._parsed_default_resources.get(name)
        if default is None:
            return None
        return lambda wildcards, **arguments: (
            default.evaluate(wildcards, async_run=self._workflow.async_run, **arguments).value
        )

    # Changing Snakemake's state

    def clear_metadata(self, outputs: Iterable[Path]) -> None:
        """Clear the cached file listings, and the incomplete marks of a killed run's `outputs`.

        --rerun-incomplete would also apply to the rules of an outer workflow.
        """
        from snakemake.io import IOFile

        self._workflow.iocache.clear()
        for path in outputs:
            self._workflow.persistence.cleanup_metadata(IOFile(str(path)))

    def force_outputs(self, outputs: Iterable[Path]) -> None:
        """Schedule the jobs that write `outputs`, as --forcerun does.

        Otherwise a stale dump or check is skipped while the files derived from it exist.
        """
        self._workflow.dag.forcefiles.update(map(str, outputs))

    def create_conda_environment(self, file: str) -> Path:
        """Create the environment of `file` and return its directory.

        --sdm conda creates it after planning, but the plan hashes the runtime in it.
        """
        from snakemake.deployment.conda import Env

        environment = Env(self._workflow, env_file=str(Path(file).absolute()))
        environment.create()
        return Path(environment.address)

    def disable_lock(self) -> None:
        """Apply --nolock, which a Snakefile has no directive for.

        Snakemake's lock outlives a killed run, and releasing it deletes other workflows' locks.
        """
        self._workflow.execution_settings.lock = False

    def configure_scheduler(self) -> None:
        """Retry preempted jobs on a cluster, or else disable the job rate limit."""
        if self._workflow.non_local_exec:
            _retry_preempted_jobs()
        elif not self.in_module and self._workflow.scheduling_settings:
            # No flag disables the limit, and its timer delays the exit by up to a second.
            self._workflow.scheduling_settings.max_jobs_per_timespan = None

    # Replacing Snakemake's functions

    def wrap_execution(self, decorator: Callable[[Any], Any]) -> None:
        """Apply `decorator` to the method that builds the DAG and executes it.

        `onerror` and `onsuccess` run neither in a module, nor if planning or the scheduler raises.
        """
        self._workflow.execute = decorator(self._workflow.execute)

    def add_deletion_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback` after --delete-all-output.

        That flag deletes only declared outputs, and declaring a dump costs about 2 ms.
        """
        original = self._workflow.delete_output

        def delete_output(only_temp: bool = False, dryrun: bool = False) -> None:
            """Run Snakemake's deletion, then `callback` unless `only_temp` or `dryrun`."""
            self._is_deleting = True
            original(only_temp=only_temp, dryrun=dryrun)
            if not (only_temp or dryrun):
                callback()

        self._workflow.delete_output = delete_output


def _retry_preempted_jobs() -> None:
    """Report a Slurm job that is PREEMPTED in two consecutive polls as CANCELLED.

    The Slurm plugin polls such a job indefinitely unless Slurm requeues it, and has no setting.
    """
    plugin: Any = sys.modules.get("snakemake_executor_plugin_slurm")
    if plugin is None:
        return
    original, previous_ids = plugin.query_job_status, set[str]()

    async def query_job_status(*arguments: Any) -> Any:
        """Return Slurm's job states, with CANCELLED for jobs PREEMPTED in two polls."""
        nonlocal previous_ids
        states, seconds = await original(*arguments)
        if states:
            preempted_ids = {job_id for job_id, state in states.items() if state == "PREEMPTED"}
            states |= dict.fromkeys(preempted_ids & previous_ids, "CANCELLED")
            previous_ids = preempted_ids
        return states, seconds

    plugin.query_job_status = query_job_status
