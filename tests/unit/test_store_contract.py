"""The contract of `GoldenStore`. To test another backend, add its location to `LOCATIONS`."""

import time
from pathlib import Path

import numpy as np
import pytest

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import hash_file
from goldrun.storage.factory import open_store
from goldrun.storage.manifest import EXPECTED, INPUT, LAYERS, EdgeCaseList, Golden, Recording
from goldrun.storage.store import Edit, HashMismatchError, MissingFileError
from goldrun.tensors.hdf5.write import write_values
from goldrun.tensors.values import Tensor

LOCATIONS = {"local": lambda tmp_path: tmp_path / "goldens"}
RECORDING = Recording("a reason", "m.onnx", "0" * 64, "1.0")


@pytest.fixture(params=LOCATIONS)
def location(request, tmp_path):
    return LOCATIONS[request.param](tmp_path)


@pytest.fixture
def store(location):
    return open_store(location)


def stage_case(transaction, case, value, before=None, model="m"):
    tensors = [Tensor(np.array([value], np.int64), "x")]
    paths = [transaction.stage_file(model, case, name) for name in (INPUT, EXPECTED)]
    golden = Golden(*(write_values(path, tensors) for path in paths))
    return Edit(model, case, before, golden, RECORDING)


def commit_case(store, case, value, action="record", model="m"):
    before = store.read_manifest(model).cases.get(case)
    with store.begin_change(action, f"set {value}") as transaction:
        assert not transaction.commit([stage_case(transaction, case, value, before, model)])
    return store.read_manifest(model).cases[case]


def read_expected_values(store):
    values = {}
    for case, golden in store.read_manifest("m").cases.items():
        (tensor,) = store.open_tensor_file("m", case, EXPECTED, golden.expected).read_values()
        values[case] = tensor.array.item()
    return values


def test_new_store_is_empty(store):
    assert store.list_models() == []
    assert store.read_manifest("m").cases == {}
    assert store.recover_change() is None


def test_commit_is_visible_to_a_store_that_was_opened_earlier(store, location):
    commit_case(open_store(location), "a", 1)
    commit_case(open_store(location), "a", 2, model="b")
    assert store.list_models() == ["b", "m"]
    assert read_expected_values(store) == {"a": 1}


def test_commit_links_the_golden_to_its_recording(store):
    golden = commit_case(store, "a", 1)
    assert store.read_manifest("m").recordings[golden.recording] == RECORDING


def test_staged_files_without_a_committed_edit_are_discarded(store):
    with store.begin_change("record") as transaction:
        stage_case(transaction, "abandoned", 1)
    with store.begin_change("record") as transaction:
        stage_case(transaction, "omitted", 2)
        transaction.commit([stage_case(transaction, "a", 3)])
    assert read_expected_values(store) == {"a": 3}
    assert not any(store.has_files("m", case, [INPUT]) for case in ("abandoned", "omitted"))


def test_edit_without_staged_files_is_an_error(store):
    with pytest.raises(GoldrunError), store.begin_change("record") as transaction:
        transaction.commit([Edit("m", "a", None, Golden("0" * 64, "0" * 64))])
    assert read_expected_values(store) == {}


@pytest.mark.parametrize("sha256", ["0" * 64, ""])
def test_opening_a_file_verifies_its_hash(store, sha256):
    commit_case(store, "a", 1)
    with pytest.raises(HashMismatchError) as raised:
        store.open_tensor_file("m", "a", INPUT, sha256)
    assert store.format_location("m", "a", INPUT) in str(raised.value)


def test_copy_has_the_stored_bytes(store, tmp_path):
    golden = commit_case(store, "a", 1)
    store.copy_file("m", "a", INPUT, tmp_path / "copy")
    assert hash_file(tmp_path / "copy") == golden.input
    assert store.stat_golden("m", "a")[1] == (tmp_path / "copy").stat().st_size


def test_missing_files_are_detected(store):
    commit_case(store, "a", 1)
    assert store.has_files("m", "a", [INPUT, EXPECTED])
    assert not store.has_files("m", "a", [INPUT, LAYERS])
    with pytest.raises(MissingFileError):
        store.stat_golden("m", "b")


