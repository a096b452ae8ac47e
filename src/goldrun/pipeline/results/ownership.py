"""Checks that distinguish goldrun's files in `results` from the user's, by their first bytes."""

import os
from collections.abc import Iterable
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.pipeline.results.directories import ResultsDirectory

HEAD_BYTES = 2048
REPORT_MARKERS = {
    "index.html": b"<title>goldrun: ",
    "results.csv": b"target,model,case,output,status,",
    "summary.csv": b"target,model,status,cases,",
    "operators.csv": b"target,op,dtype,models,",
    "junit.xml": b'name="goldrun"',
    "summary.md": b"# goldrun: ",
}
DUMP_MARKER = b"goldrun"  # the dataset that describes the tensors, which HDF5 lists early


class PathConflictError(GoldrunError):
    def __init__(self, path: Path | str) -> None:
        super().__init__(
            f"goldrun needs the path {path}, and did not write what is there. "
            "Move that away, or set `results` to another directory"
        )


def require_directories(results: ResultsDirectory) -> None:
    """Raise PathConflictError if `results` or its `work` exists but is not a directory."""
    for directory in (results.root, results.root / "work"):
        if os.path.lexists(directory) and not directory.is_dir():
            raise PathConflictError(directory)


def require_replaceable_report(results: ResultsDirectory) -> None:
    """Raise PathConflictError if writing the report would overwrite a user's file."""
    require_directories(results)
    for path in results.report_files:
        if _is_foreign(path, REPORT_MARKERS[path.name]):
            raise PathConflictError(path)


def require_replaceable_dump(path: Path | str) -> None:
    """Raise PathConflictError if `path` holds a user's file instead of a goldrun dump."""
    if _is_foreign(path, DUMP_MARKER):
        raise PathConflictError(path)


def clear_dump_path(path: Path | str) -> None:
    """Delete an earlier dump at `path`. Raise PathConflictError if another file is there."""
    if os.path.lexists(path):
        require_replaceable_dump(path)
        Path(path).unlink()


def get_dump_stat_key(path: str) -> int | None:
    """Return a key of the file's mtime and size, which survives a copy that preserves times."""
    try:
        status = os.stat(path)  # noqa: PTH116 - called for each case
    except OSError:
        return None
    return status.st_mtime_ns + status.st_size


def remove_dumps(paths: Iterable[Path | str]) -> None:
    """Delete those of `paths` that are goldrun dumps, and keep any other file."""
    for path in paths:
        if os.path.lexists(path) and not _is_foreign(path, DUMP_MARKER):
            Path(path).unlink(missing_ok=True)


def _is_foreign(path: Path | str, marker: bytes) -> bool:
    """Return whether `path` lacks `marker`. An empty file, as a killed job leaves, is goldrun's."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - called for each case
            head = file.read(HEAD_BYTES)
    except FileNotFoundError:
        return os.path.lexists(path)
    except IsADirectoryError, NotADirectoryError:
        return True
    return bool(head) and marker not in head
