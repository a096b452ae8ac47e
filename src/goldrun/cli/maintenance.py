"""The `goldrun verify` and `goldrun prune` commands."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_count, format_list, format_table
from goldrun.cli import options
from goldrun.config.request import Request

if TYPE_CHECKING:
    from goldrun.cli.operations.maintenance import Orphan
    from goldrun.storage.store import GoldenStore


@click.command(context_settings=options.FORWARD_UNKNOWN_OPTIONS)
@options.add_config_options
@options.model_option
@click.option("--regenerate", is_flag=True, help="Also regenerate each golden, and compare bytes.")
@options.workflow_verbose_option
@options.snakemake_flags
def verify(
    configfile: Path | None,
    models: tuple[str, ...],
    regenerate: bool,
    verbose: bool,
    flags: tuple[str, ...],
) -> int:
    """Check every golden against its hash, and list orphans.

    It changes nothing. With --regenerate, other flags go to Snakemake.
    """
    from goldrun.cli.operations.maintenance import find_orphans
    from goldrun.storage.factory import open_store

    if flags and not regenerate:
        raise click.UsageError(f"No such option without --regenerate: {flags[0]}")
    project = options.load_project(configfile, models)
    store = open_store(project.options.goldens)
    model_names = _select_models(store, models)
    verification = store.verify_files(model_names)
    file_count, errors = verification.file_count, verification.errors
    if orphans := list(find_orphans(store, project, model_names)):
        options.print_lines("Orphans, which `goldrun prune` removes:", _format_orphans(orphans))
    if verification.has_interrupted_change:
        options.print_lines(
            "An interrupted change is already committed. `goldrun record` completes it"
        )
    if not file_count and not errors:
        raise GoldrunError(f"{store.location} contains no goldens. Run `goldrun record`")
    if errors:
        options.print_lines(
            format_table(errors),
            f"FAIL  {format_count(len(errors), 'error')} in {format_count(file_count, 'file')}",
        )
    else:
        options.print_lines(
            f"OK    {format_count(file_count, 'file')} of "
            f"{format_count(len(model_names), 'model')} "
            "match their hashes"
        )
    status = int(bool(errors))
    if regenerate:
        request = Request(models, regenerate=True)
        status = max(status, options.run_workflow("record", configfile, request, flags, verbose))
    return status


@click.command()
@options.add_config_options
@options.model_option
@click.option(
    "--delete", "--yes", is_flag=True, help="Remove them; they are only listed without it."
)
def prune(configfile: Path | None, models: tuple[str, ...], delete: bool) -> int:
    """List the goldens that the config no longer references."""
    from goldrun.cli.operations.maintenance import find_orphans, prune_orphans
    from goldrun.storage.factory import open_store

    project = options.load_project(configfile, models)
    store = open_store(project.options.goldens)
    if delete:
        store.recover_change()
    model_names = _select_models(store, models)
    if not (orphans := list(find_orphans(store, project, model_names))):
        options.print_lines("Nothing to prune")
    elif delete:
        backup_location = prune_orphans(store, orphans)
        undo_command = shlex.join(project.options.build_command("approve", "--undo"))
        options.print_lines(
            _format_orphans(orphans), f"Removed {format_count(len(orphans), 'case')}."
        )
        options.print_lines(f"`{undo_command}` restores them, until you delete {backup_location}")
    else:
        options.print_lines(
            _format_orphans(orphans), f"Add --delete to remove {format_count(len(orphans), 'case')}"
        )
    return 0


def _select_models(store: GoldenStore, patterns: tuple[str, ...]) -> list[str]:
    """Return the sorted names of the models in `store` that match `patterns`."""
    from goldrun.config.project import select_names

    return sorted(select_names(store.list_models(), patterns, "model with goldens"))


def _format_orphans(orphans: list[Orphan]) -> str:
    """Return a table of the cases in `orphans`, with a row per model and reason."""
    cases_by_group: dict[tuple[str, str], list[str]] = {}
    for orphan in orphans:
        cases_by_group.setdefault((orphan.removal.model, orphan.reason), []).append(
            orphan.removal.case
        )
    return format_table(
        [
            (model, format_list(cases, 8), reason)
            for (model, reason), cases in cases_by_group.items()
        ]
    )
