"""Discovery of the model files, and their base names, for a path, a glob or a directory."""

import glob
import os
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from goldrun.base.errors import ENCODING_ADVICE, GoldrunError, suggest_name
from goldrun.base.text import get_natural_sort_key
from goldrun.config.patterns import get_literal_prefix
from goldrun.graph.formats import FORMAT_BY_SUFFIX, detect_format
from goldrun.graph.tflite.nnpackage import is_nnpackage


def resolve_path(text: str) -> Path:
    """Expand `~`, and return the Unicode normalization form of the path that exists, if any."""
    path = Path(text).expanduser()
    if text.isascii():
        return path
    forms = (Path(unicodedata.normalize(form, str(path))) for form in ("NFC", "NFD"))
    return next(filter(Path.exists, (path, *forms)), path)


def find_models(pattern: str, skipped_directories: list[Path]) -> list[tuple[Path, str]]:
    """Return the path and base name of each model that `pattern` matches, sorted by name.

    `skipped_directories` are goldrun's output directories, whose reproducers are not models.
    """
    path = resolve_path(pattern)
    if path.is_file() or is_nnpackage(path):
        return [(path, _derive_name(path, path.parent))]
    if path.is_dir():
        root, matches = path, [path]
    else:
        root, matches = get_literal_prefix(path), expand_pattern(pattern)
    model_paths = dict.fromkeys(model for match in matches for model in _walk_models(match))
    # A glob may match files in a format that only a `command` runtime supports.
    files = list(model_paths) or [match for match in matches if match.is_file()]
    prefixes = tuple(f"{directory.absolute()}{os.sep}" for directory in skipped_directories)
    files = [file for file in files if not str(file.absolute()).startswith(prefixes)]
    if not files:
        raise GoldrunError(
            f"'{pattern}' holds no model ({', '.join(FORMAT_BY_SUFFIX)} or nnpackage)"
        )
    models = [(file, _derive_name(file, root)) for file in files]
    return sorted(models, key=lambda model: get_natural_sort_key(model[1]))


def expand_pattern(pattern: str) -> list[Path]:
    """Return the paths that `pattern` matches, or raise if none. An existing path is literal."""
    path = resolve_path(pattern)
    if path.exists():
        return [path]
    if not glob.has_magic(pattern):
        raise create_missing_file_error(path)
    if matches := sorted(glob.glob(str(path), recursive=True), key=get_natural_sort_key):  # noqa: PTH207
        return list(map(Path, matches))
    raise GoldrunError(f"'{pattern}' matches no file. Paths start from {Path.cwd()}")


def create_missing_file_error(path: Path) -> GoldrunError:
    """Return the error for a nonexistent `path`, with a hint at the likely cause."""
    hint = suggest_name(path.name, os.listdir(path.parent)) if path.parent.is_dir() else ""  # noqa: PTH208
    if sys.getfilesystemencoding() == "ascii" and not str(path).isascii():
        hint = ENCODING_ADVICE
    elif resolve_path(str(path)).exists():
        hint = "The file's name encodes its accents another way. Copy the name, or use a glob"
    elif not hint.startswith("Did"):
        hint = "" if path.is_absolute() else f"Paths start from {Path.cwd()}"
    return GoldrunError(f"'{path}' does not exist. {hint}".strip())


def _walk_models(path: Path) -> Iterator[Path]:
    """Yield the models at or below `path`, skipping hidden entries and symlink cycles."""
    if not path.is_dir():
        if model_path := detect_format(path).resolve_model_path(path):
            yield model_path
    elif is_nnpackage(path):
        yield path
    else:
        for child in path.iterdir():
            is_cycle = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
            if not child.name.startswith(".") and not is_cycle:
                yield from _walk_models(child)


def _derive_name(path: Path, root: Path) -> str:
    """Join the components of `path` below `root` with `__`, without the file suffix."""
    parts = path.parts[len(root.parts) :] or (path.resolve().name,)
    last_part = parts[-1] if path.is_dir() else path.stem
    # macOS uses NFD in file names, and a store must be portable between systems.
    return unicodedata.normalize("NFC", "__".join([*parts[:-1], last_part]))
