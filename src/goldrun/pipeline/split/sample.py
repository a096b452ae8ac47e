"""Selection of the case whose intermediate tensors become the inputs of split operators."""

from contextlib import suppress

from goldrun.analysis.inputs.dims import AxisRole
from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.comparison.tolerance import Policy
from goldrun.config.project import Model
from goldrun.graph.graph import Graph
from goldrun.pipeline.record.edge_case_quality import list_arrays
from goldrun.pipeline.record.reference import Reference
from goldrun.pipeline.record.seeds import SeedRunner
from goldrun.pipeline.record.tasks import RecordTask
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.protocol import bind
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.worker import RunError, WorkerCache
from goldrun.storage.case_specs import list_case_specs
from goldrun.storage.store import GoldenStore
from goldrun.tensors.values import Value

MAX_BATCH_BYTES = 256 << 10  # larger inputs are reduced to batch size 1


def select_sample_inputs(
    model: Model,
    runnable: Runnable,
    runtime_config: RuntimeConfig,
    store: GoldenStore,
    workers: WorkerCache,
) -> tuple[Graph, dict[str, Value]]:
    """Return the model's graph, and the inputs of its first case of real data or of seed 0."""
    reference = Reference(RecordTask(model, runnable, runtime_config, None, Policy(), []), workers)
    graph, inputs = reference.inputs.graph, reference.inputs
    names = [port.name for port in graph.inputs]
    for case in list_case_specs(model, store.read_manifest(model.name), FileCache()):
        if case.files or (case.golden and case.golden.imported):
            with suppress(GoldrunError):  # `goldrun record` reports the error
                stored = None if case.is_stale else inputs.read_stored(case, store)
                return graph, bind(stored or inputs.create_values(case), names)
    return graph, bind(_generate_seed_inputs(reference), names)


def _generate_seed_inputs(reference: Reference) -> list[Value]:
    """Return the inputs of seed 0, with batch size 1 if they are large and the model accepts it."""
    seed_runner = SeedRunner(reference)
    with suppress(RunError):  # the operators may run even if the full model does not
        seed_runner.run_seed(0)
    analysis = seed_runner.input_analysis
    inputs = generate_inputs(analysis.input_spec, 0)
    batch_sizes = {
        name: 1 for name in analysis.free_dims if analysis.axis_roles[name] is AxisRole.BATCH
    }
    if batch_sizes and sum(array.nbytes for array in list_arrays(inputs)) > MAX_BATCH_BYTES:
        with suppress(RunError):
            smaller_inputs = generate_inputs(analysis.input_spec.pin_sizes(batch_sizes), 0)
            reference.run(smaller_inputs)
            return smaller_inputs
    return inputs
