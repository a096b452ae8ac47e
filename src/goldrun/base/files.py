"""File system helpers: atomic writes, locks, listings and change detection."""

import fcntl
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


class OpenFile:
    """Shares an open file between readers, and closes it when it is garbage-collected."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        self.descriptor = self._file.fileno()
        weakref.finalize(self, self._file.close)

    def read(self, byte_range: range) -> bytes:
        """Return the bytes at the offsets in `byte_range`, or fewer at the end of the file."""
        self._file.seek(byte_range.start)
        return self._file.read(len(byte_range))


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str, mode: int | None = None) -> None:
    """Write `content` to `path` atomically. `mode` is applied before any content is written."""
    with replace_atomically(path) as temporary_path:
        if mode is not None:
            temporary_path.touch(mode)
        temporary_path.write_bytes(
            content if isinstance(content, bytes) else content.encode(errors="replace")
        )


def flush_to_disk(directory: Path) -> None:
    """Flush the file system of `directory`, which is faster than an fsync of each file."""
    if sys.platform != "linux":
        os.sync()
        return
    import ctypes

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(directory))
    finally:
        os.close(descriptor)


def acquire_file_lock(path: Path, wait: bool = True) -> BinaryIO:
    """Lock `path` exclusively until the returned file is closed or the process exits.

    Raises BlockingIOError if another process holds the lock and `wait` is false.
    """
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BaseException:
        file.close()
        raise
    return file


def list_files_recursively(directory: Path) -> list[Path]:
    """Return the sorted paths of all files under `directory`, visiting each directory once.

    Symlinks are followed, because builds are often installed as symlinks.
    """
    paths, visited = [], set()
    for root, subdirectories, file_names in os.walk(directory, followlinks=True):
        subdirectories.sort()
        if (real_path := os.path.realpath(root)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        paths += [Path(root, name) for name in file_names]
    return sorted(paths)


def is_lfs_pointer(content: bytes) -> bool:
    """Return whether `content` is a Git LFS pointer instead of the file's real data."""
    return content.startswith(b"version https://git-lfs")


def get_stat_key(path: Path | str) -> str:
    """Return a key that changes whenever the file's content does, or "" if stat fails."""
    try:
        return format_stat_key(os.stat(path))  # noqa: PTH116 - Path is 5x slower
    except OSError:
        return ""


def format_stat_key(stat: os.stat_result) -> str:
    """Return the change detection key of `stat`. Unlike mtime, ctime cannot be reset."""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"
