"""Tests of the commands that maintain the store: approve, record, verify, prune and calibrate."""

import json
import os
import shutil

import numpy as np
import pytest
import yaml
from support import models
from support.workspace import Workspace, find_shared_input

BASE_CONFIG = {"models": ["models/*.onnx"], "seeds": 3}
TWO_TARGETS = {"x": {}, "y": {}}
# The outputs of `write_dense` are empty or zero in these cases, whatever its weights are.
WEIGHT_INDEPENDENT_CASES = {"edge-batch-0", "edge-zeros"}


def list_cases(workspace, model):
    return set(workspace.read_manifest(model)["cases"])


def count_weight_dependent_cases(workspace, model):
    return len(list_cases(workspace, model) - WEIGHT_INDEPENDENT_CASES)


def copy_workspace(source, destination):
    return Workspace(shutil.copytree(source.path, destination, dirs_exist_ok=True))


@pytest.fixture(scope="module")
def failed_once(recorded_once, tmp_path_factory):
    workspace = copy_workspace(recorded_once, tmp_path_factory.mktemp("failed"))
    models.write_dense(workspace / "models/a.onnx", scale=2)
    workspace.goldrun("check", status=1)
    return workspace


@pytest.fixture
def failed(failed_once, workspace):
    """Return a workspace whose last check failed because the weights of model a changed."""
    return copy_workspace(failed_once, workspace.path)


@pytest.fixture(scope="module")
def failed_on_two_targets_once(recorded_once, tmp_path_factory):
    workspace = copy_workspace(recorded_once, tmp_path_factory.mktemp("two_targets"))
    workspace.write_config(**BASE_CONFIG, targets=TWO_TARGETS)
    models.write_dense(workspace / "models/a.onnx", scale=2)
    workspace.write("models/b.onnx", "corrupt")
    workspace.goldrun("check", status=1)
    return workspace


@pytest.fixture
def failed_on_two_targets(failed_on_two_targets_once, workspace):
    """Return a workspace in which model a failed and model b had an error, on targets x and y."""
    return copy_workspace(failed_on_two_targets_once, workspace.path)


def run_rejected_approval(workspace, *arguments):
    """Assert that `approve` exits with status 2 and changes no golden, and return its output."""
    hashes = workspace.hash_goldens()
    output = workspace.goldrun("approve", *arguments, status=2)
    assert workspace.hash_goldens() == hashes
    return output


def test_approve_without_check_is_rejected(recorded):
    models.write_dense(recorded / "models/a.onnx", scale=2)
    assert "no check" in run_rejected_approval(recorded, "--all", "--reason=x")


@pytest.mark.parametrize(("option", "missing"), [("--reason=x", "--all"), ("--all", "--reason")])
def test_approve_without_required_option_is_rejected(failed, option, missing):
    assert missing in run_rejected_approval(failed, option)


def test_approve_dry_run_prints_differences_and_changes_nothing(failed):
    before = failed.hash_goldens()
    assert "max abs" in failed.goldrun("approve", "--all", "--dry-run")
    assert failed.hash_goldens() == before


def test_approve_replaces_goldens_and_undo_restores_them(failed):
    before = failed.hash_tensor_files()
    changed_count = count_weight_dependent_cases(failed, "a")

    output = failed.goldrun("approve", "--model=a", "--reason=new weights")
    assert f"Replaced {changed_count} goldens" in output
    assert "Nothing to approve" in failed.goldrun("approve", "--all", "--reason=again")
    (entry,) = failed.read_manifest("a")["log"]
    assert entry["reason"] == "new weights"
    assert entry["who"]
    assert len(entry["cases"]) == changed_count
    failed.goldrun("check")
    assert failed.read_statuses() == {"identical"}
    assert failed.count_inferences() == 0

    failed.goldrun("approve", "--undo")
    assert failed.hash_tensor_files() == before
    assert "nothing to undo" in failed.goldrun("approve", "--undo", status=2)
    failed.goldrun("check", status=1)


def test_approve_with_ambiguous_target_is_rejected(failed_on_two_targets):
    assert "name one --target" in run_rejected_approval(
        failed_on_two_targets, "--all", "--reason=r"
    )


