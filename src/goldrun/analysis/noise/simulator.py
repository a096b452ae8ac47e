"""Runs a model with simulated rounding noise."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from goldrun.analysis.noise.insertion import write_noisy_model
from goldrun.analysis.noise.runtime_selection import select_simulation_runtime
from goldrun.analysis.noise.sites import NoisyModel
from goldrun.base.errors import GoldrunError, describe_error
from goldrun.graph.formats import ModelFile, join_editable_titles
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import WorkerCache
from goldrun.tensors.calls import add_call_suffix, split_call_suffix
from goldrun.tensors.values import Tensor, Value, iterate_tensors

Sample = dict[str, Tensor]  # one run's tensors, by the labels of `iterate_tensors`


class SimulationError(GoldrunError):
    def __init__(self, cause: str, is_transient: bool = True) -> None:
        super().__init__(cause)
        self.is_transient = is_transient  # a retry may succeed


@dataclass
class SampleSet:
    """Holds one case's outputs without noise and with each noise sample."""

    model: NoisyModel
    unperturbed: Sample
    perturbed: list[Sample]


def flatten_values(values: list[Value]) -> Sample:
    """Return all tensors in `values`, including those in containers, by label."""
    return {
        label: tensor for value in values for label, tensor in iterate_tensors(value, value.name)
    }


def _expand_calls(model: NoisyModel, sample: Sample) -> NoisyModel:
    """Return `model` with its outputs and index choices repeated for each call in `sample`."""
    calls = sorted({split_call_suffix(label)[1] for label in sample})
    choices = [
        choice._replace(name=add_call_suffix(choice.name, call))
        for call in calls
        for choice in model.choices
    ]
    choices_by_output = {
        add_call_suffix(output, call): frozenset(add_call_suffix(name, call) for name in names)
        for call in calls
        for output, names in model.choices_by_output.items()
    }
    quantized = {
        add_call_suffix(name, call) for call in calls for name in model.integer_kernel_outputs
    }
    return NoisyModel(
        model.path, model.tables, choices, choices_by_output, quantized, model.has_discontinuity
    )


class NoiseSimulator(ExitStack):
    """Builds the noisy model on first use, and keeps it loaded until it is closed.

    The model is written under `scratch_directory`, by default the system's temporary directory.
    Pass `workers` to share worker processes between models.
    """

    def __init__(
        self,
        original: Runnable,
        reference: RuntimeConfig | None,
        precision: str = "",
        scratch_directory: Path | None = None,
        workers: WorkerCache | None = None,
    ) -> None:
        super().__init__()
        self.precision, self._original = precision, original
        self._scratch_directory = scratch_directory
        self._workers = workers or self.enter_context(WorkerCache())
        self._runtime_config = select_simulation_runtime(original.file.path, reference)
        self._load_result: tuple[NoisyModel, Session] | SimulationError | None = None

    def run_unperturbed(self, inputs: list[Value]) -> SampleSet:
        """Run `inputs` without noise, and return a sample set with no perturbed samples yet."""
        unperturbed = self._run_sample(inputs, None)
        return SampleSet(_expand_calls(self._get_loaded_model()[0], unperturbed), unperturbed, [])

    def add_samples(self, samples: SampleSet, inputs: list[Value], sample_count: int) -> None:
        """Run `inputs` with noise until `samples` holds `sample_count` perturbed samples."""
        for index in range(len(samples.perturbed), sample_count):
            sample = (
                self._run_sample(inputs, index) if samples.model.tables else samples.unperturbed
            )
            samples.perturbed.append(sample)

    def _run_sample(self, inputs: list[Value], sample_index: int | None) -> Sample:
        """Run `inputs` with noise sample `sample_index`, or without noise if it is None."""
        model, session = self._get_loaded_model()
        tables = [table.generate_sample(sample_index, self.precision) for table in model.tables]
        try:
            return flatten_values(session.run([*tables, *inputs]))
        except GoldrunError as error:
            raise SimulationError(str(error)) from error

    def _get_loaded_model(self) -> tuple[NoisyModel, Session]:
        """Return the noisy model and its session, loading once and caching any error too."""
        if self._load_result is None:
            try:
                self._load_result = self._load_model()
            except Exception as error:  # the graph libraries raise many error types
                is_transient = self._runtime_config is not None
                self._load_result = SimulationError(describe_error(error), is_transient)
        if isinstance(self._load_result, SimulationError):
            raise self._load_result
        return self._load_result

    def _load_model(self) -> tuple[NoisyModel, Session]:
        """Write the noisy model to a temporary directory, and return it with a session."""
        original = self._original
        if self._runtime_config is None:
            raise GoldrunError(f"that takes an {join_editable_titles('or')} model")
        worker = self._workers.get_worker(self._runtime_config)
        if not worker.is_alive:
            worker.start()  # it imports its runtime while the graph is rewritten
        if self._scratch_directory:
            self._scratch_directory.mkdir(parents=True, exist_ok=True)
        temporary_directory = tempfile.TemporaryDirectory(
            prefix="goldrun-noise-", dir=self._scratch_directory, ignore_cleanup_errors=True
        )
        directory = Path(self.enter_context(temporary_directory))
        model = write_noisy_model(
            Path(original.file.path), original.signature, self.precision, directory
        )
        original.file.check_unchanged()
        file = ModelFile(str(model.path), "", 0, original.file.stateful, {})
        runnable = Runnable(file, file.path, original.timeout, None, original.signature)
        return model, Session(worker, runnable)
