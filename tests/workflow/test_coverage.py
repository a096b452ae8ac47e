"""Tests that only cases which ran can pass, and that an error affects only its own rows."""

import sys

import numpy as np
import pytest
from support import models
from support.workspace import ROOT, Workspace

BOARD_SCRIPT = str(ROOT / "tests/support/board.py")
BOARD_COMMAND = [sys.executable, BOARD_SCRIPT, "h5", "{model}", "{input}", "{output}"]
UNARY_MODEL = "g (float[9] x) => (float[?] y) {{ {} }}"
DETECTOR_MODEL = """g (float[9] x) => (float[?] y) {
    is_detected = Greater(x, threshold)
    y = Compress(x, is_detected)
}"""
# Faulty variants of `y = Neg(x)`, by the kind of failure that each causes.
FAULTY_MODELS = {
    "values": UNARY_MODEL.format("y = Abs(x)"),
    "nan": UNARY_MODEL.format("y = Sqrt(x)"),
    "shape": UNARY_MODEL.format("y = Concat<axis = 0>(x, x)"),
    "type": "g (float[9] x) => (double[9] y) { y = Cast<to = 11>(x) }",
    "outputs": "g (float[9] x) => (float[9] z) { z = Neg(x) }",
    "error": UNARY_MODEL.format("y = NoSuchOperator(x)"),
}


def read_seed_rows(workspace, **expected):
    return [row for row in workspace.read_rows(**expected) if row["case"].startswith("seed-")]


def test_model_or_case_deleted_from_glob_fails_until_excluded(recorded):
    (recorded / "data").mkdir()
    for name in ("cat", "dog"):
        np.savez(recorded / f"data/{name}.npz", x=models.sample_normal(2, 8))
    entry = {"path": "models/*.onnx", "cases": {"photo": "data/*.npz"}}
    recorded.write_config(models=[entry], seeds=3)
    recorded.goldrun("record")
    for name in ("models/b.onnx", "data/dog.npz"):
        (recorded / name).unlink()
    missing_count = len(recorded.read_manifest("b")["cases"]) + 1  # and photo-dog of model a
    assert f"a, b on default, {missing_count} cases" in recorded.goldrun("check", status=1)
    message = recorded.read_rows(model="b")[0]["message"]
    assert "models/b.onnx has goldens, but no longer exists" in message
    assert recorded.read_statuses(model="b") == {"missing"}
    assert recorded.read_statuses(case="photo-dog") == {"missing"}
    remaining_count = len(recorded.read_manifest("a")["cases"]) - 1
    assert len(recorded.read_rows(status="identical")) == remaining_count

    recorded.write_config(models=[entry | {"exclude": ["b.onnx", "dog.npz"]}], seeds=3)
    recorded.goldrun("check")


def test_deleted_model_that_config_does_not_match_is_only_reported(recorded):
    # Another config may share the store.
    (recorded / "models/b.onnx").unlink()
    recorded.write_config(models=["models/a.onnx"], seeds=3)
    assert "not in the config: b" in recorded.goldrun("check")


def write_xfail_config(workspace, xfail):
    variants = {kind: f"{kind}.onnx" for kind in FAULTY_MODELS}
    workspace.write_config(
        models=[{"path": "m.onnx", "variants": variants, "xfail": xfail}],
        targets={kind: {} for kind in FAULTY_MODELS},
        seeds=2,
        edges=False,  # infinite inputs would add a failure of kind `nan` to other variants
        explain=False,  # explaining six targets in each check would take several seconds
    )


def read_statuses_by_target(workspace):
    return {row["target"]: row["status"] for row in workspace.read_rows("summary.csv")}


@pytest.fixture(scope="module")
def faulty_targets(tmp_path_factory):
    """Return a recorded workspace with one target for each of FAULTY_MODELS."""
    workspace = Workspace(tmp_path_factory.mktemp("faulty_targets"))
    models.save(workspace / "m.onnx", UNARY_MODEL.format("y = Neg(x)"))
    for kind, text in FAULTY_MODELS.items():
        models.save(workspace / f"{kind}.onnx", text)
    write_xfail_config(workspace, "reason")
    workspace.goldrun("record")
    return workspace


def test_xfail_covers_only_wrong_values_by_default(faulty_targets):
    write_xfail_config(faulty_targets, "small numerical error")
    faulty_targets.goldrun("check", status=1)
    expected_statuses = dict.fromkeys(FAULTY_MODELS, "fail") | {"values": "xfail", "error": "error"}
    assert read_statuses_by_target(faulty_targets) == expected_statuses


def test_xfail_covers_listed_failure_kinds(faulty_targets):
    xfail = {kind: {"reason": "r", "covers": [kind, "values"]} for kind in FAULTY_MODELS}
    write_xfail_config(faulty_targets, xfail)
    faulty_targets.goldrun("check")
    assert read_statuses_by_target(faulty_targets) == dict.fromkeys(FAULTY_MODELS, "xfail")


