"""Outputs above the memory limit are spilled to disk, and produce the same goldens."""

import tracemalloc

import pytest
from support.models import save
from support.noise import create_runnable

from goldrun.comparison import scale
from goldrun.comparison.tolerance import Policy
from goldrun.config.loading import load_project
from goldrun.pipeline.record import recorder, reference
from goldrun.pipeline.record.tasks import RecordTask
from goldrun.runtimes.worker import WorkerCache
from goldrun.storage.case_specs import NEW_EDGE_CASES, CaseSpec
from goldrun.storage.factory import open_store
from goldrun.tensors import values

OUTPUT_BYTES = 1200 * 1000 * 4
OUTER_PRODUCT = """g (float[1200, 1] a, float[1, 1000] b) => (float[1200, 1000] y) {
    s = Mul(a, b) y = Neg(s)
}"""


@pytest.fixture
def record_model(workspace, monkeypatch):
    monkeypatch.chdir(workspace / "")
    monkeypatch.setattr(values, "BLOCK_SIZE", 10_000)
    monkeypatch.setattr(scale, "MAX_SLICED_ELEMENTS", 10_000)

    def record_model(store_name, max_in_memory_bytes):
        for module in (recorder, reference):
            monkeypatch.setattr(module, "MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
        path = save(workspace / "m.onnx", OUTER_PRODUCT)
        workspace.write_config(models=["m.onnx"])
        (model,) = load_project(None).models
        cases = [
            *(CaseSpec(f"seed-{seed}", "key", seed) for seed in range(2)),
            CaseSpec(NEW_EDGE_CASES, "key"),
        ]
        task = RecordTask(
            model,
            create_runnable(path),
            model.get_runtime_config(model.reference),
            None,
            Policy(),
            cases,
        )
        store = open_store(workspace / store_name)
        with WorkerCache() as workers, store.begin_change("record") as transaction:
            reference_runner = reference.Reference(task, workers, workspace / "")
            case_recorder = recorder.Recorder(reference_runner, transaction, store, restoring=True)
            results, _ = case_recorder.record_cases(report_progress=lambda: None)
            transaction.commit(case.edit for case in results if case.edit)
        return results

    return record_model


def test_spilled_outputs_give_identical_goldens_with_one_case_in_memory(workspace, record_model):
    assert len(record_model("in-memory", 10**9)) > 3
    tracemalloc.start()
    try:
        record_model("spilled", 1000)
        assert tracemalloc.get_traced_memory()[1] < 1.9 * OUTPUT_BYTES
    finally:
        tracemalloc.stop()
    expected_hashes = workspace.hash_tensor_files("in-memory")
    assert expected_hashes
    assert workspace.hash_tensor_files("spilled") == expected_hashes
    assert not list((workspace / "").glob("outputs-*"))


def test_nondeterminism_is_detected_in_spilled_outputs(record_model, monkeypatch):
    original_run, call_indices = reference.Reference.run, iter(range(100))

    def run_nondeterministically(self, inputs):
        (output,) = original_run(self, inputs)
        output.array[-1, -1] += next(call_indices)
        return [output]

    monkeypatch.setattr(reference.Reference, "run", run_nondeterministically)
    results = record_model("goldens", 1000)
    assert results and all(
        "the same input gave two results" in result.message for result in results
    )
