"""The splitter, which adds each operator of one model to the split project."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from goldrun.analysis.operator_extraction.identity import compute_operator_identity
from goldrun.analysis.operator_extraction.operands import classify_operands
from goldrun.analysis.operator_extraction.tracing import Trace, describe_failure
from goldrun.base.errors import GoldrunError
from goldrun.base.host import generate_id
from goldrun.graph.formats import FORMATS
from goldrun.graph.graph import Graph
from goldrun.graph.operator_spec import Function
from goldrun.graph.subgraph import extract_subgraph
from goldrun.graph.units import Unit, build_densify_unit
from goldrun.pipeline.split.directory import SplitDirectory
from goldrun.pipeline.split.index import SkippedOperator
from goldrun.pipeline.split.operator_model import OperatorModelBuilder
from goldrun.runtimes.catalog import RuntimeConfig, load_plugin
from goldrun.runtimes.probe import Probe, TensorsByName
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.worker import RunError, WorkerCache
from goldrun.tensors.values import Tensor, Value

MAX_BODY_BYTES = 4 << 20


class Splitter:
    def __init__(
        self,
        model: str,
        runnable: Runnable,
        reference: RuntimeConfig,
        workers: WorkerCache,
        directory: SplitDirectory,
        scratch_directory: Path,
    ) -> None:
        self._model, self._runnable, self._reference = model, runnable, reference
        self._workers, self._directory, self._scratch = workers, directory, scratch_directory
        self.origins: dict[str, list[str]] = {}  # this model's node names, by operator
        self.skipped_operators: set[SkippedOperator] = set()

    def split(self, source: Graph, inputs: dict[str, Value], is_real: bool = True) -> None:
        """Trace `source` on `inputs` and add its operators. Without `is_real`, store no case."""
        outputs, directory = [port.name for port in source.outputs], self._scratch / generate_id()
        graph = FORMATS[source.format].inline_functions(
            source, lambda: extract_subgraph(source, inputs, outputs, directory)[0]
        )
        trace = Trace(graph, inputs, partial(self._compute_tensors, graph))
        if not is_real:
            trace.synthetic_tensors.update(inputs)
        for unit in trace.iterate_units():
            try:
                if unit.has_bodies:
                    self._split_bodies(trace, unit)
                if not unit.node.matches(Function.DENSIFY):
                    self._add_operator(trace, unit)
                if sparse := build_densify_unit(graph, unit):
                    self._add_operator(trace, sparse)
            except GoldrunError as error:
                dtype = unit.get_data_dtype(graph.get_dtype)
                self.skipped_operators.add(
                    SkippedOperator(self._model, unit.op, dtype, describe_failure(error))
                )

    def _compute_tensors(
        self, graph: Graph, inputs: TensorsByName, names: list[str]
    ) -> dict[str, Value]:
        """Return the tensors `names`, from a runtime that preserves intermediate tensors."""
        runtime_config = self._reference
        if load_plugin(runtime_config.runtime).overwrites_outputs:
            runtime_config = RuntimeConfig(FORMATS[graph.format].default_runtime)
        if settings := runtime_config.plugin.intermediate_settings:
            adjusted = replace(runtime_config, settings={**settings, **runtime_config.settings})
            with suppress(RunError):  # these settings may support fewer operators than the defaults
                return self._create_probe(adjusted, graph).run(inputs, names)
        return self._create_probe(runtime_config, graph).run(inputs, names)

    def _split_bodies(self, trace: Trace, unit: Unit) -> None:
        """Split the subgraphs of a control-flow operator."""
        is_real = trace.synthetic_tensors.isdisjoint(unit.list_operands())
        operands = {
            name: trace.values[name] for name in unit.list_operands() if name in trace.values
        }
        path, _, _ = extract_subgraph(
            trace.graph, operands, unit.outputs, self._scratch / generate_id()
        )
        model_format = FORMATS[trace.graph.format]
        for body in model_format.extract_bodies(path, unit.node, operands, trace.variable_tensors):
            self.split(body.graph, body.inputs, is_real and body.is_executed)

    def _add_operator(self, trace: Trace, unit: Unit) -> None:
        """Record the origin of `unit`, and build its model if new. Raise GoldrunError to skip."""
        graph = trace.graph
        if failure := trace.failures.get(unit):
            raise GoldrunError(failure)
        if not {unit.node, *unit.node.nested_nodes}.isdisjoint(graph.random_nodes):
            raise GoldrunError("its results are random")
        arrays, dtypes = {}, {}
        for name in unit.list_operands():
            if isinstance(value := trace.values.get(name), Tensor):
                arrays[name], dtypes[name] = value.array, value.dtype
            elif value is not None:
                raise GoldrunError("it takes a sequence, a map or an optional")
            elif name in graph.weights and graph.get_dtype(name):
                dtypes[name] = graph.get_dtype(name)
                if (constant := graph.get_constant(name)) is not None:
                    arrays[name] = constant
        operands = classify_operands(graph, unit, dtypes, trace.variable_tensors)
        is_densify = unit.node.matches(Function.DENSIFY)
        transforms_weights = is_densify or trace.variable_tensors.isdisjoint(unit.list_operands())
        identity = compute_operator_identity(graph, unit, operands, arrays, transforms_weights)
        if not self._directory.has_operator(identity.name):
            probe = self._create_probe(self._reference, graph)
            model = OperatorModelBuilder(probe, unit, trace.values, self._scratch).build(
                operands.inputs
            )
            if unit.has_bodies and len(model.content) > MAX_BODY_BYTES:
                raise GoldrunError("its bodies exceed 4 MiB, so only their operators are split")
            is_real = (
                trace.synthetic_tensors.isdisjoint(unit.list_operands())
                and not model.has_all_nan_output
            )
            if model.inputs and not (is_real or operands.allows_random_inputs):
                raise GoldrunError("no real inputs reached it, and seeds may be illegal for it")
            self._directory.add_operator(
                identity,
                unit,
                graph.format,
                model,
                self._model,
                is_real,
                operands.allows_random_inputs,
            )
        self.origins.setdefault(identity.name, []).append(unit.node.name)

    def _create_probe(self, runtime_config: RuntimeConfig, graph: Graph) -> Probe:
        """Return a probe that reads the source model's tensors on `runtime_config`."""
        return Probe(self._workers.get_worker(runtime_config), self._runnable, self._scratch, graph)
