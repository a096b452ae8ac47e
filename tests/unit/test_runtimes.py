"""Behavior that is specific to each runtime."""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import models, tflite
from support.running import create_worker_or_skip, generate_seed_inputs, run_once, session
from support.workspace import ROOT, find_shared_input, wait_until

from goldrun.analysis.inputs.case_files import read_case
from goldrun.api import GoldrunError, Tensor, assert_matches, compare
from goldrun.base.hashes import FileCache
from goldrun.graph.formats import read_graph
from goldrun.runtimes.builds import Fingerprint, identify_build
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.runnable import PortChange, Variant
from goldrun.runtimes.worker import RunError, Worker
from goldrun.tensors.values import to_python


def create_board_config(exchange="h5", *failure_mode):
    script = str(ROOT / "tests/support/board.py")
    command = [sys.executable, script, exchange, "{model}", "{input}", "{output}", *failure_mode]
    return RuntimeConfig("command", {"command": command, "exchange": exchange})


ORT = RuntimeConfig("onnxruntime")


@pytest.mark.parametrize("exchange", ["onert_run", "circle-interpreter", "tflite_run"])
def test_raw_exchange_formats_preserve_outputs_exactly(exchange, tmp_path):
    path = models.write_dense(tmp_path / "m.onnx")
    assert_matches(run_once(ORT, path), run_once(create_board_config(exchange), path), "exact")


@pytest.mark.parametrize(
    ("exchange", "failure_mode", "expected_message"),
    [
        ("h5", "status", "(?s)exited with status 1.*simulated board failure"),
        ("h5", "silent", "wrote no output file"),
        ("onert_run", "silent", "is missing"),
        ("onert_run", "short", "bytes, but 'y' is"),
        ("onert_run", "extra", "left over"),
    ],
)
def test_command_failure_is_an_error(exchange, failure_mode, expected_message, tmp_path):
    with pytest.raises(RunError, match=expected_message):
        run_once(
            create_board_config(exchange, failure_mode), models.write_dense(tmp_path / "m.onnx")
        )


def test_timeout_kills_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RunError, match="timed out after 4 s"):
        run_once(
            create_board_config("h5", "hang"), models.write_dense(tmp_path / "m.onnx"), timeout=4
        )
    status = Path(f"/proc/{Path('board.pid').read_text()}/status")
    wait_until(lambda: not status.exists() or "State:\tZ" in status.read_text(), 10)


def test_missing_provider_is_an_error(tmp_path):
    config = RuntimeConfig(
        "onnxruntime", {"providers": ["NoSuchExecutionProvider", "CPUExecutionProvider"]}
    )
    with pytest.raises(RunError, match="NoSuchExecutionProvider is not in this onnxruntime"):
        run_once(config, models.write_dense(tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    ("case", "dtype", "values"),
    [
        ("bfloat16_output", "bfloat16", [1, -2, 3]),
        ("float8_output", "float8_e4m3fn", [1, -2, 3]),
        ("string_output", "string", ["naïve", "", "猫"]),
        ("zipmap", None, [{3: 0.25, 7: 0.75}]),
    ],
)
def test_special_output_types_are_decoded(case, dtype, values):
    path = find_shared_input("cases", case, "model.onnx")
    inputs = read_case({"": str(path.with_name("inputs.npz"))}, read_graph(path).inputs)
    output = run_once(ORT, path, inputs)[-1]
    assert getattr(output, "dtype", None) == dtype
    assert list(to_python(output)) == values


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "int4", "uint4"])
def test_special_dtypes_round_trip(dtype, tmp_path):
    onnx_type = dtype.replace("_", "")
    operator = "Identity" if "float" in dtype else "Transpose"
    text = f"g ({onnx_type}[3] x) => ({onnx_type}[3] y) {{ y = {operator}(x) }}"
    path = models.save(tmp_path / "m.onnx", text)
    array = np.array([1, 2, 7], getattr(ml_dtypes, dtype))
    assert_matches({"y": array}, run_once(ORT, path, [Tensor(array, "x")]), "exact")


@pytest.mark.parametrize("is_synthetic", [True, False])
def test_state_is_reset_between_cases(is_synthetic, tmp_path):
    if is_synthetic:
        path = tflite.write_running_sum(tmp_path / "m.tflite")
    else:
        path = find_shared_input("models", "trained_lstm.tflite")
    with create_worker_or_skip(RuntimeConfig("litert")) as worker:
        model = session(worker, path)
        first, _, repeated = (model.run(generate_seed_inputs(path, seed)) for seed in (0, 1, 0))
    assert_matches(first, repeated, "exact")


def test_signature_is_selected_by_name(tmp_path):
    path = tflite.write_dense(tmp_path / "m.tflite")
    by_name = run_once(RuntimeConfig("litert"), path, signature="serving_default")
    assert_matches(run_once(RuntimeConfig("litert"), path), by_name, "exact")


def test_unknown_signature_is_rejected_with_a_suggestion(tmp_path):
    with pytest.raises(GoldrunError, match="Did you mean 'serving_default'"):
        read_graph(tflite.write_dense(tmp_path / "m.tflite"), "serving")


def test_crash_is_an_error_and_the_worker_restarts():
    with create_worker_or_skip(RuntimeConfig("onert")) as worker:
        crashing = find_shared_input("models", "trained_lstm.tflite")
        with pytest.raises(RunError, match="SIGSEGV"):
            session(worker, crashing).run(generate_seed_inputs(crashing))
        for name in ("nnpkg_add", "test_onnx.circle"):
            path = find_shared_input("models", name)
            assert session(worker, path).run(generate_seed_inputs(path))


