"""Tests of importing tflite-micro's CSV files, and of replacing imported goldens."""

import shutil

import numpy as np
import pytest
from support import models
from support.workspace import find_shared_input


@pytest.fixture
def csv_project(workspace):
    """Return a workspace in which the model add0 has CSV files, and the model other has seeds."""
    text = "g (int16[2, 2] a, int16[2] b) => (int16[2, 2] y) { y = Add(a, b) }"
    models.save(workspace / "zoo/add0.onnx", text)
    models.write_dense(workspace / "zoo/other.onnx")
    workspace.write("zoo/add0_input0_int16.csv", "1,2,3,-4")
    workspace.write("zoo/add0_input1_int16.csv", "10,20")
    workspace.write("zoo/add0_golden_int16.csv", "11,22,13,16\r\n")
    entries = ["zoo/add0.onnx", {"path": "zoo/other.onnx", "seeds": 2}]
    workspace.write_config(models=entries, seeds=0)
    return workspace


def test_csv_round_trip_is_byte_identical_and_passes_check(csv_project):
    assert "Imported 1 case" in csv_project.goldrun("import", "csv")
    csv_project.goldrun("record")
    before = csv_project.hash_tensor_files()
    csv_project.goldrun("export", "csv")
    shutil.rmtree(csv_project / "goldens")
    csv_project.goldrun("import", "csv", "export/csv")
    assert csv_project.hash_tensor_files() == before
    csv_project.goldrun("check")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("11,22,13", "has 3 numbers, but 'y' is (2,2)"), ("11,22,13,70000", "should hold int16")],
    ids=["wrong_size", "out_of_range"],
)
def test_invalid_csv_file_is_rejected(csv_project, content, expected_message):
    csv_project.write("zoo/add0_golden_int16.csv", content)
    assert expected_message in csv_project.goldrun("import", "csv", status=1)


def test_published_seanet_csv_files_are_imported_and_pass(workspace):
    pytest.importorskip("ai_edge_litert")
    workspace.write_config(models=[str(find_shared_input("models", "seanet"))], seeds=0)
    assert "Imported 2 cases" in workspace.goldrun("import", "csv")
    workspace.goldrun("check")


def test_import_replace_changes_imported_goldens_but_not_recorded_ones(recorded):
    def write_case(case, output_value):
        case_directory = recorded / "data/a" / case
        case_directory.mkdir(parents=True, exist_ok=True)
        np.savez(case_directory / "inputs.npz", x=models.sample_normal(1, 8))
        np.savez(case_directory / "expected.npz", y=np.full((1, 4), output_value, "f4"))

    write_case("photo", 1)
    recorded.goldrun("import", "npz", "data")
    before = recorded.hash_tensor_files()
    write_case("photo", 2)
    write_case("seed-0", 2)
    assert "--reason" in recorded.goldrun("import", "npz", "data", "--replace", status=2)
    output = recorded.goldrun("import", "npz", "data", "--replace", "--reason=retrained", status=1)
    assert "1 replaced" in output
    assert "'seed-0' has a recorded golden" in output
    changed_files = {name for name, _ in recorded.hash_tensor_files().items() - before.items()}
    assert changed_files == {"a/photo/expected.h5"}
    recorded.goldrun("approve", "--undo")
    assert recorded.hash_tensor_files() == before
