"""A result is reused only if nothing that it depends on changed, and goldens are never touched."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
from support import models
from support.workspace import GOLDRUN, ROOT, SNAKEMAKE, kill_group, wait_until

BASE_CONFIG = {"models": ["models/*.onnx"], "seeds": 3}
BOARD = (sys.executable, str(ROOT / "tests/support/board.py"), "h5")


def test_snakemake_force_and_delete_flags_leave_the_goldens_unchanged(recorded):
    initial_hashes = recorded.hash_goldens()
    recorded.snakemake()
    assert recorded.read_statuses() == {"identical"}
    assert len(recorded.read_rows()) == recorded.count_cases("a", "b")
    recorded.snakemake("--forceall")
    assert recorded.count_inferences() == recorded.count_cases("a", "b")
    recorded.snakemake("--report", "snakemake.html")
    assert "results.csv" in (recorded / "snakemake.html").read_text()
    models.write_dense(recorded / "models/a.onnx", scale=2)
    recorded.snakemake("record", "--forceall")
    recorded.snakemake("--delete-all-output")
    assert not (recorded / "results/report/index.html").exists()
    recorded.snakemake("record", "--delete-all-output")
    assert "--touch" in recorded.snakemake("--touch", status=2)
    assert recorded.hash_goldens() == initial_hashes


@pytest.mark.parametrize("delete_metadata", [False, True])
def test_model_replaced_with_the_same_size_and_mtime_is_rerun(recorded, delete_metadata):
    recorded.snakemake()
    path = recorded / "models/a.onnx"
    old_stat = path.stat()
    models.write_dense(path, scale=2)
    os.utime(path, ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))
    assert path.stat().st_size == old_stat.st_size
    if delete_metadata:
        shutil.rmtree(recorded / ".snakemake")
    assert "Changed since the goldens were recorded: a" in recorded.snakemake(status=1)
    assert recorded.read_seed_statuses(model="a") == {"fail"}
    assert recorded.count_inferences() == recorded.count_cases("a")
    recorded.snakemake(status=1)
    assert recorded.read_seed_statuses(model="a") == {"fail"}
    assert recorded.count_inferences() == 0


def test_touched_files_and_a_changed_tolerance_run_no_inference(recorded):
    models.write_dense(recorded / "models/a.onnx", scale=1.01)
    recorded.snakemake(status=1)
    for path in [*(recorded / "models").iterdir(), *(recorded / "goldens").glob("*/*/*.h5")]:
        path.touch()
    recorded.snakemake(status=1)
    assert recorded.count_inferences() == 0
    recorded.write_config(**BASE_CONFIG, tolerance={"atol": 0.1})
    recorded.snakemake()
    assert recorded.read_seed_statuses(model="a") == {"pass"}
    assert recorded.count_inferences() == 0
    # A target with a `tolerance` skips the edge cases with extreme values, so only those run again.
    skipped_count = recorded.count_cases("a", "b") - len(recorded.read_rows())
    recorded.write_config(**BASE_CONFIG)
    recorded.snakemake(status=1)
    assert recorded.count_inferences() == skipped_count


def write_model_with_external_weights(workspace, scale):
    model_path = models.write_dense(workspace / "m.onnx", scale)
    (workspace / "w.bin").unlink(missing_ok=True)
    model = onnx.load(model_path)
    onnx.save(model, model_path, save_as_external_data=True, location="w.bin", size_threshold=0)


def test_changed_target_settings_or_external_weights_rerun_the_cases(workspace):
    write_model_with_external_weights(workspace, scale=1)
    workspace.write_config(models=["m.onnx"], seeds=2)
    workspace.goldrun("record")
    workspace.goldrun("check")
    workspace.write_config(models=["m.onnx"], seeds=2, targets={"default": {"threads": 2}})
    workspace.goldrun("check")
    assert workspace.count_inferences() == workspace.count_cases("m")
    graph_bytes = (workspace / "m.onnx").read_bytes()
    write_model_with_external_weights(workspace, scale=2)
    assert (workspace / "m.onnx").read_bytes() == graph_bytes
    workspace.goldrun("check", status=1)


def test_code_change_repeats_only_the_stage_that_uses_the_code(recorded, tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src")
    shutil.copytree(ROOT / "workflow", tmp_path / "workflow")
    recorded.env["PYTHONPATH"] = str(tmp_path / "src")
    recorded.goldrun("check")
    inference_counts = {"comparison/kernel.py": 0, "jobs/run.py": recorded.count_cases("a", "b")}
    for module_path, expected_count in inference_counts.items():
        with (tmp_path / "src/goldrun" / module_path).open("a") as file:
            file.write("ADDED_CONSTANT = 1\n")
        recorded.goldrun("check")
        (log_directory,) = recorded.path.glob("results/work/check-*/logs")
        assert list(log_directory.glob("compare-*.log"))
        assert recorded.count_inferences() == expected_count


def test_command_target_reuses_results_only_with_an_unchanged_fingerprint(recorded):
    target = {"runtime": "command", "command": [*BOARD, "{model}", "{input}", "{output}"]}
    targets = {
        "plain": target,
        "fingerprinted": target | {"fingerprint": "firmware", "max_parallel": 1},
    }
    # Each case starts an interpreter, so the edge cases would take many seconds.
    recorded.write_config(models=["models/a.onnx"], seeds=1, edges=False, targets=targets)
    for firmware, expected_count in (("1", 2), ("1", 1), ("2", 2)):
        recorded.write("firmware", firmware)
        recorded.goldrun("check")
        assert recorded.count_inferences() == expected_count


def start_hanging_check(workspace, command):
    """Run a passing check, then start `command` and wait until model b hangs in its worker."""
    workspace.goldrun("check")
    models.write_endless(workspace / "models/b.onnx")
    process = workspace.start(*command)
    page = workspace / "results/report/index.html"
    wait_until(lambda: find_worker_pids(workspace) and "Incomplete" in page.read_text())
    return process


def find_worker_pids(workspace):
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_worker = b"runtimes.serve" in (process / "cmdline").read_bytes()
            if is_worker and (process / "cwd").readlink() == workspace.path:
                pids.append(int(process.name))
    return pids


def test_killed_check_leaves_no_passing_report_and_no_worker(recorded):
    initial_hashes = recorded.hash_goldens()
    kill_group(start_hanging_check(recorded, SNAKEMAKE))
    wait_until(lambda: not find_worker_pids(recorded), 10)
    assert [path.name for path in (recorded / "results/report").iterdir()] == ["index.html"]
    assert not recorded.has_passing_report()
    assert recorded.hash_goldens() == initial_hashes
    models.write_dense(recorded / "models/b.onnx", seed=5)
    recorded.snakemake()


@pytest.mark.parametrize("command", [SNAKEMAKE, (*GOLDRUN, "check")], ids=["snakemake", "goldrun"])
def test_interrupted_check_reports_the_finished_cases(recorded, command):
    process = start_hanging_check(recorded, command)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) != 0
    assert recorded.read_statuses(model="a") == {"identical"}
    assert recorded.read_statuses(model="b") == {"error"}


def test_killed_worker_gives_an_error_that_the_next_check_retries(recorded):
    # With edge cases, each one would wait for the timeout.
    recorded.write_config(**BASE_CONFIG | {"seeds": 1, "edges": False, "timeout": 3})
    process = start_hanging_check(recorded, (*GOLDRUN, "check"))
    os.kill(find_worker_pids(recorded)[0], signal.SIGKILL)
    assert process.wait(60) == 1
    assert "was killed" in recorded.read_rows(model="b")[0]["message"]
    assert "timed out after 3 s" in recorded.goldrun("check", status=1)
    assert recorded.read_statuses(model="a") == {"identical"}


def test_model_edited_during_a_check_gives_an_error(recorded):
    script = recorded.write("edit.sh", 'echo >> models/b.onnx; exec "$@"')
    command = ["sh", str(script), *BOARD, "models/a.onnx", "{input}", "{output}"]
    targets = {"t": {"runtime": "command", "command": command}}
    recorded.write_config(**BASE_CONFIG | {"seeds": 1, "edges": False, "targets": targets})
    recorded.goldrun("check", status=1)
    assert "changed after this run began" in recorded.read_rows(model="b")[0]["message"]


def test_dry_run_writes_nothing(recorded):
    assert "rule run" in recorded.goldrun("check", "-n")
    assert not list((recorded / "results").glob("*/check-*"))
    assert not (recorded / "history").exists()


def test_check_with_the_snakemake_report_flag_runs_the_cases(recorded):
    recorded.goldrun("check", "--report", "all.html")
    assert (recorded / "all.html").exists()
    assert recorded.count_inferences() == recorded.count_cases("a", "b")
    recorded.write_config(**BASE_CONFIG, timeout=1e-9)
    recorded.goldrun("check", "--report", "all.html", status=1)
