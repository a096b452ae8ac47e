"""Extraction of single-operator models and their config by `goldrun split`."""

import contextlib
import os
import sys

import numpy as np
import onnx
import pytest
import yaml
from support import models, tflite
from support.models import sample_normal
from support.splitting import SplitWorkspace
from support.workspace import hash_files

from goldrun.base.errors import GoldrunError
from goldrun.graph.formats import read_graph
from goldrun.pipeline.split.paths import rebase_paths


@pytest.fixture
def zoo(tmp_path):
    zoo = SplitWorkspace(tmp_path / "my zoo")
    zoo.write_config(models=["models"])
    return zoo


def test_each_distinct_use_gets_one_test_with_its_real_inputs(zoo):
    text = """m (float[2, 4] x) => (float[8] y) {
        a = MatMul(x, w1)  b = MatMul(a, w2)  c = Mul(b, two)  d = Mul(c, three)
        e = LeakyRelu(d)  f = LeakyRelu<alpha = 0.01>(e)  g = LeakyRelu<alpha = 0.5>(f)
        unused = Sin(g)  y = Reshape(g, flat)
    }"""
    constants = {"two": np.float32(2), "three": np.float32(3), "flat": [8]}
    for seed, name in enumerate("ab"):
        weights = {"w1": sample_normal(4, 4, seed=seed), "w2": sample_normal(4, 4, seed=seed + 5)}
        models.save(zoo / f"models/{name}.onnx", text, **weights, **constants)
    photo = sample_normal(2, 4, seed=9)
    np.savez(zoo / "photo.npz", x=photo)
    zoo.write_config(models=[{"path": "models", "cases": {"photo": "photo.npz"}}])
    result = zoo.split_models()
    assert zoo.list_operators() == ["LeakyRelu", "LeakyRelu", "MatMul", "Mul", "Mul", "Reshape"]
    assert result.added == result.operators
    assert not result.skipped_operators
    assert not result.errors
    assert zoo.index.operators[zoo.list_test_names("MatMul")[0]].origins == {
        "a": ["a", "b"],
        "b": ["a", "b"],
    }
    np.testing.assert_array_equal(zoo.load_real_inputs("MatMul")["x0"], photo)
    activation_input = photo @ sample_normal(4, 4) @ sample_normal(4, 4, seed=5) * 6
    np.testing.assert_allclose(
        zoo.load_real_inputs("Reshape")["x0"],
        np.maximum(activation_input, activation_input * 5e-5),
        1e-4,
    )
    # The name must be stable, because goldens are stored under it.
    assert zoo.list_test_names("Reshape") == ["Reshape-float32-aca67cd62a"]


def test_shapes_and_axes_become_constants_and_indices_remain_inputs(zoo):
    models.save(
        zoo / "models/m.onnx",
        """m (float[2, 6] x, int64[3] ids) => (float[6, 2] y, float[2, 3] z, int64[n] r) {
            s = Shape(x)  t = Gather(s, back)  y = Reshape(x, t)
            z = GatherElements<axis = 1>(x, rows)
            rows = Expand(ids, size)  n = Size(x)  r = Range(zero, n, one)
        }""",
        back=[1, 0], size=[2, 3], zero=np.int64(0), one=np.int64(1),
    )  # fmt: skip
    zoo.split_models()
    reshape = zoo.load_graph("Reshape")
    assert len(reshape.input) == 1
    assert onnx.numpy_helper.to_array(reshape.initializer[0]).tolist() == [6, 2]
    assert len(zoo.load_graph("GatherElements").input) == 2
    assert zoo.load_model_config("GatherElements").seeds
    edge_case_filter = zoo.load_model_config("Gather").edge_case_filter
    assert edge_case_filter.matches_name("edge-zeros")
    assert not edge_case_filter.matches_name("edge-wide-extremes")
    assert not zoo.load_model_config("Range").seeds
    assert zoo.load_real_inputs("Range") == {"x0": 12}


