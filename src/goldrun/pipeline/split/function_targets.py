"""Detection of targets whose Python function loads only the source project's models."""

from contextlib import suppress
from pathlib import Path

from goldrun.analysis.inputs.generate import generate_inputs
from goldrun.analysis.inputs.infer import infer_input_spec
from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.config.input_settings import InputSettings
from goldrun.config.project import Project
from goldrun.graph.formats import identify_model, read_graph
from goldrun.pipeline.split.directory import SplitDirectory
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import Worker, WorkerCache

MAX_SAMPLES_PER_FORMAT = 8


def find_incompatible_targets(
    project: Project, directory: SplitDirectory, workers: WorkerCache
) -> set[str]:
    """Return the function targets that fail on most sampled operators of every format."""
    paths_by_format: dict[str, dict[str, Path]] = {}
    for operator in directory.index.operators.values():
        path = directory.root / operator.file
        paths_by_format.setdefault(path.suffix, {})[operator.family] = path
    samples = [list(paths.values())[:MAX_SAMPLES_PER_FORMAT] for paths in paths_by_format.values()]
    timeout = max(model.timeout for model in project.models)

    def can_run_half(runtime_config: RuntimeConfig, paths: list[Path]) -> bool:
        """Return whether `runtime_config` runs at least half of the models in `paths`."""
        success_count = sum(
            _can_run(workers.get_worker(runtime_config), path, timeout) for path in paths
        )
        return 2 * success_count >= len(paths)

    return {
        target.name
        for target in project.targets
        if target.runtime_config.plugin.runs_source_model
        and not target.conda  # only a workflow run builds that environment
        and not any(can_run_half(target.runtime_config, paths) for paths in samples)
    }


def _can_run(worker: Worker, path: Path, timeout: float) -> bool:
    """Return whether `worker` runs the model at `path` and produces the declared shapes."""
    with suppress(GoldrunError, OSError):
        graph = read_graph(path)
        runnable = Runnable(identify_model(path, FileCache()), str(path), timeout)
        inputs = generate_inputs(infer_input_spec(graph, InputSettings()), 0)
        outputs = Session(worker, runnable, graph).run(inputs)
        return [getattr(v, "shape", None) for v in outputs] == [p.shape for p in graph.outputs]
    return False
