"""Test edge cases from recording to pruning, and the search for valid inputs."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from support import models, tflite
from support.workspace import Workspace

from goldrun.api import load
from goldrun.config.input_settings import InputSettings
from goldrun.config.project import Model, Target
from goldrun.pipeline.plan.shards import Capacity, Workload, split_into_shards
from goldrun.runtimes.catalog import RuntimeConfig

SCORES = "g (float[batch, length] x) => (float[?, ?] y) {{ {} }}"
FAILING_CASES = {"edge-batch-1", "edge-sequence-1", "edge-sizes-1"}


def list_edge_cases(workspace, model):
    return {name for name in workspace.read_manifest(model)["cases"] if name.startswith("edge-")}


def write_softmax_config(workspace, **model_keys):
    entry = {"path": "m.onnx", "variants": {"faulty": "faulty.onnx"}} | model_keys
    targets = {"faulty": {}, "correct": {"optimization": "none"}, "loose": {"tolerance": "nnfw"}}
    workspace.write_config(models=[entry], seeds=2, targets=targets)


@pytest.fixture(scope="module")
def softmax(tmp_path_factory):
    """Record seeds and then edge cases of a model whose variant fails if a dimension is 1."""
    workspace = Workspace(tmp_path_factory.mktemp("softmax"))
    models.save(workspace / "m.onnx", SCORES.format("y = Softmax(x)"))
    models.save(workspace / "faulty.onnx", SCORES.format("flat = Squeeze(x) y = Softmax(flat)"))
    write_softmax_config(workspace, edges=False)
    workspace.goldrun("record")
    seed_hashes = workspace.hash_tensor_files()
    write_softmax_config(workspace)
    seeds_only_output = workspace.goldrun("check")
    workspace.goldrun("record")
    return SimpleNamespace(
        workspace=workspace, seed_hashes=seed_hashes, seeds_only_output=seeds_only_output
    )


@pytest.fixture
def softmax_copy(softmax, workspace):
    shutil.copytree(softmax.workspace.path, workspace.path, dirs_exist_ok=True)
    return workspace


def test_check_of_a_store_without_edge_cases_suggests_recording_them(softmax):
    notice = "No edge cases or multi-call cases recorded for 1 model: `goldrun record` adds them"
    assert notice in softmax.seeds_only_output


def test_recording_edge_cases_leaves_seed_files_unchanged(softmax):
    assert softmax.seed_hashes.items() < softmax.workspace.hash_tensor_files().items()


def test_defect_at_size_1_fails_only_the_matching_edge_cases(softmax_copy):
    workspace = softmax_copy
    assert "with extreme values on 'loose'" in workspace.goldrun("check", status=1)
    failed_cases = {row["case"] for row in workspace.read_rows(status="fail")}
    assert failed_cases == FAILING_CASES - {"edge-sizes-1"}
    assert [row["case"] for row in workspace.read_rows(status="error")] == ["edge-sizes-1"]
    assert workspace.read_statuses(name="summary.csv", target="faulty") == {"fail"}
    assert workspace.read_statuses(target="correct") <= {"identical", "pass"}
    extreme_rows = workspace.read_rows(case="edge-large")
    assert [row["target"] for row in extreme_rows] == ["faulty", "correct"]


def test_edges_pattern_that_matches_nothing_is_reported(softmax_copy):
    write_softmax_config(softmax_copy, edges=["edge-misspelt"])
    output = softmax_copy.goldrun("check")
    assert "any case: all edge cases (`edges` matches none of edge-" in output


def test_excluded_edge_cases_are_pruned_and_missing_once_included_again(softmax_copy):
    workspace = softmax_copy
    write_softmax_config(workspace, edges={"exclude": "edge-*-1"})
    workspace.goldrun("check")
    workspace.goldrun("prune", "--delete")
    assert not list_edge_cases(workspace, "m") & FAILING_CASES
    write_softmax_config(workspace)
    workspace.goldrun("check", status=1)
    assert {row["case"] for row in workspace.read_rows(status="missing")} == FAILING_CASES
    assert "3 recorded" in workspace.goldrun("record")


def test_deleted_edge_case_is_restored_and_all_files_regenerate(recorded):
    hashes = recorded.hash_tensor_files()
    shutil.rmtree(recorded / "goldens/a/edge-large")
    assert "1 restored" in recorded.goldrun("record")
    assert recorded.hash_tensor_files() == hashes
    output = recorded.goldrun("verify", "--regenerate")
    assert f"{len(hashes)} of {len(hashes)} regenerated" in output


def test_replacement_removes_obsolete_edge_cases_and_undo_restores_them(recorded):
    hashes, edge_case_metadata = recorded.hash_tensor_files(), recorded.read_manifest("a")["edges"]
    recorded.write_config(models=[{"path": "models/a.onnx", "dims": {"batch": 5}}], seeds=3)
    recorded.goldrun("check", status=1)
    assert recorded.read_statuses() == {"stale"}
    assert "removed" in recorded.goldrun("record", "--replace", "--reason=five rows")
    edge_cases = list_edge_cases(recorded, "a")
    assert "edge-batch-1" not in edge_cases and "edge-large" in edge_cases
    input_files = (recorded / "goldens/a").glob("*/input.h5")
    assert {load(path)[0].shape[0] for path in input_files} == {5}
    recorded.goldrun("check")
    recorded.goldrun("approve", "--undo")
    assert recorded.hash_tensor_files() == hashes
    assert recorded.read_manifest("a")["edges"] == edge_case_metadata


def test_inconclusive_edge_cases_are_dropped_with_a_reason(workspace):
    template = "g (float[4, 8] x) => (float[?, ?] y) {{ {} }}"
    models.save(workspace / "models/log.onnx", template.format("size = Abs(x) y = Log(size)"))
    models.save(workspace / "models/sine.onnx", template.format("y = Sin(x)"))
    graph = tflite.Model().graph()
    x, y = graph.input("x", [4, 8]), graph.tensor("y", [4])
    graph.op("REDUCE_MAX", [x, np.array([1], "i4")], y, ReducerOptions={})
    graph.output(y).save(workspace / "models/top.tflite")
    models.save(
        workspace / "models/hangs.onnx",
        """g (float[batch] x) => (float[batch] y) {
            size = Size(x)  is_one = Equal(size, one)  trips = Where(is_one, many, one)
            y = Loop(trips, yes, x) <body = step (int64 i, bool go, float[batch] a)
                => (bool on, float[batch] b) { on = Identity(go)  b = Sin(a) }>
        }""",
        one=np.int64(1),
        many=np.int64(2**62),
        yes=np.bool_(True),
    )
    workspace.write_config(models=["models", {"path": "models/hangs.onnx", "timeout": 3}], seeds=1)
    workspace.goldrun("record")
    for model, edge_case, reason in (
        ("log", "edge-zeros", "has infinities"),
        ("sine", "edge-huge", "ill-conditioned"),
        ("top", "edge-minus-infinity-row", "reference kernels disagree"),
        ("hangs", "edge-batch-1", "timed out"),
    ):
        assert reason in workspace.read_manifest(model)["edges"]["dropped"][edge_case]
        edge_cases = list_edge_cases(workspace, model)
        assert edge_case not in edge_cases and "edge-negative" in edge_cases
    workspace.goldrun("check")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """Record and check models for which the default inputs are invalid or insufficient."""
    workspace = Workspace(tmp_path_factory.mktemp("searched"))
    models.save(
        workspace / "models/frames.onnx",
        """g (float[?, ?] x, float[1, ?] state) => (float[?, ?] y) {
            first, rest = Split<axis=1>(x, sizes)  column = Transpose(state)
            y = Concat<axis=1>(first, column)
        }""",
        sizes=np.array([500, 12]),
    )
    models.save(
        workspace / "models/detector.onnx",
        "g (float[64] x) => (int64[1, ?] y) { mask = Greater(x, limit) y = NonZero(mask) }",
        limit=np.float32(100),
    )
    models.save(
        workspace / "models/branches.onnx",
        """g (float[4] x) => (float[4] y) {
            size = Abs(x)  total = ReduceSum<keepdims=0>(size)  never = Less(total, zero)
            y = If(never) <then_branch = a () => (float[4] p) { p = Neg(x) },
                           else_branch = b () => (float[4] q) { q = Sin(x) }>
        }""",
        zero=np.float32(0),
    )
    graph = tflite.Model().graph()
    shape, x = graph.input("shape", [4], "int32"), graph.input("x", [1, 2, 2, 1])
    y, options = graph.tensor("y", [1, 4, 4, 1]), {"strideW": 2, "strideH": 2}
    weights = models.sample_normal(1, 2, 2, 1)
    graph.op("TRANSPOSE_CONV", [shape, weights, x], y, TransposeConvOptions=options)
    graph.output(y).save(workspace / "models/up.tflite")
    init_output = workspace.goldrun("init", "models")
    workspace.write_config(models=["models"], seeds=4)
    workspace.goldrun("record")
    check_output = workspace.goldrun("check")
    return SimpleNamespace(workspace=workspace, init_output=init_output, check_output=check_output)


def test_input_search_finds_shapes_that_the_model_accepts(searched):
    input_files = (searched.workspace / "goldens/frames").glob("seed-*/input.h5")
    assert {load(path)[0].shape for path in input_files} == {(2, 512), (3, 512), (4, 512)}


def test_input_range_is_widened_until_the_output_is_not_empty(searched):
    input_specs = searched.workspace.read_manifest("detector")["recipes"]
    assert "brings 'y' to life" in json.dumps(input_specs)


def test_uncovered_branch_is_reported_by_init_and_check(searched):
    assert "possibly uncovered: a branch of 'y' (If)" in searched.init_output
    notice = "Not covered by any case: the then branch of 'y' (If) in branches"
    assert notice in searched.check_output
    (row,) = searched.workspace.read_rows("summary.csv", model="branches")
    assert row["unreached"] == "the then branch of 'y' (If)"


def test_edge_cases_of_one_model_stay_in_one_shard():
    target = Target("t", RuntimeConfig("onnxruntime"))
    model = Model("m", "m.onnx", (), InputSettings(), 600, target)
    workload = Workload(None, model, target, 30, 1, case_seconds=10.0, tail_case_count=13)
    shards = split_into_shards([workload], Capacity(8))
    case_slices = [case_slice for shard in shards for _, case_slice in shard]
    assert len(case_slices) > 2
    assert case_slices[-1].start <= 17 and case_slices[-1].stop == 30
