"""Creation of a golden store. This is the only module that imports the backends."""

from pathlib import Path

from goldrun.storage.local.store import LocalStore
from goldrun.storage.store import GoldenStore


def open_store(location: Path | str) -> GoldenStore:
    """Create the store at `location`. Call it once per job, command or plan, and pass it on."""
    return LocalStore(Path(location))
