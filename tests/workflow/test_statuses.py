"""Tests of the statuses that a check assigns, and of errors that stop a command."""

import shutil

import numpy as np
import pytest
from support import models
from support.workspace import ROOT, Workspace, find_shared_input, hash_files

from goldrun.api import dump, load

UNARY_MODEL = "g (float[9] x) => (float[9] y) {{ {} }}"


def test_example_project_verifies_and_passes_unmodified(workspace):
    for directory in ("examples", "config"):
        shutil.copytree(ROOT / directory, workspace / directory)
    before = hash_files(workspace / "examples")
    assert "32 files of 4 models match" in workspace.goldrun("verify")
    workspace.snakemake()
    assert workspace.read_statuses(target="faulty") == {"xfail"}
    assert workspace.read_explanation("faulty", "convnet")["node"] == "pad2"
    assert hash_files(workspace / "examples") == before


def test_committed_example_golden_loads_with_its_metadata():
    (output,) = load(ROOT / "examples/goldens/quantized/seed-0/expected.h5")
    assert (output.name, output.dtype, output.shape) == ("y", "uint8", (4, 10))
    assert output.quantization.scale == (0.125,)


def test_example_project_is_smaller_than_one_megabyte():
    assert sum(path.stat().st_size for path in (ROOT / "examples").rglob("*")) < 1_000_000


def test_model_with_special_characters_in_path_passes_beside_corrupt_model(workspace):
    name = "模型 {a} $HOME's"
    models.write_dense(workspace / f"zoo/{name}.onnx")
    workspace.write("zoo/corrupt.onnx", "no model")
    assert "batch" in workspace.goldrun("init", f"zoo/{name}.onnx", "zoo/corrupt.onnx")
    workspace.goldrun("check", status=1)
    assert {(row["model"], row["status"]) for row in workspace.read_rows()} == {
        (name, "missing"),
        ("corrupt", "error"),
    }
    assert not (workspace / "goldens").exists()

    output = workspace.goldrun("record", status=1)
    case_count = len(workspace.read_manifest(name)["cases"])
    assert case_count > 8  # the default number of seeds
    assert f"{case_count} recorded, 8 not recorded" in output
    assert f"8 error, {case_count} identical" in workspace.goldrun("check", status=1)


def test_init_with_existing_config_is_rejected(recorded):
    assert "exists" in recorded.goldrun("init", "models", status=2)


@pytest.fixture(scope="module")
def checked_with_invalid_goldens(recorded_once, tmp_path_factory):
    """Return a workspace that was checked with damaged, missing and stale goldens."""
    workspace = Workspace(tmp_path_factory.mktemp("invalid_goldens"))
    shutil.copytree(recorded_once.path, workspace.path, dirs_exist_ok=True)
    models.write_dense(workspace / "models/wrong.onnx", scale=2)
    entries = [
        {
            "path": "models/a.onnx",
            "seeds": 4,
            "variants": {"bad": "models/wrong.onnx"},
            "xfail": "known",
        },
        {"path": "models/b.onnx", "dims": {"batch": 7}},
        {"path": "models/wrong.onnx", "seeds": 0},
    ]
    workspace.write_config(models=entries, seeds=3, targets={"good": {}, "bad": {}})
    dump(workspace / "goldens/a/seed-1/expected.h5", {"y": np.zeros((2, 4), "f4")})
    (workspace / "goldens/a/seed-2/input.h5").unlink()
    workspace.goldrun("check", status=1)
    return workspace


def test_xfail_does_not_cover_damaged_or_missing_goldens(checked_with_invalid_goldens):
    all_rows = checked_with_invalid_goldens.read_rows(model="a", target="bad")
    rows = [row for row in all_rows if row["case"].startswith("seed-")]
    assert [row["status"] for row in rows] == ["xfail", "error", "error", "missing"]
    assert "damaged or was edited" in rows[1]["message"]
    assert "goldrun record" in rows[3]["message"]


def test_changed_input_settings_make_goldens_stale(checked_with_invalid_goldens):
    assert checked_with_invalid_goldens.read_statuses(model="b") == {"stale"}


def test_model_without_cases_is_missing(checked_with_invalid_goldens):
    assert checked_with_invalid_goldens.read_statuses(model="wrong") == {"missing"}


def test_passing_xfail_model_fails(recorded):
    entry = {"path": "models/a.onnx", "xfail": {"default": "was wrong"}}
    recorded.write_config(models=[entry], seeds=3)
    assert "marked xfail" in recorded.goldrun("check", status=1)
    assert recorded.read_statuses() == {"fail"}


@pytest.mark.parametrize("file_name", ["input.h5", "expected.h5"])
def test_golden_edited_after_passing_check_is_detected(recorded, file_name):
    recorded.goldrun("check")
    path = recorded / "goldens/a/seed-0" / file_name
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    assert "damaged or was edited" in recorded.goldrun("check", status=1)


def test_unknown_config_key_is_rejected_and_replaces_previous_report(recorded):
    recorded.goldrun("check")
    recorded.write_config(models=["models/*.onnx"], sedes=3)
    for output in (recorded.goldrun("check", status=2), recorded.snakemake(status=2)):
        assert "config/config.yaml: unknown key 'sedes'. Did you mean 'seeds'?" in output
    assert "Could not run" in (recorded / "results/report/index.html").read_text()


def test_missing_config_error_suggests_init(workspace):
    assert "goldrun init" in workspace.goldrun("record", status=2)


