"""Content hashes, and a cache of values that are computed from files."""

import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from goldrun.base.files import format_stat_key, write_atomically

# File timestamps are coarse, so a file that changed more recently could change again without
# getting a new stat key.
MIN_FILE_AGE_NS = 50_000_000
MIN_FILE_AGE_WHOLE_SECONDS_NS = 2_000_000_000


def hash_file(path: Path) -> str:
    """Return the hex SHA-256 of the content of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_digest(*parts: Any) -> str:
    """Return a 24-digit hex digest of `parts`, independent of the order of mapping keys."""
    return hashlib.sha256(msgspec.msgpack.encode(parts, order="deterministic")).hexdigest()[:24]


def is_cacheable(stat: os.stat_result) -> bool:
    """Return whether the file is old enough that any further change alters its stat key."""
    ctime_ns = stat.st_ctime_ns
    min_age_ns = MIN_FILE_AGE_NS if ctime_ns % 1_000_000_000 else MIN_FILE_AGE_WHOLE_SECONDS_NS
    return time.time_ns() - ctime_ns > min_age_ns


class FileCache:
    """Caches values that are computed from a file until the file's stat key changes."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._is_dirty = False
        self._entries: dict[str, tuple[str, Any]] = {}
        if path is not None:
            try:
                self._entries = msgspec.msgpack.decode(
                    path.read_bytes(), type=dict[str, tuple[str, Any]]
                )
            except (OSError, msgspec.DecodeError):
                self._is_dirty = True

    def get_or_compute(self, path: Path, compute: Callable[[Path], Any]) -> Any:
        """Return `compute(path)`, from the cache if the file has not changed."""
        key, stat = f"{compute.__name__}:{path}", path.stat()
        entry, stat_key = self._entries.get(key), format_stat_key(stat)
        if entry is not None and entry[0] == stat_key:
            return entry[1]
        can_cache = is_cacheable(stat)
        value = compute(path)
        if can_cache:
            self._entries[key] = (stat_key, value)
            self._is_dirty = True
        return value

    def get_hash(self, path: Path) -> str:
        """Return the hex SHA-256 of the file at `path`, from the cache if it is unchanged."""
        return str(self.get_or_compute(path, hash_file))

    def save(self) -> None:
        """Write the entries to the cache file atomically, if there is one and they changed."""
        if self._path is not None and self._is_dirty:
            write_atomically(self._path, msgspec.msgpack.encode(self._entries))
