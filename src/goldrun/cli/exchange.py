"""The `goldrun import` and `goldrun export` commands."""

from pathlib import Path

import click

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_count, format_list, format_table
from goldrun.cli import options

LAYOUT_CHOICE = click.Choice(
    ["onnx-test", "nnpackage", "h5", "raw", "npz", "csv"], case_sensitive=False
)


@click.command("import")
@click.argument("layout", type=LAYOUT_CHOICE)
@click.argument("path", type=options.PATH, required=False)
@options.add_config_options
@options.model_option
@click.option("--from", "source", type=options.PATH, help="The same as PATH.")
@click.option(
    "--input", "inputs", type=options.PATH, help="The inputs, if PATH contains only outputs."
)
@click.option("--replace", is_flag=True, help="Also replace previously imported goldens.")
@options.reason_option
def import_(
    layout: str,
    path: Path | None,
    configfile: Path | None,
    models: tuple[str, ...],
    source: Path | None,
    inputs: Path | None,
    replace: bool,
    reason: str,
) -> int:
    """Import existing expected outputs as goldens.

    It searches next to each model, or in PATH/<model>. It replaces no golden without --replace,
    which `goldrun approve --undo` reverts.
    """
    from goldrun.cli.operations.importing import Importer
    from goldrun.pipeline.exchange.layouts import LAYOUTS
    from goldrun.storage.factory import open_store

    project, source = options.load_project(configfile, models), source or path
    store = open_store(project.options.goldens)
    importer = Importer(project, store, LAYOUTS[layout], source, inputs, replace)
    if replace:
        options.require_reason(reason)
    result = importer.import_models(
        project.select_models(models), reason or f"imported as {layout}"
    )
    location = f"in {source}" if source else "beside the model"
    not_found_message = (
        f"found no {LAYOUTS[layout].expected_files} {location} for "
        f"{format_list(result.models_without_data)}"
    )
    if not (result.added_count or result.replaced_count or result.unchanged_count or result.errors):
        raise GoldrunError(not_found_message)
    if result.errors:
        options.print_lines(format_table(result.errors))
    if result.models_without_data:
        options.print_lines(f"Skipped: {not_found_message}")
    totals = {
        "replaced": result.replaced_count,
        "unchanged": result.unchanged_count,
        "rejected": len(result.errors),
    }
    details = "".join(f", {total:,} {label}" for label, total in totals.items() if total)
    options.print_lines(f"Imported {format_count(result.added_count, 'case')}{details}")
    return int(bool(result.errors))


@click.command()
@click.argument("layout", type=LAYOUT_CHOICE)
@click.argument("path", type=options.PATH, required=False)
@options.add_config_options
@options.model_option
@click.option("--to", "destination", type=options.PATH, help="The same as PATH.")
def export(
    layout: str,
    path: Path | None,
    configfile: Path | None,
    models: tuple[str, ...],
    destination: Path | None,
) -> int:
    """Write the goldens in another tool's layout.

    Each model gets a directory in PATH, which is export/<layout> by default.
    """
    from goldrun.cli.operations.exporting import export_model
    from goldrun.pipeline.exchange.layouts import LAYOUTS
    from goldrun.storage.factory import open_store

    project = options.load_project(configfile, models)
    destination = destination or path or Path("export", layout)
    store, case_count, errors = open_store(project.options.goldens), 0, []
    if destination.resolve().is_relative_to(Path(project.options.goldens).resolve()):
        raise GoldrunError(f"{destination} is inside the golden store. Choose another directory")
    for model in project.select_models(models):
        try:
            case_count += export_model(store, model, LAYOUTS[layout], destination)
        except GoldrunError as error:
            errors.append((model.name, str(error)))
    if errors:
        options.print_lines(format_table(errors))
    options.print_lines(f"Exported {format_count(case_count, 'case')} to {destination}")
    return int(bool(errors))
