"""The `GoldenStore` in a local directory."""

import os
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.files import format_stat_key
from goldrun.base.hashes import hash_file, is_cacheable
from goldrun.storage.local.journal import verify_journals
from goldrun.storage.local.layout import Layout
from goldrun.storage.local.transaction import begin_transaction, recover_change
from goldrun.storage.local.undo import find_last_journal, undo_change
from goldrun.storage.manifest import (
    EXPECTED,
    INPUT,
    MANIFEST,
    Action,
    Change,
    Manifest,
    NewerFormatError,
    read_manifest,
)
from goldrun.storage.store import GoldenStore, MissingFileError, Transaction, Verification

if TYPE_CHECKING:
    from goldrun.tensors.hdf5.read import TensorFile


class LocalStore(GoldenStore):
    """Stores goldens in a directory. Per-case paths are str, as `Path` is several times slower."""

    def __init__(self, root: Path) -> None:
        self.location, self._layout = str(root), Layout(root)
        self._has_pending_change = self._layout.pending.exists()

    def list_models(self) -> list[str]:
        """Return the sorted model directory names, including those of a pending change."""
        parents = filter(Path.is_dir, (self._layout.root, self._layout.pending / "new"))
        names = {entry.name for parent in parents for entry in os.scandir(parent) if entry.is_dir()}
        return sorted(name for name in names if not name.startswith("."))

    def read_manifest(self, model: str) -> Manifest:
        # A writer may have committed and died since this store was opened.
        self._has_pending_change = self._layout.pending.exists()
        path = Path(self._resolve_path(model, MANIFEST))
        manifest = read_manifest(path)
        if self._has_pending_change and not path.exists():  # a live writer has just moved it
            return read_manifest(self._layout.root / model / MANIFEST)
        return manifest

    def stat_golden(self, model: str, case: str) -> tuple[str, int]:
        directory = self._resolve_path(model, case)
        try:
            input_stat = os.stat(f"{directory}/{INPUT}")  # noqa: PTH116
            expected_stat = os.stat(f"{directory}/{EXPECTED}")  # noqa: PTH116
        except OSError as error:
            raise MissingFileError(f"the golden {error.filename} is gone") from error
        size = max(input_stat.st_size, expected_stat.st_size)
        if is_cacheable(input_stat) and is_cacheable(expected_stat):
            return f"{format_stat_key(input_stat)} {format_stat_key(expected_stat)}", size
        return "", size

    def has_files(self, model: str, case: str, names: Iterable[str]) -> bool:
        directory = self._resolve_path(model, case)
        return all(os.path.exists(f"{directory}/{name}") for name in names)  # noqa: PTH110

    def open_tensor_file(self, model: str, case: str, name: str, sha256: str | None) -> TensorFile:
        from goldrun.storage.reading import open_golden  # planning must not import numpy

        return open_golden(self.format_location(model, case, name), sha256)

    def copy_file(self, model: str, case: str, name: str, destination: Path) -> None:
        shutil.copyfile(self.format_location(model, case, name), destination)

    def format_location(self, model: str, case: str, name: str) -> str:
        return f"{self._resolve_path(model, case)}/{name}"

    def format_backup_location(self, change: Change) -> str:
        return str(self._layout.replaced / change.id)

    def list_rule_inputs(self, cases: Iterable[tuple[str, str]], name: str) -> list[str]:
        return [self.format_location(model, case, name) for model, case in cases]

    def list_model_rule_inputs(self, models: Iterable[str]) -> list[str]:
        return [self._resolve_path(model, "") for model in models]

    def verify_files(self, models: list[str]) -> Verification:
        from concurrent.futures import ThreadPoolExecutor  # too slow to import in every job

        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            results = list(pool.map(self._verify_model, models))
        errors = [error for _, model_errors in results for error in model_errors]
        return Verification(
            sum(file_count for file_count, _ in results),
            errors + verify_journals(self._layout),
            self._layout.pending.exists(),
        )

    def begin_change(self, action: Action, reason: str = "") -> AbstractContextManager[Transaction]:
        return begin_transaction(self._layout, action, reason)

    def recover_change(self) -> Change | None:
        return recover_change(self._layout)

    def undo_last_change(self, reason: str = "", dry_run: bool = False) -> tuple[Change, int]:
        journal = find_last_journal(self._layout)
        if not dry_run:
            undo_change(self._layout, journal, reason or f"undo of: {journal.change.reason}")
        return journal.change, sum(map(len, journal.steps.values()))

    def _resolve_path(self, model: str, entry: str) -> str:
        """Return the path of a case's directory or a manifest, preferring a pending change's."""
        if self._has_pending_change:
            pending_path = self._layout.pending / "new" / model / entry
            if pending_path.exists():
                return str(pending_path)
        return f"{self.location}/{model}/{entry}"

    def _verify_model(self, model: str) -> tuple[int, list[tuple[str, str]]]:
        """Return the number of files that the model's manifest lists, and their errors."""
        manifest_path = Path(self._resolve_path(model, MANIFEST))
        try:
            cases = self.read_manifest(model).cases
        except NewerFormatError:
            raise
        except GoldrunError as error:
            return 0, [(str(manifest_path), str(error))]
        file_count, errors = 0, []
        if not manifest_path.exists() and any(map(_has_golden, manifest_path.parent.glob("*"))):
            errors.append((str(manifest_path), "is missing"))
        for case, golden in cases.items():
            for name, sha256 in golden.get_file_hashes().items():
                path = self.format_location(model, case, name)
                file_count += 1
                try:
                    if hash_file(Path(path)) != sha256:
                        errors.append((path, "is damaged or was edited"))
                except FileNotFoundError:
                    errors.append((path, "is missing"))
                except OSError as error:
                    errors.append((path, describe_error(error)))
        return file_count, errors


def _has_golden(directory: Path) -> bool:
    """Return whether `directory` contains both `input.h5` and `expected.h5`."""
    return (directory / INPUT).is_file() and (directory / EXPECTED).is_file()
