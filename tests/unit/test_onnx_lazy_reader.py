"""The lazy ONNX reader leaves large weights on disk, and loads them where they are used."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.models import sample_normal, save

from goldrun.analysis.noise.insertion import write_noisy_model
from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache, hash_file
from goldrun.graph.formats import identify_model, read_graph
from goldrun.graph.onnx.lazy_reader import LazyOnnxReader
from goldrun.graph.subgraph import extract_subgraph
from goldrun.tensors.values import Tensor

WEIGHTS = {
    "a": sample_normal(200, 200),
    "b": sample_normal(200),
    "c": sample_normal(200, 200, seed=1),
}
LAYERS = "t = MatMul(x, a) u = Add(t, b) v = MatMul(u, c)"


def write_model(path, last_operator="Relu"):
    """Write a model that stores the weight `c` as `float_data`, and the others as `raw_data`."""
    save(
        path,
        f"g (float[1, 200] x) => (float[1, 200] y) {{ {LAYERS} y = {last_operator}(v) }}",
        **WEIGHTS,
    )
    model = onnx.load(path)
    model.graph.initializer[2].CopyFrom(helper.make_tensor("c", 1, (200, 200), WEIGHTS["c"]))
    onnx.save(model, path)
    return path


def test_only_the_data_of_large_weights_is_omitted(tmp_path):
    path = write_model(tmp_path / "m.onnx")
    expected = onnx.load(path)
    expected.graph.initializer[0].ClearField("raw_data")
    expected.graph.initializer[2].ClearField("float_data")
    assert onnx.ModelProto.FromString(LazyOnnxReader(path).content) == expected


def test_subgraph_has_its_weights_after_the_source_file_is_deleted(tmp_path):
    path = write_model(tmp_path / "m.onnx")
    graph = read_graph(path)
    path.unlink()
    subgraph_path, _, _ = extract_subgraph(
        graph, {"x": Tensor(sample_normal(1, 200))}, ["y"], tmp_path
    )
    weights = {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in onnx.load(subgraph_path).graph.initializer
    }
    np.testing.assert_equal(weights, WEIGHTS)


def test_loading_a_weight_from_a_modified_file_is_rejected(tmp_path):
    path = write_model(tmp_path / "m.onnx")
    os.utime(path, (0, 0))
    graph = read_graph(path)
    write_model(path, "Tanh")
    with pytest.raises(GoldrunError, match="changed after this run began"):
        graph.load_weight("a")


@pytest.mark.parametrize(
    ("last_operator", "is_stateful"), [("Relu", False), ("RandomNormalLike", True)]
)
def test_large_model_is_fully_hashed_and_scanned_for_random_operators(
    tmp_path, last_operator, is_stateful
):
    path = write_model(tmp_path / "m.onnx", last_operator)
    model_file = identify_model(path, FileCache())
    assert (model_file.sha256, model_file.stateful) == (hash_file(path), is_stateful)


def test_corrupt_file_that_protobuf_rejects_is_rejected(tmp_path):
    path, rng = tmp_path / "m.onnx", np.random.default_rng(0)
    original = write_model(path).read_bytes()
    corrupted_contents = [original[:size] for size in (70_000, 200_000, len(original) - 1)]
    for offset in [*range(200), *range(len(original) - 100, len(original))]:
        corrupted_contents.append(original[:offset] + rng.bytes(1) + original[offset + 1 :])
    rejected_count = 0
    for content in corrupted_contents:
        path.write_bytes(content)
        try:
            onnx.ModelProto.FromString(content)
        except Exception:
            rejected_count += 1
            with pytest.raises(GoldrunError, match="not a valid ONNX model"):
                read_graph(path)
    assert rejected_count > 20


def test_noisy_model_contains_all_weights(tmp_path):
    output_directory = tmp_path / "noisy"
    output_directory.mkdir()
    noisy_model = onnx.load(
        write_noisy_model(write_model(tmp_path / "m.onnx"), "", "", output_directory).path
    )
    weights = {
        tensor.name: numpy_helper.to_array(tensor) for tensor in noisy_model.graph.initializer
    }
    np.testing.assert_equal({name: weights[name] for name in WEIGHTS}, WEIGHTS)
