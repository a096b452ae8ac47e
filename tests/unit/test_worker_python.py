"""The worker's modules run on the oldest Python that a target's environment may have."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import models
from support.running import generate_seed_inputs, run_once
from support.workspace import ROOT

from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.environments import PYTHON_VERSIONS, provide_python

pytestmark = pytest.mark.downloads

OLDEST_PYTHON = {"python_version": PYTHON_VERSIONS[-1]}
PACKAGES = ("onnxruntime", "h5py", "msgspec")
# Runtimes are replaced by mocks, so that their modules can be imported without installing them.
LIST_WORKER_MODULES = """
import importlib, importlib.metadata, json, pkgutil, sys
from unittest.mock import MagicMock
sys.path.insert(0, sys.argv[1])
for name in ("ai_edge_litert", "ai_edge_litert.interpreter", "onert", "onert.native", "onnx",
             "onnx.reference", "openvino"):
    sys.modules[name] = MagicMock()
importlib.metadata.version = str
import goldrun.runtimes.serve
from goldrun.runtimes.catalog import BUILT_IN_PLUGINS
for entry_point in BUILT_IN_PLUGINS.values():
    package = importlib.import_module(entry_point.rpartition(".")[0])
    for module in pkgutil.iter_modules(package.__path__):
        if module.name != "plugin":
            importlib.import_module(f"{package.__name__}.{module.name}")
print(json.dumps([m.__file__ for name, m in sys.modules.items() if name.startswith("goldrun")]))
"""


def list_files_linted_for_python_3_10():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]
    for pattern in settings["per-file-target-version"]:
        prefix, alternatives, suffix = re.fullmatch(r"([^{]*)\{?([^}]*)\}?(.*)", pattern).groups()
        for alternative in alternatives.split(","):
            yield from ROOT.glob(prefix + alternative + suffix)


def test_every_worker_module_imports_and_is_linted_on_the_oldest_python():
    python = provide_python(RuntimeConfig("onnxruntime", packages=PACKAGES, **OLDEST_PYTHON))
    command = [python, "-B", "-c", LIST_WORKER_MODULES, ROOT / "src"]
    imported = set(map(Path, json.loads(subprocess.check_output(command))))
    assert len(imported) > 30
    assert imported - set(list_files_linted_for_python_3_10()) == set()


@pytest.mark.parametrize("runtime", ["onnxruntime", "python", "command"])
def test_worker_on_the_oldest_python_returns_the_same_outputs(runtime, tmp_path):
    board_command = [sys.executable, str(ROOT / "tests/support/board.py"), "h5"]
    settings = {
        "onnxruntime": {},
        "python": {"function": f"{ROOT}/tests/support/engine.py:load"},
        "command": {"command": [*board_command, "{model}", "{input}", "{output}"]},
    }
    path = models.write_dense(tmp_path / "m.onnx")
    config = RuntimeConfig(runtime, settings[runtime], packages=PACKAGES, **OLDEST_PYTHON)
    (actual,) = run_once(config, path, generate_seed_inputs(path))
    (expected,) = run_once(RuntimeConfig("onnxruntime"), path, generate_seed_inputs(path))
    environment_directory = Path(provide_python(config)).parents[1]
    assert "python3.10" in str(next(environment_directory.glob("lib/*")))
    np.testing.assert_allclose(actual.array, expected.array, atol=1e-6)
