"""Track which of the user's files a function reads while it loads and runs."""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from goldrun.base.package import PACKAGE
from goldrun.runtimes.functions import CHECKPOINT_SUFFIXES, find_named_files, list_checkpoint_files

WEIGHT_SUFFIXES = CHECKPOINT_SUFFIXES | {".bin"}
IGNORED_DIRECTORY_NAMES = {"site-packages", "dist-packages", "__pycache__"}
SYSTEM_DIRECTORIES = {Path("/", name) for name in ("dev", "etc", "proc", "run", "sys", "usr")}
_active_trackers: list["SourceTracker"] = []


class SourceTracker:
    """Collect the files that Python imports or opens, and those that the user's code names."""

    def __init__(self) -> None:
        self._is_read_only: dict[str, bool] = {}
        self._model_stem = ""
        self._sources: list[str] = []
        self._listed_counts = (-1, -1)  # of opened files and modules, when `_sources` was made

    def start_model(self, model_path: str) -> None:
        """Discard the files that are named after the previous model, and retain all others.

        The function may have cached what it read for an earlier model, and not read it again.
        """
        previous_stem, self._model_stem = self._model_stem, Path(model_path).stem
        if previous_stem != self._model_stem:
            self._is_read_only = {
                path: is_read_only
                for path, is_read_only in self._is_read_only.items()
                if previous_stem not in {Path(path).stem, Path(path).parent.name}
            }
        self._listed_counts = (-1, -1)

    @contextmanager
    def track(self) -> Iterator[None]:
        """Record every file that Python opens inside the block."""
        _install_audit_hook()
        _active_trackers.append(self)
        try:
            yield
        finally:
            _active_trackers.pop()

    def record_open(self, path: str, flags: int) -> None:
        """Record that `path` was opened, and whether `flags` mark it as written."""
        is_read_only = not flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC)  # np.memmap uses O_RDWR
        self._is_read_only[path] = is_read_only and self._is_read_only.get(path, True)

    def list_sources(self, model_path: str) -> list[str]:
        """Return the user's files, without the model and without those that were written."""
        counts = len(self._is_read_only), len(sys.modules)
        if counts != self._listed_counts:
            written = [path for path, read_only in self._is_read_only.items() if not read_only]
            excluded = set(map(_make_absolute, [model_path, *written]))
            self._sources = sorted(map(str, self._find_sources() - excluded))
            self._listed_counts = counts
        return self._sources

    def _find_sources(self) -> set[Path]:
        """Return the user's opened or imported files, and the files that those refer to."""
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        names = [*self._is_read_only, *(module.get("__file__") for module in modules)]
        paths = {
            _make_absolute(name) for name in names if isinstance(name, str) and _is_user_path(name)
        }
        paths = {path for path in paths if path.is_file()}
        # Native code bypasses the audit hook, so add the files that the source names, and the
        # weights beside a config.
        for path in list(paths):
            if path.suffix == ".py":
                paths.update(map(_make_absolute, filter(_is_user_path, find_named_files(path))))
            elif path.name == "config.json":
                checkpoint = list_checkpoint_files(path.parent)
                paths.update(file for file in checkpoint if file.suffix in WEIGHT_SUFFIXES)
        return paths


def _is_user_path(name: str) -> bool:
    """Return False for a file that belongs to an installed package, to Python or to the system."""
    if not IGNORED_DIRECTORY_NAMES.isdisjoint(name.split(os.sep)):  # noqa: PTH206
        return False
    return _get_ignored_directories().isdisjoint(_make_absolute(name).parents)


@functools.cache
def _get_ignored_directories() -> set[Path]:
    """Return goldrun, the stdlib, and the system directories that do not contain the project."""
    system_directories = SYSTEM_DIRECTORIES - {Path.cwd(), *Path.cwd().parents}
    return {PACKAGE, Path(sysconfig.get_path("stdlib")), *system_directories}


@functools.cache
def _install_audit_hook() -> None:
    """Register the hook that reports file opens to trackers, once per process."""
    sys.addaudithook(_handle_audit_event)  # an audit hook cannot be removed


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Pass the path and flags of an `open` event to the innermost active tracker."""
    if event == "open" and _active_trackers and not isinstance(arguments[0], int):
        path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 - runs on every import
        _active_trackers[-1].record_open(path, arguments[2])


def _make_absolute(name: str) -> Path:
    """Return an absolute path with symlinks unresolved, since latest.pt may be retargeted."""
    return Path(os.path.normpath(Path(name).absolute()))
