"""Execution of the workflow in this process, monitored through Snakemake's log.

Snakemake is imported inside functions, so that a failed import also replaces the last report.
"""

import importlib
import json
import logging
import os
import signal
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from goldrun.base.errors import EXIT_COULD_NOT_RUN, GoldrunError, describe_error
from goldrun.base.package import workflow_folder
from goldrun.base.text import format_single_line
from goldrun.cli.operations.progress import show_progress
from goldrun.config.loading import ConfigSource
from goldrun.config.request import Request
from goldrun.jobs.workflow.coordinator import (
    EVENT_ATTRIBUTE,
    SNAKEMAKE_LOGGER,
    RunEnded,
    RunPlanned,
    describe_snakemake_error,
    require_shared_file_system,
)
from goldrun.pipeline.results.directories import RunDirectory, RunKind
from goldrun.report.placeholder_pages import publish_early_failure

CLUSTER_PROFILES = ("slurm", "cluster-generic")
DRY_RUN_FLAGS = frozenset({"-n", "--dry-run", "--dryrun"})
LOCAL_FLAGS = ("--scheduler=greedy", "--keep-going", "--retries=2")
INTERRUPT_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True)
class RunOutcome:
    status: int
    text: str = ""  # empty if the flags made Snakemake execute no job
    directory: RunDirectory | None = None


def launch_workflow(
    kind: RunKind, configfile: Path | None, request: Request, flags: tuple[str, ...], verbose: bool
) -> RunOutcome:
    """Run the rule `kind` with Snakemake's `flags`. If `verbose`, show Snakemake's log."""
    if flags and not flags[0].startswith("-"):
        raise GoldrunError(f"'{flags[0]}' is not an option. To select a model, give --model NAME")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log_filter, arguments = SnakemakeLogFilter(verbose), None
    try:
        try:
            from snakemake.cli import args_to_api

            parser, arguments = parse_flags(kind, flags)
        finally:  # not before the plugins are imported: import hooks may discard KeyboardInterrupt
            signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPT_SIGNALS)
        if arguments.directory:
            raise GoldrunError("give the directory to goldrun itself, not among Snakemake's flags")
        require_shared_file_system(arguments)
        arguments.config = [*(arguments.config or ()), *_format_config(configfile, request)]
        arguments.report_after_run |= bool(arguments.report)  # else it would run nothing
        log_filter.verbose |= arguments.dryrun
        with log_filter:
            succeeded = args_to_api(arguments, parser)
        cause = "" if succeeded else f"Snakemake could not run: {log_filter.first_error}"
    except (
        SystemExit
    ) as exit_error:  # the run's own status, or --help, or a flag that does not exist
        cause = "Snakemake did not accept its flags" if exit_error.code else ""
    except KeyboardInterrupt:
        cause = "the run was interrupted before it began"
    except GoldrunError as error:
        cause = str(error)
    except Exception as error:
        cause = f"Snakemake could not run: {describe_error(error)}"
    if log_filter.end_event:
        outcome = log_filter.get_outcome(log_filter.end_event)
        if log_filter.end_event.is_announced:
            return outcome
        cause = outcome.text.removeprefix("goldrun: ")
    if not cause:  # Snakemake's text is the result of a flag such as --list-changes
        print(*log_filter.buffered_messages, sep="\n", file=sys.stderr)
        return RunOutcome(0)
    for (
        signal_number
    ) in INTERRUPT_SIGNALS:  # a second signal must not leave the previous report either
        signal.signal(signal_number, lambda *_: None)
    lines = [f"goldrun: {cause}"]
    dry_run = arguments.dryrun if arguments else not DRY_RUN_FLAGS.isdisjoint(flags)
    if kind == "check" and not dry_run:
        values = _parse_config(arguments) if arguments else {}
        source = ConfigSource.from_snakemake([configfile] if configfile else [], values)
        lines.append(publish_early_failure(source.load_run_options(), cause))
    return RunOutcome(EXIT_COULD_NOT_RUN, "\n".join(filter(None, lines)))


def parse_flags(kind: RunKind, flags: tuple[str, ...]) -> tuple[Any, Any]:
    """Return Snakemake's parser and arguments. `flags` and profiles override goldrun's defaults."""
    from snakemake.cli import parse_args

    _import_slurm_plugin()
    prefix = [kind, "-s", str(workflow_folder() / "Snakefile")]
    parser, arguments = parse_args([*prefix, *LOCAL_FLAGS, *flags])
    if arguments.profile or arguments.executor in CLUSTER_PROFILES:
        names = ["retries", *({arguments.executor} & set(CLUSTER_PROFILES))]
        profiles = [str(workflow_folder() / "profiles" / name) for name in names]
        if arguments.profile == [site_profile := os.environ.get("SNAKEMAKE_PROFILE")]:
            profiles.append(str(site_profile))
        profile_flags = [f"--profile={profile}" for profile in profiles]
        parser, arguments = parse_args([*prefix, *profile_flags, *flags])
    elif arguments.cores is None and arguments.jobs is None:
        arguments.cores = os.process_cpu_count() or 1
    return parser, arguments


