"""Compatibility tests of projects written by released versions, archived by commit hash."""

import tarfile

import pytest
from support.workspace import ROOT

from goldrun.base.hashes import hash_file
from goldrun.storage.factory import open_store
from goldrun.storage.local.journal import read_journal

DIRECTORIES = (ROOT / "tests/released", ROOT.parent / "shared/released")
ARCHIVES = [archive for directory in DIRECTORIES for archive in sorted(directory.glob("*.tar.gz"))]


@pytest.fixture(params=ARCHIVES, ids=lambda path: "/".join(path.parts[-3:]))
def released(request, workspace):
    with tarfile.open(request.param) as archive:
        archive.extractall(workspace.path, filter="data")
    return workspace


def test_released_project_verifies_passes_and_keeps_history(released):
    golden_hashes = released.hash_goldens()
    run_paths = set((released / "history").glob("*/run.json"))
    assert run_paths
    released.goldrun("verify")
    released.goldrun("check")
    assert released.hash_goldens() == golden_hashes
    assert "xfail" in released.read_statuses()
    assert run_paths < set((released / "history").glob("*/run.json"))


def test_released_project_regenerates_byte_identical_inputs(released):
    store = open_store(released / "goldens")
    input_hashes = {
        released / "goldens" / model / case / "input.h5": golden.input
        for model in store.list_models()
        for case, golden in store.read_manifest(model).cases.items()
        if golden.recipe
    }
    assert input_hashes
    for path in input_hashes:
        path.unlink()
    released.goldrun("record")
    assert {path: hash_file(path) for path in input_hashes} == input_hashes


def test_released_approval_can_be_undone(released):
    store_directory = released / "goldens"
    journals = [read_journal(path) for path in (store_directory / ".goldrun/replaced").iterdir()]
    if not journals:
        assert "nothing to undo" in released.goldrun("approve", "--undo", status=2)
        return
    (approval,) = journals
    assert "Undid the approve" in released.goldrun("approve", "--undo")
    for model, steps in approval.steps.items():
        for case, step in steps.items():
            assert hash_file(store_directory / model / case / "expected.h5") == step.before.expected
    released.goldrun("verify")
