"""The `goldrun approve` command."""

from pathlib import Path

import click

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_count, format_list, format_table
from goldrun.cli import options

MAX_REJECTIONS_SHOWN = 20


@click.command()
@options.add_config_options
@options.model_option
@click.option("--case", "cases", multiple=True, metavar="GLOB", help="Only these cases.")
@options.all_option
@click.option("--target", help="The target whose dumps to approve; required if there are several.")
@click.option(
    "--failed",
    "failed_only",
    is_flag=True,
    help="Only the cases that fail, not those within tolerance.",
)
@options.reason_option
@options.dry_run_option
@click.option("--undo", is_flag=True, help="Restore what the last change replaced or pruned.")
def approve(
    configfile: Path | None,
    models: tuple[str, ...],
    cases: tuple[str, ...],
    all_models: bool,
    target: str | None,
    failed_only: bool,
    reason: str,
    dry_run: bool,
    undo: bool,
) -> int:
    """Replace goldens with the dumps of the last check."""
    from goldrun.cli.operations.approve import Approval, undo_last_change
    from goldrun.storage.factory import open_store
    from goldrun.storage.replacement import review_and_replace

    project = options.load_project(configfile, models)
    store = open_store(project.options.goldens)
    if undo:
        if models or cases or target:
            raise GoldrunError("--undo reverts the entire last change, so it takes no selection")
        options.print_lines(undo_last_change(store, reason, dry_run))
        return 0
    if not (models or cases or all_models):
        raise GoldrunError("select what to approve with --model GLOB, or give --all")
    approval = Approval(project, store, project.select_single_target(target), reason)
    if not dry_run:
        options.require_reason(reason)
        store.recover_change()
    approval.review_dumps(models, cases, failed_only)
    if approval.skipped_xfail_models:
        options.print_lines(
            "Skipped xfail models that --model does not name exactly: "
            f"{format_list(approval.skipped_xfail_models)}"
        )
    if approval.rejections:
        options.print_lines(format_table(approval.rejections[:MAX_REJECTIONS_SHOWN]))
        raise GoldrunError(
            f"{format_count(len(approval.rejections), 'case')} cannot be approved, so nothing was "
            "changed. Fix them, or exclude them with --model or --case"
        )
    if approval.proposals:
        lines = review_and_replace(
            store, project.options, approval.proposals, "approve", reason, dry_run
        )
        options.print_lines(*lines)
    else:
        options.print_lines(
            f"Nothing to approve: {format_count(approval.unchanged_count, 'dump')} equal their "
            "goldens"
        )
    return 0
