"""The `goldrun check` command."""

from pathlib import Path

import click

from goldrun.cli import options
from goldrun.config.request import Request


@click.command(context_settings=options.FORWARD_UNKNOWN_OPTIONS)
@options.add_config_options
@options.model_option
@options.target_option
@options.workflow_verbose_option
@options.snakemake_flags
def check(
    configfile: Path | None,
    models: tuple[str, ...],
    targets: tuple[str, ...],
    verbose: bool,
    flags: tuple[str, ...],
) -> int:
    """Run every case on every target, compare, and report.

    Other flags go to Snakemake, such as --cores N, --forceall, -n or --executor slurm.
    """
    return options.run_workflow("check", configfile, Request(models, targets), flags, verbose)
