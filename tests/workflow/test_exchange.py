"""Tests of `goldrun import`, `goldrun export` and `goldrun run`."""

import shutil
import struct

import h5py
import numpy as np
import pytest
from support import models, tflite
from support.workspace import Workspace, find_shared_input

from goldrun.api import assert_matches, load

TYPED_LAYOUTS = ("onnx-test", "nnpackage", "h5", "npz")
MODELS_WITHOUT_RAW_FORM = ("zipmap", "string_output")
BOOL_AND_BFLOAT16_MODEL = """g (bool[n, m] p, bfloat16[3] h) => (bool[n, m] q, bfloat16[3] k) {
    q = Not(p)
    k = Identity(h)
}"""


def list_numeric_models(exported):
    return [
        str(exported / "dense.onnx"),
        str(exported / "types.onnx"),
        str(find_shared_input("models", "split_concat.tflite")),
        str(find_shared_input("models", "simple_32_in_32_out.tflite")),
    ]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Return a workspace with goldens of many dtypes, exported in each of TYPED_LAYOUTS."""
    pytest.importorskip("ai_edge_litert")
    workspace = Workspace(tmp_path_factory.mktemp("exported"))
    models.write_dense(workspace / "dense.onnx")
    models.save(workspace / "types.onnx", BOOL_AND_BFLOAT16_MODEL)
    non_numeric_models = [
        {"path": str(find_shared_input("cases", name, "model.onnx")), "name": name}
        for name in MODELS_WITHOUT_RAW_FORM
    ]
    workspace.write_config(models=list_numeric_models(workspace) + non_numeric_models, seeds=11)
    workspace.goldrun("record")
    for layout in TYPED_LAYOUTS:
        workspace.goldrun("export", layout)
    return workspace


@pytest.mark.parametrize("layout", TYPED_LAYOUTS)
def test_export_and_import_round_trip_is_byte_identical(exported, workspace, layout):
    shutil.copytree(exported / "config", workspace / "config")
    workspace.goldrun("import", layout, exported / "export" / layout)
    assert workspace.hash_tensor_files() == exported.hash_tensor_files()


def test_raw_round_trip_is_byte_identical_and_passes_check(exported, workspace):
    shutil.copytree(exported / "goldens", workspace / "goldens")
    workspace.write_config(models=list_numeric_models(exported), seeds=0)
    workspace.goldrun("export", "raw")
    shutil.rmtree(workspace / "goldens")
    workspace.goldrun("import", "raw", "export/raw")
    assert workspace.hash_tensor_files() == {
        name: digest
        for name, digest in exported.hash_tensor_files().items()
        if not name.startswith(MODELS_WITHOUT_RAW_FORM)
    }
    workspace.goldrun("check")
    assert len(workspace.read_rows(model="dense")) == len(exported.read_manifest("dense")["cases"])


def test_raw_export_of_map_output_is_rejected(exported):
    assert "no raw form" in exported.goldrun("export", "raw", "--model=zipmap", status=1)


def test_run_reproduces_test_case_of_exported_nnpackage(exported, workspace):
    package = exported / "export/nnpackage/split_concat"
    model_path, input_path = package / "split_concat.tflite", package / "metadata/tc/input.h5"
    workspace.goldrun("run", model_path, "--load", input_path, "--dump", "out.h5")
    assert_matches(package / "metadata/tc/expected.h5", workspace / "out.h5")


@pytest.fixture
def onnx_test_project(workspace):
    """Return a workspace whose model has ONNX test data in its directory, and no goldens."""
    shutil.copytree(find_shared_input("cases", "initializer_as_input"), workspace / "case")
    entry = {"path": "case/model.onnx", "variants": {"other": "case/candidate.onnx"}}
    workspace.write_config(models=[entry], seeds=0, targets={"same": {}, "other": {}})
    return workspace


def test_onnx_test_data_is_imported_once_and_never_overwritten(onnx_test_project):
    workspace = onnx_test_project
    assert "Imported 1 case" in workspace.goldrun("import", "onnx-test")
    assert "1 unchanged" in workspace.goldrun("import", "onnx-test")
    workspace.goldrun("check", status=1)
    assert [(row["target"], row["case"], row["status"]) for row in workspace.read_rows()] == [
        ("other", "test_data_set_0", "fail"),
        ("same", "test_data_set_0", "identical"),
    ]

    before = workspace.hash_goldens()
    output_path = workspace / "case/test_data_set_0/output_0.pb"
    output_path.chmod(0o644)
    output_path.write_bytes(output_path.read_bytes()[:-1] + b"\x01")
    assert "never replaces" in workspace.goldrun("import", "onnx-test", status=1)
    assert workspace.hash_goldens() == before


def test_import_without_matching_files_is_an_error(onnx_test_project):
    assert "found no" in onnx_test_project.goldrun("import", "h5", status=2)


def test_test_case_inside_nnpackage_is_imported_and_passes(workspace):
    tflite.write_nnpackage(workspace / "add")
    (workspace / "add/metadata/tc").mkdir()
    for name, value in (("input", 1), ("expected", 3)):
        with h5py.File(workspace / f"add/metadata/tc/{name}.h5", "w") as file:
            file["value/0"] = np.array([value], ">f4")
    workspace.write_config(models=["add"], seeds=0)
    workspace.goldrun("import", "nnpackage")
    workspace.goldrun("check")


def read_csv_bytes(directory, prefix):
    """Return the raw bytes of the CSV file `prefix`_DTYPE.csv in `directory`."""
    path = next(directory.glob(f"{prefix}*"))
    dtype = path.stem.rpartition("_")[2]
    return np.loadtxt(path, dtype, delimiter=",").tobytes()


def test_seanet_reproduces_published_outputs_from_each_raw_form(workspace):
    pytest.importorskip("ai_edge_litert")
    model_directory = find_shared_input("models", "seanet")
    for name in ("conv0", "quantize0"):
        input_bytes = read_csv_bytes(model_directory, f"{name}_input")
        expected_bytes = read_csv_bytes(model_directory, f"{name}_golden")
        data_directory = workspace / "data" / name
        data_directory.mkdir(parents=True)
        (data_directory / "a.input").write_bytes(input_bytes)
        (data_directory / "a.output").write_bytes(expected_bytes)
        for file_name, output_index in (("b.dump", 3), ("c.dump", 0)):
            header = struct.pack("=I2i", 2, 0, output_index)
            (data_directory / file_name).write_bytes(header + input_bytes + expected_bytes)
    targets = {kernels: {"kernels": kernels} for kernels in ("reference", "optimized", "xnnpack")}
    workspace.write_config(models=[str(model_directory)], seeds=0, targets=targets)
    workspace.goldrun("import", "raw", "--from", "data")
    workspace.goldrun("check")
    assert len(workspace.read_rows(status="identical")) == 18


def read_tensor_bytes(path):
    return load(path)[0].array.tobytes()


def test_run_writes_every_dump_format(recorded):
    case_directory = recorded / "goldens/a/seed-2"
    output = recorded.goldrun(
        "run", "models/a.onnx", "--seed", "2", "--dump", "y.h5", "--dump-input", "x.h5",
        "--dump:raw", "y", "--dump:concat", "y.bin", "--dump:tflite_run", "xy.bin", "--runs", "3",
    )  # fmt: skip
    assert "prepare" in output
    assert "median of 3" in output
    assert (recorded / "x.h5").read_bytes() == (case_directory / "input.h5").read_bytes()
    assert (recorded / "y.h5").read_bytes() == (case_directory / "expected.h5").read_bytes()
    input_bytes = read_tensor_bytes(recorded / "x.h5")
    output_bytes = read_tensor_bytes(recorded / "y.h5")
    assert (recorded / "y.0").read_bytes() == (recorded / "y.bin").read_bytes() == output_bytes
    header = struct.pack("=I2i", 2, 0, 0)
    assert (recorded / "xy.bin").read_bytes() == header + input_bytes + output_bytes


@pytest.mark.parametrize(
    ("option", "path"), [("--load", "x.h5"), ("--load:raw", "x"), ("--input", "x.0")]
)
def test_run_reads_each_input_format(recorded, option, path):
    case_directory = recorded / "goldens/a/seed-2"
    shutil.copy(case_directory / "input.h5", recorded / "x.h5")
    (recorded / "x.0").write_bytes(read_tensor_bytes(recorded / "x.h5"))
    recorded.goldrun("run", "a", option, path, "--set", "optimization=none", "--dump", "y.h5")
    assert_matches(case_directory / "expected.h5", recorded / "y.h5")


def test_run_dump_to_golden_path_is_rejected(recorded):
    golden_path = recorded / "goldens/a/seed-2/expected.h5"
    assert "is a golden" in recorded.goldrun("run", "a", "--dump", golden_path, status=2)


def test_imported_seeds_become_stale_when_input_settings_change(recorded):
    recorded.goldrun("export", "npz")
    shutil.rmtree(recorded / "goldens")
    recorded.goldrun("import", "npz", "export/npz")
    recorded.write_config(models=[{"path": "models/a.onnx", "dims": {"batch": 64}}], seeds=3)
    assert "goldens but not in the config: b" in recorded.goldrun("check", status=1)
    stale_cases = {row["case"] for row in recorded.read_rows(status="stale")}
    assert stale_cases == {"seed-0", "seed-1", "seed-2"}
    # Imported edge cases are not in the config, so they have no input settings to compare.
    assert recorded.read_statuses() == {"stale", "identical"}
