"""Detection of the pointer files that replace large files in a checkout without Git LFS."""

from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.files import is_lfs_pointer

MAX_POINTER_BYTES = 1024


def reject_lfs_pointer(content: bytes, source: object) -> None:
    """Raise GoldrunError, naming `source`, if `content` is a Git LFS pointer."""
    if is_lfs_pointer(content):
        raise GoldrunError(f"{source} is a Git LFS pointer. Run `git lfs pull`")


def reject_lfs_pointer_file(path: Path, source: object = None) -> None:
    """Raise GoldrunError, naming `source` or else `path`, if `path` is a Git LFS pointer."""
    if path.is_file() and path.stat().st_size <= MAX_POINTER_BYTES:
        reject_lfs_pointer(path.read_bytes(), source or path)