def test_stat_key_changes_only_with_the_files(store):
    def wait_for_stat_key():
        deadline = time.monotonic() + 10
        while not (key := store.stat_golden("m", "a")[0]):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return key

    commit_case(store, "a", 1)
    first_key = wait_for_stat_key()
    commit_case(store, "b", 2)
    assert wait_for_stat_key() == first_key
    commit_case(store, "a", 3, "replace")
    assert wait_for_stat_key() != first_key


def test_rule_inputs_exist(store):
    commit_case(store, "a", 1)
    inputs = store.list_rule_inputs([("m", "a")], INPUT) + store.list_model_rule_inputs(["m"])
    assert all(Path(path).exists() for path in inputs)


def test_conflicting_addition_is_rejected_and_other_edits_are_committed(store):
    with store.begin_change("record") as transaction:
        edits = [stage_case(transaction, case, 1) for case in ("conflicting", "identical", "new")]
        commit_case(store, "conflicting", 2)
        commit_case(store, "identical", 1)
        assert list(transaction.commit(edits)) == [("m", "conflicting")]
    assert read_expected_values(store) == {"conflicting": 2, "identical": 1, "new": 1}


def test_conflicting_replacement_changes_nothing(store):
    goldens = {case: commit_case(store, case, 1) for case in "ab"}
    commit_case(store, "b", 2, "replace")
    with pytest.raises(GoldrunError), store.begin_change("replace") as transaction:
        transaction.commit([stage_case(transaction, case, 3, goldens[case]) for case in "ab"])
    assert read_expected_values(store) == {"a": 1, "b": 2}


def test_manifest_only_edit_is_skipped_if_its_golden_was_replaced(store):
    goldens = {case: commit_case(store, case, 1) for case in "ab"}
    commit_case(store, "b", 2, "replace")
    recording = Recording("confirmed", "m.onnx", "0" * 64, "1.0")
    with store.begin_change("record") as transaction:
        assert not transaction.commit(
            Edit("m", case, golden, golden, recording, manifest_only=True)
            for case, golden in goldens.items()
        )
    cases = store.read_manifest("m").cases
    assert [cases[case].recording for case in "ab"] == [
        recording.compute_id(),
        RECORDING.compute_id(),
    ]
    assert read_expected_values(store) == {"a": 1, "b": 2}


def test_edge_case_list_is_committed_without_edits(store):
    edge_case_list = EdgeCaseList("settings", ["edge-zeros"])
    with store.begin_change("record") as transaction:
        transaction.commit([], {"m": edge_case_list})
    assert store.read_manifest("m").edges == edge_case_list


def test_undo_reverts_replacements_in_reverse_order_but_no_addition(store):
    commit_case(store, "a", 1)
    for value in (2, 3):
        commit_case(store, "a", value, "replace")
    for value in (3, 2):
        change, case_count = store.undo_last_change()
        assert (change.reason, case_count) == (f"set {value}", 1)
        assert read_expected_values(store) == {"a": value - 1}
    with pytest.raises(GoldrunError, match="nothing to undo"):
        store.undo_last_change()


def test_dry_run_of_undo_changes_nothing(store):
    commit_case(store, "a", 1)
    commit_case(store, "a", 2, "approve")
    assert store.undo_last_change(dry_run=True)[0].action == "approve"
    assert read_expected_values(store) == {"a": 2}


def test_undo_restores_a_pruned_model(store):
    golden = commit_case(store, "a", 1)
    with store.begin_change("prune") as transaction:
        transaction.commit([Edit("m", "a", golden, None)])
    assert store.list_models() == []
    store.undo_last_change()
    assert store.read_manifest("m").cases == {"a": golden}
    assert read_expected_values(store) == {"a": 1}


def test_verification_reports_a_file_with_another_hash(store):
    with store.begin_change("record") as transaction:
        edit = stage_case(transaction, "a", 1)
        transaction.stage_file("m", "a", INPUT).write_bytes(b"corrupt")
        transaction.commit([edit])
    verification = store.verify_files(["m"])
    assert verification.file_count == 2
    assert list(dict(verification.errors)) == [store.format_location("m", "a", INPUT)]
