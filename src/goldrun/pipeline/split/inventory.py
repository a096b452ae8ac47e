"""A cache of the operators in each model file, so that planning reads no graph."""

from contextlib import suppress
from pathlib import Path

import msgspec

from goldrun.base.errors import GoldrunError
from goldrun.base.files import write_atomically
from goldrun.base.hashes import compute_digest
from goldrun.graph.formats import read_graph
from goldrun.graph.units import list_operator_dtypes
from goldrun.runtimes.runnable import Runnable

CACHE_VERSION = 1
Operators = tuple[tuple[str, str], ...]  # (operator, dtype) pairs


def read_operator_inventory(model: Runnable, cache_directory: Path) -> Operators:
    """Return the operators of `model`, cached by content, or () if its graph is unreadable."""
    path = cache_directory / compute_digest(CACHE_VERSION, model.file.sha256, model.signature)
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(path.read_bytes(), type=Operators)
    try:
        operators = list_operator_dtypes(read_graph(Path(model.file.path), model.signature))
        model.file.check_unchanged()
    except GoldrunError, OSError, MemoryError:
        return ()
    with suppress(OSError):
        write_atomically(path, msgspec.msgpack.encode(operators))
    return operators
