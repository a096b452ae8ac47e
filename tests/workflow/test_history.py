"""Tests of consecutive and concurrent checks: history, notifications, retention and locking."""

import fcntl
import json
import shutil
import subprocess
import sys
from pathlib import Path

from support import models
from support.workspace import GOLDRUN, ROOT, SNAKEMAKE, wait_until

BASE_CONFIG = {"models": ["models/*.onnx"], "seeds": 3}
NOTIFY_COMMAND = ["sh", "-c", 'echo "$GOLDRUN_STATUS" >> notified; cat > summary']


def read_runs(workspace):
    paths = sorted((workspace / "history").glob("*/run.json"))
    return [json.loads(path.read_text()) for path in paths]


def test_history_reports_new_persisting_and_fixed_failure(recorded):
    notify = {"command": NOTIFY_COMMAND, "when": "change"}
    recorded.write_config(**BASE_CONFIG, notify=notify, history={"keep": 3})
    page = recorded / "results/report/index.html"
    recorded.goldrun("check")
    assert "Since the previous run" not in page.read_text()

    models.write_dense(recorded / "models/a.onnx", scale=2)
    assert "1 newly failing" in recorded.goldrun("check", status=1)
    assert "Changed at the same time: model" in page.read_text()
    assert "## Newly failing\n\n- `a` on `default`; model:" in (recorded / "summary").read_text()
    first_failure_time = read_runs(recorded)[-1]["when"]

    assert "1 still failing" in recorded.goldrun("check", status=1)
    assert f"since {first_failure_time}" in (recorded / "results/report/summary.md").read_text()

    models.write_dense(recorded / "models/a.onnx")
    assert "1 fixed" in recorded.goldrun("check")
    assert (recorded / "notified").read_text().split() == ["red", "green"]
    assert [run["green"] for run in read_runs(recorded)] == [False, False, True]
    latest_archived_page = max((recorded / "history").glob("*/index.html"))
    assert latest_archived_page.read_text() == page.read_text()


def test_config_syntax_error_sends_notification(recorded):
    config_text = f"models: [unclosed\nnotify: {json.dumps(NOTIFY_COMMAND)}\n"
    recorded.write("config/config.yaml", config_text)
    recorded.goldrun("check", status=2)
    assert (recorded / "notified").read_text() == "could-not-run\n"
    assert "config/config.yaml, line" in (recorded / "summary").read_text()


def test_failing_notify_command_does_not_change_exit_status(recorded):
    recorded.write_config(**BASE_CONFIG, notify={"command": ["false"], "when": "always"})
    assert "notify: exit status 1" in recorded.goldrun("check")


def test_cases_with_deleted_dumps_rerun_only_when_tolerance_changes(recorded):
    recorded.write_config(**BASE_CONFIG, keep_dumps="failed")
    models.write_dense(recorded / "models/a.onnx", scale=2)
    models.write_dense(recorded / "models/b.onnx", scale=1.00001, seed=5)
    recorded.goldrun("check", status=1)
    assert {path.parent.name for path in (recorded / "results/dumps").rglob("*.h5")} == {"a"}
    assert {row["dump"] for row in recorded.read_rows(model="b", status="pass")} == {""}

    def list_cases(status):
        return {row["case"] for row in recorded.read_rows(model="b", status=status)}

    inexact_cases = list_cases("pass")
    assert inexact_cases >= {"seed-0", "seed-1", "seed-2"}
    (recorded / "goldens/b/seed-0/expected.h5").touch()
    recorded.goldrun("check", status=1)
    assert list_cases("pass") == inexact_cases
    assert recorded.count_inferences() == 0

    recorded.write_config(**BASE_CONFIG, keep_dumps="failed", tolerance="exact")
    recorded.goldrun("check", status=1)
    assert list_cases("fail") == inexact_cases
    assert recorded.count_inferences() == len(inexact_cases)


def test_concurrent_checks_each_write_a_history_entry(recorded):
    argument_lists = [[], [], ["--config", "results=elsewhere"]]
    processes = [recorded.start(*GOLDRUN, "check", *arguments) for arguments in argument_lists]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert [run["green"] for run in read_runs(recorded)] == [True] * 3
    assert (recorded / "elsewhere/report/results.csv").exists()


def test_snakemake_run_succeeds_after_waiting_for_results_lock(recorded):
    with (recorded / "results/.lock").open("a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        shutil.rmtree(recorded / ".snakemake")
        process = recorded.start(*SNAKEMAKE)
        wait_until(lambda: f" {process.pid} " in Path("/proc/locks").read_text())
        shutil.rmtree(recorded / ".snakemake/locks")  # as a real lock holder does when it exits
    assert process.wait(120) == 0


def test_documented_crontab_entry_runs_only_when_lock_is_free(recorded):
    lines = (ROOT / "docs/scheduling.md").read_text().splitlines()
    (crontab_entry,) = (line for line in lines if line.startswith("0 2 * * * cd "))
    command = crontab_entry.removeprefix("0 2 * * * ").replace("/srv/zoo", f"'{recorded.path}'")
    (recorded / ".venv").symlink_to(Path(sys.executable).parent.parent)
    log_path = recorded.write("nightly.log", "output of the run in progress")
    recorded.call("flock", "nightly.lock", "sh", "-c", command, status=1)
    assert log_path.read_text() == "output of the run in progress"
    assert not (recorded / "history").exists()

    subprocess.run(["/bin/sh", "-c", command], env={"PATH": "/usr/bin:/bin"}, check=True)
    assert "PASS" in log_path.read_text()
