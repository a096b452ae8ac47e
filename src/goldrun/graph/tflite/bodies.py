"""Write the branches and loop bodies of a TFLite operator as standalone models."""

from collections.abc import Iterator
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from goldrun.base.errors import GoldrunError
from goldrun.graph.graph import Node
from goldrun.graph.model_format import ExtractedBody, Values
from goldrun.graph.tflite.graph import TfliteGraph
from goldrun.graph.tflite.single_operator import TfliteOperatorEditor
from goldrun.graph.tflite.subgraph import SUBGRAPH_FIELDS, serialize_flatbuffer
from goldrun.tensors.values import Tensor


def extract_bodies(path: Path, node: Node, values: Values) -> Iterator[ExtractedBody]:
    """Yield each subgraph that `node` calls, overwriting the extracted model at `path`."""
    editor, content = TfliteOperatorEditor(path), path.read_bytes()
    operands = []
    for name in node.inputs:
        value = values.get(name)
        array = value.array if isinstance(value, Tensor) else editor.read_weight(name)
        if array is None:
            raise GoldrunError("an operand is a variable, a hash table or a list")
        operands.append(array)
    skipped_branch = ""
    if node.op == "IF":
        skipped_branch = "else" if operands.pop(0).all() else "then"
    model = schema.ModelT.InitFromPackedBuf(content)
    for field, index in vars(model.subgraphs[0].operators[0].builtinOptions).items():
        if field.endswith(SUBGRAPH_FIELDS):
            model.subgraphs[0] = model.subgraphs[index]
            path.write_bytes(serialize_flatbuffer(model, content[4:8]))
            body = TfliteGraph(path)
            names = [port.name for port in body.inputs]
            inputs = dict(zip(names, map(Tensor, operands, names, strict=False), strict=True))
            yield ExtractedBody(body, {**inputs}, field != f"{skipped_branch}SubgraphIndex")
