"""Staging and atomic commit of files in a local store."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.files import flush_to_disk
from goldrun.base.hashes import hash_file
from goldrun.base.host import generate_id, get_timestamp, get_user_at_host
from goldrun.base.leases import generate_lease_name, keep_lease_alive
from goldrun.base.names import validate_name
from goldrun.storage.local.journal import ADDITIVE_ACTIONS, JOURNAL, Journal, Step, roll_forward
from goldrun.storage.local.layout import Layout
from goldrun.storage.local.leases import acquire_write_lease, remove_abandoned_staging
from goldrun.storage.manifest import (
    MANIFEST,
    Action,
    Change,
    EdgeCaseList,
    Golden,
    Manifest,
    read_manifest,
)
from goldrun.storage.store import DISK_FULL_ERRNOS, Edit, Rejections, Transaction


class ConflictError(GoldrunError):
    """Raised when an edit would overwrite another writer's golden, or a user's file."""


@contextmanager
def begin_transaction(
    layout: Layout, action: Action, reason: str, undoes: str = ""
) -> Iterator[LocalTransaction]:
    """Yield a transaction with its own staging directory, after cleaning up for dead writers."""
    change = Change(generate_id(), action, get_user_at_host(), get_timestamp(), reason, undoes)
    directory = layout.staging / generate_lease_name()
    try:
        try:
            directory.mkdir(parents=True)
            remove_abandoned_staging(layout, now=directory.stat().st_mtime)
            layout.replaced.mkdir(exist_ok=True)
            gitignore = layout.private / ".gitignore"
            if not gitignore.exists() or not gitignore.stat().st_size:
                gitignore.write_text("*\n")
            recover_change(layout)
            with keep_lease_alive(directory):
                yield LocalTransaction(layout, directory, change)
        finally:
            shutil.rmtree(directory, ignore_errors=True)
    except OSError as error:
        fix = "Free some space" if error.errno in DISK_FULL_ERRNOS else "Fix that"
        pending_note = ""
        if layout.pending.exists():
            pending_note = " A committed change waits to be moved into place."
        raise GoldrunError(
            f"cannot write to the golden store {layout.root}: {describe_error(error)}. No golden "
            "is lost."
            f"{pending_note} {fix}, then give the same command again"
        ) from error


def recover_change(layout: Layout) -> Change | None:
    """Complete and return the change of a writer that died after its commit, if any."""
    if not layout.pending.exists():
        return None
    layout.staging.mkdir(exist_ok=True)
    layout.replaced.mkdir(exist_ok=True)
    with acquire_write_lease(layout, generate_lease_name()):
        return roll_forward(layout)


class LocalTransaction(Transaction):
    def __init__(self, layout: Layout, directory: Path, change: Change) -> None:
        self._layout, self._directory, self.change = layout, directory, change
        self._case_directories: dict[tuple[str, str], Path] = {}
        self._journal = Journal(change, {})
        self._rejections: Rejections = {}
        self.earlier_logs: dict[str, list[Change]] = {}  # for a model that an undo restores

    def stage_file(self, model: str, case: str, name: str) -> Path:
        return self.stage_directory(model, case) / name

    def stage_directory(self, model: str, case: str) -> Path:
        """Create and return the directory for the staged files of a case."""
        if (model, case) not in self._case_directories:
            path = (
                self._directory
                / "new"
                / validate_name(model, "model")
                / validate_name(case, "case")
            )
            path.mkdir(parents=True, exist_ok=True)
            self._case_directories[model, case] = path
        return self._case_directories[model, case]

    def commit(
        self,
        edits: Iterable[Edit],
        edge_case_lists: Mapping[str, EdgeCaseList | None] | None = None,
    ) -> Rejections:
        """Journal `edits` and apply them under the write lease; return the rejections."""
        edge_case_lists = edge_case_lists or {}
        edits_by_model: dict[str, list[Edit]] = {model: [] for model in edge_case_lists}
        for edit in edits:
            edits_by_model.setdefault(edit.model, []).append(edit)
        if not edits_by_model:
            return {}
        with acquire_write_lease(self._layout, self._directory.name):
            roll_forward(self._layout)
            for model, model_edits in edits_by_model.items():
                self._prepare_model(validate_name(model, "model"), model_edits, edge_case_lists)
            (self._directory / JOURNAL).write_bytes(msgspec.json.encode(self._journal))
            flush_to_disk(self._directory)
            self._directory.rename(self._layout.pending)
            roll_forward(self._layout)
        return self._rejections

    def _prepare_model(
        self, model: str, edits: list[Edit], edge_case_lists: Mapping[str, EdgeCaseList | None]
    ) -> None:
        """Stage the model's new manifest and a backup of the old one, and journal its steps."""
        stored = self._layout.root / model
        new, old = self._directory / "new" / model, self._directory / "old" / model
        if stored.is_symlink():
            raise GoldrunError(f"{stored} is a link, and goldrun never writes outside the store")
        manifest, is_stored = read_manifest(stored / MANIFEST), stored.exists()
        steps, is_modified = {}, False
        for edit in edits:
            if edit.manifest_only:
                if manifest.cases.get(edit.case) == edit.before:
                    edit.apply_to(manifest)
                    is_modified = True
                continue
            try:
                if step := self._prepare_case(stored / edit.case, new / edit.case, manifest, edit):
                    steps[edit.case] = step
            except ConflictError as error:
                if self.change.action not in ADDITIVE_ACTIONS:
                    raise GoldrunError(f"{error}. Nothing was changed") from error
                self._rejections[model, edit.case] = str(error)
        if model in edge_case_lists and edge_case_lists[model] != manifest.edges:
            manifest.edges = edge_case_lists[model]
            self._journal.relisted.append(model)
        elif not (steps or is_modified):
            shutil.rmtree(new, ignore_errors=True)
            return
        if self.change.action != "record":
            manifest.log = manifest.log or self.earlier_logs.get(model, [])
            manifest.log.append(msgspec.structs.replace(self.change, cases=list(steps)))
        new.mkdir(parents=True, exist_ok=True)
        for staged in new.iterdir():
            if staged.name not in steps:
                shutil.rmtree(staged)
        (new / MANIFEST).write_bytes(manifest.encode())
        _require_write_access(stored if is_stored else self._layout.root)
        if is_stored:
            old.mkdir(parents=True)
            if (stored / MANIFEST).exists():
                shutil.copyfile(stored / MANIFEST, old / MANIFEST)
        self._journal.steps[model] = steps

    def _prepare_case(
        self, stored: Path, staged: Path, manifest: Manifest, edit: Edit
    ) -> Step | None:
        """Apply `edit` to `manifest`. Return its step, or None if the same golden is stored."""
        current, after = manifest.cases.get(edit.case), edit.after
        if current != edit.before:
            is_identical = (
                current and after and current.get_file_hashes() == after.get_file_hashes()
            )
            if is_identical and self.change.action in ADDITIVE_ACTIONS:
                return None
            raise ConflictError(f"{stored} was changed by another command meanwhile. Run again")
        # An undo restores the earlier state, even a golden that lacked a file.
        names = after.get_file_hashes() if after and self.change.action != "undo" else ()
        if (after and not staged.is_dir()) or not all((staged / name).exists() for name in names):
            raise GoldrunError(
                f"the files staged for {stored} are gone, so nothing was written. A writer that "
                "is suspended for long is taken for dead. Give the same command again"
            )
        golden_files, user_files = _partition_files(stored, current, staged)
        _require_write_access(stored)
        sizes = {path.name: path.stat().st_size for path in golden_files if path.exists()}
        user_names = [path.name for path in user_files]
        return Step(edit.before, edit.apply_to(manifest), staged.exists(), sizes, user_names)


