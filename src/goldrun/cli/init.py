"""The `goldrun init` command."""

from pathlib import Path

import click

from goldrun.cli import options


@click.command()
@click.argument("patterns", nargs=-1, required=True, metavar="MODEL...")
@options.add_config_options
@click.option("--force", is_flag=True, help="Overwrite the config if there is one.")
def init(patterns: tuple[str, ...], configfile: Path | None, force: bool) -> int:
    """Write a commented config, and show the inputs that it infers.

    Each MODEL is a file, a directory, a glob in quotes, or a sheet (.csv, .tsv, .txt or .xlsx).
    """
    from goldrun.cli.operations.init import write_initial_config

    for line in write_initial_config(patterns, configfile, force):
        options.print_lines(line)
    return 0