def test_quantized_operator_keeps_its_quantize_and_dequantize_nodes(zoo):
    weights = np.random.default_rng(0).integers(-127, 127, (600, 1000)).astype("i1")
    models.save(
        zoo / "models/m.onnx",
        """m (float[2, 600] x) => (float[2, 1000] y) {
            q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
            v = DequantizeLinear<axis = 1>(w, scales, zeros)  p = MatMul(d, v)
            r = QuantizeLinear(p, s, z)  y = DequantizeLinear(r, s, z)
        }""",
        w=weights, s=np.float32(0.05), z=np.int8(0),
        scales=np.full(1000, 1e-3, "f4"), zeros=np.zeros(1000, "i1"),
    )  # fmt: skip
    zoo.split_models()
    assert zoo.list_typed_operators() == [
        "DequantizeLinear int8",
        "MatMul int8",
        "QuantizeLinear float32",
    ]
    graph = zoo.load_graph("MatMul")
    op_types = [node.op_type for node in graph.node]
    assert op_types == ["DequantizeLinear", "DequantizeLinear", "MatMul", "QuantizeLinear"]
    assert {tuple(tensor.dims) for tensor in graph.initializer} == {(), (872,), (600, 872)}


def test_large_weights_and_inputs_are_shrunk_to_slices_of_the_real_values(zoo):
    table, wide = sample_normal(20_000, 100), sample_normal(100, 9_001, seed=1)
    path = models.save(
        zoo / "models/m.onnx",
        """m (int64[301] ids) => (float[301, 9001] y) {
            rows = Gather(table, ids)  scores = MatMul(rows, wide)  y = Relu(scores)
        }""",
        table=table, wide=wide,
    )  # fmt: skip
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.data")
    zoo.split_models()
    assert all(entry.shrunk for entry in zoo.index.operators.values())
    assert sum(path.stat().st_size for path in zoo.output.path.rglob("*.*")) < 2_500_000
    shrunk_weights = onnx.numpy_helper.to_array(zoo.load_graph("MatMul").initializer[0])
    np.testing.assert_array_equal(shrunk_weights, wide[:, : shrunk_weights.shape[1]])
    assert shrunk_weights.shape[1] % 16 == 9_001 % 16
    assert zoo.load_real_inputs("Gather")["x0"].max() == 19_999
    assert zoo.load_model_config("Relu").seeds == (0,)


def test_input_is_not_shrunk_below_the_pooling_window(zoo):
    graph, window_options = (
        tflite.Model().graph(),
        ("strideW", "strideH", "filterWidth", "filterHeight"),
    )
    x, y = graph.input("x", [1, 128, 128, 17]), graph.tensor("y", [1, 1, 1, 17])
    graph.op(
        "AVERAGE_POOL_2D", [x], y, Pool2DOptions=dict.fromkeys(window_options, 128) | {"padding": 1}
    )
    graph.output(y).save(zoo / "models/m.tflite")
    zoo.split_models()
    assert zoo.load_real_inputs("AVERAGE_POOL_2D")["x0"].shape == (1, 128, 128, 17)


def test_operators_in_functions_branches_and_loops_are_extracted(zoo):
    models.save(
        zoo / "models/m.onnx",
        """<ir_version: 10, opset_import: ["" : 21, "own" : 1]>
        m (float[2, 4] x) => (float[2, 4] y) {
            a = own.Bend(x)
            b = If(yes) <then_branch = t () => (float[2, 4] u) { u = Add(a, w) },
                         else_branch = e () => (float[2, 4] v) { v = Cos(a) }>
            y = Loop(trips, yes, b) <body = turn (int64 i, bool go, float[2, 4] c)
                => (bool on, float[2, 4] d) { on = Not(go)  d = Sin(c) }>
        }
        <domain: "own", opset_import: ["" : 21]> Bend (p) => (q) { q = Tanh(p) }""",
        yes=np.True_, trips=np.int64(2), w=sample_normal(4),
    )  # fmt: skip
    result = zoo.split_models()
    assert not result.skipped_operators
    assert zoo.list_operators() == ["Add", "Cos", "If", "Loop", "Not", "Sin", "Tanh"]
    np.testing.assert_allclose(
        zoo.load_real_inputs("Sin")["x0"],
        zoo.load_real_inputs("Add")["x0"] + sample_normal(4),
        1e-6,
    )
    assert not zoo.load_model_config("Cos").cases
    assert not zoo.load_model_config("Loop").seeds