@pytest.fixture(scope="module")
def degenerate_models(tmp_path_factory):
    """Return a checked workspace of models with unusable outputs, and the output of `record`."""
    workspace = Workspace(tmp_path_factory.mktemp("degenerate"))

    def save_unary_model(name, body, **weights):
        models.save(workspace / f"{name}.onnx", UNARY_MODEL.format(body), **weights)

    save_unary_model("nan", "z = Sub(x, x) y = Div(z, z)")
    save_unary_model("constant", "y = Sub(x, x)")
    save_unary_model("independent", "z = Sub(x, x) y = Add(z, w)", w=models.sample_normal(9))
    save_unary_model("random", "noise = RandomNormalLike(x) y = Add(x, noise)")
    models.save(
        workspace / "mismatched.onnx",
        "g (float[n] x) => (float[7, 11] y) { y = MatMul(w, x) }",
        w=models.sample_normal(7, 11, 1237),
    )
    entries = [
        "*.onnx",
        {"path": "nan.onnx", "name": "allowed", "outputs": {"y": {"allow_nan": True}}},
        {"path": "nan.onnx"},
        {"path": "random.onnx"},
        {"path": "random.onnx", "name": "unseeded", "reference": {"runtime": "onnx-reference"}},
        {"path": "mismatched.onnx", "dims": {"n": 3}},
    ]
    workspace.write_config(models=entries, seeds=2)
    record_output = workspace.goldrun("record", status=1)
    workspace.goldrun("check", status=1)
    return workspace, record_output


@pytest.mark.parametrize(
    "expected_message",
    [
        pytest.param("'y' is entirely NaN", id="nan"),
        pytest.param("The likely node is 'noise' (RandomNormalLike)", id="nondeterministic"),
        pytest.param("'x': {shape: [3], range: [", id="invalid_input"),
        pytest.param("constant y is constant", id="constant"),
        pytest.param("independent y is the same for every case", id="input_independent"),
    ],
)
def test_record_reports_degenerate_model(degenerate_models, expected_message):
    _, record_output = degenerate_models
    assert expected_message in record_output


def test_only_degenerate_models_with_valid_goldens_pass(degenerate_models):
    workspace, _ = degenerate_models
    passed_models = {row["model"] for row in workspace.read_rows(status="identical")}
    assert passed_models == {"allowed", "random", "constant", "independent"}


def test_summary_lists_constant_output(degenerate_models):
    workspace, _ = degenerate_models
    assert workspace.read_rows("summary.csv", model="constant")[0]["weak"] == "y is constant"


def test_setting_for_unknown_input_is_a_config_error(workspace):
    models.write_dense(workspace / "m.onnx")
    workspace.write_config(models=[{"path": "m.onnx", "inputs": {"xx": {"fill": 1}}}])
    assert "no input 'xx'. Did you mean 'x'?" in workspace.goldrun("record", status=2)


def test_named_case_becomes_stale_when_its_file_changes(recorded):
    np.savez(recorded / "photo.npz", x=models.sample_normal(5, 8))
    entry = {"path": "models/a.onnx", "cases": {"photo": "photo.npz"}}
    recorded.write_config(models=[entry], seeds=0)
    recorded.goldrun("record")
    recorded.goldrun("check")
    assert [(row["case"], row["shape"]) for row in recorded.read_rows()] == [("photo", "[5, 4]")]
    np.savez(recorded / "photo.npz", x=models.sample_normal(6, 8))
    recorded.goldrun("check", status=1)
    assert recorded.read_statuses() == {"stale"}


def test_shared_models_pass_and_their_faulty_candidates_fail(workspace):
    entries = []
    for model_path in sorted(find_shared_input("cases").glob("*/model.onnx")):
        entry = {"path": str(model_path), "name": model_path.parent.name, "targets": ["same"]}
        candidate_path = model_path.with_name("candidate.onnx")
        if candidate_path.exists():
            entry |= {"variants": {"candidate": str(candidate_path)}, "targets": None}
        entries.append(entry)
    workspace.write_config(models=entries, targets={"same": {}, "candidate": {}})
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    assert workspace.read_statuses(target="same") == {"identical"}
    summary_rows = workspace.read_rows("summary.csv", target="candidate")
    assert [row["status"] for row in summary_rows] == ["fail"] * 5
    assert {row["golden_inf"] for row in workspace.read_rows(model="masked_logits")} == {"1"}


def test_model_selection_preserves_cached_results_of_other_models(recorded):
    recorded.goldrun("check")
    assert "Only a selection" in recorded.goldrun("check", "--model", "a", "--forceall")
    assert {row["model"] for row in recorded.read_rows()} == {"a"}
    recorded.goldrun("check")
    case_count = sum(len(recorded.read_manifest(model)["cases"]) for model in "ab")
    assert len(recorded.read_rows()) == case_count
    assert recorded.count_inferences() == 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        pytest.param(["--model", "zz"], "no model matches", id="unknown_model"),
        pytest.param(["a"], "--model", id="positional_model"),
        pytest.param(["--cores", "0"], "1 or more", id="zero_cores"),
    ],
)
def test_invalid_check_arguments_are_rejected(recorded, arguments, expected_message):
    assert expected_message in recorded.goldrun("check", *arguments, status=2)


def test_renamed_model_error_names_previous_goldens(recorded):
    (recorded / "models/a.onnx").rename(recorded / "models/c.onnx")
    assert "If it was 'a', rename" in recorded.goldrun("check", status=1)


def test_help_imports_no_slow_library(workspace):
    workspace.env["PYTHONPROFILEIMPORTTIME"] = "1"
    lines = workspace.goldrun("--help").splitlines()
    imported_modules = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported_modules
    assert not imported_modules & {"numpy", "h5py", "onnx", "onnxruntime", "snakemake", "pydantic"}
