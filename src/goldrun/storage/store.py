"""The interface that every backend of the golden store implements. Must not import numpy."""

import errno
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct
from msgspec.structs import replace

from goldrun.base.errors import GoldrunError
from goldrun.base.hashes import compute_digest
from goldrun.storage.input_spec import InputSpec
from goldrun.storage.manifest import Action, Change, EdgeCaseList, Golden, Manifest, Recording

if TYPE_CHECKING:
    from goldrun.tensors.hdf5.read import TensorFile

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)

type Rejections = dict[tuple[str, str], str]  # error messages, by model and case


class MissingFileError(GoldrunError):
    """Raised when a file that the manifest lists is not in the store."""


class HashMismatchError(GoldrunError):
    """Raised when a stored file does not have the SHA-256 that the manifest lists."""


class Edit(Struct, frozen=True):
    """Describes the addition, replacement or removal of one golden."""

    model: str
    case: str
    before: Golden | None  # the edit applies only if the manifest still lists this
    after: Golden | None
    recording: Recording | None = None
    input_spec: InputSpec | None = None
    manifest_only: bool = False  # it moves no file, and is skipped if `before` is outdated

    def apply_to(self, manifest: Manifest) -> Golden | None:
        """Update `manifest`, and return the golden that it now lists for the case."""
        golden = self.after
        if golden is None:
            manifest.cases.pop(self.case, None)
            return None
        if self.recording:
            golden = replace(golden, recording=self.recording.compute_id())
            manifest.recordings.setdefault(golden.recording, self.recording)
        if self.input_spec:
            golden = replace(golden, recipe=compute_digest(self.input_spec)[:12])
            manifest.recipes[golden.recipe] = self.input_spec
        manifest.cases[self.case] = golden
        return golden


class Verification(Struct, frozen=True):
    """Holds the result of checking a store's files against its manifests."""

    file_count: int
    errors: list[tuple[str, str]]  # location and message
    has_interrupted_change: bool


class Transaction(Protocol):
    """Applies one atomic change to a store. Uncommitted staged files are discarded."""

    change: Change

    def stage_file(self, model: str, case: str, name: str) -> Path:
        """Return the temporary path to which the caller writes the file `name` of a case."""

    def commit(
        self,
        edits: Iterable[Edit],
        edge_case_lists: Mapping[str, EdgeCaseList | None] | None = None,
    ) -> Rejections:
        """Apply `edits` with their staged files, and set each model's list of edge cases.

        An edit that conflicts with the store's content is rejected alone if the action only adds
        goldens. For any other action it raises GoldrunError, and nothing changes.
        """


class GoldenStore(Protocol):
    """Stores manifests and tensor files, addressed by model, case and file name.

    Readers see a committed change completely, even if its writer was killed.
    """

    location: str  # for messages

    def list_models(self) -> list[str]:
        """Return the sorted names of the stored models."""

    def read_manifest(self, model: str) -> Manifest:
        """Read the manifest of `model`, which is empty if the model has no goldens."""

    def stat_golden(self, model: str, case: str) -> tuple[str, int]:
        """Return a stat key of the input and expected files, and the larger size in bytes.

        The key changes whenever either file does, and is empty if that cannot be guaranteed.
        Planning calls this for every case, so it reads no content. Raises MissingFileError.
        """

    def has_files(self, model: str, case: str, names: Iterable[str]) -> bool:
        """Return whether all files in `names` exist for the case, without reading them."""

    def open_tensor_file(self, model: str, case: str, name: str, sha256: str | None) -> TensorFile:
        """Open a file, and raise HashMismatchError unless its hash is `sha256`.

        None skips the verification, for content that is only displayed.
        """

    def copy_file(self, model: str, case: str, name: str, destination: Path) -> None:
        """Copy a file's bytes to `destination`, without verifying them."""

    def format_location(self, model: str, case: str, name: str) -> str:
        """Return a file's location for a message. It need not be a path."""

    def format_backup_location(self, change: Change) -> str:
        """Return, for a message, the location of the goldens that `change` displaced."""

    def list_rule_inputs(self, cases: Iterable[tuple[str, str]], name: str) -> list[str]:
        """Return the Snakemake inputs of a job that reads `name` of each (model, case)."""

    def list_model_rule_inputs(self, models: Iterable[str]) -> list[str]:
        """Return at most one Snakemake input per model, for a job with too many files to list."""

    def verify_files(self, models: list[str]) -> Verification:
        """Check the files of `models` against their hashes, and the store's own metadata."""

    def begin_change(self, action: Action, reason: str = "") -> AbstractContextManager[Transaction]:
        """Start a transaction, which is the only way to write goldens."""

    def recover_change(self) -> Change | None:
        """Complete and return the change of a writer that died after its commit, if any."""

    def undo_last_change(self, reason: str = "", dry_run: bool = False) -> tuple[Change, int]:
        """Revert the latest change that replaced or removed goldens and is not undone yet.

        Returns that change and its number of cases. Raises GoldrunError if there is none.
        """
