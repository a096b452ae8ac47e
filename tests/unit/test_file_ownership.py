"""Dumps, exports and the cleanup of runs modify only the files that goldrun wrote."""

from functools import partial
from pathlib import Path

import pytest
from support import models

from goldrun.base.errors import GoldrunError
from goldrun.base.host import generate_id
from goldrun.cli.operations.dump_files import write_dumps
from goldrun.cli.operations.exporting import export_model
from goldrun.cli.operations.infer import InferenceFiles, InferenceSpec, run_single_inference
from goldrun.config.loading import load_project
from goldrun.pipeline.exchange.layouts import LAYOUTS
from goldrun.pipeline.plan.run_plan import RunPlan
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.storage.factory import open_store


def write_contents(contents_by_path, input_paths=()):
    dumps = [(path, partial(Path.write_bytes, data=data)) for path, data in contents_by_path]
    write_dumps(dumps, input_paths)


@pytest.mark.parametrize(
    ("option", "argument", "file_name"),
    [
        ("dump", Path("out.h5"), "out.h5"),
        ("dump", Path("out.npz"), "out.npz"),
        ("dump_input", Path("in.h5"), "in.h5"),
        ("dump_raw", "out", "out.0"),
        ("dump_joined", Path("out.bin"), "out.bin"),
        ("dump_both", Path("out.dump"), "out.dump"),
    ],
)
def test_each_dump_option_replaces_only_a_dump(tmp_path, monkeypatch, option, argument, file_name):
    monkeypatch.chdir(tmp_path)
    inference = InferenceSpec.from_arguments(
        str(models.write_dense(tmp_path / "m.onnx")), None, None, None, ()
    )

    def run_inference(seed):
        options = dict.fromkeys(InferenceFiles.__dataclass_fields__)
        run_single_inference(
            inference, InferenceFiles(**options | {"seed": seed, option: argument}), 1
        )
        return Path(file_name).read_bytes()

    assert run_inference(1) != run_inference(2)
    Path(file_name).write_text("user data")
    with pytest.raises(GoldrunError, match=f"cannot dump to {file_name}: it exists"):
        run_inference(1)
    assert Path(file_name).read_text() == "user data"


def test_rejected_dump_prevents_all_dumps(tmp_path):
    earlier_dump, user_file = tmp_path / "dump", tmp_path / "notes"
    write_contents([(earlier_dump, b"first")])
    user_file.write_text("user data")
    with pytest.raises(GoldrunError, match="not an unmodified dump"):
        write_contents([(earlier_dump, b"second"), (user_file, b"second")])
    assert earlier_dump.read_bytes() == b"first"
    assert not list(tmp_path.glob("*.partial"))


@pytest.fixture
def dump_and_symlink(tmp_path):
    path, link = tmp_path / "dump", tmp_path / "link"
    write_contents([(path, b"first")])
    link.symlink_to(path)
    return path, link


def test_dump_does_not_replace_an_input(dump_and_symlink):
    path, link = dump_and_symlink
    with pytest.raises(GoldrunError, match="an input or another dump"):
        write_contents([(path, b"second")], input_paths=[link])
    assert link.read_bytes() == b"first"


def test_two_dumps_to_the_same_path_are_rejected(dump_and_symlink):
    path, _ = dump_and_symlink
    with pytest.raises(GoldrunError, match="an input or another dump"):
        write_contents([(path, b"second"), (path, b"third")])
    assert path.read_bytes() == b"first"


def test_dump_does_not_replace_a_symlink(dump_and_symlink):
    _, link = dump_and_symlink
    with pytest.raises(GoldrunError, match="not a regular file"):
        write_contents([(link, b"second")])
    assert link.read_bytes() == b"first"


def test_identical_file_is_accepted_but_does_not_become_replaceable(tmp_path):
    (path := tmp_path / "expected").write_bytes(b"first")
    write_contents([(path, b"first")])
    with pytest.raises(GoldrunError, match="not an unmodified dump"):
        write_contents([(path, b"second")])


def test_export_preserves_a_directory_named_like_its_temporary_directory(recorded, monkeypatch):
    monkeypatch.chdir(recorded.path)
    user_file = recorded.write("out/.a.partial/notes.txt", "user data")
    export_model(open_store("goldens"), load_project(None).models[0], LAYOUTS["h5"], Path("out"))
    assert user_file.read_text() == "user data"


@pytest.mark.parametrize("kind", ["check", "record"])
def test_new_run_deletes_only_generated_files_of_the_previous_run(tmp_path, kind):
    results = ResultsDirectory(tmp_path)
    previous_run = results.get_run(kind, generate_id())
    generated_paths = [
        previous_run.get_shard_path("default/0"),
        previous_run.get_dump_list_path("default/0"),
        previous_run.get_verdicts_path("default/0"),
        previous_run.get_explain_marker_path("default/0"),
        previous_run.get_golden_list_path("default/0"),
        previous_run.plan,
        previous_run.logs / "run-default-0.log",
        previous_run.timeouts / f"model.a.{generate_id()}",
        previous_run.scratch_store / "a/seed-0/input.h5",
        previous_run.noisy_models / "goldrun-noise-abcd_123/model.onnx",
        previous_run.root / ".0123456789ab.partial",
    ]
    user_names = ("notes.txt", "logs/debug.log", "shards/default/copy.msgpack", "data/status")
    user_paths = {previous_run.root / name for name in user_names}
    for path in (*generated_paths, *user_paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content")
    RunPlan(results.get_run(kind, generate_id())).write(replaced=[previous_run])
    parent_paths = {
        previous_run.root / name for name in ("logs", "shards", "shards/default", "data")
    }
    assert set(previous_run.root.rglob("*")) == user_paths | parent_paths
