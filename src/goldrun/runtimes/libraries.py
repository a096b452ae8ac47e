"""Resolve the shared libraries and Python modules that a target's settings name."""

import re
from pathlib import Path

LIBRARY_PATTERN = re.compile(r"/|\.(so(\.\d+)*|dll|dylib)$")


def is_module(name: str) -> bool:
    """Return whether `name` is a Python module name, not a path or a shared library."""
    return not LIBRARY_PATTERN.search(name)


def resolve_library(library: str) -> str:
    """Return the absolute path of a local file, or else `library` for the system's loader."""
    return str(Path(library).absolute()) if Path(library).is_file() else library
