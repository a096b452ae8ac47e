"""Test complete runs on boards: the ssh example over unreliable links, and a board that hangs."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import models, sshd
from support.workspace import ROOT

EXAMPLE = ROOT / "examples/ssh"
BYTES_PER_CONNECTION = 12_000
UNRESPONSIVE_BOARD = {"command": ["sh", "-c", "echo >> attempts; sleep 60", "{output}"]}
# Runs the models of `write_scaling_model` with the standard library alone.
INFER_SCRIPT = f"""#!{sys.executable} -IS
import array, os, sys, zipfile
model, source, result = sys.argv[1:]
home = os.environ["HOME"]
print(os.getcwd(), file=open(home + "/ran", "a"))
(factor,) = array.array("f", open(model, "rb").read().partition(b"factorJ\\4")[2][:4])
content = zipfile.ZipFile(source).read("x.npy")
head, _, body = content.partition(b"\\n")
y = array.array("f", [x * factor for x in array.array("f", body)])
with zipfile.ZipFile(result, "w") as file:
    file.writestr("y.npy", head + b"\\n" + y.tobytes())
"""


def write_scaling_model(path, factor):
    text = "g (float[16] x) => (float[16] y) { y = Mul(x, factor) }"
    return models.save(path, text, factor=np.float32(factor))


def list_temporary_files(boards):
    return [path for home in boards for path in (home / "tmp").iterdir()]


@pytest.fixture
def boards(workspace):
    """Copy the example, start two boards on loopback, and yield each link by home directory."""
    shutil.copytree(EXAMPLE, workspace.path, dirs_exist_ok=True)
    with ExitStack() as stack:
        # A short path, since it contains a Unix socket.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        (root / "infer").write_text(INFER_SCRIPT)
        (root / "infer").chmod(0o755)
        entries, links = {}, {}
        for name in ("board-1", "board-2"):
            server = sshd.board(name, root / name, root, BYTES_PER_CONNECTION)
            entries[name], links[root / name] = stack.enter_context(server)
        config = workspace.write("ssh_config", "".join(entries.values()))
        yield links
        for name in entries:
            subprocess.run(["ssh", "-F", config, "-O", "exit", name], capture_output=True)


def test_200_cases_pass_on_two_boards_despite_dropped_connections(workspace, boards):
    for index in range(25):
        write_scaling_model(workspace / f"models/m{index}.onnx", index + 2)
    config = yaml.safe_load((workspace / "config.yaml").read_text())
    workspace.write_config(**config, edges=False)  # each case is an ssh round trip
    workspace.goldrun("record")
    output = workspace.goldrun("check", "--cores", "2")
    rows = workspace.read_rows()
    assert len(rows) == 200 and workspace.read_statuses() == {"identical"}
    assert {row["device"] for row in rows} == {"board-1", "board-2"}
    retries = sum(int(row["retries"]) for row in rows)
    assert 4 <= retries <= sum(link.cuts for link in boards.values())
    assert sum(int(row["retries"]) for row in workspace.read_rows("summary.csv")) == retries
    assert f"Retries on board: {retries}\n" in output
    uploads = {line for home in boards for line in (home / "ran").read_text().splitlines()}
    assert 25 <= len(uploads) <= 25 + retries
    assert not list_temporary_files(boards)


def test_wrong_result_of_the_example_program_is_explained_and_not_retried(workspace, boards):
    for home, link in boards.items():
        link.lifetime = float("inf")
        (home.parent / "infer").write_text(f'#!/bin/sh\nexec {sys.executable} {EXAMPLE}/infer "$@"')
    write_scaling_model(workspace / "m.onnx", 2)
    write_scaling_model(workspace / "v.onnx", 3)
    board = yaml.safe_load((workspace / "config.yaml").read_text())["targets"]["board"]
    board["devices"] = ["board-1"]  # which explain needs as the target and as the reference
    entry = {"path": "m.onnx", "variants": {"board": "v.onnx"}}
    workspace.write_config(
        models=[entry], seeds=1, edges=False, reference=board, targets={"board": board}
    )
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    assert [(row["status"], row["retries"]) for row in workspace.read_rows()] == [("fail", "0")]
    assert workspace.read_explanation("board", "m")["op"] == "Mul"
    assert not list_temporary_files(boards)


def write_config_with_three_jobs(workspace, xfail=None, **keys):
    """Write six models, and a config that splits them into three jobs by their `mem_mb`."""
    entries = []
    for index in range(6):
        path = f"models/m{index}.onnx"
        write_scaling_model(workspace / path, index + 2)
        entry = {"path": path, "resources": {"mem_mb": 500 + index // 2}}
        entries.append(entry | {"xfail": xfail} if xfail else entry)
    workspace.write_config(models=entries, seeds=4, edges=False, **keys)


def count_attempts(workspace):
    return len((workspace / "attempts").read_text())


def test_record_skips_an_unresponsive_board_after_six_timeouts(workspace):
    write_config_with_three_jobs(workspace, reference=UNRESPONSIVE_BOARD, timeout=0.7)
    assert "gave up on this" in workspace.goldrun("record", "--cores", "1", status=1)
    assert count_attempts(workspace) <= 6


def test_check_skips_an_unresponsive_board_after_six_timeouts_and_fails_despite_xfail(workspace):
    write_config_with_three_jobs(workspace)
    workspace.goldrun("record")
    xfail = {"board": {"reason": "hangs", "covers": "error"}}
    targets = {"board": UNRESPONSIVE_BOARD}
    write_config_with_three_jobs(workspace, xfail, targets=targets, timeout=0.7, explain=False)
    workspace.goldrun("check", "--cores", "1", status=1)
    rows = workspace.read_rows()
    assert count_attempts(workspace) <= 6
    assert len(rows) == 24
    skipped_rows = [row for row in rows if "gave up on this target" in row["message"]]
    assert len(skipped_rows) >= 12
    assert {row["status"] for row in skipped_rows} == {"error"}
