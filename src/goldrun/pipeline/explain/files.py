"""Reading, writing and removing the files of an explanation. Needs no numpy."""

from contextlib import suppress
from pathlib import Path

import msgspec

from goldrun.analysis.localization.explanation import (
    SCRIPT_DATA_FILE_NAME,
    SCRIPT_FILE_NAME,
    Explanation,
)
from goldrun.base.files import write_atomically
from goldrun.base.hashes import compute_digest
from goldrun.graph.formats import EDITABLE_FORMATS
from goldrun.pipeline.results.ownership import PathConflictError
from goldrun.pipeline.results.records import Pair
from goldrun.pipeline.results.stages import EvaluatedCase

EXPLANATION_FILE = "explain.json"
FORMAT_VERSION = 2  # part of the key, so that an explanation in another format is replaced
REPRODUCER_PATTERNS = (
    *(f"{stem}.{name}" for stem in ("repro", "piece") for name in EDITABLE_FORMATS),
    "weights-" + "[0-9a-f]" * 8 + "*",
    "input.h5",
    "expected.h5",
    SCRIPT_FILE_NAME,
    SCRIPT_DATA_FILE_NAME,
)


def compute_explanation_key(pair: Pair, result: EvaluatedCase) -> str:
    """Return a cache key of the setup, policy, dump and golden behind an explanation."""
    case = result.case
    case_key = (case.name, result.dump.sha256, case.expected, case.intermediates)
    return compute_digest(
        FORMAT_VERSION, pair.setup_key, pair.build, pair.policy, pair.reference, case_key
    )


def read_explanation(directory: Path, key: str | None = None) -> Explanation | None:
    """Return the explanation, or None if it is missing, invalid, or has a different `key`."""
    try:
        explanation = msgspec.json.decode(
            (directory / EXPLANATION_FILE).read_bytes(), type=Explanation
        )
    except OSError, msgspec.DecodeError:
        return None
    return explanation if key in (None, explanation.key) else None


def list_reproducer_files(directory: Path) -> list[Path]:
    """Return the paths in `directory` that match `REPRODUCER_PATTERNS`."""
    return [path for pattern in REPRODUCER_PATTERNS for path in directory.glob(pattern)]


def remove_explanation(directory: Path) -> None:
    """Delete the explanation and its reproducer, if there is one, and keep the user's files."""
    if explanation := read_explanation(directory):
        # If a finished explanation lists no script, an existing one is the user's.
        owns_script = not explanation.key or bool(
            explanation.reproducer and explanation.reproducer.script
        )
        for path in list_reproducer_files(directory):
            if owns_script or path.name not in (SCRIPT_FILE_NAME, SCRIPT_DATA_FILE_NAME):
                path.unlink()
        (directory / EXPLANATION_FILE).unlink()
        with suppress(OSError):
            directory.rmdir()


def begin_explanation(directory: Path, explanation: Explanation) -> None:
    """Write a placeholder, so that the files of a killed job are recognized as goldrun's."""
    remove_explanation(directory)
    for path in (*directory.glob(EXPLANATION_FILE), *list_reproducer_files(directory)):
        raise PathConflictError(path)
    write_explanation(directory, msgspec.structs.replace(explanation, key=""))


def write_explanation(directory: Path, explanation: Explanation) -> None:
    """Write `explanation` atomically to its JSON file in `directory`."""
    write_atomically(
        directory / EXPLANATION_FILE, msgspec.json.format(msgspec.json.encode(explanation))
    )
