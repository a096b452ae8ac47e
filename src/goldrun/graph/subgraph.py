"""Extract a subgraph as a standalone model, in any editable format."""

from collections.abc import Mapping
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.graph.formats import FORMATS
from goldrun.graph.graph import Graph, Node
from goldrun.tensors.values import Value, rename_value


def extract_subgraph(
    graph: Graph,
    values: Mapping[str, Value],
    outputs: list[str],
    directory: Path,
    results: Mapping[str, Value] | None = None,
) -> tuple[Path, list[Node], list[Value]]:
    """Write a model that computes `outputs` from `values`, and return its path, nodes and inputs.

    It replaces the previous subgraph in `directory`. `results` supplies the types of `outputs`.
    """
    nodes, boundary_names = graph.find_nodes_between(values, outputs)
    consumed = {name for node in nodes for name in node.list_consumed_tensors()}
    for port in graph.inputs:
        if port.name in consumed and port.name not in values:
            raise GoldrunError(f"no value is known for the input '{port.name}'")
    produced = {name for node in nodes for name in node.outputs}
    inputs = [rename_value(values[name], name) for name in boundary_names if name not in produced]
    directory.mkdir(parents=True, exist_ok=True)
    model_format = FORMATS[graph.format]
    content = model_format.extract_subgraph(graph, nodes, inputs, outputs, results or {}, directory)
    path = directory / f"piece.{graph.format}"
    path.unlink(missing_ok=True)  # a runtime may still have the previous file memory-mapped
    path.write_bytes(content)
    return path, nodes, inputs
