"""Measurement of how much a correct model's outputs vary between runtimes and their settings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.comparison.outputs import NO_DETAILS, compare_outputs
from goldrun.comparison.tolerance import Policy, round_up
from goldrun.comparison.verdict import Verdict
from goldrun.config.project import Model
from goldrun.graph.formats import get_format_name, identify_model
from goldrun.pipeline.record.case_inputs import CaseInputs
from goldrun.runtimes.builds import RuntimeMissingError, list_code_files
from goldrun.runtimes.catalog import BUILT_IN_PLUGINS, RuntimeConfig
from goldrun.runtimes.environments import needs_building
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import WorkerCache
from goldrun.storage.case_specs import CaseSpec, list_case_specs
from goldrun.storage.store import GoldenStore
from goldrun.tensors.calls import split_call_suffix
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Value

THREAD_COUNTS = (1, 2, 4)
MAX_USEFUL_REL_L2 = 0.05
MAX_USEFUL_RANGE_FRACTION = 0.05


@dataclass
class OutputNoise:
    """Accumulates the maximum errors of one output over several comparisons."""

    dtype: str
    max_abs: float = 0
    rel_l2: float = 0.0
    tolerance_used: float = 0.0  # as a fraction of the default tolerance
    source: str = ""  # the label of the comparison with the largest `rel_l2`
    uncoverable_error: str = ""  # a difference that no tolerance covers

    def add_verdict(self, verdict: Verdict, source: str) -> None:
        """Update the maximum errors with `verdict`, from the comparison labeled `source`."""
        is_nonfinite = verdict.tolerance_used == math.inf and "int" not in verdict.dtype
        if verdict.status == "fail" and (verdict.rel_l2 is None or is_nonfinite):
            self.uncoverable_error = self.uncoverable_error or f"{source}: {verdict.message}"
        if (verdict.rel_l2 or 0) > self.rel_l2:
            self.rel_l2, self.source = verdict.rel_l2 or 0, source
        self.max_abs = max(self.max_abs, verdict.max_abs or 0)
        self.tolerance_used = max(self.tolerance_used, verdict.tolerance_used or 0)

    def propose_tolerance(self, margin: float) -> dict[str, int | float]:
        """Return tolerance criteria, or none if the default tolerance already has `margin`."""
        return self.compute_criteria(margin) if self.tolerance_used * margin > 1 else {}

    def compute_criteria(self, margin: float) -> dict[str, int | float]:
        """Return criteria that allow `margin` times the errors, or none if no tolerance can."""
        if not self.max_abs or self.rel_l2 == math.inf:
            return {}
        if self.dtype in DTYPES and DTYPES[self.dtype].kind in ("int", "bool"):
            if not self._has_steps:
                return {}
            # Negated floor division rounds up, and keeps an integer exact.
            return {"steps": int(-(-self.max_abs * margin // 1))}
        return {"atol": round_up(self.max_abs * margin), "rel_l2": round_up(self.rel_l2 * margin)}

    def get_warning(self, margin: float) -> str:
        """Return a warning if no meaningful tolerance covers the errors, or else ""."""
        proposal = self.propose_tolerance(margin)
        if self.uncoverable_error:
            return f"no tolerance covers this: {self.uncoverable_error}"
        if self.max_abs and not proposal and self.tolerance_used > 1:
            return "these values are compared exactly, and they differ"
        range_size = 2 ** DTYPES[self.dtype].bits if "steps" in proposal else 1
        if (
            proposal.get("centered_rel_l2", proposal.get("rel_l2", 0)) > MAX_USEFUL_REL_L2
            or proposal.get("steps", 0) > MAX_USEFUL_RANGE_FRACTION * range_size
        ):
            return "the difference is so large that a test which allows it would mean little"
        return ""

    @property
    def _has_steps(self) -> bool:
        """Return whether a `steps` tolerance suits the dtype: not bool, and at most 16 bits."""
        return self.dtype != "bool" and DTYPES[self.dtype].bits <= 16


@dataclass
class Calibration:
    case_count: int
    tried_labels: list[str] = field(default_factory=list)
    skip_reasons: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, OutputNoise] = field(default_factory=dict)


def calibrate_model(
    model: Model, store: GoldenStore, workers: WorkerCache, max_cases: int
) -> Calibration:
    """Measure how far other runtimes and settings deviate from the reference on `model`."""
    reference = model.get_runtime_config(model.reference)
    if reference is None:
        raise GoldrunError("the reference does not support its format")
    runnable = Runnable(
        identify_model(Path(model.path), FileCache()),
        model.path,
        model.timeout,
        None,
        model.signature,
    )
    case_inputs = _load_case_inputs(model, store, max_cases)
    session = Session(workers.get_worker(reference), runnable)
    reference_outputs = [session.run(inputs) for inputs in case_inputs]
    calibration = Calibration(len(case_inputs))
    for label, runtime_config in _iterate_runtime_configs(reference, runnable):
        try:
            session = Session(workers.get_worker(runtime_config), runnable)
            results = [session.run(inputs) for inputs in case_inputs]
        except GoldrunError as error:
            calibration.skip_reasons[label] = str(error)
            continue
        calibration.tried_labels.append(label)
        for expected, outputs in zip(reference_outputs, results, strict=True):
            for verdict in compare_outputs(expected, outputs, Policy(), NO_DETAILS):
                if not Policy(outputs=model.outputs).get_rule(verdict.output).ignore:
                    output = split_call_suffix(verdict.output)[
                        0
                    ]  # its tolerance holds for all calls
                    calibration.outputs.setdefault(output, OutputNoise(verdict.dtype)).add_verdict(
                        verdict, label
                    )
    if not calibration.tried_labels:
        raise GoldrunError(
            f"no other setting could run it: {next(iter(calibration.skip_reasons.values()))}"
        )
    return calibration


def _load_case_inputs(model: Model, store: GoldenStore, max_cases: int) -> list[list[Value]]:
    """Return the inputs of up to `max_cases` cases, real ones first, as noise depends on input."""
    specs = list_case_specs(model, store.read_manifest(model.name), FileCache())
    candidates = [case for case in specs if not (case.golden and case.golden.is_extreme)]
    inputs = CaseInputs(model)
    candidates.sort(key=lambda case: (case.is_edge_case, case.seed is not None))
    cases = []
    for case in candidates[:max_cases]:
        stored_inputs = None if case.is_stale else inputs.read_stored(case, store)
        cases.append(stored_inputs or _generate_inputs(case, inputs))
    if not cases:
        raise GoldrunError("it has no cases")
    return cases


def _generate_inputs(case: CaseSpec, inputs: CaseInputs) -> list[Value]:
    """Create the inputs of `case`; raise if it has several calls or uses `prepare`."""
    if case.calls > 1 or (case.files and case.files.prepare):
        raise GoldrunError(f"the inputs of '{case.name}' are not recorded. Run `goldrun record`")
    return inputs.create_values(case)


def _iterate_runtime_configs(
    reference: RuntimeConfig, runnable: Runnable
) -> Iterator[tuple[str, RuntimeConfig]]:
    """Yield a label and a config for each alternative to `reference` that can run the model."""
    for threads in (1,) if reference.plugin.runs_external_program else THREAD_COUNTS:
        yield f"{reference.runtime}, threads: {threads}", replace(reference, threads=threads)
    model_format = get_format_name(Path(runnable.original))
    for runtime in dict.fromkeys([*BUILT_IN_PLUGINS, reference.runtime]):
        runtime_config = reference if runtime == reference.runtime else RuntimeConfig(runtime)
        plugin = runtime_config.plugin
        is_too_large = runnable.file.size > (plugin.max_calibration_bytes or math.inf)
        if model_format not in plugin.formats or is_too_large:
            continue
        if runtime_config is not reference and not _is_installed(runtime_config):
            continue
        for settings in plugin.calibration_settings:
            label = ", ".join([runtime, *(f"{key}: {value}" for key, value in settings.items())])
            yield label, replace(runtime_config, settings=runtime_config.settings | settings)
        if not plugin.calibration_settings and runtime_config is not reference:
            yield runtime, runtime_config


def _is_installed(runtime_config: RuntimeConfig) -> bool:
    """Return whether `runtime_config` can run without installing anything."""
    try:
        return not needs_building(runtime_config) and bool(
            list_code_files(runtime_config.plugin.package, runtime_config)
        )
    except RuntimeMissingError:
        return False
