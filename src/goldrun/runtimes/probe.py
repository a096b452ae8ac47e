"""Run subgraphs of a model to read its intermediate tensors."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.host import generate_id
from goldrun.graph.formats import ModelFile, detect_format, join_editable_titles, read_graph
from goldrun.graph.graph import Graph
from goldrun.graph.subgraph import extract_subgraph
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import Worker
from goldrun.tensors.values import Value, rename_value

TensorsByName = Mapping[str, Value]


class Probe:
    def __init__(
        self, worker: Worker, model: Runnable, scratch_directory: Path, graph: Graph | None = None
    ) -> None:
        path = Path(model.file.path)
        if not detect_format(path).is_editable:
            raise GoldrunError(
                f"goldrun looks inside {join_editable_titles('and')} models, and not inside {path}"
            )
        self.graph = graph or read_graph(path, model.signature)
        self._worker, self._model, self._scratch_directory = worker, model, scratch_directory

    def list_intermediate_names(self) -> list[str]:
        """Return the tensors that depend on the inputs and reach an output, in graph order."""
        output_names = [port.name for port in self.graph.outputs]
        nodes, _ = self.graph.find_nodes_between((), output_names)
        used_names = {name for node in nodes for name in node.list_consumed_tensors()}.union(
            output_names
        )
        names = (name for node in nodes for name in node.outputs)
        return [name for name in names if name in used_names and name in self.graph.varying_tensors]

    def run(self, inputs: TensorsByName, output_names: Iterable[str]) -> dict[str, Value]:
        """Compute only `output_names` from the tensors in `inputs`, for a single case."""
        return self.run_cases([inputs], output_names)[0]

    def run_cases(
        self, cases: list[TensorsByName], output_names: Iterable[str]
    ) -> list[dict[str, Value]]:
        """Compute only `output_names` for each case, from the nearest tensors that it provides."""
        names = list(dict.fromkeys(output_names))
        if len(names) > 1 and self._worker.runtime_config.plugin.overwrites_outputs:
            return [{name: self.run(case, [name])[name] for name in names} for case in cases]
        path, _, inputs = extract_subgraph(self.graph, cases[0], names, self._scratch_directory)
        # The path must be unique, since a program may cache a compiled model by its path.
        path = path.rename(path.with_stem(f"{path.stem}-{generate_id()}"))
        try:
            session, results = self.create_subgraph_session(path), []
            for case in cases:
                outputs = session.run(
                    [rename_value(case[value.name], value.name) for value in inputs]
                )
                results.append(dict(zip(names, outputs, strict=True)))
            return results
        finally:
            self._worker.unload()
            path.unlink()

    def create_subgraph_session(self, subgraph_path: Path) -> Session:
        """Create a subgraph's session. All share a circuit breaker, in case the target hangs."""
        model = self._create_runnable(subgraph_path)
        return Session(self._worker, model, timeout_directory=self._scratch_directory / "time-outs")

    def create_subgraph_probe(self, subgraph_path: Path, scratch_directory: Path) -> Probe:
        """Return a Probe of the extracted model at `subgraph_path`, on the same worker."""
        return Probe(self._worker, self._create_runnable(subgraph_path), scratch_directory)

    def _create_runnable(self, subgraph_path: Path) -> Runnable:
        """Describe `subgraph_path` with the source model's timeout and statefulness."""
        file = ModelFile(str(subgraph_path), "", 0, self._model.file.stateful, {})
        return Runnable(file, str(subgraph_path), self._model.timeout, is_subgraph=True)