def test_xfail_covers_only_listed_cases(faulty_targets):
    write_xfail_config(faulty_targets, {"values": {"reason": "r", "cases": ["seed-1"]}})
    faulty_targets.goldrun("check", status=1)
    assert faulty_targets.read_statuses(target="values", case="seed-0") == {"fail"}
    assert [row["case"] for row in faulty_targets.read_rows(status="xfail")] == ["seed-1"]


def test_output_that_is_empty_for_every_seed_requires_allow_empty(workspace):
    models.save(workspace / "never.onnx", DETECTOR_MODEL, threshold=np.float32(50))
    models.save(workspace / "rarely.onnx", DETECTOR_MODEL, threshold=np.float32(1.8))
    np.savez(workspace / "blank.npz", x=np.zeros(9, "f4"))
    # Without a configured range, `record` would search for one that makes the outputs non-empty.
    inputs = {"x": {"range": [-2, 2]}}
    entry = {"path": "never.onnx", "inputs": inputs, "cases": ["blank.npz"]}
    other_entry = {"path": "rarely.onnx", "inputs": inputs}
    workspace.write_config(models=[entry, other_entry])
    output = workspace.goldrun("record", status=1)
    assert "'y' is empty for every seed" in output
    recorded_count = len(workspace.read_manifest("rarely")["cases"]) + 1  # and the case blank
    assert f"{recorded_count} recorded, 8 not recorded" in output

    permissive_entry = entry | {"outputs": {"y": {"allow_empty": True}}}
    workspace.write_config(models=[permissive_entry, other_entry])
    workspace.goldrun("record")
    workspace.write_config(models=[entry, other_entry])
    workspace.goldrun("check", status=1)
    assert [row["status"] for row in read_seed_rows(workspace, model="never")] == ["error"] * 8
    assert workspace.read_statuses(model="never", case="blank") == {"identical"}
    element_counts = [int(row["elements"]) for row in read_seed_rows(workspace, model="rarely")]
    assert min(element_counts) == 0 < max(element_counts)


def test_result_is_not_cached_if_fingerprint_changes_during_check(recorded):
    script = recorded.write("swap.sh", 'test -e swap && echo new > firmware; exec "$@"')
    target = {"command": ["sh", str(script), *BOARD_COMMAND], "fingerprint": "firmware"}
    # The target starts an interpreter for each case.
    recorded.write_config(models=["models/a.onnx"], seeds=1, edges=False, targets={"t": target})
    swap_flag, inference_counts = recorded.write("swap", ""), []
    for _ in range(3):
        recorded.write("firmware", "old")
        recorded.goldrun("check")
        swap_flag.unlink(missing_ok=True)
        inference_counts.append(recorded.count_inferences())
    assert inference_counts == [1, 1, 0]


def test_changed_fingerprint_of_command_reference_is_reported(workspace):
    models.write_dense(workspace / "m.onnx")
    workspace.write("weights.pt", "old")
    reference = {"command": BOARD_COMMAND, "fingerprint": "weights.pt"}
    # The reference starts an interpreter for each case.
    workspace.write_config(models=["m.onnx"], seeds=1, edges=False, reference=reference)
    workspace.goldrun("record")
    assert "Changed since the goldens were recorded" not in workspace.goldrun("check")
    workspace.write("weights.pt", "retrained")
    assert "Changed since the goldens were recorded: m" in workspace.goldrun("check")
    assert "reference build" in workspace.read_rows("summary.csv")[0]["changed_since_recording"]


def test_missing_variant_invalid_case_and_offline_target_affect_only_their_rows(recorded):
    models.write_dense(recorded / "copies/a.onnx")
    recorded.write("bad.h5", "no tensors")
    entry = {"path": "models/*.onnx", "variants": {"copy": "copies/{stem}.onnx"}}
    offline_target = {"command": BOARD_COMMAND, "fingerprint": {"command": ["false"]}}
    recorded.write_config(
        models=[entry, {"path": "models/a.onnx", "cases": ["bad.h5"]}],
        seeds=3,
        targets={"default": {}, "copy": {}, "board": offline_target},
    )
    recorded.goldrun("check", status=1)
    passed_pairs = {(row["target"], row["model"]) for row in recorded.read_rows(status="identical")}
    assert passed_pairs == {("default", "a"), ("default", "b"), ("copy", "a")}
    assert recorded.read_statuses(target="board") == {"error"}
    assert recorded.read_statuses(case="bad") == {"error"}


def test_record_writes_all_errors_to_a_file_when_output_is_truncated(workspace):
    for index in range(12):
        workspace.write(f"zoo/m{index}.onnx", "no model")
    workspace.write_config(models=["zoo"], seeds=1)
    output = workspace.goldrun("record", status=1)
    error_path = workspace / output.partition("All are in ")[2].strip()
    assert error_path.read_text().count("is not a valid ONNX model") == 12
