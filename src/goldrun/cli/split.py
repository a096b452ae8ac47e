"""The `goldrun split` command."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from goldrun.base.text import format_count, format_list, format_table
from goldrun.cli import options


@click.command()
@click.option(
    "--to", "destination", type=options.PATH, required=True, metavar="DIR",
    help="A new directory, or that of an earlier split.",
)  # fmt: skip
@options.add_config_options
@options.model_option
def split(destination: Path, configfile: Path | None, models: tuple[str, ...]) -> int:
    """Write a project with a small model for each distinct use of an operator.

    Splitting again adds what is new, and keeps names, goldens and your edits.
    """
    from goldrun.cli.operations.split import split_models as split_project

    def print_progress(model: str, operator_count: int) -> None:
        """Print the number of distinct operators that were found in `model`."""
        options.print_lines(f"{model}: {format_count(operator_count, 'distinct operator')}")

    result = split_project(configfile, destination, models, print_progress)
    models_by_reason: dict[tuple[str, str], list[str]] = {}
    for skipped in result.skipped_operators:
        models_by_reason.setdefault((f"{skipped.op} {skipped.dtype}", skipped.why), []).append(
            skipped.model
        )
    sections: dict[str, Sequence[Sequence[str]]] = {
        "Skipped operators": [
            (op, format_list(model_names, 3), reason)
            for (op, reason), model_names in models_by_reason.items()
        ],
        "Skipped targets": list(result.dropped_targets.items()),
        "Models that could not be split": list(result.errors.items()),
    }
    for title, rows in sections.items():
        if rows:
            options.print_lines(f"\n{title}:", format_table(rows))
    record_command = shlex.join(["goldrun", "record", "-d", str(destination)])
    options.print_lines(
        f"\n{destination} has {format_count(len(result.operators), 'model')}, "
        f"{len(result.added):,} new."
    )
    if result.unused:
        options.print_lines(
            f"Kept, although no source model uses these operators: {format_list(result.unused)}"
        )
    if result.changed:
        options.print_lines(
            "Missing, and extracted again with other weights; use `record --replace`: "
            f"{format_list(result.changed)}"
        )
    if result.is_config_preserved:
        options.print_lines("Its config was edited, so it stays as it is, with its own targets.")
    if result.added:
        options.print_lines(f"Next: {record_command}")
    return int(bool(result.errors))
