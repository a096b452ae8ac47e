"""Delegates, custom operators and session options, and the count of offloaded nodes."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support import models, tflite
from support.running import create_worker_or_skip, generate_seed_inputs, run_once, session

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import FileCache
from goldrun.config.schema import TargetEntry
from goldrun.config.targets import build_target
from goldrun.runtimes.builds import Fingerprint, identify_build
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.offload import Offload
from goldrun.runtimes.onnxruntime import providers as ort_providers
from goldrun.runtimes.onnxruntime.options import set_options
from goldrun.runtimes.worker import RunError
from goldrun.tensors.values import Tensor

PLUGIN_PROVIDER = {"providers": ["Vendor"], "provider_libraries": ["plugin"]}
GENAI = "ai_edge_litert.pywrap_genai_ops"
# Registering an operator in C needs LiteRT's sources, so this library calls the wheel's registerer.
REGISTERER = f"""
#include <stdio.h>
int PyRun_SimpleString(const char *);
void RegisterOps(void *resolver) {{
    char line[200];
    sprintf(line, "import {GENAI} as ops; ops.GenAIOpsRegisterer(%zu)", (size_t)resolver);
    PyRun_SimpleString(line);
}}"""


def compile_library(library, source):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    command = ["cc", "-shared", "-fPIC", "-o", library, "-xc", "-", "-lm"]
    subprocess.run(command, input=source, text=True, check=True)
    return str(library)


@pytest.fixture(scope="module")
def delegate(tmp_path_factory):
    source = Path(tflite.__file__).with_name("tanh_delegate.c").read_text()
    return compile_library(tmp_path_factory.mktemp("delegate") / "libtanh.so", source)


@pytest.fixture
def dense_model(tmp_path):
    return tflite.write_dense(tmp_path / "m.tflite")


def run_litert(settings, path, **session_options):
    """Run the model at `path` once, and return its first output and its offload counts."""
    with create_worker_or_skip(RuntimeConfig("litert", settings)) as worker:
        model = session(worker, path, **session_options)
        return model.run(generate_seed_inputs(path))[0].array, model.offload


def set_session_option(key, value=1):
    set_options(ort_providers.ort.SessionOptions(), {key: value}, [])


def test_delegate_runs_its_supported_nodes_with_its_options(delegate, dense_model):
    expected, default_offload = run_litert({}, dense_model)
    assert default_offload == Offload("XNNPACK", 4, {})
    actual, offload = run_litert({"delegate": delegate}, dense_model)
    assert offload == Offload(delegate, 1, {"FULLY_CONNECTED": 2, "LOGISTIC": 1})
    assert np.allclose(actual, expected, atol=1e-5)
    biased, _ = run_litert({"delegate": delegate, "delegate_options": {"bias": 0.5}}, dense_model)
    assert not np.allclose(biased, expected, atol=1e-3)


def test_unknown_delegate_option_is_an_error(delegate, dense_model):
    with pytest.raises(RunError, match=r"(?s)could not be started.*unknown option"):
        run_litert({"delegate": delegate, "delegate_options": {"bais": 1}}, dense_model)


def test_delegate_must_offload_a_node_of_the_selected_signature(delegate, tmp_path):
    model = tflite.Model()
    for operator in ("LOGISTIC", "TANH", "ABS"):
        graph = model.graph(operator)
        x = graph.input("x", [4])
        y = graph.op(operator, [x], "y")
        graph.output(y)
        graph.signature(operator, {"x": x}, {"y": y})
    path = model.save(tmp_path / "m.tflite")
    _, offload = run_litert({"delegate": delegate}, path, signature="TANH")
    assert offload == Offload(delegate, 1, {})
    for signature in ("", "ABS"):
        with pytest.raises(RunError, match="took no node of this model"):
            run_litert({"delegate": delegate}, path, signature=signature)


def test_delegate_without_a_fingerprint_has_no_build_key(delegate):
    config = RuntimeConfig("litert", {"delegate": delegate})
    assert identify_build(config, None, FileCache()).key is None


def test_changed_delegate_library_changes_the_build_key(delegate, tmp_path):
    library = Path(shutil.copy(delegate, tmp_path))
    config = RuntimeConfig("litert", {"delegate": str(library)})
    fingerprint = Fingerprint(command=("echo", "driver 1"))
    old_key = identify_build(config, fingerprint, FileCache()).key
    library.write_bytes(library.read_bytes() + b"\0")
    assert identify_build(config, fingerprint, FileCache()).key not in (old_key, None)


def test_delegate_on_the_library_path_runs_and_is_reported_as_loaded(delegate, dense_model):
    library = Path(delegate)
    env = {"LD_LIBRARY_PATH": str(library.parent)}
    with create_worker_or_skip(
        RuntimeConfig("litert", {"delegate": library.name}, env=env)
    ) as worker:
        model = session(worker, dense_model)
        model.run(generate_seed_inputs(dense_model))
        assert model.offload.taken == 1
    assert delegate in model.libraries


def test_changed_provider_module_changes_the_build_key(tmp_path):
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin/__init__.py").touch()
    config = RuntimeConfig("onnxruntime", PLUGIN_PROVIDER, env={"PYTHONPATH": str(tmp_path)})
    keys = set()
    for content in "112":
        (tmp_path / "plugin/libvendor.so").write_text(content)
        keys.add(identify_build(config, Fingerprint(command=("true",)), FileCache()).key)
    assert len(keys) == 2
    assert identify_build(config, None, FileCache()).key is None


def test_missing_provider_module_is_an_error():
    with pytest.raises(GoldrunError, match="the module 'plugin' is not installed"):
        identify_build(RuntimeConfig("onnxruntime", PLUGIN_PROVIDER), None, FileCache())


@pytest.mark.parametrize("source", ["module", "library"])
def test_litert_runs_a_custom_operator_only_if_it_is_registered(source, tmp_path):
    pytest.importorskip(GENAI)
    graph, shape = tflite.Model().graph(), [1, 4, 1, 8]
    operands = [*(graph.input(name, shape) for name in "qkv"), np.zeros((1, 1, 4, 4), "f4")]
    model = graph.output(graph.op("CUSTOM", operands, "y"))
    model.root.operatorCodes[0].customCode = "odml.scaled_dot_product_attention"
    graph.table.operators[0].customOptions = list(flexbuffers.Dumps({"scale": 0.5}))
    path = model.save(tmp_path / "m.tflite")
    q, k, v = (models.sample_normal(4, 8, seed=seed) for seed in range(3))
    inputs = [
        Tensor(array.reshape(shape), name) for name, array in {"q": q, "k": k, "v": v}.items()
    ]
    with pytest.raises(RunError, match="unresolved custom op"):
        run_once(RuntimeConfig("litert", {"kernels": "optimized"}), path, inputs)
    entry = f"{GENAI}:GenAIOpsRegisterer"
    if source == "library":
        entry = compile_library(tmp_path / "libops.so", REGISTERER) + ":RegisterOps"
    config = RuntimeConfig("litert", {"kernels": "optimized", "custom_ops": [entry]})
    (y,) = run_once(config, path, inputs)
    weights = np.exp(0.5 * q @ k.T)
    assert np.allclose(y.array[0, :, 0], weights / weights.sum(1, keepdims=True) @ v, atol=1e-5)


@pytest.mark.parametrize(
    ("key", "suggestion"),
    [
        ("enable_mem_patern", "'enable_mem_pattern'"),
        ("add_session_config_entry", ""),
        ("session.disable_prepackin", "'session.disable_prepacking'"),
        ("sesion.disable_prepacking", "'session.disable_prepacking'"),
        ("session.go_much_faster", "remove it"),
    ],
)
def test_unknown_session_option_is_rejected(key, suggestion):
    with pytest.raises(GoldrunError, match=f"has no option '{key}'.*{suggestion}"):
        set_session_option(key)


def test_unknown_enum_value_of_a_session_option_is_rejected():
    with pytest.raises(GoldrunError, match="Did you mean 'ORT_PARALLEL'"):
        set_session_option("execution_mode", "parallel")


@pytest.mark.parametrize(
    "key",
    [
        "session.intra_op.allow_spinning",
        "session.model_external_initializers_file_folder_path",  # not contiguous in the binary
        "mlas.enable_gemm_fastmath_arm64_bfloat16",
        "ep.vendor.anything",
        "enable_mem_pattern",
    ],
)
def test_valid_session_option_is_accepted(key):
    set_session_option(key)


@pytest.mark.parametrize(
    ("settings", "provider", "is_preloaded"),
    [
        ({}, ort_providers.CPU, False),
        ({"preload_dlls": False}, "CUDAExecutionProvider", False),
        ({}, "CUDAExecutionProvider", True),
    ],
)
def test_cuda_libraries_are_preloaded_unless_disabled(
    settings, provider, is_preloaded, monkeypatch
):
    calls = []
    monkeypatch.setattr(ort_providers, "_preload_dlls", lambda: calls.append("preload"))
    ort_providers.load_libraries(settings, [provider])
    assert bool(calls) == is_preloaded


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [
        ({"provider_libraries": "plugin"}, "list their providers"),
        ({"delegate_options": {"a": 1}}, "no `delegate`"),
        ({"delegate": "build/libnpu.so"}, "libnpu.so"),
        ({"custom_ops": "libops.so", "kernels": "xnnpack"}, "name the function"),
        ({"command": ["a", "{output}", "{device}"]}, "needs `devices`"),
        ({"command": ["a", "{output}"], "devices": ["b"]}, "the same one"),
        ({"command": ["a", "{output}", "{device}"], "devices": [1, 1]}, "each one once"),
        ({"command": ["a", "{output}"], "setup": ["b", "{input}"]}, "belongs in `command`"),
        ({"command": ["a", "{output}"], "teardown": ["b", "{setupid}"]}, "'setup_id'"),
    ],
)
def test_inconsistent_target_settings_are_rejected(entry, expected_message):
    with pytest.raises(GoldrunError, match=expected_message):
        build_target("t", TargetEntry.model_validate(entry))