def _partition_files(
    stored: Path, golden: Golden | None, staged: Path
) -> tuple[list[Path], list[Path]]:
    """Return goldrun's files in `stored` and the user's. Raise if a user's would be overwritten.

    A file is goldrun's if `golden` lists it, or if `staged` has the same bytes under its name.
    """
    if stored.is_symlink() or stored.is_file():
        raise _create_overwrite_error(stored)
    golden_files, user_files = [], []
    for path in sorted(stored.iterdir()) if stored.exists() else ():
        staged_path = staged / path.name
        if golden and path.name in golden.get_file_hashes() and not path.is_dir():
            golden_files.append(path)
        elif not staged_path.exists():
            user_files.append(path)
        elif path.is_file() and staged_path.is_file() and hash_file(path) == hash_file(staged_path):
            golden_files.append(path)
        else:
            raise _create_overwrite_error(path)
    return golden_files, user_files


def _create_overwrite_error(path: Path) -> ConflictError:
    """Return the error for overwriting `path`, which no manifest lists as goldrun's."""
    return ConflictError(
        f"{path} is in the way, and no manifest shows that goldrun wrote it. "
        "Move it elsewhere, or restore the manifest that lists it"
    )


def _require_write_access(directory: Path) -> None:
    """Raise PermissionError if `directory` exists and is not writable.

    Call before the commit, which cannot be rolled back.
    """
    if directory.exists() and not os.access(directory, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(directory))
