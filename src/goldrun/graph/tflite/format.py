"""Implement ModelFormat for TFLite, and for circle and nnpackage, which share its reader."""

import mmap
import struct
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from goldrun.base.errors import GoldrunError
from goldrun.graph.model_format import (
    ExtractedBody,
    FileProperties,
    ModelFormat,
    Values,
    WeightMapper,
)
from goldrun.graph.tflite.nnpackage import is_nnpackage

if TYPE_CHECKING:
    from goldrun.graph.editors import GraphEditor, OperatorEditor
    from goldrun.graph.graph import Node
    from goldrun.graph.tflite.graph import TfliteGraph
    from goldrun.tensors.values import Value

MAX_SIGNATURE_COUNT = 1000


class FlatbufferFormat(ModelFormat["TfliteGraph"]):
    """Read a model whose schema is TFLite's or extends it."""

    exchange_layout, has_graph = "nnpackage", True

    def resolve_model_path(self, path: Path) -> Path | None:
        """Return the parent directory if it is an nnpackage, or else `path`."""
        return path.parent if is_nnpackage(path.parent) else path

    def inspect_file(self, path: Path) -> FileProperties:
        """Return whether the model is stateful, treating a corrupt file as stateless."""
        with suppress(GoldrunError):  # the runtime reports a corrupt model
            return FileProperties(self.read_graph(path).is_stateful())
        return FileProperties()

    def read_graph(self, path: Path, signature: str = "") -> TfliteGraph:
        from goldrun.graph.tflite.graph import TfliteGraph

        return TfliteGraph(path, signature)


class CircleFormat(FlatbufferFormat):
    name, title, suffixes, default_runtime = "circle", "circle", (".circle",), "onert"


class NnpackageFormat(FlatbufferFormat):
    name, title, default_runtime = "nnpackage", "nnpackage", "onert"


class TfliteFormat(FlatbufferFormat):
    """Edit TFLite models. Noise and localization do not enter the subgraphs that a node calls."""

    name, title, suffixes, default_runtime = "tflite", "TFLite", (".tflite",), "litert"
    has_signatures = is_editable = True

    def list_signatures(self, path: Path) -> list[str]:
        import tflite

        with (
            suppress(struct.error, ValueError, TypeError, LookupError, AttributeError),
            path.open("rb") as file,
        ):
            model = tflite.Model.GetRootAs(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), 0)
            signature_count = min(model.SignatureDefsLength(), MAX_SIGNATURE_COUNT)
            signatures = map(model.SignatureDefs, range(signature_count))
            return [entry.SignatureKey().decode() for entry in signatures if entry.SubgraphIndex()]
        return []  # the main graph's cases report that the file is corrupt

    def extract_subgraph(
        self,
        graph: TfliteGraph,
        nodes: list[Node],
        inputs: list[Value],
        outputs: list[str],
        results: Values,
        directory: Path,
    ) -> bytes:
        from goldrun.graph.tflite.subgraph import extract_subgraph

        return extract_subgraph(graph, nodes, inputs, outputs)

    def open_editor(self, source: Path, signature: str, destination: Path) -> GraphEditor:
        from goldrun.graph.tflite.editor import TfliteEditor

        return TfliteEditor(self.read_graph(source, signature), destination)

    def open_operator_editor(self, subgraph_path: Path) -> OperatorEditor:
        from goldrun.graph.tflite.single_operator import TfliteOperatorEditor

        return TfliteOperatorEditor(subgraph_path)

    def describe_operator(self, graph: TfliteGraph, node: Node) -> object:
        from goldrun.graph.tflite.single_operator import describe_operator

        return describe_operator(graph, node)

    def count_weights(self, path: Path) -> Counter[str]:
        from goldrun.graph.tflite.weights import count_weights

        return count_weights(self.read_graph(path))

    def replace_weights(self, content: bytes, map_weight: WeightMapper) -> bytes:
        from goldrun.graph.tflite.weights import replace_weights

        return replace_weights(content, map_weight)

    def extract_bodies(
        self, subgraph_path: Path, node: Node, operands: Values, varying: Container[str]
    ) -> Iterator[ExtractedBody]:
        from goldrun.graph.tflite.bodies import extract_bodies

        return extract_bodies(subgraph_path, node, operands)
