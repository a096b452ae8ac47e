"""Test checks that use several runtimes."""

import pytest
from support import models, tflite
from support.workspace import Workspace, find_shared_input

MOBILENET = "mobilenet_v1_0.25_128_quant"
PLUGIN = """
import os, signal
from goldrun.runtimes.catalog import RuntimeInfo
from goldrun.tensors.values import Tensor

INFO = RuntimeInfo("negator:Negator", ("onnx",), "negator", "negator")

class Negator:
    def __init__(self, load):
        self.crash = load.settings["options"]["crash_on"] in load.path
    def describe(self):
        return {"version": "7"}
    def run(self, inputs):
        if self.crash:
            print("about to crash")
            os.kill(os.getpid(), signal.SIGSEGV)
        return [Tensor(-inputs[0].array, "y")]
"""


def test_segfault_in_an_entry_point_runtime_affects_only_its_model(workspace):
    workspace.write("site/negator.py", PLUGIN)
    workspace.write(
        "site/negator-7.dist-info/METADATA", "Metadata-Version: 2.1\nName: negator\nVersion: 7"
    )
    workspace.write(
        "site/negator-7.dist-info/entry_points.txt", "[goldrun.runtimes]\nnegator = negator:INFO"
    )
    workspace.env["PYTHONPATH"] = str(workspace / "site")
    for name in ("first", "second", "third"):
        models.save(workspace / f"{name}.onnx", "g (float[4] x) => (float[4] y) { y = Neg(x) }")
    target = {"runtime": "negator", "options": {"crash_on": "second"}}
    workspace.write_config(models=["*.onnx"], seeds=2, targets={"external": target})
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    rows = sorted(workspace.read_rows("summary.csv"), key=lambda row: row["model"])
    assert [row["status"] for row in rows] == ["identical", "error", "identical"]
    message = workspace.read_rows(model="second", case="seed-1")[0]["message"]
    assert "SIGSEGV" in message and "about to crash" in message


@pytest.fixture(scope="module")
def generated_models(tmp_path_factory):
    """Return a checked workspace of generated TFLite models, of which "m" has a faulty variant."""
    workspace = Workspace(tmp_path_factory.mktemp("generated"))
    tflite.write_dense(workspace / "m.tflite", offset_buffers=True)
    tflite.write_dense(workspace / "faulty.tflite", 1.1, offset_buffers=True)
    tflite.write_tanh(workspace / "int8.tflite", "int8")
    tflite.write_running_sum(workspace / "sum.tflite")
    entry = {"path": "m.tflite", "variants": {"lite": "faulty.tflite"}}
    targets = {"lite": {"runtime": "litert"}, "plain": {"kernels": "reference"}}
    workspace.write_config(models=[entry, "int8.tflite", "sum.tflite"], seeds=2, targets=targets)
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    return workspace


def test_faulty_tflite_variant_fails_and_its_node_is_localized(generated_models):
    for case in ("seed-0", "seed-1"):
        assert generated_models.read_statuses(target="lite", model="m", case=case) == {"fail"}
    assert generated_models.read_statuses(target="plain", model="m") <= {"identical", "pass"}
    assert generated_models.read_explanation("lite", "m")["node"] == "second"


def test_tflite_reproducer_omits_the_weights_of_other_nodes(generated_models):
    reproducer = (generated_models / "results/explain/lite/m/repro.tflite").read_bytes()
    assert models.sample_normal(8, 8).tobytes() not in reproducer


def test_stateful_tflite_model_is_identical_on_all_kernels(generated_models):
    assert generated_models.read_statuses(model="sum") == {"identical"}


@pytest.fixture(scope="module")
def shared_models(tmp_path_factory):
    """Return a checked workspace of the shared TFLite models, and its first `record`'s output."""
    workspace = Workspace(tmp_path_factory.mktemp("shared"))
    targets = {kernels: {"kernels": kernels} for kernels in ("reference", "optimized", "xnnpack")}
    targets["strict"] = {"kernels": "xnnpack", "tolerance": "exact"}
    # Edge cases of real models on six targets would add several seconds.
    workspace.write_config(
        models=[
            str(find_shared_input("models") / "*.tflite"),
            str(models.write_dense(workspace / "dense.onnx")),
        ],
        seeds=3,
        edges=False,
        reference={"kernels": "reference"},
        targets=targets | {"onert": {"runtime": "onert"}, "ort": {"runtime": "onnxruntime"}},
    )
    unfiltered_record_output = workspace.goldrun("record", status=2)
    workspace.goldrun("record", "--model", "[!d]*")
    workspace.goldrun("check", status=1)
    return workspace, unfiltered_record_output


def test_reference_that_cannot_load_a_model_format_is_rejected(shared_models):
    _, output = shared_models
    assert "its own `reference`" in output


def test_target_with_the_reference_kernels_is_identical(shared_models):
    workspace, _ = shared_models
    assert workspace.read_statuses(target="reference") == {"identical"}


def test_quantized_model_passes_on_xnnpack_within_rounding_noise(shared_models):
    workspace, _ = shared_models
    assert workspace.read_statuses(target="xnnpack", model=MOBILENET) == {"pass"}
    for row in workspace.read_rows(target="xnnpack", model=MOBILENET):
        assert float(row["noise_used"]) < 1


def test_quantized_model_fails_exact_tolerance_with_accumulated_error(shared_models):
    workspace, _ = shared_models
    assert workspace.read_statuses(target="strict", model=MOBILENET) == {"fail"}
    assert "step" in workspace.read_rows(target="strict", model=MOBILENET)[0]["message"]
    explanation = workspace.read_explanation("strict", MOBILENET)
    assert explanation["finding"] == "spread"
    assert explanation["curve"][0][1] < 0.01


def test_onert_segfault_does_not_affect_other_models(shared_models):
    workspace, _ = shared_models
    assert workspace.read_statuses(target="onert", model=MOBILENET) == {"identical"}
    assert "SIGSEGV" in workspace.read_rows(target="onert", model="trained_lstm")[0]["message"]


def test_target_that_cannot_load_a_model_format_is_not_applicable(shared_models):
    workspace, _ = shared_models
    assert "not applicable" in (workspace / "results/report/index.html").read_text()
