"""Environments that goldrun builds from `packages` and `python_version`."""

import subprocess
import sys
import zipfile

import pytest
from support.workspace import GOLDRUN, ROOT

from goldrun.base.errors import GoldrunError
from goldrun.config.loading import ConfigSource
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.environments import provide_python

pytestmark = pytest.mark.downloads

SCALING_RUNTIME = """import onnxruntime, scaler
def load(path):
    session = onnxruntime.InferenceSession(path)
    return lambda **inputs: session.run(None, inputs)[0] * scaler.FACTOR
"""


def write_wheel(path, factor):
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("scaler.py", f"FACTOR = {factor}")
        metadata = "Metadata-Version: 2.1\nName: scaler\nVersion: 1"
        wheel.writestr("scaler-1.dist-info/METADATA", metadata)
        wheel.writestr("scaler-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("scaler-1.dist-info/RECORD", "")


def load_target(**keys):
    config = {"models": [str(ROOT / "examples/models/*.onnx")], "targets": {"t": keys}}
    return ConfigSource([], config).build_project().targets[0]


def test_uninstallable_release_errors_without_affecting_other_releases(recorded):
    targets = {
        "installed": {},
        "old": {"runtime": "onnxruntime", "packages": ["onnxruntime==1.20.1"]},
        "absent": {"runtime": "onnxruntime", "packages": ["onnxruntime==0.0.7"]},
    }
    recorded.write_config(models=["models"], seeds=3, targets=targets)
    recorded.goldrun("check", status=1)
    versions = {row["target"]: row["version"] for row in recorded.read_rows("summary.csv")}
    assert versions["old"] == "1.20.1" != versions["installed"]
    assert recorded.read_statuses(target="old") <= {"identical", "pass"}
    assert recorded.read_statuses(target="installed") == {"identical"}
    assert recorded.read_statuses(target="absent") == {"error"}
    assert "no version of onnxruntime==0.0.7" in recorded.read_rows(target="absent")[0]["message"]


def test_environment_is_built_once_and_rebuilt_when_its_wheel_changes(recorded, tmp_path):
    recorded.env["GOLDRUN_CACHE_DIR"] = str(tmp_path / "cache")
    recorded.write("runtime.py", SCALING_RUNTIME)
    wheel = recorded / "scaler-1-py3-none-any.whl"
    write_wheel(wheel, factor=1)
    target = {
        "function": "runtime.py:load",
        "packages": [wheel.name, "onnxruntime"],
        "python_version": "3.14",
        "fingerprint": "runtime.py",
    }
    recorded.write_config(models=["models/a.onnx"], seeds=1, targets={"t": target})
    recorded.goldrun("check", "--dry-run")
    assert not (tmp_path / "cache").exists()

    command = [*GOLDRUN, "run", "a", "--target=t"]
    options = {"cwd": recorded.path, "env": recorded.env, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, **options) for _ in range(3)]
    stderr = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert stderr.count("installing") == 1

    assert "installing" not in recorded.goldrun("check")
    write_wheel(wheel, factor=2)
    recorded.goldrun("check", status=1)
    # Doubling changes neither an empty output nor an output of zeros.
    unaffected_cases = ("edge-batch-0", "edge-zeros")
    rows = [row for row in recorded.read_rows() if row["case"] not in unaffected_cases]
    assert {row["status"] for row in rows} == {"fail"}


def test_missing_runtime_in_a_user_environment_prints_the_install_command(recorded, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    python = str(tmp_path / "env/bin/python")
    recorded.write_config(
        models=["models"], targets={"t": {"runtime": "onnxruntime", "python": python}}
    )
    assert f"uv pip install --python {python} onnxruntime" in recorded.goldrun("check", status=2)


def test_overridden_version_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "overrides.txt").write_text("six==1.17.0")
    monkeypatch.setenv("UV_OVERRIDE", str(tmp_path / "overrides.txt"))
    monkeypatch.setenv("GOLDRUN_CACHE_DIR", str(tmp_path))
    with pytest.raises(GoldrunError, match=r"uv installed six 1\.17\.0 instead"):
        provide_python(RuntimeConfig("python", packages=("six==1.16.0",), python_version="3.14"))


def test_password_in_a_requirement_is_not_printed(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("GOLDRUN_CACHE_DIR", str(tmp_path))
    requirement = "a @ http://user:swordfish@localhost/a-1-py3-none-any.whl"
    with pytest.raises(GoldrunError, match="cannot install a @") as raised:
        provide_python(RuntimeConfig("python", packages=(requirement,), python_version="3.14"))
    assert "swordfish" not in str(raised.value) + capsys.readouterr().err


def test_packages_select_the_runtime_that_they_install():
    assert load_target(packages="openvino==2025.1").runtime_config.runtime == "openvino"
    assert load_target(packages=["six", "onnxruntime_gpu"]).runtime_config.runtime == "onnxruntime"


def test_unquoted_python_version_keeps_its_trailing_zero():
    assert load_target(python_version=3.10).runtime_config.python_version == "3.10"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"python_version": "3.9"}, "3.10 or later"),
        ({"packages": ["six"], "python": "python3"}, "leave out `python`"),
        ({"packages": ["--index-url=x"]}, "is not a requirement"),
        ({"packages": ["numpy>=1", "<2"]}, "in quotes"),
        ({"packages": [str(ROOT)]}, "is a directory"),
    ],
)
def test_invalid_environment_keys_are_rejected(keys, message):
    with pytest.raises(GoldrunError, match=message):
        load_target(**keys)
