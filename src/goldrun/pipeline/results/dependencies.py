"""Snapshots of the files that a worker loaded. A result is valid only while they are unchanged."""

import os
import platform
from collections.abc import Iterable
from pathlib import Path

import msgspec

from goldrun.base.hashes import FileCache, compute_digest
from goldrun.pipeline.results.directories import ResultsDirectory, load_record, save_record
from goldrun.pipeline.results.stages import Batch

LOADER_CACHE = "/etc/ld.so.cache"  # decides which file a library's name resolves to


class DependencySnapshots:
    """Saves snapshots, which map each path to its hash or to "", and checks them on this host."""

    def __init__(self, results: ResultsDirectory) -> None:
        self._directory = results.private / "dependencies"
        self.file_cache = FileCache(
            self._directory / f"hashes-{compute_digest(platform.node())}.msgpack"
        )
        self._is_current: dict[str, bool] = {}
        self._snapshot_ids: dict[frozenset[str], str] = {}

    def save_snapshot(self, paths: frozenset[str], loaded_after_ns: int) -> str:
        """Return the id of a snapshot of `paths`, or "" if one has changed since the given time.

        In that case the bytes on disk may not be the ones that the worker loaded.
        """
        if paths not in self._snapshot_ids:
            snapshot = {make_relative(path): self._hash_file(path) for path in paths}
            snapshot_id = ""
            if all(_get_change_time_ns(path) < loaded_after_ns for path in paths):
                snapshot_id = compute_digest(snapshot)
                save_record(self._directory / f"{snapshot_id}.msgpack", snapshot)
            self._snapshot_ids[paths] = snapshot_id
        return self._snapshot_ids[paths]

    def can_reuse(self, batch: Batch, run_key: str) -> bool:
        """Return whether `batch` ran with this host's `run_key` and its present libraries."""
        if not (run_key and batch.run_key == run_key and batch.info):
            return False
        return self._matches_files(batch.info.dependencies)

    def _matches_files(self, snapshot_id: str) -> bool:
        """Return whether every path in the snapshot still has its recorded content."""
        if snapshot_id not in self._is_current:
            try:
                snapshot = load_record(self._directory / f"{snapshot_id}.msgpack", dict[str, str])
                is_current = all(
                    self._hash_file(path) == sha256 for path, sha256 in snapshot.items()
                )
            except OSError, msgspec.DecodeError:
                is_current = False
            self._is_current[snapshot_id] = is_current
        return self._is_current[snapshot_id]

    def _hash_file(self, path: str) -> str:
        """Return the cached hash of `path`, or an empty string if it cannot be read."""
        try:
            return self.file_cache.get_hash(Path(path))
        except OSError:
            return ""


def list_library_paths(libraries: Iterable[str], variables: dict[str, str]) -> set[str]:
    """Return `libraries`, and the paths at which a new file would be loaded instead of one."""
    search_path = variables.get("LD_LIBRARY_PATH", "")
    directories = [directory or "." for directory in search_path.split(":")] if search_path else []
    paths = {LOADER_CACHE, *variables.get("LD_PRELOAD", "").replace(":", " ").split()}
    for library in libraries:
        paths.add(library)
        paths.update(f"{directory}/{Path(library).name}" for directory in directories)
    return paths


def make_relative(path: str) -> str:
    """Name a file in the project by its relative path, so that a copy refers to its own."""
    return path.removeprefix(f"{Path.cwd()}/")


def _get_change_time_ns(path: str) -> int:
    """Return when the file or the link to it last changed, or 0 if there is none."""
    try:
        return max(os.stat(path).st_ctime_ns, os.lstat(path).st_ctime_ns)  # noqa: PTH116
    except OSError:
        return 0
