"""Fault injection: SIGKILL, a full disk and concurrent writers.

The environment variable GOLDRUN_KILLS sets the number of randomly timed kills.
"""

import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from support import models
from support.workspace import GOLDRUN, Workspace, kill_group, wait_until

from goldrun.base.hashes import hash_file
from goldrun.storage.factory import open_store

KILL_COUNT = int(os.environ.get("GOLDRUN_KILLS", "12"))
RECORD = ("record",)
APPROVE = ("approve", "--all", "--reason=new")
# Each trigger is a glob in goldens/.goldrun to wait for, and the maximum delay in seconds after it.
# Most of a command's time is start-up, so most triggers wait until the command writes.
KILL_TRIGGERS = [("", 1.5), ("staging/*", 0.7), ("staging/*", 0.1), ("pending", 0.004)]
# Runs goldrun, and sends itself SIGKILL before rename or removal number sys.argv[1] in the store.
KILL_AT_STEP_SCRIPT = """
import os, sys
remaining_steps = int(sys.argv.pop(1))
def count_step(event, arguments):
    global remaining_steps
    if event in ("os.rename", "os.remove", "os.rmdir") and "goldens" in str(arguments[0]):
        remaining_steps -= 1
        if not remaining_steps:
            os.kill(os.getpid(), 9)
sys.addaudithook(count_step)
from goldrun.cli.main import main
main()
"""


class Snapshot(NamedTuple):
    """Holds a workspace before a command, and the store's hashes before and after the command."""

    directory: Path
    before: dict[str, str]
    after: dict[str, str]


def read_verified_hashes(workspace):
    """Return the hashes that the manifests list, after asserting that each file matches its own."""
    store, hashes = open_store(workspace / "goldens"), {}
    for model in store.list_models():
        for case, golden in store.read_manifest(model).cases.items():
            for name, expected_hash in golden.get_file_hashes().items():
                assert hash_file(Path(store.format_location(model, case, name))) == expected_hash
                hashes[f"{model}/{case}/{name}"] = expected_hash
    return hashes


def kill_approve_at_step(workspace, step):
    command = (sys.executable, "-c", KILL_AT_STEP_SCRIPT, step, *APPROVE)
    workspace.call(*command, status=-signal.SIGKILL)


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    """Return a Snapshot for each of RECORD and APPROVE."""
    root = tmp_path_factory.mktemp("snapshots")
    workspace = Workspace(root / "current")

    def take_snapshot(command):
        before = read_verified_hashes(workspace)
        directory = shutil.copytree(workspace.path, root / command[0])
        workspace.goldrun(*command)
        return Snapshot(directory, before, read_verified_hashes(workspace))

    for index in range(6):
        models.write_dense(workspace / f"models/m{index}.onnx", seed=index)
    workspace.write_config(models=["models/m[0-2].onnx"], seeds=5)
    workspace.goldrun("record")
    # Explaining six failing models would take several seconds, and writes nothing to the store.
    workspace.write_config(models=["models"], seeds=30, explain=False)
    record_snapshot = take_snapshot(RECORD)
    for index in range(6):
        models.write_dense(workspace / f"models/m{index}.onnx", scale=2, seed=index)
    workspace.goldrun("check", status=1)
    return {RECORD: record_snapshot, APPROVE: take_snapshot(APPROVE)}


@pytest.mark.parametrize("seed", range(KILL_COUNT))
def test_kill_at_random_time_loses_no_golden(snapshots, workspace, seed):
    rng = random.Random(seed)
    command = APPROVE if seed % 2 else RECORD
    directory, before, after = snapshots[command]
    shutil.copytree(directory, workspace.path, dirs_exist_ok=True)
    process = workspace.start(*GOLDRUN, *command)
    trigger_glob, max_delay = rng.choice(KILL_TRIGGERS)
    metadata_directory = workspace / "goldens/.goldrun"
    while trigger_glob and process.poll() is None:
        if any(metadata_directory.glob(trigger_glob)):
            break
        time.sleep(0.0002)
    time.sleep(rng.uniform(0, max_delay))
    kill_group(process)

    interrupted = read_verified_hashes(workspace)
    if command == APPROVE:
        assert interrupted in (before, after)
    else:
        assert before.items() <= interrupted.items() <= after.items()
    workspace.goldrun(*command)
    assert read_verified_hashes(workspace) == workspace.hash_tensor_files() == after
    if command == APPROVE:
        workspace.goldrun("approve", "--undo")
        assert workspace.hash_tensor_files() == before


