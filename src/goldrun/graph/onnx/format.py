"""Implement ModelFormat for ONNX, and for onnxruntime's own serialization of it."""

from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldrun.base.errors import GoldrunError
from goldrun.graph.model_format import (
    BodyIterations,
    ExtractedBody,
    FileProperties,
    ModelFormat,
    Values,
    WeightMapper,
)
from goldrun.graph.onnx.lazy_reader import LazyOnnxReader

if TYPE_CHECKING:
    from goldrun.graph.editors import GraphEditor, OperatorEditor
    from goldrun.graph.graph import Node
    from goldrun.graph.onnx.graph import OnnxGraph
    from goldrun.tensors.arrays import Array
    from goldrun.tensors.values import Tensor, Value

# A file without these strings has no external data and no random operator, so it is not parsed.
PARSE_TRIGGERS = (b"location", b"Random", b"Multinomial", b"Bernoulli", b"Dropout")


class OnnxFormat(ModelFormat["OnnxGraph"]):
    name, title, suffixes = "onnx", "ONNX", (".onnx",)
    default_runtime, exchange_layout = "onnxruntime", "onnx-test"
    has_graph = is_editable = True

    def inspect_file(self, path: Path) -> FileProperties:
        """Return whether the model has random nodes, and its external weight files."""
        content = LazyOnnxReader(path).content
        if any(trigger in content for trigger in PARSE_TRIGGERS):
            with suppress(GoldrunError):  # the runtime reports a corrupt model
                graph = self.read_graph(path)
                return FileProperties(graph.is_stateful(), tuple(graph.list_external_files()))
        return FileProperties()

    def read_graph(self, path: Path, signature: str = "") -> OnnxGraph:
        """Parse the main graph at `path`, ignoring `signature`, which ONNX lacks."""
        from goldrun.graph.onnx.graph import OnnxGraph

        return OnnxGraph(path)

    def extract_subgraph(
        self,
        graph: OnnxGraph,
        nodes: list[Node],
        inputs: list[Value],
        outputs: list[str],
        results: Values,
        directory: Path,
    ) -> bytes:
        from goldrun.graph.onnx.subgraph import extract_subgraph

        return extract_subgraph(graph, nodes, inputs, outputs, results, directory)

    def open_editor(self, source: Path, signature: str, destination: Path) -> GraphEditor:
        from goldrun.graph.onnx.editor import OnnxEditor

        return OnnxEditor(source, destination)

    def open_operator_editor(self, subgraph_path: Path) -> OperatorEditor:
        from goldrun.graph.onnx.single_operator import OnnxOperatorEditor

        return OnnxOperatorEditor(subgraph_path)

    def describe_operator(self, graph: OnnxGraph, node: Node) -> object:
        from goldrun.graph.onnx.single_operator import describe_operator

        return describe_operator(graph, node)

    def read_weight(self, graph: OnnxGraph, name: str) -> Array | None:
        """Return the dense constant `name`, of any size, or None if there is none."""
        from goldrun.graph.onnx.weights import read_weight

        return read_weight(graph, name)

    def count_weights(self, path: Path) -> Counter[str]:
        from goldrun.graph.onnx.weights import count_weights

        return count_weights(path)

    def replace_weights(self, content: bytes, map_weight: WeightMapper) -> bytes:
        from goldrun.graph.onnx.weights import replace_weights

        return replace_weights(content, map_weight)

    def inline_functions(self, graph: OnnxGraph, extract_graph: Callable[[], Path]) -> OnnxGraph:
        from goldrun.graph.onnx.bodies import inline_functions

        return self.read_graph(inline_functions(extract_graph())) if graph.functions else graph

    def extract_bodies(
        self, subgraph_path: Path, node: Node, operands: Values, varying: Container[str]
    ) -> Iterator[ExtractedBody]:
        from goldrun.graph.onnx.bodies import extract_bodies

        return extract_bodies(subgraph_path, node, operands, varying)

    def open_body(
        self, graph: OnnxGraph, node: Node, get_tensor: Callable[[str], Tensor]
    ) -> BodyIterations | None:
        """Return the body of a control-flow node or a function call, or else None."""
        from goldrun.graph.onnx.bodies import OnnxBodyIterations
        from goldrun.graph.onnx.traversal import get_function_key

        is_call = get_function_key(graph.protos[node]) in graph.functions
        return OnnxBodyIterations(graph, node, get_tensor) if node.nested_nodes or is_call else None


class OrtFormat(ModelFormat[Any]):
    name, title, suffixes, default_runtime = "ort", "ORT", (".ort",), "onnxruntime"

    def inspect_file(self, path: Path) -> FileProperties:
        """Report every ORT model as stateful, since its graph cannot be read."""
        return FileProperties(is_stateful=True)  # assumed, because the graph cannot be read
