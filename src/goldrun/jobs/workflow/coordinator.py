"""The lifecycle of one run in Snakemake's main process: locking, planning and the exit status.

Planning happens when the DAG first needs the plan. A checkpoint cannot do it: a dry run would
show no job, and a dump that is up to date could not be recognized without executing one.
"""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, BinaryIO

import msgspec

from goldrun.base.errors import EXIT_COULD_NOT_RUN, GoldrunError, describe_error
from goldrun.base.files import acquire_file_lock
from goldrun.base.hashes import FileCache
from goldrun.base.host import generate_id
from goldrun.base.log import configure_logging
from goldrun.base.text import escape_control_characters, format_count
from goldrun.config.loading import ConfigSource, validate_directories
from goldrun.config.project import Project
from goldrun.config.targets import get_conda_link
from goldrun.jobs import LOCAL_JOB_VARIABLE
from goldrun.jobs.workflow.adapter import WorkflowAdapter
from goldrun.pipeline.plan.check import CheckPlanner
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.pipeline.plan.record import RecordPlanner
from goldrun.pipeline.plan.run_plan import Job, RunPlan
from goldrun.pipeline.plan.single_dump import DumpPlan, iter_known_dumps, plan_dump
from goldrun.pipeline.results.directories import (
    ResultsDirectory,
    RunDirectory,
    RunKind,
    load_record,
)
from goldrun.pipeline.results.ownership import (
    remove_dumps,
    require_directories,
    require_replaceable_dump,
    require_replaceable_report,
)
from goldrun.report.placeholder_pages import publish_failure, publish_incomplete_page
from goldrun.storage.factory import open_store

LOGGER = logging.getLogger(__name__)
SNAKEMAKE_LOGGER = logging.getLogger("snakemake.logging")
EVENT_ATTRIBUTE = "goldrun_event"  # of a record in Snakemake's log
JOB_FAILURE_MESSAGE = "At least one job did not complete successfully."


@dataclass(frozen=True)
class RunPlanned:
    directory: RunDirectory
    case_count: int  # excludes the cases whose results are reused


@dataclass(frozen=True)
class RunEnded:
    status: int
    is_incomplete: bool = False
    is_interrupted: bool = False
    snakemake_error: str = ""  # the exception that ended the run, if it is not a job's failure
    is_announced: bool = True  # False if a failure came too early to replace the previous report


