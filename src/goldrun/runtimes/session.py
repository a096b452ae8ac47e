"""Run one model in a worker, from a golden's inputs to outputs that are ready to compare."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.lfs import reject_lfs_pointer_file
from goldrun.base.text import format_count
from goldrun.graph.formats import FORMATS_WITH_GRAPH, get_format_name, read_graph
from goldrun.graph.graph import Graph
from goldrun.runtimes import convert
from goldrun.runtimes.calls import find_call_plan, run_calls
from goldrun.runtimes.offload import Offload
from goldrun.runtimes.programs import substitute_placeholders
from goldrun.runtimes.protocol import Load, bind
from goldrun.runtimes.retries import ModelSkippedError, Retrier, TargetSkippedError
from goldrun.runtimes.runnable import Runnable, Variant
from goldrun.runtimes.worker import RunError, RunTimeoutError, Worker
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.ports import Port
from goldrun.tensors.values import Tensor, Value, rename_value


class Session:
    def __init__(
        self,
        worker: Worker,
        model: Runnable,
        graph: Graph | None = None,
        timeout_directory: Path | None = None,
        while_loading: Callable[[], object] | None = None,
    ) -> None:
        self._worker, self._model, self._path = worker, model, Path(model.file.path)
        self._plugin = worker.runtime_config.plugin
        self._provided_graph, self._while_loading = graph, while_loading
        needs_conversion = model.variant and model.variant != Variant(model.variant.path)
        self._variant = model.variant if needs_conversion else None
        self._load_error: str | None = None
        self._retrier = Retrier(worker, model, timeout_directory)
        self.has_loaded = self._has_run = False
        self.runtime_metadata: dict[str, str] = {}
        self.sources: set[str] = set()  # the user's files that a Python function has read
        self.libraries: set[str] = set()  # those that the worker first loaded in this session
        self.offload: Offload | None = None  # known after the first run
        self.prepare_seconds = self.run_seconds = 0.0

    @property
    def retries(self) -> int:
        """Return the number of retries over all cases so far."""
        return self._retrier.retry_count

    @property
    def device(self) -> str:
        """Return the pool device that the worker holds, or an empty string."""
        return self._worker.device or ""

    def load(self) -> None:
        """Load the model in the worker, with retries, unless it is already loaded."""
        self._run_with_retries(self._ensure_loaded)

    def run(self, inputs: list[Value]) -> list[Value]:
        """Run one case, which may consist of several calls, and return its outputs."""
        if plan := find_call_plan(inputs):
            keeps_state = self._plugin.keeps_state
            return self.run_as_case(
                lambda: run_calls(plan, inputs, self.run_inference, keeps_state)
            )
        return self.run_as_case(lambda: self.run_inference(inputs))

    def run_as_case[Result](self, operation: Callable[[], Result]) -> Result:
        """Run `operation` as one case, so that a retry restarts from its first call."""
        result = self._run_with_retries(operation)
        self._retrier.record_success()
        return result

    def try_inputs(self, inputs: list[Value], timeout: float) -> list[Value]:
        """Run possibly invalid `inputs`, without retries and without recording a timeout."""
        self.load()
        return self.run_inference(inputs, timeout=timeout)

    def _run_with_retries[Result](self, operation: Callable[[], Result]) -> Result:
        """Run `operation` with retries, or repeat the error of a model that failed to load."""
        if self._load_error is not None:
            raise RunError(self._load_error)
        try:
            return self._retrier.run_with_retries(operation)
        except ModelSkippedError, TargetSkippedError:
            raise
        except RunError as error:
            if not self.has_loaded:
                self._load_error = str(error)
                if isinstance(error, RunTimeoutError):
                    self._retrier.record_timeout()  # for the next case, which is not attempted
            raise

    def _ensure_loaded(self) -> None:
        """Load the model unless the worker holds it, raising RunError on failure."""
        if self._worker.model_owner is not self:
            try:
                self._load_model(self._plugin.implementation)
            except GoldrunError as error:
                error_type = type(error) if isinstance(error, RunError) else RunError
                raise error_type(f"cannot load {self._path}: {error}") from error
            self.has_loaded = True

    def run_inference(
        self, inputs: list[Value], is_continuation: bool = False, timeout: float = 0
    ) -> list[Value]:
        """Run one inference. If `is_continuation`, the model retains the previous call's state."""
        if not is_continuation:
            self._ensure_loaded()
            self.run_seconds = 0.0
        inputs = self.convert_inputs(inputs)
        if self._plugin.anonymous and self._has_graph:
            inputs = list(bind(inputs, [port.name for port in self._graph.inputs]).values())
        if self._model.file.stateful and not self._plugin.starts_afresh:
            self._worker.model_owner = None
        try:
            response, outputs = self._worker.send_request(
                {"continuing": is_continuation}, inputs, timeout or self._model.timeout
            )
        except RunError as error:
            hint = ""
            with suppress(GoldrunError):
                hint = convert.suggest_dtype_setting(inputs, self._graph.inputs)
            raise type(error)(f"{error}{hint}") from error
        self.run_seconds += response["seconds"]
        self.sources.update(response.get("sources", ()))
        self.libraries.update(response.get("libraries", ()))
        if not outputs:
            raise RunError("the runtime gave no outputs")
        if not self._has_run and not self._model.is_subgraph:
            fields = self._worker.send_request({"offload": True}, [], self._model.timeout)[0][
                "offload"
            ]
            self.offload = Offload(**fields) if fields else None
            self._has_run = True
        return self.convert_outputs(self._add_metadata(outputs))

    def run_on_implementation(self, implementation: str, inputs: list[Value]) -> list[Value]:
        """Run `inputs` on another runtime class, and return its outputs unconverted."""
        self._load_model(implementation)
        self._worker.model_owner = None
        return self._worker.send_request({}, inputs, self._model.timeout)[1]

    def convert_inputs(self, inputs: list[Value]) -> list[Value]:
        """Convert the original model's `inputs` to the variant's, if there is a variant."""
        if self._variant is None:
            return inputs
        inputs = convert.convert_inputs(inputs, self._variant)
        if self._variant.quantize or self._variant.cast:
            return convert.convert_input_dtypes(inputs, self._graph.inputs, self._variant)
        return inputs

    def convert_outputs(self, outputs: list[Value]) -> list[Value]:
        """Convert the variant's `outputs` to the original model's, if there is a variant."""
        if self._variant is None:
            return outputs
        return convert.convert_outputs(outputs, self._variant, self._original_outputs)

    def _load_model(self, implementation: str) -> None:
        """Replace the worker's model with this one, run by the class `implementation`."""
        worker, runtime_config = self._worker, self._worker.runtime_config
        model, path = self._model, str(self._path.absolute())
        for name in model.file.signatures:
            reject_lfs_pointer_file(Path(name))
        worker.unload()
        placeholders = worker.acquire_placeholders() | {
            "model": path,
            "setup_id": os.urandom(8).hex(),
        }
        load = Load(
            path,
            runtime_config.settings,
            runtime_config.threads,
            model.signature,
            piece=model.is_subgraph,
            placeholders=placeholders,
            is_source_model=runtime_config.is_source_model,
        )
        needs_ports = (self._plugin.renames or model.signature) and self._graph_path == self._path
        if (self._plugin.anonymous or needs_ports) and self._has_graph:
            load.inputs.extend(self._graph.inputs)
            load.outputs.extend(self._graph.outputs)
        request = {"implementation": implementation, "load": asdict(load)}
        if teardown := self._plugin.get_command(runtime_config.settings, "teardown"):
            worker.teardown = substitute_placeholders(teardown, placeholders), model.timeout
        is_reused = worker.is_alive and worker.has_served_request
        try:
            response, _ = worker.send_request(request, [], self._model.timeout, self._while_loading)
        except RunError as error:
            if worker.is_alive or not is_reused or isinstance(error, RunTimeoutError):
                raise
            # The previous model may have caused the crash, so retry in a new process.
            response, _ = worker.send_request(request, [], self._model.timeout)
        worker.model_owner = self
        self.runtime_metadata, self.prepare_seconds = response["metadata"], response["seconds"]

    def _add_metadata(self, outputs: list[Value]) -> list[Value]:
        """Add the names and quantization that the runtime omits and the model declares."""
        if self._plugin.anonymous and self._has_graph:
            ports = self._graph.outputs
            if len(outputs) != len(ports):
                raise RunError(
                    f"the runtime gave {format_count(len(outputs), 'output')}; the model has "
                    f"{len(ports)}"
                )
            if not all(value.name for value in outputs):
                outputs = list(
                    map(rename_value, outputs, [port.name for port in ports], strict=True)
                )
        is_complete = not self._plugin.anonymous and not any(map(_may_lack_metadata, outputs))
        if is_complete or not self._has_graph:
            return outputs
        ports_by_name = {port.name: port for port in self._graph.outputs}
        return [
            convert.apply_port_metadata(value, ports_by_name.get(value.name)) for value in outputs
        ]

    @cached_property
    def _graph_path(self) -> Path:
        """Return the model's path, or the original's for a compiled variant, which has no graph."""
        return (
            self._path
            if get_format_name(self._path) in FORMATS_WITH_GRAPH
            else Path(self._model.original)
        )

    @cached_property
    def _has_graph(self) -> bool:
        """Return whether the model, or else its original, has a format with a graph."""
        return get_format_name(self._graph_path) in FORMATS_WITH_GRAPH

    @cached_property
    def _graph(self) -> Graph:
        """Return the graph given to the constructor, or else read it from `_graph_path`."""
        return self._provided_graph or read_graph(self._graph_path, self._model.signature)

    @cached_property
    def _original_outputs(self) -> list[Port]:
        """Return the output ports of the model that the goldens were recorded from."""
        return read_graph(Path(self._model.original), self._model.signature).outputs


def _may_lack_metadata(value: Value) -> bool:
    """Return whether `value` has no quantization, and is bare or an int up to 16 bits."""
    if not isinstance(value, Tensor) or value.quantization:
        return False
    return value.bare or (DTYPES[value.dtype].kind == "int" and DTYPES[value.dtype].bits <= 16)
