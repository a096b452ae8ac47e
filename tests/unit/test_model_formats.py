"""Contract tests that every registered ModelFormat, and its editors, must pass."""

import copy
import subprocess
import sys

import numpy as np
import pytest
from support import models, tflite

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.graph.formats import (
    EDITABLE_FORMATS,
    FORMATS,
    detect_format,
    identify_model,
    read_graph,
)
from goldrun.graph.model_format import UnsupportedFormatError
from goldrun.graph.subgraph import extract_subgraph
from goldrun.graph.weights import contains_weights
from goldrun.runtimes.catalog import RuntimeConfig, load_plugin
from goldrun.runtimes.runnable import Runnable
from goldrun.runtimes.session import Session
from goldrun.runtimes.worker import WorkerCache
from goldrun.tensors.values import Tensor

X, WEIGHT = models.sample_normal(2, 3), models.sample_normal(2, 3, seed=1)


def write_onnx_chain(path):
    text = "g (float[2, 3] x) => (float[2, 3] y) { product = Mul(x, weight) y = Tanh(product) }"
    return models.save(path, text, weight=WEIGHT)


def write_tflite_chain(path):
    graph = tflite.Model().graph()
    operands = [graph.input("x", [2, 3]), graph.weight(WEIGHT, "weight")]
    product = graph.op("MUL", operands, "product", MulOptions={})
    return graph.output(graph.op("TANH", [product], "y")).save(path)


def write_onnx_branch(path):
    text = """g (bool[1] condition, float[2, 3] x) => (float[2, 3] y) {
        y = If<then_branch = a () => (float[2, 3] t) { t = Tanh(x) },
               else_branch = b () => (float[2, 3] e) { e = Neg(x) }>(condition)
    }"""
    return models.save(path, text)


def write_tflite_branch(path):
    model = tflite.Model()
    graph, options = model.graph(), {}
    for name, op in (("then", "TANH"), ("else", "NEG")):
        branch = model.graph(name)
        branch.output(branch.op(op, [branch.input("x", [2, 3])], "result"))
        options[f"{name}SubgraphIndex"] = branch.index
    operands = [graph.input("condition", [1], "bool"), graph.input("x", [2, 3])]
    y = graph.op("IF", operands, graph.tensor("y", [2, 3]), IfOptions=options)
    return graph.output(y).save(path)


# An editable format needs an entry in both.
CHAIN_WRITERS = {"onnx": write_onnx_chain, "tflite": write_tflite_chain}  # y = tanh(x * weight)
BRANCH_WRITERS = {"onnx": write_onnx_branch, "tflite": write_tflite_branch}  # tanh(x), else -x


@pytest.fixture(params=EDITABLE_FORMATS)
def model_format(request):
    return FORMATS[request.param]


@pytest.fixture
def chain_path(model_format, tmp_path):
    return CHAIN_WRITERS[model_format.name](tmp_path / f"chain.{model_format.name}")


@pytest.fixture
def editor(model_format, chain_path):
    return model_format.open_editor(chain_path, "", chain_path.with_stem("edited"))


@pytest.fixture(scope="module")
def run_model():
    def run(path, **inputs):
        worker = workers.get_worker(RuntimeConfig(detect_format(path).default_runtime))
        session = Session(worker, Runnable(identify_model(path, FileCache()), str(path), 60))
        outputs = session.run([Tensor(array, name) for name, array in inputs.items()])
        return {value.name: value.array for value in outputs}

    with WorkerCache() as workers:
        yield run


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)


def test_importing_the_registry_imports_no_parser():
    script = "import sys, goldrun.graph.formats; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"numpy", "onnx", "tflite", "flatbuffers"}.isdisjoint(modules)


@pytest.mark.parametrize("name", FORMATS)
def test_default_runtime_accepts_the_format(name):
    assert name in load_plugin(FORMATS[name].default_runtime).formats


@pytest.mark.parametrize("name", FORMATS)
def test_suffixes_select_the_format_in_any_case(name, tmp_path):
    for suffix in FORMATS[name].suffixes:
        assert detect_format(tmp_path / f"model{suffix.upper()}") is FORMATS[name]


@pytest.mark.parametrize("name", FORMATS)
def test_only_reading_the_graph_reports_a_corrupt_file(name, tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"\xff" * 64 + b"Random")
    assert isinstance(FORMATS[name].inspect_file(path).is_stateful, bool)
    assert FORMATS[name].list_signatures(path) == []
    with pytest.raises(GoldrunError) as raised:
        FORMATS[name].read_graph(path)
    assert isinstance(raised.value, UnsupportedFormatError) != FORMATS[name].has_graph


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in EDITABLE_FORMATS])
def test_format_that_is_not_editable_rejects_edits(name, tmp_path):
    with pytest.raises(UnsupportedFormatError, match=f"format {name}"):
        FORMATS[name].open_editor(tmp_path / "model", "", tmp_path / "edited")
    with pytest.raises(UnsupportedFormatError, match=f"format {name}"):
        contains_weights(b"", FORMATS[name])


