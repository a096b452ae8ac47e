"""A run that cannot start or finish exits with 2, and prints the cause to stderr."""

import subprocess
import sys

import pytest
from support import models

# Each script runs the command line, with a failure injected at a fixed point.
INTERRUPT_ON_IMPORT = """
import os, signal, sys
def interrupt(event, arguments):
    if event == "import" and arguments[0] == "click":
        os.kill(os.getpid(), signal.SIGINT)
sys.addaudithook(interrupt)
"""
INTERRUPT_BEFORE_PLANNING = """
import signal
from snakemake.api import Workflow
Workflow._prepare_dag = lambda *_, **__: signal.raise_signal(signal.SIGINT)
"""
FILL_DISK_AFTER_PLANNING = """
import os
from snakemake.api import Workflow
def fill_disk(_):
    os.system("cat /dev/zero > filler 2> /dev/null")
Workflow.log_rulegraph = fill_disk
"""
RAISE_IN_SNAKEMAKE = """
import snakemake.api
from snakemake.dag import DAG
def raise_error(*_):
    raise RuntimeError("injected failure")
DAG.{method} = raise_error
"""


def run_and_get_stderr(workspace, *arguments, setup_script=""):
    """Run goldrun after `setup_script`, assert the exit status 2, and return stderr."""
    script = f"{setup_script}\nfrom goldrun.cli.main import main\nmain()"
    process = subprocess.run(
        [*workspace.prefix, sys.executable, "-c", script, *arguments],
        cwd=workspace.path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 2 and "Traceback" not in process.stderr, process.stderr
    assert "goldrun:" not in process.stdout
    return process.stderr


def test_config_error_is_printed_to_stderr(workspace):
    model_path = models.write_dense(workspace / "m.onnx")
    workspace.write_config(models=[str(model_path)], goldens="s3://bucket/goldens")
    assert "goldens: 's3://bucket/goldens' is a URL" in run_and_get_stderr(workspace, "record")
    assert not (workspace / "s3:").exists() and not (workspace / "results").exists()


@pytest.mark.parametrize(
    "flags", [("--default-storage-provider", "s3"), ("--shared-fs-usage", "none")]
)
def test_remote_storage_is_rejected_before_any_write(workspace, flags):
    workspace.write_config(models=[str(models.write_dense(workspace / "m.onnx"))])
    stderr = run_and_get_stderr(workspace, "record", *flags)
    assert flags[0] in stderr and "is not supported" in stderr
    assert {path.name for path in workspace.path.iterdir()} == {"config", "m.onnx"}


@pytest.mark.parametrize("method", ["stats", "cleanup_workdir"], ids=["before", "after"])
def test_exception_before_or_after_the_jobs_is_printed(recorded, method):
    script = RAISE_IN_SNAKEMAKE.format(method=method)
    stderr = run_and_get_stderr(recorded, "record", setup_script=script)
    assert "Snakemake failed: RuntimeError: injected failure" in stderr
    assert "Their logs" not in stderr


@pytest.mark.parametrize(
    "script", [INTERRUPT_ON_IMPORT, INTERRUPT_BEFORE_PLANNING], ids=["import", "planning"]
)
def test_interrupt_during_startup_replaces_the_report(recorded, script):
    page = recorded.write("results/report/index.html", "<title>goldrun: PASS</title>")
    assert "interrupted" in run_and_get_stderr(recorded, "check", setup_script=script)
    assert "Could not run" in page.read_text()


def test_failed_import_of_snakemake_replaces_the_report(recorded):
    page = recorded.write("results/report/index.html", "<title>goldrun: PASS</title>")
    script = "import sys; sys.modules['snakemake'] = None"
    assert "ModuleNotFoundError" in run_and_get_stderr(recorded, "check", setup_script=script)
    assert "Could not run" in page.read_text()


def test_full_disk_gives_no_traceback(recorded, mounting):
    script = """
        mkdir disk && mount -t tmpfs -o size=2m tmpfs disk && cp -r config models goldens disk
        cd disk && "$@"
    """
    recorded.prefix = (*mounting, "bash", "-c", script, "bash")
    stderr = run_and_get_stderr(recorded, "check", setup_script=FILL_DISK_AFTER_PLANNING)
    assert "cannot write to results" in stderr and "No space left on device" in stderr


def test_selected_accented_model_passes_under_an_ascii_locale(workspace):
    models.write_dense(workspace / "modèle.onnx")
    workspace.write_config(models=["modèle.onnx", "absent.onnx"], seeds=1)
    workspace.env |= {"LC_ALL": "C", "PYTHONUTF8": "0"}
    workspace.goldrun("record", "--model", "modèle")
    workspace.goldrun("check", "--model", "modèle")
    results = [(row["model"], row["status"]) for row in workspace.read_rows()]
    assert results == [("modèle", "identical")] * workspace.count_cases("modèle")