def test_approve_is_atomic_when_killed_before_each_commit_step(recorded, tmp_path):
    # With one case per model, nine steps span the commit of both models.
    recorded.write_config(models=["models"], seeds=1, edges=False)
    for name in "ab":
        models.write_dense(recorded / f"models/{name}.onnx", scale=2)
    recorded.goldrun("check", status=1)
    before, interrupted_states = read_verified_hashes(recorded), []
    for step in range(1, 10):
        workspace = Workspace(shutil.copytree(recorded.path, tmp_path / str(step)))
        kill_approve_at_step(workspace, step)
        interrupted = read_verified_hashes(workspace)
        workspace.goldrun(*APPROVE)
        after = read_verified_hashes(workspace)
        assert workspace.hash_tensor_files() == after != before
        assert interrupted in (before, after)
        interrupted_states.append(interrupted)
    assert interrupted_states[0] == before != interrupted_states[1]


@pytest.mark.parametrize("command", [RECORD, APPROVE], ids=["record", "approve"])
def test_full_disk_loses_no_golden(snapshots, workspace, mounting, command):
    directory, before, after = snapshots[command]
    shutil.copytree(directory, workspace.path, dirs_exist_ok=True)
    (workspace / "goldens").rename(workspace / "original")
    (workspace / "goldens").mkdir()
    script = """
        mount -t tmpfs -o size=16m tmpfs goldens && cp -a original/. goldens
        for free_kib in 0 8 300; do
            head -c $((free_kib * 1024)) /dev/zero > goldens/reserved
            cat /dev/zero > goldens/.filler 2> /dev/null
            rm goldens/reserved
            "$@"; echo "status $?"
            rm goldens/.filler
        done
        cp -a goldens after_failure
        "$@" && cp -a goldens after_retry
    """
    output = workspace.call(*mounting, "bash", "-c", script, "bash", *GOLDRUN, *command)
    assert output.count("status 2") == 3
    assert "No space left on device. No golden is lost" in output
    assert workspace.hash_tensor_files("after_failure") == before
    assert workspace.hash_tensor_files("after_retry") == after


def test_concurrent_records_with_overlapping_seeds_both_succeed(tmp_path):
    (tmp_path / "store").mkdir()
    workspaces = [Workspace(tmp_path / name) for name in ("first", "second")]
    for workspace, seeds in zip(workspaces, (range(200), range(100, 300)), strict=True):
        models.write_dense(workspace / "m.onnx")
        (workspace / "goldens").symlink_to(tmp_path / "store")
        workspace.write_config(models=["m.onnx"], seeds=list(seeds))
    writers = [workspace.start(*GOLDRUN, "record") for workspace in workspaces]
    wait_until(lambda: all(writer.poll() is not None for writer in writers))
    assert [writer.returncode for writer in writers] == [0, 0]
    hashes = read_verified_hashes(workspaces[0])
    assert sum(name.startswith("m/seed-") for name in hashes) == 600
    assert hashes == workspaces[0].hash_tensor_files()


def test_manifest_updated_after_crash_is_merged_on_recovery(recorded, tmp_path):
    clone = Workspace(shutil.copytree(recorded.path, tmp_path / "clone"))
    clone.write_config(models=["models"], seeds=4)
    clone.goldrun("record")
    models.write_dense(recorded / "models/a.onnx", scale=2)
    recorded.goldrun("check", status=1)
    kill_approve_at_step(recorded, 2)
    expected_hashes = read_verified_hashes(clone) | read_verified_hashes(recorded)
    for model in "ab":
        shutil.copytree(clone / "goldens" / model, recorded / "goldens" / model, dirs_exist_ok=True)
    recorded.goldrun("record")
    assert read_verified_hashes(recorded) == recorded.hash_tensor_files() == expected_hashes
