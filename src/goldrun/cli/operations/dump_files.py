"""Writing the dumps of `goldrun run` without overwriting any other file.

A raw dump has no header that could identify it. So the SHA-256 of every dump is recorded in a
hidden directory beside it, and a file is replaceable only while it has a recorded hash.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.files import replace_atomically, write_atomically
from goldrun.base.hashes import compute_digest, hash_file

HASH_DIRECTORY = ".goldrun-dumps"

DumpWriter = Callable[[Path], object]


def write_dumps(dumps: list[tuple[Path, DumpWriter]], input_paths: Iterable[Path]) -> None:
    """Write each dump to its path, by calling its writer with a temporary path.

    Raises GoldrunError, and replaces no file, if a path is given twice, is one of `input_paths`,
    or holds data that is neither an earlier dump nor equal to the new one.
    """
    used_paths = {path.resolve() for path in input_paths}
    for path, _ in dumps:
        if path.resolve() in used_paths:
            raise GoldrunError(
                f"cannot dump to {path}: it is an input or another dump of this command. "
                "Choose another path"
            )
        used_paths.add(path.resolve())
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise GoldrunError(f"cannot dump to {path}: it exists and is not a regular file")
    with ExitStack() as replacements:
        hashes_by_path = {}
        for path, write_dump in dumps:
            temporary_path = replacements.enter_context(replace_atomically(path))
            write_dump(temporary_path)
            hashes_by_path[path] = _get_hashes_to_record(path, hash_file(temporary_path))
        for path, hashes in hashes_by_path.items():
            if hashes:
                write_atomically(_get_hash_path(path), "\n".join(hashes))
                write_atomically(path.with_name(HASH_DIRECTORY) / ".gitignore", "*\n")


def _get_hashes_to_record(path: Path, new_hash: str) -> list[str]:
    """Return the hashes that identify a dump at `path`, or raise if it may not be replaced.

    The earlier dump's hash is kept, since the process may be killed before it replaces that file.
    """
    if not path.exists() or not path.stat().st_size:
        return [new_hash]
    current_hash, hash_path = hash_file(path), _get_hash_path(path)
    if hash_path.exists() and current_hash.encode() in hash_path.read_bytes().split():
        return [current_hash, new_hash]
    if current_hash == new_hash:
        return []  # no data is lost, and the file does not become replaceable
    raise GoldrunError(
        f"cannot dump to {path}: it exists and is not an unmodified dump of `goldrun run`. "
        "Delete it, or choose another path"
    )


def _get_hash_path(path: Path) -> Path:
    """Return the path of the file whose hashes identify `path` as a replaceable dump."""
    return path.with_name(HASH_DIRECTORY) / compute_digest(os.fsencode(path.name))
