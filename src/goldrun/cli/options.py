"""The options and helper functions that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goldrun.base.errors import EXIT_COULD_NOT_RUN, GoldrunError
from goldrun.base.log import configure_logging
from goldrun.base.text import escape_control_characters
from goldrun.base.urls import require_local_path
from goldrun.config.request import Request

if TYPE_CHECKING:
    from goldrun.config.project import Project
    from goldrun.pipeline.results.directories import RunKind


class LocalPath(click.Path):
    """Converts a path parameter, and rejects URLs."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Return `value` converted by `click.Path`, after rejecting it if it is a URL."""
        return super().convert(require_local_path(os.fspath(value)), param, ctx)


PATH = LocalPath(path_type=Path, readable=False)
FORWARD_UNKNOWN_OPTIONS = {"ignore_unknown_options": True}

model_option = click.option(
    "--model", "models", multiple=True, metavar="GLOB", help="Only these models; may be repeated."
)
target_option = click.option(
    "--target", "targets", multiple=True, metavar="GLOB", help="Only these targets."
)
all_option = click.option("--all", "all_models", is_flag=True, help="Every model.")
reason_option = click.option("--reason", default="", help="The reason, for the manifest's log.")
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show what would change, and change nothing."
)
snakemake_flags = click.argument(
    "flags", nargs=-1, type=click.UNPROCESSED, metavar="[SNAKEMAKE FLAGS]"
)


def _set_log_level(_context: click.Context, _option: click.Parameter, verbose: bool) -> bool:
    """Configure logging from the `verbose` flag as a Click callback, and return it."""
    configure_logging(verbose)
    return verbose


workflow_verbose_option = click.option(
    "--verbose",
    is_flag=True,
    callback=_set_log_level,
    help="Log debug messages, and Snakemake's output for each job.",
)
verbose_option = click.option(
    "--verbose",
    is_flag=True,
    callback=_set_log_level,
    expose_value=False,
    help="Log debug messages.",
)


def add_config_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options --configfile and --directory to `command`."""
    command = click.option(
        "--configfile", type=PATH, metavar="FILE", help="Instead of config/config.yaml."
    )(command)
    return click.option(
        "--directory",
        "-d",
        type=click.Path(exists=True, file_okay=False),
        metavar="DIR",
        expose_value=False,
        callback=lambda _context, _option, directory: os.chdir(directory or "."),
        help="Work in this directory; other paths are relative to it.",
    )(command)


def load_project(configfile: Path | None, selection: tuple[str, ...] = ()) -> Project:
    """Load the project. Files may be missing for models that `selection` does not match."""
    from goldrun.config import loading

    return loading.load_project(configfile, selection)


def run_workflow(
    kind: RunKind,
    configfile: Path | None,
    request: Request,
    flags: tuple[str, ...],
    verbose: bool,
) -> int:
    """Run the rule `kind`, print its summary, and return the exit status."""
    from goldrun.cli.operations.launch import launch_workflow

    outcome = launch_workflow(kind, configfile, request, flags, verbose)
    if outcome.text:
        click.echo(
            escape_control_characters(outcome.text), err=outcome.status == EXIT_COULD_NOT_RUN
        )
    return outcome.status


def require_reason(reason: str) -> str:
    """Return `reason`, or raise GoldrunError if it is blank."""
    if not reason.strip():
        raise GoldrunError("--reason TEXT is required, and is stored in the manifest")
    return reason


def print_lines(*lines: str) -> None:
    """Print `lines` to stdout, with control characters escaped."""
    click.echo(escape_control_characters("\n".join(lines)))
