"""Tests that reports, history and reproducers contain no secrets, real inputs or weights."""

import sys

import numpy as np
import pytest
from support import models, tflite
from support.workspace import Workspace

from goldrun.graph.formats import FORMATS
from goldrun.graph.weights import contains_weights

RELU_MODEL = "g (float[2, 8] x) => (float[2, 8] y) { h = MatMul(x, w) y = Relu(h) }"
GEMM_MODEL = "g (float[2, 8] x) => (float[2, 8] y) { y = Gemm <alpha = ALPHA> (x, w) }"
CLIP_MODEL = "g (float[2, 8] x) => (float[2, 8] y) { y = Max(x, limit) }"
WEIGHTS, REAL_INPUT = models.sample_normal(8, 8), models.sample_normal(2, 8, seed=7)
OUTLIER_INPUT = np.where(np.arange(16).reshape(2, 8) == 3, np.float32(-1e3), REAL_INPUT)
FAILING_LOADER_SOURCE = """
import os
def load(_path):
    raise OSError('401 for ' + os.environ['HF_TOKEN'])
"""


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """Check one model for each kind of reproducer on a target that has secrets."""
    workspace = Workspace(tmp_path_factory.mktemp("private"))
    for suffix, is_faulty in (("", False), (".faulty", True)):
        text = GEMM_MODEL.replace("ALPHA", "1.5" if is_faulty else "1.0")
        models.save(workspace / f"operator{suffix}.onnx", text, w=WEIGHTS)
        weights = WEIGHTS * 2 if is_faulty else WEIGHTS
        models.save(workspace / f"weights{suffix}.onnx", RELU_MODEL, w=weights)
        limit = np.float32(-990 if is_faulty else -2000)
        models.save(workspace / f"outlier{suffix}.onnx", CLIP_MODEL, limit=limit)
    entries = []
    for name in ("operator", "weights", "outlier"):
        np.savez(workspace / f"{name}.npz", x=OUTLIER_INPUT if name == "outlier" else REAL_INPUT)
        variants = {"keyed": f"{name}.faulty.onnx"}
        entries.append(
            {"path": f"{name}.onnx", "cases": {"real": f"{name}.npz"}, "variants": variants}
        )
    workspace.write("crash.py", FAILING_LOADER_SOURCE)
    options = {"vendor.license": "SECRET-OPTION", "session.disable_prepacking": 1}
    targets = {
        "keyed": {"session_options": options, "env": {"VENDOR": "SECRET-ENV", "VERBOSE": "1"}},
        "crash": {"function": "crash.py:load", "env": {"HF_TOKEN": "SECRET-TOKEN"}},
    }
    workspace.write_config(models=entries, seeds=0, targets=targets)
    workspace.goldrun("record")
    workspace.write("results/terminal.txt", workspace.goldrun("check", status=1))
    return workspace


def find_files_containing(content, *directories):
    paths = (path for directory in directories for path in directory.rglob("*") if path.is_file())
    return [path for path in paths if content in path.read_bytes()]


def test_secrets_are_only_in_job_files_with_mode_600(checked):
    paths = find_files_containing(b"SECRET-", checked / "results", checked / "history")
    assert {(path.suffix, path.stat().st_mode & 0o777) for path in paths} == {(".msgpack", 0o600)}
    assert all(path.is_relative_to(checked / "results/work") for path in paths)


def test_secret_in_runtime_error_is_redacted(checked):
    assert "401 for <redacted:HF_TOKEN>" in (checked / "results/terminal.txt").read_text()


def test_explanations_and_history_contain_no_real_input_or_intermediate_tensor(checked):
    directories = checked / "results/explain", checked / "history"
    for array in (REAL_INPUT, OUTLIER_INPUT, REAL_INPUT @ WEIGHTS):
        for byte_order in "<>":
            content = array.astype(f"{byte_order}f4").tobytes()
            assert not find_files_containing(content, *directories)


def test_operator_defect_produces_public_reproducer_without_weights(checked):
    assert not checked.read_explanation("keyed", "operator")["reproducer"]["private"]
    assert not find_files_containing(WEIGHTS.tobytes(), checked / "history")


def test_public_reproducer_sets_environment_and_session_options(checked):
    (directory,) = (checked / "history").glob("*/reproducer-*")
    script = (directory / "repro.py").read_text()
    assert script.index("'OPENVINO_TELEMETRY_OPTOUT': '1'") < script.index("import onnxruntime")
    assert "'VERBOSE': '1'" in script
    assert "'session.disable_prepacking', '1'" in script


def test_public_reproducer_reads_secret_from_environment_and_reproduces_defect(checked):
    (directory,) = (checked / "history").glob("*/reproducer-*")
    code = (
        "import os, runpy, sys, numpy as np\n"
        "os.environ['REPRO_VENDOR_LICENSE'] = 'provided'\n"
        "np.testing.assert_allclose = lambda *_, **__: None\n"
        "names = runpy.run_path(sys.argv[1])\n"
        "print(names['options'].get_session_config_entry('vendor.license'))\n"
        "print(np.allclose(names['got'], 1.5 * names['expected'], atol=1e-5))"
    )
    output = checked.call(sys.executable, "-c", code, directory / "repro.py")
    assert output.split()[-2:] == ["provided", "True"]


def test_weight_defect_produces_private_reproducer(checked):
    reproducer = checked.read_explanation("keyed", "weights")["reproducer"]
    assert reproducer["private"]
    assert not reproducer["golden"]
    assert "is private" in (checked / "results/explain/keyed/weights/repro.py").read_text()
    assert not find_files_containing((WEIGHTS * 2).tobytes(), checked / "history")


def test_defect_that_requires_real_input_refers_to_golden_path(checked):
    golden = checked.read_explanation("keyed", "outlier")["reproducer"]["golden"]
    assert golden == "goldens/outlier/real/input.h5"
    directory = checked / "results/explain/keyed/outlier"
    assert [path.name for path in directory.iterdir()] == ["explain.json"]
    assert f"the real input in {golden}" in (checked / "results/report/index.html").read_text()
    command = "Reproduce it: `goldrun run --target=keyed --case=real outlier`"
    assert command in (checked / "results/report/summary.md").read_text()


def test_tflite_weights_are_replaced(tmp_path):
    content = tflite.write_dense(tmp_path / "m.tflite").read_bytes()
    assert WEIGHTS.tobytes() in content
    assert contains_weights(content, FORMATS["tflite"])
    replaced = FORMATS["tflite"].replace_weights(content, np.ones_like)
    assert WEIGHTS.tobytes() not in replaced
    assert np.ones_like(WEIGHTS).tobytes() in replaced


def test_tflite_model_without_constants_contains_no_weights(tmp_path):
    content = tflite.write_tanh(tmp_path / "tanh.tflite").read_bytes()
    assert not contains_weights(content, FORMATS["tflite"])


def test_secret_session_option_is_redacted_in_manifest(workspace):
    models.write_dense(workspace / "m.onnx")
    reference = {"session_options": {"vendor.license": "SECRET-OPTION"}}
    workspace.write_config(models=["m.onnx"], seeds=1, reference=reference)
    workspace.goldrun("record")
    (recording,) = workspace.read_manifest("m")["recordings"].values()
    assert recording["settings"]["session_options"]["vendor.license"].startswith("<redacted:")


def test_config_error_contains_no_secret(workspace):
    models.write_dense(workspace / "m.onnx")
    workspace.write_config(models=["m.onnx"], reference={"env": ["HF_TOKEN=SECRET-TOKEN"]})
    assert "SECRET" not in workspace.goldrun("record", status=2)