def test_approve_of_error_status_is_rejected(failed_on_two_targets):
    output = run_rejected_approval(failed_on_two_targets, "--all", "--target=x", "--reason=r")
    assert "it is `error`" in output


def test_approve_rejects_only_the_target_whose_dump_changed(failed_on_two_targets):
    workspace = failed_on_two_targets
    workspace.write("results/dumps/x/a/seed-0.h5", "other")
    output = run_rejected_approval(workspace, "--model=a", "--target=x", "--reason=r")
    assert "seed-0.h5 changed since the check" in output
    assert "Replaced" in workspace.goldrun("approve", "--model=a", "--target=y", "--reason=r")


def test_approve_after_target_change_is_rejected(failed_on_two_targets):
    workspace = failed_on_two_targets
    workspace.write_config(**BASE_CONFIG, targets=TWO_TARGETS | {"y": {"optimization": "none"}})
    output = run_rejected_approval(workspace, "--model=a", "--target=y", "--reason=r")
    assert "changed since the check" in output


def test_approve_after_model_change_is_rejected(failed_on_two_targets):
    workspace = failed_on_two_targets
    models.write_dense(workspace / "models/a.onnx", scale=3)
    output = run_rejected_approval(workspace, "--model=a", "--target=y", "--reason=r")
    assert "changed since the check" in output


def test_approve_all_rejects_unchecked_models_and_skips_xfail_models(recorded):
    recorded.write_config(models=[{"path": "models/a.onnx", "xfail": "wrong"}, "models"], seeds=3)
    for name in "ab":
        models.write_dense(recorded / f"models/{name}.onnx", scale=2)
    recorded.goldrun("check", "--model=b", status=1)
    assert "did not run a" in run_rejected_approval(recorded, "--all", "--reason=r")

    recorded.goldrun("check", status=1)
    output = recorded.goldrun("approve", "--all", "--failed", "--reason=r")
    assert "Skipped xfail" in output
    assert f"Replaced {count_weight_dependent_cases(recorded, 'b')} goldens" in output
    assert recorded.read_manifest("a")["log"] == []


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv to drop root's capabilities")
def test_unwritable_case_directory_aborts_approve_before_commit(failed):
    (failed / "goldens/a/seed-2").chmod(0o555)
    if os.geteuid() == 0:
        failed.prefix = ("setpriv", "--bounding-set=-dac_override")
    assert "Permission denied" in run_rejected_approval(failed, "--all", "--reason=r")
    failed.goldrun("check", status=1)
    assert len(failed.read_rows(status="fail")) == count_weight_dependent_cases(failed, "a")


def test_undo_with_missing_backup_is_rejected(recorded):
    models.write_dense(recorded / "models/a.onnx", scale=2)
    recorded.goldrun("record", "--replace", "--all", "--reason=r")
    recorded.write("goldens/.goldrun/replaced/README", "user file")
    (backup_directory,) = recorded.path.glob("goldens/.goldrun/replaced/*/old/a")
    (backup_directory / "seed-1/expected.h5").unlink()
    assert "nothing was undone" in run_rejected_approval(recorded, "--undo")
    shutil.rmtree(backup_directory)
    assert "nothing was undone" in run_rejected_approval(recorded, "--undo")


def test_undo_restores_damaged_golden(recorded):
    recorded.write("goldens/a/seed-0/expected.h5", "damaged")
    before = recorded.hash_tensor_files()
    recorded.goldrun("record", "--replace", "--model=a", "--reason=r")
    assert "Undid the replace" in recorded.goldrun("approve", "--undo")
    assert recorded.hash_tensor_files() == before


def test_stale_goldens_are_replaced_only_with_replace_flag(recorded):
    before, case_count = recorded.hash_tensor_files(), len(list_cases(recorded, "a"))
    entries = ["models/b.onnx", {"path": "models/a.onnx", "dims": {"batch": 9}}]
    recorded.write_config(models=entries, seeds=3)
    assert "Stale" in recorded.goldrun("record")
    assert "other inputs" in recorded.goldrun("record", "--replace", "--dry-run")
    assert recorded.hash_tensor_files() == before

    output = recorded.goldrun("record", "--replace", "--reason=larger")
    assert f"Replaced {case_count} goldens" in output
    recorded.goldrun("check")
    recorded.goldrun("approve", "--undo")
    assert recorded.hash_tensor_files() == before


