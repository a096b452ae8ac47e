"""Detection of changes to a Python reference since its recording. Must not import numpy."""

from collections.abc import Container, Iterable
from pathlib import Path

from goldrun.base.hashes import FileCache, hash_file
from goldrun.base.text import format_list
from goldrun.runtimes.builds import ENVIRONMENT_SOURCE, SOURCE_HASH_LENGTH
from goldrun.storage.manifest import Recording


def hash_opened_files(opened_paths: Iterable[str], tracked_paths: Container[str]) -> dict[str, str]:
    """Hash each untracked file. Project files get relative paths, so the project can be moved."""
    cwd = Path.cwd()
    paths = (p.relative_to(cwd) if p.is_relative_to(cwd) else p for p in map(Path, opened_paths))
    return {str(p): hash_file(p)[:SOURCE_HASH_LENGTH] for p in paths if str(p) not in tracked_paths}


def describe_changed_sources(
    sources: dict[str, str], recording: Recording, cache: FileCache
) -> str:
    """List the sources that were changed, added or removed since `recording`, as a string.

    The string is empty if there are none. A renamed source is matched by its hash.
    """
    if not recording.sources:
        return "the reference"
    recorded = recording.sources
    if ENVIRONMENT_SOURCE not in recorded:  # a manifest need not have it
        sources = {name: sha256 for name, sha256 in sources.items() if name != ENVIRONMENT_SOURCE}
    changed = _find_unmatched(sources, recorded)
    for name, sha256 in recording.opened.items():
        if _has_changed(Path(name), sha256, cache):
            changed.append(name)
    return format_list(changed or _find_unmatched(recorded, sources))


def _find_unmatched(hashes: dict[str, str], others: dict[str, str]) -> list[str]:
    """Return the names whose hash differs in `others`, or occurs there under no name."""
    return [
        name
        for name, sha256 in hashes.items()
        if (others[name] != sha256 if name in others else sha256 not in others.values())
    ]


def _has_changed(path: Path, recorded: str, cache: FileCache) -> bool:
    """Return whether the file has changed or is missing.

    A directory outside the project, such as a hub's cache, need not be on every machine.
    """
    if path.is_file():
        return cache.get_hash(path)[:SOURCE_HASH_LENGTH] != recorded
    return not path.is_absolute() or path.parent.is_dir()
