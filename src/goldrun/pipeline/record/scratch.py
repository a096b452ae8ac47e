"""Comparison of the goldens in a run's scratch store with those in the project's store."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from goldrun.storage.case_specs import CALL_CASES
from goldrun.storage.manifest import EdgeCaseList, Manifest
from goldrun.storage.provenance import Difference, compare_recordings
from goldrun.storage.replacement import Proposal
from goldrun.storage.store import Edit, GoldenStore


@dataclass(frozen=True)
class RegeneratedCase:
    model: str
    case: str
    identical_file_count: int
    differing_files: list[str]
    description: str  # of the difference
    environment: list[Difference]


@dataclass(frozen=True)
class ScratchStore:
    scratch: GoldenStore
    project_store: GoldenStore

    def create_proposals(self, reason: str) -> list[Proposal]:
        """Propose each new golden, and the removal of each edge case that is no longer listed."""
        proposals = [self._create_proposal(*case, reason) for case in self._iterate_cases()]
        for model, edge_list in self.read_edge_case_lists().items():
            proposals += [
                Proposal(Edit(model, name, golden, None), self.scratch)
                for name, golden in self.project_store.read_manifest(model).cases.items()
                if golden.edge and name not in edge_list.names
            ]
        return proposals

    def read_edge_case_lists(self) -> dict[str, EdgeCaseList]:
        """Return, by model, the result of each edge-case search in the scratch store."""
        manifests = ((m, self.scratch.read_manifest(m)) for m in self.scratch.list_models())
        return {model: manifest.edges for model, manifest in manifests if manifest.edges}

    def compare_regenerated_cases(self) -> Iterator[RegeneratedCase]:
        """Yield, for each case, how its regenerated files differ from the stored ones."""
        for model, name, old, new in self._iterate_cases():
            before, after = old.cases[name], new.cases[name]
            old_hashes, new_hashes = before.get_file_hashes(), after.get_file_hashes()
            differing = [file for file in old_hashes if new_hashes.get(file) != old_hashes[file]]
            description, changes = "", []
            if differing:
                if old_recording := old.recordings.get(before.recording):
                    changes = compare_recordings(old_recording, new.recordings[after.recording])
                proposal = self._create_proposal(model, name, old, new, "")
                description = proposal.describe_difference(self.project_store)
            identical_count = len(old_hashes) - len(differing)
            yield RegeneratedCase(model, name, identical_count, differing, description, changes)

    def _iterate_cases(self) -> Iterator[tuple[str, str, Manifest, Manifest]]:
        """Yield (model, case, old manifest, new manifest) for each replaced or automatic case."""
        for model in self.scratch.list_models():
            old, new = self.project_store.read_manifest(model), self.scratch.read_manifest(model)
            replaced = [name for name in new.cases if name in old.cases]
            automatic = [
                name for name, case in new.cases.items() if case.edge or name in CALL_CASES
            ]
            for name in dict.fromkeys(replaced + automatic):
                yield model, name, old, new

    def _create_proposal(
        self, model: str, name: str, old: Manifest, new: Manifest, reason: str
    ) -> Proposal:
        """Return a proposal to replace the case's golden in `old` with the one in `new`."""
        golden = new.cases[name]
        recording = replace(new.recordings[golden.recording], why=reason)
        input_spec = new.recipes.get(golden.recipe)
        edit = Edit(model, name, old.cases.get(name), golden, recording, input_spec)
        return Proposal(edit, self.scratch)
