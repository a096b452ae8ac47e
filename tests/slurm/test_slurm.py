"""Test `record` and `check` on a real Slurm cluster."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import models
from support.workspace import ROOT, Workspace, wait_until

NAMESPACES = ("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
SLURM_FLAGS = ("--executor", "slurm", "--slurm-no-account")
# Runs the module in its first argument. The Slurm plugin adds 10 s to its polling interval
# whenever no job has finished, and has no setting for that.
FAST_POLLING_SCRIPT = """
import asyncio, runpy, sys
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
RemoteExecutor.sleep = lambda _: asyncio.sleep(0.5)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
GOLDRUN = (sys.executable, "-c", FAST_POLLING_SCRIPT, "goldrun")
SNAKEMAKE = (sys.executable, "-c", FAST_POLLING_SCRIPT, "snakemake", "-s", ROOT / "Snakefile")


@pytest.fixture(scope="module")
def cluster():
    """Start a one-node Slurm, and yield the prefix that runs a command in its namespaces."""
    pytest.importorskip("snakemake_executor_plugin_slurm")
    programs = ("slurmctld", "munged", "ip", "unshare")
    missing_programs = [name for name in programs if not shutil.which(name)]
    if missing_programs:
        pytest.skip(f"Slurm cannot be started without {', '.join(missing_programs)}")
    if subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode:
        pytest.skip("Slurm cannot be started without private namespaces, so without root")
    # munge requires a short path that every user may traverse.
    with tempfile.TemporaryDirectory(dir="/tmp") as name, (Path(name) / "log").open("w") as log:
        directory = Path(name)
        directory.chmod(0o755)
        command = [*NAMESPACES, Path(__file__).with_name("cluster.sh"), directory]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log) as process:
            wait_until(lambda: (directory / "ready").exists() or process.poll() is not None)
            assert process.poll() is None, (directory / "log").read_text()
            children_file = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            init_pid = children_file.read_text().strip()
            yield ("nsenter", "--target", init_pid, "--net", "--mount", "--pid")


def read_results(workspace):
    columns = ("model", "case", "status", "rel_l2")
    return [[row[column] for column in columns] for row in workspace.read_rows()]


def test_slurm_gives_the_local_results_and_retries_a_cancelled_job(cluster, tmp_path):
    local, remote = workspaces = Workspace(tmp_path / "local"), Workspace(tmp_path / "on slurm")
    remote.prefix = (*cluster, f"--wdns={remote.path}")
    resources = {"slurm_partition": "special", "constraint": "fast", "mem_mb": 1234}
    for workspace in workspaces:
        models.write_dense(workspace / "models/a {1}.onnx")
        models.write_dense(workspace / "models/b.onnx", seed=1)
        # An explanation would be one more job in the partition.
        targets = {"t": {"resources": resources}}
        workspace.write_config(models=["models"], seeds=3, explain=False, targets=targets)
    local.goldrun("record")
    remote.call(*GOLDRUN, "record", *SLURM_FLAGS)
    tensor_hashes = local.hash_tensor_files()
    assert remote.hash_tensor_files() == tensor_hashes
    assert len(tensor_hashes) == 2 * local.count_cases("a {1}", "b")

    for workspace in workspaces:
        models.write_dense(workspace / "models/b.onnx", scale=2, seed=1)
    local.goldrun("check", status=1)
    profile = ROOT / "workflow/profiles/slurm"
    check = remote.start(*SNAKEMAKE, "--profile", profile, "--slurm-no-account")

    def query_queue(*flags):
        return remote.call("squeue", "--noheader", "--partition", "special", *flags)

    job_id = wait_until(lambda: query_queue("--format", "%i").strip())
    remote.call("scancel", job_id)
    remote.write_config(models="edited during the run")
    assert check.wait(300) == 1
    jobs = sorted(query_queue("--states", "all", "--format", "%T %m %f").splitlines())
    assert jobs == ["CANCELLED 1234M fast", "COMPLETED 1234M fast"]
    assert read_results(remote) == read_results(local)
    assert remote.read_statuses() == {"identical", "fail"}
    assert all(row["host"] and row["cpu"] for row in remote.read_rows())


def test_preempted_job_that_is_not_requeued_is_retried(cluster, recorded_once, tmp_path):
    workspace = Workspace(shutil.copytree(recorded_once.path, tmp_path / "zoo"))
    workspace.prefix = (*cluster, f"--wdns={workspace.path}")
    hangs_once = 'mkdir started && sleep 600; exec "$@"'
    board = [sys.executable, str(ROOT / "tests/support/board.py"), "h5", "{model}", "{input}"]
    target = {"command": ["sh", "-c", hangs_once, "sh", *board, "{output}"]}
    workspace.write_config(models=["models/a.onnx"], seeds=1, edges=False, targets={"t": target})
    check = workspace.start(*GOLDRUN, "check", *SLURM_FLAGS)
    wait_until((workspace / "started").exists, 200)
    workspace.call("srun", "--partition=urgent", "--exclusive", "true")
    assert check.wait(300) == 0
    assert "PREEMPTED" in workspace.call("squeue", "--states", "all", "--format", "%T")


@pytest.mark.skipif(not shutil.which("scrontab"), reason="needs scrontab, which Debian 12 lacks")
def test_documented_scrontab_entry_runs_a_passing_check(cluster, recorded_once, tmp_path):
    workspace = Workspace(shutil.copytree(recorded_once.path, tmp_path / "zoo"))
    workspace.prefix = (*cluster, f"--wdns={workspace.path}")
    (workspace / ".venv").symlink_to(Path(sys.executable).parent.parent)
    page = (ROOT / "docs/scheduling.md").read_text()
    entry = page[page.index("#SCRON") :].partition("```")[0]
    entry = entry.replace("/srv/zoo", str(workspace.path)).replace("0 2 *", "* * *")
    workspace.call("scrontab", workspace.write("scrontab", entry))
    log = workspace / "nightly.log"
    wait_until(lambda: log.exists() and "Report:" in log.read_text(), 400)
    assert "PASS" in log.read_text()
    workspace.call("scrontab", "-r")
