"""The list of onnxruntime's passes, against the installed release."""

import onnx
import onnxruntime
import pytest
from support.models import save

from goldrun.pipeline.explain.optimizers import find_faulty_pass
from goldrun.runtimes.catalog import RuntimeConfig


@pytest.mark.parametrize(
    ("nodes", "expected_pass"),
    [
        ("t = Transpose<perm = [1, 0]>(x)  y = Gemm(t, x)", "GemmTransposeFusion"),
        ("t = Identity(x)  y = Relu(t)", "EliminateIdentity"),
        ("t = Gemm(x, x)  y = Relu(t)", "GemmActivationFusion"),
    ],
)
def test_faulty_rule_is_reported_instead_of_its_transformer(tmp_path, nodes, expected_pass):
    path = save(tmp_path / "m.onnx", f"m (float[2, 2] x) => (float[2, 2] y) {{ {nodes} }}")

    def is_fused(config):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.optimized_model_filepath = str(tmp_path / "o.onnx")
        disabled = config.settings["disabled_optimizers"]
        onnxruntime.InferenceSession(path, options, disabled_optimizers=disabled)
        return len(onnx.load(tmp_path / "o.onnx").graph.node) == 1

    assert find_faulty_pass(RuntimeConfig("onnxruntime"), is_fused) == expected_pass
