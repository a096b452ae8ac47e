"""Test goldrun as a new user runs it: installed outside the checkout, on a real model."""

import shutil
import subprocess
import sys

import openpyxl
import pytest
import yaml
from support import models
from support.workspace import ROOT

UV = (sys.executable, "-m", "uv", "--quiet")
PROJECT_FILES = ("src", "workflow", "pyproject.toml", "README.md", ".gitignore")


def build_wheel(output_directory):
    """Build the project's wheel, and return its path."""
    subprocess.run([*UV, "build", ROOT, "--out-dir", output_directory], check=True)
    return next(output_directory.glob("*.whl"))


def create_git_repository(directory):
    """Commit the project to a new repository in `directory`, and return its URL for pip."""
    directory.mkdir()
    subprocess.run(["cp", "-r", *PROJECT_FILES, directory], cwd=ROOT, check=True)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the project"]):
        subprocess.run(["git", "-C", directory, *author, *arguments], check=True)
    return f"git+{directory.as_uri()}"


def install_goldrun(environment_directory, *pip_arguments):
    """Install `pip_arguments` into a new virtual environment, and return its `goldrun` script."""
    subprocess.run([*UV, "venv", "--python", sys.executable, environment_directory], check=True)
    python = environment_directory / "bin/python"
    subprocess.run([*UV, "pip", "install", "--python", python, *pip_arguments], check=True)
    return environment_directory / "bin/goldrun"


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("create_source", "with_edge_cases"),
    # MiniLM's edge cases are slow, and do not depend on how goldrun was installed.
    [(build_wheel, True), (create_git_repository, False)],
    ids=["wheel", "git"],
)
def test_installed_goldrun_passes_minilm_and_fails_its_quantized_variant(
    create_source, with_edge_cases, workspace, minilm, tmp_path
):
    source = create_source(tmp_path / "source")
    goldrun = install_goldrun(tmp_path / "env", "--constraint", ROOT / "requirements.lock", source)
    workspace.env.pop("PYTHONDONTWRITEBYTECODE", None)
    for name, path in zip(("minilm.onnx", "int8.onnx"), minilm, strict=True):
        shutil.copyfile(path, workspace / name)

    assert "integers [0, 30521]" in workspace.call(goldrun, "init", "minilm.onnx")
    config = yaml.safe_load((workspace / "config/config.yaml").read_text())
    if not with_edge_cases:
        workspace.write_config(**config | {"edges": False})
    workspace.call(goldrun, "record")
    workspace.call(goldrun, "check")
    cases = [row["case"] for row in workspace.read_rows()]
    assert workspace.read_statuses() == {"identical"}
    assert len(cases) == workspace.count_cases("minilm")
    assert sum(case.startswith("seed-") for case in cases) == 8
    assert any(case.startswith("edge-") for case in cases) == with_edge_cases

    config["models"][0]["variants"] = {"int8": "int8.onnx"}
    workspace.write_config(**config | {"targets": {"int8": {}}, "edges": False, "explain": False})
    workspace.call(goldrun, "check", status=1)
    rows = workspace.read_rows()
    assert [row["status"] for row in rows] == ["fail"] * 8
    for row in rows:
        assert 0.01 < float(row["rel_l2"]) < 1
        assert int(row["mismatches"]) > 0


@pytest.mark.downloads
def test_record_and_check_work_with_the_lowest_dependency_versions(workspace, tmp_path):
    requirements = ("--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml", ROOT)
    goldrun = install_goldrun(tmp_path / "env", *requirements)
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH"):
        workspace.env.pop(name, None)
    models.write_dense(workspace / "a.onnx")
    models.write_embedding(workspace / "b.onnx")
    workspace.write("a.csv", "path,atol\na.onnx,1e-4\n")
    workbook = openpyxl.Workbook()
    for row in (["path"], ["b.onnx"]):
        workbook.active.append(row)
    workbook.save(workspace / "b.xlsx")
    workspace.write_config(models=["a.csv", "b.xlsx"], seeds=2)

    workspace.call(goldrun, "record")
    models.write_dense(workspace / "a.onnx", scale=2)
    workspace.call(goldrun, "check", status=1)
    assert workspace.read_seed_statuses(model="a") == {"fail"}
    assert workspace.read_statuses(model="b") == {"identical"}