def test_graph_lists_ports_nodes_and_weights(model_format, chain_path):
    graph = read_graph(chain_path)
    assert graph.format == model_format.name
    assert [port.name for port in (*graph.inputs, *graph.outputs)] == ["x", "y"]
    assert [node.outputs for node in graph.nodes] == [["product"], ["y"]]
    assert_close(model_format.read_weight(graph, "weight"), WEIGHT)
    assert model_format.read_weight(graph, "x") is None
    assert model_format.count_weights(chain_path) == {"float32": WEIGHT.size}
    assert model_format.inspect_file(chain_path) == (False, ())


def test_subgraph_contains_only_the_requested_nodes(model_format, chain_path, run_model, tmp_path):
    path, _, _ = extract_subgraph(read_graph(chain_path), {"product": Tensor(X)}, ["y"], tmp_path)
    assert_close(run_model(path, product=X)["y"], np.tanh(X))
    assert not contains_weights(path.read_bytes(), model_format)


def test_replaced_weights_are_absent_from_the_file(model_format, chain_path, run_model):
    content = model_format.replace_weights(chain_path.read_bytes(), np.ones_like)
    assert WEIGHT.tobytes() not in content
    chain_path.write_bytes(content)
    assert_close(run_model(chain_path, x=X)["y"], np.tanh(X))


def test_operator_description_identifies_the_operator(model_format, chain_path):
    first, second = (
        [model_format.describe_operator(graph, node) for node in graph.nodes]
        for graph in (read_graph(chain_path), read_graph(chain_path))
    )
    assert first == second
    assert first[0] != first[1]


def test_branches_are_extracted_as_models(model_format, run_model, tmp_path):
    graph = read_graph(BRANCH_WRITERS[model_format.name](tmp_path / f"if.{model_format.name}"))
    operands = {"condition": Tensor(np.array([False])), "x": Tensor(X)}
    path, _, _ = extract_subgraph(graph, operands, ["y"], tmp_path)
    results = {}
    for body in model_format.extract_bodies(path, graph.nodes[0], operands, operands):
        copy_path = body.graph.path.copy(path.with_stem(f"body-{body.is_executed}"))
        (results[body.is_executed],) = run_model(copy_path, x=body.inputs["x"].array).values()
    assert_close(results[True], -X)
    assert_close(results[False], np.tanh(X))


def test_editor_replaces_uses_with_a_new_input(editor, chain_path, run_model):
    bias = editor.add_input("bias", "float32", [2, 3])
    editor.replace_uses(editor.inputs[0], editor.add_node("Add", editor.inputs[0], bias))
    assert len(list(editor.iterate_nodes())) == 2
    editor.write_model()
    outputs = run_model(chain_path.with_stem("edited"), x=X, bias=WEIGHT)
    assert_close(outputs["y"], np.tanh((X + WEIGHT) * WEIGHT))


def test_editor_inserts_nodes_before_and_after_a_node(editor, chain_path, run_model):
    for node in editor.iterate_nodes():
        node.operands[0] = editor.add_node("Abs", node.operands[0])
        result = editor.detach_output(node, 0)
        doubled = editor.add_node("Mul", result, editor.add_scalar(2, "float32"))
        editor.rename_result(doubled, node.outputs[0])
    editor.write_model()
    expected = 2 * np.tanh(abs(2 * abs(X) * WEIGHT))
    assert_close(run_model(chain_path.with_stem("edited"), x=X)["y"], expected)


def test_editor_tiles_a_vector_into_a_new_output(editor, chain_path, run_model):
    tiled = editor.add_tiling(editor.add_input("vector", "float32", [4]), 4, 3, editor.inputs[0])
    list(editor.iterate_nodes())
    editor.add_output(tiled, "tiled", "float32")
    editor.write_model()
    outputs = run_model(chain_path.with_stem("edited"), x=X, vector=np.float32([0, 1, 2, 3]))
    assert_close(outputs["tiled"], np.float32([[3, 0, 1], [2, 3, 0]]))
    assert_close(outputs["y"], np.tanh(X * WEIGHT))


def test_operator_editor_swaps_input_and_constant(model_format, chain_path, run_model, tmp_path):
    path, _, _ = extract_subgraph(read_graph(chain_path), {"x": Tensor(X)}, ["product"], tmp_path)
    original = model_format.open_operator_editor(path)
    edited = copy.deepcopy(original)
    edited.set_constant("x", X[:1])
    edited.set_input("weight", WEIGHT[:1])
    path.write_bytes(edited.serialize_model({"product": Tensor(X[:1])}, {"weight": "factor"}))
    assert_close(run_model(path, factor=X[1:])["product"], X[:1] * X[1:])
    assert_close(original.read_weight("weight"), WEIGHT)
