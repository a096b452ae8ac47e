"""Named cases, whose inputs are read or prepared from the user's files."""

from contextlib import suppress
from dataclasses import asdict
from functools import cached_property

import numpy as np

from goldrun.analysis.inputs.case_files import conform_partial_inputs, read_case
from goldrun.analysis.inputs.categories import InputCategory
from goldrun.analysis.inputs.missing_inputs import fill_missing_inputs
from goldrun.analysis.inputs.settings import SettingError
from goldrun.base.errors import GoldrunError, describe_error
from goldrun.pipeline.record.case_inputs import MISSING_IMPORT_MESSAGE
from goldrun.pipeline.record.multi_call import MultiCallRunner
from goldrun.pipeline.record.reference import Reference
from goldrun.pipeline.record.seeds import SeedRunner
from goldrun.runtimes.calls import select_call_values
from goldrun.runtimes.protocol import Load
from goldrun.runtimes.python.plugin import PREPARER, build_preparer_config
from goldrun.runtimes.worker import RunError
from goldrun.storage.case_specs import CaseSpec
from goldrun.storage.input_spec import InputSpec
from goldrun.tensors.calls import split_call_suffix
from goldrun.tensors.values import Tensor, Value, rename_value


class NamedCaseRunner:
    def __init__(
        self, reference: Reference, seed_runner: SeedRunner, call_runner: MultiCallRunner
    ) -> None:
        self._reference, self._seed_runner, self._call_runner = reference, seed_runner, call_runner
        self.incomplete_cases: set[str] = set()  # whose files omit an input

    def run_case(self, case: CaseSpec) -> tuple[list[Value], list[Value]]:
        """Return the inputs and outputs of `case`, generating any input that its files omit."""
        provided = self._read_inputs_by_call(case)
        inputs = provided[0]
        if len(inputs) < len(self._reference.inputs.graph.inputs):
            self.incomplete_cases.add(case.name)
        call_count = len(provided) if len(provided) > 1 else case.calls
        if call_count > 1:
            return self._call_runner.run_case(call_count, self._input_spec, None, provided)
        if case.name in self.incomplete_cases:
            inputs = fill_missing_inputs(inputs, self._call_runner.get_classifier(self._input_spec))
        return inputs, self._reference.run(inputs)

    @cached_property
    def _input_spec(self) -> InputSpec:
        """Return the input spec after seed 0 has run to correct it, even if that run fails."""
        with suppress(RunError):  # users often provide real data because random data fails
            self._seed_runner.run_seed(0)
        return self._seed_runner.input_analysis.input_spec

    def _read_inputs_by_call(self, case: CaseSpec) -> list[list[Value]]:
        """Return each call's inputs, from the case's files or its `prepare` function."""
        if case.error or case.files is None:
            raise GoldrunError(case.error or MISSING_IMPORT_MESSAGE)
        files = case.files
        ports, path = self._reference.inputs.graph.inputs, files.files.get("", "")
        calls = _run_prepare_function(files.prepare, path, self._reference) if files.prepare else []
        try:
            if not calls:
                return [read_case(files.files, ports, files.record, whole=False)]
            source = f"what {files.prepare} made of {path}"
            return [
                conform_partial_inputs(self._name_single_array(values), ports, source)
                for values in calls
            ]
        except (GoldrunError, OSError) as error:
            raise SettingError(f"cases: {describe_error(error)}") from error

    def _name_single_array(self, values: list[Value]) -> list[Value]:
        """Assign a single unnamed array to the model's data input, if it has exactly one."""
        if len(values) == 1 and not values[0].name and len(self._reference.inputs.graph.inputs) > 1:
            data_inputs = self._call_runner.get_classifier(self._input_spec).find_inputs(
                InputCategory.DATA
            )
            if len(data_inputs) == 1:
                return [rename_value(values[0], data_inputs[0].name)]
        return values


def _run_prepare_function(function: str, path: str, reference: Reference) -> list[list[Value]]:
    """Return the inputs, by call, that the user's `prepare` function creates from `path`.

    It runs in the reference's environment, but in a separate process, so that neither it nor the
    model is reloaded for each file.
    """
    runtime_config = build_preparer_config(reference.task.runtime_config, function)
    worker, timeout = reference.workers.get_worker(runtime_config), reference.task.runnable.timeout
    try:
        if worker.model_owner is not _run_prepare_function:
            load = Load("", {"function": function}, runtime_config.threads)
            worker.send_request({"implementation": PREPARER, "load": asdict(load)}, [], timeout)
            worker.model_owner = _run_prepare_function
        values = worker.send_request({}, [Tensor(np.array(path, object))], timeout)[1]
    except GoldrunError as error:
        raise GoldrunError(f"prepare failed on {path}: {error}") from error
    call_count = max((split_call_suffix(value.name)[1] for value in values), default=1)
    return [select_call_values(values, call) for call in range(1, call_count + 1)]
