"""Test rounding noise, repeats and per-target tolerances through the commands."""

import html
import re

import numpy as np
import pytest
import yaml
from support import models
from support.workspace import Workspace

CENTERED = """m (float[n, 64] x) => (float[n, 64] y) {{
    mean = ReduceMean({}, last)  y = Sub(x, mean) }}"""


def write_centering_models(workspace):
    """Write models and a variant that sum the terms of a mean in different orders.

    Return the config entries. Model "noisy" has inputs so large that rounding dominates.
    """
    last_axis, order = np.int64([1]), np.random.default_rng(0).permutation(64)
    shuffled = CENTERED.format("mixed").replace(
        "mean =", "mixed = Gather<axis = 1>(x, order) mean ="
    )
    for name in ("stable", "noisy"):
        models.save(workspace / f"{name}.onnx", CENTERED.format("x"), last=last_axis)
    models.save(workspace / "other.onnx", shuffled, last=last_axis, order=order)
    return [
        {
            "path": f"{name}.onnx",
            "inputs": {"x": {"range": [low, low + 2], "shape": [32, 64]}},
            "variants": {"other": "other.onnx"},
        }
        for name, low in (("stable", 1500), ("noisy", 1e5))
    ]


@pytest.fixture(scope="module")
def centering(tmp_path_factory):
    """Return a checked workspace, the output of its check, and the goldens' hashes before it."""
    workspace = Workspace(tmp_path_factory.mktemp("centering"))
    targets = {"other": {}, "threaded": {"threads": 2}}
    # The noise level depends on the configured input range, which edge cases would leave.
    workspace.write_config(
        models=write_centering_models(workspace), targets=targets, seeds=4, edges=False
    )
    workspace.goldrun("record")
    golden_hashes = workspace.hash_goldens()
    return workspace, workspace.goldrun("check", status=1), golden_hashes


def test_error_within_rounding_noise_passes_and_reports_its_margin(centering):
    workspace, output, _ = centering
    assert "Passed within the model's simulated rounding noise: 4 cases; the largest" in output
    assert workspace.read_statuses(model="stable", target="other") == {"pass"}
    for row in workspace.read_rows(model="stable", target="other"):
        assert 0 < float(row["noise_used"]) < 1
    run_output = workspace.goldrun("run", "stable", "--target=other", "--case=seed-0")
    assert "within this model's rounding" in run_output


def test_model_dominated_by_noise_is_inconclusive_unless_identical(centering):
    workspace, output, _ = centering
    assert "inconclusive: this model's rounding" in output
    assert workspace.read_statuses(model="noisy", target="other") == {"error"}
    assert workspace.read_statuses(target="threaded") == {"identical"}


def test_noise_simulation_leaves_the_goldens_unchanged(centering):
    workspace, _, golden_hashes = centering
    assert workspace.hash_goldens() == golden_hashes


def test_second_check_reruns_only_the_repeats_that_detect_races(centering):
    workspace, _, _ = centering
    workspace.goldrun("check", status=1)
    assert workspace.count_inferences() == 2 * 3


def count_extreme_cases(workspace):
    cases = workspace.read_manifest("m")["cases"].values()
    return sum(bool(case.get("edge", {}).get("extreme")) for case in cases)


def test_proposed_tolerance_ignores_extreme_edge_cases(workspace):
    text = "g (float[n, 8] x) => (float[n, 4] y) { y = MatMul(x, w) }"
    for name, scale in (("m", 1), ("scaled", 1.01)):
        models.save(workspace / f"{name}.onnx", text, w=models.sample_normal(8, 4) * scale)
    entry = {"path": "m.onnx", "variants": {"default": "scaled.onnx"}}
    workspace.write_config(models=[entry], seeds=2)
    workspace.goldrun("record")
    assert count_extreme_cases(workspace) > 0
    (proposed_keys,) = yaml.safe_load(workspace.goldrun("calibrate", "--target=default"))["models"]
    assert proposed_keys["outputs"]["y"]["tolerance_on"]["default"]["atol"] < 10
    workspace.write_config(models=[entry | proposed_keys], seeds=2)
    workspace.goldrun("check")


def read_affected_statuses(workspace, target):
    """Return the statuses on `target`, except of cases whose output is empty or all zeros."""
    rows = workspace.read_rows(target=target)
    return {row["status"] for row in rows if row["case"] not in ("edge-batch-0", "edge-zeros")}


def test_proposed_tolerances_pass_every_case_and_loosen_no_other_target(workspace):
    models.write_dense(workspace / "m.onnx")
    models.write_dense(workspace / "scaled.onnx", scale=1.01)
    entry = {"path": "m.onnx", "variants": {"a": "scaled.onnx", "b": "scaled.onnx"}}
    keys = {"targets": {"a": {}, "b": {}, "unmodified": {}}}
    workspace.write_config(models=[entry], **keys)
    workspace.goldrun("record")
    workspace.goldrun("check", status=1)
    page = html.unescape((workspace / "results/report/index.html").read_text())
    page_tolerance = yaml.safe_load(
        re.search(r"would pass with.*?(tolerance: \{.*?\})", page, re.DOTALL)[1]
    )
    (proposed_keys,) = yaml.safe_load(workspace.goldrun("calibrate", "--target=a"))["models"]
    workspace.write_config(models=[entry | proposed_keys], **keys)
    workspace.goldrun("check", status=1)
    assert read_affected_statuses(workspace, "a") == {"pass"}
    assert read_affected_statuses(workspace, "b") == {"fail"}
    entry["variants"]["b"] = {"path": "scaled.onnx"} | page_tolerance
    workspace.write_config(models=[entry], **keys)
    workspace.goldrun("check", status=1)
    assert read_affected_statuses(workspace, "a") == {"fail"}
    assert read_affected_statuses(workspace, "b") == {"pass"}
    # Only the extreme edge cases run, which target "a" skipped while it had a tolerance.
    assert workspace.count_inferences() == count_extreme_cases(workspace)
