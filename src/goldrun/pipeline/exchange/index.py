"""`goldrun.json` in an export: the names, shapes and input settings that its layout cannot hold."""

from pathlib import Path

import msgspec
from msgspec import Struct

from goldrun.base.errors import GoldrunError

INDEX_FILENAME = "goldrun.json"


class ExportedCaseEntry(Struct):
    name: str
    shapes: list[tuple[int, ...] | None] = []
    settings: str = ""


def write_index(directory: Path, cases: dict[str, ExportedCaseEntry]) -> None:
    """Write the entries of the exported `cases` to `goldrun.json` in `directory`."""
    (directory / INDEX_FILENAME).write_bytes(msgspec.json.encode(cases) + b"\n")


def read_index(directory: Path) -> dict[str, ExportedCaseEntry]:
    """Return the case entries in `goldrun.json`, or {} if `directory` has no such file."""
    try:
        return msgspec.json.decode(
            (directory / INDEX_FILENAME).read_bytes(), type=dict[str, ExportedCaseEntry]
        )
    except FileNotFoundError, NotADirectoryError:
        return {}
    except msgspec.DecodeError as error:
        raise GoldrunError(
            f"{directory / INDEX_FILENAME} is corrupt ({error}). Delete it"
        ) from error
