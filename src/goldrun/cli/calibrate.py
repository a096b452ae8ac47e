"""The `goldrun calibrate` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_count, format_number, format_single_line
from goldrun.cli import options

if TYPE_CHECKING:
    from goldrun.cli.operations.calibrate import Calibration


@click.command()
@options.add_config_options
@options.model_option
@click.option(
    "--target", "target_name", help="Measure this target and its variants against the goldens."
)
@click.option(
    "--margin",
    type=click.FloatRange(1, 1e6),
    help="The multiple of the noise to allow. Default: 4, or 2 with --target.",
)
@click.option(
    "--cases",
    "max_cases",
    type=click.IntRange(1),
    help="The maximum number of cases per model. Default: 8, or all with --target.",
)
def calibrate(
    configfile: Path | None,
    models: tuple[str, ...],
    target_name: str | None,
    margin: float | None,
    max_cases: int | None,
) -> int:
    """Measure each model's numeric noise, and propose tolerances.

    With --target, the proposals apply to that target only. Otherwise it tries optimization levels,
    thread counts and every installed runtime, and the proposals apply to every target. It never
    edits the config.
    """
    from goldrun.cli.operations.calibrate import calibrate_model
    from goldrun.cli.operations.calibrate_target import calibrate_target
    from goldrun.runtimes.worker import WorkerCache
    from goldrun.storage.factory import open_store

    project, status = options.load_project(configfile, models), 0
    store = open_store(project.options.goldens)
    target = project.select_single_target(target_name) if target_name else None
    margin = margin or (2 if target else 4)
    selected_models = [
        model
        for model in project.select_models(models)
        if not target or model.get_runtime_config(target)
    ]
    if not selected_models:
        raise GoldrunError(f"the target '{target_name}' runs none of these models")
    hint = "Add them to each model's entry." if target else "For one target alone, give --target."
    options.print_lines(
        f"# The tolerances are {margin:g} times the largest noise that was seen. {hint}", "models:"
    )
    with WorkerCache() as workers:
        for model in selected_models:
            options.print_lines(f"  - path: {_quote_yaml(model.path)}")
            try:
                if target:
                    result = calibrate_target(project, store, model, target, workers, max_cases)
                else:
                    result = calibrate_model(model, store, workers, max_cases or 8)
                options.print_lines(
                    *_format_calibration(result, margin, target.name if target else "")
                )
            except GoldrunError as error:
                options.print_lines(_format_comment(f"could not be measured: {error}"))
                status = 1
    return status


def _format_calibration(calibration: Calibration, margin: float, target_name: str) -> list[str]:
    """Return the YAML lines that report `calibration` and propose a tolerance for each output."""
    from goldrun.comparison.formatting import format_criteria

    if target_name:
        scope, tolerance_name = f"on {target_name}", "its tolerance"
    else:
        scope = f"under {format_count(len(calibration.tried_labels), 'setting')}"
        tolerance_name = "the default tolerance"
    comments = [f"{format_count(calibration.case_count, 'case')} {scope}"]
    comments += [f"skipped {label}: {reason}" for label, reason in calibration.skip_reasons.items()]
    settings = []
    for name, noise in calibration.outputs.items():
        errors = (
            f"max abs {format_number(noise.max_abs)}, rel L2 {format_number(noise.rel_l2)} "
            f"({noise.source})"
        )
        proposal, warning = noise.propose_tolerance(margin), noise.get_warning(margin)
        advice = "" if proposal or warning else f"; {tolerance_name} is enough"
        comments.append(f"{name}: {errors if noise.max_abs else 'no noise'}{advice}")
        if warning:
            comments.append(f"WARNING: {name}: {warning}")
        if proposal:
            key, value = "tolerance", format_criteria(proposal)
            if target_name:
                key, value = "tolerance_on", f"{{{_quote_yaml(target_name)}: {value}}}"
            settings.append(f"      {_quote_yaml(name)}: {{{key}: {value}}}")
    lines = list(map(_format_comment, comments))
    return [*lines, "    outputs:", *settings] if settings else lines


def _format_comment(text: str) -> str:
    """Return `text` as an indented one-line YAML comment, truncated if it is long."""
    return f"    # {format_single_line(text, 240)}"


def _quote_yaml(text: str) -> str:
    """Return `text` as a double-quoted YAML string, using JSON's escapes."""
    return json.dumps(text, ensure_ascii=False)