class Coordinator:
    """Locks, plans and ends one run on behalf of the rules' input functions."""

    def __init__(self, workflow: WorkflowAdapter, config: dict[str, Any]) -> None:
        if not LOGGER.hasHandlers():  # the `goldrun` command has configured it already
            configure_logging(workflow.is_verbose)
        self._workflow = workflow
        if not workflow.in_module:
            self.source = ConfigSource.from_snakemake(*workflow.get_config())
        elif "models" in config:
            self.source = ConfigSource([], config)
        else:
            self.source = ConfigSource.from_snakemake([], config)
        self._options = self.source.load_run_options()
        try:
            validate_directories(self._options)
            self.results, self._can_write = ResultsDirectory(self._options.results), True
        except GoldrunError:  # reported when the run starts
            self.results, self._can_write = ResultsDirectory("results"), False
        self.run_id = "preview"
        self.kind: RunKind | None = None
        self.plan: RunPlan | None = None
        self._dump_plans: dict[tuple[str, str, str], DumpPlan] = {}
        self._results_lock: BinaryIO | None = None
        self._local_jobs_lock: BinaryIO | None = None
        self._error_message, self._is_executing, self._is_interrupted = "", False, False
        workflow.wrap_execution(self._supervise_execution())
        workflow.add_deletion_callback(self._delete_dumps)

    def start_run(self, kind: RunKind) -> None:
        """Lock `results` for a run of `kind`. For a check, replace the report with a notice."""
        if self.kind == kind:
            return
        if self.kind:
            raise GoldrunError("`record` and `check` cannot share a run: give one, then the other")
        self.kind = kind
        if self._workflow.is_touch:
            raise GoldrunError("--touch would mark cases as done that never ran")
        if kind == "check" and self._can_write:
            require_replaceable_report(self.results)
            self._workflow.force_outputs([self.results.page, self.results.pass_marker])
        if self._workflow.is_read_only:
            return
        self._lock_results()
        stale_paths = [
            path for run in self.results.list_runs(kind) for path in run.root.glob("*/*/*.*")
        ]
        if kind == "check":
            publish_incomplete_page(self.results)
            stale_paths += [self.results.pass_marker, *self.results.report_files]
        self._workflow.clear_metadata(stale_paths)

    def get_plan(self, kind: RunKind) -> RunPlan:
        """Return the plan of the run, creating it on the first call."""
        self.start_run(kind)
        if self.plan is None:
            self.plan = self._load_inspected_plan() or self._create_plan(kind)
        return self.plan

    def get_dump_plan(self, names: tuple[str, str, str]) -> DumpPlan:
        """Return the plan of the dump of a target, model and case, creating it if necessary."""
        if names not in self._dump_plans:
            if not self._workflow.is_read_only:
                self._lock_results()
            dump = self._dump_plans[names] = plan_dump(self._project, self._fingerprints, names)
            require_replaceable_dump(dump.path)
            if not dump.is_up_to_date():
                LOGGER.debug("%s is missing or stale", dump.path)
                self._workflow.force_outputs([dump.path])
            if not self._workflow.is_read_only:
                dump.write()
                self._workflow.clear_metadata(())
        return self._dump_plans[names]

    @contextmanager
    def abort_on_error(self) -> Iterator[None]:
        """Convert an exception into SystemExit, and report its message when the run ends.

        Snakemake would print a traceback, or ignore the exception if the rule's output exists.
        """
        try:
            yield
        except Exception as error:
            self._error_message = self._error_message or describe_error(error)
            if not self._is_executing:
                self._end_with_error(self._error_message)
            raise SystemExit(EXIT_COULD_NOT_RUN) from None

    def install_signal_handlers(self) -> None:
        """Make SIGINT and SIGTERM stop the local jobs, which Snakemake would wait for."""

        def handle_interrupt(*_: object) -> None:
            """Mark the run as interrupted, stop the local jobs and raise KeyboardInterrupt."""
            self._is_interrupted = True
            self._stop_local_jobs()
            raise KeyboardInterrupt

        if not self._workflow.in_module:
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, handle_interrupt)

    @cached_property
    def _project(self) -> Project:
        """Build the project, and link its conda environments unless the run is read-only."""
        project = self.source.build_project(self._cache, self.source.build_request().models)
        if not self._workflow.is_read_only:
            self._link_conda_environments(project)
        return project

    @cached_property
    def _cache(self) -> FileCache:
        """Return the file hash cache that is stored in the results directory."""
        return FileCache(self.results.hashes)

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        """Return the run's shared source of cache keys for code, builds and models."""
        is_remote = self._workflow.get_capacity().remote
        return Fingerprints(self._cache, is_remote, dry_run=self._workflow.is_read_only)

    def _link_conda_environments(self, project: Project) -> None:
        """Create each environment, and the link by which other commands find it."""
        targets = (*project.targets, *(model.reference for model in project.models))
        for file in {target.conda for target in targets if target.conda}:
            directory, link = self._workflow.create_conda_environment(file), get_conda_link(file)
            if link.resolve() != directory.resolve():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(directory)

    def _load_inspected_plan(self) -> RunPlan | None:
        """Return the last check's jobs for --report or --rulegraph, if it finished and ran any."""
        if self._workflow.is_inspection and self.kind == "check":
            run = self.results.find_last_check()
            if run and run.status.exists():
                with suppress(msgspec.DecodeError):  # written by another version
                    plan = RunPlan(run, jobs=load_record(run.jobs, dict[str, Job]))
                    return plan if plan.list_job_names("run") else None
        return None

    def _create_plan(self, kind: RunKind) -> RunPlan:
        """Plan a run of `kind`, and write the plan unless the workflow is read-only."""
        workflow, capacity = self._workflow, self._workflow.get_capacity()
        is_forced = workflow.is_inference_forced() or workflow.is_inspection
        request = replace(self.source.build_request(), force=is_forced)
        if capacity.slots < 1:
            raise GoldrunError("no job could ever start: give --cores or --jobs 1 or more")
        if kind == "check" and (request.replace or request.regenerate):
            raise GoldrunError("`replace` and `regenerate` require the rule `record`")
        if kind == "record" and not (workflow.is_read_only or request.regenerate):
            open_store(self._project.options.goldens).recover_change()
        LOGGER.debug("planning a %s of %s for %d slots", kind, self.source.name, capacity.slots)
        planner = CheckPlanner if kind == "check" else RecordPlanner
        plan = planner(self._project, self._fingerprints, capacity, request).create_plan(
            self.run_id
        )
        if workflow.is_read_only:
            return plan
        text = (
            f"Running {format_count(plan.cases_to_run, 'case')} in "
            f"{format_count(len(plan.shards), 'shard')}"
        )
        plan.write(replaced=self.results.list_runs(kind))
        self._cache.save()
        workflow.configure_scheduler()
        if not capacity.remote:
            self._local_jobs_lock = acquire_file_lock(plan.directory.liveness_lock)
            os.environ[LOCAL_JOB_VARIABLE] = "1"
        LOGGER.debug("the logs of the jobs are in %s", plan.directory.logs)
        _emit_event(RunPlanned(plan.directory, plan.cases_to_run), text)
        return plan

    def _lock_results(self) -> None:
        """Acquire the lock on `results`, which proves that every earlier run on it has ended."""
        if self._results_lock is not None:
            return
        if not (self._can_write and self.results.root.exists()):
            self.source.load_config()  # an invalid config must not leave directories behind
            validate_directories(self._options)
        self.results.root.mkdir(parents=True, exist_ok=True)
        try:
            self._results_lock = acquire_file_lock(self.results.lock, wait=False)
        except BlockingIOError:
            LOGGER.info("waiting for another run that uses %s", self.results.root)
            self._results_lock = acquire_file_lock(self.results.lock)
        self.run_id = generate_id()

    def _stop_local_jobs(self) -> None:
        """Release the liveness lock, which signals the run's local jobs to exit."""
        if self._local_jobs_lock:
            self._local_jobs_lock.close()

    @contextmanager
    def _supervise_execution(self) -> Iterator[None]:
        """Prepare the execution, and end the run however the execution ends."""
        self._is_executing = True
        try:
            with self.abort_on_error():  # Snakemake accesses files before it evaluates any rule
                require_shared_file_system(self._workflow.storage_settings)
                require_directories(self.results)
            if not self._workflow.in_module:
                self._workflow.disable_lock()  # the lock on `results` covers every output
                logging.raiseExceptions = False  # on a full disk, each record prints a traceback
            self.install_signal_handlers()
            yield
        finally:
            self._stop_local_jobs()
            if self._error_message:
                self._end_with_error(self._error_message)
            elif self._is_interrupted and self.plan is None:
                self._end_with_error("the run was interrupted before it began")
            elif self.plan and not self._workflow.is_read_only:
                self._end_planned_run(self.plan.directory, sys.exception())
            self._is_executing = False

    def _end_with_error(self, message: str) -> None:
        """Exit with COULD_NOT_RUN. For a check, replace the report with `message` and notify."""
        lines = [f"goldrun: {message}"]
        if self.kind == "check" and not (self._workflow.is_read_only or self._workflow.is_touch):
            with suppress(GoldrunError, OSError):
                self._lock_results()
            results = self.results if self._results_lock else None
            lines.append(publish_failure(self._options, results, message))
        event = RunEnded(EXIT_COULD_NOT_RUN, is_announced=self.kind is not None)
        self._end_run(event, "\n".join(filter(None, lines)))

    def _end_planned_run(self, run: RunDirectory, error: BaseException | None) -> None:
        """End `run` with its stored status, first doing its last job if Snakemake skipped that."""
        # In a module, `error` may be the outer workflow's, which then reports it.
        should_report_error = not (self._workflow.in_module or self._is_interrupted)
        snakemake_error = describe_snakemake_error(error) if should_report_error else ""
        error_lines = [f"goldrun: Snakemake failed: {snakemake_error}"] if snakemake_error else []
        is_incomplete = not run.status.exists()
        if is_incomplete:
            from goldrun.jobs import conclude_record, report

            try:
                (report if self.kind == "check" else conclude_record).main(run)
            except OSError as write_error:
                message = f"cannot write to {self.results.root}: {describe_error(write_error)}"
                self._end_with_error("\n".join([message, *error_lines]))
        status = int(run.status.read_text())
        if snakemake_error and (is_incomplete or not status):
            status = EXIT_COULD_NOT_RUN
        text = "\n".join([run.verdict.read_text(encoding="utf-8").rstrip(), *error_lines])
        self._end_run(RunEnded(status, is_incomplete, self._is_interrupted, snakemake_error), text)

    def _end_run(self, event: RunEnded, text: str) -> None:
        """Log `text`, and raise if the status of `event` is not zero."""
        if event.status and self._workflow.in_module and self._is_executing:
            from snakemake.exceptions import WorkflowError

            raise WorkflowError(text) from None
        _emit_event(event, text)
        if event.status:
            raise SystemExit(event.status)

    def _delete_dumps(self) -> None:
        """Delete the known dumps in the results directory, if this run is a check."""
        if self.kind == "check":
            remove_dumps(iter_known_dumps(self.results))


