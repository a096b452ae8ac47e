"""A model with a flipped bit loads or raises GoldrunError, in bounded time and memory."""

import random
import resource
import time

import msgspec
import numpy as np
import pytest
from support import models, tflite

from goldrun.analysis.inputs.infer import infer_input_spec
from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.config.input_settings import InputSettings
from goldrun.graph.formats import identify_model, read_graph

FLIP_COUNT = 1200
MASKED_LOOKUP = """
<ir_version: 10, opset_import: ["": 21, "local": 1]>
g (int64[batch, seq] ids, bool[batch, seq] mask, float[batch, 3, h, w] image, int8[4] q, bool go)
    => (float[batch, seq] y, float[batch, 2, h, w] z, float[4] r) {
    t = Identity(table)
    e = Gather<axis=0>(t, ids)
    axes = Constant<value_ints=[2]>()
    s = ReduceSum<keepdims=0>(e, axes)
    y = Where(mask, s, low)
    z = Conv<group=1>(image, kernel)
    d = DequantizeLinear(q, step)
    r = If(go) <then_branch = a () => (float[4] r) { r = Log(d) },
                else_branch = b () => (float[4] r) { r = local.Twice(d) }>
}
<domain: "local", opset_import: ["": 21]>
Twice (p) => (o) { o = Add(p, p) }
"""


def write_onnx_model(path):
    weights = {"table": models.sample_normal(9, 2), "kernel": models.sample_normal(2, 3, 1, 1)}
    return models.save(path, MASKED_LOOKUP, low=np.float32(-1e9), step=np.float32(0.1), **weights)


def write_tflite_model(path):
    graph = tflite.Model().graph()
    ids, q = graph.input("ids", [-1, 3], "int32"), graph.input("q", [2], "int8", scale=[0.1, 0.2])
    table = graph.op("CAST", [models.sample_normal(9, 2)], "table")
    rows = graph.op("GATHER", [table, ids], graph.tensor("e", [-1, 3, 2]), GatherOptions={})
    dequantized = graph.op("DEQUANTIZE", [q], graph.tensor("real", [2]))
    y = graph.op("DIV", [graph.op("ADD", [rows, np.ones(1, "f4")], "sum"), dequantized], "y")
    graph.output(y)
    graph.signature("serving_default", {"ids": ids, "q": q}, {"y": y}).save(path)
    # The padding keeps a corrupt length in bounds, as the weights of a real model would.
    path.write_bytes(path.read_bytes() + bytes(200_000))
    return path


def analyze_model(path):
    """Read everything that recording reads from the model at `path`."""
    identify_model(path, FileCache())
    graph = read_graph(path)
    for node in graph.all_nodes:
        for name in (*node.list_consumed_tensors(), *node.outputs):
            graph.get_port(name)
            graph.get_shape(name)
            graph.get_constant(name)
    graph.is_stateful()
    graph.list_external_files()
    input_spec = infer_input_spec(graph, InputSettings())
    assert msgspec.json.encode(input_spec)
    assert all(isinstance(row[0], str) for row in input_spec.to_table_rows())


@pytest.mark.parametrize(
    ("name", "write_model"), [("m.onnx", write_onnx_model), ("m.tflite", write_tflite_model)]
)
def test_model_with_flipped_bit_loads_or_is_rejected_within_resource_limits(
    name, write_model, tmp_path
):
    path = write_model(tmp_path / name)
    analyze_model(path)
    original, rejected_count = path.read_bytes(), 0
    bit_indices = range(len(original.rstrip(b"\0")) * 8)
    peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for bit_index in random.Random(0).sample(bit_indices, min(FLIP_COUNT, len(bit_indices))):
        corrupted = bytearray(original)
        corrupted[bit_index // 8] ^= 1 << bit_index % 8
        path.write_bytes(corrupted)
        start_time = time.process_time()
        try:
            analyze_model(path)
        except GoldrunError:
            rejected_count += 1
        assert time.process_time() - start_time < 3, bit_index
    assert 0 < rejected_count < FLIP_COUNT
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_kb < 300_000
