"""The `goldrun record` command."""

from pathlib import Path

import click

from goldrun.base.errors import GoldrunError
from goldrun.cli import options
from goldrun.config.request import Replacement, Request


@click.command(context_settings=options.FORWARD_UNKNOWN_OPTIONS)
@options.add_config_options
@options.model_option
@click.option("--replace", is_flag=True, help="Replace the stale or the selected goldens.")
@options.all_option
@options.reason_option
@options.dry_run_option
@options.workflow_verbose_option
@options.snakemake_flags
def record(
    configfile: Path | None,
    models: tuple[str, ...],
    replace: bool,
    all_models: bool,
    reason: str,
    dry_run: bool,
    verbose: bool,
    flags: tuple[str, ...],
) -> int:
    """Write the goldens that are missing.

    It replaces none without --replace. Other flags go to Snakemake.
    """
    if reason and not replace:
        raise GoldrunError("--reason requires --replace")
    if replace and not dry_run:
        options.require_reason(reason)
    if dry_run and not replace:
        flags = (*flags, "--dry-run")
    request = Request(models, replace=Replacement(reason, all_models, dry_run) if replace else None)
    return options.run_workflow("record", configfile, request, flags, verbose)
