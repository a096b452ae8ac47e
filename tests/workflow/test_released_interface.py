"""Compatibility tests of released import paths, CSV columns and manifest keys."""

import importlib
import tarfile

import pytest
from support.workspace import ROOT

DOCUMENTED_NAMES = {
    "goldrun.api": """
        Absent CheckResult Comparison GoldrunError Map Quantization Sequence Tensor Tolerance
        Verdict assert_matches check compare dump load
    """,
    "goldrun.base.package": "workflow_folder",
    "goldrun.runtimes.catalog": "RuntimeInfo",
    "goldrun.runtimes.offload": "Offload",
    "goldrun.runtimes.programs": "AbortedError",
    "goldrun.runtimes.protocol": "Load Runtime bind",
    "goldrun.tensors.values": "Tensor Value",
}
CSV_COLUMNS = {
    "results.csv": """
        target model case output status dtype shape elements mismatches max_abs mean_abs mse
        rel_l2 cosine tolerance_used message dump golden_nan golden_inf candidate_nan
        candidate_inf run_seconds host cpu offloaded fell_back device retries noise noise_used
        ties inconclusive unsteady cause
    """,
    "summary.csv": """
        target model status cases compared identical pass xfail missing stale fail error max_abs
        rel_l2 tolerance_used prepare_seconds run_seconds runtime version host cpu
        changed_since_recording weak node message offloaded fell_back retries cause op since
        unreached
    """,
    "operators.csv": """
        target op dtype models green fail no_load undecided affects
    """,
}


@pytest.mark.parametrize(("module_name", "names"), DOCUMENTED_NAMES.items())
def test_documented_names_can_be_imported(module_name, names):
    assert set(names.split()) <= set(dir(importlib.import_module(module_name)))


def test_csv_files_start_with_their_released_columns(recorded):
    recorded.goldrun("check")
    for file_name, column_names in CSV_COLUMNS.items():
        expected_columns = column_names.split()
        header = (recorded / "results/report" / file_name).read_text().splitlines()[0]
        assert header.split(",")[: len(expected_columns)] == expected_columns


def test_recording_again_stores_the_released_keys_and_input_hashes(workspace):
    with tarfile.open(ROOT / "tests/released/729ad7a.tar.gz") as archive:
        archive.extractall(workspace.path, filter="data")

    def read_manifest_keys(model):
        manifest = workspace.read_manifest(model)
        fields = ("input", "recipe", "settings", "edge", "seed", "calls")
        cases = {name: [*map(case.get, fields)] for name, case in manifest["cases"].items()}
        return cases, manifest["recipes"]

    model_names = ("dense", "twice")  # whose inputs do not depend on the processor
    released_keys = list(map(read_manifest_keys, model_names))
    (workspace / "goldens").rename(workspace / "released")
    workspace.goldrun("record")
    assert list(map(read_manifest_keys, model_names)) == released_keys
