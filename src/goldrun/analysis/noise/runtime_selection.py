"""Selects the runtime that simulates a model's noise. Does not import numpy."""

from dataclasses import replace
from pathlib import Path

from goldrun.graph.formats import EDITABLE_FORMATS, FORMATS, get_format_name
from goldrun.runtimes.catalog import RuntimeConfig


def select_simulation_runtime(
    model_path: str, reference: RuntimeConfig | None
) -> RuntimeConfig | None:
    """Return `reference` if it can run an edited model, else the default. None if not editable."""
    format_name = get_format_name(Path(model_path))
    if format_name not in EDITABLE_FORMATS:
        return None
    runtime_config = RuntimeConfig(FORMATS[format_name].default_runtime)
    if reference and format_name in reference.plugin.formats and not reference.plugin.anonymous:
        runtime_config = replace(reference, threads=1)
    settings = runtime_config.plugin.get_simulation_settings(runtime_config.settings)
    return replace(runtime_config, settings=settings)
