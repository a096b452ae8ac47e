"""The session of one model on its reference runtime."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.graph.formats import FORMATS
from goldrun.graph.units import list_operator_dtypes
from goldrun.pipeline.record.case_inputs import CaseInputs
from goldrun.pipeline.record.tasks import RecordTask
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.probe import Probe
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import WorkerCache
from goldrun.tensors.hdf5.read import read_values
from goldrun.tensors.hdf5.write import write_values
from goldrun.tensors.values import Value, count_bytes

MIN_TRIAL_TIMEOUT_SECONDS = 20
TRIAL_TIMEOUT_FACTOR = 100  # times the slowest case so far
MAX_IN_MEMORY_BYTES = 200_000_000


class Reference:
    def __init__(
        self, task: RecordTask, workers: WorkerCache, spill_directory: Path | None = None
    ) -> None:
        self.task, self.workers, self.worker = (
            task,
            workers,
            workers.get_worker(task.runtime_config),
        )
        self.inputs = CaseInputs(task.model)
        self._spill_directory, self._max_run_seconds = spill_directory, 0.0

    @cached_property
    def session(self) -> Session:
        """Return the model's session on the reference worker, created on first use."""
        runnable = self.task.runnable
        graph = None if runnable.variant else self.inputs.graph
        return Session(self.worker, runnable, graph, while_loading=self._analyze_graph)

    @cached_property
    def operator_summary(self) -> str:
        """List the graph's operators and dtypes in one string, empty if it is unreadable."""
        with suppress(GoldrunError):
            return "; ".join(
                f"{op} {dtype}" for op, dtype in list_operator_dtypes(self.inputs.graph)
            )
        return ""

    def preload(self) -> None:
        """Load the model while its graph is analyzed. An error is deferred to the first use."""
        with suppress(GoldrunError):
            self.session.load()

    def _analyze_graph(self) -> None:
        """Fill the caches that derive from the graph, ignoring errors."""
        with suppress(Exception):
            self.operator_summary, self.inputs.input_analysis  # noqa: B018 - both are cached

    def run(self, inputs: list[Value]) -> list[Value]:
        """Return the reference's outputs for `inputs`, and track the longest run time."""
        outputs = self.session.run(inputs)
        self._max_run_seconds = max(self._max_run_seconds, self.session.run_seconds)
        return outputs

    def run_trial(self, inputs: list[Value]) -> list[Value]:
        """Run `inputs` that may hang, with a timeout derived from the slowest run so far."""
        timeout = max(MIN_TRIAL_TIMEOUT_SECONDS, TRIAL_TIMEOUT_FACTOR * self._max_run_seconds)
        return self.session.try_inputs(inputs, min(timeout, self.task.runnable.timeout))

    def spill_large_outputs(self, outputs: list[Value]) -> list[Value]:
        """Return `outputs`, backed by a temporary file if they are too large for memory."""
        if self._spill_directory is None or count_bytes(outputs) < MAX_IN_MEMORY_BYTES:
            return outputs
        with tempfile.NamedTemporaryFile(prefix="outputs-", dir=self._spill_directory) as file:
            write_values(Path(file.name), outputs)
            return read_values(Path(file.name))  # keeps the file open after it is unlinked

    @contextmanager
    def open_probe(self) -> Iterator[Probe]:
        """Yield a probe for intermediate tensors.

        A user's function may ignore the model file, so the format's default runtime replaces it.
        """
        worker = self.worker
        if self.task.runtime_config.plugin.runs_source_model:
            worker = self.workers.get_worker(
                RuntimeConfig(FORMATS[self.inputs.graph.format].default_runtime)
            )
        with tempfile.TemporaryDirectory(prefix="goldrun-") as directory:
            yield Probe(worker, self.task.runnable, Path(directory), self.inputs.graph)
