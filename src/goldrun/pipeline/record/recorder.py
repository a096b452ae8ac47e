"""The recorder, which runs a model's cases on the reference and validates the outputs."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from goldrun import __version__
from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.settings import SettingError
from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.host import get_cpu_info
from goldrun.base.text import format_single_line
from goldrun.pipeline.record import quality
from goldrun.pipeline.record.edge_case_search import EdgeCaseSearch
from goldrun.pipeline.record.multi_call import MultiCallRunner
from goldrun.pipeline.record.named_cases import NamedCaseRunner
from goldrun.pipeline.record.reference import MAX_IN_MEMORY_BYTES, Reference
from goldrun.pipeline.record.seeds import SeedRunner
from goldrun.pipeline.record.staging import Stager
from goldrun.pipeline.record.tasks import RecordedCase
from goldrun.runtimes.calls import select_call_values
from goldrun.runtimes.redaction import redact_settings
from goldrun.runtimes.worker import RunError
from goldrun.storage.case_specs import (
    NEW_EDGE_CASES,
    CaseSpec,
    compute_settings_key,
    list_multi_call_cases,
)
from goldrun.storage.input_spec import InputSpec
from goldrun.storage.manifest import EdgeCaseList, Recording, format_empty_output_error
from goldrun.storage.sources import hash_opened_files
from goldrun.storage.store import GoldenStore, Transaction
from goldrun.tensors.values import Value, count_bytes

MAX_SEEDS = 64  # tried to find out whether an output is ever nonempty


class Recorder:
    """Records one model's cases. With `restoring`, an existing golden must be reproduced."""

    def __init__(
        self, reference: Reference, transaction: Transaction, store: GoldenStore, restoring: bool
    ) -> None:
        self._reference, self._task, self._model = reference, reference.task, reference.task.model
        self._reason, self._store, self._restoring = transaction.change.reason, store, restoring
        self._stager = Stager(reference, transaction, store, restoring)
        self._inputs, self._seed_runner = reference.inputs, SeedRunner(reference)
        self._call_runner = MultiCallRunner(reference)
        self._named_runner = NamedCaseRunner(reference, self._seed_runner, self._call_runner)
        self._uncovered: list[str] = []
        self._first_case: tuple[list[Value], list[Value]] | None = None
        self._total_seconds = 0.0
        self._always_empty: set[str] | None = None  # outputs, over the seeds so far

    def record_cases(
        self, report_progress: Callable[[], object]
    ) -> tuple[list[RecordedCase], EdgeCaseList | None]:
        """Stage the task's cases. Return them uncommitted, with the result of any edge search."""
        task, recorded, edge_list = self._task, [], None
        cases = [case for case in task.cases if case.name != NEW_EDGE_CASES]
        try:
            task.runnable.file.check_unchanged()
            self._inputs.graph  # noqa: B018 - a model that cannot be read fails once, not per case
            if any(case.seed is not None and case.golden is None for case in cases):
                self._reference.preload()
                self._inputs.input_analysis  # noqa: B018
            for case in cases:
                try:
                    recorded.append(self._record_case(case))
                except (GoldrunError, MemoryError) as error:
                    recorded.append(self._fail_case(case.name, error))
                report_progress()
            recorded = self._reject_empty_seeds(recorded)
            self._check_repeatable()
            if any(case.name == task.multi_call_trigger for case in task.cases):
                recorded += self._record_call_cases(recorded)
            if task.cases[-1].name == NEW_EDGE_CASES:
                # Edge cases are evaluated against the seeds, so those must have succeeded.
                seed_names = {case.name for case in cases if case.seed is not None}
                if not any(case.status == "error" and case.name in seed_names for case in recorded):
                    edge_cases, edge_list = self._record_edge_cases(task.cases[-1].inputs_key)
                    recorded += edge_cases
                report_progress()
            task.runnable.file.check_unchanged()
        except GoldrunError as error:
            return self._fail_all_cases(cases or task.cases, recorded, error), None
        return self._attach_recording(recorded), edge_list

    def _attach_recording(self, cases: list[RecordedCase]) -> list[RecordedCase]:
        """Return `cases` with this run's provenance in each edit that adds a golden."""
        edit_count = sum(case.edit is not None for case in cases)
        recording = self._create_recording(edit_count) if edit_count else None
        return [
            replace(case, edit=replace(case.edit, recording=recording))
            if case.edit and not case.edit.before
            else case
            for case in cases
        ]

    def _fail_case(self, name: str, error: Exception) -> RecordedCase:
        """Return the result that reports `error` for the case `name`."""
        is_config_error = isinstance(error, SettingError)
        return RecordedCase(self._model.name, name, "error", describe_error(error), is_config_error)

    def _fail_all_cases(
        self, cases: list[CaseSpec], recorded: list[RecordedCase], error: GoldrunError
    ) -> list[RecordedCase]:
        """Return `error` for each case that has not already failed with its own."""
        if recorded and isinstance(error, RunError):
            error = RunError(f"it ran, but was discarded, as its confirmation failed ({error})")
        failed = {case.name: case for case in recorded if case.status == "error"}
        return [failed.get(case.name) or self._fail_case(case.name, error) for case in cases]

    def _record_case(self, case: CaseSpec) -> RecordedCase:
        """Run the reference on `case`, validate its outputs, and stage its files."""
        golden, inputs = case.golden, None
        input_spec = self._task.input_specs.get(golden.recipe) if golden else None
        if golden and (self._restoring or golden.imported):
            inputs = self._inputs.read_stored(case, self._store)
        if inputs is None and case.seed is not None and (input_spec is None or case.calls > 1):
            if input_spec is None:
                inputs, outputs = self._seed_runner.run_seed(case.seed)
                input_spec = self._seed_runner.input_analysis.input_spec
            if case.calls > 1:
                inputs, outputs = self._call_runner.run_case(case.calls, input_spec, case.seed, [])
            assert inputs is not None
        elif inputs is None and case.files:
            inputs, outputs = self._named_runner.run_case(case)
        else:
            if inputs is None:
                inputs = self._inputs.create_values(case, input_spec)
            outputs = self._reference.run(inputs)
        self._total_seconds += self._reference.session.run_seconds
        self._validate_outputs(case, outputs)
        return self._stage_case(case, inputs, outputs, input_spec)

    def _record_call_cases(self, recorded: list[RecordedCase]) -> list[RecordedCase]:
        """Record a stateful model's multi-call cases. They are optional, so failure is no error."""
        if any(case.status == "error" for case in recorded[:1]) or not self._call_runner.has_state:
            return []
        try:
            return list(map(self._record_case, list_multi_call_cases(self._model)))
        except GoldrunError as error:
            self._uncovered.append(
                f"its state over several calls ({format_single_line(str(error), 120)})"
            )
            return []

    def _record_edge_cases(self, inputs_key: str) -> tuple[list[RecordedCase], EdgeCaseList]:
        """Search for edge cases, and stage those whose names are not reserved."""
        trials, edge_list = EdgeCaseSearch(self._reference, self._seed_runner).run(inputs_key)
        input_spec, recorded = self._seed_runner.input_analysis.input_spec, []
        for name, trial in trials.items():
            if name not in self._task.reserved_names:
                case = CaseSpec(name, inputs_key, edge_case=trial.edge_case)
                recorded.append(self._stage_case(case, trial.inputs, trial.outputs, input_spec))
                self._total_seconds += trial.seconds
        return recorded, edge_list

    def _stage_case(
        self,
        case: CaseSpec,
        inputs: list[Value],
        outputs: list[Value],
        input_spec: InputSpec | None,
    ) -> RecordedCase:
        """Stage the files of `case`, and retain the first case for the repeatability check."""
        golden = self._stager.write_golden(case, inputs, outputs)
        if self._first_case is None:
            is_large = count_bytes(outputs) > MAX_IN_MEMORY_BYTES
            self._first_case = inputs, self._stager.read_outputs(case) if is_large else outputs
        if case.name in self._named_runner.incomplete_cases:
            golden = replace(golden, filled=compute_settings_key(self._model))
        edit = self._stager.create_edit(case, inputs, golden)
        if edit.before:
            return RecordedCase(edit.model, case.name, "restored", edit=edit)
        return RecordedCase(
            edit.model, case.name, "recorded", edit=replace(edit, input_spec=input_spec)
        )

    def _validate_outputs(self, case: CaseSpec, outputs: list[Value]) -> None:
        """Reject unknown output names in the config and all-NaN outputs, and track empty ones."""
        if self._first_case is None:
            try:
                self._task.policy.validate_patterns([value.name for value in outputs])
            except GoldrunError as error:
                raise SettingError(error) from error
        quality.reject_all_nan_outputs(outputs, self._task.policy)
        if case.seed is not None and case.golden is None:
            self._track_empty_outputs(outputs)

    def _track_empty_outputs(self, outputs: list[Value]) -> None:
        """Narrow the set of outputs that were empty in every case so far, using `outputs`."""
        empty = quality.find_empty_outputs(outputs, self._task.policy)
        self._always_empty = empty if self._always_empty is None else self._always_empty & empty

    def _reject_empty_seeds(self, recorded: list[RecordedCase]) -> list[RecordedCase]:
        """Fail the new seeds if an output is empty for all seeds, including those of other jobs."""
        task_seeds = {case.seed for case in self._task.cases}
        for seed in self._model.seeds[:MAX_SEEDS]:
            if self._always_empty and seed not in task_seeds:
                with suppress(RunError):
                    inputs = generate_inputs(self._seed_runner.input_analysis.input_spec, seed)
                    self._track_empty_outputs(self._reference.run(inputs))
        if not self._always_empty:
            return recorded
        error = GoldrunError(format_empty_output_error(min(self._always_empty)))
        new_seeds = {c.name for c in self._task.cases if c.seed is not None and not c.golden}
        return [
            self._fail_case(case.name, error) if case.name in new_seeds else case
            for case in recorded
        ]

    def _check_repeatable(self) -> None:
        """Rerun the first case, and raise GoldrunError if its outputs differ.

        Call this after the other cases, so that any state they leave has an effect.
        """
        if self._first_case is None:
            return
        inputs, expected = self._first_case
        actual = self._reference.run(inputs)
        mismatch = quality.describe_mismatch(expected, actual, self._task.policy)
        if not mismatch:
            return
        node = next(map(str, self._inputs.graph.random_nodes), "")
        with suppress(GoldrunError), self._reference.open_probe() as probe:
            node = quality.find_nondeterministic_node(probe, select_call_values(inputs, 1)) or node
        hint = f"The likely node is {node}. " if node else ""
        raise GoldrunError(
            f"the model is nondeterministic, as the same input gave two results: {mismatch}. "
            f"{hint}Remove the source of randomness, or `ignore` that output"
        )

    def _create_recording(self, case_count: int) -> Recording:
        """Return the provenance of the new goldens: model hash, runtime, CPU and timing."""
        task, runtime_config = self._task, self._task.runtime_config
        return Recording(
            self._reason,
            task.runnable.original,
            task.runnable.file.sha256,
            __version__,
            runtime=runtime_config.runtime,
            about=self._reference.session.runtime_metadata,
            settings=redact_settings(runtime_config.settings),
            threads=runtime_config.threads,
            build=task.build,
            cpu=get_cpu_info(),
            seconds=float(f"{self._total_seconds / case_count:.2g}"),
            operators=self._reference.operator_summary,
            sources=task.sources,
            opened=hash_opened_files(sorted(self._reference.session.sources), task.sources),
            unreached=self._uncovered + self._call_runner.describe_uncovered_state(),
            numpy=np.__version__,
        )