def test_recorded_bytes_do_not_depend_on_core_or_shard_count(workspace):
    models.save(
        workspace / "m.onnx",
        "g (float[n, 600] x) => (float[n, 600] y) { y = MatMul(x, w) }",
        w=models.sample_normal(600, 600),
    )
    workspace.write_config(models=["m.onnx"], seeds=600)
    assert "in 1 shard" in workspace.goldrun("record", "--cores", "1")
    single_shard_hashes = workspace.hash_tensor_files()
    shutil.rmtree(workspace / "goldens")
    assert "in 1 shard" not in workspace.goldrun("record", "--cores", "4")
    assert workspace.hash_tensor_files() == single_shard_hashes
    assert sum(case.startswith("seed-") for case in list_cases(workspace, "m")) == 600


def test_record_restores_missing_files_only_if_hashes_match_manifest(recorded):
    before = recorded.hash_goldens()
    for case_directory in (recorded / "goldens").glob("*/*/"):
        if case_directory.parent.name in ("a", "b"):
            shutil.rmtree(case_directory)
    models.write_dense(recorded / "models/b.onnx", seed=5, scale=2)
    assert "but the manifest has" in recorded.goldrun("record", status=1)
    changed_cases = list_cases(recorded, "b") - WEIGHT_INDEPENDENT_CASES
    unrestorable_prefixes = tuple(f"b/{case}/" for case in changed_cases)
    assert recorded.hash_goldens() == {
        name: digest
        for name, digest in before.items()
        if not name.startswith(unrestorable_prefixes)
    }


def test_record_without_manifest_does_not_overwrite_files(recorded):
    before = recorded.hash_tensor_files()
    case_count = len(list_cases(recorded, "a")) + len(list_cases(recorded, "b"))
    changed_count = count_weight_dependent_cases(recorded, "b")
    for manifest in (recorded / "goldens").glob("*/manifest.json"):
        manifest.unlink()
    models.write_dense(recorded / "models/b.onnx", seed=5, scale=2)
    output = recorded.goldrun("record", status=1)
    assert f"{case_count - changed_count} recorded, {changed_count} not recorded" in output
    assert recorded.hash_tensor_files() == before


def test_record_adds_layers_only_to_reproducible_goldens(recorded):
    before = recorded.hash_tensor_files()
    recorded.write_config(models=[{"path": "models", "layers": True}], seeds=3)
    models.write_dense(recorded / "models/b.onnx", seed=5, scale=2)
    assert "layers cannot be added" in recorded.goldrun("record", status=1)
    after = recorded.hash_tensor_files()
    expected_files = {f"a/{case}/layers.h5" for case in list_cases(recorded, "a")}
    expected_files |= {f"b/{case}/layers.h5" for case in WEIGHT_INDEPENDENT_CASES}
    assert after.keys() - before.keys() == expected_files
    assert before.items() <= after.items()


def test_verify_regenerate_reproduces_every_file(recorded):
    before, file_count = recorded.hash_goldens(), len(recorded.hash_tensor_files())
    output = recorded.goldrun("verify", "--regenerate", "--cores", "1")
    assert f"{file_count} of {file_count} regenerated" in output
    assert recorded.hash_goldens() == before


def test_verify_regenerate_reports_changed_model(recorded):
    before, file_count = recorded.hash_goldens(), len(recorded.hash_tensor_files())
    identical_count = file_count - count_weight_dependent_cases(recorded, "a")
    models.write_dense(recorded / "models/a.onnx", scale=2)
    output = recorded.goldrun("verify", "--regenerate", status=1)
    assert f"{identical_count} of {file_count} regenerated" in output
    assert "model: " in output
    assert recorded.hash_goldens() == before


def test_numpy_version_is_stored_and_named_when_regenerated_inputs_differ(recorded):
    manifest = recorded.read_manifest("a")
    for recording in manifest["recordings"].values():
        assert recording["numpy"] == np.__version__
        recording["numpy"] = "1.0.0"
    manifest["cases"]["seed-0"]["input"] = "0" * 64  # as if that version had another stream
    recorded.write("goldens/a/manifest.json", json.dumps(manifest))
    (recorded / "goldens/a/seed-0/input.h5").unlink()
    assert f"NumPy 1.0.0, now {np.__version__}" in recorded.goldrun("record", status=1)
    output = recorded.goldrun("verify", "--regenerate", "--model=a", status=1)
    assert f"NumPy: 1.0.0 -> {np.__version__}" in output


