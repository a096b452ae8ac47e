"""A target's `teardown` runs once, however its job ends."""

import os
import signal
import sys

import psutil
import pytest
from support import models
from support.running import session
from support.workspace import GOLDRUN, kill_group, wait_until

from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.worker import Worker

JOB_SCRIPT = """
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.worker import Worker
script = "echo start >> calls; until [ -e resume ]; do sleep 0.02; done; echo end >> calls"
command = ["sh", "-c", script]
worker = Worker(RuntimeConfig("command", {"teardown": command}, devices=("a",)))
worker.teardown = command, 60
worker.unload()
"""
ACQUIRE_DEVICE_SCRIPT = """
from goldrun.runtimes.pool import acquire_device
acquire_device(["a"])
print(open("calls").read())
"""


def read_calls(workspace):
    return (workspace / "calls").read_text().split() if (workspace / "calls").exists() else []


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("recipient", "signal_number"),
    [
        ("group", signal.SIGINT),
        ("run", signal.SIGTERM),
        ("group", signal.SIGKILL),
        ("job", signal.SIGKILL),
    ],
)
def test_teardown_runs_once_after_a_signal(recorded, recipient, signal_number):
    workspace = recorded
    target = {
        "command": ["sh", "-c", "echo run >> calls; sleep 60", "{input}", "{output}"],
        "teardown": ["sh", "-c", "echo $LABEL-$0 >> calls", "{device}"],
        "devices": ["a"],
        "env": {"LABEL": "teardown", "DEVICE": "{device}"},
    }
    workspace.write_config(models=["models/a.onnx"], seeds=1, targets={"board": target})
    run = workspace.start(*GOLDRUN, "check", "--retries=0")
    try:
        wait_until(lambda: read_calls(workspace))
        descendants = psutil.Process(run.pid).children(recursive=True)
        if recipient == "job":
            (job,) = (process for process in descendants if "goldrun.jobs" in process.cmdline())
            job.send_signal(signal_number)
        elif recipient == "group":
            os.killpg(run.pid, signal_number)
        else:
            run.send_signal(signal_number)
        wait_until(lambda: all(map(has_exited, descendants)), 30)
    finally:
        kill_group(run)
    assert read_calls(workspace) == ["run", "teardown-a"]


def test_kill_during_teardown_neither_repeats_it_nor_frees_the_device(workspace):
    job = workspace.start(sys.executable, "-c", JOB_SCRIPT)
    wait_until(lambda: read_calls(workspace))
    kill_group(job)
    workspace.start("sh", "-c", "sleep 1; touch resume")
    assert workspace.call(sys.executable, "-c", ACQUIRE_DEVICE_SCRIPT).split() == ["start", "end"]


def test_failed_teardown_is_retried_and_logged_without_its_secret(tmp_path, capfd):
    settings = {"command": ["true"], "teardown": ["sh", "-c", "echo bad $API_TOKEN; exit 3"]}
    config = RuntimeConfig("command", settings, env={"API_TOKEN": "swordfish"}, retries=1)
    with Worker(config) as worker:
        session(worker, models.write_dense(tmp_path / "m.onnx")).load()
    expected = "goldrun: teardown: sh exited with status 3\nlast output: bad <redacted:API_TOKEN>\n"
    assert capfd.readouterr().err == expected * 2
