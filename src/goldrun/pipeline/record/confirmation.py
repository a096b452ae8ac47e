"""Confirmation of goldens whose Python reference has changed source files."""

from collections.abc import Callable

from msgspec.structs import replace

from goldrun.pipeline.record.quality import describe_mismatch
from goldrun.pipeline.record.reference import Reference
from goldrun.pipeline.record.tasks import RecordedCase
from goldrun.storage.reading import read_case_tensors
from goldrun.storage.sources import hash_opened_files
from goldrun.storage.store import Edit, GoldenStore


def confirm_goldens(
    reference: Reference, store: GoldenStore, report_progress: Callable[[], object]
) -> list[RecordedCase]:
    """Rerun each case, and return it as stale, or as confirmed with an edit of its sources."""
    task, model = reference.task, reference.task.model.name
    policy, reproduced = task.policy.with_default_tolerance(), {}
    for case in task.cases:
        assert case.golden is not None
        inputs, expected = read_case_tensors(store, model, case.name, case.golden)
        if not describe_mismatch(expected, reference.run(inputs), policy):
            reproduced[case.name] = case.golden
        report_progress()
    opened = hash_opened_files(sorted(reference.session.sources), task.sources)
    recordings = store.read_manifest(model).recordings
    cases = {case.name: RecordedCase(model, case.name, "stale") for case in task.cases}
    for name, golden in reproduced.items():
        recording = replace(recordings[golden.recording], sources=task.sources, opened=opened)
        edit = Edit(model, name, golden, golden, recording, manifest_only=True)
        cases[name] = RecordedCase(model, name, "confirmed", edit=edit)
    return list(cases.values())
