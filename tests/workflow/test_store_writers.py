"""Tests of user files in the store, and of concurrent writers that share no `flock`."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import models
from support.workspace import hash_files

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import hash_file
from goldrun.storage.factory import open_store
from goldrun.storage.manifest import Golden
from goldrun.storage.store import Edit

GOLDEN_FILES = ("input.h5", "expected.h5")
# Simulates another host: it replaces the host name, and makes `flock` a no-op.
WRITER_PRELUDE = """
import fcntl, os, platform, runpy, sys
fcntl.flock = lambda *_: None
if sys.argv[1]:
    platform.node = lambda: sys.argv[1]
globals().update(runpy.run_path(sys.argv[2]))
root = sys.argv[3]
"""
# Replaces the case "c", and sends itself SIGKILL before file operation number sys.argv[4].
KILL_AT_STEP_SCRIPT = """
remaining_steps = int(sys.argv[4])
def count_step(event, arguments):
    global remaining_steps
    if event in ("os.rename", "os.remove", "shutil.copyfile"):
        remaining_steps -= 1
        if not remaining_steps:
            os.kill(os.getpid(), 9)
sys.addaudithook(count_step)
write_case(root, "c", "new", "replace")
"""
LAST_UNCOMMITTED_STEP = 2


def stage_case(transaction, case, text, before=None, file_names=GOLDEN_FILES):
    paths = [transaction.stage_file("m", case, name) for name in file_names]
    for path in paths:
        path.write_text(text)
    return Edit("m", case, before, Golden(*map(hash_file, paths)))


def write_case(root, case, text, action="record", file_names=GOLDEN_FILES):
    """Commit a case whose files contain `text`, and return the rejections."""
    store = open_store(root)
    with store.begin_change(action) as transaction:
        before = store.read_manifest("m").cases.get(case)
        return transaction.commit([stage_case(transaction, case, text, before, file_names)])


def read_cases(root):
    """Return the text of the expected.h5 of each case that the manifest lists."""
    store = open_store(root)
    return {
        case: Path(store.format_location("m", case, "expected.h5")).read_text()
        for case in store.read_manifest("m").cases
    }


def start_writer(root, script, *arguments, host_name=""):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", WRITER_PRELUDE + script, host_name, __file__, root, *arguments]
    return subprocess.Popen(command, env=environment)


def kill_writer_at_step(root, step, host_name=""):
    writer = start_writer(root, KILL_AT_STEP_SCRIPT, str(step), host_name=host_name)
    assert writer.wait(60) == -signal.SIGKILL


def test_concurrent_writers_without_shared_flock_lose_no_case(tmp_path):
    script = "for index in range(25): assert not write_case(root, f'{sys.argv[1]}-{index}', 'x')"
    with open_store(tmp_path).begin_change("record") as slow_transaction:
        edit = stage_case(slow_transaction, "slow", "x")
        writers = [start_writer(tmp_path, script, host_name=name) for name in "abc"]
        assert [writer.wait(200) for writer in writers] == [0, 0, 0]
        assert not slow_transaction.commit([edit])
    assert list(read_cases(tmp_path).values()) == ["x"] * 76


def test_commit_rejects_case_that_another_writer_added(tmp_path):
    with open_store(tmp_path).begin_change("record") as transaction:
        edit = stage_case(transaction, "c", "second")
        write_case(tmp_path, "c", "first")
        assert "another command" in transaction.commit([edit])["m", "c"]
    assert read_cases(tmp_path) == {"c": "first"}


def test_commit_fails_if_staged_files_were_deleted(tmp_path):
    write_case(tmp_path, "c", "old")
    with (
        pytest.raises(GoldrunError, match="are gone"),
        open_store(tmp_path).begin_change("record") as transaction,
    ):
        deleted_edit = stage_case(transaction, "deleted", "x")
        shutil.rmtree(tmp_path / ".goldrun/staging")
        transaction.commit([deleted_edit, stage_case(transaction, "later", "x")])
    assert read_cases(tmp_path) == {"c": "old"}


def test_lease_of_unresponsive_host_expires(tmp_path):
    write_case(tmp_path, "c", "old")
    kill_writer_at_step(tmp_path, LAST_UNCOMMITTED_STEP, host_name="other")
    (lease_path,) = (tmp_path / ".goldrun/writers").iterdir()
    os.utime(lease_path, (0, 0))
    assert not write_case(tmp_path, "d", "x")
    assert read_cases(tmp_path) == {"c": "old", "d": "x"}


@pytest.mark.parametrize("step", range(LAST_UNCOMMITTED_STEP, 9))
def test_killed_writer_moves_no_user_file_and_blocks_no_writer(tmp_path, step):
    write_case(tmp_path, "c", "old")
    user_file = tmp_path / "m/c/notes.txt"
    user_file.write_text("user file")
    kill_writer_at_step(tmp_path, step)
    is_committed = step > LAST_UNCOMMITTED_STEP
    expected_cases = {"c": "new" if is_committed else "old"}
    assert user_file.read_text() == "user file"
    assert read_cases(tmp_path) == expected_cases

    open_store(tmp_path).recover_change()
    write_case(tmp_path, "d", "x")
    assert read_cases(tmp_path) == expected_cases | {"d": "x"}
    assert not any((tmp_path / ".goldrun/staging").iterdir())

    if is_committed:
        open_store(tmp_path).undo_last_change()
    assert read_cases(tmp_path)["c"] == "old"
    assert user_file.read_text() == "user file"


def test_open_store_reads_commit_of_killed_writer(tmp_path):
    write_case(tmp_path, "c", "old")
    store = open_store(tmp_path)
    old_manifest = store.read_manifest("m")
    kill_writer_at_step(tmp_path, LAST_UNCOMMITTED_STEP + 1)
    assert store.read_manifest("m") == open_store(tmp_path).read_manifest("m") != old_manifest


def test_user_file_at_golden_path_aborts_replacement(tmp_path):
    write_case(tmp_path, "c", "old")
    (tmp_path / "m/c/layers.h5").write_text("user file")
    before = hash_files(tmp_path)
    with pytest.raises(GoldrunError, match=r"c/layers\.h5 is in the way"):
        write_case(tmp_path, "c", "new", "replace", file_names=(*GOLDEN_FILES, "layers.h5"))
    assert hash_files(tmp_path) == before


def test_user_file_at_case_directory_path_rejects_new_case(tmp_path):
    write_case(tmp_path, "c", "old")
    (tmp_path / "m/d").write_text("user file")
    before = hash_files(tmp_path)
    assert "m/d is in the way" in write_case(tmp_path, "d", "new")["m", "d"]
    assert hash_files(tmp_path) == before


def test_prune_and_undo_preserve_user_files(recorded):
    pruned_files = {name for name in recorded.hash_tensor_files() if name.startswith("b/")}
    pruned_case_count = len(recorded.read_manifest("b")["cases"])
    user_files = {
        "user/set/data.h5",
        "a/copy/input.h5",
        "b/README",
        "b/seed-0/plot.h5",
        "b/seed-1/x/y",
    }
    for name in user_files:
        recorded.write(f"goldens/{name}", "user file")
    before = recorded.hash_tensor_files()
    recorded.write_config(models=["models/a.onnx"], seeds=3)
    assert f"Removed {pruned_case_count} cases" in recorded.goldrun("prune", "--delete")
    assert before.keys() - recorded.hash_tensor_files().keys() == pruned_files
    assert user_files <= recorded.hash_goldens().keys()

    recorded.goldrun("approve", "--undo")
    assert recorded.hash_tensor_files() == before
    assert user_files <= recorded.hash_goldens().keys()


@pytest.mark.parametrize("second_prefix", ["a_", "A."])
def test_imported_cases_with_colliding_names_are_rejected(workspace, second_prefix):
    models.write_dense(workspace / "m.onnx")
    workspace.write_config(models=["m.onnx"], seeds=0)
    (workspace / "data").mkdir()
    for seed, prefix in enumerate(["a.", second_prefix]):
        np.savez(workspace / f"data/{prefix}inputs.npz", x=models.sample_normal(1, 8, seed=seed))
        np.savez(workspace / f"data/{prefix}expected.npz", y=models.sample_normal(1, 4, seed=seed))
    assert "would both be the case" in workspace.goldrun("import", "npz", "data", status=1)
    assert not workspace.hash_tensor_files()


def test_init_appends_to_existing_gitignore_once(workspace):
    models.write_dense(workspace / "m.onnx")
    (workspace / ".gitignore").write_bytes(b"caf\xe9\r\n!history/\r\n*.log")
    for _ in range(2):
        workspace.goldrun("init", "m.onnx", "--force")
    content = (workspace / ".gitignore").read_bytes()
    assert content == b"caf\xe9\r\n!history/\r\n*.log\n/results/\n/.snakemake/\n"