def _emit_event(event: RunPlanned | RunEnded, text: str) -> None:
    """Log `text` with `event` attached, as a warning, which --quiet does not hide."""
    SNAKEMAKE_LOGGER.warning(escape_control_characters(text), extra={EVENT_ATTRIBUTE: event})


def describe_snakemake_error(error: BaseException | None) -> str:
    """Return the message of an exception from Snakemake.

    It is empty for an interrupt, and for a failed job, which the run's results already show.
    """
    if not isinstance(error, Exception) or str(error) == JOB_FAILURE_MESSAGE:
        return ""
    return describe_error(error).removeprefix("WorkflowError: ")


def require_shared_file_system(settings: Any) -> None:
    """Raise GoldrunError if `settings` keep a job's files anywhere but on a shared file system.

    `settings` are the parsed arguments or the workflow's storage settings. Jobs open goldens
    and dumps directly, so Snakemake would transfer none of them.
    """
    from snakemake_interface_executor_plugins.settings import SharedFSUsage

    if provider := settings.default_storage_provider:
        raise GoldrunError(
            f"--default-storage-provider {provider} is not supported: `goldens` and `results` "
            "must be on a local or shared file system"
        )
    if SharedFSUsage.INPUT_OUTPUT not in settings.shared_fs_usage:
        raise GoldrunError(
            "running without a shared file system is not supported: "
            "--shared-fs-usage must include input-output"
        )
