"""Export of a model's goldens to another tool's layout."""

import shutil
from pathlib import Path

from goldrun.analysis.inputs.case_files import match_to_ports
from goldrun.base.errors import GoldrunError
from goldrun.base.host import generate_id
from goldrun.config.project import Model
from goldrun.graph.formats import read_graph
from goldrun.pipeline.exchange.index import INDEX_FILENAME, ExportedCaseEntry, write_index
from goldrun.pipeline.exchange.layouts import ExchangeFormat
from goldrun.runtimes.calls import select_call_values
from goldrun.storage.manifest import EXPECTED, INPUT
from goldrun.storage.reading import read_case_tensors
from goldrun.storage.store import GoldenStore
from goldrun.tensors.values import Tensor


def export_model(
    store: GoldenStore, model: Model, layout: ExchangeFormat, destination: Path
) -> int:
    """Write the goldens of `model` atomically under `destination`, and return the case count."""
    cases, model_directory = store.read_manifest(model.name).cases, destination / model.name
    if not cases:
        raise GoldrunError("it has no goldens. Run `goldrun record`")
    if model_directory.exists():
        content = (
            "an earlier export" if (model_directory / INDEX_FILENAME).exists() else "something else"
        )
        raise GoldrunError(
            f"{model_directory} contains {content}. Remove it, or choose another --to"
        )
    graph = read_graph(Path(model.path), model.signature)
    staging_directory = destination / f".{generate_id()}.partial"
    staging_directory.mkdir(parents=True)
    try:
        index = {}
        for case_index, (name, golden) in enumerate(cases.items()):
            inputs, outputs = read_case_tensors(store, model.name, name, golden)
            locations = [
                store.format_location(model.name, name, file) for file in (INPUT, EXPECTED)
            ]
            # Most layouts identify tensors by index, so use the model's order.
            inputs = match_to_ports(
                select_call_values(inputs, 1), graph.inputs, locations[0], "input"
            )
            outputs = match_to_ports(
                select_call_values(outputs, 1), graph.outputs, locations[1], "output"
            )
            shapes = [
                value.shape if isinstance(value, Tensor) else None for value in (*inputs, *outputs)
            ]
            # Only the first call is exported, so an import must not mistake it for the case.
            entry = ExportedCaseEntry(name, shapes, golden.settings)
            if golden.calls > 1:
                entry = ExportedCaseEntry(f"{name}-call-1", shapes)
            index[
                layout.write_case(
                    staging_directory, case_index, entry.name, (inputs, outputs), graph
                )
            ] = entry
        layout.write_model(staging_directory, Path(model.path), graph)
        write_index(staging_directory, index)
        staging_directory.rename(model_directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return len(cases)
