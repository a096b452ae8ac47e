"""The contract that every runtime plugin meets, and the settings of a third-party plugin."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import models, tflite
from support.running import create_worker_or_skip, generate_seed_inputs, run_once, session
from support.workspace import ROOT

from goldrun.analysis.localization.scripts import write_script
from goldrun.api import GoldrunError, Tensor, assert_matches, compare
from goldrun.base.hashes import FileCache
from goldrun.config.loading import ConfigSource
from goldrun.graph.formats import read_graph
from goldrun.runtimes import catalog
from goldrun.runtimes.builds import Fingerprint, identify_build
from goldrun.runtimes.catalog import BUILT_IN_PLUGINS, RuntimeConfig, RuntimeInfo, RuntimePlugin
from goldrun.runtimes.redaction import find_secrets, redact_settings
from goldrun.runtimes.worker import RunError

ENTRY_POINTS = """[goldrun.runtimes]
outside = outside_plugin:PLUGIN
released = outside_plugin:RELEASED_PLUGIN
conflicting = outside_plugin:CONFLICTING_PLUGIN
"""
BOARD_COMMAND = [sys.executable, f"{ROOT}/tests/support/board.py", "h5"]
REQUIRED_SETTINGS = {
    "command": {"command": [*BOARD_COMMAND, "{model}", "{input}", "{output}"]},
    "python": {"function": f"{ROOT}/tests/support/engine.py:load"},
}


@pytest.fixture(autouse=True)
def install_outside_plugin(tmp_path, monkeypatch):
    metadata = tmp_path / "site/outside-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: outside\nVersion: 1")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    shutil.copy(ROOT / "tests/support/outside_plugin.py", metadata.parent)
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.setenv("PYTHONPATH", str(metadata.parent), prepend=":")
    monkeypatch.chdir(tmp_path)
    catalog.scan_entry_points.cache_clear()
    yield
    sys.modules.pop("outside_plugin", None)
    catalog.scan_entry_points.cache_clear()
    catalog.load_plugin.cache_clear()


@pytest.fixture(params=[*BUILT_IN_PLUGINS, "outside"])
def runtime_config(request):
    return RuntimeConfig(request.param, REQUIRED_SETTINGS.get(request.param, {}))


def create_model(runtime_config):
    """Return the path of a model that the runtime accepts, an input, and the expected output."""
    if not runtime_config.plugin.takes("onnx"):
        return tflite.write_add(Path("m.tflite").absolute()), [1], [3]
    values = models.sample_normal(3, 8, seed=9)
    logits = np.tanh(values @ models.sample_normal(8, 8)) @ models.sample_normal(8, 4, seed=1)
    return models.write_dense(Path("m.onnx").absolute()), values, logits / (1 + abs(logits))


def load_runtime_config(entry, name="t", model="m.onnx"):
    """Load a config whose only target is `entry`, and return that target's RuntimeConfig."""
    Path(model).touch()
    project = ConfigSource([], {"models": [model], "targets": {name: entry}}).build_project()
    return project.targets[0].runtime_config


def test_a_plugin_implements_the_protocol(runtime_config):
    assert isinstance(runtime_config.plugin, RuntimePlugin)
    plugin = runtime_config.plugin
    assert {*plugin.per_model_keys, *plugin.reproducer_keys} <= set(plugin.settings)


def test_the_defaults_request_float32_on_the_cpu(runtime_config):
    assert not runtime_config.plugin.uses_device(runtime_config.settings)
    assert runtime_config.plugin.get_requested_precision(runtime_config.settings) == "f32"


def test_the_config_accepts_the_settings_that_a_plugin_proposes(runtime_config):
    plugin, model = runtime_config.plugin, create_model(runtime_config)[0].name
    passes = plugin.list_optimizer_passes(runtime_config.settings)
    for proposed in (
        *plugin.calibration_settings,
        dict(plugin.intermediate_settings),
        plugin.get_simulation_settings(runtime_config.settings),
        plugin.disable_optimizer_passes(runtime_config.settings, passes[:1]),
    ):
        settings = runtime_config.settings | proposed
        loaded = load_runtime_config({"runtime": runtime_config.runtime, **settings}, model=model)
        assert loaded == replace(runtime_config, settings=settings)
        assert not plugin.uses_device(settings)


def test_the_config_rejects_the_setting_of_another_runtime(runtime_config):
    key = "backends" if "backends" not in runtime_config.plugin.settings else "delegate"
    with pytest.raises(
        GoldrunError, match=f"'{key}' is a setting of .*{runtime_config.runtime} takes"
    ):
        load_runtime_config(
            {"runtime": runtime_config.runtime, **runtime_config.settings, key: "cpu"}
        )


def test_the_build_key_is_stable(runtime_config):
    create_worker_or_skip(runtime_config)
    cache, fingerprint = FileCache(), Fingerprint(command=("true",))
    build = identify_build(runtime_config, fingerprint, cache)
    assert build.key and build.file_signatures and build.is_unchanged()
    assert identify_build(runtime_config, fingerprint, cache).key == build.key


