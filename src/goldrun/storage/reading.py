"""Reading of golden tensors, verified against the hashes in the manifest."""

from functools import cached_property
from pathlib import Path

from goldrun.base.files import is_lfs_pointer
from goldrun.storage.manifest import EXPECTED, INPUT, Golden, Manifest
from goldrun.storage.store import GoldenStore, HashMismatchError
from goldrun.tensors.hdf5.read import TensorFile
from goldrun.tensors.values import Value


def open_golden(path: Path | str, sha256: str | None) -> TensorFile:
    """Open a tensor file, and verify its hash unless `sha256` is None."""
    file = TensorFile(path)
    if sha256 is not None and file.compute_sha256() != sha256:
        hint = "Restore it from version control, or delete it and run `goldrun record`"
        if file.path.stat().st_size < 200 and is_lfs_pointer(file.path.read_bytes()):
            hint = "It is a Git LFS pointer: run `git lfs pull`"
        raise HashMismatchError(
            f"the golden {path} is damaged or was edited: its hash is not the one in its "
            f"manifest. {hint}"
        )
    return file


def read_case_tensors(
    store: GoldenStore, model: str, case: str, golden: Golden
) -> tuple[list[Value], list[Value]]:
    """Read the verified inputs and expected outputs of a case."""
    return (
        store.open_tensor_file(model, case, INPUT, golden.input).read_values(),
        store.open_tensor_file(model, case, EXPECTED, golden.expected).read_values(),
    )


class StoredCases:
    """Provides the inputs and provenance of a model's goldens. Reads the manifest lazily."""

    def __init__(self, store: GoldenStore, model: str) -> None:
        self._store, self._model = store, model

    def read_inputs(self, case: str) -> list[Value]:
        """Read the stored inputs of `case`, verified against the manifest's hash."""
        sha256 = self.get_input_sha256(case)
        return self._store.open_tensor_file(self._model, case, INPUT, sha256).read_values()

    def get_input_sha256(self, case: str) -> str:
        """Return the hash that the manifest lists for the input file of `case`."""
        return self._manifest.cases[case].input

    def get_model_sha256(self, case: str) -> str:
        """Return the hash of the model that `case` was recorded from, or an empty string."""
        recording = self._manifest.recordings.get(self._manifest.cases[case].recording)
        return recording.model_sha256 if recording else ""

    def is_extreme(self, case: str) -> bool:
        """Return whether `case` is an edge case with extreme input values."""
        return self._manifest.cases[case].is_extreme

    @cached_property
    def _manifest(self) -> Manifest:
        """Return the model's manifest, which is read from the store on first use."""
        return self._store.read_manifest(self._model)
