import os
import shutil
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["UV_LINK_MODE"] = "copy"  # a new link would mark a runtime as changed while a test runs
os.environ["GOLDRUN_CACHE_DIR"] = os.path.abspath(f"{__file__}/../../.envs/cache")  # noqa: PTH100

from support import models
from support.browser import browser, visit  # noqa: F401 - fixtures
from support.skips import (  # noqa: F401 - hooks
    pytest_addoption,
    pytest_make_collect_report,
    pytest_runtest_makereport,
)
from support.workspace import Workspace

# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "my workspace")


@pytest.fixture(scope="session")
def recorded_once(tmp_path_factory):
    """Return the workspace that `recorded` copies. Tests must not modify it."""
    workspace = Workspace(tmp_path_factory.mktemp("recorded"))
    models.write_dense(workspace / "models/a.onnx")
    models.write_dense(workspace / "models/b.onnx", seed=5)
    workspace.write_config(models=["models/*.onnx"], seeds=3)
    workspace.goldrun("record")
    return workspace


@pytest.fixture
def recorded(recorded_once, workspace):
    """Return a workspace with the models a and b, and three seeds and the edge cases of each."""
    shutil.copytree(recorded_once.path, workspace.path, dirs_exist_ok=True)
    return workspace


@pytest.fixture(scope="session")
def mounting():
    """Return the prefix that runs a command in a private mount namespace."""
    command = ("unshare", "--mount")
    is_supported = (
        shutil.which("unshare")
        and subprocess.run([*command, "true"], capture_output=True).returncode == 0
    )
    if not is_supported:
        pytest.skip("needs a private mount namespace, so root on Linux")
    return command


@pytest.fixture(scope="session")
def minilm():
    """Return the paths of the float and the quantized MiniLM model."""
    import huggingface_hub

    try:
        return [
            huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
            for name in ("model", "model_quantized")
        ]
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"cannot download MiniLM: {error}")
