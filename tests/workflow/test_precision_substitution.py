"""The default tolerance follows the precision that ran, not the requested one."""

import os
import subprocess
import sys

import ml_dtypes
import pytest
from support import models
from support.running import create_worker_or_skip, session

from goldrun.cli.operations.calibrate_target import calibrate_target
from goldrun.cli.operations.comparator import create_comparator
from goldrun.config.loading import load_project
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.worker import WorkerCache
from goldrun.storage.factory import open_store
from goldrun.tensors.hdf5.read import read_values
from goldrun.tensors.values import Tensor

# Without AVX-512, OpenVINO substitutes f32 for f16 and bf16 on every x86-64 CPU.
AVX2_ONLY = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
F16_OPTIONS = {"INFERENCE_PRECISION_HINT": "FP16"}
PRINT_EXECUTION_MODE = """
import sys
from goldrun.runtimes.openvino.runtime import Load, OpenVino
runtime = OpenVino(Load(sys.argv[1], {"precision": "f16"}))
print(runtime._model.get_property("EXECUTION_MODE_HINT"))
"""


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "f16"},
        {"precision": "f32", "options": F16_OPTIONS},
        *({"precision": "f16", "device": f"{name}:CPU"} for name in ("MULTI", "HETERO", "BATCH")),
    ],
)
def test_openvino_reports_requested_and_actual_precision(settings, tmp_path):
    with create_worker_or_skip(RuntimeConfig("openvino", settings, env=AVX2_ONLY)) as worker:
        model_session = session(worker, models.write_dense(tmp_path / "m.onnx"))
        model_session.load()
    metadata = model_session.runtime_metadata
    assert (metadata["requested precision"], metadata["precision"]) == ("f16", "f32")


def test_substituted_f32_is_compiled_in_accuracy_mode(tmp_path):
    """The other mode quantizes activations only on CPUs with VNNI, so assert on the property."""
    pytest.importorskip("openvino")
    command = [sys.executable, "-c", PRINT_EXECUTION_MODE, models.write_dense(tmp_path / "m.onnx")]
    assert "ACCURACY" in subprocess.check_output(command, env=os.environ | AVX2_ONLY, text=True)


def test_error_within_float16_tolerance_fails_when_f32_ran(recorded, monkeypatch):
    pytest.importorskip("openvino")
    models.write_dense(recorded / "scaled.onnx", scale=1.002)
    target = {"runtime": "openvino", "precision": "f16", "env": AVX2_ONLY}
    entries = [{"path": "models/a.onnx", "variants": {"intel": "scaled.onnx"}}, "models/b.onnx"]

    def run_check(expected_exit_code, **target_keys):
        targets = {"intel": target | target_keys}
        recorded.write_config(models=entries, seeds=3, targets=targets)
        return recorded.goldrun("check", status=expected_exit_code)

    run_check(0, tolerance="float16")
    assert "Precision on intel: requested f16, but computed in f32 (2 models)" in run_check(1)
    assert recorded.count_inferences() == 0  # the cached dumps were compared again
    for seed in range(3):
        assert recorded.read_statuses(model="a", case=f"seed-{seed}") == {"fail"}
    assert recorded.read_statuses(model="b") <= {"pass", "identical"}

    run_output = recorded.goldrun("run", "a", "--target", "intel", "--case", "seed-0", status=1)
    assert "precision: requested f16, but computed in f32" in run_output

    monkeypatch.chdir(recorded.path)
    project = load_project(None)
    with WorkerCache() as workers:
        calibration = calibrate_target(
            project,
            open_store(project.options.goldens),
            project.models[0],
            project.targets[0],
            workers,
            max_cases=None,
        )
    assert "rel_l2" in calibration.outputs["y"].propose_tolerance(2)


@pytest.mark.parametrize(
    ("runtime_metadata", "expected_preset"),
    [
        ({"precision": "bf16", "requested precision": "f16"}, "bfloat16"),
        ({"requested precision": "bf16"}, "bfloat16"),
        ({"precision": "f16"}, "float16"),
        ({"tf32": "on"}, "tf32"),
        ({"precision": "f32", "requested precision": "bf16"}, "default"),
    ],
)
def test_comparator_uses_reported_precision(
    recorded, monkeypatch, runtime_metadata, expected_preset
):
    monkeypatch.chdir(recorded.path)
    project = load_project(None)
    (golden,) = read_values(recorded / "goldens/a/seed-0/expected.h5")
    rounded = Tensor(golden.array.astype(ml_dtypes.bfloat16).astype("float32"), golden.name)
    store = open_store(project.options.goldens)
    with create_comparator(
        project, store, project.models[0], project.targets[0], runtime_metadata
    ) as comparator:
        (comparison,) = comparator.compare_case("seed-0", [golden], [rounded])
        assert comparator.policy.tolerance.preset == expected_preset
    assert comparison.status == ("fail" if expected_preset == "default" else "pass")
