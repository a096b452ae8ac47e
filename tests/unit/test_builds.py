"""The build key, under which results are cached, covers all code that runs a model."""

import sys

import numpy as np
import onnx
import pytest
from support import models

from goldrun.base.hashes import FileCache
from goldrun.comparison.tolerance import Policy
from goldrun.graph.formats import identify_model
from goldrun.jobs import repeats
from goldrun.pipeline.results.stages import Batch, Case, PlannedCase, Task
from goldrun.runtimes import builds, catalog
from goldrun.runtimes.builds import Fingerprint, FingerprintError, identify_build
from goldrun.runtimes.catalog import BUILT_IN_PLUGINS, RuntimeConfig, RuntimeInfo

CACHE = FileCache()
NOOP_COMMAND = RuntimeConfig("command", {"command": ["true"]})


def count_distinct_keys(write_content, config, fingerprint=None):
    """Count the distinct build keys after `write_content` receives "1", "1" and "2"."""
    keys = set()
    for content in "112":
        write_content(content)
        keys.add(identify_build(config, fingerprint, CACHE).key)
    assert None not in keys
    return len(keys)


@pytest.mark.parametrize("argument", ["{}", "--script={}", "python {} {{input}}"])
def test_changed_script_in_command_arguments_changes_the_key(argument, tmp_path):
    script = tmp_path / "run.py"
    command = [sys.executable, argument.format(script), "x" * 999]
    config = RuntimeConfig("command", {"command": command})
    assert count_distinct_keys(script.write_text, config, Fingerprint(command=("true",))) == 2


@pytest.mark.parametrize(("name", "key_count"), [("runner", 2), ("__pycache__/a.pyc", 1)])
def test_plugin_package_files_except_bytecode_change_the_key(
    name, key_count, tmp_path, monkeypatch
):
    package = tmp_path / "vendor_plugin"
    (package / "__pycache__").mkdir(parents=True)
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    plugin = RuntimeInfo("vendor_plugin:Runtime", (), "vendor_plugin")
    monkeypatch.setattr(catalog, "load_plugin", lambda _: plugin)
    assert count_distinct_keys((package / name).write_text, RuntimeConfig("vendor")) == key_count


@pytest.mark.parametrize(
    ("runtime", "settings", "uses_device"),
    [
        ("onnxruntime", {}, False),
        ("onnxruntime", {"providers": ["CUDAExecutionProvider", "CPUExecutionProvider"]}, True),
        ("openvino", {"device": "cpu", "options": {"NUM_STREAMS": 2}}, False),
        ("openvino", {"device": "GPU.1"}, True),
        ("onert", {"backends": "cpu;ruy"}, False),
        ("onert", {"backends": "acl_cl;cpu"}, True),
        ("plugin", {}, False),
        ("plugin", {"options": {"device": "CPU"}}, False),
        ("plugin", {"accelerator": "npu"}, True),
        ("plugin", {"options": {"device": "GPU"}}, True),
        ("plugin", {"options": {"backend": "vulkan"}}, True),
    ],
)
def test_device_disables_caching_and_enables_repeats(runtime, settings, uses_device, monkeypatch):
    if runtime in BUILT_IN_PLUGINS:
        plugin = RuntimeConfig(runtime).plugin
    else:
        plugin = RuntimeInfo("json:Plugin", (), "json")
    for module in (catalog, repeats):
        monkeypatch.setattr(module, "load_plugin", lambda _: plugin)
    config = RuntimeConfig(runtime, settings)
    task = Task(Batch("t", "m", "", "", [PlannedCase(Case("seed-0"))]), None, config, Policy())
    assert (identify_build(config, None, CACHE).key is None) == uses_device
    assert bool(repeats.select_cases_to_repeat(task)) == uses_device


@pytest.mark.parametrize("name", ["FP16_ENABLE", "CPU_MEMORY_PLANNER", "USE_SCHEDULER"])
def test_onert_environment_variable_changes_the_key(name, monkeypatch):
    assert (
        count_distinct_keys(lambda value: monkeypatch.setenv(name, value), RuntimeConfig("onert"))
        == 2
    )


def test_external_data_of_a_sparse_attribute_changes_the_model_hash(tmp_path):
    path = models.save(tmp_path / "m.onnx", "g () => (float[4] y) { y = Constant() }")
    model = onnx.load(path)
    values = onnx.numpy_helper.from_array(np.ones(1, "f4"), "v")
    onnx.external_data_helper.set_external_data(values, "values.bin")
    values.ClearField("raw_data")
    sparse = onnx.helper.make_sparse_tensor(
        values, onnx.numpy_helper.from_array(np.array([2])), [4]
    )
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("sparse_value", sparse))
    path.write_bytes(model.SerializeToString())
    hashes = set()
    for value in (1, 2):
        np.float32(value).tofile(tmp_path / "values.bin")
        hashes.add(identify_model(path, FileCache()).sha256)
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("fingerprint", "expected_message"),
    [
        (Fingerprint(command=("sh", "-c", "echo no route; exit 3")), "status 3: no route"),
        (Fingerprint(command=("sleep", "9")), "timed out"),
        (Fingerprint(command=("./no-such-program",)), "cannot be started"),
        (Fingerprint(files=("no-such-directory/*.so",)), "matches no file"),
    ],
)
def test_failed_fingerprint_is_an_error(fingerprint, expected_message, monkeypatch):
    monkeypatch.setattr(builds, "COMMAND_TIMEOUT_SECONDS", 1)
    with pytest.raises(FingerprintError, match=expected_message):
        identify_build(NOOP_COMMAND, fingerprint, CACHE)
