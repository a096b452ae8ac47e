"""Test checks on accelerators. GOLDRUN_LAVAPIPE names an environment with mesa-lavapipe."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import tflite
from support.webgpu import webgpu  # noqa: F401 - fixture


@pytest.mark.downloads
def test_minilm_passes_on_webgpu_and_a_faulty_node_is_localized(webgpu, workspace, minilm):  # noqa: F811
    import onnxruntime_ep_webgpu

    shutil.copyfile(minilm[0], workspace / "minilm.onnx")
    model = onnx.load(minilm[0])
    name = "/encoder/layer.3/intermediate/dense/MatMul"
    (node,) = (node for node in model.graph.node if node.name == name)
    (weight,) = (tensor for tensor in model.graph.initializer if tensor.name == node.input[1])
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 1.05, weight.name))
    onnx.save(model, workspace / "faulty.onnx")
    webgpu_by_path = webgpu | {"provider_libraries": [onnxruntime_ep_webgpu.get_library_path()]}
    entry = {
        "path": "minilm.onnx",
        "dims": {"batch_size": 2, "sequence_length": 24},
        "variants": {"faulty": "faulty.onnx"},
    }
    targets = {"gpu": webgpu, "faulty": webgpu_by_path}
    # Software shaders are too slow for the edge cases of a transformer.
    workspace.write_config(models=[entry], seeds=2, targets=targets, edges=False)
    workspace.goldrun("record")
    output = workspace.goldrun("check", status=1)
    assert "Offloaded on gpu: WebGpuExecutionProvider ran" in output
    (gpu,) = workspace.read_rows("summary.csv", target="gpu")
    (faulty,) = workspace.read_rows("summary.csv", target="faulty")
    assert (gpu["status"], faulty["status"]) == ("pass", "fail")
    assert 0.9 < float(gpu["offloaded"]) < 1 and "Shape" in gpu["fell_back"]
    assert faulty["node"] == name


def test_offloaded_fraction_is_reported_and_enforced_on_cached_results(workspace):
    pytest.importorskip("ai_edge_litert")
    tflite.write_dense(workspace / "supported.tflite")
    graph = tflite.Model().graph()
    x = graph.input("x", [4])
    graph.output(graph.op("ZEROS_LIKE", [x], "zeros"))
    y = graph.op("REVERSE_V2", [x, np.array([0], "i4")], "y")
    graph.output(y).save(workspace / "fallback.tflite")

    def run_check(status, xfail=None, **target_keys):
        targets = {
            "lite": {"runtime": "litert", **target_keys},
            "plain": {"kernels": "reference", **target_keys},
        }
        entries = ["supported.tflite", {"path": "fallback.tflite", "xfail": xfail}]
        workspace.write_config(models=entries, seeds=2, targets=targets)
        if not (workspace / "goldens").exists():
            workspace.goldrun("record")
        output = workspace.goldrun("check", status=status)
        rows = workspace.read_rows("summary.csv")
        return output, {(row["target"], row["model"]): row for row in rows}

    output, rows = run_check(0)
    assert (
        "Offloaded on lite: XNNPACK ran 4 of 6 nodes, and no node of 1 model (fallback)" in output
    )
    assert rows["lite", "fallback"]["fell_back"] == "REVERSE_V2 (1), ZEROS_LIKE (1)"
    assert rows["lite", "supported"]["offloaded"] == "1.0"
    assert rows["lite", "fallback"]["offloaded"] == "0.0"
    assert rows["plain", "fallback"]["offloaded"] == ""

    output, rows = run_check(1, min_offloaded=0.5)
    assert workspace.count_inferences() == 0 and "offloaded 0, below min_offloaded 0.5" in output
    statuses = {key: row["status"] for key, row in rows.items()}
    assert statuses["lite", "supported"] == "identical" and statuses["lite", "fallback"] == "fail"
    assert statuses["plain", "supported"] == "error"
    assert "cannot be checked" in rows["plain", "supported"]["message"]

    _, rows = run_check(1, {"*": {"reason": "no kernel", "covers": "offloaded"}}, min_offloaded=0.5)
    assert (rows["lite", "fallback"]["status"], rows["plain", "fallback"]["status"]) == (
        "xfail",
        "error",
    )
