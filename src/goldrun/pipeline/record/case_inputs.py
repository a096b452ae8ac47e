"""The sources of a case's inputs: its golden, its seed, its edge case or its files."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from goldrun.analysis.edge_cases.generate import generate_edge_case_inputs
from goldrun.analysis.inputs.case_files import read_case
from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.infer import InputAnalysis, analyze_inputs
from goldrun.analysis.inputs.settings import SettingError
from goldrun.base.errors import GoldrunError, describe_error
from goldrun.config.project import Model
from goldrun.graph.formats import read_graph
from goldrun.graph.graph import Graph
from goldrun.storage.case_specs import CaseSpec
from goldrun.storage.input_spec import InputSpec
from goldrun.storage.manifest import INPUT
from goldrun.storage.store import GoldenStore, HashMismatchError
from goldrun.tensors.values import Value

MISSING_IMPORT_MESSAGE = "its imported input file is missing. Import it again"


class CaseInputs:
    def __init__(self, model: Model) -> None:
        self._model = model

    @cached_property
    def graph(self) -> Graph:
        """Return the graph of the model's signature, read from its file on first use."""
        return read_graph(Path(self._model.path), self._model.signature)

    @cached_property
    def input_analysis(self) -> InputAnalysis:
        """Return the analysis of the graph's inputs under the model's input settings."""
        return analyze_inputs(self.graph, self._model.input_settings)

    @property
    def input_spec(self) -> InputSpec:
        """Return the inferred input spec, before any correction against the reference."""
        return self.input_analysis.input_spec

    def read_stored(self, case: CaseSpec, store: GoldenStore) -> list[Value] | None:
        """Return the golden's inputs, or None if they are missing or corrupt."""
        model = self._model.name
        if case.golden and store.has_files(model, case.name, [INPUT]):
            with suppress(HashMismatchError):
                return store.open_tensor_file(
                    model, case.name, INPUT, case.golden.input
                ).read_values()
        return None

    def create_values(self, case: CaseSpec, input_spec: InputSpec | None = None) -> list[Value]:
        """Generate or read the inputs of `case`. A seed defaults to the inferred input spec."""
        if case.seed is not None:
            return generate_inputs(input_spec or self.input_spec, case.seed)
        if case.edge_case and input_spec:
            return generate_edge_case_inputs(input_spec, case.edge_case)
        if case.error:
            raise GoldrunError(case.error)
        if case.files is None:
            raise GoldrunError(MISSING_IMPORT_MESSAGE)
        try:
            return read_case(case.files.files, self.graph.inputs, case.files.record)
        except (GoldrunError, OSError) as error:
            raise SettingError(f"cases: {describe_error(error)}") from error