def test_openvino_records_the_precision_that_it_used(tmp_path):
    with create_worker_or_skip(RuntimeConfig("openvino")) as worker:
        model = session(worker, models.write_dense(tmp_path / "m.onnx"))
        model.load()
    assert model.runtime_metadata["precision"] == "f32"


def test_variant_with_other_names_and_layout_requires_a_port_mapping(tmp_path):
    nchw_model = models.save(
        tmp_path / "a.onnx", "g (float[1,2,3,4] x) => (float[1,2,3,4] y) { y = Softmax<axis=1>(x) }"
    )
    nhwc_model = models.save(
        tmp_path / "b.onnx", "g (float[1,3,4,2] i) => (float[1,3,4,2] o) { o = Softmax<axis=3>(i) }"
    )
    to_nhwc, to_nchw = (0, 2, 3, 1), (0, 3, 1, 2)
    by_name = Variant(
        str(nhwc_model), {"x": PortChange("i", to_nhwc)}, {"y": PortChange("o", to_nchw)}
    )
    by_position = Variant(
        str(nhwc_model),
        {"x": PortChange(None, to_nhwc)},
        {"y": PortChange(None, to_nchw)},
        "position",
    )
    expected = run_once(ORT, nchw_model)
    for variant in (by_name, by_position):
        assert_matches(expected, run_once(ORT, nchw_model, variant=variant))
    with pytest.raises(RunError, match="pair_by: position"):
        run_once(ORT, nchw_model, variant=Variant(str(nhwc_model)))


def test_float16_variant_requires_cast(tmp_path):
    template = "g ({0}[9] x) => ({0}[9] y) {{ y = Tanh(x) }}"
    original = models.save(tmp_path / "float.onnx", template.format("float"))
    float16_model = models.save(tmp_path / "float16.onnx", template.format("float16"))
    with pytest.raises(RunError, match="`cast: true`"):
        run_once(ORT, original, variant=Variant(str(float16_model)))
    cast = run_once(ORT, original, variant=Variant(str(float16_model), cast=True))
    assert_matches(run_once(ORT, original), cast, {"atol": 2e-3})


def test_openvino_keeps_an_input_name_when_it_eliminates_the_first_node(tmp_path):
    text = "g (float[4] x, float[4] z) => (float[4] y) { d = Dropout(x) y = Sub(d, z) }"
    path = models.save(tmp_path / "m.onnx", text)
    assert_matches(run_once(ORT, path), run_once(RuntimeConfig("openvino"), path))


def test_stderr_tail_covers_only_the_failing_case(tmp_path):
    path = models.write_dense(tmp_path / "m.onnx")
    messages = set()
    with Worker(create_board_config("h5", "status")) as worker:
        model = session(worker, path)
        for _ in range(2):
            with pytest.raises(RunError) as raised:
                model.run(generate_seed_inputs(path))
            messages.add(str(raised.value))
    assert len(messages) == 1 and "\0" not in messages.pop()


def test_int8_variant_approximates_the_float_model(tmp_path):
    float_model = tflite.write_tanh(tmp_path / "float32.tflite", "float32")
    int8_model = tflite.write_tanh(tmp_path / "int8.tflite", "int8")
    inputs = [Tensor(models.sample_normal(1, 512), read_graph(float_model).inputs[0].name)]
    variant = Variant(str(int8_model), pair_by="position", quantize=True)
    expected = run_once(RuntimeConfig("litert"), float_model, inputs)
    actual = run_once(RuntimeConfig("litert"), float_model, inputs, variant=variant)
    assert 0 < compare(expected, actual).verdicts[0].max_abs < 0.05


def test_builds_with_the_same_version_have_different_keys(tmp_path):
    keys = set()
    for name in ("one", "two"):
        package = tmp_path / name / "onnxruntime"
        package.mkdir(parents=True)
        (package / "__init__.py").write_text("__version__ = '1.0'")
        (package / "core.so").write_text(name)
        config = RuntimeConfig("onnxruntime", env={"PYTHONPATH": str(package.parent)})
        keys.add(identify_build(config, None, FileCache()).key)
    assert len(keys - {None}) == 2


def test_gpu_and_command_have_no_build_key_without_a_fingerprint():
    gpu = RuntimeConfig("onnxruntime", {"providers": ["CUDAExecutionProvider"]})
    assert identify_build(gpu, None, FileCache()).key is None
    assert identify_build(create_board_config(), None, FileCache()).key is None


def test_output_of_the_fingerprint_command_determines_the_build_key():
    keys = set()
    for output in "aab":
        fingerprint = Fingerprint(command=("echo", output))
        keys.add(identify_build(create_board_config(), fingerprint, FileCache()).key)
    assert len(keys - {None}) == 2


def test_fingerprint_follows_symlinks_and_tolerates_cycles(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "build").mkdir()
    (tmp_path / "build/lib").symlink_to(tmp_path / "out")
    (tmp_path / "out/loop").symlink_to(tmp_path / "build")
    keys = set()
    for content in ("one", "two"):
        (tmp_path / "out/core.so").write_text(content)
        fingerprint = Fingerprint(files=(str(tmp_path / "build"),))
        keys.add(identify_build(create_board_config(), fingerprint, FileCache()).key)
    assert len(keys) == 2
