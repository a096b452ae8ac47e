"""TF32 is off in onnxruntime's NVIDIA providers unless a target requests it."""

import os

import onnxruntime as ort
import pytest
from support import models

from goldrun.runtimes.onnxruntime.providers import CPU
from goldrun.runtimes.onnxruntime.runtime import OnnxRuntime
from goldrun.runtimes.onnxruntime.tf32 import CUDA, TENSORRT, build_tf32_config
from goldrun.runtimes.precision import get_precision_preset
from goldrun.runtimes.protocol import Load


@pytest.fixture
def load_model(monkeypatch, tmp_path):
    """Return a function that loads a model, in a CPU session that records the providers passed."""

    class RecordingSession(ort.InferenceSession):
        def __init__(self, path, options, providers, **_):
            self.provider_options = dict(providers)
            self.override = os.environ.get("NVIDIA_TF32_OVERRIDE")
            sessions.append(self)
            super().__init__(path, providers=[CPU])

        def get_providers(self):
            return list(self.provider_options)

    def load_model(providers, provider_options):
        settings = {"providers": providers, "provider_options": provider_options}
        path = str(models.write_dense(tmp_path / "m.onnx"))
        runtime = OnnxRuntime(Load(path, settings | {"preload_dlls": False}, piece=True))
        return runtime.describe(), sessions[-1]

    sessions = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(ort, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(ort, "InferenceSession", RecordingSession)
    return load_model


def test_tf32_is_disabled_by_default(load_model):
    metadata, session = load_model([TENSORRT, CUDA, CPU], {CUDA: {"device_id": 1}})
    assert session.provider_options[CUDA] == {"device_id": "1", "use_tf32": "0"}
    assert session.provider_options[TENSORRT] == {} and session.override == "0"
    assert metadata["tf32"] == "off" and get_precision_preset(metadata) == ""


@pytest.mark.parametrize("value", [1, "1", True])
@pytest.mark.parametrize(("provider", "expected"), [(CUDA, {"use_tf32": "1"}), (TENSORRT, {})])
def test_target_enables_tf32(load_model, provider, expected, value):
    metadata, session = load_model([provider, CPU], {provider: {"use_tf32": value}})
    assert session.provider_options[provider] == expected and session.override is None
    assert metadata["tf32"] == "on" and get_precision_preset(metadata) == "tf32"


def test_inherited_override_is_reported(load_model):
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    metadata, _ = load_model([CUDA, CPU], {CUDA: {"use_tf32": 1}})
    assert metadata["tf32"] == "off"


def test_cpu_provider_is_unaffected(load_model):
    metadata, session = load_model([CPU], {})
    assert "tf32" not in metadata and session.override is None


def test_old_cuda_provider_gets_only_the_environment_variable():
    config = build_tf32_config([CUDA], {}, (1, 17))
    assert (config.provider_options, config.environment) == ({}, {"NVIDIA_TF32_OVERRIDE": "0"})
