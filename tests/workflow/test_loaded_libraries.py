"""A result is reused only while the libraries that its worker loaded are unchanged."""

import shutil
import subprocess

import pytest
from support import models

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

# The runtime loads its library by name and on the first call, so no setting or `ldd` can reveal it.
RUNTIME_SOURCE = """import ctypes
def load(_path):
    return lambda x: x * ctypes.CDLL("libfactor.so").get_factor()
"""


def compile_library(path, factor):
    path.parent.mkdir(exist_ok=True)
    source = f"int get_factor() {{ return {factor}; }}"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", path], input=source, text=True, check=True)


def test_relinked_rebuilt_or_shadowed_library_reruns_the_cases(workspace):
    models.save(workspace / "m.onnx", "g (float[3] x) => (float[3] y) { y = Add(x, x) }")
    workspace.write("runtime.py", RUNTIME_SOURCE)
    compile_library(workspace / "system/libfactor.so.2", factor=2)
    compile_library(workspace / "system/libfactor.so.3", factor=3)
    link = workspace / "system/libfactor.so"
    link.symlink_to("libfactor.so.2")
    environment = {"LD_LIBRARY_PATH": "local:system"}
    target = {"function": "runtime.py:load", "fingerprint": "runtime.py", "env": environment}
    workspace.write_config(models=["m.onnx"], seeds=2, targets={"t": target})
    workspace.goldrun("record")
    case_count = workspace.count_cases("m")
    all_reused = f"0 cases ran, and {case_count} were reused"
    assert f"{case_count} cases ran, and 0 were reused" in workspace.goldrun("check")
    assert all_reused in workspace.goldrun("check")
    for name in ("summary.md", "index.html"):
        assert all_reused in (workspace / "results/report" / name).read_text()

    link.unlink()
    link.symlink_to("libfactor.so.3")
    assert "flaky" not in workspace.goldrun("check", status=1)
    compile_library(workspace / "system/libfactor.so.3", factor=2)
    workspace.goldrun("check")
    compile_library(workspace / "local/libfactor.so", factor=5)
    workspace.goldrun("check", status=1)
