"""The `goldrun baseline` command."""

from collections import Counter
from pathlib import Path

import click

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_count, format_single_line, format_table
from goldrun.cli import options

MAX_ROWS_SHOWN = 20


@click.command()
@options.add_config_options
@options.model_option
@options.target_option
@click.option("--reason", default="", help="The reason, stored with the new entries.")
@options.dry_run_option
def baseline(
    configfile: Path | None,
    models: tuple[str, ...],
    targets: tuple[str, ...],
    reason: str,
    dry_run: bool,
) -> int:
    """Accept the failures and errors of the last check as known.

    They then show as xfail. A failure that is new, or whose errors have changed, still fails.
    """
    from goldrun.cli.operations.baseline import accept_last_check

    if not (reason.strip() or dry_run):
        raise GoldrunError("--reason TEXT is required, and is stored in the baseline")
    project = options.load_project(configfile, models)
    update = accept_last_check(project, models, targets, reason, dry_run)
    totals = Counter(
        (f"{model} on {target}", entry.failure.kind) for target, model, entry in update.added
    )
    _print_truncated_table(
        [(*key, format_count(total, "failure")) for key, total in totals.items()]
    )
    accepted, dropped = ("Would accept", "drop") if dry_run else ("Accepted", "dropped")
    options.print_lines(
        f"{accepted} {format_count(len(update.added), 'failure')} and {dropped} "
        f"{update.removed_count:,}; "
        f"{update.unchanged_count:,} stay as they were in {update.path}"
    )
    if update.updated_count:
        verb = "Would add" if dry_run else "Added"
        options.print_lines(
            f"{verb} an error signature to {format_count(update.updated_count, 'known failure')}"
        )
    if update.rejected:
        options.print_lines("A baseline cannot accept these, so they still fail:")
        messages = {  # reversed, so that the first message of each key is retained
            (f"{model} on {target}", row.status): format_single_line(row.message)
            for target, model, row in reversed(update.rejected)
        }
        _print_truncated_table([(*key, message) for key, message in reversed(messages.items())])
    return 0


def _print_truncated_table(rows: list[tuple[str, str, str]]) -> None:
    """Print up to `MAX_ROWS_SHOWN` of `rows`, then the number of omitted rows."""
    if rows:
        options.print_lines(format_table(rows[:MAX_ROWS_SHOWN]))
    if len(rows) > MAX_ROWS_SHOWN:
        options.print_lines(f"  and {len(rows) - MAX_ROWS_SHOWN:,} more")
