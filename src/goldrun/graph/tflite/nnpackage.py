"""Locate the files of an nnpackage, a directory with TFLite or circle models and a manifest."""

import json
from pathlib import Path

from goldrun.base.errors import GoldrunError
from goldrun.base.files import list_files_recursively
from goldrun.base.lfs import reject_lfs_pointer_file

MANIFEST = "metadata/MANIFEST"
TEST_CASES = "metadata/tc"


def is_nnpackage(path: Path) -> bool:
    """Return whether `path` is a directory that contains `metadata/MANIFEST`."""
    return (path / MANIFEST).is_file()


def list_package_files(package: Path) -> list[Path]:
    """Return the files of `package` without its test cases, which are not part of the model."""
    return [
        path for path in list_files_recursively(package) if package / TEST_CASES not in path.parents
    ]


def find_main_model(package: Path) -> Path:
    """Return the first model that the manifest of `package` lists."""
    manifest = package / MANIFEST
    reject_lfs_pointer_file(manifest)
    try:
        return package / str(json.loads(manifest.read_bytes())["models"][0])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise GoldrunError(f"{manifest} does not name the package's models: {error}") from error