def test_a_runtime_computes_repeatable_outputs_and_reports_errors(runtime_config):
    path, values, expected = create_model(runtime_config)
    graph, corrupt = read_graph(path), path.with_stem("corrupt")
    corrupt.write_bytes(b"no model" * 9)
    inputs = [Tensor(np.array(values, ">f4", order="F"), graph.inputs[0].name)]
    with create_worker_or_skip(runtime_config) as worker:
        with pytest.raises(RunError):
            session(worker, corrupt).run(inputs)
        model = session(worker, path)
        first = model.run(inputs)
        assert_matches({graph.outputs[0].name: np.array(expected, "f4")}, first)
        assert not compare(first, model.run(generate_seed_inputs(path, 1)))
        assert compare(first, model.run(inputs)).verdicts[0].status == "identical"
        assert "version" in model.runtime_metadata and model.run_seconds > 0
        with pytest.raises(GoldrunError, match="takes the inputs"):
            model.run([Tensor(inputs[0].array, "another")])


def test_reproducer_output_matches_the_runtime(runtime_config):
    if runtime_config.plugin.render_reproducer(runtime_config.settings, 1) is None:
        assert not runtime_config.plugin.reproducer_keys
        return
    path = create_model(runtime_config)[0]
    outputs = run_once(runtime_config, path)
    (verdict,) = compare(outputs, outputs).verdicts
    assert write_script(path, runtime_config, generate_seed_inputs(path), outputs[0], verdict, "")
    subprocess.run([sys.executable, "repro.py"], check=True)


def test_a_secondary_reference_differs_and_accepts_the_format(runtime_config):
    for model_format in runtime_config.plugin.formats:
        secondary = runtime_config.plugin.get_secondary_reference(runtime_config, model_format)
        if secondary:
            secondary_config, _name = secondary
            assert secondary_config != runtime_config
            assert secondary_config.plugin.takes(model_format)


def test_built_in_plugins_load_without_a_scan_or_a_slow_import():
    code = (
        "import sys; from goldrun.runtimes import catalog; catalog.collect_built_in_settings(); "
        "assert not catalog.scan_entry_points.cache_info().misses; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pydantic", "onnx", "onnxruntime", "openvino"} & set(modules)


def test_built_in_plugins_declare_a_shared_key_identically():
    merged = catalog.collect_built_in_settings()
    for name in BUILT_IN_PLUGINS:
        assert RuntimeConfig(name).plugin.settings.items() <= merged.items(), name


@pytest.mark.parametrize(("name", "entry"), [("t", {"runtime": "Outside"}), ("outside", {})])
def test_third_party_plugin_receives_its_validated_settings(name, entry):
    loaded = load_runtime_config(entry | {"core": "NPU", "device": "2", "threads": 3}, name)
    assert loaded == RuntimeConfig("outside", {"core": "npu", "device": 2}, threads=3)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"core": "gpu"}, "targets.t.core: should be 'cpu' or 'npu'"),
        ({"cor": "npu"}, "targets.t: unknown key 'cor'. Did you mean 'core'?"),
        ({"firmware": "absent.bin"}, "'absent.bin' does not exist"),
        ({"firmware": "s3://bucket/a.bin"}, "targets.t.firmware: "),
        ({"runtime": "onnxruntime", "core": "npu"}, "unknown key 'core'"),
        ({"runtime": "conflicting"}, "declares the reserved key 'tolerance'"),
    ],
)
def test_invalid_settings_of_a_third_party_plugin_are_rejected(entry, message):
    with pytest.raises(GoldrunError, match=re.escape(message)):
        load_runtime_config({"runtime": "outside"} | entry)


def test_changed_file_of_a_setting_changes_the_build_key():
    runtime_config = RuntimeConfig("outside", {"firmware": "firmware.bin"})
    keys = set()
    for content in ("1", "22"):
        Path("firmware.bin").write_text(content)
        keys.add(identify_build(runtime_config, Fingerprint(command=("true",)), FileCache()).key)
    assert len(keys) == 2


def test_secrets_of_a_third_party_plugin_are_redacted():
    settings = {"api_token": "hunter-one", "headers": {"X-Account": "hunter-two"}}
    assert "hunter" not in str(redact_settings(settings))
    assert {"hunter-one", "hunter-two"} <= find_secrets(RuntimeConfig("outside", settings)).keys()


def test_validation_error_omits_the_value_of_a_secret_setting():
    with pytest.raises(GoldrunError, match=r"headers: should be a valid dictionary$"):
        load_runtime_config({"runtime": "outside", "headers": "hunter-two"})


def test_a_plugin_with_four_arguments_receives_options():
    loaded = load_runtime_config({"runtime": "released", "options": {"level": 2}})
    assert loaded == RuntimeConfig("released", {"options": {"level": 2}})


def test_a_misspelled_override_is_an_error():
    with pytest.raises(TypeError, match="keep_state"):
        RuntimeInfo("a:B", (), keep_state=True)
