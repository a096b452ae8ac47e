"""The locations of goldrun's own files, in a wheel or in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent


def workflow_folder() -> Path:
    """Return the directory that contains goldrun's Snakefile."""
    bundled_directory = PACKAGE / "_bundle" / "workflow"
    return bundled_directory if bundled_directory.is_dir() else PACKAGE.parent.parent / "workflow"
