"""Node counts on an onnxruntime whose graph assignment API omits an NHWC provider's nodes."""

import subprocess
import sys

import pytest
from support import models
from support.running import generate_seed_inputs, session
from support.webgpu import webgpu  # noqa: F401 - fixture

from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.offload import Offload
from goldrun.runtimes.worker import RunError, Worker


@pytest.mark.downloads
def test_webgpu_nodes_are_counted_on_onnxruntime_1_30(webgpu, tmp_path):  # noqa: F811
    import onnxruntime_ep_webgpu

    uv, python = [sys.executable, "-m", "uv", "--quiet"], str(tmp_path / "venv/bin/python")
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    packages = ["onnxruntime==1.30.0", "numpy"]
    subprocess.run([*uv, "pip", "install", "--python", python, "--no-deps", *packages], check=True)
    settings = {
        "providers": webgpu["providers"],
        "provider_libraries": [onnxruntime_ep_webgpu.get_library_path()],
    }
    supported_model = models.write_dense(tmp_path / "dense.onnx")
    unsupported_model = models.save(
        tmp_path / "hardmax.onnx", "g (float[4] x) => (float[4] y) { y = Hardmax(x) }"
    )
    with Worker(RuntimeConfig("onnxruntime", settings, python=python, env=webgpu["env"])) as worker:
        model_session = session(worker, supported_model)
        model_session.run(generate_seed_inputs(supported_model))
        assert model_session.runtime_metadata["version"] == "1.30.0"
        assert model_session.offload == Offload("WebGpuExecutionProvider", 4, {})
        with pytest.raises(RunError, match="took no node"):
            session(worker, unsupported_model).run(generate_seed_inputs(unsupported_model))
