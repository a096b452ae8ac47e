"""An extracted subgraph runs, and contains nothing that its nodes do not need."""

import numpy as np
import onnx
import pytest
from support import models, tflite
from support.running import generate_seed_inputs, run_once

from goldrun.api import Tensor, assert_matches
from goldrun.graph.formats import read_graph
from goldrun.graph.onnx import subgraph as onnx_subgraph
from goldrun.graph.subgraph import extract_subgraph
from goldrun.runtimes.catalog import RuntimeConfig

LITERT = RuntimeConfig("litert")
SECRET = models.sample_normal(64, seed=7)


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.iterdir())


@pytest.mark.parametrize("offset_buffers", [False, True])
def test_tflite_subgraph_contains_only_the_branches_that_it_calls(offset_buffers, tmp_path):
    model = tflite.Model()
    graph, branches = model.graph(), [model.graph(name) for name in ("secret", "yes", "no")]
    branch_weights = (SECRET, np.ones(64, "f4"), -np.ones(64, "f4"))
    for branch, weights in zip(branches, branch_weights, strict=True):
        branch.output(branch.op("ADD", [branch.input("in", [64]), weights], "out"))
    condition, x = graph.input("go", [1], "bool"), graph.input("secret input", [64])
    scaled = graph.op("MUL", [x, graph.weight(SECRET, "secret weight")], "scaled")
    options = {"thenSubgraphIndex": 2, "elseSubgraphIndex": 3}
    chosen = graph.op("IF", [condition, scaled], graph.tensor("chosen", [64]), IfOptions=options)
    graph.output(graph.op("TANH", [chosen], "secret output"))
    model.add_metadata("secret", SECRET.tobytes())
    model.root.description = "secret"
    source_graph = read_graph(model.save(tmp_path / "m.tflite", offset_buffers))
    assert np.array_equal(source_graph.get_constant("secret weight"), SECRET)
    for condition_value, expected_offset in ((True, 1), (False, -1)):
        operands = {
            "go": Tensor(np.array([condition_value])),
            "scaled": Tensor(np.full(64, 5, "f4")),
        }
        subgraph_path, _, inputs = extract_subgraph(
            source_graph, operands, ["chosen"], tmp_path / "subgraph"
        )
        assert_matches(
            {"chosen": np.full(64, 5 + expected_offset, "f4")},
            run_once(LITERT, subgraph_path, inputs),
        )
    assert (
        b"secret" not in subgraph_path.read_bytes()
        and SECRET.tobytes() not in subgraph_path.read_bytes()
    )


def test_subgraph_of_a_model_with_offset_buffers_gives_the_same_output(tmp_path):
    path = tflite.write_dense(tmp_path / "m.tflite", offset_buffers=True)
    operands = {value.name: value for value in generate_seed_inputs(path)}
    subgraph_path, _, inputs = extract_subgraph(
        read_graph(path), operands, ["y"], tmp_path / "subgraph"
    )
    assert_matches(run_once(LITERT, path), run_once(LITERT, subgraph_path, inputs), "exact")


@pytest.mark.parametrize("max_inlined_bytes", [0, 1 << 20])
def test_onnx_subgraph_omits_unused_weights_functions_and_metadata(
    max_inlined_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr(onnx_subgraph, "MAX_INLINED_BYTES", max_inlined_bytes)
    imports = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    path = models.save(
        tmp_path / "m.onnx",
        f"""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[64] x, bool go) => (float[64] y) {{
            a = local.Outer(x, ones)
            b = If(go) <then_branch = t () => (float[64] r) {{ r = Add(a, inner) }},
                        else_branch = e () => (float[64] s) {{ s = Neg(a) }}>
            y = local.secret(b, hidden)
        }}
        {imports} Outer (p, q) => (o) {{ o = local.Inner(p, q) }}
        {imports} Inner (p, q) => (o) {{ o = Add(p, q) }}
        {imports} secret (p, q) => (o) {{ o = Mul(p, q) }}""",
        ones=np.ones(64, "f4"),
        hidden=SECRET,
    )
    model = onnx.load(path)
    branch = model.graph.node[1].attribute[0].g
    branch.initializer.append(onnx.numpy_helper.from_array(np.full(64, 2, "f4"), "inner"))
    graph = model.graph
    for message in (graph.node[0], graph.input[0], graph.initializer[0], branch, *model.functions):
        message.doc_string = "secret"
        message.metadata_props.add(key="stack", value="secret")
    onnx.save(model, path, save_as_external_data=True, location="all.bin", size_threshold=0)
    operands = {"x": Tensor(np.zeros(64, "f4")), "go": Tensor(np.array(True))}
    subgraph_path, _, inputs = extract_subgraph(
        read_graph(path), operands, ["b"], tmp_path / "subgraph"
    )
    outputs = run_once(RuntimeConfig("onnxruntime"), subgraph_path, inputs)
    assert_matches({"b": np.full(64, 3, "f4")}, outputs)
    content = read_all_files(subgraph_path.parent)
    assert b"secret" not in content and SECRET.tobytes() not in content
