"""Test the localization of a failure to a node."""

import numpy as np
import onnx
from support import models
from support.workspace import find_shared_input

from goldrun.api import compare

GELU = """<ir_version: 8, opset_import: ["": 17]>
g (float[2, 4, 16] x) => (float[2, 4, 16] y) {
    product = MatMul(x, w)
    h = Add(product, bias)
    scaled = Div(h, root)
    erf = Erf(scaled)
    shifted = Add(erf, one)
    gated = Mul(h, shifted)
    gelu = Mul(gated, half)
    mixed = MatMul(gelu, w)
    y = Sin(mixed)
}"""
MASKED = """g (float[4, 8] x) => (float[4, 8] y) {
    positive = Greater(x, zero)
    mask = Where(positive, zero, huge)
    scores = Add(x, mask)
    weights = Softmax(scores)
    mixed = MatMul(weights, w)
    y = Tanh(mixed)
}"""
CHAIN = "g (float[4, 16] t0) => (float[4, 16] t6) {{ {} }}".format(
    " ".join(f"t{index + 1} = MatMul(t{index}, w{index})" for index in range(6))
)


def record_and_explain(workspace, edges=True, **target):
    entry = {
        "path": "m.onnx",
        "variants": {"t": "v.onnx"} if (workspace / "v.onnx").exists() else {},
    }
    workspace.write_config(models=[entry], seeds=2, targets={"t": target}, edges=edges)
    workspace.goldrun("record")
    output = workspace.goldrun("check", status=1)
    return workspace.read_explanation("t", "m"), output


def test_faulty_node_is_localized_and_its_reproducer_fails(workspace):
    models.write_dense(workspace / "m.onnx")
    models.write_dense(workspace / "v.onnx", scale=1.01)
    explanation, output = record_and_explain(workspace)
    assert (explanation["node"], explanation["op"], explanation["tensor"]) == (
        "second",
        "MatMul",
        "second",
    )
    assert "'second' (MatMul) causes the error" in output
    directory = workspace / "results/explain/t/m"
    onnx.checker.check_model(directory / "repro.onnx")
    assert len(onnx.load(directory / "repro.onnx").graph.node) == 1
    workspace.goldrun(
        "run", directory / "repro.onnx", "--load", directory / "input.h5", "--dump", "actual.h5"
    )
    assert not compare(directory / "expected.h5", workspace / "actual.h5")
    assert "'second' (MatMul)" in workspace.goldrun("explain", "m", "--case", "seed-1")


def test_masked_difference_is_not_reported_as_the_cause(workspace):
    w, zero = models.sample_normal(8, 8), np.float32(0)
    models.save(workspace / "m.onnx", MASKED, zero=zero, huge=np.float32(-3.4e38), w=w)
    models.save(
        workspace / "v.onnx", MASKED, zero=zero, huge=np.float32(-65504), w=w * np.float32(1.01)
    )
    # Edge cases mask entire rows, and then the mask's value does change the output.
    explanation, _ = record_and_explain(workspace, edges=False)
    assert explanation["node"] == "mixed"
    assert [entry["node"] for entry in explanation["harmless"]] == ["mask"]


def test_accumulated_error_is_ranked_by_node(workspace):
    weights = {f"w{index}": models.sample_normal(16, 16, seed=index) for index in range(6)}
    models.save(workspace / "m.onnx", CHAIN, **weights)
    rounded_weights = {name: (array * 64).round() / 64 for name, array in weights.items()}
    models.save(workspace / "v.onnx", CHAIN, **rounded_weights)
    explanation, _ = record_and_explain(workspace)
    assert explanation["finding"] == "spread" and len(explanation["ranking"]) == 6


def test_failure_only_in_the_optimized_graph_is_localized(workspace):
    constants = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    models.save(
        workspace / "m.onnx",
        GELU,
        w=models.sample_normal(16, 16),
        bias=models.sample_normal(16),
        **constants,
    )
    explanation, _ = record_and_explain(
        workspace, session_options={"optimization.enable_gelu_approximation": 1}
    )
    assert (explanation["finding"], explanation["node"]) == ("optimized", "gelu")
    assert len(explanation["reproducer"]["nodes"]) <= 7


def test_changed_model_is_localized_only_with_stored_intermediate_tensors(workspace):
    for name in ("plain", "layered"):
        models.write_dense(workspace / f"{name}.onnx")
    workspace.write_config(models=["plain.onnx", {"path": "layered.onnx", "layers": True}], seeds=2)
    workspace.goldrun("record")
    for name in ("plain", "layered"):
        models.write_dense(workspace / f"{name}.onnx", scale=1.1)
    workspace.goldrun("check", status=1)
    assert workspace.read_explanation("default", "layered")["node"] == "second"
    assert "no longer reproduces the golden" in workspace.goldrun("explain", "plain", status=1)
    # Scaled weights change neither an empty output nor an output of zeros.
    unaffected_cases = ("edge-batch-0", "edge-zeros")
    rows = [row for row in workspace.read_rows() if row["case"] not in unaffected_cases]
    assert {row["status"] for row in rows} == {"fail"}


def test_onert_intermediate_tensors_are_read_before_they_are_overwritten(workspace):
    path = find_shared_input("models", "mobilenet_v1_0.25_128_quant.tflite")
    target = {"runtime": "onert", "tolerance": "exact"}  # the default tolerance passes
    workspace.write_config(
        models=[{"path": str(path), "name": "m"}], seeds=1, targets={"t": target}
    )
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    assert workspace.read_explanation("t", "m")["curve"][0][1] < 0.01