def test_unsupported_operators_and_invalid_models_do_not_affect_others(zoo):
    models.save(
        zoo / "models/odd.onnx",
        """<ir_version: 10, opset_import: ["" : 21, "vendor" : 1]>
        m (float[2, 4] x) => (float[2, 4] y) <float[2, 4] b> {
            r = RandomNormalLike(x)  a = Add(x, r)  b = vendor.Secret(a)  y = Tanh(b)
        }""",
    )
    zoo.write("models/broken.onnx", "not a model")
    result = zoo.split_models()
    assert zoo.list_typed_operators() == ["Add float32", "Tanh float32"]
    assert list(result.errors) == ["broken"]
    assert [skipped.op for skipped in result.skipped_operators] == ["RandomNormalLike", "Secret"]
    assert zoo.load_model_config("Add").cases
    assert not zoo.load_model_config("Tanh").cases
    assert [opset.domain for opset in onnx.load(zoo.get_model_path("Tanh")).opset_import] == [""]


def test_tflite_operators_are_extracted_from_all_signatures_and_subgraphs(zoo):
    tflite.write_running_sum(zoo / "models/sum.tflite")
    tflite.write_tanh(zoo / "models/tanh.tflite", "int8")
    model = tflite.Model()
    main, other, test, body = map(model.graph, ("main", "other", "test", "body"))
    x, weights = main.input("x", [1, 600]), main.tensor("weights", [300, 600])
    main.op("DEQUANTIZE", [sample_normal(300, 600).astype("f2")], weights, version=3)
    y = main.op(
        "FULLY_CONNECTED", [x, weights, None], main.tensor("y", [1, 300]), FullyConnectedOptions={}
    )
    main.output(y)
    main.signature("main", {"x": x}, {"y": y})
    test.output(
        test.op("LESS", [test.input("n", [1]), np.float32([9])], test.tensor("go", [1], "bool"))
    )
    body.output(body.op("EXP", [body.input("n", [1])], "next"))
    indices = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    start = other.input("start", [1])
    end = other.op("WHILE", [start], "end", WhileOptions=indices)
    other.output(end)
    other.signature("other", {"start": start}, {"end": end})
    model.save(zoo / "models/two.tflite")
    result = zoo.split_models()
    assert zoo.list_typed_operators() == [
        "ADD float32", "DEQUANTIZE float16", "EXP float32", "FULLY_CONNECTED float32",
        "LESS float32", "TANH int8", "WHILE float32",
    ]  # fmt: skip
    assert {skipped.op for skipped in result.skipped_operators} >= {
        "READ_VARIABLE",
        "ASSIGN_VARIABLE",
    }
    dense = read_graph(zoo.get_model_path("FULLY_CONNECTED"))
    assert [node.op for node in dense.nodes] == ["FULLY_CONNECTED"]
    assert len(dense.inputs) == 1
    assert dense.outputs[0].shape == (1, 220)
    assert read_graph(zoo.get_model_path("TANH")).inputs[0].quantization.scale == (1 / 32,)
    assert list(zoo.index.operators[zoo.list_test_names("EXP")[0]].origins) == ["two__other"]


def test_repeated_split_only_adds_files(zoo):
    models.write_dense(zoo / "models/b.onnx")
    first = zoo.split_models()
    edited = (zoo.output / "config/config.yaml").read_text() + "explain: false\n"
    zoo.output.write("config/config.yaml", edited)
    zoo.output.write("notes.txt", "user data")
    before = hash_files(zoo.output.path)
    models.write_dense(zoo / "models/a.onnx", seed=7)
    models.write_embedding(zoo / "models/c.onnx")
    second = zoo.split_models()
    assert second.added == zoo.list_test_names("Gather")
    assert second.is_config_preserved
    after = hash_files(zoo.output.path)
    assert [name for name in before if after[name] != before[name]] == ["split.json"]
    assert len(zoo.load_output_project().models) == len(first.operators) + 1
    (zoo / "models/c.onnx").unlink()
    zoo.get_model_path("Tanh").unlink()
    third = zoo.split_models()
    assert third.unused == zoo.list_test_names("Gather")
    assert not third.added
    assert not third.changed
    assert hash_files(zoo.output.path).keys() == after.keys()


