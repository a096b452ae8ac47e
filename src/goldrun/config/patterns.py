"""Glob matching for paths and case names, whether or not the files exist."""

import glob
import os
import re
from fnmatch import fnmatchcase
from itertools import product, starmap, takewhile
from pathlib import Path

from msgspec import Struct

from goldrun.tensors.hdf5 import HDF5_SUFFIXES

RESERVED_CASE_NAME = re.compile(r"seed-[0-9]+|manifest\.json", re.IGNORECASE)


class PathPattern(Struct, frozen=True, omit_defaults=True):
    """Matches the paths under a directory or a glob, except those that `exclude` matches."""

    text: str
    exclude: tuple[str, ...] = ()

    def matches_path(self, path: Path) -> bool:
        """Return whether `text` matches `path` or a parent, and `exclude` does not."""
        return self.matches_glob(path) and not self.is_excluded(path)

    def matches_glob(self, path: Path) -> bool:
        """Return whether `text` matches `path` or a parent directory, ignoring `exclude`."""
        pattern = Path(self.text).expanduser()
        literal = Path(glob.escape(str(pattern))) if pattern.exists() else pattern
        working_directory = Path(glob.escape(str(Path.cwd())))
        absolute_pattern = Path(os.path.normpath(working_directory / literal), "**")
        return _matches_fully(Path(os.path.normpath(path.absolute())), absolute_pattern)

    def is_excluded(self, path: Path) -> bool:
        """Return whether an `exclude` glob matches the end of `path` or of a searched parent."""
        if not self.exclude:
            return False
        root = get_literal_prefix(Path(self.text).expanduser()).absolute()
        path = path.absolute()
        parents = [parent for parent in path.parents if len(parent.parts) > len(root.parts)]
        patterns = [Path("/**", Path(text).expanduser()) for text in self.exclude]
        return any(starmap(_matches_fully, product([path, *parents], patterns)))


class CaseGlob(Struct, frozen=True, omit_defaults=True):
    """Describes a glob under `cases`. Each file's case name is `prefix` plus the file's stem."""

    prefix: str
    files: PathPattern
    excluded_stems: tuple[str, ...] = ()  # of the files that `exclude` matched

    def matches_name(self, name: str) -> bool:
        """Return whether a matching file, which need not exist, would get the case name `name`."""
        if not name.startswith(self.prefix) or RESERVED_CASE_NAME.fullmatch(name):
            return False
        pattern, stem = Path(self.files.text).expanduser(), name.removeprefix(self.prefix)
        suffix = "" if glob.has_magic(pattern.suffix) else pattern.suffix
        # A file with several records yields STEM-0, STEM-1, and so on.
        stems = {stem, re.sub(r"-[0-9]+$", "", stem)} if _may_be_hdf5(suffix) else {stem}
        stems = {
            candidate for candidate in stems if candidate and fnmatchcase(candidate, pattern.stem)
        }
        return bool(stems) and not any(
            candidate in self.excluded_stems
            or self.files.is_excluded(pattern.parent / f"{candidate}{suffix or '.*'}")
            for candidate in stems
        )


def get_literal_prefix(pattern: Path) -> Path:
    """Return the leading components of `pattern` that have no wildcard."""
    return Path(*takewhile(lambda part: not glob.has_magic(part), pattern.parts))


def _may_be_hdf5(suffix: str) -> bool:
    """Return whether `suffix` is empty or is an HDF5 file extension."""
    return not suffix or suffix.lower() in HDF5_SUFFIXES


def _matches_fully(path: Path, pattern: Path) -> bool:
    """Return whether `pattern` matches all of `path`. A name such as `a[1]` also matches itself."""
    escaped = (
        glob.escape(part) if part != "**" and part in path.parts else part for part in pattern.parts
    )
    # With a last component on both sides, a trailing `**` can match no component.
    return any((path / "_").full_match(form / "_") for form in {pattern, Path(*escaped)})