def _import_slurm_plugin() -> None:
    """Import the plugin with an empty PATH, since it would call `scontrol` for its help text."""
    search_path, os.environ["PATH"] = os.environ.get("PATH", os.defpath), ""
    try:
        with suppress(ImportError):
            importlib.import_module("snakemake_executor_plugin_slurm")
    finally:
        os.environ["PATH"] = search_path


def _parse_config(arguments: Any) -> dict[str, Any]:
    """Return the values given with --config, or none if Snakemake rejects them."""
    from snakemake.cli import parse_config

    try:
        return dict(parse_config(arguments.config))
    except ValueError:
        return {}


def _format_config(configfile: Path | None, request: Request) -> list[str]:
    """Return the KEY=VALUE arguments of --config that express `configfile` and `request`."""
    selection = {"model": request.models, "target": request.targets}
    values = {
        "configfile": str(configfile) if configfile else None,
        "select": selection if request.format_selection() else None,
        "replace": asdict(request.replace) if request.replace else None,
        "regenerate": request.regenerate,
    }
    return [
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items() if value
    ]


class SnakemakeLogFilter(ExitStack):
    """Redirects Snakemake's log to the run's log file, and shows the progress instead.

    A logger plugin would receive the records on another thread, without their exceptions.
    """

    def __init__(self, verbose: bool) -> None:
        super().__init__()
        self.verbose, self.first_error = verbose, ""
        self.buffered_messages: list[str] = []  # logged before there is a log file
        self.end_event: RunEnded | None = None
        self._end_text = ""
        self._error_after_end = ""  # such as from --report
        self._directory: RunDirectory | None = None
        self._file_handler: logging.Handler | None = None

    def __enter__(self) -> SnakemakeLogFilter:
        SNAKEMAKE_LOGGER.addFilter(self)
        self.callback(SNAKEMAKE_LOGGER.removeFilter, self)
        return self

    def get_outcome(self, event: RunEnded) -> RunOutcome:
        """Return the status and text of the run that `event` ended, with any logged error."""
        text = self._end_text
        if self._error_after_end:
            text += f"\ngoldrun: Snakemake failed: {self._error_after_end}"
            return RunOutcome(EXIT_COULD_NOT_RUN, text, self._directory)
        if event.is_incomplete and self._directory and not event.snakemake_error:
            if event.is_interrupted:
                text += "\nThe run was interrupted."
            elif self.first_error:
                text += f"\nSnakemake: {format_single_line(self.first_error, 600)}"
            text += f"\nSome jobs did not finish. Their logs are in {self._directory.logs}"
        return RunOutcome(event.status, text, self._directory)

    def filter(self, record: logging.LogRecord) -> bool:
        """Process `record`, and return whether Snakemake's handlers receive it too."""
        event, text = getattr(record, EVENT_ATTRIBUTE, None), record.getMessage()
        if isinstance(event, RunPlanned):
            self._start_run(event, text)
        elif isinstance(event, RunEnded):
            self.end_event, self._end_text = event, text
        else:
            # A failed job has another `event`.
            if getattr(record, "event", None) == "error" and hasattr(record, "exception"):
                # `text` may be a traceback of the exception that is being handled.
                message = describe_snakemake_error(sys.exception())
                self.first_error = self.first_error or message or text.strip()
                if self.end_event:
                    self._error_after_end = message
            if self._file_handler:
                self._file_handler.handle(record)
            elif not self.verbose:
                self.buffered_messages.append(text)
        return self.verbose and not event

    def _start_run(self, event: RunPlanned, title: str) -> None:
        """Open the run's log file, and show the progress under `title`."""
        from snakemake.logging import DefaultFormatter

        run = self._directory = event.directory
        handler = logging.FileHandler(run.logs / "snakemake.log", "a", "utf-8", errors="replace")
        handler.setFormatter(DefaultFormatter(quiet=set(), show_failed_logs=False))
        self._file_handler = handler
        self.callback(_close_handler, handler)
        if event.case_count and not self.verbose:
            self.enter_context(show_progress(run.progress, event.case_count, title))


def _close_handler(handler: logging.Handler) -> None:
    """Close the log `handler`, ignoring an OSError such as that of a full disk."""
    with suppress(OSError):  # closing flushes, which fails on a full disk
        handler.close()