@pytest.mark.parametrize(
    "directory", [".", "..", "user", "user/a.txt", "goldens/ops", "models/ops"]
)
def test_output_directory_that_overlaps_other_files_is_rejected(zoo, directory):
    models.write_dense(zoo / "models/a.onnx")
    zoo.write("user/a.txt", "user data")
    before = hash_files(zoo.path.parent)
    with pytest.raises(GoldrunError, match="Give --to"):
        zoo.split_models(directory)
    assert hash_files(zoo.path.parent) == before


FUNCTIONS_SOURCE = """
import onnxruntime
def load(path):
    session = onnxruntime.InferenceSession(path)
    return lambda **inputs: session.run(None, inputs)
def single_model(path):
    return lambda x: x.reshape(-1, 2, 4).sum(1)
"""


def test_only_targets_that_can_run_a_single_operator_are_copied(zoo):
    models.write_dense(zoo / "models/a.onnx")
    models.write_dense(zoo / "half/a.onnx")
    tflite.write_add(zoo / "models/b.tflite")
    zoo.write("my ref.py", FUNCTIONS_SOURCE)
    zoo.write("board.sh", "")
    (zoo / "env").symlink_to(sys.prefix)
    single_model = {"runtime": "python", "function": "my ref.py:single_model"}
    onnx_entry = {
        "path": "models/a.onnx",
        "reference": single_model,
        "variants": {"half": "half/a.onnx"},
    }
    onnx_entry |= {
        "targets": ["any", "single_model", "half", "old"],
        "xfail": "slow",
        "dims": {"batch": 3},
    }
    tflite_entry = {
        "path": "models/b.tflite",
        "targets": ["board"],
        "reference": {"kernels": "reference"},
    }
    targets = {
        "any": {"runtime": "python", "function": "my ref.py:load"},
        "single_model": single_model,
        "half": {"runtime": "onnxruntime"},
        "old": {"runtime": "onnxruntime", "python": "env/bin/python", "tolerance": "exact"},
        "board": {"command": ["sh", "board.sh", "{output}"], "fingerprint": {"files": ["*.sh"]}},
    }
    zoo.write_config(
        models=[onnx_entry, tflite_entry],
        targets=targets,
        history="old",
        seeds=3,
        tolerance={"atol": 1},
    )
    assert set(zoo.split_models().dropped_targets) == {"single_model", "half"}
    config = yaml.safe_load((zoo.output / "config/config.yaml").read_text())
    assert config["targets"]["any"]["function"] == "../my zoo/my ref.py:load"
    assert config["targets"]["old"] == targets["old"] | {"python": "../my zoo/env/bin/python"}
    assert config["targets"]["board"]["command"] == ["sh", "../my zoo/board.sh", "{output}"]
    assert config["targets"]["board"]["fingerprint"] == {"files": ["../my zoo/*.sh"]}
    assert config.keys().isdisjoint({"history", "tolerance"})
    assert config["seeds"] == 3
    tanh, add = zoo.load_model_config("Tanh"), zoo.load_model_config("ADD")
    assert tanh.targets == ("any", "old")
    assert add.targets == ("board",)
    assert not tanh.xfail
    assert not tanh.reference.runtime_config.runtime
    assert add.reference.runtime_config.settings == {"kernels": "reference"}
    assert zoo.load_real_inputs("Tanh")["x0"].shape == (3, 8)


def test_only_arguments_that_name_files_are_rebased(zoo):
    for name in ("run.py", "lib/npu.so", "python", "push/x"):
        zoo.write(name, "")
    settings = {
        "command": ["python", "push", "--script=run.py", "./run.py {input} >/dev/null"],
        "env": {"LD_LIBRARY_PATH": f"lib:{os.sep}usr", "MODE": "push"},
        "custom_ops": ["lib/npu.so:Register", "a_module"],
        "delegate": "libsystem.so",
        "python": "python",
    }
    with contextlib.chdir(zoo.path):
        assert rebase_paths(settings, "..") == settings | {
            "command": ["python", "push", "--script=../run.py", "../run.py {input} >/dev/null"],
            "env": {"LD_LIBRARY_PATH": f"../lib:{os.sep}usr", "MODE": "push"},
            "custom_ops": ["../lib/npu.so:Register", "a_module"],
        }
