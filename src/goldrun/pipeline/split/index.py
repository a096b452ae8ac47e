"""`split.json`: a split project's operators and their origins. This must not import numpy."""

from pathlib import Path

import msgspec
from msgspec import Struct

from goldrun.base.errors import GoldrunError
from goldrun.base.files import write_atomically

INDEX_FILENAME = "split.json"


class OperatorEntry(Struct, omit_defaults=True):
    op: str
    dtype: str
    file: str
    sha256: str
    family: str
    has_edges: bool = False
    shrunk: bool = False  # its weights or its inputs are a slice of the real ones
    origins: dict[str, list[str]] = {}  # node names by source model


class SkippedOperator(Struct, frozen=True, order=True):
    model: str
    op: str
    dtype: str
    why: str


class SplitIndex(Struct):
    goldrun_split: int  # the format version
    config_sha256: str = ""  # of the config as it was last written
    sheets: dict[str, str] = {}  # SHA-256 as last written, by file name
    operators: dict[str, OperatorEntry] = {}
    left_out: list[SkippedOperator] = []

    def write(self, directory: Path) -> None:
        """Write the index atomically to `split.json` in `directory`."""
        content = msgspec.json.format(msgspec.json.encode(self), indent=1)
        write_atomically(directory / INDEX_FILENAME, content)


def read_index(directory: Path) -> SplitIndex | None:
    """Return the decoded `split.json` in `directory`, or None if it does not exist."""
    try:
        return msgspec.json.decode((directory / INDEX_FILENAME).read_bytes(), type=SplitIndex)
    except FileNotFoundError, NotADirectoryError:
        return None
    except msgspec.DecodeError as error:
        raise GoldrunError(
            f"{directory / INDEX_FILENAME} is corrupt, or is not from `goldrun split` ({error}). "
            "Restore it from version control, or choose another directory"
        ) from error
