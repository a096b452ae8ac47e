"""`results` and `history` may hold a user's files, which no command touches."""

import os

import pytest
from support import models

USER_FILES = [
    "results/work/check-2024/notes.txt",
    "results/work/record-old/notes.txt",
    "results/work/green",
    "results/logs/snakemake.log",
    "results/logs/report.log",
    "results/logs/record.log",
    "results/report/figure.png",
    "results/dumps/default/a/mine.h5",
    "results/explain/default/b/input.h5",
    "history/.thesis.partial/chapter.txt",
    "history/20200101-000000-0000000/notes.txt",
]


def test_user_files_in_results_and_history_are_preserved(recorded):
    recorded.write_config(models=["models"], seeds=4, history={"keep": 1})
    for name in USER_FILES:
        os.utime(recorded.write(name, "mine").parent, (0, 0))
    recorded.goldrun("record")
    models.write_dense(recorded / "models/a.onnx", scale=2)
    recorded.goldrun("check", status=1)
    (history_entry,) = recorded.path.glob("history/*/run.json")
    added_files = [
        history_entry.with_name("notes.txt"),
        recorded / "results/explain/default/a/got.h5",
    ]
    for path in added_files:
        path.write_text("mine")
    models.write_dense(recorded / "models/a.onnx")
    recorded.goldrun("check")
    assert not history_entry.exists()
    assert not (recorded / "results/explain/default/a/explain.json").exists()
    recorded.snakemake("--delete-all-output")
    assert [path.name for path in (recorded / "results/dumps").rglob("*.h5")] == ["mine.h5"]
    assert {(recorded / name).read_text() for name in (*USER_FILES, *added_files)} == {"mine"}


def test_user_file_at_a_report_path_is_preserved_and_stops_the_run(recorded):
    report = recorded.write("results/report/summary.md", "mine")
    assert "results/report/summary.md" in recorded.goldrun("check", status=2)
    assert "results/report/summary.md" in recorded.snakemake("--delete-all-output", status=2)
    assert report.read_text() == "mine"


def test_user_file_at_a_dump_path_is_preserved_and_fails_only_its_case(recorded):
    dump = recorded.write("results/dumps/default/a/seed-1.h5", "mine")
    assert "needs the path results/dumps/default/a/seed-1.h5" in recorded.goldrun("check", status=1)
    assert dump.read_text() == "mine"
    assert len(recorded.read_rows(status="identical")) == recorded.count_cases("a", "b") - 1


@pytest.mark.parametrize("command", ["check", "record"])
def test_regular_file_named_results_is_preserved_and_stops_the_run(workspace, command):
    workspace.write_config(models=[str(models.write_dense(workspace / "m.onnx"))])
    workspace.write("results", "mine")
    assert "needs the path results" in workspace.goldrun(command, status=2)
    assert (workspace / "results").read_text() == "mine"


def test_lock_of_another_workflow_is_preserved(recorded):
    lock = recorded.write(".snakemake/locks/0.output.lock", "results/training/model.pt\n")
    recorded.goldrun("check")
    recorded.snakemake()
    assert lock.exists()