def test_verify_reports_damaged_and_missing_files(recorded):
    recorded.write("goldens/a/seed-0/input.h5", "damaged")
    (recorded / "goldens/b/seed-1/expected.h5").unlink()
    output = recorded.goldrun("verify", status=1)
    assert "input.h5" in output
    assert "is damaged" in output
    assert "is missing" in output


def test_files_without_manifest_fail_verify_and_are_not_pruned(recorded):
    (recorded / "goldens/b/manifest.json").unlink()
    before = recorded.hash_tensor_files()
    assert "b/manifest.json" in recorded.goldrun("verify", "--model=b", status=1)
    assert "Nothing to prune" in recorded.goldrun("prune", "--delete")
    assert recorded.hash_tensor_files() == before


def test_prune_deletes_unconfigured_cases_and_undo_restores_them(recorded):
    before = recorded.hash_tensor_files()
    removed_count = len(list_cases(recorded, "b")) + 1  # and seed-2 of model a
    recorded.write_config(models=["models/a.onnx"], seeds=2)
    user_file = recorded.write("goldens/notes/README", "user file")
    assert "no such model" in recorded.goldrun("verify")
    assert f"remove {removed_count} cases" in recorded.goldrun("prune")
    assert recorded.hash_tensor_files() == before

    recorded.goldrun("prune", "--delete")
    retained_files = {name for name in before if not name.startswith(("b/", "a/seed-2/"))}
    assert recorded.hash_tensor_files().keys() == retained_files
    assert user_file.exists()
    assert not (recorded / "goldens/b").exists()

    recorded.goldrun("approve", "--undo")
    assert recorded.hash_tensor_files() == before
    recorded.goldrun("verify")


@pytest.mark.parametrize("command", ["check", "record", "verify", "prune"])
def test_newer_manifest_format_is_rejected(recorded, command):
    recorded.write("goldens/a/manifest.json", '{"format": 99, "cases": "elsewhere"}')
    assert "has format 99" in recorded.goldrun(command, status=2)


def test_path_traversal_in_manifest_case_name_is_rejected(recorded):
    manifest = recorded.read_manifest("a")
    manifest["cases"]["../../models"] = manifest["cases"]["seed-0"]
    recorded.write("goldens/a/manifest.json", json.dumps(manifest))
    recorded.goldrun("prune", "--delete")
    assert "invalid case name" in recorded.goldrun("check", status=1)
    assert (recorded / "models/a.onnx").exists()


def test_read_only_store_allows_check_and_verify_but_not_record(recorded, mounting):
    script = 'mount --bind goldens goldens && mount -o remount,ro,bind goldens && exec "$@"'
    recorded.prefix = (*mounting, "sh", "-c", script, "sh")
    recorded.goldrun("check")
    recorded.goldrun("verify", "--regenerate")
    recorded.write_config(**BASE_CONFIG | {"seeds": 4})
    assert "Read-only file system" in recorded.goldrun("record", status=2)


def test_calibrate_proposes_tolerances_that_pass(workspace):
    pytest.importorskip("ai_edge_litert")
    mobilenet_path = find_shared_input("models", "mobilenet_v1_0.25_128_quant.tflite")
    dense_path = models.write_dense(workspace / "m.onnx")
    targets = {kernels: {"kernels": kernels} for kernels in ("reference", "optimized")}
    targets["default"] = {}
    workspace.write_config(models=[str(mobilenet_path), str(dense_path)], targets=targets)
    config_text = (workspace / "config/config.yaml").read_text()
    output = workspace.goldrun("calibrate")
    assert "4 times the largest noise" in output
    assert "default tolerance is enough" in output
    assert "would mean little" in output
    assert (workspace / "config/config.yaml").read_text() == config_text

    workspace.write_config(**yaml.safe_load(output), targets=targets)
    workspace.goldrun("record")
    workspace.goldrun("check")
    assert "pass" in workspace.read_statuses(target="reference")
