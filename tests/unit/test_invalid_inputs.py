"""Unsupported paths, missing models and corrupt files give errors that name the cause."""

import codecs
import io
import re
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import models

from goldrun.analysis.inputs.case_files import read_case
from goldrun.base.errors import GoldrunError
from goldrun.cli.commands import goldrun
from goldrun.config.loading import ConfigSource
from goldrun.config.sheet import read_sheet
from goldrun.tensors.files import read_tensor_file

URL = "s3://bucket/path"


@pytest.fixture(autouse=True)
def working_directory(workspace, monkeypatch):
    monkeypatch.chdir(workspace.path)
    models.write_dense(workspace / "a.onnx")


def run_command(*arguments):
    return goldrun.main(arguments, standalone_mode=False)


@pytest.mark.parametrize(
    ("key", "values"),
    [
        *((key, {key: URL}) for key in ("goldens", "results", "history", "baseline")),
        ("history", {"history": {"path": URL}}),
        ("models[0].path", {"models": [URL]}),
        ("models[0].cases.x", {"models": [{"path": "a.onnx", "cases": {"x": URL}}]}),
        ("models[0].variants.t", {"models": [{"path": "a.onnx", "variants": {"t": URL}}]}),
        ("targets.t.python", {"targets": {"t": {"python": URL}}}),
    ],
)
def test_url_in_a_path_key_is_rejected(key, values):
    source = ConfigSource([], {"models": ["a.onnx"]} | values)
    with pytest.raises(GoldrunError, match=re.escape(f"{key}: '{URL}' is a URL")):
        source.build_project()
    # The failure report is written to the paths in these options.
    assert "s3:" not in repr(source.load_run_options())


@pytest.mark.parametrize(
    "arguments",
    [("run", "a.onnx", "--dump"), ("run", "a.onnx", "--dump:raw"), ("export", "h5", "--to")],
)
def test_url_in_a_path_option_is_rejected(arguments):
    with pytest.raises(GoldrunError, match="is a URL"):
        run_command(*arguments, URL)
    assert not Path("s3:").exists()


@pytest.mark.parametrize(
    "entry",
    [
        "b.onnx",
        "absent/*.onnx",
        "absent",
        {"path": "b.onnx", "variants": {"default": "{stem}.int8.onnx"}},
        {"path": "a.onnx", "name": "b", "variants": {"default": "absent.onnx"}},
        {"path": "a.onnx", "name": "b", "cases": {"photo": "absent.npz"}},
    ],
)
def test_only_selected_models_need_their_files(entry):
    source = ConfigSource([], {"models": ["a.onnx", entry]})
    (model,) = source.build_project(selection=("a",)).select_models(("a",))
    assert model.path == "a.onnx"
    for selection in [(), ("b",), ("a", "b"), ("*",)]:
        with pytest.raises(GoldrunError, match=r"models\[1\]: .*(does not exist|matches no file)"):
            source.build_project(selection=selection)


@pytest.mark.parametrize(("file_form", "config_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_path_matches_either_unicode_normalization_form(file_form, config_form):
    file_name = unicodedata.normalize(file_form, "modèle.onnx")
    Path("a.onnx").rename(file_name)
    source = ConfigSource([], {"models": [unicodedata.normalize(config_form, file_name)]})
    (model,) = source.build_project().models
    assert (model.name, model.path) == ("modèle", file_name)


def test_commands_with_a_selection_ignore_a_missing_model(recorded, capsys):
    recorded.write_config(models=["models/a.onnx", "models/b.onnx"], seeds=3)
    (recorded / "models/b.onnx").unlink()
    for command in (["verify"], ["prune", "--delete"], ["export", "h5"]):
        assert run_command(*command, "--model", "a") == 0
    assert "Nothing to prune" in capsys.readouterr().out
    with pytest.raises(GoldrunError, match="does not exist"):
        run_command("prune", "--delete", "--model", "b")


@pytest.mark.parametrize("directory", ["pending", "replaced/20260101-000000-0000000"])
def test_truncated_journal_is_named_and_fails_verification(recorded, capsys, directory):
    journal_path = f"goldens/.goldrun/{directory}/journal.json"
    recorded.write(journal_path, '{"change": {"id": "2026')
    assert run_command("verify") == 1
    assert f"{journal_path}  cannot be read" in capsys.readouterr().out
    with pytest.raises(GoldrunError, match=f"{journal_path} cannot be read"):
        run_command("approve", "--undo")


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_numpy_header_is_validated_before_allocation(suffix):
    header, path = io.BytesIO(), Path(f"large{suffix}")
    fields = {"descr": "<f4", "fortran_order": False, "shape": (12 << 30,)}
    np.lib.format.write_array_header_1_0(header, fields)
    if suffix == ".npy":
        path.write_bytes(header.getvalue())
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("x.npy", header.getvalue())
    with pytest.raises(GoldrunError, match="51,539,607,552 bytes, past the limit of 8 GiB"):
        read_case({"": str(path)}, [])
    with pytest.raises(GoldrunError, match="declares 51,539,607,552 bytes, but only 0 are stored"):
        read_tensor_file(path)


@pytest.mark.parametrize("content", [b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE])
def test_empty_sheet_gives_one_error_and_no_warning(caplog, content):
    (path := Path("models.csv")).write_bytes(content)
    with pytest.raises(GoldrunError, match=r"models\.csv is empty"):
        read_sheet(path)
    assert not caplog.records
