"""The history: one directory per check, of which the latest also store every pair's status."""

import os
import re
import shutil
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from goldrun.base.host import ID_PATTERN
from goldrun.config.project import RunOptions
from goldrun.pipeline.results.directories import ResultsDirectory
from goldrun.report.latest_statuses import LatestStatuses
from goldrun.report.runs import FORMAT_VERSION, PairEntry, Run

RUN_FILE, STATUSES_FILE = "run.json", "goldrun-standings.json"
GENERATED_FILES = ("index.html", "summary.md", STATUSES_FILE, RUN_FILE)
RUN_ID_PATTERN = re.compile(ID_PATTERN)
PARTIAL_NAME_PATTERN = re.compile(rf"\.{ID_PATTERN}\.partial")
MAX_TREND_RUNS = 30
MAX_STATUS_FILES = 5
MAX_PARTIAL_AGE_SECONDS = 24 * 3600


class ArchivedFiles(Struct):
    """The part of `run.json` that deleting a run needs, whatever its format version."""

    files: list[str] = []


def get_history_directory(options: RunOptions) -> Path:
    """Return the `history` option's path, or else a private directory in `results`."""
    return Path(options.history or ResultsDirectory(options.results).private / "history")


class History:
    """The runs up to `run_id`. If the `history` option is off, only the last run is stored."""

    def __init__(self, options: RunOptions, run_id: str) -> None:
        self._root = get_history_directory(options)
        self._max_runs = options.history_keep if options.history else 1
        self.run_directory = self._root / run_id if options.history else None
        directories = [path for path in self._list_run_directories() if path.name <= run_id]
        self._earlier_directories = [path for path in directories if path.name < run_id]
        self.latest_statuses = _load_latest_statuses(directories)

    def read_previous_run(self) -> Run | None:
        """Return the newest readable run before this one, or None if there is none."""
        return next(filter(None, map(_read_run, reversed(self._earlier_directories))), None)

    def read_recent_entries(
        self, pair_keys: Container[tuple[str, str]]
    ) -> list[tuple[str, list[PairEntry]]]:
        """Return the start time of each recent run, with its entries for `pair_keys`."""
        runs = filter(None, map(_read_run, self._earlier_directories[-MAX_TREND_RUNS:]))
        return [
            (run.started, [entry for entry in run.pairs if entry.key in pair_keys]) for run in runs
        ]

    def add_run(self, run: Run, texts: Mapping[str, str], source_paths: Mapping[str, Path]) -> None:
        """Store `run` with `texts` and copies of `source_paths`, by file name, and prune old runs.

        The directory appears atomically under a unique name, so concurrent runs need no lock.
        """
        if (self._root / run.id).exists():
            return
        partial = self._root / f".{run.id}.partial"
        partial.mkdir(parents=True, exist_ok=True)
        (partial / RUN_FILE).write_bytes(msgspec.json.encode(replace(run, files=[*source_paths])))
        (partial / STATUSES_FILE).write_bytes(
            msgspec.json.encode(self.latest_statuses.apply_run(run))
        )
        if self.run_directory:
            for name, text in texts.items():
                (partial / name).write_text(text, encoding="utf-8", errors="replace")
        for name, source_path in source_paths.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source_path, partial / name)
        partial.rename(self._root / run.id)
        self._prune_runs()

    def _prune_runs(self) -> None:
        """Delete old runs, old status files, and the partial directories of killed runs."""
        directories = self._list_run_directories()
        for directory in directories[: -self._max_runs]:
            _remove_run(directory)
        for directory in directories[:-MAX_STATUS_FILES]:
            (directory / STATUSES_FILE).unlink(missing_ok=True)
        for directory in self._root.glob(".*.partial"):
            with suppress(FileNotFoundError):
                is_expired = time.time() - directory.stat().st_mtime > MAX_PARTIAL_AGE_SECONDS
                if is_expired and PARTIAL_NAME_PATTERN.fullmatch(directory.name):
                    _remove_run(directory)

    def _list_run_directories(self) -> list[Path]:
        """Return the history's directories that contain a `run.json`, oldest first."""
        if not self._root.is_dir():
            return []
        names = sorted(filter(RUN_ID_PATTERN.fullmatch, os.listdir(self._root)))  # noqa: PTH208
        return [self._root / name for name in names if (self._root / name / RUN_FILE).exists()]


def _load_latest_statuses(directories: list[Path]) -> LatestStatuses:
    """Read the newest stored statuses, and apply the runs that they do not include."""
    stored = (_read_json(path / STATUSES_FILE, LatestStatuses) for path in reversed(directories))
    statuses = next(filter(None, stored), LatestStatuses())
    included_ids = set(statuses.runs)
    statuses.runs = [path.name for path in directories if path.name in included_ids]
    for path in directories:
        if path.name not in included_ids and (run := _read_run(path)):
            statuses = statuses.apply_run(run)
    return statuses


def _remove_run(directory: Path) -> None:
    """Delete goldrun's files in `directory`, and the directory unless it holds a user's file."""
    archived = _read_json(directory / RUN_FILE, ArchivedFiles) or ArchivedFiles()
    root = directory.resolve()
    for path in (root / name for name in (*archived.files, *GENERATED_FILES)):
        if path.parent.resolve().is_relative_to(root):
            path.unlink(missing_ok=True)
            with suppress(OSError):
                if path.parent != root:
                    path.parent.rmdir()
    with suppress(OSError):
        directory.rmdir()


def _read_run(directory: Path) -> Run | None:
    """Return the run in `directory`, or None if it is unreadable or has a newer format."""
    run = _read_json(directory / RUN_FILE, Run)
    return run if run and run.format <= FORMAT_VERSION else None


def _read_json[T](path: Path, content_type: type[T]) -> T | None:
    """Return `path` decoded as `content_type`, or None if it is unreadable or invalid."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=content_type)
    return None
